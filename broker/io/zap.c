#include "broker/io/zap.h"

#include "broker/io/peer_tags.h"
#include "codec/base/log.h"
#include "transport/socket_monitor.h"

#include <utlist.h>

#define DOMAIN_PREFIX "meshcast/"

enum { QUIET_MS = 10000 };

typedef enum { UNLISTED, NO_CURVE, WRONG_BROKER_KEY, CAUSES } cause;

/* A connection that was let in. */
typedef struct admission {
    struct admission *next;
    mc_curve_key key;
    mc_peer_tag peer;
} admission;

struct mc_zap {
    mc_access access;
    admission *admissions;
    size_t admission_count, sweep_at_count;
    zsock_t *socket, *monitor;
    zactor_t *watcher;
    char domain[32];
    struct {
        int64_t quiet_until_ms, unlogged;
    } refusals[CAUSES]; /* each is counted by one thread */
    struct mc_zap *next;
};

static struct {
    pthread_mutex_t lock;
    mc_zap *zaps; /* of every socket that has a list of keys */
    unsigned long long serial;
    bool running;
} handler = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void log_refusal(mc_zap *zap, cause why, const char *text) {
    int64_t now_ms = zclock_mono();
    int64_t *unlogged = &zap->refusals[why].unlogged;
    char more[64] = "";
    if (now_ms < zap->refusals[why].quiet_until_ms) {
        ++*unlogged;
        return;
    }
    if (*unlogged)
        snprintf(more, sizeof more, " (and %lld more since the last such line)",
                 (long long)*unlogged);
    mc_log_warning("refused a connection to %s: %s%s", zap->access.name, text, more);
    zap->refusals[why].quiet_until_ms = now_ms + QUIET_MS;
    *unlogged = 0;
}

/* ---- Who is connected, with the lock held ---- */

static bool lists(const mc_access *access, const mc_curve_key *key) {
    for (size_t i = 0; i < access->key_count; i++)
        if (streq(key->text, access->keys[i].text))
            return true;
    return false;
}

static void forget(mc_zap *zap, admission **link) {
    admission *gone = *link;
    *link = gone->next;
    zap->admission_count--;
    free(gone);
}

/* Nothing says when a peer leaves, so closed connections are forgotten as the list doubles. */
static void forget_closed(mc_zap *zap) {
    for (admission **link = &zap->admissions; *link;) {
        if (mc_peer_is_connected((*link)->peer))
            link = &(*link)->next;
        else
            forget(zap, link);
    }
    zap->sweep_at_count = 2 * zap->admission_count + 64;
}

static bool remember(mc_zap *zap, const mc_curve_key *key, mc_peer_tag peer) {
    if (zap->admission_count >= zap->sweep_at_count)
        forget_closed(zap);
    admission *added = malloc(sizeof *added);
    if (!added)
        return false;
    *added = (admission){.next = zap->admissions, .key = *key, .peer = peer};
    zap->admissions = added;
    zap->admission_count++;
    return true;
}

static void hang_up_on_unlisted(mc_zap *zap) {
    for (admission **link = &zap->admissions; *link;) {
        if (lists(&zap->access, &(*link)->key)) {
            link = &(*link)->next;
            continue;
        }
        if (mc_peer_hang_up((*link)->peer))
            mc_log("closed a connection to %s: its key %s is no longer listed", zap->access.name,
                   (*link)->key.text);
        forget(zap, link);
    }
}

void mc_zap_change_keys(const mc_access *from, const mc_access *to) {
    assert(!from->key_count == !to->key_count);
    bool is_same = mc_access_same_keys(from, to);
    pthread_mutex_lock(&handler.lock);
    for (mc_zap *zap = handler.zaps; zap; zap = zap->next) {
        if (zap->access.keys != from->keys)
            continue;
        zap->access.keys = to->keys;
        zap->access.key_count = to->key_count;
        if (!is_same)
            hang_up_on_unlisted(zap);
    }
    pthread_mutex_unlock(&handler.lock);
}

/* ---- The ZAP handler ---- */

enum { VERSION, SEQUENCE, DOMAIN, ADDRESS, IDENTITY, MECHANISM, CREDENTIAL, FRAMES };

