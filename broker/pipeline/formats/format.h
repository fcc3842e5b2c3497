/* A stream format turns the frames of another program's message into a value `x` and its `meta`,
 * and back. Each format is one file that defines one descriptor, and list.c names them all. The
 * config, its page and the pipelines know a format only through its descriptor.
 *
 * All of it runs on the routing thread: a reader takes views of the frames, and never computes. */
#ifndef MC_BROKER_PIPELINE_FORMATS_FORMAT_H
#define MC_BROKER_PIPELINE_FORMATS_FORMAT_H

#include "broker/config/keys.h"
#include "codec/msgpack/message.h"

/* One message of a stream, or one block of a stream that is re-cut. */
typedef struct {
    mc_msg topic;  /* empty, or that one frame */
    mc_msg frames; /* the rest, as they came */
    mc_value x;
    mc_value meta; /* a map, or nil */

    /* It has no `x`, like a detector's start and end. It skips the steps, keeps its place, and goes
     * only to the outputs whose format `carries_meta_alone`. */
    bool is_meta_alone;

    /* Nil, unless `x` is a uint8 tensor that is still compressed. Then this map has the other
     * arguments of `tensor.decompress`, which a worker runs before anything else uses `x`. */
    mc_value decompress;
} mc_stream_message;

/* One input's use of a format. */
typedef struct {
    const struct mc_stream_format *format;
    const void *options;
    void *state;          /* the format's `state_bytes`, zeroed at first */
    size_t message_bytes; /* limits.message_bytes */
    int64_t missed;       /* what its `own_sequence` has shown lost; the input takes the count */
} mc_format_reader;

typedef struct mc_stream_format {
    const char *name;
    const char *help; /* what a message is, for docs/config-keys.md */
    bool has_meta;
    bool carries_any_value;  /* otherwise `write` is given only a tensor without scales */
    bool carries_lists;      /* `write` is given any value, and refuses all but some lists */
    bool carries_meta_alone; /* `write` is then given a nil `x` */
    bool may_be_compressed;  /* its reader may set `decompress` */

    /* The keys that it adds to a socket's, or NULL. They fill a struct of `options_bytes`. */
    const mc_config_key *input_keys, *output_keys;
    size_t options_bytes;

    /* Optional: fills in what an output's keys leave open, from an input of the same format. */
    void (*follow_input)(void *output_options, const void *input_options);

    /* The field of `meta` by which it finds losses itself, in place of `sequence`; or NULL. */
    const char *own_sequence;

    /* Give one of the two. With a fixed count of frames, one more in front is a topic. */
    uint32_t frame_count;
    bool (*has_topic)(mc_msg *frames);

    /* Sets `x` and `meta`, which live as long as `arena` and the frames. After a failure `meta` is
     * set if it could be read. A format that re-cuts the stream instead keeps what it needs in its
     * state, and clears the message's topic and frames. */
    mc_status (*read)(mc_format_reader *reader, mc_arena *arena, mc_stream_message *message,
                      mc_error *err);

    /* Optional: what it remembers for each input, and the function that releases what that owns. */
    size_t state_bytes;
    void (*clear_state)(void *state);

    /* Only for a format that re-cuts: fills `message`, with at least one frame, from what `read`
     * kept. It leaves it empty if it needs more input. With `ending` no more will come. */
    mc_status (*read_kept)(mc_format_reader *reader, bool ending, mc_arena *arena,
                           mc_stream_message *message, mc_error *err);

    /* Optional: hears of each message that has failed, in `read` or before it. */
    void (*note_refusal)(mc_format_reader *reader, mc_msg *topic);

    /* Optional, for frames after any topic: whether they look like this format's, and what `pick`
     * could name in them. See mc_format_guess. */
    bool (*recognizes)(mc_arena *arena, mc_msg *frames);
    mc_value (*list_choices)(mc_arena *arena, mc_msg *frames);

    /* Appends the frames. Fails with MC_UNSUPPORTED on what the format cannot name. NULL if the
     * format is only read. */
    mc_status (*write)(const void *options, mc_arena *arena, mc_value x, mc_value meta, mc_msg *out,
                       mc_error *err);
} mc_stream_format;

extern const mc_stream_format *const mc_stream_formats[];
extern const size_t mc_stream_format_count;

/* Our own format, which `errors` always has. */
extern const mc_stream_format mc_meshcast_format;

/* The two that read any message. */
extern const mc_stream_format mc_raw_format, mc_frames_format;

/* Adds to a count of lost messages, which stops at its maximum. */
static inline void mc_count_missed(int64_t *count, uint64_t more) {
    *count = more > (uint64_t)(INT64_MAX - *count) ? INT64_MAX : *count + (int64_t)more;
}

typedef struct {
    const mc_stream_format *format;
    bool has_topic;
    mc_value choices; /* nil, or a list of maps {source (if it has any), pick, dtype, shape} */
} mc_format_guess_result;

/* The format of a message with at least one frame, as a socket gave it. If none recognizes it, that
 * is `raw` for one frame and `frames` for more. The choices live as long as `arena`. */
mc_format_guess_result mc_format_guess(mc_arena *arena, mc_msg *frames);

/* `reader` starts zeroed. Close it after a failure too. */
mc_status mc_format_reader_open(mc_format_reader *reader, const mc_socket_config *socket,
                                size_t message_bytes, mc_error *err);
void mc_format_reader_close(mc_format_reader *reader);

/* Reads a message whose `frames` are all that the socket gave: splits off any topic, checks the
 * size, and calls the format. On success the message is empty if the format has kept it. */
mc_status mc_format_read(mc_format_reader *reader, mc_arena *arena, mc_stream_message *message,
                         mc_error *err);

/* The format's `read_kept`, if it has one. */
mc_status mc_format_read_kept(mc_format_reader *reader, bool ending, mc_arena *arena,
                              mc_stream_message *message, mc_error *err);

/* Appends the frames. Fails with MC_UNSUPPORTED on what the format would lose or cannot name. */
mc_status mc_format_write(const mc_socket_config *socket, mc_arena *arena, mc_value x,
                          mc_value meta, mc_msg *out, mc_error *err);

#endif
