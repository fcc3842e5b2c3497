#include "tests/broker/reload/world.h"

enum { MOST_PROCESSES = 64, INBOX = 64 };

typedef enum { GONE, LAUNCHED, CONNECTED, EXITING } process_state;

typedef struct {
    process_state state;
    uint32_t address;
    int32_t number, rank;
    int mesh, version;
    bool is_broken, holds_kept;
    int sharded_for;
    mc_value programs; /* of its welcome */
    mc_value inbox[INBOX];
    int first, next;
} process;

static process processes[MOST_PROCESSES];
static uint32_t last_address;

void processes_reset(void) {
    memset(processes, 0, sizeof processes);
}

static void launch(const mc_action *action) {
    process *it = processes;
    while (it < processes + MOST_PROCESSES - 1 && it->state != GONE)
        it++;
    promise("cleaning up", it->state == GONE, "there are %d processes", MOST_PROCESSES);
    *it =
        (process){.state = LAUNCHED,
                  .address = ++last_address,
                  .number = action->worker,
                  .rank = action->rank,
                  .mesh = action->mesh->name[1] - '0',
                  .version = (int)strtol(mc_map_get(action->mesh->env, "VERSION").bytes, NULL, 10),
                  .is_broken = mc_map_get(action->mesh->env, "BROKEN").kind != MC_NIL};
}

void processes_take(const mc_action *action, mc_value record) {
    if (action->kind == MC_START_WORKER) {
        launch(action);
        return;
    }
    for (process *it = processes; it < processes + MOST_PROCESSES; it++) {
        if (it->state == GONE)
            continue;
        if (action->kind != MC_TO_WORKER && it->number == action->worker) {
            promise("touching nothing else", world.may_stop[it->mesh] || world.has_crashes,
                    "m%d/%d was stopped", it->mesh, it->rank);
            it->state = EXITING;
        } else if (record.kind && memcmp(action->address.data, &it->address, 4) == 0) {
            assert_true(it->next - it->first < INBOX);
            it->inbox[it->next++ % INBOX] = record;
        }
    }
}

static void end(process *it) {
    it->state = GONE;
    mc_core_worker_exited(world.core, it->number, "exited", world.now_ms);
    take_actions();
}

static void say_hello(process *it) {
    it->state = CONNECTED;
    send_to_core(
        false, it->address,
        json("{'type':'hello','v':1,'mesh':'m%d','rank':%d,'credits':2,'instance':'0x%032x',"
             "'actors':{'worker':{'run':{}},'a':{'op':{},'put':{}}}}",
             it->mesh, it->rank, it->address));
}

/* As a worker does: by name in its welcome, or from the call. */
static int program_of(const process *it, mc_value args) {
    mc_value name = mc_map_get(args, "program");
    mc_value steps = name.kind ? mc_map_get(it->programs, name.bytes) : mc_map_get(args, "steps");
    tally.spelled_out += !name.kind && steps.kind;
    return steps.kind ? (int)mc_map_get(mc_map_get(steps.items[0], "args"), "version").integer : 0;
}

static void run(process *it, mc_value call) {
    static const char large[2 * SMALL_LIMIT_BYTES];
    mc_value op = mc_map_get(call, "op"), args = mc_map_get(call, "args");
    mc_value id = mc_map_get(args, "request");
    mc_value answer =
        json("{'type':'result','id':%lld}", (long long)mc_map_get(call, "id").integer);
    mc_slice slice;
    assert_ok(mc_as_slice(mc_map_get(call, "slice"), &slice, &err));
    promise("meshes", mc_slice_cast_rank(&slice, it->rank) >= 0, "m%d/%d is not in %s", it->mesh,
            it->rank, shown(call));
    if (mc_value_is(op, "shard"))
        it->sharded_for = mc_slice_count(&slice);
    it->holds_kept |= mc_value_is(op, "put");
    int program = program_of(it, args);
    if (id.kind)
        requests_note_run((int)id.integer, it->mesh, it->rank, it->sharded_for, program);
    if (mc_value_is(op, "run") && !program)
        answer = mc_map_with(arena, answer, "error", json("{'code':'not_found','message':'p'}"));
    else if (mc_map_get(args, "large").kind)
        answer = mc_map_with(arena, answer, "result", mc_bin(large, sizeof large));
    else
        answer = mc_map_with(arena, answer, "result", mc_int(it->rank));
    send_to_core(false, it->address, answer);
}

static void read_record(process *it) {
    mc_value record = it->inbox[it->first++ % INBOX], type = mc_map_get(record, "type");
    if (mc_value_is(type, "welcome"))
        it->programs = mc_map_get(record, "programs");
    else if (mc_value_is(type, "call"))
        run(it, record);
    else if (mc_value_is(type, "stop"))
        it->state = EXITING;
}

bool processes_step(void) {
    process *busy[MOST_PROCESSES];
    int count = 0;
    for (process *it = processes; it < processes + MOST_PROCESSES; it++)
        if (it->state != GONE && (it->state != CONNECTED || it->first < it->next))
            busy[count++] = it;
    if (count == 0)
        return false;
    process *it = busy[below(count)];
    if (it->state == CONNECTED)
        read_record(it);
    else if (it->state == EXITING || it->is_broken)
        end(it);
    else
        say_hello(it);
    return true;
}

void processes_crash_one(void) {
    process *it = &processes[below(MOST_PROCESSES / 4)];
    if (it->state != GONE)
        end(it);
}

void processes_check_settled(void) {
    unsigned ranks[MESHES] = {0};
    for (const process *it = processes; it < processes + MOST_PROCESSES; it++) {
        const mesh_plan *mesh = &world.in_force.meshes[it->mesh];
        if (it->state == GONE)
            continue;
        promise("cleaning up", it->rank < ranks_of(mesh) && !(ranks[it->mesh] >> it->rank & 1),
                "a process of m%d/%d is left over", it->mesh, it->rank);
        ranks[it->mesh] |= 1U << it->rank;
        promise("all or nothing", it->version == mesh->version || world.has_crashes,
                "m%d/%d has version %d, and the config %d", it->mesh, it->rank, it->version,
                mesh->version);
        promise("kept requests", it->holds_kept || !world.has_kept[it->mesh], "m%d/%d lacks one",
                it->mesh, it->rank);
    }
    for (int i = 0; i < MESHES; i++)
        promise("meshes", ranks[i] == (1U << ranks_of(&world.in_force.meshes[i])) - 1,
                "m%d has processes for the ranks %#x", i, ranks[i]);
}
