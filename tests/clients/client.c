#include "tests/clients/one_mesh.h"

#include <stdatomic.h>

#define ONE(key, value) MC_MAP_FROM(mc_key(key, value))
#define SELECT(selection) ONE("select", mc_any_text(selection))

static mc_status call(const char *name, mc_any args, mc_any keys) {
    mc_reply_destroy(&reply);
    return mc_client_call(mesh.client, name, args, keys, &reply, &err);
}

static mc_status receive(int64_t wait_ms) {
    mc_reply_destroy(&reply);
    return mc_client_receive(mesh.client, wait_ms, &reply, &err);
}

static void results_are_found_by_cast_rank_and_coordinates(void **state) {
    (void)state;
    mc_any who;
    assert_ok(call("worker.whoami", NONE, NONE));
    assert_int_equal(reply->count, 4);
    assert_string_equal(reply->shape.labels[1], "gpu");
    assert_ok(mc_reply_get_at(reply, (int32_t[]){1, 0}, &who, &err));
    assert_int_equal(mc_any_get(who, "rank").integer, 2);
    assert_fails(mc_reply_get_at(reply, (int32_t[]){0, 2}, &who, &err), MC_BAD_SELECTION, "gpu=2");
    assert_fails(mc_reply_get(reply, 4, &who, &err), MC_BAD_SELECTION, "outside 0..3");
    assert_ok(call("worker.whoami", NONE, SELECT("host=1,gpu=1")));
    assert_int_equal(mc_any_get(reply->result, "rank").integer, 3);
}

static void every_kind_of_value_comes_back(void **state) {
    (void)state;
    mc_any big = {MC_ANY_BIG, .big = UINT64_MAX}, ext = {MC_ANY_EXT, 2, .text = "\5x"};
    mc_array q = {MC_E4M3, 2, {1, 2}, "\x38\x40", .scales = &(float){4}, .inverse = true};
    mc_any sent =
        MC_LIST_FROM(mc_any_bool(true), mc_any_int(-3), big, mc_any_real(0.1), mc_any_text("é"),
                     mc_any_bytes("a\0b", 3), ext, NONE, mc_any_array(&q));
    assert_ok(call("worker.echo", ONE("all", sent), SELECT("?")));
    mc_any got = mc_any_get(reply->result, "all");
    for (size_t i = 0; i < sent.size; i++) {
        mc_any a = sent.items[i], b = mc_any_at(got, i);
        assert_true(a.kind == b.kind && a.size == b.size);
        assert_true(a.kind == MC_ANY_ARRAY ||
                    (a.size ? memcmp(a.text, b.text, a.size) == 0 : a.big == b.big));
    }
    mc_reply *first = reply;
    reply = NULL;
    assert_ok(call("tensor.from_float8", ONE("x", mc_any_at(got, 8)), SELECT("?")));
    mc_reply_destroy(&first);
    assert_memory_equal(reply->result.array->data, ((float[]){4, 8}), 2 * sizeof(float));
}

static void an_error_keeps_the_other_results(void **state) {
    (void)state;
    mc_array x = {MC_INT32, 1, {1}, &(int32_t){9}};
    mc_any got;
    assert_ok(call("tensor.put",
                   MC_MAP_FROM(mc_key("x", mc_any_array(&x)), mc_key("out", mc_any_text("a"))),
                   SELECT("gpu=0")));
    assert_fails(call("tensor.get", ONE("x", mc_any_text("a")), NONE), MC_NOT_FOUND, "'a'");
    assert_ok(mc_reply_get(reply, 2, &got, &err));
    assert_int_equal(*(int32_t *)got.array->data, 9);
    assert_fails(mc_reply_get(reply, 3, &got, &err), MC_NOT_FOUND, "rank 3");
    assert_null(reply->detail);
    assert_fails(call("no.such", NONE, NONE), MC_UNKNOWN_ACTOR, "'no'");
    assert_fails(mc_reply_get(reply, 0, &got, &err), MC_UNKNOWN_ACTOR, "'no'");
}

static void pipelined_replies_survive_a_blocking_call(void **state) {
    (void)state;
    enum { COUNT = 1500 }; /* more than libzmq's usual high-water mark */
    int64_t id, sum = 0;
    for (int64_t i = 1; i <= COUNT; i++) {
        assert_ok(mc_client_send(mesh.client, "worker.echo", ONE("n", mc_any_int(i)),
                                 SELECT("host=0,gpu=0"), &id, &err));
        assert_int_equal(id, i);
    }
    assert_ok(call("worker.whoami", NONE, NONE));
    for (int i = 0; i < COUNT; i++, sum += reply->id) {
        assert_ok(receive(-1));
        assert_int_equal(mc_any_get(reply->result, "n").integer, reply->id);
    }
    assert_int_equal(sum, COUNT * (COUNT + 1) / 2);
    assert_fails(receive(-1), MC_BAD_REQUEST, "no request is waiting");

    assert_ok(mc_client_send(mesh.client, "worker.whoami", NONE, ONE("mode", mc_any_text("stream")),
                             NULL, &err));
    for (int i = 0; i <= 4; i++) {
        assert_ok(receive(-1));
        assert_int_equal(reply->more, i < 4);
    }
}

static void waits_and_requests_time_out(void **state) {
    (void)state;
    assert_fails(
        call("worker.sleep", ONE("ms", mc_any_int(60000)), ONE("timeout_ms", mc_any_int(20))),
        MC_TIMEOUT, "");
    assert_non_null(reply);
    send_sleep(mesh.client, 60000);
    assert_fails(receive(0), MC_TIMEOUT, "within 0 ms");
    assert_fails(receive(10), MC_TIMEOUT, "within 10 ms");
    assert_null(reply);
}

