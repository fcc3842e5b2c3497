/* The events of the runs, and the checks at their ends. MESHCAST_MESSAGES sets the length. */
#include "tests/broker/pipeline/simulation.h"

#include "codec/protocol/worker_link.h"

#include <stdarg.h>

enum {
    MESSAGES = 30000,
    EVENTS = 1500,
    BUFFER_BYTES = 128 << 10,
    FIRST_TAP_ID = MOST_STORIES, /* a run's id is its story's number */
    SETTLE_MS = 150,
    RESTART_MS = 40000
};

struct world world;
struct tally tally;

static mc_config *config;
static struct {
    int count;
    struct {
        int steps_done;
        int64_t deadline_ms;
        bool is_answered;
    } all[EVENTS];
} taps;

/* ---- Configs ---- */

static char text[2000];

__attribute__((format(printf, 1, 2))) static void put(const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(text + strlen(text), sizeof text - strlen(text), format, args);
    va_end(args);
}

static void put_step(int step) {
    step_kind kind = world.steps[step] = (step_kind)mc_sample_int(dice, 0, STEP_KINDS - 1);
    if (kind == FILTER) {
        put("{filter: 'n %% %d != 0'},", step + 3);
        return;
    }
    put("{args: {step: %d}, op: %s, ", step,
        kind == STATEFUL  ? "count"
        : kind == FOREIGN ? "a.op"
                          : "op");
    if (kind == STATEFUL)
        put("select: w=0");
    else
        put("select: '?', retries: %d", (int)mc_sample_int(dice, 0, 2));
    if (kind == INTO)
        put(", into: r%d", step);
    put("%s},", kind == UNPACK ? ", unpack: true" : kind == DROP_NIL ? ", drop_nil: true" : "");
}

static void put_output(output *to) {
    *to = (output){.every = (int)MC_SAMPLE_OF(dice, 1, 1, 2, 3),
                   .waits = mc_sample_chance(dice, 70),
                   .takes_bare = mc_sample_chance(dice, 50)};
    put("{socket: push, connect: 'inproc://to', when_full: %s", to->waits ? "wait" : "drop");
    if (to->every > 1)
        put(", when: 'n %% %d == 0'", to->every);
    put("},");
}

static void choose_config(bool has_input) {
    world.step_count = (int)mc_sample_int(dice, !has_input, MOST_STEPS);
    world.output_count = has_input ? (int)mc_sample_int(dice, 0, MOST_OUTPUTS) : 0;
    world.stops_on_restart = mc_sample_chance(dice, 70);
    *text = '\0';
    put("meshes: {main: {shape: w=%d}}\npipelines:\n  p: {buffer_bytes: %d, on_restart: %s, steps: "
        "[",
        WORKERS, BUFFER_BYTES, world.stops_on_restart ? "stop" : "continue");
    for (int step = 0; step < world.step_count; step++)
        put_step(step);
    if (has_input) {
        put("], from: {socket: pull, connect: 'inproc://from'}, "
            "errors: {socket: push, connect: 'inproc://errors'}, to: [");
        for (int i = 0; i < world.output_count; i++)
            put_output(&world.outputs[i]);
    }
    put("]}\n");
    assert_ok(mc_config_parse("simulation.yaml", text, strlen(text), NULL, &config, &err));
}

/* ---- Clients ---- */

static void ask(int client, const char *op, int id, int64_t timeout_ms, mc_value args) {
    mc_value request =
        json("{'actor':'broker','op':'%s','id':%d,'timeout_ms':%d}", op, id, (int)timeout_ms);
    rig_request(client, mc_map_with(arena, request, "args", args));
}

static void send_run(int client) {
    int64_t timeout_ms = MC_SAMPLE_OF(dice, 3, 30, RIG_TIMEOUT_MS, RIG_TIMEOUT_MS);
    int n = world.count++;
    world.stories[n] =
        (story){.is_run = true, .client = client, .deadline_ms = rig.now_ms + timeout_ms};
    ask(client, "run", n, timeout_ms,
        json("{'pipeline':'p','x':%d,'meta':{'n':%d}}", (int)first_x(n), n));
}

