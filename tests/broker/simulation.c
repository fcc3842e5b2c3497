/* Seeded runs of the real core among workers that lag, crash, freeze, stick and speak from the
 * grave, and clients that cancel, flood and stop reading. MESHCAST_REQUESTS sets the length. */
#include "tests/broker/simulation.h"

#include "codec/protocol/worker_link.h"
#include "tests/broker/last_call_id.h"

enum {
    REQUESTS = 25000,
    STEPS = 3000,
    FLOOD = 1500,
    QUEUE_BYTES = 60000,
    REFUSAL_BYTES = 1 << 20, /* the most that a client that never reads is sent of them */
    GRACE_MS = 1500,
    FROZEN_MS = 5000, /* within which a frozen worker is given up */

    STRIDE_MS = 250
};

static struct {
    int load; /* requests per 1,000 steps */
    bool keeps, sickens, deafens, poisons, ranks, batches;
    int bad_rank;                    /* fails every request; or -1 */
    const char *const *same_workers; /* two selections to which all requests keep, or NULL */
    int floods;
    bool was_deaf[RIG_CLIENTS];
    bool may_die[RIG_WORKERS]; /* in this life, the core has had cause to kill it */
    int kills[RIG_WORKERS];
    int64_t sick_since_ms[RIG_WORKERS];
} world;

#define ONE_OF(texts) (texts)[mc_sample_int(dice, 0, MC_COUNT(texts) - 1)]

/* ---- Clients ---- */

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
    if (world.same_workers)
        return (route){"op", modes[mc_sample_int(dice, 1, 3)],
                       world.same_workers[mc_sample_int(dice, 0, 1)]};
    if (!strchr(way.select, '?') && mc_sample_chance(dice, 30))
        way.op = "put";
    else if (world.batches && mc_sample_chance(dice, 70))
        way.op = mc_sample_chance(dice, 60) ? "run" : "many";
    return run.count && mc_sample_chance(dice, world.batches ? 75 : 50)
               ? run.stories[run.count - 1].way
               : way;
}

static int64_t dropped_requests(void) {
    return mc_map_get(rig_status("counters"), "dropped_requests").integer;
}

static story choose_story(int client, int64_t timeout_ms) {
    story told = {client,
                  rig.now_ms + timeout_ms,
                  choose_route(),
                  .losses_before = losses(),
                  .dispatches_before = last_call_id(rig.core),
                  .width = mc_sample_chance(dice, 80) ? 1 : 2,
                  .fails = world.bad_rank < 0 ? (int)mc_sample_int(dice, 0, 40) : world.bad_rank};
    if (world.ranks && mc_sample_chance(dice, 30))
        told.priority = (int)mc_sample_int(dice, -1, 1);
    told.stores = !world.same_workers && !is_program(&told) && mc_sample_chance(dice, 10);
    if (strchr(told.way.select, '?') && strcmp(told.way.mode, "stream") != 0 && !world.same_workers)
        told.retries = (int)mc_sample_int(dice, 0, MOST_RETRIES);
    if (world.keeps && strcmp(told.way.mode, "cast") != 0 && mc_sample_chance(dice, 20))
        told.keep = (int)mc_sample_int(dice, 1, NAMES);
    return told;
}

/* Requests that may share a batch must agree on their groups. */
static mc_value choose_script(const story *told) {
    static const char *const overs[] = {"a", "b", "*"};
    const char *over = may_be_batched(told) ? "*" : ONE_OF(overs);
    const char *odd_over =
        !may_be_batched(told) && mc_sample_chance(dice, 40) ? ONE_OF(overs) : over;
    bool is_poison = world.poisons && told->retries && mc_sample_chance(dice, 2);
    return json("{'base':%d,'exchanges':%d,'over':'%s','odd_over':'%s','fails':%d,'poison':%s}",
                id_of(told) * RESULT_STEP, (int)MC_SAMPLE_OF(dice, 0, 0, 1, 2), over, odd_over,
                told->fails, is_poison ? "true" : "false");
}

static mc_value args_of(const story *told) {
    if (is_program(told))
        return json("{'program':'p','x':{'dtype':'uint8','shape':[1,%d],'data':[%s]}}", told->width,
                    told->width == 1 ? "0" : "0,0");
    return told->stores ? json("{'out':'y'}") : mc_nil();
}

