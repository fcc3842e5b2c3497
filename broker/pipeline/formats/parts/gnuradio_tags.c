/* After the fixed bytes come the offset of the first item and the count of tags, little-endian. A
 * tag is its own offset and three PMTs. Nothing gives the header's size, so all are walked. */
#include "broker/pipeline/formats/parts/gnuradio_tags.h"

#include "broker/pipeline/formats/parts/pmt.h"

#include <endian.h>
#include <inttypes.h>

static const uint8_t magic[] = {0xF0, 0x5F, 0x01};

enum { KEY, VALUE, SOURCE, PMTS_IN_TAG };

enum {
    NUMBER_BYTES = 8,
    FIXED_BYTES = sizeof magic + 2 * NUMBER_BYTES,
    LEAST_TAG_BYTES = NUMBER_BYTES + PMTS_IN_TAG,
    MOST_HEADER_BYTES = 1 << 20 /* so that its values, and a block's, stay small */
};

/* ---- Reading ---- */

bool mc_gnuradio_has_magic(mc_bytes frame) {
    return frame.size >= sizeof magic && memcmp(frame.data, magic, sizeof magic) == 0;
}

static uint64_t load_number(const uint8_t *at) {
    uint64_t number;
    memcpy(&number, at, sizeof number);
    return le64toh(number);
}

static mc_status read_pmts(mc_arena *arena, mc_bytes bytes, size_t *at, mc_value out[PMTS_IN_TAG],
                           mc_error *err) {
    for (int i = 0; i < PMTS_IN_TAG; i++)
        MC_TRY(mc_pmt_read(arena, bytes, at, &out[i], err));
    return MC_OK;
}

static mc_status read_tag(mc_arena *arena, mc_bytes header, size_t *at, mc_gnuradio_tag *out,
                          mc_error *err) {
    mc_value unused[PMTS_IN_TAG];
    if (header.size - *at < LEAST_TAG_BYTES)
        return mc_fail(err, MC_BAD_REQUEST, "it is cut short");
    out->offset = load_number(header.data + *at);
    *at += NUMBER_BYTES;
    size_t start = *at;
    MC_TRY(read_pmts(arena, header, at, unused, err));
    out->pmts = mc_bytes_part(header, start, *at - start);
    return MC_OK;
}

/* The values are read only to find their ends, so they go into an arena of their own. */
static mc_status read_tags(mc_bytes frame, mc_gnuradio_header *out, mc_error *err) {
    bool is_long = frame.size > MOST_HEADER_BYTES;
    mc_bytes header = mc_bytes_part(frame, 0, is_long ? MOST_HEADER_BYTES : frame.size);
    mc_arena *scratch = mc_arena_new();
    mc_status status = scratch ? MC_OK : mc_fail_memory(err);
    for (size_t i = 0; status == MC_OK && i < out->tag_count; i++) {
        status = read_tag(scratch, header, &out->bytes, &out->tags[i], err);
        if (status)
            mc_error_prefix(err, "tag %zu%s", i, is_long ? " (tags may take 1 MiB)" : "");
    }
    mc_arena_destroy(&scratch);
    return status;
}

mc_status mc_gnuradio_header_read(mc_arena *arena, mc_bytes frame, mc_gnuradio_header *out,
                                  mc_error *err) {
    if (!mc_gnuradio_has_magic(frame))
        return mc_fail(err, MC_BAD_REQUEST,
                       "it has no header of tags; turn on pass_tags, or use format raw");
    if (frame.size < FIXED_BYTES)
        return mc_fail(err, MC_BAD_REQUEST, "its header of tags is cut short");
    uint64_t count = load_number(frame.data + sizeof magic + NUMBER_BYTES);
    if (count > (frame.size - FIXED_BYTES) / LEAST_TAG_BYTES)
        return mc_fail(err, MC_BAD_REQUEST, "its %zu bytes are too few for %" PRIu64 " tags",
                       frame.size, count);
    if (count > MC_MOST_GNURADIO_TAGS)
        return mc_fail(err, MC_TOO_LARGE, "it has more than %d tags", MC_MOST_GNURADIO_TAGS);
    *out = (mc_gnuradio_header){.offset = load_number(frame.data + sizeof magic),
                                .tags = mc_arena_alloc(arena, count + 1, sizeof *out->tags),
                                .tag_count = count,
                                .bytes = FIXED_BYTES};
    MC_TRY(mc_arena_check(arena, err));
    return count ? read_tags(frame, out, err) : MC_OK;
}

/* Gives the three PMTs, in the arena. */
static mc_status write_pmts(mc_arena *arena, const mc_value values[PMTS_IN_TAG], mc_bytes *out,
                            mc_error *err) {
    mc_pmt_writer measure = {0};
    for (int i = 0; i < PMTS_IN_TAG; i++)
        MC_TRY(mc_pmt_write(&measure, values[i], err));
    mc_pmt_writer to = {.data = mc_arena_alloc(arena, measure.size, 1)};
    MC_TRY(mc_arena_check(arena, err));
    for (int i = 0; i < PMTS_IN_TAG; i++)
        MC_TRY(mc_pmt_write(&to, values[i], err));
    *out = (mc_bytes){.data = to.data, .size = to.size};
    return MC_OK;
}