static void send_tap(int client) {
    int64_t timeout_ms = MC_SAMPLE_OF(dice, 3, 100);
    int index = taps.count++, steps_done = (int)mc_sample_int(dice, 0, world.step_count);
    taps.all[index].steps_done = steps_done;
    taps.all[index].deadline_ms = rig.now_ms + timeout_ms;
    ask(client, "tap", FIRST_TAP_ID + index, timeout_ms,
        json("{'pipeline':'p','step':%d}", steps_done));
}

static void take_tap_reply(int index, mc_value result, int64_t at_ms) {
    rule(replies, !taps.all[index].is_answered && at_ms <= taps.all[index].deadline_ms,
         "tap %d is answered twice, or late", index);
    taps.all[index].is_answered = true;
    tally.taps += result.kind != MC_NIL;
    if (result.kind)
        check_value(mc_map_get(result, "x"), mc_map_get(result, "meta"),
                    taps.all[index].steps_done);
}

static void take_run_reply(int n, mc_value reply, int64_t at_ms) {
    story *told = &world.stories[n];
    mc_value result = mc_map_get(reply, "result"), error = mc_map_get(reply, "error");
    rule(replies, !told->is_answered && at_ms <= told->deadline_ms,
         "run %d is answered twice, or late", n);
    told->is_answered = true;
    if (error.kind) {
        told->failure = mc_error_from_value(error, &err);
        told->is_refused = told->failure == MC_OVERLOADED ||
                           (told->failure == MC_UNAVAILABLE && strncmp(err.text, "step", 4) != 0);
        rule(replies, told->failure != MC_TIMEOUT || at_ms == told->deadline_ms,
             "run %d times out early", n);
        tally.overloaded += told->failure == MC_OVERLOADED;
    } else if (mc_map_get(result, "filtered").kind) {
        rule(fates, foretell(n, world.step_count).outcome == ENDS, "run %d was filtered", n);
    } else {
        check_value(mc_map_get(result, "x"), mc_map_get(result, "meta"), world.step_count);
        tally.runs++;
    }
}

static void take_replies(void) {
    for (int client = 0; client < RIG_CLIENTS; client++) {
        for (mc_value reply; (reply = rig_reply(client)).kind;) {
            int id = (int)mc_map_get(reply, "id").integer;
            int64_t at_ms = rig.clients[client].replies.taken_at_ms;
            if (id >= FIRST_TAP_ID)
                take_tap_reply(id - FIRST_TAP_ID, mc_map_get(reply, "result"), at_ms);
            else if (id >= 0)
                take_run_reply(id, reply, at_ms);
        }
    }
}

static void cancel_run(void) {
    int n = world.count - (int)mc_sample_int(dice, 1, 5);
    if (n < 0 || !world.stories[n].is_run)
        return;
    world.stories[n].is_cancelled = true;
    ask(world.stories[n].client, "cancel", -1, 1, json("{'id':%d}", n));
    take_replies();
    rule(replies, world.stories[n].is_answered, "run %d outlives its cancel", n);
}

static int64_t count_of(const char *key) {
    return mc_map_get(mc_pipeline_status(rig.pipeline, arena), key).integer;
}

static bool is_stopped(void) {
    return mc_value_is(mc_map_get(mc_pipeline_status(rig.pipeline, arena), "state"), "stopped");
}

static void set_paused(bool is_paused) {
    if (world.is_draining)
        return;
    bool starts_anew = !is_paused && is_stopped();
    tally.stops += starts_anew;
    world.resumes += starts_anew;
    world.is_paused = is_paused;
    ask(0, is_paused ? "pause" : "resume", -1, 1, json("{'pipeline':'p'}"));
}

/* ---- Events ---- */

/* As the broker's loop does, it looks at the input only while the pipeline wants it. */
static bool poll_input(void) {
    if (!world.input.wanted || world.unread == 0)
        return false;
    world.input.ready = true;
    rig_advance(0);
    return true;
}

static void mishap(void) {
    int64_t kind = mc_sample_int(dice, 0, 9), which = mc_sample_int(dice, 0, MOST_OUTPUTS);
    output *to = which < world.output_count ? &world.outputs[which] : &world.errors;
    if (kind < 1 && world.has_mishaps)
        crash_worker((int)mc_sample_int(dice, 0, WORKERS - 1));
    else if (kind < 5)
        to->is_full = !to->is_full && mc_sample_chance(dice, 50);
    else if (kind < 9)
        set_paused(kind == 5);
    else
        rig_advance(500);
}

