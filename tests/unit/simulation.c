/* Random requests, delays, cancels and crashes against the real core, and the protocol's four
 * promises: one final reply in time, all workers or none, one order, and nothing twice unless
 * `retries` or `keep` asked for it. */
#include "tests/unit/crew.h"

enum { RUNS = 60, STEPS = 3000, QUEUE_BYTES = 60000, NAMES = 2 };

typedef struct {
    const char *op, *mode, *select;
} route;

typedef struct {
    int client;
    int64_t deadline_ms;
    route way;
    int retries, keep; /* the second is a name from 1 to NAMES, or 0 */
    bool ended, refused;
    int attempts;
    int64_t ids[4];          /* that workers saw, one per attempt */
    mc_value slice;          /* of the last attempt */
    int64_t last_id;         /* likewise */
    uint32_t reached, ranks; /* sets of workers */
} story;

/* The latest of each that a rank was given. */
typedef struct {
    int64_t story, id;       /* in any life; the first counts from 1 */
    int64_t id_in_this_life; /* replays included */
} progress;

static struct {
    story stories[STEPS];
    int count;
    bool keeps;
    progress ranks[RIG_WORKERS];
    int16_t lives[RIG_WORKERS][STEPS]; /* in which each rank last read each request */
    const story *kept[NAMES + 1];
    int endings[MC_FAILED + 1];
    int repeats, replays, retried;
} sim;

static void check_heading(story *told, mc_value call) {
    mc_value mode = mc_map_get(call, "mode"), slice = mc_map_get(call, "slice");
    int64_t id = mc_map_get(call, "id").integer;
    require(mc_value_is(mc_map_get(call, "op"), told->way.op) &&
                mc_value_is(mode.kind ? mode : mc_str("call"), told->way.mode) &&
                !mc_map_get(call, "chosen").kind == !strchr(told->way.select, '?') &&
                (id != told->last_id || mc_value_equal(slice, told->slice)),
            "%s has another call's heading", shown(call));
    if (id > told->last_id) {
        told->last_id = id;
        told->slice = slice;
    }
}

static void count_attempt(story *told, int64_t id) {
    for (int i = 0; i < told->attempts; i++)
        if (told->ids[i] == id)
            return;
    require(told->attempts <= told->retries, "call %d is one attempt too many", (int)id);
    sim.retried += told->attempts > 0;
    told->ids[told->attempts++] = id;
}

static void on_call(int rank, mc_value call) {
    mc_value number = mc_map_get(mc_map_get(call, "meta"), "n");
    progress *seen = &sim.ranks[rank];
    if (!number.kind) { /* init */
        require(!mc_map_get(call, "repeat").kind, "a repeat has lost its meta");
        seen->id_in_this_life = 0;
        return;
    }
    story *told = &sim.stories[number.integer];
    int64_t id = mc_map_get(call, "id").integer;
    bool is_replay = id <= seen->id;
    require(id > seen->id_in_this_life &&
                (is_replay ? told->keep : told->retries || number.integer >= seen->story),
            "rank %d got %s out of order", rank, shown(call));
    check_heading(told, call);
    count_attempt(told, id);
    seen->id_in_this_life = id;
    seen->id = is_replay ? seen->id : id;
    seen->story = is_replay || told->retries ? seen->story : number.integer + 1;
    told->reached |= 1U << rank;
    sim.lives[rank][number.integer] = (int16_t)rig.workers[rank].life;
    sim.repeats += mc_map_get(call, "repeat").kind != MC_NIL;
    sim.replays += is_replay;
}

static void check_success(story *told, mc_value reply) {
    mc_value ranks = mc_map_get(reply, "ranks"), results = mc_map_get(reply, "results");
    mc_slice slice;
    assert_int_equal(told->reached & told->ranks, told->ranks);
    assert_true(!results.kind || mc_value_equal(results, ranks));
    assert_ok(mc_as_slice(told->slice, &slice, &err));
    assert_int_equal(mc_slice_count(&slice), ranks.size);
    for (uint32_t i = 0; i < ranks.size; i++)
        assert_int_equal(mc_slice_rank(&slice, (int32_t)i), ranks.items[i].integer);
    const story **kept = &sim.kept[told->keep];
    if (!*kept || (*kept)->last_id < told->last_id)
        *kept = told;
}

