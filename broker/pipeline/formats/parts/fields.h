/* What the readers of instruments' formats share: headers, arrays, `meta`, and `pick`. */
#ifndef MC_BROKER_PIPELINE_FORMATS_PARTS_FIELDS_H
#define MC_BROKER_PIPELINE_FORMATS_PARTS_FIELDS_H

#include "broker/pipeline/formats/format.h"

/* Passes the status on, and names the frame in a failure. Frames count from 0, after any topic. */
static inline mc_status mc_in_frame(uint32_t frame, mc_status status, mc_error *err) {
    if (status)
        mc_error_prefix(err, "frame %u", frame);
    return status;
}

enum { MC_MOST_JSON_BYTES = 4 << 20 };

/* Fails unless the text is a JSON map of at most MC_MOST_JSON_BYTES. */
mc_status mc_read_json_map(mc_arena *arena, mc_bytes text, mc_value *out, mc_error *err);

/* An array as a message holds it. */
typedef struct {
    mc_tensor layout; /* its dtype and shape; it has no data */
    mc_bytes bytes;
    const char *codec; /* a codec of `tensor.decompress`, or NULL */
    bool is_big_endian;
} mc_wire_array;

typedef enum { MC_SLOWEST_AXIS_FIRST, MC_FASTEST_AXIS_FIRST } mc_axis_order;

/* Gives a tensor without data, in NumPy's order of axes. */
mc_status mc_read_layout(mc_value dtype, mc_value shape, mc_axis_order order, mc_tensor *out,
                         mc_error *err);

/* A view of bytes that hold the layout's elements as they are. */
mc_status mc_view_array(mc_arena *arena, mc_tensor layout, mc_bytes bytes, mc_value *out,
                        mc_error *err);

/* A view of any bytes as a uint8 tensor. */
mc_value mc_view_bytes(mc_arena *arena, mc_bytes bytes);

/* Makes the array the message's `x`, and sets `decompress` if a worker has to restore it. */
mc_status mc_take_array(const mc_format_reader *reader, mc_arena *arena, const mc_wire_array *array,
                        mc_stream_message *message, mc_error *err);

/* A copy of the bytes: text if they are UTF-8, and otherwise bytes. */
mc_value mc_text_or_bytes(mc_arena *arena, const void *bytes, size_t size);

/* A map with the pairs of `first`, and then those of `rest` whose keys are neither in `first` nor
 * in `left_out`, which ends with NULL and may be NULL. The keys of `first` are text. */
mc_value mc_merge_maps(mc_arena *arena, mc_value first, mc_value rest, const char *const *left_out);

/* An item for a format's `list_choices`. `source` may be nil. */
mc_value mc_choice_value(mc_arena *arena, mc_value source, mc_value pick, const mc_tensor *layout);

/* Finds `wanted` in a list of names. NULL asks for the only one. A failure lists them all: `key` is
 * the config's key, and `noun` is what the names stand for. */
mc_status mc_find_choice(mc_value names, const char *wanted, const char *key, const char *noun,
                         uint32_t *index, mc_error *err);

#endif
