/* Dispatch: what a worker holds, who goes next, batches, retries, holding back and shedding. */
#include "tests/broker/rig.h"

#define ANY "'select':'?'"
#define PROGRAM(client, width, keys, ...)                                                          \
    rig_request(client, json("{'actor':'worker','op':'run','args':{'program':'p','x':{'dtype':"    \
                             "'uint8','shape':[0,%d],'data':[]}}," keys "}",                       \
                             width, ##__VA_ARGS__))

static void start(const char *shape, mc_queue_mode queue, int wait_ms) {
    rig_configure(shape, MC_LAUNCH_PROCESS);
    rig.mesh.queue = queue;
    rig.times = true;
    rig_set_batches(wait_ms);
    rig_start_workers();
}

static void answer_in(int rank, mc_value call, int compute_us) {
    rig_record(rank, json("[%d,null,%d]", (int)mc_map_get(call, "id").integer, compute_us));
}

static int64_t number_of(mc_value call) {
    return mc_map_get(mc_map_get(call, "meta"), "n").integer;
}

/* Answers its next calls as slow ones, and expects their numbers. */
static void expect_turns(int rank, const char *numbers) {
    mc_value wanted = json("%s", numbers), got = mc_list(arena, wanted.size);
    for (uint32_t i = 0; i < wanted.size; i++) {
        mc_value call = rig_sent(rank);
        mc_list_add(&got, call.kind ? mc_int(number_of(call)) : call);
        if (call.kind)
            answer_in(rank, call, 5000);
    }
    require(mc_value_equal(got, wanted), "rank %d got %s, not %s", rank, shown(got), numbers);
}

static mc_value mesh_status(void) {
    return mc_map_get(rig_status("meshes"), "main");
}

/* ---- What a worker holds ---- */

static void nothing_waits_behind_a_long_call_while_a_worker_is_free(void **state) {
    (void)state;
    start("gpu=2", MC_QUEUE_ORDERED, 0);
    for (int i = 0; i < 5; i++)
        REQUEST(0, ANY ",'meta':{'n':%d}", i);
    expect(mesh_status(), "{'waiting':3}");
    expect_turns(1, "[1,2,3,4,null]");
    expect_turns(0, "[0,null]");
    rig_finish();
}

static void a_worker_holds_two_milliseconds_of_quick_calls(void **state) {
    (void)state;
    start("gpu=1", MC_QUEUE_ORDERED, 0);
    REQUEST(0, "'id':0");
    answer_in(0, rig_sent(0), 400);
    for (int i = 0; i < 4; i++)
        REQUEST(0, "'id':0");
    assert_int_equal(rig.workers[0].inbox.count, 4);
    rig_advance(20); /* so the first is not quick after all */
    for (int i = 0; i < 9; i++)
        REQUEST(0, "'id':0");
    assert_int_equal(rig.workers[0].inbox.count, 4);
    answer_in(0, rig_sent(0), 20000);
    assert_int_equal(rig.workers[0].inbox.count, 4);
}

static void a_distant_worker_holds_a_round_trip_more(void **state) {
    (void)state;
    start("gpu=1", MC_QUEUE_ORDERED, 0);
    REQUEST(0, "'id':0");
    rig_advance(51);
    answer_in(0, rig_sent(0), 4999);
    for (int i = 0; i < 15; i++)
        REQUEST(0, "'id':0");
    assert_int_equal(rig.workers[0].inbox.count, 10);
}

static void a_backlog_on_one_worker_leaves_no_other_idle(void **state) {
    (void)state;
    start("gpu=2", MC_QUEUE_ORDERED, 0);
    for (int i = 0; i < 4; i++)
        REQUEST(0, "'select':'gpu=0','meta':{'n':%d}", i);
    REQUEST(1, ANY ",'meta':{'n':4}");
    REQUEST(1, "'meta':{'n':5}");
    expect_turns(1, "[4,5,null]");
    expect_turns(0, "[0,1,2,3,5,null]");
    rig_finish();
}

/* Rank 0 ends all the calls that it holds after 10 ms, or else one every 10 ms. Gives how many it
 * holds in the end. */
static int held_after_rounds(bool runs_several) {
    rig_start("gpu=2", 8); /* they name their credits, and give no times */
    for (int i = 0; i < 40; i++)
        REQUEST(0, ANY);
    for (int round = 0; round < 6; round++) {
        int held = rig.workers[0].inbox.count;
        for (int i = 0; i < held; i++) {
            rig_advance(i == 0 || !runs_several ? 10 : 0);
            rig_answer(0, rig_sent(0), mc_nil());
        }
    }
    return rig.workers[0].inbox.count;
}

static void a_worker_that_runs_calls_at_once_gets_its_credits(void **state) {
    (void)state;
    assert_int_equal(held_after_rounds(true), 8);
}

static void one_that_runs_them_in_turn_gets_one_until_it_answers_out_of_order(void **state) {
    (void)state;
    assert_int_equal(held_after_rounds(false), 1);
    REQUEST(1, "'select':'gpu=0','priority':1");
    rig_sent(0);
    rig_answer(0, rig_sent(0), mc_nil());
    assert_int_equal(rig.workers[0].inbox.count, 7);
}

/* ---- Order ---- */

static void send_two_backlogs(const char *select) {
    for (int i = 0; i < 8; i++)
        REQUEST(i / 5, "'select':'%s','meta':{'n':%d}", select, i);
}

static void clients_take_turns_where_no_order_is_promised(void **state) {
    (void)state;
    start("gpu=1", MC_QUEUE_ORDERED, 0);
    send_two_backlogs("");
    expect_turns(0, "[0,1,2,3,4,5,6,7]");
    send_two_backlogs("?");
    expect_turns(0, "[0,1,2,5,3,6,4,7]");
    rig_finish();
    start("gpu=1", MC_QUEUE_FAIR, 0);
    send_two_backlogs("");
    expect_turns(0, "[0,1,2,5,3,6,4,7]");
    rig_finish();
}

static void a_priority_passes_what_still_waits(void **state) {
    (void)state;
    start("gpu=1", MC_QUEUE_ORDERED, 0);
    static const int priorities[] = {0, 0, -100, 0, 100, 1, 100};
    for (size_t i = 0; i < MC_COUNT(priorities); i++)
        REQUEST(0, "'priority':%d,'meta':{'n':%zu}", priorities[i], i);
    expect_turns(0, "[0,1,4,6,5,3,2]");
    rig.clients[0].replies = (rig_queue){0};
    REQUEST(0, "'priority':101");
    expect(rig_reply(0), "{'error':{'code':'bad_request','message':'~priority'}}");
    rig_finish();
}

static void a_stream_of_small_requests_does_not_starve_a_wide_one(void **state) {
    (void)state;
    start("gpu=2", MC_QUEUE_FAIR, 0);
    for (int i = 0; i < 20; i++)
        REQUEST(0, "'select':'gpu=%d','meta':{'n':%d}", i % 2, i);
    REQUEST(1, "'meta':{'n':99}");
    expect_turns(0, "[0,2,4]");
    expect_turns(1, "[1,3,5,null]"); /* it is left empty, for the wide one */
    expect_turns(0, "[6,8,99]");
}

static void a_newcomer_waits_only_for_what_its_worker_holds(void **state) {
    (void)state;
    start("gpu=2", MC_QUEUE_FAIR, 0);
    for (int i = 0; i < 20; i++)
        REQUEST(0, "'select':'gpu=%d','meta':{'n':%d}", i % 2, i);
    expect_turns(0, "[0]");
    expect_turns(1, "[1]");
    REQUEST(1, "'select':'gpu=0','meta':{'n':99}");
    expect_turns(0, "[2,4,99,6]");
}

static void cancel_all_ends_only_the_callers_requests(void **state) {
    (void)state;
    start("gpu=1", MC_QUEUE_ORDERED, 0);
    send_two_backlogs("");
    rig_request(1, json("{'actor':'broker','op':'cancel','args':{'all':true}}"));
    for (int i = 0; i < 3; i++)
        expect(rig_reply(1), "{'error':{'code':'cancelled'}}");
    expect(rig_reply(1), "{'result':{'cancelled':3}}");
    expect_turns(0, "[0,1,2,3,4,null]");
    rig_finish();
}

/* ---- Batches ---- */

static void a_batch_waits_for_more_no_longer_than_wait_ms(void **state) {
    (void)state;
    start("gpu=1", MC_QUEUE_ORDERED, 10);
    PROGRAM(0, 1, "'id':0,'timings':true");
    rig_advance(9);
    PROGRAM(1, 1, "'id':1");
    assert_int_equal(rig.workers[0].inbox.count, 0);
    rig_advance(1);
    rig_answer(0, rig_sent(0), json("{'results':['a','b']}"));
    expect(rig_reply(0), "{'results':['a'],'timings':{'batch':2}}");
    expect(rig_reply(1), "{'results':['b']}");
    for (int i = 0; i < RIG_BATCH_MAX; i++)
        PROGRAM(0, 1, "'id':0");
    assert_int_equal(mc_map_get(rig_sent(0), "batch").size, RIG_BATCH_MAX);
    expect(mesh_status(), "{'batches':{'sum':%d}}", 2 + RIG_BATCH_MAX);
}

static void a_batch_waits_all_of_wait_ms_from_late_in_a_millisecond(void **state) {
    (void)state;
    start("gpu=1", MC_QUEUE_ORDERED, 1);
    mc_core_refine_clock(rig.core, rig.now_ms * 1000 + 900);
    PROGRAM(0, 1, "'id':0");
    rig_advance(1);
    assert_int_equal(rig.workers[0].inbox.count, 0);
    rig_advance(1);
    assert_int_equal(rig.workers[0].inbox.count, 1);
}

static void two_batches_that_take_turns_merge(void **state) {
    (void)state;
    start("gpu=1", MC_QUEUE_ORDERED, 2);
    PROGRAM(0, 1, "'id':0");
    rig_advance(2);
    PROGRAM(1, 1, "'id':1");
    rig_advance(10);
    rig_answer(0, rig_sent(0), json("'a'"));
    rig_advance(1);
    PROGRAM(0, 1, "'id':2");
    rig_advance(1);
    assert_int_equal(mc_map_get(rig_sent(0), "batch").size, 2);
}

static void only_requests_that_agree_share_a_batch(void **state) {
    (void)state;
    start("gpu=1", MC_QUEUE_ORDERED, 0);
    rig.defers_ticks = true;
    PROGRAM(0, 1, "'meta':{'n':0}");
    PROGRAM(0, 2, "'meta':{'n':1}");
    PROGRAM(0, 1, "'meta':{'n':2,'read':1}");
    PROGRAM(0, 1, "'meta':{'n':3},'join':0");
    PROGRAM(0, 1, "'meta':{'n':4}");
    rig.defers_ticks = false;
    rig_advance(0);
    mc_value call = rig_sent(0);
    expect(call, "{'batch':[{'meta':{'n':0}},{'meta':{'n':4}}]}");
    rig_answer(0, call, json("{'results':[0]}"));
    expect_turns(0, "[0,4,1,2,3,null]"); /* that answer was short, so they ran again */
    rig_finish();
}

static void a_failed_batch_runs_again_before_a_later_write(void **state) {
    (void)state;
    start("gpu=1", MC_QUEUE_ORDERED, 1);
    PROGRAM(0, 1, "'meta':{'n':0}");
    PROGRAM(0, 1, "'meta':{'n':1}");
    rig_request(1, json("{'actor':'a','op':'put','meta':{'n':2}}"));
    rig_advance(1);
    rig_fail(0, rig_sent(0), json("{'code':'failed'}"));
    expect_turns(0, "[0,1,2]");
    expect(rig_reply(0), "{'ok':true}");
    rig_finish();
}

static void a_batch_is_aborted_only_with_its_last_member(void **state) {
    (void)state;
    start("gpu=1", MC_QUEUE_ORDERED, 1);
    for (int i = 1; i <= 2; i++)
        rig_request(0, json("{'actor':'a','op':'many','timeout_ms':%d}", 10 * i));
    rig_advance(19);
    mc_value call = rig_sent(0);
    expect(rig_reply(0), "{'error':{'code':'timeout'}}");
    expect(rig_sent(0), "null");
    rig_advance(1);
    expect(rig_sent(0), "{'type':'abort'}");
    rig_fail(0, call, json("{'code':'cancelled'}"));
    rig_finish();
}

/* ---- Faults ---- */

static void restart(int rank) {
    rig_exit(rank);
    rig_advance(1000);
    rig_hello(rank);
    expect(rig_sent(rank), "{'type':'welcome'}");
}

static void only_the_call_that_was_running_spends_a_retry(void **state) {
    (void)state;
    start("gpu=1", MC_QUEUE_ORDERED, 0);
    for (int i = 0; i < 4; i++)
        REQUEST(0, ANY ",'retries':1,'id':%d,'meta':{'n':%d}", i, i);
    restart(0);
    assert_int_equal(rig.workers[0].inbox.count, 1);
    restart(0);
    expect(rig_reply(0), "{'id':0,'error':{'code':'worker_lost'}}");
    restart(0); /* this is the first that the second request is blamed for */
    expect_turns(0, "[1,2,3]");
    expect(rig_reply(0), "{'id':1,'ok':true}");
    rig_finish();
}

/* Sends requests one at a time, and gives how many went to rank 0. */
static int serve_with_failures(int requests, unsigned failing_ranks) {
    int to_first = 0;
    for (int i = 0; i < requests; i++) {
        int rank = 0;
        REQUEST(0, ANY);
        while (rig.workers[rank].inbox.count == 0)
            rank++;
        if (failing_ranks >> rank & 1)
            rig_fail(rank, rig_sent(rank), json("{'code':'not_found'}"));
        else
            answer_in(rank, rig_sent(rank), 1);
        to_first += rank == 0;
        rig_advance(10);
    }
    return to_first;
}

static void expect_held_back(const char *of_first) {
    expect(mesh_status(), "{'workers':[{'held_back':%s},{'held_back':null},{'held_back':null}]}",
           of_first);
}

static void a_replica_that_alone_fails_is_held_back_and_probed(void **state) {
    (void)state;
    start("gpu=3", MC_QUEUE_ORDERED, 0);
    assert_in_range(serve_with_failures(300, 1), 4, 12);
    expect_held_back("'a.op'");
    serve_with_failures(60, 0);
    expect_held_back("null");
    assert_int_equal(serve_with_failures(300, 7), 100);
    expect_held_back("null");
    rig_finish();
}

static void an_outage_that_one_replica_reports_first_holds_nobody_back(void **state) {
    (void)state;
    start("gpu=3", MC_QUEUE_ORDERED, 0);
    serve_with_failures(3, 0);
    for (int i = 0; i < 15; i++)
        REQUEST(0, ANY);
    for (int i = 0; i < 15; i++)
        rig_fail(i / 5, rig_sent(i / 5), json("{'code':'failed'}"));
    expect_held_back("null");
    rig_finish();
}

static void a_few_bad_requests_do_not_idle_a_replica_for_long(void **state) {
    (void)state;
    start("gpu=2", MC_QUEUE_ORDERED, 0);
    REQUEST(0, ANY); /* rank 0 never ends this */
    for (int i = 0; i < 3; i++) {
        REQUEST(1, ANY);
        rig_fail(1, rig_sent(1), json("{'code':'bad_argument'}"));
    }
    REQUEST(2, ANY ",'meta':{'n':7}");
    expect(mesh_status(), "{'waiting':1,'workers':[{},{'held_back':'a.op'}]}");
    rig_advance(1000);
    expect_turns(1, "[7]");
    expect(mesh_status(), "{'workers':[{},{'held_back':null}]}");
}

/* The worker takes 10 ms a call, and five come in 40 ms. */
static void overload_is_refused_early_and_the_rest_succeed(void **state) {
    (void)state;
    int succeeded = 0, refused_at_once = 0;
    start("gpu=1", MC_QUEUE_ORDERED, 0);
    for (int ms = 0; ms < 4000; ms++, rig_advance(1)) {
        if (ms % 8 == 0)
            REQUEST(0, "'timeout_ms':300,'id':%d", ms);
        if (ms % 10 == 9)
            answer_in(0, rig_sent(0), 10000);
        for (mc_value reply; (reply = rig_reply(0)).kind;) {
            bool ok = mc_map_get(reply, "ok").boolean;
            expect(reply, ok ? "{}" : "{'error':{'code':'overloaded'},'ranks':null}");
            succeeded += ok;
            refused_at_once += !ok && ms - mc_map_get(reply, "id").integer < 10;
        }
    }
    assert_int_equal(succeeded, 400);
    expect(mesh_status(), "{'shed':%d}", refused_at_once);
    assert_in_range(refused_at_once, 70, 100);
}

static void one_long_call_is_not_taken_for_overload(void **state) {
    (void)state;
    start("gpu=1", MC_QUEUE_ORDERED, 0);
    for (int i = 0; i < 300; i++)
        REQUEST(0, "'timeout_ms':1000");
    for (int i = 0; i < 300; i++) {
        int ms = i == 50 ? 600 : 1;
        rig_advance(ms);
        answer_in(0, rig_sent(0), 1000 * ms);
        expect(rig_reply(0), "{'ok':true}");
    }
    rig_finish();
}

static void quick_calls_behind_slow_ones_are_not_taken_for_overload(void **state) {
    (void)state;
    start("gpu=1", MC_QUEUE_ORDERED, 0);
    for (int i = 0; i < 350; i++)
        rig_request(0, json("{'actor':'a','op':'%s','timeout_ms':1000}", i < 50 ? "put" : "op"));
    for (int i = 0; i < 350; i++) {
        int ms = i < 50 ? 10 : 1;
        rig_advance(ms);
        answer_in(0, rig_sent(0), 1000 * ms);
        expect(rig_reply(0), "{'ok':true}");
    }
    rig_finish();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG(nothing_waits_behind_a_long_call_while_a_worker_is_free),
        RIG(a_worker_holds_two_milliseconds_of_quick_calls),
        RIG(a_distant_worker_holds_a_round_trip_more),
        RIG(a_backlog_on_one_worker_leaves_no_other_idle),
        RIG(a_worker_that_runs_calls_at_once_gets_its_credits),
        RIG(one_that_runs_them_in_turn_gets_one_until_it_answers_out_of_order),
        RIG(clients_take_turns_where_no_order_is_promised),
        RIG(a_priority_passes_what_still_waits),
        RIG(a_stream_of_small_requests_does_not_starve_a_wide_one),
        RIG(a_newcomer_waits_only_for_what_its_worker_holds),
        RIG(cancel_all_ends_only_the_callers_requests),
        RIG(a_batch_waits_for_more_no_longer_than_wait_ms),
        RIG(two_batches_that_take_turns_merge),
        RIG(a_batch_waits_all_of_wait_ms_from_late_in_a_millisecond),
        RIG(only_requests_that_agree_share_a_batch),
        RIG(a_failed_batch_runs_again_before_a_later_write),
        RIG(a_batch_is_aborted_only_with_its_last_member),
        RIG(only_the_call_that_was_running_spends_a_retry),
        RIG(a_replica_that_alone_fails_is_held_back_and_probed),
        RIG(a_few_bad_requests_do_not_idle_a_replica_for_long),
        RIG(an_outage_that_one_replica_reports_first_holds_nobody_back),
        RIG(overload_is_refused_early_and_the_rest_succeed),
        RIG(one_long_call_is_not_taken_for_overload),
        RIG(quick_calls_behind_slow_ones_are_not_taken_for_overload)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