static void one_event(int load) {
    int64_t event = mc_sample_int(dice, 0, 999);
    int client = (int)mc_sample_int(dice, 0, RIG_CLIENTS - 1);
    if (event < 25)
        mishap();
    else if (event < 35)
        send_tap(client);
    else if (event < 50)
        cancel_run();
    else if (event < 150)
        rig_advance(1);
    else if (event < 150 + load / 3)
        send_run(client);
    else if (event < 150 + load)
        world.unread += world.count + world.unread < MOST_STORIES - EVENTS ? 2 : 0;
    else if (event < 600)
        poll_input();
    else
        step_worker((int)mc_sample_int(dice, 0, WORKERS - 1));
    take_replies();
}

/* ---- Endings ---- */

static bool is_finished(void) {
    if (world.is_draining)
        return mc_pipeline_is_drained(rig.pipeline);
    return count_of("pending") == 0 && (!world.input.wanted || world.unread == 0);
}

/* Workers that are down come back, unless the broker drains, and all consumers read. */
static void settle(void) {
    for (int i = 0; i < world.output_count; i++)
        world.outputs[i].is_full = false;
    world.errors.is_full = false;
    int64_t end_ms = rig.now_ms + (world.crashes || world.is_draining ? RESTART_MS : SETTLE_MS);
    while (!is_finished()) {
        bool is_busy = poll_input();
        for (int rank = 0; rank < WORKERS; rank++)
            is_busy |= step_worker(rank);
        if (!is_busy)
            rig_wait(100);
        take_replies();
        rule(progress, rig.now_ms < end_ms, "%lld stories are stuck",
             (long long)count_of("pending"));
    }
    bool reads = config->pipelines->has_from && !world.is_paused && !is_stopped();
    rule(progress, count_of("pending") == 0 && (!reads || world.is_draining || world.unread == 0),
         "it ends with %d messages unread", world.unread);
}

static bool has_cause(const story *told, step_outcome foretold) {
    mc_status code = told->failure;
    tally.lost += code == MC_WORKER_LOST;
    tally.late += code == MC_TIMEOUT;
    tally.cancelled += code == MC_CANCELLED;
    return (code == MC_DENIED && (foretold == FAILS || told->is_corrupt)) ||
           (code == MC_BAD_REQUEST && told->is_malformed) ||
           (code == MC_FAILED && told->broke_an_output) ||
           (code == MC_WORKER_LOST && world.crashes) ||
           (code == MC_UNAVAILABLE && world.crashes && world.is_draining) ||
           (code == MC_TIMEOUT && told->is_run) || (code == MC_CANCELLED && told->is_cancelled);
}

/* Gives the count in the status that the story should be in. */
static const char *check_fate(int n) {
    const story *told = &world.stories[n];
    step_outcome foretold = told->is_malformed ? FAILS : foretell(n, world.step_count).outcome;
    rule(replies, told->is_answered == told->is_run, "run %d has no reply", n);
    rule(fates, told->failure ? has_cause(told, foretold) : foretold != FAILS,
         "story %d ends with %s", n, mc_status_name(told->failure));
    bool is_delivered =
        !told->is_run && foretold == GOES_ON && (!told->failure || told->broke_an_output);
    for (int i = 0; i < world.output_count; i++)
        rule(fates,
             (told->offered >> i & 1) == (is_delivered && is_meant_for(n, &world.outputs[i])),
             "story %d and output %d", n, i);
    tally.bare += told->is_bare && told->offered;
    if (told->failure)
        return "errors";
    return foretold == ENDS ? "filtered" : told->is_dropped ? "dropped" : "out";
}

