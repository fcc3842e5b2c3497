/* The pipeline's input, its outputs and its workers, which check what they are given. */
#include "tests/broker/pipeline/simulation.h"

/* ---- The input ---- */

static mc_status next(mc_input_port *port, mc_arena *own, mc_stream_message *out, mc_error *why) {
    if (port->closing || world.unread == 0)
        return MC_OK;
    rule(intake, !world.is_paused, "story %d is read in a pause", world.count);
    int n = world.count++;
    story *told = &world.stories[n];
    told->is_malformed = mc_sample_chance(dice, 2);
    told->is_bare = mc_sample_chance(dice, 5);
    told->is_compressed = !told->is_bare && mc_sample_chance(dice, 40);
    told->is_corrupt = told->is_compressed && mc_sample_chance(dice, 3);
    world.unread--;
    port->received++;

    mc_bytes frame;
    assert_true(mc_bytes_alloc((size_t)MC_SAMPLE_OF(dice, 1, 100, 4000), &frame));
    assert_ok(mc_msg_add(&out->frames, frame, &err));
    out->meta = mc_map_with(own, mc_nil(), "n", mc_int(n));
    out->is_meta_alone = told->is_bare;
    if (!told->is_bare)
        out->x = mc_int(told->is_compressed ? -first_x(n) : first_x(n));
    if (told->is_compressed)
        out->decompress = mc_map_with(own, mc_nil(), "corrupt", mc_bool(told->is_corrupt));
    return told->is_malformed ? mc_fail(why, MC_BAD_REQUEST, "malformed") : MC_OK;
}

static bool has_unread(mc_input_port *port) {
    (void)port;
    return world.unread > 0;
}

/* ---- The outputs. A written message is the story's number. ---- */

static mc_status write_number(const mc_stream_message *message, mc_msg *out, mc_error *why) {
    int n = (int)mc_map_get(message->meta, "n").integer;
    mc_bytes frame;
    rule(fates, !world.stories[n].is_run, "run %d has reached an output", n);
    assert_true(mc_bytes_copy(&n, sizeof n, &frame));
    return mc_msg_add(out, frame, why);
}

static mc_status write_message(mc_output_port *port, mc_arena *own, mc_stream_message *message,
                               mc_msg *out, mc_error *why) {
    (void)port, (void)own;
    check_value(message->x, message->meta, world.step_count);
    return write_number(message, out, why);
}

static mc_status write_failure(mc_output_port *port, mc_stream_message *message,
                               const mc_error *failure, const char *detail, mc_msg *out,
                               mc_error *why) {
    (void)port, (void)detail;
    world.stories[mc_map_get(message->meta, "n").integer].failure = failure->code;
    return write_number(message, out, why);
}

static mc_offer offer(mc_output_port *port, mc_msg *written, mc_error *why) {
    output *self = (output *)port;
    int n;
    memcpy(&n, mc_msg_frames(written)->data, sizeof n);
    rule(order, n > self->last, "an output gets story %d after %d", n, self->last);
    if (self->is_full && self->waits)
        return MC_OFFER_FULL;
    self->last = n;
    if (self == &world.errors)
        return MC_OFFER_SENT;

    story *told = &world.stories[n];
    rule(fates, is_meant_for(n, self), "story %d is not meant for its output", n);
    told->offered |= 1U << (self - world.outputs);
    if (!self->is_full && !mc_sample_chance(dice, 2))
        return MC_OFFER_SENT;
    told->is_dropped = true;
    if (self->is_full || mc_sample_chance(dice, 50))
        return self->is_full ? MC_OFFER_FULL : MC_OFFER_LOST;
    told->broke_an_output = true;
    mc_error_set(why, MC_FAILED, "the disk is full");
    return MC_OFFER_FAILED;
}

static bool takes_bare(const mc_output_port *port) {
    return ((const output *)port)->takes_bare;
}

static size_t no_bytes(const mc_output_port *port) {
    (void)port;
    return 0;
}

