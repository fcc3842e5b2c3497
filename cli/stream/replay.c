#include "cli/stream/stream.h"

#include "broker/core/core.h"
#include "broker/pipeline/ends/output.h"
#include "codec/base/log.h"
#include "codec/files/growing/recording.h"
#include "codec/value/typed.h"

#include <math.h>

static const char help[] =
    "usage: meshcast replay FILE.mcrec ENDPOINT --socket KIND [OPTIONS]\n\n"
    "Sends a recording's messages again. It waits for a consumer, and never outruns it.\n\n"
    "  --speed X           1 (the default) keeps their pace; 0 is as fast as they are taken\n"
    "  --socket KIND       this command's own socket: push, pub, req or rep\n" MC_STREAM_HELP;

enum { BUDGET_BYTES = 64 << 20, LONGEST_RETRY_MS = 50 };

typedef struct {
    const char *path;
    double speed;
    mc_recording_reader reader;
    mc_output_config config;
    mc_pipeline_output *output;
    int signals;
    mc_stream_progress progress;
    int64_t unsubscribed;
    int64_t first_ns, started_ms; /* the first message's time, and when it was taken */
} player;

/* One turn of the output, which ends by `until_ms`. */
static mc_status take_turn(player *self, int64_t until_ms, mc_error *err) {
    mc_pipeline_output *output = self->output;
    zmq_pollitem_t sources[1 + MC_OUTPUT_SOURCES];
    until_ms = mc_sooner(until_ms, output->kind->end_turn(output, zclock_mono()));
    until_ms = mc_sooner(until_ms, mc_stream_progress_draw(&self->progress));
    memcpy(sources + 1, output->sources, sizeof output->sources);
    MC_TRY(mc_stream_wait(self->signals, sources, 1 + output->source_count, until_ms, err));
    for (size_t i = 0; i < output->source_count; i++)
        output->has_events |= sources[1 + i].revents != 0;
    output->kind->begin_turn(output, zclock_mono());
    output->has_events = false;
    return MC_OK;
}

/* Nothing announces that a full socket has room, so it looks again, less and less often. */
static mc_status wait_for_room(player *self, int64_t since_ms, mc_error *err) {
    int64_t now_ms = zclock_mono();
    return take_turn(self, now_ms + mc_sooner(1 + (now_ms - since_ms) / 8, LONGEST_RETRY_MS), err);
}

static int64_t due_ms(const player *self, int64_t time_ns) {
    if (self->speed == 0 || self->started_ms == 0 || time_ns <= self->first_ns)
        return 0;
    double wait_ms = (double)(time_ns - self->first_ns) / 1e6 / self->speed;
    return self->started_ms + (int64_t)fmin(wait_ms, (double)(MC_NEVER / 2));
}

static mc_status send_message(player *self, int64_t time_ns, mc_msg *frames, mc_error *err) {
    mc_output_port *port = &self->output->port;
    int64_t at_ms = due_ms(self, time_ns);
    do
        MC_TRY(take_turn(self, at_ms, err));
    while (zclock_mono() < at_ms);
    mc_offer offer = MC_OFFER_FULL;
    for (int64_t since_ms = zclock_mono();;) {
        if (!mc_socket_output_lacks_subscribers(self->output))
            offer = port->ops->offer(port, frames, err);
        if (offer != MC_OFFER_FULL)
            break;
        MC_TRY(wait_for_room(self, since_ms, err));
    }
    if (self->started_ms == 0) {
        self->started_ms = zclock_mono();
        self->first_ns = time_ns;
    }
    self->unsubscribed += offer == MC_OFFER_LOST;
    self->progress.messages++;
    self->progress.bytes += (int64_t)mc_msg_bytes(frames);
    self->progress.share = (double)self->reader.offset / (double)self->reader.size;
    return MC_OK;
}

/* The messages before any damage are delivered, and then that is the failure. */
static mc_status send_all(player *self, mc_error *err) {
    mc_output_port *port = &self->output->port;
    mc_error damage = {0};
    mc_msg frames = {0};
    int64_t time_ns;
    while (mc_recording_next(&self->reader, &time_ns, &frames, &damage) == MC_OK && frames.count) {
        mc_status status = send_message(self, time_ns, &frames, err);
        mc_msg_clear(&frames);
        MC_TRY(status);
    }
    for (int64_t since_ms = zclock_mono(); port->ops->undelivered_bytes(port);)
        MC_TRY(wait_for_room(self, since_ms, err));
    if (damage.code)
        return mc_fail(err, damage.code, "%s: %s", self->path, damage.text);
    return MC_OK;
}

static mc_status replay(player *self, const mc_stream_options *stream, mc_error *err) {
    self->config.socket = stream->socket;
    mc_pipeline_output base = {.port.budget_bytes = BUDGET_BYTES, .config = &self->config};
    MC_TRY(mc_cli_signals(&self->signals, err));
    MC_TRY(mc_socket_output_new(&base, NULL, &self->output, err));
    if (stream->binds)
        mc_log("listening on %s", self->output->name);
    mc_status status = send_all(self, err);
    mc_stream_progress_end(&self->progress, "replayed");
    self->output->kind->destroy(self->output, 0);
    if (self->unsubscribed)
        mc_log("nobody had subscribed to %lld of them", (long long)self->unsubscribed);
    if (status == MC_OK && self->reader.offset < self->reader.size)
        mc_log_warning("%s was cut short: its last %lld bytes are no whole message", self->path,
                       (long long)(self->reader.size - self->reader.offset));
    return status;
}

static double read_speed(void) {
    double speed;
    mc_error err;
    if (mc_as_real(mc_typed_number(mc_str(optarg)), "--speed", &speed, &err) || !isfinite(speed) ||
        speed < 0)
        exit(mc_cli_usage("--speed takes a number, 0 or more, not '%s'", optarg));
    return speed;
}

int mc_replay_main(int argc, char **argv) {
    static const struct option options[] = {
        {"speed", 1, NULL, 's'}, MC_STREAM_OPTIONS, {"help", 0, NULL, 'h'}, {0}};
    mc_stream_options stream = {0};
    player self = {.speed = 1};
    while (mc_stream_option(argc, argv, options, help, &stream) != -1)
        self.speed = read_speed();
    mc_error err;
    if (optind + 2 != argc)
        return mc_cli_usage("give a FILE.mcrec and an ENDPOINT");
    if (mc_stream_resolve(&stream, argv[optind + 1], false, &err))
        return mc_cli_fail(&err, MC_EXIT_USAGE);
    self.path = argv[optind];
    FILE *file = fopen(self.path, "re");
    int exit_status = 0;
    if (file ? mc_recording_open(&self.reader, file, &err) : mc_fail(&err, MC_FAILED, "%m")) {
        mc_error_prefix(&err, "%s", self.path);
        exit_status = mc_cli_fail(&err, MC_EXIT_USAGE);
    } else if (replay(&self, &stream, &err)) {
        exit_status = mc_cli_fail(&err, MC_EXIT_FAILED);
    }
    if (file)
        fclose(file);
    return exit_status;
}
