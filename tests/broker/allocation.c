/* Fails each allocation in turn. Built with AddressSanitizer, this also finds what then leaks. */
#include "actors/builtin/builtin.h"
#include "tests/broker/fake_workers.h"
#include "tests/support/heap.h"

static void fail_each_allocation(void (*attempt)(void), size_t at_least) {
    size_t call = 0;
    do {
        renew_arena();
        heap = (heap_watch){.failing_call = ++call};
        attempt();
    } while (heap_has_failed());
    require(call > at_least, "only %zu allocations were seen", call - 1);
}

/* It never succeeds with a wrong result, and never blames the input. */
static bool succeeded(mc_status status) {
    heap.watching = false;
    require(status == MC_OK || (status == MC_OUT_OF_MEMORY && heap_has_failed()),
            "allocation %zu: %s: %s", heap.failing_call, mc_status_name(status), err.text);
    return status == MC_OK;
}

/* An arena calls malloc only now and then. Each filling puts that at another place in the code. */
static size_t filling;

static mc_arena *filled_arena(void) {
    mc_arena *made = mc_arena_new();
    assert_non_null(mc_arena_alloc(made, filling, 1));
    return made;
}

static void fail_with_each_filling(void (*attempt)(void), size_t at_least) {
    for (filling = 0; filling <= 960; filling += 8)
        fail_each_allocation(attempt, at_least);
}

static const char *const documents[] = {
    "{'dtype':'int16','shape':[2],'data':[1,2]}",
    "{'0x6e64':true,'type':'0x3c6932','shape':[1],'data':'0x0100'}",
    ("{'dtype':'float8_e5m2','shape':[1],'data':'0x38','block':[0,0],"
     "'scale':{'dtype':'<f4','shape':[],'data':[2]}}"),
};

static void decode_each_form(void) {
    for (size_t i = 0; i < MC_COUNT(documents); i++) {
        size_t count;
        mc_value want, got;
        mc_bytes *frames = encoded(json("%s", documents[i]), MC_FRAMES_NEVER, &count);
        mc_arena *own = filled_arena();
        assert_ok(mc_decode(arena, frames, count, &want, &err));
        heap.watching = true;
        if (succeeded(mc_decode(own, frames, count, &got, &err)))
            assert_true(mc_value_equal(got, want));
        mc_arena_destroy(&own);
    }
}

static void encode_many_frames(void) {
    mc_value list = mc_list(arena, 20), back;
    for (int i = 0; i < 20; i++)
        mc_list_add(&list, mc_sample_scaled(dice, 1, &(int64_t){4}, (int64_t[]){1, 2}));
    mc_msg msg = {0};
    heap.watching = true;
    if (succeeded(mc_encode(list, MC_FRAMES_ALWAYS, &msg, &err))) {
        assert_ok(mc_decode(arena, mc_msg_frames(&msg), msg.count, &back, &err));
        assert_true(mc_value_equal(back, list));
    }
    mc_msg_clear(&msg);
}

static void in_the_codec(void **state) {
    (void)state;
    fail_with_each_filling(decode_each_form, 2);
    fail_each_allocation(encode_many_frames, 3);
}

static const char *const *op_case;

static mc_status run_op(mc_runtime *host, mc_arena *own, mc_value x, bool watch, mc_value *result) {
    mc_call call = {.runtime = host,
                    .arena = own,
                    .actor = "tensor",
                    .op = op_case[0],
                    .slice = &(mc_slice){0}};
    call.args = json("%s", op_case[1]);
    if (strcmp(call.op, "list") != 0 && !mc_map_get(call.args, "x").kind)
        call.args = mc_map_with(arena, call.args, "x", x);
    assert_ok(mc_store_put(&host->resident, "w", x.tensor, &err));
    heap.watching = watch;
    MC_TRY(mc_call_run(&call, &err));
    MC_TRY(mc_call_fetch_result(&call, &err));
    *result = call.result;
    return MC_OK;
}

static void attempt_op(void) {
    mc_value x = mc_sample_scaled(dice, 2, (int64_t[]){2, 4}, (int64_t[]){1, 2}), want, got;
    mc_runtime host = {.actors = mc_builtin_actors_with(NULL)};
    mc_arena *own = filled_arena();
    assert_ok(mc_cpu_backend_new(MC_CPU_PORTABLE, &host.backend, &err));
    assert_ok(run_op(&host, arena, x, false, &want));
    mc_runtime_clear(&host);
    if (succeeded(run_op(&host, own, x, true, &got)))
        assert_true(mc_value_equal(got, want));
    assert_non_null(mc_store_find(&host.resident, "w"));
    mc_arena_destroy(&own);
    mc_runtime_clear(&host);
    host.backend->destroy(host.backend);
}

