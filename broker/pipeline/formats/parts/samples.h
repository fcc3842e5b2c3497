/* Streams of bare samples, whose dtype and shape the config gives, and which `block` may re-cut. */
#ifndef MC_BROKER_PIPELINE_FORMATS_PARTS_SAMPLES_H
#define MC_BROKER_PIPELINE_FORMATS_PARTS_SAMPLES_H

#include "broker/pipeline/formats/format.h"
#include "broker/pipeline/formats/topics.h"

typedef enum { MC_TAIL_SHORT, MC_TAIL_PAD, MC_TAIL_ERROR } mc_tail_policy;

/* A format's options, or their first member. */
typedef struct {
    mc_tensor unit; /* the dtype and the shape, with 1 in place of a size of -1; it has no data */
    int32_t open_axis; /* whose size is -1 and so follows from the frame's; or -1 */
    int64_t block;     /* values; 0 keeps the messages as they come */
    int64_t overlap;
    mc_tail_policy tail;
} mc_sample_options;

mc_config_reader mc_read_sample_dtype, mc_read_sample_shape, mc_read_sample_block,
    mc_check_sample_overlap;
extern const char *const mc_tail_names[];

/* The rows of a format's `input_keys` that fill mc_sample_options. */
/* clang-format off */
#define MC_SAMPLE_KEYS \
    {.name = "dtype", .read = mc_read_sample_dtype, .required = true, .takes = "a dtype", \
     .help = "what the values are"}, \
    {.name = "shape", .read = mc_read_sample_shape, .default_text = "[-1]", \
     .takes = "a list of sizes", .help = "the shape of a message. One size may be -1"}, \
    {.name = "block", .read = mc_read_sample_block, .takes = "a count", \
     .help = "re-cuts the stream into messages of this many values of `dtype`"}, \
    {.name = "overlap", MC_INT_FIELD(mc_sample_options, overlap), .max = INT64_MAX, \
     .read = mc_check_sample_overlap, .default_note = "0", .needs = "block", \
     .help = "values that each block repeats of the one before"}, \
    {.name = "tail", MC_ENUM_FIELD(mc_sample_options, tail), .choices = mc_tail_names, \
     .default_text = "short", .needs = "block", \
     .help = "a partial block, before a gap or when the pipeline stops: passed on short, padded " \
             "with zeros, or an error"}
/* clang-format on */

/* Fails unless there is a whole number of `unit_bytes`, or `exactly` one. */
mc_status mc_samples_check_size(mc_dtype dtype, mc_bytes samples, size_t unit_bytes, bool exactly,
                                mc_error *err);

/* Gives a view of the samples in the config's shape. */
mc_status mc_samples_view(const mc_sample_options *options, mc_arena *arena, mc_bytes samples,
                          mc_value *out, mc_error *err);

/* One topic's samples. An index counts the values that it has been fed, whatever was lost. A format
 * may keep more for each topic, in a struct that starts with this one. */
typedef struct {
    mc_topic_entry entry;
    uint64_t fed;     /* the index of the next value to be fed */
    uint64_t start;   /* the index of the next block's first value */
    bool is_broken;   /* the format sets it: what comes next does not follow what was fed */
    mc_bytes partial; /* room for a block, or empty */
    size_t filled;    /* bytes of that */
    size_t repeated;  /* bytes at the next block's start that an earlier block had too */
} mc_sample_stream;

/* Zeroed, it is empty. */
typedef struct {
    mc_topic_table streams;
    mc_bytes uncut;
    mc_sample_stream *continued; /* that of the topic of `uncut` */
} mc_block_cutter;

/* Where a block came from. */
typedef struct {
    mc_sample_stream *stream; /* NULL if no block was cut */
    uint64_t start, end;      /* indices; any padding lies past the end */
} mc_block_span;

/* Finds or adds the topic's stream, in a zeroed struct of `stream_bytes`. */
mc_status mc_cutter_stream(mc_block_cutter *cutter, mc_msg *topic, size_t stream_bytes,
                           mc_sample_stream **out, mc_error *err);

/* For a format's `read`: keeps a reference to the samples, which are whole values, and empties the
 * message. What was fed before must have been cut. */
void mc_cutter_feed(mc_block_cutter *cutter, const mc_sample_options *options,
                    mc_sample_stream *stream, mc_bytes samples, mc_stream_message *message);

/* For a format's `read_kept`: sets the message's topic, frame and `x`, or leaves it empty. A block
 * that is an error has a span too. */
mc_status mc_cutter_next(mc_block_cutter *cutter, const mc_sample_options *options, bool ending,
                         mc_arena *arena, mc_stream_message *message, mc_block_span *span,
                         mc_error *err);

void mc_cutter_clear(mc_block_cutter *cutter);

#endif