typedef struct {
    char text[256];
    int size;
} frame;

static bool is_listed(mc_zap *zap, frame *request) {
    mc_peer_tag peer;
    bool has_tag = mc_peer_tag_take(request[ADDRESS].text, &peer);
    mc_curve_key key;
    char text[400];
    if (!streq(request[MECHANISM].text, "CURVE") || request[CREDENTIAL].size != MC_KEY_BYTES)
        return false;
    zmq_z85_encode(key.text, (const uint8_t *)request[CREDENTIAL].text, MC_KEY_BYTES);
    if (lists(&zap->access, &key))
        return !has_tag || remember(zap, &key, peer);
    snprintf(text, sizeof text, "the key %s, from %s, is not listed", key.text,
             request[ADDRESS].text);
    log_refusal(zap, UNLISTED, text);
    return false;
}

static bool admits(frame *request) {
    const char *domain = request[DOMAIN].text;
    /* An embedding program's own sockets fare as they would without a handler. */
    if (strstr(domain, DOMAIN_PREFIX) != domain)
        return streq(request[MECHANISM].text, "NULL") || streq(request[MECHANISM].text, "CURVE");
    pthread_mutex_lock(&handler.lock);
    mc_zap *zap = handler.zaps;
    while (zap && !streq(zap->domain, domain))
        zap = zap->next;
    bool listed = zap && is_listed(zap, request);
    pthread_mutex_unlock(&handler.lock);
    return listed;
}

/* False once the context has ended. */
static bool answer(void *socket) {
    frame request[FRAMES + 1] = {0}; /* the last takes any further frames */
    int at = 0;
    for (int more = 1; more;) {
        request[at].size = (int)TEMP_FAILURE_RETRY(
            zmq_recv(socket, request[at].text, sizeof request->text - 1, 0));
        if (request[at].size < 0 ||
            zmq_getsockopt(socket, ZMQ_RCVMORE, &more, &(size_t){sizeof more}))
            return false;
        if (at < FRAMES)
            at++;
    }
    const char *reply[] = {"1.0", request[SEQUENCE].text, admits(request) ? "200" : "400", "", "",
                           ""};
    for (size_t i = 0; i < MC_COUNT(reply); i++)
        TEMP_FAILURE_RETRY(zmq_send(socket, reply[i], strlen(reply[i]),
                                    i + 1 < MC_COUNT(reply) ? ZMQ_SNDMORE : 0));
    return true;
}

static void *handle_requests(void *socket) {
    while (answer(socket))
        continue;
    pthread_mutex_lock(&handler.lock);
    handler.running = false;
    pthread_mutex_unlock(&handler.lock);
    zmq_close(socket);
    return NULL;
}

/* Without a handler libzmq admits every key, and it closes listeners in the background. So this one
 * stays until CZMQ ends its context, on a raw socket, which CZMQ does not wait for. */
static mc_status start_handler(mc_error *err) {
    void *socket = zmq_socket(zsys_init(), ZMQ_REP);
    pthread_t thread;
    if (socket && zmq_setsockopt(socket, ZMQ_LINGER, &(int){0}, sizeof(int)) == 0 &&
        zmq_bind(socket, "inproc://zeromq.zap.01") == 0) {
        errno = pthread_create(&thread, NULL, handle_requests, socket);
        handler.running = errno == 0;
    }
    if (handler.running) {
        pthread_detach(thread);
        return MC_OK;
    }
    mc_error_set(err, MC_FAILED, "cannot check keys: %s",
                 errno == EADDRINUSE ? "this program already runs zauth or another ZAP handler"
                                     : zmq_strerror(errno));
    if (socket)
        zmq_close(socket);
    return MC_FAILED;
}

/* ---- Handshakes that fail before the handler is asked ---- */