static void check_counts(void) {
    static const char *const keys[] = {"out", "errors", "dropped", "filtered"};
    long *const totals[] = {&tally.out, &tally.failed, &tally.dropped, &tally.filtered};
    int64_t counts[MC_COUNT(keys)] = {0};
    for (int n = 0; n < world.count; n++) {
        const char *key = world.stories[n].is_refused ? "" : check_fate(n);
        for (size_t i = 0; i < MC_COUNT(keys); i++)
            counts[i] += strcmp(key, keys[i]) == 0;
    }
    for (size_t i = 0; i < MC_COUNT(keys); i++) {
        rule(fates, count_of(keys[i]) == counts[i], "%s is %lld, not %lld", keys[i],
             (long long)count_of(keys[i]), (long long)counts[i]);
        *totals[i] += counts[i];
    }
}

static void check_all_answered(void) {
    take_replies();
    for (int n = 0; n < world.count; n++)
        rule(replies, world.stories[n].is_answered == world.stories[n].is_run,
             "run %d has no reply", n);
    for (int i = 0; i < taps.count; i++)
        rule(replies, taps.all[i].is_answered, "tap %d has no reply", i);
}

static void begin_drain(void) {
    world.is_draining = true;
    mc_core_drain(rig.core);
    mc_pipeline_drain(rig.pipeline, false, rig.now_ms);
    rig_advance(0);
}

/* It settles, drains, or is removed with all that it holds. */
static void end_run(void) {
    int64_t way = mc_sample_int(dice, 0, 3);
    if (way == 1)
        begin_drain();
    if (way > 0) {
        settle();
        take_replies();
        check_counts();
    }
    tally.drains += way == 1;
    tally.removals += way == 0;
    mc_pipeline_destroy(&rig.pipeline);
    rig_advance(0);
    check_all_answered();
    for (int rank = 0; rank < WORKERS; rank++)
        crash_worker(rank);
    rig_finish();
    mc_config_destroy(&config);
}

static void run_once(void) {
    memset(&world, 0, sizeof world);
    memset(&taps, 0, sizeof taps);
    bool has_input = mc_sample_chance(dice, 85);
    int load = (int)MC_SAMPLE_OF(dice, 30, 100, 300);
    world.has_mishaps = mc_sample_chance(dice, 60);
    choose_config(has_input);
    rig_configure("w=3", MC_LAUNCH_PROCESS);
    rig.config.limits.queue_bytes = MC_SAMPLE_OF(dice, 16 << 10, 16 << 20);
    rig.credits = (int)MC_SAMPLE_OF(dice, 1, 2, 16);
    reset_workers();
    rig_open();
    mc_ports ports = open_ports(has_input);
    assert_ok(mc_pipeline_new(config->pipelines, &rig.config.limits, &ports, rig.core,
                              &rig.pipeline, &err));
    for (int rank = 0; rank < WORKERS; rank++)
        step_worker(rank);
    for (int i = 0; i < EVENTS; i++) {
        one_event(load);
        if (i % 20 == 0 && !world.errors.is_full)
            rule(intake, count_of("bytes") <= BUFFER_BYTES, "it holds %lld bytes",
                 (long long)count_of("bytes"));
    }
    end_run();
}

static void report(const char *what, long count) {
    printf("%s: %ld\n", what, count);
    require(count > 0, "the runs had no %s", what);
}

static void the_rules_hold(void **state) {
    (void)state;
    const char *length = getenv("MESHCAST_MESSAGES");
    long messages = 0, wanted = length ? strtol(length, NULL, 10) : MESSAGES;
    for (; messages < wanted; renew_arena()) {
        run_once();
        messages += world.count;
    }
    report("messages out", tally.out);
    report("filtered messages", tally.filtered);
    report("dropped messages", tally.dropped);
    report("failed messages", tally.failed);
    report("messages lost with a worker", tally.lost);
    report("messages without x", tally.bare);
    report("decompressions in a step's call", tally.combined);
    report("decompressions in a call of their own", tally.decompressed);
    report("stops", tally.stops);
    report("runs", tally.runs);
    report("runs past their deadline", tally.late);
    report("cancelled runs", tally.cancelled);
    report("runs refused for room", tally.overloaded);
    report("taps", tally.taps);
    report("drains", tally.drains);
    report("removals", tally.removals);
}

static void discard_line(const mc_log_entry *entry, void *context) {
    (void)entry, (void)context;
}

int main(void) {
    const struct CMUnitTest tests[] = {RIG(the_rules_hold)};
    mc_log_set_callback(discard_line, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
