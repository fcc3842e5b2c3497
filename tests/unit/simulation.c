/* Random requests, delays, cancels and crashes against the real core, and the protocol's four
 * promises: one final reply in time, all workers or none, one order, and nothing twice. */
#include "tests/unit/crew.h"

enum { RUNS = 40, STEPS = 3000, QUEUE_BYTES = 60000 };

typedef struct {
    int client;
    int64_t deadline_ms;
    bool is_cast, ended, refused;
    uint32_t reached, ranks; /* sets of workers */
} story;

static struct {
    story stories[STEPS];
    int count;
    int64_t latest[RIG_WORKERS]; /* 1 + the last request that each rank was given, in any life */
    int endings[MC_FAILED + 1];
} sim;

static void on_call(int rank, mc_value call) {
    mc_value number = mc_map_get(mc_map_get(call, "meta"), "n");
    if (!number.kind) /* init */
        return;
    require(number.integer >= sim.latest[rank], "rank %d got %s out of order", rank, shown(call));
    sim.latest[rank] = number.integer + 1;
    sim.stories[number.integer].reached |= 1U << rank;
}

static void check_final(story *told, mc_value reply) {
    mc_value code = mc_map_get(mc_map_get(reply, "error"), "code");
    mc_value ranks = mc_map_get(reply, "ranks"), results = mc_map_get(reply, "results");
    mc_status status = code.kind ? mc_status_from_name(code.bytes) : MC_OK;
    told->ended = true;
    told->refused = !ranks.kind;
    assert_int_equal(told->refused, status == MC_OVERLOADED || status == MC_UNAVAILABLE);
    assert_true(status != MC_TIMEOUT || rig.now_ms == told->deadline_ms);
    for (uint32_t i = 0; i < ranks.size; i++)
        told->ranks |= 1U << ranks.items[i].integer;
    if (status == MC_OK && !told->is_cast)
        assert_int_equal(told->reached, told->ranks);
    if (status == MC_OK && results.kind)
        assert_true(mc_value_equal(results, ranks));
    sim.endings[status]++;
}

static void read_replies(void) {
    for (int client = 0; client < RIG_CLIENTS; client++) {
        for (mc_value reply; (reply = rig_reply(client)).kind;) {
            mc_value id = mc_map_get(reply, "id");
            if (!id.kind) /* a cancel's */
                continue;
            story *told = &sim.stories[id.integer];
            require(told->client == client && !told->ended && rig.now_ms <= told->deadline_ms,
                    "%s is astray, late or one too many", shown(reply));
            if (!mc_map_get(reply, "more").kind)
                check_final(told, reply);
        }
    }
}

#define ONE_OF(texts) (texts)[mc_sample_int(dice, 0, MC_COUNT(texts) - 1)]

static void send_request(void) {
    static const char *const modes[] = {"call", "call", "first", "stream", "cast"};
    static const char *const overs[] = {"a", "b", "*"};
    static const char *const selections[] = {"",
                                             "",
                                             "a=1:",
                                             "b=::2",
                                             "b=1:",
                                             "a=:1,b=:1",
                                             "view(a=3,b=2)",
                                             "a=?|view(a=1,b=-1)",
                                             "?|view(a=1,b=1)"};
    const char *mode = ONE_OF(modes), *over = ONE_OF(overs);
    int64_t timeout_ms = MC_SAMPLE_OF(dice, 2, 10, 40, RIG_TIMEOUT_MS, RIG_TIMEOUT_MS);
    int id = sim.count++, client = (int)mc_sample_int(dice, 0, RIG_CLIENTS - 1);
    sim.stories[id] = (story){client, rig.now_ms + timeout_ms, strcmp(mode, "cast") == 0};
    REQUEST(client,
            "'id':%d,'meta':{'n':%d},'mode':'%s','select':'%s','timeout_ms':%d,"
            "'args':{'exchanges':%d,'over':'%s','odd_over':'%s','fails':%d}",
            id, id, mode, ONE_OF(selections), (int)timeout_ms, (int)MC_SAMPLE_OF(dice, 0, 0, 1, 2),
            over, mc_sample_chance(dice, 40) ? ONE_OF(overs) : over,
            (int)mc_sample_int(dice, 0, 40));
}

static void cancel_request(void) {
    int64_t id = sim.count - mc_sample_int(dice, 1, 8);
    if (id >= 0)
        rig_request(sim.stories[id].client,
                    json("{'actor':'broker','op':'cancel','args':{'id':%d}}", (int)id));
}

static void step(int load) {
    int64_t event = mc_sample_int(dice, 0, 999);
    int rank = (int)mc_sample_int(dice, 0, RIG_WORKERS - 1);
    if (event < 1)
        crew_crash(rank);
    else if (event < 2)
        rig_unreachable(rank);
    else if (event < 10)
        cancel_request();
    else if (event < 200)
        rig_advance(1);
    else if (event < 200 + load)
        send_request();
    else
        crew_step(rank);
    read_replies();
}

/* The clock stands still at the end, so no deadline can hide a deadlock. */
static void run_once(void) {
    rig_configure("a=2,b=3", MC_LAUNCH_PROCESS);
    rig.mesh.init = json("[{'actor':'a','op':'put'}]");
    rig.config.limits.queue_bytes = QUEUE_BYTES;
    rig.credits = (int)MC_SAMPLE_OF(dice, 1, 2, 16);
    sim.count = 0;
    memset(sim.latest, 0, sizeof sim.latest);
    crew_reset(on_call);
    rig_open();
    for (int i = 0, load = (int)MC_SAMPLE_OF(dice, 20, 50, 150); i < STEPS; i++) {
        step(load);
        if (i % 100 == 0)
            assert_in_range(mc_map_get(rig_status("queues"), "bytes").integer, 0,
                            QUEUE_BYTES + 1000);
    }
    crew_settle();
    read_replies();
    for (const story *told = sim.stories; told < sim.stories + sim.count; told++) {
        require(told->ended, "request %d has no reply", (int)(told - sim.stories));
        assert_int_equal(told->reached & ~told->ranks, 0);
    }
    rig_finish();
}

static void the_promises_hold(void **state) {
    (void)state;
    static const mc_status endings[] = {MC_OK,        MC_BAD_ARGUMENT, MC_DENIED,
                                        MC_TIMEOUT,   MC_OVERLOADED,   MC_UNAVAILABLE,
                                        MC_CANCELLED, MC_WORKER_LOST};
    for (int run = 0; run < RUNS; run++, renew_arena())
        run_once();
    for (size_t i = 0; i < MC_COUNT(endings); i++) {
        printf("%s: %d\n", mc_status_name(endings[i]), sim.endings[endings[i]]);
        assert_true(sim.endings[endings[i]] > 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {RIG(the_promises_hold)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
