#include "tests/broker/rig.h"

#include "broker/pipeline/pipeline.h"
#include "tests/support/heap.h"

typedef struct rig_item {
    struct rig_item *next;
    mc_value value;
    int64_t at_ms;
} rig_item;

typedef struct rig_unread {
    struct rig_unread *next;
    mc_action action;
} rig_unread;

/* `status` is asked by a client of its own, so that it disturbs no other. */
enum { OBSERVER = RIG_CLIENTS };

struct rig rig;
static rig_client observer;
static bool pipeline_has_news;

#define IN_CORE(call)                                                                              \
    do {                                                                                           \
        heap.watching = rig.watch_heap;                                                            \
        call;                                                                                      \
        heap.watching = false;                                                                     \
        take_actions();                                                                            \
    } while (0)

/* As in the broker's loop, a tick follows each event. */
#define EVENT(call)                                                                                \
    do {                                                                                           \
        IN_CORE(call);                                                                             \
        if (!rig.defers_ticks)                                                                     \
            rig_advance(0);                                                                        \
    } while (0)

void rig_push(rig_queue *queue, mc_value value) {
    rig_item *item = mc_arena_alloc(arena, 1, sizeof *item);
    *item = (rig_item){NULL, value, rig.now_ms};
    *(queue->count++ ? &queue->last->next : &queue->first) = item;
    queue->last = item;
}

mc_value rig_take(rig_queue *queue) {
    if (queue->count == 0)
        return mc_nil();
    rig_item *item = queue->first;
    queue->first = item->next;
    queue->count--;
    queue->taken_at_ms = item->at_ms;
    return item->value;
}

/* From copies, so that the frames themselves can be released. */
static mc_value decode_copy(const mc_bytes *sent, size_t count) {
    mc_bytes *frames = mc_arena_alloc(arena, count, sizeof *frames);
    mc_value value;
    for (size_t i = 0; i < count; i++)
        frames[i] = frame_of(sent[i].data, sent[i].size);
    assert_ok(mc_decode(arena, frames, count, &value, &err));
    return value;
}

/* None, as from a DEALER; an empty frame, as from a REQ; or a byte before that, as from a proxy. */
static int envelope_frames(int client) {
    return client % 3;
}

static void take_reply(mc_action *action) {
    const mc_bytes *frames = mc_msg_frames(&action->msg);
    int index = action->address.data[0];
    rig_client *client = index == OBSERVER ? &observer : &rig.clients[index];
    int envelope = envelope_frames(index);
    for (int i = 0; i < envelope; i++)
        assert_int_equal(frames[i].size, envelope - 1 - i);
    rig_push(&client->replies,
             decode_copy(frames + envelope, action->msg.count - (size_t)envelope));
    if (!client->deaf)
        return;
    rig_unread *unread = mc_arena_alloc(arena, 1, sizeof *unread);
    *unread = (rig_unread){client->unread, *action};
    client->unread = unread;
    *action = (mc_action){0};
}

static void take_record(mc_action *action) {
    rig_worker *worker = &rig.workers[action->address.data[0]];
    mc_value record = decode_copy(mc_msg_frames(&action->msg), action->msg.count);
    if (rig.on_send)
        rig.on_send(action->address.data[0], record);
    if (action->address.data[1] == (uint8_t)worker->link)
        rig_push(&worker->inbox, record);
}

static bool is_for_worker(mc_action_kind kind) {
    return kind == MC_TO_WORKER || kind == MC_START_WORKER || kind == MC_STOP_WORKER ||
           kind == MC_KILL_WORKER;
}

static void give_to_pipeline(mc_action *action) {
    pipeline_has_news = true;
    mc_pipeline_reply(action->pipeline, &action->msg, action->id, rig.now_ms);
}

