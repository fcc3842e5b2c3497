/* What peek, record and replay share: their options, their socket and their progress.
 *
 * The socket is a pipeline's input or output, driven by a loop of the command's own. So it treats
 * absent, refused and restarted peers as a pipeline does. */
#ifndef MC_CLI_STREAM_STREAM_H
#define MC_CLI_STREAM_STREAM_H

#include "broker/pipeline/ends/input.h"
#include "cli/client.h"

#define MC_STREAM_HELP                                                                             \
    "  --bind              listen at ENDPOINT, and do not connect to it\n"                         \
    "  --insecure          with --bind: listen beyond loopback without keys\n"                     \
    "  --key FILE          your NAME.key_secret, for CURVE (default: $MESHCAST_KEY)\n"             \
    "  --broker-key FILE   the peer's NAME.key (default: $MESHCAST_BROKER_KEY)\n"

#define MC_SOURCE_HELP                                                                             \
    "  --socket KIND       this command's own socket: pull, sub, req or rep\n"                     \
    "  --subscribe TOPIC   with sub: only topics that start so\n"                                  \
    "  --request TEXT      with req: what asks for each message (default next)\n"                  \
    "  --reply TEXT        with rep: the answer to each message (default OK)\n" MC_STREAM_HELP

enum {
    MC_OPTION_SOCKET = 0x300,
    MC_OPTION_BIND,
    MC_OPTION_INSECURE,
    MC_OPTION_SUBSCRIBE,
    MC_OPTION_REQUEST,
    MC_OPTION_REPLY
};

/* Rows for the options of each of the commands, and of those that receive. */
#define MC_STREAM_OPTIONS                                                                          \
    {"socket", 1, NULL, MC_OPTION_SOCKET}, {"bind", 0, NULL, MC_OPTION_BIND},                      \
        {"insecure", 0, NULL, MC_OPTION_INSECURE}, MC_KEY_OPTIONS
#define MC_SOURCE_OPTIONS                                                                          \
    {"subscribe", 1, NULL, MC_OPTION_SUBSCRIBE}, {"request", 1, NULL, MC_OPTION_REQUEST},          \
        {"reply", 1, NULL, MC_OPTION_REPLY}, MC_STREAM_OPTIONS

/* Zeroed at first, and not to be moved once it is resolved. */
typedef struct {
    mc_connect_options peer;
    const char *kind, *topic, *request, *reply; /* each may be NULL */
    bool binds, insecure;

    char endpoint[300]; /* in full */
    const char *endpoints[1];
    mc_socket_config socket;
} mc_stream_options;

/* mc_cli_option, which puts the options above into `out` and returns only the others. */
int mc_stream_option(int argc, char **argv, const struct option *options, const char *help,
                     mc_stream_options *out);

/* Checks the options and reads any keys, which fills in `socket`. */
mc_status mc_stream_resolve(mc_stream_options *options, const char *endpoint, bool is_input,
                            mc_error *err);

/* Polls the sources, of which the first is set to `signals`, until one is ready or the time has
 * come. Fails with MC_CANCELLED once a signal has arrived. */
mc_status mc_stream_wait(int signals, zmq_pollitem_t *sources, size_t count, int64_t until_ms,
                         mc_error *err);

/* ---- Receiving ---- */

typedef struct {
    mc_config root; /* the least that an input needs of these two */
    mc_pipeline_config config;
    mc_pipeline_input input;
    int signals;
    bool has_events;
} mc_stream_source;

/* `source` starts zeroed, and borrows the options. Close it after a failure too. */
mc_status mc_stream_source_open(mc_stream_source *source, mc_stream_options *options,
                                mc_error *err);
void mc_stream_source_close(mc_stream_source *source);

/* Waits for a message until `until_ms`, and leaves `frames` empty if none came. MC_CANCELLED after
 * SIGINT or SIGTERM. */
mc_status mc_stream_source_next(mc_stream_source *source, int64_t until_ms, mc_msg *frames,
                                mc_error *err);

/* ---- Progress, which is shown only if standard error is a terminal ---- */

typedef struct {
    int64_t messages, bytes;
    double share; /* of all that there is to do, or 0 if that is not known */
    int64_t draw_at_ms;
} mc_stream_progress;

/* Draws it if that is due, and gives the time of the next. */
int64_t mc_stream_progress_draw(mc_stream_progress *progress);

void mc_stream_progress_erase(void);

/* Erases it, and logs "VERB N messages (SIZE)". */
void mc_stream_progress_end(const mc_stream_progress *progress, const char *verb);

#endif
