/* Leads reloads as broker/reload/reloader.c does, with any events between their stages. */
#include "broker/core/reload/reload.h"
#include "tests/broker/reload/world.h"

enum { STEPS = 2500, RELOADS = 3000, MOST_CONFIGS = 400, RELOADER = 7 };

struct world world;
struct tally tally;

static struct {
    enum { IDLE, STARTING, PREPARED } stage;
    plan coming;
    bool is_reading;
    int asked, answered;
    mc_config *configs[MOST_CONFIGS]; /* the test's own references */
    int config_count;
} leader;

/* ---- The core's messages ---- */

static mc_value decoded(mc_msg *msg) {
    mc_bytes *frames = mc_arena_alloc(arena, msg->count, sizeof *frames);
    mc_value value;
    for (uint32_t i = 0; i < msg->count; i++)
        frames[i] = frame_of(mc_msg_frames(msg)[i].data, mc_msg_frames(msg)[i].size);
    assert_ok(mc_decode(arena, frames, msg->count, &value, &err));
    return value;
}

static void take_action(mc_action *action) {
    if (action->kind == MC_TO_CLIENT && action->address.data[0] == RELOADER)
        leader.answered++;
    else if (action->kind == MC_TO_CLIENT)
        requests_take_reply(decoded(&action->msg));
    else if (action->kind != MC_LOG)
        processes_take(action, action->kind == MC_TO_WORKER ? decoded(&action->msg) : mc_nil());
}

void take_actions(void) {
    for (bool is_due = true; is_due;) {
        is_due = mc_core_tick(world.core, world.now_ms) <= world.now_ms;
        for (mc_action action; mc_core_next_action(world.core, &action); mc_action_clear(&action))
            take_action(&action);
    }
}

void send_to_core(bool is_from_client, uint32_t address, mc_value value) {
    mc_msg msg = {0};
    size_t count;
    const mc_bytes *frames = encoded(value, MC_FRAMES_LARGE, &count);
    assert_ok(mc_msg_add(&msg, mc_bytes_ref(frame_of(&address, sizeof address)), &err));
    for (size_t i = 0; i < count; i++)
        assert_ok(mc_msg_add(&msg, mc_bytes_ref(frames[i]), &err));
    (is_from_client ? mc_core_from_client : mc_core_from_worker)(world.core, &msg, world.now_ms);
    take_actions();
}

/* ---- A reload's stages ---- */

static mc_config *remembered(const plan *wanted) {
    assert_true(leader.config_count < MOST_CONFIGS);
    return leader.configs[leader.config_count++] = config_of(wanted);
}

static void ask(void) {
    leader.asked++;
    send_to_core(true, RELOADER, json("{'actor':'broker','op':'reload','id':1}"));
}

static mc_status expected_refusal(const plan *wanted) {
    if (wanted->has_data_dir)
        return MC_UNSUPPORTED;
    for (int i = 0; i < MESHES; i++)
        if (world.kept[i] && !same_shape(&world.in_force.meshes[i], &wanted->meshes[i]))
            return MC_DENIED;
    return MC_OK;
}

static void take_config(const plan *wanted) {
    const mc_config *config = remembered(wanted);
    leader.is_reading = false;
    if (mc_reload_join(world.core, config))
        return;
    mc_status status = mc_reload_check(world.core, config, &err);
    promise("checking first", status == expected_refusal(wanted), "the check gave %s, not %s",
            mc_status_name(status), mc_status_name(expected_refusal(wanted)));
    tally.refused_fixed += status == MC_UNSUPPORTED;
    tally.refused_kept += status == MC_DENIED;
    if (status) {
        mc_reload_refuse(world.core, &err);
        return;
    }
    if (leader.stage != IDLE) {
        tally.superseded++;
        mc_reload_abort(world.core, &(mc_error){.code = MC_CANCELLED, .text = "superseded"});
    }
    for (int i = 0; i < MESHES; i++) {
        const mesh_plan *from = &world.in_force.meshes[i], *to = &wanted->meshes[i];
        world.may_stop[i] |= !same_shape(from, to) || !same_workers(from, to);
    }
    mc_reload_begin(world.core, config);
    leader.coming = *wanted;
    leader.stage = STARTING;
}

static bool is_broken(const plan *wanted) {
    for (int i = 0; i < MESHES; i++)
        if (wanted->meshes[i].is_broken)
            return true;
    return false;
}

static void await_workers(void) {
    mc_status status = mc_reload_prepared(world.core, &err);
    if (status == MC_OK)
        leader.stage = PREPARED;
    if (status == MC_OK || status == MC_UNAVAILABLE)
        return;
    promise("no failure", is_broken(&leader.coming) || world.has_crashes, "a reload gave: %s",
            err.text);
    tally.failed_starts++;
    mc_reload_abort(world.core, &err);
    leader.stage = IDLE;
}