static void take_actions(void) {
    for (mc_action action; rig.core && mc_core_next_action(rig.core, &action);) {
        if (action.kind == MC_TO_CLIENT)
            take_reply(&action);
        else if (action.kind == MC_TO_PIPELINE)
            give_to_pipeline(&action);
        else if (rig.on_worker_action && is_for_worker(action.kind))
            rig.on_worker_action(&action, action.msg.count ? decode_copy(mc_msg_frames(&action.msg),
                                                                         action.msg.count)
                                                           : mc_nil());
        else if (action.kind == MC_TO_WORKER)
            take_record(&action);
        else if (action.kind == MC_LOG)
            rig_push(&rig.log, mc_str_copy(arena, (const char *)action.msg.few[0].data));
        else if (action.kind == MC_SEND_PROBE)
            rig.probes++;
        else if (action.kind == MC_START_WORKER)
            rig.workers[action.worker].starts++;
        else
            rig.workers[action.worker].kills++;
        mc_action_clear(&action);
    }
}

static void take_turn(void) {
    IN_CORE(rig.due_ms = mc_core_tick(rig.core, rig.now_ms));
    for (pipeline_has_news = true; rig.pipeline && pipeline_has_news;) {
        int64_t due_ms = mc_pipeline_advance(rig.pipeline, rig.now_ms);
        pipeline_has_news = false;
        IN_CORE(rig.due_ms = mc_sooner(due_ms, mc_core_tick(rig.core, rig.now_ms)));
    }
}

void rig_wait(int64_t ms) {
    int64_t end_ms = rig.now_ms + ms;
    while (rig.due_ms <= end_ms) {
        rig.now_ms = rig.due_ms;
        take_turn();
    }
    rig.now_ms = end_ms;
}

void rig_advance(int64_t ms) {
    take_turn();
    rig_wait(ms);
}

void rig_configure(const char *shape, mc_launch_mode launch) {
    rig = (struct rig){.config = {.limits = {1 << 20, 16 << 20, RIG_TIMEOUT_MS},
                                  .meshes = &rig.mesh,
                                  .mesh_count = 1},
                       .mesh = {.name = "main", .launch = launch},
                       .now_ms = 1000000,
                       .credits = 16};
    observer = (rig_client){0};
    assert_ok(mc_shape_parse(shape, &rig.mesh.shape, &err));
}

void rig_open(void) {
    IN_CORE(rig.core = mc_core_new(&rig.config, rig.now_ms));
    if (rig.core)
        rig_advance(0);
}

void rig_set_batches(int wait_ms) {
    rig.batch_calls = true;
    rig.wait_ms = wait_ms;
    rig.config.programs = json("{'p':[{'actor':'a','op':'op'}]}");
    rig.config.batches =
        json("{'p':{'max':%d,'wait_ms':%d,'meta':['read']}}", RIG_BATCH_MAX, wait_ms);
}

void rig_start_workers(void) {
    rig_open();
    for (int rank = 0; rank < mc_slice_count(&rig.mesh.shape); rank++) {
        assert_int_equal(mc_core_started(rig.core, &err), MC_UNAVAILABLE);
        rig_hello(rank);
        expect(rig_sent(rank), "{'type':'welcome'}");
    }
    assert_ok(mc_core_started(rig.core, &err));
    rig.log = (rig_queue){0};
}

void rig_start(const char *shape, int credits) {
    rig_configure(shape, MC_LAUNCH_PROCESS);
    rig.credits = credits;
    rig_start_workers();
}

void rig_read_replies(int client) {
    for (rig_unread **unread = &rig.clients[client].unread; *unread; *unread = (*unread)->next)
        mc_action_clear(&(*unread)->action);
}

void rig_finish(void) {
    for (int client = 0; client < RIG_CLIENTS; client++)
        rig_read_replies(client);
    expect(rig_status("queues"), "{'requests':0,'bytes':0,'clients':0}");
    mc_core_destroy(&rig.core);
}

int rig_teardown(void **state) {
    mc_pipeline_destroy(&rig.pipeline);
    mc_core_destroy(&rig.core);
    for (int client = 0; client < RIG_CLIENTS; client++)
        rig_read_replies(client);
    return unit_teardown(state);
}

static void add_frame(mc_msg *msg, mc_bytes frame) {
    assert_ok(mc_msg_add(msg, mc_bytes_ref(frame), &err));
}

static void add_value(mc_msg *msg, mc_value value) {
    size_t count;
    const mc_bytes *frames = encoded(value, MC_FRAMES_LARGE, &count);
    for (size_t i = 0; i < count; i++)
        add_frame(msg, frames[i]);
}