/* Only a client that has stopped reading may have a request dropped, and only if it is counted. */
static void send_request(int client) {
    static const char *const names[NAMES + 1] = {"null", "'x'", "'y'"};
    int64_t timeout_ms = MC_SAMPLE_OF(dice, 2, 10, 40, 2000, RIG_TIMEOUT_MS, RIG_TIMEOUT_MS);
    int64_t dropped = rig.clients[client].deaf ? dropped_requests() : 0;
    int id = run.count;
    story *told = &run.stories[id];
    *told = choose_story(client, timeout_ms);
    run.count++;
    mc_value request =
        json("{'actor':'%s','op':'%s','id':%d,'mode':'%s','select':'%s','timeout_ms':%d,"
             "'retries':%d,'keep':%s,'priority':%d}",
             is_program(told) ? "worker" : "a", told->way.op, id, told->way.mode, told->way.select,
             (int)timeout_ms, told->retries, names[told->keep], told->priority);
    request = mc_map_with(arena, request, "args", args_of(told));
    rig_request(client, mc_map_with(arena, request, "meta",
                                    MC_MAP_OF(mc_entry("n", mc_int(id)),
                                              mc_entry("script", choose_script(told)))));
    told->dropped = rig.clients[client].deaf && dropped_requests() > dropped;
    tally.dropped += told->dropped;
}

static void cancel_request(void) {
    int64_t id = run.count - mc_sample_int(dice, 1, 8);
    if (id < 0)
        return;
    story *told = &run.stories[id];
    told->cancelled = true;
    rig_request(told->client, json("{'actor':'broker','op':'cancel','args':{'id':%d}}", (int)id));
    check_replies();
    promise(1, told->ended || world.was_deaf[told->client], "request %d outlives its cancel",
            (int)id);
}

static void toggle_reading(int client) {
    rig_read_replies(client);
    rig.clients[client].deaf = !rig.clients[client].deaf;
    world.was_deaf[client] = true;
    if (rig.clients[client].deaf && world.floods-- > 0)
        for (int i = 0; i < FLOOD; i++)
            send_request(client);
}

static void check_budget(void) {
    int64_t most = QUEUE_BYTES + 1000;
    for (int client = 0; client < RIG_CLIENTS; client++)
        most += world.was_deaf[client] * REFUSAL_BYTES;
    assert_in_range(mc_map_get(rig_status("queues"), "bytes").integer, 0, most);
}

/* ---- Workers ---- */

static mc_value workers_status(void) {
    return mc_map_get(mc_map_get(rig_status("meshes"), "main"), "workers");
}

static void sicken(int rank, crew_health health) {
    if (crew_look(rank).health != CREW_WELL || !crew_look(rank).alive)
        return;
    crew_set_health(rank, health);
    world.may_die[rank] |= health == CREW_FROZEN;
    world.sick_since_ms[rank] = rig.now_ms;
}

/* An earlier life answers for the call that this one runs: ids come again after a broker's restart,
 * and with `keep`. */
static void speak_from_the_grave(int rank) {
    static const char *const records[] = {"'result','result':-1", "'result','error':{}", "'bye'"};
    mc_value id = mc_map_get(crew_look(rank).call, "id");
    if (!id.kind || rig.workers[rank].link < 2)
        return;
    rig_advance(0);
    mc_value before = workers_status();
    rig_stale_record(rank, json("{'type':%s,'id':%d}", ONE_OF(records), (int)id.integer));
    promise(1, mc_value_equal(before, workers_status()), "an earlier life of rank %d was heard",
            rank);
    tally.stale++;
}

/* When the call that a worker runs has used up its grace: at the soonest, and at the latest. They
 * differ for a batch, which takes the deadline of the last member to end. */
typedef struct {
    int64_t soonest_ms, latest_ms;
} grace_end;

static bool is_replayed(const story *told) {
    return told->keep && told->ended && told->status == MC_OK;
}

static grace_end end_of_grace(crew_view view) {
    mc_value members = crew_members(&view.call);
    grace_end end = {MC_NEVER, 0};
    for (uint32_t i = 0; i < members.size; i++) {
        mc_value number = mc_map_get(mc_map_get(members.items[i], "meta"), "n");
        int64_t ms = number.kind ? run.stories[number.integer].deadline_ms + GRACE_MS : MC_NEVER;
        /* A replay has no deadline until a newer request replaces it, a little before its abort. */
        if (view.aborted && number.kind && is_replayed(&run.stories[number.integer]))
            return (grace_end){view.aborted_ms, view.aborted_ms + GRACE_MS};
        end.soonest_ms = mc_sooner(end.soonest_ms, ms);
        end.latest_ms = ms > end.latest_ms ? ms : end.latest_ms;
    }
    return end;
}

