/* Each step has an arena of its own, and only a copy of its result outlives it. So a long program
 * holds no more than the tensors that it can still name. */
#include "actors/builtin/run.h"

#include "actors/builtin/step_check.h"
#include "actors/runtime/device.h"
#include "codec/protocol/step.h"
#include "codec/protocol/worker_link.h"

#include <time.h>

static mc_status check_inputs(mc_value args, mc_error *err) {
    for (uint32_t i = 0; i < args.size; i++) {
        mc_value name = args.pairs[i].key;
        if (name.kind != MC_STR && name.kind != MC_BIN)
            return mc_fail(err, MC_BAD_ARGUMENT, "each input is named by a string");
        if (name.bytes[0] == '_')
            return mc_fail(err, MC_BAD_ARGUMENT, "'%.60s': names that start with _ are reserved",
                           name.bytes);
    }
    return MC_OK;
}

/* Makes the step's tensor, copied into `arena`, the next step's omitted `x`. It counts against the
 * memory limit unless a name already does, or the step took no memory for it, as with a view. */
static void pass_on(const mc_call *step, mc_arena *arena, mc_scope *scope) {
    assert(step->device_bytes >= scope->previous_bytes);
    mc_value result = step->first_result.kind ? step->first_result : step->result;
    bool is_tensor = result.kind == MC_TENSOR;
    size_t bytes = is_tensor && !step->result_is_stored ? mc_tensor_bytes(result.tensor) : 0;
    scope->previous = is_tensor ? mc_value_copy(arena, result) : mc_nil();
    scope->previous_bytes = bytes < step->device_bytes ? bytes : step->device_bytes;
}

static mc_status call_step(mc_call *call, mc_value value, bool is_last, mc_row_check *rows,
                           mc_error *err) {
    mc_step step;
    MC_TRY(mc_call_check(call, err));
    MC_TRY(mc_step_read(call->arena, value, &step, err));
    call->actor = step.actor;
    call->op = step.op;
    call->args = step.args;
    mc_status status = rows ? mc_row_check_step(rows, &step, is_last, call, err) : MC_OK;
    if (status == MC_OK)
        status = mc_call_run(call, err);
    if (status == MC_OK && rows)
        status = mc_row_check_result(rows, call, err);
    if (status)
        mc_error_prefix(err, "%s", step.op);
    return status;
}

/* `previous_arena` holds scope->previous, and is replaced along with it. */
static mc_status run_step(mc_call *run, mc_scope *scope, mc_value step, bool is_last,
                          mc_row_check *rows, mc_arena **previous_arena, mc_error *err) {
    mc_arena *result_arena = mc_arena_new();
    mc_call call = *run;
    call.arena = mc_arena_new();
    call.scope = scope;
    call.device_bytes = scope->previous_bytes;
    mc_status status = result_arena && call.arena ? call_step(&call, step, is_last, rows, err)
                                                  : mc_fail_memory(err);
    if (status == MC_OK) {
        pass_on(&call, result_arena, scope);
        scope->previous_other = mc_nil();
        if (is_last)
            run->result = mc_value_copy(run->arena, call.result);
        else if (!scope->previous.kind)
            scope->previous_other = mc_value_copy(result_arena, call.result);
        status = mc_arena_check(result_arena, err);
    } else {
        run->error_detail = mc_error_detail_copy(run->arena, call.error_detail);
    }
    mc_arena_destroy(&call.arena);
    mc_arena_destroy(previous_arena);
    *previous_arena = result_arena;
    return status;
}

static int64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* A GPU only queues a step's work, so a timed run waits for it before it reads the clock. */
static mc_status wait_and_read_clock(const mc_call *call, int64_t *time_us, mc_error *err) {
    MC_TRY(mc_backend_finish(call->runtime->backend, err));
    *time_us = now_us();
    return MC_OK;
}

static mc_status note_step_time(mc_call *call, int64_t *since_us, mc_error *err) {
    int64_t started_us = *since_us;
    MC_TRY(wait_and_read_clock(call, since_us, err));
    mc_list_add(&call->steps_us, mc_int(*since_us - started_us));
    return MC_OK;
}

mc_status mc_run_steps(mc_call *call, mc_value steps, const char *program, mc_row_check *rows,
                       mc_error *err) {
    assert(!call->scope); /* the check refuses a run inside a run */
    mc_step_context context = {.actors = call->runtime->actors,
                               .runtime = call->runtime,
                               .arena = call->arena,
                               .chosen = call->chosen};
    MC_TRY(mc_find_run_steps(call->runtime->programs, program, &steps, err));
    MC_TRY(check_inputs(call->args, err));
    MC_TRY(mc_steps_put_inputs(call->arena, call->args, &steps, err));
    MC_TRY(mc_check_run_steps(steps, &context, err));

    int64_t since_us = 0;
    if (call->timed) {
        call->steps_us = mc_list(call->arena, steps.size);
        MC_TRY(wait_and_read_clock(call, &since_us, err));
    }
    mc_scope scope = {.arena = call->arena, .inputs = call->args};
    if (mc_map_get(call->args, "x").kind)
        scope.previous = mc_str("x");
    mc_arena *previous_arena = NULL;
    mc_status status = MC_OK;
    for (uint32_t i = 0; status == MC_OK && i < steps.size; i++) {
        status =
            run_step(call, &scope, steps.items[i], i + 1 == steps.size, rows, &previous_arena, err);
        if (status == MC_OK && call->timed)
            status = note_step_time(call, &since_us, err);
        if (status)
            mc_error_prefix(err, "step %u", i + 1);
    }
    mc_arena_destroy(&previous_arena);
    mc_store_clear(&scope.made);
    return status;
}