static void count_release(void *count) {
    ++*(atomic_int *)count;
}

static void lent_data_is_not_copied_and_is_released_once(void **state) {
    (void)state;
    static float values[1 << 16] = {1, 2};
    atomic_int releases = 0;
    mc_array x = {MC_FLOAT32, 1, {1 << 16}, values, count_release, &releases};
    assert_ok(call("tensor.get", ONE("x", mc_any_array(&x)), SELECT("?")));
    assert_memory_equal(reply->result.array->data, values, sizeof values);
    if (streq(mesh.detail, "inproc://client"))
        assert_ptr_equal(reply->result.array->data, values);
    mc_any bad = MC_MAP_FROM(mc_key("a", mc_any_array(&x)), mc_key("b", mc_any_text("\xff")),
                             mc_key("c", mc_any_array(&x)));
    assert_fails(call("worker.echo", bad, NONE), MC_BAD_ARGUMENT, "UTF-8");
    stop(&mesh);
    for (int ms = 0; releases < 3 && ms < 60000; ms++)
        zclock_sleep(1);
    assert_int_equal(releases, 3);
}

static void bad_input_is_refused(void **state) {
    (void)state;
    const mc_array arrays[] = {{MC_DTYPE_COUNT},
                               {MC_INT8, -1},
                               {MC_INT8, 1, {-1}},
                               {MC_INT8, 1, {1}},
                               {MC_INT8, 1, {1}, "x", .scales = "x"},
                               {MC_INT8, 1, {1}, "x", .on_device = true}};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        assert_fails(call("worker.echo", ONE("x", mc_any_array(&arrays[i])), NONE), MC_BAD_ARGUMENT,
                     "");
    assert_fails(call("worker.echo", ONE("x", mc_any_array(NULL)), NONE), MC_BAD_ARGUMENT, "NULL");
    assert_fails(call("whoami", NONE, NONE), MC_BAD_REQUEST, "ACTOR.OP");
    assert_fails(call(NULL, NONE, NONE), MC_BAD_REQUEST, "ACTOR.OP");
    assert_fails(call("worker.echo", NONE, mc_any_int(1)), MC_BAD_ARGUMENT, "keys must be a map");
    assert_fails(call("worker.echo", NONE, ONE("id", mc_any_int(1))), MC_BAD_REQUEST, "'id'");
    assert_fails(call("worker.echo", NONE, ONE("mode", mc_any_text("stream"))), MC_BAD_REQUEST,
                 "mc_client_send");
    assert_fails(call("worker.echo", NONE, ONE("selekt", mc_any_int(1))), MC_BAD_REQUEST, "selekt");
    mc_client *other;
    assert_fails(mc_client_connect("127.0.0.1", &other, &err), MC_BAD_ARGUMENT, "tcp://");
    assert_null(other);
    round_trip(mesh.client);
}

static void a_request_that_the_broker_cannot_read_keeps_its_id(void **state) {
    (void)state;
    enum { INNER = 2100, OUTER = 2000 }; /* more values than a request may have */
    static mc_any inner[INNER], outer[OUTER];
    for (int i = 0; i < OUTER; i++)
        outer[i] = mc_any_list(inner, INNER);
    int64_t earlier = send_sleep(mesh.client, 60000);
    assert_fails(call("worker.echo", ONE("x", mc_any_list(outer, OUTER)), NONE), MC_TOO_LARGE, "");
    assert_int_equal(reply->id, earlier + 1);
}

static void the_limit_on_sockets_is_an_error(void **state) {
    (void)state;
    size_t count = 0, most = zsys_socket_limit();
    void **sockets = calloc(most, sizeof *sockets);
    mc_client *other;
    while (count < most && (sockets[count] = zsys_socket(ZMQ_PAIR, NULL, 0)))
        count++;
    mc_status status = mc_client_connect(mesh.detail, &other, &err);
    while (count)
        zsys_close(sockets[--count], NULL, 0);
    free(sockets);
    assert_fails(status, MC_UNAVAILABLE, "ZeroMQ sockets");
    round_trip(mesh.client);
}

static void a_lost_broker_is_reported(void **state) {
    (void)state;
    send_sleep(mesh.client, 60000);
    round_trip(mesh.client);
    zactor_destroy(&mesh.broker);
    assert_fails(receive(-1), MC_CANCELLED, "");
    assert_fails(call("worker.whoami", NONE, NONE), MC_UNAVAILABLE, "lost the broker");
    assert_fails(call("worker.whoami", NONE, NONE), MC_UNAVAILABLE, "was not sent");
}

#define OVER(test, endpoint)                                                                       \
    cmocka_unit_test_prestate_setup_teardown(test, set_up, tear_down, "listen: " endpoint "\n" MESH)
#define BOTH(test) OVER(test, "inproc://client"), OVER(test, "tcp://127.0.0.1:*")

int main(void) {
    const struct CMUnitTest tests[] = {
        BOTH(results_are_found_by_cast_rank_and_coordinates),
        BOTH(every_kind_of_value_comes_back),
        BOTH(an_error_keeps_the_other_results),
        BOTH(pipelined_replies_survive_a_blocking_call),
        BOTH(waits_and_requests_time_out),
        BOTH(lent_data_is_not_copied_and_is_released_once),
        BOTH(bad_input_is_refused),
        OVER(a_request_that_the_broker_cannot_read_keeps_its_id, "tcp://127.0.0.1:*"),
        BOTH(a_lost_broker_is_reported),
        OVER(the_limit_on_sockets_is_an_error, "inproc://client"),
    };
    zsys_handler_set(NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
