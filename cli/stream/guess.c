#include "cli/stream/guess.h"

#include "broker/config/pipeline.h"
#include "cli/output/show.h"
#include "codec/value/json.h"

#include <stdarg.h>
#include <stdlib.h>

__attribute__((format(printf, 2, 3))) static const char *text_of(mc_arena *arena,
                                                                 const char *format, ...) {
    va_list args;
    va_start(args, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    char *text = mc_arena_alloc(arena, size, 1);
    if (!text)
        return ""; /* the arena remembers */
    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

const char *mc_yaml_with_key(mc_arena *arena, const char *keys, const char *key, mc_value value) {
    mc_bytes json = {0};
    if (value.kind == MC_NIL || mc_json_encode(value, &json, &(mc_error){0}))
        return keys;
    keys = text_of(arena, "%s, %s: %.*s", keys, key, (int)json.size, (const char *)json.data);
    mc_bytes_unref(&json);
    return keys;
}

/* ---- Trying keys ---- */

static const char *describe_x(mc_arena *arena, const mc_stream_message *message) {
    mc_value packed = message->decompress;
    if (message->is_meta_alone)
        return "none in these messages, which only start or end a series";
    if (packed.kind)
        return text_of(arena, "%s%s, compressed with %s",
                       mc_show_text(arena, mc_map_get(packed, "dtype")),
                       mc_show_text(arena, mc_map_get(packed, "shape")),
                       mc_show_text(arena, mc_map_get(packed, "codec")));
    if (message->x.kind == MC_LIST)
        return text_of(arena, "a list of %u items", message->x.size);
    return mc_show_text(arena, message->x);
}

/* One reader's way through the messages. */
typedef struct {
    mc_arena *arena;
    mc_format_reader *reader;
    mc_stream_guess *guess;
    bool has_any, has_x;
    uint64_t offset, values; /* of the message before, in a format that numbers its items */
} trial;

static void measure_item(trial *self, const mc_stream_message *message) {
    uint64_t offset = mc_map_get(message->meta, self->reader->format->own_sequence).big;
    uint64_t items = offset - self->offset;
    if (!self->guess->vlen && items && self->values % items == 0)
        self->guess->vlen = (int64_t)(self->values / items);
    self->offset = offset;
    self->values = (uint64_t)mc_tensor_count(message->x.tensor);
}

static void note_message(trial *self, size_t index, const mc_stream_message *message) {
    if (self->reader->format->own_sequence)
        measure_item(self, message);
    if (self->has_x || (self->has_any && message->is_meta_alone))
        return;
    self->has_any = true;
    self->has_x = !message->is_meta_alone;
    self->guess->shown = index;
    self->guess->x = mc_str(describe_x(self->arena, message));
    self->guess->meta = mc_value_copy(self->arena, message->meta);
}

/* A format may keep the frames, and then give any number of messages for them. */
static mc_status read_one(trial *self, size_t index, mc_msg *frames, mc_error *err) {
    for (bool is_first = true, has_more = true; has_more; is_first = false) {
        mc_stream_message message = {0};
        mc_status status =
            is_first ? mc_msg_share(frames, &message.frames, err)
                     : mc_format_read_kept(self->reader, false, self->arena, &message, err);
        if (status == MC_OK && is_first)
            status = mc_format_read(self->reader, self->arena, &message, err);
        if (status == MC_OK && message.frames.count)
            note_message(self, index, &message);
        has_more = is_first || message.frames.count;
        mc_msg_clear(&message.topic);
        mc_msg_clear(&message.frames);
        MC_TRY(status);
    }
    return MC_OK;
}

static mc_status read_all(mc_arena *arena, mc_format_reader *reader, mc_msg *messages, size_t count,
                          mc_stream_guess *out, mc_error *err) {
    trial self = {.arena = arena, .reader = reader, .guess = out};
    out->vlen = 0;
    for (size_t i = 0; i < count; i++)
        MC_TRY(read_one(&self, i, &messages[i], err));
    return MC_OK;
}

/* `is_gapless` is false if the reader has found samples missing between the messages. */
static mc_status try_keys(mc_arena *arena, const char *keys, mc_msg *messages, size_t count,
                          mc_stream_guess *out, bool *is_gapless, mc_error *err) {
    const char *text = text_of(arena,
                               "meshes: {m: {shape: w=1}}\npipelines: {p: {steps: [], "
                               "from: {socket: pull, bind: 'inproc://peek', %s}}}",
                               keys);
    mc_config *config;
    mc_format_reader reader = {0};
    MC_TRY(mc_config_parse("from", text, strlen(text), NULL, &config, err));
    mc_status status =
        mc_format_reader_open(&reader, &config->pipelines->from.socket, SIZE_MAX, err);
    if (status == MC_OK)
        status = read_all(arena, &reader, messages, count, out, err);
    out->keys = keys;
    *is_gapless = reader.missed == 0;
    mc_format_reader_close(&reader);
    mc_config_destroy(&config);
    return status;
}

/* ---- Choosing keys ---- */

static double elements_of(mc_value choice) {
    mc_value shape = mc_map_get(choice, "shape");
    double count = 1;
    for (uint32_t i = 0; shape.kind == MC_LIST && i < shape.size; i++)
        count *= shape.items[i].kind == MC_INT ? (double)shape.items[i].integer : 1;
    return count;
}

static const char *with_largest_choice(mc_arena *arena, const char *keys, mc_value choices) {
    mc_value best = mc_nil();
    for (uint32_t i = 0; i < choices.size; i++)
        if (i == 0 || elements_of(choices.items[i]) > elements_of(best))
            best = choices.items[i];
    keys = mc_yaml_with_key(arena, keys, "source", mc_map_get(best, "source"));
    return mc_yaml_with_key(arena, keys, "pick", mc_map_get(best, "pick"));
}

/* Where messages carry their offset in items, too wide a dtype shows as a gap, and an offset that
 * rises too little shows items that are vectors. Where they do not, only bytes are sure to fit the
 * messages that are yet to come. */
static mc_status try_dtypes(mc_arena *arena, const mc_stream_format *format, const char *keys,
                            mc_msg *messages, size_t count, mc_stream_guess *out, mc_error *err) {
    static const char *const dtypes[] = {"complex64", "float32", "int16", "uint8"};
    mc_status status = MC_OK;
    out->note = "the messages do not name their dtype, so this one is a guess";
    for (size_t i = format->own_sequence && count > 1 ? 0 : MC_COUNT(dtypes) - 1;
         i < MC_COUNT(dtypes); i++) {
        bool is_gapless;
        status = try_keys(arena, text_of(arena, "%s, dtype: %s", keys, dtypes[i]), messages, count,
                          out, &is_gapless, err);
        if (status == MC_OK && is_gapless && out->vlen > 1)
            status = try_keys(arena, mc_yaml_with_key(arena, out->keys, "vlen", mc_int(out->vlen)),
                              messages, count, out, &is_gapless, err);
        if (status == MC_OK && is_gapless && out->vlen)
            break;
    }
    return status;
}

mc_status mc_stream_guess_keys(mc_arena *arena, mc_msg *messages, size_t count,
                               mc_stream_guess *out, mc_error *err) {
    mc_format_guess_result guess = mc_format_guess(arena, messages);
    for (size_t i = 1; i < count && guess.choices.size == 0; i++)
        guess.choices = mc_format_guess(arena, &messages[i]).choices;
    *out = (mc_stream_guess){.choices = guess.choices};
    const char *keys = text_of(arena, "format: %s", guess.format->name);
    keys = with_largest_choice(arena, keys, guess.choices);
    bool is_gapless;
    mc_status status = mc_config_key_named(guess.format->input_keys, "dtype")
                           ? try_dtypes(arena, guess.format, keys, messages, count, out, err)
                           : try_keys(arena, keys, messages, count, out, &is_gapless, err);
    if (status) {
        out->note =
            text_of(arena, "it looks like format %s, but: %s", guess.format->name, err->text);
        MC_TRY(try_keys(arena, "format: frames", messages, count, out, &is_gapless, err));
    }
    return mc_arena_check(arena, err);
}