/* The sick are killed in time, and the well are left alone. */
static void check_supervision(int rank) {
    crew_view view = crew_look(rank);
    world.may_die[rank] |= rig.now_ms >= end_of_grace(view).soonest_ms;
    if (world.kills[rank] < rig.workers[rank].kills) {
        require(world.may_die[rank], "rank %d was killed without cause", rank);
        tally.frozen_kills += view.health == CREW_FROZEN;
        tally.stuck_kills += view.health == CREW_STUCK;
    }
    world.may_die[rank] &= view.alive;
    world.kills[rank] = rig.workers[rank].kills;
    require(!view.alive || view.health != CREW_FROZEN ||
                rig.now_ms <= world.sick_since_ms[rank] + FROZEN_MS,
            "the frozen rank %d is not given up", rank);
    require(!view.alive || !view.aborted ||
                rig.now_ms - MC_HEARTBEAT_MS <= end_of_grace(view).latest_ms ||
                rig.now_ms - MC_HEARTBEAT_MS <= view.since_ms + GRACE_MS,
            "the stuck rank %d is not given up", rank);
}

static void check_all(void) {
    check_replies();
    for (int rank = 0; rank < RIG_WORKERS; rank++)
        check_supervision(rank);
}

/* The well keep up meanwhile. */
static void pass_time(int64_t ms) {
    for (; ms > 0; ms -= STRIDE_MS) {
        crew_settle();
        check_all();
        rig_advance(STRIDE_MS);
        check_all();
    }
}

/* ---- Runs ---- */

/* The worker dies of it, or rejoins; the broker may learn of the drop only from that hello. */
static void drop_connection(int rank, bool rejoins) {
    crew_view view = crew_look(rank);
    bool is_up = mc_value_is(mc_map_get(workers_status().items[rank], "state"), "up");
    rejoins = rejoins && is_up && view.alive && view.health == CREW_WELL;
    if (!rejoins || mc_sample_chance(dice, 50))
        rig_unreachable(rank);
    if (rejoins) {
        run.stories_at_start[rank] = run.count;
        crew_rejoin(rank);
        tally.rejoins++;
    } else {
        world.may_die[rank] = true;
        crew_crash(rank);
    }
}

static void mishap(int rank, int client) {
    int64_t kind = mc_sample_int(dice, 0, 11);
    if (kind < 2) {
        crew_crash(rank);
    } else if (kind < 4) {
        drop_connection(rank, kind == 2);
    } else if (kind < 6 && world.sickens) {
        sicken(rank, kind == 4 ? CREW_FROZEN : CREW_STUCK);
        pass_time(MC_SAMPLE_OF(dice, 0, 0, 500));
    } else if (kind < 8 && world.sickens) {
        pass_time(MC_SAMPLE_OF(dice, 500, 3000, FROZEN_MS + 500));
    } else if (kind < 10) {
        for (rank = 0; rank < RIG_WORKERS; rank++)
            crew_set_health(rank, CREW_WELL);
    } else if (world.deafens) {
        toggle_reading(client);
    }
}

static void step(void) {
    int64_t event = mc_sample_int(dice, 0, 999);
    int rank = (int)mc_sample_int(dice, 0, RIG_WORKERS - 1);
    int client = (int)mc_sample_int(dice, 0, RIG_CLIENTS - 1);
    rig.defers_ticks =
        event >= 200 && mc_sample_chance(dice, 30); /* as a turn has several events */
    if (event < 5)
        mishap(rank, client);
    else if (event < 13)
        cancel_request();
    else if (event < 20)
        speak_from_the_grave(rank);
    else if (event < 200)
        rig_advance(1);
    else if (event < 200 + world.load)
        send_request(client);
    else
        crew_step(rank);
    rig.defers_ticks = false;
    check_all();
}

static int64_t pending_requests(void) {
    return mc_map_get(rig_status("queues"), "requests").integer;
}

static bool is_whole_and_idle(void) {
    mc_value workers = workers_status();
    for (uint32_t i = 0; i < workers.size; i++)
        if (!mc_value_is(mc_map_get(workers.items[i], "state"), "up"))
            return false;
    return pending_requests() == 0;
}

/* At first the clock stands still but for each batch's wait, so no deadline can hide a deadlock.
 * Restarts then need it. */
static void wind_down(void) {
    for (int rank = 0; rank < RIG_WORKERS; rank++)
        crew_set_health(rank, CREW_WELL);
    crew_settle();
    check_all();
    for (int64_t before = INT64_MAX; pending_requests() < before;) {
        before = pending_requests();
        rig_advance(rig.wait_ms);
        crew_settle();
        check_all();
    }
    check_settled();
    for (int64_t end_ms = rig.now_ms + RIG_TIMEOUT_MS / 2;; pass_time(1)) {
        rig_advance(0);
        crew_settle();
        if (is_whole_and_idle())
            break;
        require(rig.now_ms < end_ms, "a worker is still down, or a request still waits");
    }
    check_all();
    check_finished();
}

