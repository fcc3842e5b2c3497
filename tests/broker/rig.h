/* A broker core with one mesh, whose clients, workers and clock are the test itself. */
#ifndef MC_TESTS_BROKER_RIG_H
#define MC_TESTS_BROKER_RIG_H

#include "broker/core/core.h"
#include "tests/support/unit.h"

enum { RIG_WORKERS = 6, RIG_CLIENTS = 3, RIG_TIMEOUT_MS = 60000, RIG_BATCH_MAX = 4 };

/* Decoded messages, oldest first. They last as long as the test's arena. */
typedef struct {
    struct rig_item *first, *last;
    int count;
    int64_t taken_at_ms; /* when the one last taken had come */
} rig_queue;

typedef struct {
    rig_queue inbox;
    int starts, kills; /* that the core ordered */
    int life;          /* counts its processes */
    int link;          /* part of its address, so that each hello comes from a new one */
} rig_worker;

typedef struct {
    rig_queue replies;
    bool deaf; /* it sees replies, but their frames stay held, as in a socket's queue */
    struct rig_unread *unread;
} rig_client;

/* A test may change the config's limits at any time. */
extern struct rig {
    mc_config config;
    mc_mesh_config mesh;
    mc_core *core;
    struct mc_pipeline *pipeline; /* or NULL; it gets its turns and replies as in the broker */
    int64_t now_ms, due_ms;       /* the second is when the last turn asked for another */
    rig_worker workers[RIG_WORKERS];
    rig_client clients[RIG_CLIENTS];
    rig_queue log;
    int credits;
    bool heartbeats, repeats, times, batch_calls; /* what workers offer */
    int wait_ms;                                  /* of batches; set it with rig_set_batches */
    void (*on_send)(int rank, mc_value record);   /* or NULL */
    bool defers_ticks;                            /* until the next rig_advance */
    int probes;                                   /* that the core ordered */
    bool watch_heap;                              /* while the core runs */
    /* If set, it stands in for `workers`, and rig_exit takes the core's number of a worker. */
    void (*on_worker_action)(const mc_action *action, mc_value record);
} rig;

/* With no worker up yet. The core is NULL if its allocation was made to fail. */
void rig_configure(const char *shape, mc_launch_mode launch);
void rig_open(void);

/* Before rig_open: makes workers take batches, of the program `p` and of the op `many`. */
void rig_set_batches(int wait_ms);

/* With launched workers, all up. The first is for a rig that is already configured. */
void rig_start_workers(void);
void rig_start(const char *shape, int credits);

/* Checks that the core holds nothing once every reply is read, and destroys it. */
void rig_finish(void);
int rig_teardown(void **state);
#define RIG(test) cmocka_unit_test_setup_teardown(test, unit_setup, rig_teardown)

/* ---- Events. Each takes all the actions that follow. ---- */

/* Ticks at exactly the times that the core asks for. */
void rig_advance(int64_t ms);
void rig_wait(int64_t ms); /* the same, but not at once unless that was asked for */
void rig_request(int client, mc_value request);
void rig_record(int rank, mc_value record);
void rig_record_from(mc_bytes address, mc_value record);
void rig_stale_record(int rank, mc_value record); /* from its address in the life before */
void rig_hello(int rank);
void rig_rejoin(int rank); /* a hello from the same process */
void rig_exit(int rank);
void rig_unreachable(int rank);
void rig_cancel_all(void);
void rig_read_replies(int client);

/* A request to the actor `a`, whose op `op` is stateless and `put` stateful. */
#define REQUEST(client, keys, ...)                                                                 \
    rig_request(client, json("{'actor':'a','op':'op'," keys "}", ##__VA_ARGS__))

/* A worker's records about a `call` that it got. */
void rig_answer(int rank, mc_value call, mc_value result);
void rig_fail(int rank, mc_value call, mc_value error);

/* In the group that differs from `rank` along `over`; `more` holds further keys, or is nil. */
void rig_exchange(int rank, mc_value call, const char *over, mc_value more);

/* ---- What came out. Each is nil if nothing did. ---- */

void rig_push(rig_queue *queue, mc_value value);
mc_value rig_take(rig_queue *queue);

static inline mc_value rig_reply(int client) {
    return rig_take(&rig.clients[client].replies);
}

static inline mc_value rig_sent(int rank) {
    return rig_take(&rig.workers[rank].inbox);
}

/* One part of `broker.status`, such as "queues". */
mc_value rig_status(const char *key);

#endif