static void check_final(story *told, mc_value reply) {
    mc_value code = mc_map_get(mc_map_get(reply, "error"), "code");
    mc_value ranks = mc_map_get(reply, "ranks");
    mc_status status = code.kind ? mc_status_from_name(code.bytes) : MC_OK;
    told->ended = true;
    told->refused = !ranks.kind;
    assert_int_equal(told->refused, status == MC_OVERLOADED || status == MC_UNAVAILABLE);
    assert_true(status != MC_TIMEOUT || rig.now_ms == told->deadline_ms);
    for (uint32_t i = 0; i < ranks.size; i++)
        told->ranks |= 1U << ranks.items[i].integer;
    if (status == MC_OK && strcmp(told->way.mode, "cast") != 0)
        check_success(told, reply);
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

/* Often that of the request before, so that calls repeat. */
static route choose_route(void) {
    static const char *const modes[] = {"call", "call", "first", "stream", "cast"};
    static const char *const selections[] = {"",
                                             "",
                                             "a=1:",
                                             "b=::2",
                                             "b=1:",
                                             "a=:1,b=:1",
                                             "view(a=3,b=2)",
                                             "a=?|view(a=1,b=-1)",
                                             "?|view(a=1,b=1)"};
    route way = {"op", ONE_OF(modes), ONE_OF(selections)};
    if (!strchr(way.select, '?') && mc_sample_chance(dice, 30))
        way.op = "put";
    return sim.count && mc_sample_chance(dice, 50) ? sim.stories[sim.count - 1].way : way;
}

static void send_request(void) {
    static const char *const overs[] = {"a", "b", "*"};
    static const char *const names[NAMES + 1] = {"null", "'x'", "'y'"};
    const char *over = ONE_OF(overs);
    int64_t timeout_ms = MC_SAMPLE_OF(dice, 2, 10, 40, RIG_TIMEOUT_MS, RIG_TIMEOUT_MS);
    story told = {(int)mc_sample_int(dice, 0, RIG_CLIENTS - 1), rig.now_ms + timeout_ms,
                  choose_route()};
    if (strchr(told.way.select, '?') && strcmp(told.way.mode, "stream") != 0)
        told.retries = (int)mc_sample_int(dice, 0, MC_COUNT(told.ids) - 1);
    if (sim.keeps && strcmp(told.way.mode, "cast") != 0 && mc_sample_chance(dice, 20))
        told.keep = (int)mc_sample_int(dice, 1, NAMES);
    int id = sim.count++;
    sim.stories[id] = told;
    rig_request(told.client,
                json("{'actor':'a','op':'%s','id':%d,'meta':{'n':%d},'mode':'%s','select':'%s',"
                     "'timeout_ms':%d,'retries':%d,'keep':%s,"
                     "'args':{'exchanges':%d,'over':'%s','odd_over':'%s','fails':%d}}",
                     told.way.op, id, id, told.way.mode, told.way.select, (int)timeout_ms,
                     told.retries, names[told.keep], (int)MC_SAMPLE_OF(dice, 0, 0, 1, 2), over,
                     mc_sample_chance(dice, 40) ? ONE_OF(overs) : over,
                     (int)mc_sample_int(dice, 0, 40)));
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

static bool is_whole_and_idle(void) {
    mc_value workers = mc_map_get(mc_map_get(rig_status("meshes"), "main"), "workers");
    for (uint32_t i = 0; i < workers.size; i++)
        if (!mc_value_is(mc_map_get(workers.items[i], "state"), "up"))
            return false;
    return mc_map_get(rig_status("queues"), "requests").integer == 0;
}

/* At first the clock stands still, so no deadline can hide a deadlock. Restarts then need it. */
static void check_endings(void) {
    crew_settle();
    read_replies();
    for (const story *told = sim.stories; told < sim.stories + sim.count; told++)
        require(told->ended || told->retries, "request %d has no reply", (int)(told - sim.stories));
    for (int ms = 0; ms < 2 || ms % 50 || !is_whole_and_idle(); ms++) {
        require(ms < RIG_TIMEOUT_MS / 2, "a worker is still down, or a request still waits");
        rig_advance(1);
        read_replies();
        crew_settle();
        read_replies();
    }
    for (const story *told = sim.stories; told < sim.stories + sim.count; told++) {
        require(told->ended, "request %d has no reply", (int)(told - sim.stories));
        if (told->refused || !told->retries)
            assert_int_equal(told->reached & ~told->ranks, 0);
    }
}

static void check_kept(const story *kept) {
    for (int rank = 0; kept && rank < RIG_WORKERS; rank++)
        if (kept->ranks & 1U << rank)
            assert_int_equal(sim.lives[rank][kept - sim.stories], rig.workers[rank].life);
}

static void run_once(void) {
    rig_configure("a=2,b=3", MC_LAUNCH_PROCESS);
    rig.mesh.init = json("[{'actor':'a','op':'put'}]");
    rig.config.limits.queue_bytes = QUEUE_BYTES;
    rig.credits = (int)MC_SAMPLE_OF(dice, 1, 2, 16);
    sim.count = 0;
    sim.keeps = mc_sample_chance(dice, 50);
    rig.repeats = mc_sample_chance(dice, 80);
    memset(sim.ranks, 0, sizeof sim.ranks);
    memset(sim.lives, 0, sizeof sim.lives);
    memset((void *)sim.kept, 0, sizeof sim.kept);
    crew_reset(on_call);
    rig_open();
    for (int i = 0, load = (int)MC_SAMPLE_OF(dice, 20, 50, 150); i < STEPS; i++) {
        step(load);
        if (i % 100 == 0)
            assert_in_range(mc_map_get(rig_status("queues"), "bytes").integer, 0,
                            QUEUE_BYTES + 1000);
    }
    check_endings();
    for (int name = 1; name <= NAMES; name++)
        check_kept(sim.kept[name]);
    if (sim.keeps) /* which it holds to the end */
        mc_core_destroy(&rig.core);
    else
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
    printf("repeats: %d, replays: %d, retried: %d\n", sim.repeats, sim.replays, sim.retried);
    assert_true(sim.repeats && sim.replays && sim.retried);
}

int main(void) {
    const struct CMUnitTest tests[] = {RIG(the_promises_hold)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
