/* Seeded runs of the real core through rolling restarts and collective ops. The rules:
 *   service:    unless a process is lost, every request succeeds; none ever runs twice on a rank;
 *   state:      a new process has every kept request, in order, before it serves;
 *   team:       the ranks of a collective have one version;
 *   room:       a rank has two processes at most, with drain_first one, and stops none that works;
 *   outcome:    each restart has one answer, which is true;
 *   collective: a library that pairs each rank's nth message never pairs two requests.
 * MESHCAST_REQUESTS sets the length. */
#include "tests/broker/restart/processes.h"

enum { REQUESTS = 20000, STEPS = 4000, OPERATOR = RIG_CLIENTS - 1, ALL_RANKS = 63 };

#define rule(name, condition, format, ...)                                                         \
    require(condition, "the " #name " rule is broken: " format, __VA_ARGS__)

typedef struct {
    bool ended, is_cast, may_fail;
    uint32_t ran; /* a set of ranks */
} story;

static struct {
    story stories[STEPS + 1];
    int count, load;
    bool crashes, has_collective_ops;
    bool is_lossy; /* a process has been lost, or may be */
    bool is_restarting, was_cancelled, has_met;
    int32_t lives_before;          /* the restart */
    variables stored[RIG_WORKERS]; /* as one process for each rank would have them */
    struct {
        int64_t round, requests[MOST_POSTS];
    } library;
} run;

static struct {
    long requests, restarts, failed_restarts, cancelled_restarts, replays, held, posts, uneven,
        alike, meetings;
} tally;

static mc_value workers_status(void) {
    return mc_map_get(mc_map_get(rig_status("meshes"), "main"), "workers");
}

/* ---- What the processes see ---- */

static int processes_of(int rank) {
    int count = 0;
    for (const process *each = host.all; each < host.all + MOST_PROCESSES; each++)
        count += each->exists && each->rank == rank;
    return count;
}

void check_launch(const process *self) {
    rule(room, processes_of(self->rank) <= (rig.mesh.drain_first ? 1 : 2),
         "rank %d has a process too many", self->rank);
}

/* A successor that is given up may still be starting. */
void check_stop(const process *self) {
    rule(room, run.is_lossy || self->life > run.lives_before || self->job_count == 0,
         "rank %d is stopped while it works", self->rank);
}

void check_run(const process *self, mc_value call) {
    mc_value args = mc_map_get(call, "args");
    int64_t id = mc_map_get(args, "n").integer;
    story *told = &run.stories[id];
    bool stores = mc_map_get(args, "store").kind != MC_NIL;
    if (told->ran & 1U << self->rank) {
        rule(service, stores, "request %d runs twice on rank %d", (int)id, self->rank);
        tally.replays++;
        return;
    }
    told->ran |= 1U << self->rank;
    for (size_t i = 0; !run.is_lossy && i < MC_COUNT(self->stored.values); i++)
        rule(state, self->stored.values[i] == run.stored[self->rank].values[i],
             "rank %d serves with the value of request %d, not %d", self->rank,
             (int)self->stored.values[i], (int)run.stored[self->rank].values[i]);
    store(&run.stored[self->rank], args);
}

/* A rank that crashed starts with the newest code. */
void check_versions(mc_value versions) {
    for (uint32_t i = 1; i < versions.size; i++)
        rule(team, run.is_lossy || mc_value_equal(versions.items[0], versions.items[i]),
             "a collective has the versions %s", shown(versions));
    tally.meetings++;
}

void check_post(const process *self, mc_value call) {
    int64_t id = mc_map_get(mc_map_get(call, "args"), "n").integer;
    if (self->round < run.library.round)
        return;
    if (self->round > run.library.round)
        memset(&run.library, 0, sizeof run.library);
    run.library.round = self->round;
    int64_t *paired = &run.library.requests[self->posts];
    rule(collective, *paired == 0 || *paired == id, "rank %d pairs request %d with %d", self->rank,
         (int)id, (int)*paired);
    *paired = id;
    tally.posts++;
}

/* ---- Clients ---- */

static void send_request(const char *select, const char *mode, const char *keys, const char *args,
                         bool may_fail) {
    int id = ++run.count;
    run.stories[id] = (story){.is_cast = strcmp(mode, "cast") == 0, .may_fail = may_fail};
    REQUEST((int)mc_sample_int(dice, 0, OPERATOR - 1),
            "'id':%d,'select':'%s','mode':'%s',%s'args':{%s'n':%d}", id, select, mode, keys, args,
            id);
}

static void send_collective_op(void) {
    char keys[40], args[40];
    int fails = (int)MC_SAMPLE_OF(dice, 0, 0, 0, 0, 0, 0, 0, 0, ALL_RANKS, ALL_RANKS, 4);
    int timeout_ms = (int)MC_SAMPLE_OF(dice, 3, 10, 30, RIG_TIMEOUT_MS);
    fails = fails == 4 && !run.crashes ? 0 : fails;
    snprintf(keys, sizeof keys, "'timeout_ms':%d,", timeout_ms);
    snprintf(args, sizeof args, "'posts':1,'fails':%d,", fails);
    tally.alike += fails == ALL_RANKS;
    send_request("", "call", keys, args, fails || timeout_ms < RIG_TIMEOUT_MS);
}

static void send_any_request(void) {
    static const char *const selections[] = {"", "?", "?", "a=?", "a=1", "b=2", "a=0,b=0"};
    int64_t kind = mc_sample_int(dice, 0, 9);
    if (kind == 0)
        send_request("", "call", "'keep':'x',", "'store':1,", false);
    else if (kind == 1)
        send_request("b=0", "call", "'keep':'y',", "'store':2,", false);
    else if (kind == 2 && run.has_met)
        send_request("a=?", "call", "", "'meets':1,", false);
    else if (kind < 6 && run.has_collective_ops)
        send_collective_op();
    else
        send_request(selections[mc_sample_int(dice, 0, MC_COUNT(selections) - 1)],
                     mc_sample_chance(dice, 20) ? "cast" : "call", "", "", false);
}

static void check_replies(void) {
    for (int client = 0; client < OPERATOR; client++) {
        for (mc_value reply; (reply = rig_reply(client)).kind;) {
            story *told = &run.stories[mc_map_get(reply, "id").integer];
            rule(service, !told->ended, "%s is one reply too many", shown(reply));
            rule(service, mc_map_get(reply, "ok").boolean || told->may_fail || run.is_lossy,
                 "nothing was lost, and the reply is %s", shown(reply));
            told->ended = true;
        }
    }
}

/* ---- The operator ---- */

static void begin_restart(void) {
    host.version++;
    host.flaw = mc_sample_chance(dice, 75) ? CODE_SOUND
                                           : (code_flaw)mc_sample_int(dice, CODE_EXITS, CODE_HANGS);
    run.is_lossy |= host.flaw && rig.mesh.drain_first;
    run.is_restarting = true;
    run.was_cancelled = false;
    run.lives_before = host.lives;
    rig_request(OPERATOR, json("{'actor':'broker','op':'restart','id':1,'timeout_ms':600000}"));
}

static void cancel_restart(void) {
    run.was_cancelled = true;
    run.is_lossy |= rig.mesh.drain_first;
    rig_request(OPERATOR, json("{'actor':'broker','op':'restart','args':{'cancel':true}}"));
}

static void check_all_are_new(void) {
    for (const process *each = host.all; each < host.all + MOST_PROCESSES; each++)
        rule(outcome, !each->exists || each->life > run.lives_before,
             "the restart is done, and rank %d has an old process", each->rank);
    if (run.is_lossy)
        return;
    rig_request(OPERATOR, json("{'actor':'broker','op':'describe'}"));
    mc_value ops = mc_map_get(mc_map_get(rig_reply(OPERATOR), "result"), "a");
    rule(outcome, ops.size == 2 && fits(ops, json("{'v%d':{}}", host.version)),
         "version %d is done, and the ops are %s", host.version, shown(ops));
}

/* Processes that were launched for a crash meanwhile have the flaw too, so they are ended. */
static void mend_code(void) {
    host.flaw = CODE_SOUND;
    for (process *each = host.all; each < host.all + MOST_PROCESSES; each++)
        if (each->flaw == CODE_HANGS)
            process_exit(each);
}

static void check_outcome(void) {
    mc_value reply;
    do
        reply = rig_reply(OPERATOR);
    while (reply.kind && !mc_map_get(reply, "id").kind);
    if (!reply.kind)
        return;
    rule(outcome, run.is_restarting, "%s is one answer too many", shown(reply));
    run.is_restarting = false;
    bool ok = mc_map_get(reply, "ok").boolean;
    rule(outcome, ok ? !host.flaw : host.flaw || run.was_cancelled || run.crashes,
         "with the flaw %d, the answer is %s", host.flaw, shown(reply));
    while (rig_reply(OPERATOR).kind) {
    }
    if (ok)
        check_all_are_new();
    tally.restarts += ok;
    tally.failed_restarts += fits(reply, json("{'error':{'message':'~no such model'}}"));
    tally.cancelled_restarts += fits(reply, json("{'error':{'code':'cancelled'}}"));
    mend_code();
}

/* ---- Runs ---- */

static void step(void) {
    int64_t event = mc_sample_int(dice, 0, 999);
    process *any = &host.all[mc_sample_int(dice, 0, 2 * RIG_WORKERS - 1)];
    rig.defers_ticks = mc_sample_chance(dice, 30); /* as a turn has several events */
    if (event < 10 && !run.is_restarting)
        begin_restart();
    else if (event < (host.flaw == CODE_HANGS ? 5 : 1) && mc_sample_chance(dice, 30))
        cancel_restart();
    else if (event == 10 && run.crashes)
        process_exit(any);
    else if (event < 100)
        rig_advance(MC_SAMPLE_OF(dice, 1, 1, 1, 30));
    else if (event < 100 + run.load)
        send_any_request();
    else
        for (int i = 0; i < 3; i++)
            process_step(any);
    rig.defers_ticks = false;
    check_replies();
    check_outcome();
    if (event % 50 == 0 && run.is_restarting)
        tally.held += fits(workers_status().items[0], json("{'replacing':'draining'}"));
}

static void settle(void) {
    for (bool busy = true; busy;) {
        rig_advance(0);
        busy = false;
        for (process *each = host.all; each < host.all + MOST_PROCESSES; each++)
            busy |= process_step(each);
        check_replies();
        check_outcome();
    }
}

static bool is_whole(void) {
    mc_value workers = workers_status();
    for (int rank = 0; rank < RIG_WORKERS; rank++)
        if (!fits(workers.items[rank], json("{'state':'up'}")) || processes_of(rank) != 1)
            return false;
    return !run.is_restarting && mc_map_get(rig_status("queues"), "requests").integer == 0;
}

static void wind_down(void) {
    if (run.is_restarting && host.flaw == CODE_HANGS)
        cancel_restart();
    for (int64_t end_ms = rig.now_ms + RIG_TIMEOUT_MS; settle(), !is_whole(); rig_advance(250))
        rule(outcome, rig.now_ms < end_ms, "the mesh stays at %s", shown(workers_status()));
    for (int id = 1; id <= run.count; id++)
        rule(service,
             run.stories[id].ended &&
                 (run.stories[id].ran || run.stories[id].may_fail || run.is_lossy),
             "request %d is lost", id);
    for (mc_value line; (line = rig_take(&rig.log)).kind;) {
        bool restarts = fits(line, mc_str("~so they restart"));
        rule(collective, !restarts || run.is_lossy, "without cause, %s", shown(line));
        tally.uneven += restarts;
    }
}

static void run_once(void) {
    memset(&run, 0, sizeof run);
    run.load = (int)MC_SAMPLE_OF(dice, 10, 30, 60);
    run.is_lossy = run.crashes = mc_sample_chance(dice, 30);
    run.has_collective_ops = mc_sample_chance(dice, 35);
    run.has_met = mc_sample_chance(dice, 50);
    rig_configure("a=2,b=3", MC_LAUNCH_PROCESS);
    rig.mesh.init = json("[{'actor':'a','op':'op'}]");
    rig.mesh.restart = run.has_collective_ops ? MC_RESTART_TOGETHER : MC_RESTART_ALONE;
    rig.mesh.drain_first = mc_sample_chance(dice, 30);
    rig.mesh.queue = mc_sample_chance(dice, 30) ? MC_QUEUE_FAIR : MC_QUEUE_ORDERED;
    rig.credits = (int)MC_SAMPLE_OF(dice, 1, 2, MOST_JOBS);
    host_reset();
    rig_open();
    settle();
    if (run.has_met)
        send_request("", "call", "", "'meets':1,", false);
    settle();
    for (int i = 0; i < STEPS - 1; i++)
        step();
    if (mc_sample_chance(dice, 90)) /* or else the broker stops in the middle of it all */
        wind_down();
    mc_core_destroy(&rig.core);
    tally.requests += run.count;
}

static void report(const char *what, long count) {
    printf("%s: %ld\n", what, count);
    require(count > 0, "the runs had no %s", what);
}

static void the_rules_hold(void **state) {
    (void)state;
    const char *length = getenv("MESHCAST_REQUESTS");
    for (long wanted = length ? strtol(length, NULL, 10) : REQUESTS; tally.requests < wanted;
         renew_arena())
        run_once();
    report("requests", tally.requests);
    report("restarts", tally.restarts);
    report("restarts that failed in init", tally.failed_restarts);
    report("cancelled restarts", tally.cancelled_restarts);
    report("sightings of a draining rank", tally.held);
    report("replays", tally.replays);
    report("exchanges", tally.meetings);
    report("posts to the library", tally.posts);
    report("collective ops that failed alike", tally.alike);
    report("collective ops that restarted their ranks", tally.uneven);
}

int main(void) {
    const struct CMUnitTest tests[] = {RIG(the_rules_hold)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
