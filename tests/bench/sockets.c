#include "tests/bench/sockets.h"

#include "tests/bench/report.h"

void *bench_socket(int type, const char *endpoint, bool binds) {
    static void *context;
    context = context ? context : zmq_ctx_new();
    void *socket = zmq_socket(context, type);
    /* The client bounds what is in flight, and a ROUTER at its high-water mark would drop. */
    zmq_setsockopt(socket, ZMQ_SNDHWM, &(int){0}, sizeof(int));
    zmq_setsockopt(socket, ZMQ_RCVHWM, &(int){0}, sizeof(int));
    bench_require((binds ? zmq_bind : zmq_connect)(socket, endpoint) == 0, endpoint);
    return socket;
}

void bench_nats_require(natsStatus status) {
    if (status != NATS_OK)
        bench_fail(bench_text("NATS: %s", natsStatus_GetText(status)));
}

natsConnection *bench_nats_connect(const char *url, bool asap) {
    natsOptions *options;
    natsConnection *nats;
    bench_nats_require(natsOptions_Create(&options));
    bench_nats_require(natsOptions_SetURL(options, url));
    bench_nats_require(natsOptions_SetSendAsap(options, asap));
    bench_nats_require(natsOptions_SetRetryOnFailedConnect(options, true, NULL, NULL));
    bench_nats_require(natsOptions_SetReconnectWait(options, 50));
    bench_nats_require(natsOptions_SetMaxReconnect(options, 100));
    bench_nats_require(natsConnection_Connect(&nats, options));
    natsOptions_Destroy(options);
    return nats;
}

natsSubscription *bench_nats_subscribe(natsConnection *nats, const char *subject,
                                       natsMsgHandler handler) {
    natsSubscription *subscription;
    bench_nats_require(handler
                           ? natsConnection_Subscribe(&subscription, nats, subject, handler, NULL)
                           : natsConnection_SubscribeSync(&subscription, nats, subject));
    bench_nats_require(natsSubscription_SetPendingLimits(subscription, -1, -1));
    bench_nats_require(natsConnection_Flush(nats));
    return subscription;
}