mc_ports open_ports(bool has_input) {
    static const mc_input_ops input_ops = {.next = next, .has_unread = has_unread};
    static const mc_output_ops output_ops = {.takes_bare = takes_bare,
                                             .write = write_message,
                                             .write_failure = write_failure,
                                             .offer = offer,
                                             .held_bytes = no_bytes,
                                             .undelivered_bytes = no_bytes};
    world.input.ops = &input_ops;
    world.errors =
        (output){.port = {.ops = &output_ops, .budget_bytes = SIZE_MAX}, .waits = true, .last = -1};
    mc_ports ports = {.input = has_input ? &world.input : NULL,
                      .errors = has_input ? &world.errors.port : NULL};
    for (int i = 0; i < world.output_count; i++) {
        world.outputs[i].port.ops = &output_ops;
        world.outputs[i].last = -1;
        ports.to[i] = &world.outputs[i].port;
    }
    return ports;
}

/* ---- The workers ---- */

static struct {
    int starts; /* obeyed */
    bool is_running;
} workers[WORKERS];

void reset_workers(void) {
    memset(workers, 0, sizeof workers);
}

void crash_worker(int rank) {
    if (!workers[rank].is_running)
        return;
    workers[rank].is_running = false;
    world.crashes++;
    rig.workers[rank].inbox = (rig_queue){0};
    rig_exit(rank);
}

static void check_state(int n, int step) {
    int life = rig.workers[0].life;
    rule(order, n >= world.last_at[step], "step %d gets story %d too late", step, n);
    world.last_at[step] = n + 1;
    if (life == world.life_at[step])
        return;
    rule(state,
         !world.stops_on_restart || !world.life_at[step] || world.resumed_at[step] < world.resumes,
         "step %d goes on with story %d after a restart", step, n);
    world.life_at[step] = life;
    world.resumed_at[step] = world.resumes;
}

/* Each replaces `x`, and is false if it fails. */
static bool decompress(mc_value args, mc_value *x) {
    int64_t compressed = mc_map_get(args, "x").integer;
    rule(values, compressed < 0, "%s is decompressed twice", shown(args));
    *x = mc_int(-compressed);
    return !mc_map_get(args, "corrupt").boolean;
}

static bool compute(mc_value args, mc_value meta, mc_value *x) {
    int n = (int)mc_map_get(meta, "n").integer, step = (int)mc_map_get(args, "step").integer;
    rule(fates, !world.stories[n].is_bare, "story %d has no x, and is in a step", n);
    check_value(*x, meta, step);
    if (world.steps[step] == STATEFUL)
        check_state(n, step);
    *x = outcome_of(n, step) == ENDS ? mc_nil() : mc_int(result_of(x->integer, step));
    if (world.steps[step] == UNPACK)
        *x = json("{'x':%lld,'meta':{'last':%d}}", (long long)x->integer, step);
    return outcome_of(n, step) != FAILS;
}

static bool run_call(mc_value call, mc_value *x) {
    mc_value op = mc_map_get(call, "op"), args = mc_map_get(call, "args");
    mc_value meta = mc_map_get(call, "meta"), steps = mc_map_get(args, "steps");
    *x = mc_map_get(args, "x");
    tally.decompressed += mc_value_is(op, "decompress");
    if (mc_value_is(op, "decompress"))
        return decompress(args, x);
    if (!mc_value_is(op, "run"))
        return compute(args, meta, x);
    tally.combined++;
    assert_int_equal(steps.size, 2);
    return decompress(mc_map_get(steps.items[0], "args"), x) &&
           compute(mc_map_get(steps.items[1], "args"), meta, x);
}

static void start_worker(int rank) {
    rig_worker *link = &rig.workers[rank];
    workers[rank].starts = link->starts;
    workers[rank].is_running = true;
    link->life++;
    link->link++;
    rig_record(rank, json("{'type':'hello','v':1,'rank':%d,'credits':%d,'actors':{"
                          "'worker':{'run':{}},'a':{'op':{}},"
                          "'tensor':{'op':{},'decompress':{},'count':{'stateful':true}}}}",
                          rank, rig.credits));
}

bool step_worker(int rank) {
    if (workers[rank].starts < rig.workers[rank].starts) {
        start_worker(rank);
        return true;
    }
    mc_value record = workers[rank].is_running ? rig_sent(rank) : mc_nil(), result;
    if (!mc_value_is(mc_map_get(record, "type"), "call"))
        return record.kind != MC_NIL;
    if (run_call(record, &result))
        rig_answer(rank, record, result);
    else
        rig_fail(rank, record, json("{'code':'denied','message':'as foretold'}"));
    return true;
}
