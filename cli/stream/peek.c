#include "cli/stream/stream.h"

#include "cli/output/figures.h"
#include "cli/output/show.h"
#include "cli/output/table.h"
#include "cli/stream/guess.h"
#include "codec/base/text.h"
#include "codec/msgpack/packed.h"

static const char help[] =
    "usage: meshcast peek ENDPOINT --socket KIND [OPTIONS]\n\n"
    "Shows what a stream's messages hold, and its rate, and prints a `from:` line that reads it.\n"
    "Unless the socket is sub, no other consumer gets the messages that it takes.\n\n"
    "  --count N           take N messages (default: those of one second)\n"
    "  --timeout-ms N      how long to wait for a message (default 10000)\n" MC_SOURCE_HELP;

enum {
    WATCH_MS = 1000,
    MOST_KEPT = 8,
    MOST_KEPT_BYTES = 256 << 20,
    SHOWN_FRAMES = 24,
    SHOWN_ROWS = 64,
    SHOWN_TEXT = 160,
    SHOWN_BYTES = 16,
    MOST_DECODED_BYTES = 1 << 20
};

typedef struct {
    int64_t wanted; /* or 0 for those of WATCH_MS */
    int32_t timeout_ms;

    mc_msg kept[MOST_KEPT];
    size_t kept_count;
    mc_stream_progress seen;
    int64_t first_us, last_us, first_bytes;
} sample;

/* ---- Watching ---- */

static void note_message(sample *self, mc_msg *frames) {
    self->last_us = zclock_usecs();
    if (self->seen.messages == 0) {
        self->first_us = self->last_us;
        self->first_bytes = (int64_t)mc_msg_bytes(frames);
    }
    bool is_kept = self->kept_count < MOST_KEPT && self->seen.bytes < MOST_KEPT_BYTES;
    self->seen.messages++;
    self->seen.bytes += (int64_t)mc_msg_bytes(frames);
    if (is_kept)
        self->kept[self->kept_count++] = mc_msg_take(frames);
    mc_msg_clear(frames);
}

static mc_status fail_silent(const sample *self, const mc_stream_source *source, mc_error *err) {
    const mc_pipeline_endpoint *endpoint = source->input.socket.endpoints;
    const char *cause =
        endpoint->had_peer ? "a peer has connected, and sent nothing" : "no peer has connected";
    return mc_fail(err, MC_TIMEOUT, "no message came from %s in %d ms: %s", endpoint->name,
                   self->timeout_ms, endpoint->problem ? endpoint->problem : cause);
}

/* Once a message has come, Ctrl-C and silence only end the watch. */
static mc_status watch(sample *self, mc_stream_source *source, mc_error *err) {
    int64_t until_ms = zclock_mono() + self->timeout_ms;
    while (zclock_mono() < until_ms && (!self->wanted || self->seen.messages < self->wanted)) {
        mc_msg frames = {0};
        int64_t draw_at_ms = mc_stream_progress_draw(&self->seen);
        mc_status status = mc_stream_source_next(
            source, draw_at_ms < until_ms ? draw_at_ms : until_ms, &frames, err);
        if (status == MC_CANCELLED && self->kept_count)
            break;
        MC_TRY(status);
        if (frames.count == 0)
            continue;
        note_message(self, &frames);
        until_ms = self->wanted ? self->last_us / 1000 + self->timeout_ms
                                : self->first_us / 1000 + WATCH_MS;
    }
    return self->kept_count ? MC_OK : fail_silent(self, source, err);
}

/* ---- Showing ---- */

static void show_cut(const char *head, const char *text) {
    mc_show_line("%s%.*s%s", head, SHOWN_TEXT, text, strlen(text) > SHOWN_TEXT ? "..." : "");
}

static bool is_text(mc_bytes frame) {
    for (size_t i = 0; i < frame.size; i++)
        if (frame.data[i] < ' ' && frame.data[i] != '\n' && frame.data[i] != '\t')
            return false;
    return mc_text_is_utf8((const char *)frame.data, frame.size);
}

/* A map may name the frames that follow it, so it is given `count` of them. */
static void show_frame(mc_arena *arena, uint32_t index, const mc_bytes *frame, uint32_t count) {
    char head[64], hex[3 * SHOWN_BYTES + 1] = "";
    bool is_small = frame->size <= MOST_DECODED_BYTES;
    mc_value map = mc_nil();
    snprintf(head, sizeof head, "  frame %-2u %10zu bytes  ", index, frame->size);
    if (is_small && mc_starts_with_map(*frame))
        mc_decode(arena, frame, count, &map, &(mc_error){0}); /* it gives what it can */
    if (map.kind == MC_MAP) {
        show_cut(head, mc_show_text(arena, map));
    } else if (is_small && is_text(*frame)) {
        const char *text = mc_arena_text(arena, (const char *)frame->data, frame->size);
        show_cut(head, text ? text : "");
    } else {
        for (size_t i = 0; i < frame->size && i < SHOWN_BYTES; i++)
            snprintf(hex + 3 * i, sizeof hex - 3 * i, "%02x ", frame->data[i]);
        mc_show_line("%s%s%s", head, hex, frame->size > SHOWN_BYTES ? "..." : "");
    }
}