void rig_request(int client, mc_value request) {
    mc_msg msg = {0};
    add_frame(&msg, frame_of(&(uint8_t){(uint8_t)client}, 1));
    for (int size = envelope_frames(client) - 1; size >= 0; size--)
        add_frame(&msg, frame_of("e", (size_t)size));
    add_value(&msg, request);
    EVENT(mc_core_from_client(rig.core, &msg, rig.now_ms));
}

static mc_bytes address_of(int rank) {
    return frame_of((uint8_t[]){(uint8_t)rank, (uint8_t)rig.workers[rank].link}, 2);
}

void rig_record_from(mc_bytes address, mc_value record) {
    mc_msg msg = {0};
    add_frame(&msg, address);
    add_value(&msg, record);
    EVENT(mc_core_from_worker(rig.core, &msg, rig.now_ms));
}

void rig_record(int rank, mc_value record) {
    rig_record_from(address_of(rank), record);
}

void rig_stale_record(int rank, mc_value record) {
    mc_bytes address = address_of(rank);
    address.data[1]--;
    rig_record_from(address, record);
}

void rig_rejoin(int rank) {
    rig.workers[rank].link++;
    rig.workers[rank].inbox = (rig_queue){0};
    rig_record(rank, json("{'type':'hello','v':1,'rank':%d,'credits':%d,"
                          "'capabilities':['%s','%s','%s','%s'],'instance':'0x%032x',"
                          "'actors':{'worker':{'run':{}},'a':{'op':{},'put':{'stateful':true},"
                          "'many':{'batch':{'max':%d,'wait_ms':%d}}}}}",
                          rank, rig.credits, rig.heartbeats ? "heartbeat" : "",
                          rig.repeats ? "repeat" : "", rig.times ? "times" : "",
                          rig.batch_calls ? "batch_call" : "", rig.workers[rank].life,
                          RIG_BATCH_MAX, rig.wait_ms));
}

void rig_hello(int rank) {
    rig.workers[rank].life++;
    rig_rejoin(rank);
}

void rig_exit(int rank) {
    EVENT(mc_core_worker_exited(rig.core, rank, "crashed", rig.now_ms));
    if (!rig.on_worker_action)
        rig.workers[rank].inbox = (rig_queue){0};
}

void rig_unreachable(int rank) {
    mc_bytes address = address_of(rank);
    EVENT(mc_core_worker_unreachable(rig.core, address, rig.now_ms));
}

void rig_cancel_all(void) {
    IN_CORE(mc_core_cancel_all(rig.core, rig.now_ms));
}

static void send_about(int rank, mc_value call, const char *type, mc_value keys) {
    keys = mc_map_with(arena, keys, "type", mc_str(type));
    rig_record(rank, mc_map_with(arena, keys, "id", mc_map_get(call, "id")));
}

void rig_answer(int rank, mc_value call, mc_value result) {
    require(mc_value_is(mc_map_get(call, "type"), "call"), "%s is no call", shown(call));
    send_about(rank, call, "result", MC_MAP_OF(mc_entry("result", result)));
}

void rig_fail(int rank, mc_value call, mc_value error) {
    send_about(rank, call, "result", MC_MAP_OF(mc_entry("error", error)));
}

void rig_exchange(int rank, mc_value call, const char *over, mc_value more) {
    mc_slice slice, group;
    assert_ok(mc_as_slice(mc_map_get(call, "slice"), &slice, &err));
    assert_ok(mc_slice_group(&slice, rank, over, &group, &err));
    mc_value keys = mc_map_with(arena, MC_MAP_OF(mc_entry("data", mc_int(rank))), "group",
                                mc_slice_value(arena, &group));
    for (uint32_t i = 0; i < more.size; i++)
        keys = mc_map_with(arena, keys, more.pairs[i].key.bytes, more.pairs[i].value);
    send_about(rank, call, "exchange", keys);
}

mc_value rig_status(const char *key) {
    rig_request(OBSERVER, json("{'actor':'broker','op':'status'}"));
    return mc_map_get(mc_map_get(rig_take(&observer.replies), "result"), key);
}