/* In a run that checks turns, nothing but the order of arrival may tell requests apart. */
static void choose_scheduling(void) {
    static const char *const any[] = {"?|view(a=1,b=1)", "?|view(b=1,a=1,c=1)"};
    static const char *const any_row[] = {"a=?|view(a=1,b=-1)", "a=?|view(a=3,b=1)"};
    static const char *const all[] = {"", "view(a=3,b=2)"};
    static const char *const *const same_workers[] = {any, any_row, all};
    rig.mesh.queue = mc_sample_chance(dice, 40) ? MC_QUEUE_FAIR : MC_QUEUE_ORDERED;
    rig.times = mc_sample_chance(dice, 70);
    world.poisons = mc_sample_chance(dice, 25);
    world.bad_rank = mc_sample_chance(dice, 15) ? (int)mc_sample_int(dice, 0, RIG_WORKERS - 1) : -1;
    if (mc_sample_chance(dice, 25)) {
        world.same_workers =
            same_workers[mc_sample_int(dice, 0, rig.mesh.queue == MC_QUEUE_FAIR ? 2 : 1)];
        world.keeps = false;
        rig.on_send = check_turn;
        return;
    }
    world.ranks = mc_sample_chance(dice, 50);
    world.batches = mc_sample_chance(dice, 50);
    rig_set_batches((int)MC_SAMPLE_OF(dice, 0, 0, 3));
    rig.batch_calls = mc_sample_chance(dice, 90);
}

static void begin_run(bool floods) {
    memset(&run, 0, sizeof run);
    memset(&world, 0, sizeof world);
    world.load = (int)MC_SAMPLE_OF(dice, 20, 50, 50, 150);
    world.keeps = mc_sample_chance(dice, 50);
    world.sickens = mc_sample_chance(dice, 60);
    world.deafens = floods || mc_sample_chance(dice, 25);
    world.floods = floods;
    rig_configure("a=2,b=3", MC_LAUNCH_PROCESS);
    rig.mesh.init = json("[{'actor':'a','op':'put'}]");
    rig.config.limits.queue_bytes = QUEUE_BYTES;
    rig.config.limits.client_bytes = MC_SAMPLE_OF(dice, QUEUE_BYTES / 4, QUEUE_BYTES);
    rig.config.limits.grace_ms = GRACE_MS;
    rig.credits = (int)MC_SAMPLE_OF(dice, 1, 2, 16);
    rig.repeats = mc_sample_chance(dice, 80);
    rig.heartbeats = true;
    choose_scheduling();
    crew_reset(check_call);
    rig_open();
}

static void run_once(bool floods) {
    begin_run(floods);
    for (int i = 0; i < STEPS; i++) {
        step();
        if (i % 100 == 0)
            check_budget();
    }
    wind_down();
    for (mc_value line; (line = rig_take(&rig.log)).kind;)
        tally.held_back += fits(line, mc_str("~is held back"));
    for (int client = 0; client < RIG_CLIENTS; client++)
        rig_read_replies(client);
    if (world.keeps) /* which it holds to the end */
        mc_core_destroy(&rig.core);
    else
        rig_finish();
}

static void report(const char *what, long count) {
    printf("%s: %ld\n", what, count);
    require(count > 0, "the runs had no %s", what);
}

static void the_promises_hold(void **state) {
    (void)state;
    static const mc_status endings[] = {MC_OK,        MC_BAD_ARGUMENT, MC_DENIED,
                                        MC_TIMEOUT,   MC_OVERLOADED,   MC_UNAVAILABLE,
                                        MC_CANCELLED, MC_WORKER_LOST};
    const char *length = getenv("MESHCAST_REQUESTS");
    long requests = 0, wanted = length ? strtol(length, NULL, 10) : REQUESTS;
    for (int runs = 0; requests < wanted; runs++, renew_arena()) {
        run_once(!tally.dropped || runs % 100 == 0);
        requests += run.count;
    }
    report("requests", requests);
    for (size_t i = 0; i < MC_COUNT(endings); i++)
        report(mc_status_name(endings[i]), tally.endings[endings[i]]);
    report("dropped requests", tally.dropped);
    report("refusals for client_bytes", tally.over_share);
    report("streamed parts", tally.parts);
    report("short calls", tally.repeats);
    report("replays", tally.replays);
    report("rejoins", tally.rejoins);
    report("retries", tally.retried);
    report("stale records", tally.stale);
    report("requests passed by a later one", tally.passed);
    report("turns waited for", tally.turns);
    report("batches", tally.batches);
    report("reruns of a failed batch", tally.reruns);
    report("shed requests", tally.shed);
    report("workers held back", tally.held_back);
    report("frozen workers killed", tally.frozen_kills);
    report("stuck workers killed", tally.stuck_kills);
}

int main(void) {
    const struct CMUnitTest tests[] = {RIG(the_promises_hold)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
