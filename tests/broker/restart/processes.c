#include "tests/broker/restart/processes.h"

#include "codec/protocol/worker_link.h"

struct host host;

static mc_bytes address_of(const process *self) {
    return frame_of(&self->life, sizeof self->life);
}

static process *numbered(int32_t number) {
    for (process *each = host.all; each < host.all + MOST_PROCESSES; each++)
        if (each->exists && each->number == number)
            return each;
    return NULL;
}

static void launch(const mc_action *order) {
    process *self = host.all;
    require(!numbered(order->worker), "the number %d is in use", order->worker);
    while (self->exists)
        self++;
    *self = (process){.exists = true,
                      .number = order->worker,
                      .rank = order->rank,
                      .round = order->id,
                      .life = ++host.lives,
                      .version = host.version,
                      .flaw = host.flaw,
                      .ignores_sigterm = mc_sample_chance(dice, 5),
                      .pinged_at_ms = rig.now_ms};
    check_launch(self);
}

static void take_action(const mc_action *action, mc_value record) {
    if (action->kind == MC_START_WORKER) {
        launch(action);
    } else if (action->kind == MC_TO_WORKER) {
        for (process *each = host.all; each < host.all + MOST_PROCESSES; each++)
            if (each->exists && memcmp(action->address.data, &each->life, sizeof each->life) == 0)
                rig_push(&each->inbox, record);
    } else {
        process *self = numbered(action->worker);
        require(self, "no process has the number %d", action->worker);
        if (action->kind == MC_STOP_WORKER)
            check_stop(self);
        self->is_told_to_end = action->kind == MC_KILL_WORKER || !self->ignores_sigterm;
    }
}

void host_reset(void) {
    memset(&host, 0, sizeof host);
    rig.on_worker_action = take_action;
}

void process_exit(process *self) {
    if (!self->exists)
        return;
    self->exists = false;
    rig_exit(self->number);
}

static void send_about(process *self, const job *about, const char *type, mc_value keys) {
    keys = mc_map_with(arena, keys, "type", mc_str(type));
    rig_record_from(address_of(self),
                    mc_map_with(arena, keys, "id", mc_map_get(about->call, "id")));
}

static void read_record(process *self, mc_value record) {
    mc_value type = mc_map_get(record, "type");
    if (mc_value_is(type, "call")) {
        assert_true(self->job_count < MOST_JOBS);
        self->jobs[self->job_count++] = (job){.call = record};
    }
    for (job *each = self->jobs; each < self->jobs + self->job_count; each++) {
        if (!mc_value_equal(mc_map_get(each->call, "id"), mc_map_get(record, "id")))
            continue;
        if (mc_value_is(type, "abort"))
            each->abort = mc_map_get(record, "error");
        if (mc_value_is(type, "exchanged")) {
            check_versions(mc_map_get(record, "data"));
            each->waits = false;
        }
    }
}

static void ask(process *self, job *first, bool enters) {
    mc_slice slice, group;
    assert_ok(mc_as_slice(mc_map_get(first->call, "slice"), &slice, &err));
    assert_ok(mc_slice_group(&slice, self->rank, enters ? "*" : "b", &group, &err));
    first->has_asked = first->waits = true;
    send_about(self, first, "exchange",
               MC_MAP_OF(mc_entry("group", mc_slice_value(arena, &group)),
                         mc_entry("data", mc_int(self->version)),
                         mc_entry("enter", mc_bool(enters))));
}

/* Its error, or nil. A post does not wait for the other ranks, as NCCL's does not. */
static mc_value run_handler(process *self, const job *first) {
    mc_value args = mc_map_get(first->call, "args"), fails = mc_map_get(args, "fails");
    bool is_init = !mc_map_get(args, "n").kind;
    if (first->abort.kind)
        return first->abort;
    if (is_init && self->flaw == CODE_FAILS_INIT && self->rank == RIG_WORKERS - 1)
        return json("{'code':'failed','message':'no such model'}");
    if (fails.kind && fails.integer >> self->rank & 1)
        return json("{'code':'denied','message':'as scripted'}");
    if (mc_map_get(args, "posts").kind) {
        check_post(self, first->call);
        self->posts++;
        send_about(self, first, "leave", mc_nil());
    }
    if (!is_init)
        check_run(self, first->call);
    store(&self->stored, args);
    return mc_nil();
}

static bool work(process *self) {
    job first = self->jobs[0];
    if (self->job_count == 0 || (first.waits && !first.abort.kind))
        return false;
    mc_value args = mc_map_get(first.call, "args");
    bool posts = mc_map_get(args, "posts").kind != MC_NIL;
    if (!first.abort.kind && !first.has_asked && (posts || mc_map_get(args, "meets").kind)) {
        ask(self, self->jobs, posts);
        return true;
    }
    mc_value error = run_handler(self, &first);
    memmove(self->jobs, self->jobs + 1, (size_t)--self->job_count * sizeof first);
    send_about(self, &first, "result", MC_MAP_OF(mc_entry("error", error)));
    return true;
}

static void say_hello(process *self) {
    self->said_hello = true;
    self->pinged_at_ms = rig.now_ms;
    rig_record_from(address_of(self),
                    json("{'type':'hello','v':1,'rank':%d,'pid':%d,'credits':%d,"
                         "'capabilities':['heartbeat'],'instance':'0x%032x',"
                         "'actors':{'a':{'op':{},'v%d':{}}}}",
                         self->rank, self->life, rig.credits, self->life, self->version));
}

bool process_step(process *self) {
    if (!self->exists || (self->flaw == CODE_HANGS && !self->is_told_to_end))
        return false;
    if (self->is_told_to_end || self->flaw == CODE_EXITS) {
        process_exit(self);
    } else if (!self->said_hello) {
        say_hello(self);
    } else if (rig.now_ms - self->pinged_at_ms >= MC_HEARTBEAT_MS) {
        self->pinged_at_ms = rig.now_ms;
        rig_record_from(address_of(self), json("{'type':'ping'}"));
    } else if (self->inbox.count && mc_sample_chance(dice, 50)) {
        read_record(self, rig_take(&self->inbox));
    } else {
        return work(self) || self->inbox.count;
    }
    return true;
}
