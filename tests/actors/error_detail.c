/* An error's detail, from an op to whatever ran it. */
#include "actors/builtin/builtin.h"
#include "codec/protocol/worker_link.h"
#include "tests/support/unit.h"

static const mc_op explained = {.name = "explained", .open = true, .batch_max = 4};
static const mc_op *const ops[] = {&explained, NULL};

static mc_status fail_one(mc_call *call, const mc_op *op, void *args, mc_error *why) {
    (void)op;
    (void)args;
    call->error_detail = mc_error_detail_copy(call->arena, "one\n\ttwo\x1b[2J\r\xff");
    return mc_fail(why, MC_FAILED, "no");
}

static mc_status fail_last(mc_call *call, const mc_op *op, mc_batch_member *members, size_t count,
                           mc_error *why) {
    (void)op;
    (void)why;
    mc_error_set(&members[count - 1].error, MC_FAILED, "no");
    members[count - 1].error_detail = mc_error_detail_copy(call->arena, "one\ntwo");
    return MC_OK;
}

static mc_actor actor = {.name = "t", .ops = ops, .handle = fail_one, .handle_batch = fail_last};
static mc_runtime runtime;

static int start_worker(void **state) {
    runtime = (mc_runtime){.actors = mc_builtin_actors_with(&actor)};
    return unit_setup(state) || mc_cpu_backend_new(MC_CPU_PORTABLE, &runtime.backend, &err);
}

static int stop_worker(void **state) {
    int status = unit_teardown(state);
    mc_runtime_clear(&runtime);
    runtime.backend->destroy(runtime.backend);
    return status;
}

static mc_call call_of(const char *actor_name, const char *op) {
    static const mc_slice alone = {0};
    return (mc_call){
        .runtime = &runtime, .arena = arena, .actor = actor_name, .op = op, .slice = &alone};
}

static void a_steps_detail_outlives_the_step(void **state) {
    (void)state;
    mc_call run = call_of("worker", "run");
    run.args = json("{'steps': [{'actor': 't', 'op': 'explained'}]}");
    assert_fails(mc_call_run(&run, &err), MC_FAILED, "step 1: explained: no");
    assert_string_equal(run.error_detail, "one\n\ttwo?[2J??");
}

static void a_member_of_a_batch_has_its_own(void **state) {
    (void)state;
    mc_call batch = call_of("t", "explained");
    assert_ok(mc_call_run_batch(&batch, json("[{}, {}]"), &err));
    mc_value errors = mc_map_get(batch.result, "errors");
    assert_int_equal(errors.items[0].kind, MC_NIL);
    assert_string_equal(mc_error_detail_of(errors.items[1]), "one\ntwo");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_steps_detail_outlives_the_step, start_worker,
                                        stop_worker),
        cmocka_unit_test_setup_teardown(a_member_of_a_batch_has_its_own, start_worker, stop_worker),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