static const char hex_digits[] = "0123456789abcdef";

static mc_value to_hex(mc_arena *arena, mc_bytes bytes) {
    char *text = mc_arena_alloc(arena, 2 * bytes.size + 1, 1);
    for (size_t i = 0; text && i < bytes.size; i++) {
        text[2 * i] = hex_digits[bytes.data[i] >> 4];
        text[2 * i + 1] = hex_digits[bytes.data[i] & 15];
    }
    return mc_str(text);
}

mc_status mc_gnuradio_tag_value(mc_arena *arena, const mc_gnuradio_tag *tag, mc_value *out,
                                mc_error *err) {
    mc_value values[PMTS_IN_TAG];
    mc_bytes rewritten;
    MC_TRY(read_pmts(arena, tag->pmts, &(size_t){0}, values, err));
    MC_TRY(write_pmts(arena, values, &rewritten, err));
    *out = mc_map(arena, 5);
    mc_map_add(out, "offset", mc_unsigned(tag->offset));
    mc_map_add(out, "key", values[KEY]);
    mc_map_add(out, "value", values[VALUE]);
    mc_map_add(out, "source", values[SOURCE]);
    if (!mc_bytes_equal(rewritten, tag->pmts))
        mc_map_add(out, "pmt", to_hex(arena, tag->pmts));
    return mc_arena_check(arena, err);
}

/* ---- Writing ---- */

/* Empty if it is not hex. */
static mc_bytes from_hex(mc_arena *arena, mc_value text) {
    if (text.kind != MC_STR || strspn(text.bytes, hex_digits) != text.size)
        return (mc_bytes){0};
    uint8_t *data = mc_arena_alloc(arena, text.size / 2 + 1, 1);
    for (size_t i = 0; data && i < text.size; i++)
        data[i / 2] =
            (uint8_t)(data[i / 2] << 4 | (strchr(hex_digits, text.bytes[i]) - hex_digits));
    return (mc_bytes){.data = data, .size = data ? text.size / 2 : 0};
}

/* Whether `original` reads as values that are written as `plain`: no step has changed them. */
static bool is_unchanged(mc_arena *arena, mc_bytes original, mc_bytes plain) {
    mc_value values[PMTS_IN_TAG];
    mc_bytes rewritten;
    mc_error err;
    size_t at = 0;
    return original.size && read_pmts(arena, original, &at, values, &err) == MC_OK &&
           at == original.size && write_pmts(arena, values, &rewritten, &err) == MC_OK &&
           mc_bytes_equal(rewritten, plain);
}

/* Without an offset it is on the first item, and without a source it has GNU Radio's, false. */
static mc_status tag_from_value(mc_arena *arena, mc_value map, mc_gnuradio_tag *out,
                                mc_error *err) {
    MC_TRY(mc_as_kind(map, "it", MC_MAP, err));
    mc_value offset = mc_map_get(map, "offset");
    mc_value values[PMTS_IN_TAG] = {
        [KEY] = mc_map_get(map, "key"),
        [VALUE] = mc_map_get(map, "value"),
        [SOURCE] = mc_map_has_key(map, "source") ? mc_map_get(map, "source") : mc_bool(false)};
    out->offset = 0;
    if (offset.kind != MC_NIL)
        MC_TRY(mc_as_unsigned(offset, "offset", &out->offset, err));
    MC_TRY(write_pmts(arena, values, &out->pmts, err));
    mc_bytes original = from_hex(arena, mc_map_get(map, "pmt"));
    if (is_unchanged(arena, original, out->pmts))
        out->pmts = original;
    return mc_arena_check(arena, err);
}

static uint8_t *put(uint8_t *to, const void *data, size_t size) {
    return size ? mempcpy(to, data, size) : to;
}

static uint8_t *put_number(uint8_t *to, uint64_t number) {
    return put(to, &(uint64_t){htole64(number)}, sizeof number);
}

mc_status mc_gnuradio_frame_write(mc_arena *arena, uint64_t offset, mc_value tags, mc_bytes samples,
                                  uint64_t items, mc_bytes *out, mc_error *err) {
    if (tags.kind != MC_NIL)
        MC_TRY(mc_as_kind(tags, "tags", MC_LIST, err));
    mc_gnuradio_tag *written = mc_arena_alloc(arena, (size_t)tags.size + 1, sizeof *written);
    MC_TRY(mc_arena_check(arena, err));
    size_t size = FIXED_BYTES + samples.size;
    for (uint32_t i = 0; i < tags.size; i++) {
        if (tag_from_value(arena, tags.items[i], &written[i], err)) {
            mc_error_prefix(err, "tag %u", i);
            return err->code;
        }
        size += NUMBER_BYTES + written[i].pmts.size;
    }
    if (!mc_bytes_alloc(size, out))
        return mc_fail_memory(err);
    uint8_t *to = put_number(put_number(put(out->data, magic, sizeof magic), offset), tags.size);
    for (const mc_gnuradio_tag *tag = written; tag < written + tags.size; tag++) {
        to = put_number(to, offset + mc_gnuradio_nearest_item(tag->offset, offset, items));
        to = put(to, tag->pmts.data, tag->pmts.size);
    }
    put(to, samples.data, samples.size);
    return MC_OK;
}