static void commit(void) {
    promise("all or nothing", !is_broken(&leader.coming), "%s", "broken workers were accepted");
    for (int i = 0; i < MESHES; i++) {
        const mesh_plan *from = &world.in_force.meshes[i], *to = &leader.coming.meshes[i];
        bool stays = from->is_present && to->is_present;
        promise("kept requests", !world.kept[i] || same_shape(from, to), "m%d changed shape", i);
        tally.removed += from->is_present && !to->is_present;
        tally.resized += stays && from->rows != to->rows && from->columns == to->columns;
        tally.reshaped += stays && from->columns != to->columns;
        tally.restarted += stays && same_shape(from, to) && !same_workers(from, to);
    }
    mc_reload_commit(world.core);
    world.in_force = leader.coming;
    leader.stage = IDLE;
    tally.commits++;
}

static void lead(bool changes) {
    if (leader.is_reading && leader.stage != PREPARED) {
        plan wanted = changes ? changed_plan(world.in_force) : world.in_force;
        take_config(leader.stage == STARTING && below(2) ? &leader.coming : &wanted);
    } else if (leader.stage == STARTING) {
        await_workers();
    } else if (leader.stage == PREPARED) {
        commit();
    }
    leader.is_reading = leader.is_reading || mc_reload_take_request(world.core);
    take_actions();
}

/* ---- Runs ---- */

static void pass_time(int64_t ms) {
    world.now_ms += ms;
    take_actions();
}

static void settle(void) {
    enum { ROUNDS = 60 }; /* of a second, to outlast the longest wait before a launch */
    for (int round = 0; round < ROUNDS; round++) {
        do
            lead(false);
        while (processes_step());
        pass_time(1000);
    }
    promise("one reply", leader.stage == IDLE, "a reload hangs in stage %d", leader.stage);
    promise("one reply", leader.asked == leader.answered, "%d of %d reloads were answered",
            leader.answered, leader.asked);
    requests_check_settled();
    processes_check_settled();
    memset(world.may_stop, 0, sizeof world.may_stop);
}

static void step(void) {
    int choice = below(1000);
    if (choice < 200)
        requests_send_one();
    else if (choice < 800)
        processes_step();
    else if (choice < 900)
        lead(true);
    else if (choice < 912)
        ask();
    else if (choice < 922)
        requests_forget(below(MESHES));
    else if (choice < 923)
        requests_restart(below(MESHES));
    else if (choice < 925)
        settle();
    else if (choice < 935 && world.has_crashes)
        processes_crash_one();
    else
        pass_time(below(50));
}

/* After one more reload, only the first config and the one in force may still be held. */
static void check_configs_are_free(void) {
    ask();
    settle();
    for (int i = 1; i < leader.config_count - 1; i++)
        promise("cleaning up", leader.configs[i]->extra_refs == 0 || world.has_crashes,
                "config %d is still held", i);
}

static void run_once(bool has_crashes) {
    memset(&leader, 0, sizeof leader);
    world = (struct world){.now_ms = 1000000, .in_force = first_plan(), .has_crashes = has_crashes};
    processes_reset();
    requests_reset();
    world.core = mc_core_new(remembered(&world.in_force), world.now_ms);
    settle();
    for (int i = 0; i < STEPS; i++)
        step();
    if (below(2)) { /* otherwise it stops in the middle of things */
        settle();
        check_configs_are_free();
    }
    mc_core_destroy(&world.core);
    for (int i = 0; i < leader.config_count; i++) {
        promise("cleaning up", leader.configs[i]->extra_refs == 0, "config %d outlives the core",
                i);
        mc_config_destroy(&leader.configs[i]);
    }
}

static void report(const char *what, long count) {
    printf("%s: %ld\n", what, count);
    require(count > 0, "the runs had no %s", what);
}

static void reloads_keep_their_promises(void **state) {
    (void)state;
    const char *length = getenv("MESHCAST_RELOADS");
    long wanted = length ? strtol(length, NULL, 10) : RELOADS;
    for (int runs = 0; tally.commits < wanted; runs++, renew_arena())
        run_once(runs % 3 == 2);
    report("reloads", tally.commits);
    report("requests", tally.requests);
    report("requests that outlived their config", tally.outlived);
    report("programs sent with their call", tally.spelled_out);
    report("refusals for a key that cannot change", tally.refused_fixed);
    report("refusals for a kept request", tally.refused_kept);
    report("reloads whose workers failed", tally.failed_starts);
    report("reloads that a later one ended", tally.superseded);
    report("resized meshes", tally.resized);
    report("reshaped meshes", tally.reshaped);
    report("restarted meshes", tally.restarted);
    report("removed meshes", tally.removed);
}

int main(void) {
    const struct CMUnitTest tests[] = {UNIT(reloads_keep_their_promises)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