static void watch(zsock_t *pipe, void *argument) {
    mc_zap *zap = argument;
    zmq_pollitem_t sources[] = {{.socket = zsock_resolve(pipe), .events = ZMQ_POLLIN},
                                {.socket = zsock_resolve(zap->monitor), .events = ZMQ_POLLIN}};
    zsock_signal(pipe, 0);
    while (TEMP_FAILURE_RETRY(zmq_poll(sources, MC_COUNT(sources), -1)) > 0 && !sources->revents) {
        mc_monitor_event event = mc_monitor_next_event(sources[1].socket);
        if (!event.kind)
            continue;
        if (event.kind == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL &&
            event.value == ZMQ_PROTOCOL_ERROR_ZMTP_CRYPTOGRAPHIC)
            log_refusal(zap, WRONG_BROKER_KEY, "the peer has a wrong broker key");
        else if (event.kind != ZMQ_EVENT_HANDSHAKE_FAILED_AUTH)
            log_refusal(zap, NO_CURVE, "the peer has no key, or left during the handshake");
    }
}

static mc_status fail_curve(mc_error *err) {
    return mc_fail(err, MC_FAILED, "cannot set up CURVE: %s", zmq_strerror(errno));
}

static mc_status start_watching(mc_zap *zap, mc_error *err) {
    zap->monitor = zsock_new(ZMQ_PAIR);
    if (!zap->monitor || !mc_monitor_attach(zsock_resolve(zap->socket), MC_HANDSHAKE_FAILURES,
                                            zsock_resolve(zap->monitor)))
        return fail_curve(err);
    zap->watcher = zactor_new(watch, zap);
    return zap->watcher ? MC_OK : fail_curve(err);
}

static mc_status register_domain(mc_zap *zap, mc_error *err) {
    pthread_mutex_lock(&handler.lock);
    snprintf(zap->domain, sizeof zap->domain, DOMAIN_PREFIX "%llu", handler.serial++);
    LL_PREPEND(handler.zaps, zap);
    mc_status status = handler.running ? MC_OK : start_handler(err);
    pthread_mutex_unlock(&handler.lock);
    return status;
}

mc_status mc_zap_new_unwatched(zsock_t *socket, const mc_access *access, mc_zap **out,
                               mc_error *err) {
    void *raw = zsock_resolve(socket);
    *out = NULL;
    if (!access->key_count)
        return MC_OK;
    *out = malloc(sizeof **out);
    if (!*out)
        return mc_fail_memory(err);
    **out = (mc_zap){.access = *access, .socket = socket};
    MC_TRY(register_domain(*out, err));
    if (zmq_setsockopt(raw, ZMQ_CURVE_SERVER, &(int){1}, sizeof(int)) ||
        zmq_setsockopt(raw, ZMQ_CURVE_SECRETKEY, &access->own->secret_key, sizeof(mc_curve_key)) ||
        zmq_setsockopt(raw, ZMQ_ZAP_DOMAIN, (*out)->domain, strlen((*out)->domain)))
        return fail_curve(err);
    return MC_OK;
}

/* libzmq cannot unset a domain, so it gets one that the handler takes for another program's. */
mc_status mc_zap_exempt_next_binds(mc_zap *zap, mc_error *err) {
    static const char domain[] = "private";
    if (zap &&
        (zmq_setsockopt(zsock_resolve(zap->socket), ZMQ_CURVE_SERVER, &(int){0}, sizeof(int)) ||
         zmq_setsockopt(zsock_resolve(zap->socket), ZMQ_ZAP_DOMAIN, domain, strlen(domain))))
        return fail_curve(err);
    return MC_OK;
}

mc_status mc_zap_new(zsock_t *socket, const mc_access *access, mc_zap **out, mc_error *err) {
    MC_TRY(mc_zap_new_unwatched(socket, access, out, err));
    return *out ? start_watching(*out, err) : MC_OK;
}

void mc_zap_destroy(mc_zap **zap_at) {
    mc_zap *zap = *zap_at;
    if (!zap)
        return;
    pthread_mutex_lock(&handler.lock);
    if (*zap->domain)
        LL_DELETE(handler.zaps, zap);
    pthread_mutex_unlock(&handler.lock);
    if (zap->monitor)
        zmq_socket_monitor(zsock_resolve(zap->socket), NULL, 0);
    zactor_destroy(&zap->watcher);
    zsock_destroy(&zap->monitor);
    while (zap->admissions)
        forget(zap, &zap->admissions);
    free(zap);
    *zap_at = NULL;
}