static void in_tensor_ops(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"to_float8_dynamic", "{'block':[1,0],'out':'w'}"},
        {"to_float8_delayed", "{'state':'s'}"},
        {"to_float8_with_scale", "{'scale':2}"},
        {"linear", "{'weight':'w','dtype':'int8'}"},
        {"permute", "{'x':'w','axes':[1,0]}"},
        {"all_reduce", "{}"},
        {"put", "{'out':'v'}"},
        {"list", "{}"},
    };
    for (size_t i = 0; i < MC_COUNT(cases); i++) {
        op_case = cases[i];
        fail_with_each_filling(attempt_op, 0);
    }
}

enum { FILLING_STEP = 96 };

#define PROGRAM_THAT_FAILS                                                                         \
    ("'actor':'worker','op':'run','select':'?','timings':true,'args':{'program':'p','fails':0,'x'" \
     ":"                                                                                           \
     "{'dtype':'uint8','shape':[1],'data':[1]}}")

static const char *const requests[] = {
    ("'actor':'a','op':'op','split':{'x':1},'join':1,'frames':true,"
     "'args':{'x':{'dtype':'int8','shape':[2,2],'data':[1,2,3,4]}}"),
    "'actor':'a','op':'op','mode':'stream','args':{'exchanges':2,'over':'*'}",
    "'actor':'a','op':'op','args':{'exchanges':1,'over':'*','fails':1}",
    "'actor':'a','op':'op','mode':'cast','select':'?','args':{'fails':0}",
    "'actor':'a','op':'op','mode':'first','args':{'exchanges':1,'over':'*'}",
    "'actor':'broker','op':'cancel','args':{'id':4}",
    "'actor':'a','op':'many','priority':1",
    "'actor':'a','op':'many','priority':1,'args':{'fails':1}",
    PROGRAM_THAT_FAILS,
    PROGRAM_THAT_FAILS,
    "'actor':'broker','op':'status'",
    "'actor':'broker','op':'describe'",
};

/* A request that memory ran out on may lack its reply, or its id, but the loss is counted. */
static void check_replies(int client) {
    int finals[MC_COUNT(requests)] = {0}, total = 0;
    for (mc_value reply; (reply = rig_reply(client)).kind;) {
        mc_value id = mc_map_get(reply, "id");
        if (mc_map_get(reply, "more").kind)
            continue;
        total++;
        require(id.kind ? finals[id.integer]++ == 0 : heap_has_failed(), "%s", shown(reply));
        if (fits(reply, json("{'id':0,'ok':true}")))
            assert_memory_equal(mc_map_get(reply, "result").tensor->data.data, "\1\2\3\4", 4);
        else
            assert_true(heap_has_failed() || id.integer != 0);
    }
    mc_value counters = rig_status("counters");
    assert_int_equal(total + mc_map_get(counters, "dropped_requests").integer +
                         mc_map_get(counters, "undelivered_replies").integer,
                     MC_COUNT(requests));
}

static void attempt_requests(void) {
    *dice = mc_sampler_new((uint32_t)filling, "each attempt takes the same turns");
    rig_configure("gpu=2", MC_LAUNCH_PROCESS);
    rig.mesh.init = json("[{'actor':'a','op':'put'}]");
    rig_set_batches(0);
    rig.watch_heap = true;
    crew_reset(NULL);
    rig_open();
    if (!rig.core)
        return;
    crew_settle();
    int client = (int)(filling / FILLING_STEP % RIG_CLIENTS);
    mc_value meta = filling / FILLING_STEP < 2 ? mc_nil() : json("{'pad':'%*s'}", (int)filling, "");
    rig.defers_ticks = true; /* so that requests wait, and batches form */
    for (size_t i = 0; i < MC_COUNT(requests); i++)
        rig_request(client,
                    mc_map_with(arena, json("{'id':%zu,'timeout_ms':500,%s}", i, requests[i]),
                                "meta", meta));
    rig.defers_ticks = false;
    rig_advance(0);
    crew_settle();
    rig_advance(500);
    crew_settle();
    rig.watch_heap = false;
    check_replies(client);
    rig_finish();
}

static void in_the_broker_core(void **state) {
    (void)state;
    for (filling = 0; filling < 640; filling += FILLING_STEP)
        fail_each_allocation(attempt_requests, 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {UNIT(in_the_codec), UNIT(in_tensor_ops),
                                       RIG(in_the_broker_core)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