static void show_frames(mc_arena *arena, size_t number, mc_msg *message) {
    printf("message %zu\n", number + 1);
    for (uint32_t i = 0; i < message->count && i < SHOWN_FRAMES; i++)
        show_frame(arena, i, mc_msg_frames(message) + i, message->count - i);
    if (message->count > SHOWN_FRAMES)
        printf("  and %u more frames\n", message->count - SHOWN_FRAMES);
}

static void show_choices(mc_arena *arena, mc_value choices) {
    mc_table table = {.arena = arena,
                      .rows = choices.size < SHOWN_ROWS ? choices.size : SHOWN_ROWS};
    if (table.rows == 0)
        return;
    for (uint32_t row = 0; row < table.rows; row++)
        for (uint32_t i = 0; i < choices.items[row].size; i++) {
            mc_pair field = choices.items[row].pairs[i];
            mc_table_set(&table, mc_table_column(&table, 0, field.key.bytes), row, field.value);
        }
    puts("");
    mc_table_print(&table);
    if (choices.size > table.rows)
        printf("and %u more\n", choices.size - table.rows);
}

static void show_reading(mc_arena *arena, const mc_stream_guess *guess) {
    mc_value meta = guess->meta;
    show_cut("x: ", guess->x.bytes);
    for (uint32_t i = 0; i < meta.size && i < SHOWN_ROWS; i++) {
        char head[SHOWN_TEXT];
        snprintf(head, sizeof head, "meta.%.100s: ", mc_show_text(arena, meta.pairs[i].key));
        show_cut(head, mc_show_text(arena, meta.pairs[i].value));
    }
    if (meta.size > SHOWN_ROWS)
        printf("and %u more keys\n", meta.size - SHOWN_ROWS);
}

static void show_rate(const sample *self) {
    double seconds = (double)(self->last_us - self->first_us) / 1e6;
    if (seconds <= 0) {
        puts("rate: unknown, as only one message came");
        return;
    }
    printf("rate: %.1f messages/s, %sB/s, over %lld messages\n",
           (double)(self->seen.messages - 1) / seconds,
           mc_show_amount((double)(self->seen.bytes - self->first_bytes) / seconds, 1000, 4).text,
           (long long)self->seen.messages);
}

static void show_from(mc_arena *arena, const mc_stream_options *stream, const char *format_keys) {
    const char *keys = mc_yaml_with_key(arena, stream->kind, stream->binds ? "bind" : "connect",
                                        mc_str(stream->endpoint));
    const char *key_path = stream->peer.broker_key_path;
    if (mc_keys_given(&stream->socket.keys) && !stream->binds)
        keys = mc_yaml_with_key(arena, keys, "server_key",
                                mc_str(key_path ? key_path : getenv(MC_BROKER_KEY_VARIABLE)));
    keys = mc_yaml_with_key(arena, keys, "subscribe", mc_str(stream->topic));
    keys = mc_yaml_with_key(arena, keys, "request", mc_str(stream->request));
    keys = mc_yaml_with_key(arena, keys, "reply", mc_str(stream->reply));
    mc_show_line("from: {socket: %s, %s}", keys, format_keys);
}

static mc_status show(mc_arena *arena, sample *self, const mc_stream_options *stream,
                      mc_error *err) {
    mc_stream_guess guess;
    MC_TRY(mc_stream_guess_keys(arena, self->kept, self->kept_count, &guess, err));
    show_frames(arena, guess.shown, &self->kept[guess.shown]);
    show_choices(arena, guess.choices);
    puts("");
    show_reading(arena, &guess);
    show_rate(self);
    puts("");
    if (guess.note)
        mc_show_line("# %s", guess.note);
    show_from(arena, stream, guess.keys);
    return mc_arena_check(arena, err);
}

static mc_status peek(sample *self, mc_stream_options *stream, mc_error *err) {
    mc_stream_source source = {0};
    mc_status status = mc_stream_source_open(&source, stream, err);
    if (status == MC_OK)
        status = watch(self, &source, err);
    mc_stream_progress_erase();
    mc_stream_source_close(&source);
    MC_TRY(status);
    mc_arena *arena = mc_arena_new();
    status = arena ? show(arena, self, stream, err) : mc_fail_memory(err);
    mc_arena_destroy(&arena);
    return status;
}

int mc_peek_main(int argc, char **argv) {
    static const struct option options[] = {{"count", 1, NULL, 'n'},
                                            {"timeout-ms", 1, NULL, 't'},
                                            MC_SOURCE_OPTIONS,
                                            {"help", 0, NULL, 'h'},
                                            {0}};
    mc_stream_options stream = {0};
    sample self = {.timeout_ms = 10000};
    for (int option; (option = mc_stream_option(argc, argv, options, help, &stream)) != -1;) {
        if (option == 'n')
            self.wanted = mc_cli_integer("--count", 1, INT32_MAX);
        if (option == 't')
            self.timeout_ms = mc_cli_duration_ms("--timeout-ms", 1, INT32_MAX);
    }
    mc_error err;
    if (optind + 1 != argc)
        return mc_cli_usage("give one ENDPOINT");
    if (mc_stream_resolve(&stream, argv[optind], true, &err))
        return mc_cli_fail(&err, MC_EXIT_USAGE);
    mc_status status = peek(&self, &stream, &err);
    for (size_t i = 0; i < self.kept_count; i++)
        mc_msg_clear(&self.kept[i]);
    return status ? mc_cli_fail(&err, MC_EXIT_FAILED) : 0;
}
