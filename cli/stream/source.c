#include "cli/stream/stream.h"

#include "broker/core/core.h"
#include "broker/pipeline/ends/peers.h"
#include "codec/base/log.h"

enum { READ_AHEAD = 16, ASK_AGAIN_MS = 10000 };

mc_status mc_stream_wait(int signals, zmq_pollitem_t *sources, size_t count, int64_t until_ms,
                         mc_error *err) {
    int64_t wait_ms = until_ms - zclock_mono();
    sources[0] = (zmq_pollitem_t){.fd = signals, .events = ZMQ_POLLIN};
    if (zmq_poll(sources, (int)count, wait_ms < 0 ? 0 : mc_sooner(wait_ms, INT32_MAX)) < 0 &&
        errno != EINTR)
        return mc_fail(err, MC_FAILED, "cannot poll: %s", zmq_strerror(errno));
    return sources[0].revents ? mc_fail(err, MC_CANCELLED, "interrupted") : MC_OK;
}

mc_status mc_stream_source_open(mc_stream_source *source, mc_stream_options *options,
                                mc_error *err) {
    source->root.limits.message_bytes = INT64_MAX;
    source->config.root = &source->root;
    source->config.from = (mc_input_config){.socket = options->socket,
                                            .topics = &options->topic,
                                            .topic_count = options->topic ? 1 : 0,
                                            .read_ahead = READ_AHEAD,
                                            .request = options->request ? options->request : "next",
                                            .reply = options->reply ? options->reply : "OK",
                                            .timeout_ms = ASK_AGAIN_MS};
    source->has_events = true;
    source->input.port.wanted = true;
    MC_TRY(mc_cli_signals(&source->signals, err));
    MC_TRY(mc_pipeline_input_open(&source->input, &source->config, NULL, err));
    if (options->binds)
        mc_log("listening on %s", source->input.socket.endpoints->name);
    return MC_OK;
}

void mc_stream_source_close(mc_stream_source *source) {
    mc_pipeline_input_close(&source->input);
}

mc_status mc_stream_source_next(mc_stream_source *source, int64_t until_ms, mc_msg *frames,
                                mc_error *err) {
    mc_pipeline_socket *socket = &source->input.socket;
    do {
        int64_t now_ms = zclock_mono();
        int64_t next_ms = mc_peers_advance(socket, source->has_events, now_ms);
        next_ms = mc_sooner(next_ms, mc_pipeline_input_end_turn(&source->input, now_ms));
        zmq_pollitem_t sources[] = {{0},
                                    {.fd = socket->monitor_fd, .events = ZMQ_POLLIN},
                                    {.socket = zsock_resolve(socket->zsock), .events = ZMQ_POLLIN}};
        MC_TRY(mc_stream_wait(source->signals, sources, MC_COUNT(sources),
                              mc_sooner(next_ms, until_ms), err));
        source->has_events = sources[1].revents;
        socket->now_ms = zclock_mono();
        if (sources[2].revents && mc_pipeline_input_receive(&source->input, frames))
            return frames->count ? MC_OK : mc_fail_memory(err);
    } while (socket->now_ms < until_ms);
    return MC_OK;
}
