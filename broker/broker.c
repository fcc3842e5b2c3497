/* The owner's side of the broker's zactor, whose thread runs event_loop.c. They talk over the
 * actor's pipe: the owner sends the commands DRAIN and CANCEL, and gets the events READY, FAILED,
 * RELOADING, RELOADED and DRAINED. */
#include "broker/broker.h"

#include "broker/event_loop.h"
#include "broker/metrics/server.h"
#include "codec/base/log.h"
#include "codec/base/text.h"

struct mc_broker {
    mc_event_loop loop;
    mc_launcher_options launcher;
    zactor_t *actor;
    mc_metrics *metrics;
};

static void route(zsock_t *pipe, void *loop) {
    uselocale(mc_c_locale());
    mc_event_loop_actor(pipe, loop);
}

static mc_status assemble(mc_broker *broker, const mc_config *config,
                          const mc_launcher_options *launcher, const mc_reload_options *reload,
                          mc_error *err) {
    broker->launcher = *launcher;
    MC_TRY(mc_event_loop_open(&broker->loop, config, &broker->launcher, reload, err));
    if (config->metrics) {
        MC_TRY(
            mc_metrics_start(config, broker->loop.sockets.inner_endpoint, &broker->metrics, err));
        mc_accept_guard_cover_http();
    }
    broker->actor = zactor_new(route, &broker->loop);
    return broker->actor ? MC_OK : mc_fail_memory(err);
}

mc_status mc_broker_start(const mc_config *config, const mc_launcher_options *launcher,
                          const mc_reload_options *reload, mc_broker **out, mc_error *err) {
    mc_log_start();
    *out = calloc(1, sizeof **out);
    if (!*out)
        return mc_fail_memory(err);
    mc_status status = assemble(*out, config, launcher, reload, err);
    if (status)
        mc_broker_destroy(out);
    return status;
}

const char *mc_broker_endpoint(const mc_broker *broker) {
    return broker->loop.sockets.endpoint;
}

const char *mc_broker_workers_endpoint(const mc_broker *broker) {
    return *broker->loop.sockets.workers_endpoint ? broker->loop.sockets.workers_endpoint : NULL;
}

/* Waits for the event `wanted`. "FAILED" ends the wait for "READY". */
static mc_status await(mc_broker *broker, const char *wanted, int interrupt_fd, mc_error *err) {
    zmq_pollitem_t sources[] = {{.socket = zactor_resolve(broker->actor), .events = ZMQ_POLLIN},
                                {.fd = interrupt_fd, .events = ZMQ_POLLIN}};
    const mc_reload_options *reload = &broker->loop.reloader.options;
    mc_status status = MC_UNAVAILABLE;
    while (status == MC_UNAVAILABLE) {
        char *event = NULL, *cause = NULL;
        if (zmq_poll(sources, interrupt_fd < 0 ? 1 : 2, -1) <= 0)
            continue;
        if (!sources[0].revents)
            return mc_fail(err, MC_CANCELLED, "interrupted");
        if (zstr_recvx(broker->actor, &event, &cause, NULL) < 0)
            continue;
        if (streq(event, wanted))
            status = MC_OK;
        else if (streq(event, "FAILED") && streq(wanted, "READY"))
            status = mc_fail(err, MC_FAILED, "%s", cause);
        else if (strstr(event, "RELOAD") == event && reload->on_state)
            reload->on_state(streq(event, "RELOADING"));
        zstr_free(&event);
        zstr_free(&cause);
    }
    return status;
}

mc_status mc_broker_wait_ready(mc_broker *broker, int interrupt_fd, mc_error *err) {
    return await(broker, "READY", interrupt_fd, err);
}

void mc_broker_wait(mc_broker *broker, int interrupt_fd) {
    await(broker, "", interrupt_fd, &(mc_error){0});
}

void mc_broker_drain(mc_broker *broker, int interrupt_fd) {
    mc_error err;
    zstr_send(broker->actor, "DRAIN");
    if (await(broker, "DRAINED", interrupt_fd, &err) == MC_OK)
        return;
    zstr_send(broker->actor, "CANCEL");
    await(broker, "DRAINED", -1, &err);
}

void mc_broker_destroy(mc_broker **broker) {
    if (!*broker)
        return;

    mc_metrics_destroy(&(*broker)->metrics);
    zactor_destroy(&(*broker)->actor);
    mc_event_loop_close(&(*broker)->loop);
    free(*broker);
    *broker = NULL;
}
