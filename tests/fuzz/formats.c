/* Messages for the stream formats. A byte picks the input. Then each frame is two bytes and its
 * data: its size, with the top bit set if it ends a message. FUZZ_FORMAT keeps to one format. */
#include "broker/config/pipeline.h"
#include "broker/pipeline/formats/format.h"
#include "codec/compression/decompress.h"
#include "tests/fuzz/fuzz.h"

enum { LAST_FRAME = 0x8000, MESSAGE_BYTES = 1 << 16 };

/* Each is a pipeline of CONFIG. */
typedef enum { KARABO, DECTRIS, BSREAD, TAGS, TAG_BLOCKS, RAW_BLOCKS, PYZMQ, FRAMES, INPUTS } input;

#define PIPELINE(name, from, to)                                                                   \
    "  " name ": {from: {socket: pull, connect: a:1, format: " from "},"                           \
    " to: {socket: push, connect: a:1, format: " to "}}\n"

/* clang-format off */
static const char CONFIG[] = "meshes: {main: {shape: w=1, devices: cpu}}\npipelines:\n"
    PIPELINE("a", "karabo, pick: x", "karabo")
    PIPELINE("b", "dectris", "meshcast")
    PIPELINE("c", "bsread", "meshcast")
    PIPELINE("d", "gnuradio, dtype: int16", "gnuradio")
    PIPELINE("e", "gnuradio, dtype: int8, vlen: 2, block: 6, overlap: 4, tail: pad", "gnuradio")
    PIPELINE("f", "raw, dtype: int16, shape: [-1, 2], block: 8, overlap: 2", "raw")
    PIPELINE("g", "pyzmq", "pyzmq")
    PIPELINE("h", "frames", "frames");
/* clang-format on */

long fuzz_accepted;

static const mc_pipeline_config *pipeline_of(input which) {
    static mc_config *config;
    if (!config)
        assert_ok(mc_config_parse("fuzz.yaml", CONFIG, strlen(CONFIG), &(mc_config_checks){0},
                                  &config, &err));
    return &config->pipelines[which];
}

/* What the broker has let through, a worker may refuse, but it must ask for no more memory. */
static void check_compressed(const mc_stream_message *message) {
    static const char *const codecs[] = {"bslz4", "lz4", "none", NULL};
    int64_t shape[MC_TENSOR_DIMS];
    int32_t ndim;
    int codec;
    mc_dtype dtype;
    mc_tensor layout;
    mc_value args = message->decompress;
    assert_ok(mc_as_choice(mc_map_get(args, "codec"), "codec", codecs, &codec, &err));
    assert_ok(mc_as_dtype(mc_map_get(args, "dtype"), "dtype", &dtype, &err));
    assert_ok(mc_as_ints(mc_map_get(args, "shape"), "shape", MC_TENSOR_DIMS, shape, &ndim, &err));
    assert_ok(mc_tensor_init(&layout, dtype, ndim, shape, &err));
    assert_in_range(layout.data.size, 0, MESSAGE_BYTES);
    mc_compressed compressed = {.compression = (mc_compression)codec,
                                .data = message->x.tensor->data.data,
                                .size = message->x.tensor->data.size,
                                .array_bytes = layout.data.size,
                                .element_bytes = mc_dtype_bytes(dtype)};
    assert_ok(mc_compressed_check(&compressed, &err));
}

/* What an output has written, an input of its format reads as the same `x`. */
static void check_written(const mc_pipeline_config *pipeline, const mc_stream_message *message) {
    mc_stream_message again = {0};
    mc_format_reader reader;
    const mc_socket_config *to = &pipeline->to[0].socket;
    bool is_mirror = to->format == pipeline->from.socket.format && !to->format->read_kept;
    if (mc_format_write(to, arena, message->x, message->meta, &again.frames, &err)) {
        check_error_text(err.text);
    } else if (is_mirror) {
        assert_ok(mc_format_reader_open(&reader, &pipeline->from.socket, SIZE_MAX, &err));
        if (mc_format_read(&reader, arena, &again, &err) == MC_OK)
            assert_true(mc_value_equal(again.x, message->x));
        mc_format_reader_close(&reader);
    }
    mc_msg_clear(&again.topic);
    mc_msg_clear(&again.frames);
}

/* Encoding reads every byte that the values point to. False if the message is empty. */
static bool check_and_clear(const mc_pipeline_config *pipeline, mc_status status,
                            mc_stream_message *message) {
    bool has_frames = message->frames.count > 0;
    mc_msg packed = {0};
    if (status)
        check_error_text(err.text);
    require(has_frames || status == MC_OK, "a failure has no frames for `errors`");
    if (has_frames) {
        assert_true(message->meta.kind == MC_NIL || message->meta.kind == MC_MAP);
        mc_value both = MC_MAP_OF(mc_entry("x", status ? mc_nil() : message->x),
                                  mc_entry("meta", message->meta));
        if (mc_encode(both, MC_FRAMES_NEVER, &packed, &err))
            require(strstr(err.text, "nest"), "it cannot be passed on: %s", err.text);
    }
    if (has_frames && status == MC_OK) {
        fuzz_accepted++;
        assert_true(message->is_meta_alone == (message->x.kind == MC_NIL));
        if (message->decompress.kind)
            check_compressed(message);
        check_written(pipeline, message);
    }
    mc_msg_clear(&packed);
    mc_msg_clear(&message->topic);
    mc_msg_clear(&message->frames);
    *message = (mc_stream_message){0};
    return has_frames;
}

static void check_kept(const mc_pipeline_config *pipeline, mc_format_reader *reader, bool ending) {
    mc_stream_message message = {0};
    while (check_and_clear(pipeline, mc_format_read_kept(reader, ending, arena, &message, &err),
                           &message)) {
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0)
        return 0;
    const mc_pipeline_config *pipeline = pipeline_of((input)(data[0] % INPUTS));
    const char *only = getenv("FUZZ_FORMAT");
    if (only && strcmp(only, pipeline->from.socket.format->name) != 0)
        return 0;
    renew_arena();
    mc_format_reader reader;
    mc_stream_message message = {0};
    assert_ok(mc_format_reader_open(&reader, &pipeline->from.socket, MESSAGE_BYTES, &err));
    for (size_t at = 1; at + 2 <= size;) {
        size_t head = (size_t)data[at] << 8 | data[at + 1], left = size - at - 2;
        size_t bytes = head % LAST_FRAME < left ? head % LAST_FRAME : left;
        mc_bytes frame;
        require(mc_bytes_copy(data + at + 2, bytes, &frame), "out of memory");
        assert_ok(mc_msg_add(&message.frames, frame, &err));
        at += 2 + bytes;
        if (head < LAST_FRAME && at + 2 <= size)
            continue;
        assert_non_null(mc_format_guess(arena, &message.frames).format);
        check_and_clear(pipeline, mc_format_read(&reader, arena, &message, &err), &message);
        check_kept(pipeline, &reader, false);
    }
    check_kept(pipeline, &reader, true);
    mc_format_reader_close(&reader);
    return 0;
}

/* ---- Seeds ---- */

#define BYTES(literal) ((mc_bytes){.data = (uint8_t *)(literal), .size = sizeof(literal) - 1})

static mc_bytes as_msgpack(const char *text) {
    size_t count;
    return *encoded(json("%s", text), MC_FRAMES_NEVER, &count);
}

/* The message twice. It must be guessed right, with choices that fit that pattern. */
static void emit_message(fuzz_emit emit, input which, const char *choices, mc_bytes *frames,
                         uint32_t count) {
    uint8_t seed[4096] = {(uint8_t)which}, *to = seed + 1;
    for (uint32_t i = 0; i < 2 * count; i++) {
        mc_bytes frame = frames[i % count];
        size_t head = frame.size + (i % count == count - 1 ? LAST_FRAME : 0);
        *to++ = (uint8_t)(head >> 8);
        *to++ = (uint8_t)head;
        to = mempcpy(to, frame.data, frame.size);
    }
    emit(seed, (size_t)(to - seed));
    mc_format_guess_result guess =
        mc_format_guess(arena, &(mc_msg){.count = count, .many = frames});
    assert_string_equal(guess.format->name, pipeline_of(which)->from.socket.format->name);
    if (choices)
        expect(guess.choices, "%s", choices);
}

#define EMIT(which, choices, ...)                                                                  \
    emit_message(emit, which, choices, (mc_bytes[]){__VA_ARGS__},                                  \
                 sizeof((mc_bytes[]){__VA_ARGS__}) / sizeof(mc_bytes))

/* Eight uint16, and one. */
#define BSLZ4 "\0\0\0\0\0\0\0\x10\0\0\0\x10\0\0\0\x12\xf0\x01zyxwvutsrqponmlk"
#define BSLZ4_SCALAR "\0\0\0\0\0\0\0\x02\0\0\x20\0zy"

static void emit_karabo(fuzz_emit emit) {
    const char *choices = "[{'source': 's', 'pick': 'x', 'dtype': 'uint16', 'shape': [2]}]";
    EMIT(KARABO, choices, BYTES("topic"),
         as_msgpack("{'source': 's', 'content': 'msgpack', "
                    "'metadata': {'timestamp.tid': 5, 'timestamp': 0.5}}"),
         as_msgpack("{'a': [1, 'b']}"),
         as_msgpack("{'source': 's', 'content': 'array', 'path': 'x', 'dtype': 'uint16', "
                    "'shape': [2]}"),
         BYTES("wxyz"));
    EMIT(KARABO, choices,
         as_msgpack("{'s': {'metadata': {'timestamp.tid': 5}, "
                    "'n': {'nd': false, 'type': '<i2', 'data': '0x0100'}, "
                    "'x': {'nd': true, 'type': '<u2', 'shape': [2], 'data': '0x01020304'}}}"));
}

static void emit_dectris(fuzz_emit emit) {
    mc_bytes table = BYTES("{\"shape\":[1,1],\"type\":\"uint32\"}");
    EMIT(DECTRIS, NULL, BYTES("{\"htype\":\"dheader-1.0\",\"series\":1,\"header_detail\":\"all\"}"),
         BYTES("{\"n\":1}"), table, BYTES("wxyz"), table, BYTES("wxyz"), table, BYTES("wxyz"),
         BYTES("appendix"));
    EMIT(DECTRIS, NULL, BYTES("{\"htype\":\"dimage-1.0\",\"series\":1,\"frame\":0}"),
         BYTES("{\"shape\":[4,2],\"type\":\"uint16\",\"encoding\":\"bs16-lz4<\",\"size\":34}"),
         BYTES(BSLZ4), BYTES("{\"real_time\":1}"), BYTES("{\"htype\":\"dseries_end-1.0\"}"));
    EMIT(DECTRIS, "[{'pick': 't', 'dtype': 'uint16', 'shape': [2, 4]}]",
         BYTES("\xd9\xd9\xf7\xbf\x64type\x65start\x61m\xd8\x28\x82\x81\x02\xd8\x40\x42yz"
               "\x61u\x9f\xf9\x3c\0\x38\x63\xf6\xf5\xc0\x61t\xff\xff"),
         BYTES("\xd9\xd9\xf7\xa2\x64type\x65image\x64\x64\x61ta\xa1\x61t\xd8\x28\x82\x82\x02\x04"
               "\xd8\x45\xd9\xdc\xb4\x83\x65\x62slz4\x02\x58\x22" BSLZ4));
}

static void emit_bsread(fuzz_emit emit) {
    mc_bytes time = BYTES("0123456789abcdef");
    EMIT(BSREAD, "[{'pick': 'a', 'shape': [2, 4]}, {'pick': 'n', 'shape': [1]}]",
         BYTES("{\"htype\":\"bsr_m-1.1\",\"pulse_id\":1}"),
         BYTES("{\"htype\":\"bsr_d-1.1\",\"channels\":["
               "{\"name\":\"a\",\"type\":\"uint16\",\"shape\":[4,2],\"encoding\":\"big\","
               "\"compression\":\"bitshuffle_lz4\"},"
               "{\"name\":\"n\",\"type\":\"int16\",\"compression\":\"bitshuffle_lz4\"},"
               "{\"name\":\"s\",\"type\":\"string\",\"compression\":\"lz4\"}]}"),
         BYTES(BSLZ4), time, BYTES(BSLZ4_SCALAR), time, BYTES("\x02\0\0\0\x20zy"), time);
    EMIT(BSREAD, "[{'pick': 'a', 'dtype': 'float64'}]",
         BYTES("{\"htype\":\"bsr_m-1.1\",\"dh_compression\":\"lz4\"}"),
         BYTES("\0\0\0\x2f\xf0\x20{\"htype\":\"bsr_d-1.1\",\"channels\":[{\"name\":\"a\"}]}"),
         BYTES("12345678"), time);
}

void fuzz_seeds(fuzz_emit emit) {
    mc_bytes tagged = BYTES("\xf0\x5f\x01\x09\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0"
                            "\x0a\0\0\0\0\0\0\0\x02\0\x01k\x09\x07\x02\0\x01k\x03\0\0\0\x05\x06\x01"
                            "\x0c\0\0\0\0\0\0\0\x07\0\x06\x0a\x0a\0\0\0\x01\x01\0stuvwxyz"
                            "\x0c\0\0\0\x02\x0bstuvwxyz\x04stuvwxyz"
                            "ten samples of int16");
    emit_karabo(emit);
    emit_dectris(emit);
    emit_bsread(emit);
    EMIT(TAGS, NULL, BYTES("key"), tagged);
    EMIT(TAG_BLOCKS, NULL, tagged);
    EMIT(RAW_BLOCKS, NULL, BYTES("ten samples of int16"));
    EMIT(PYZMQ, NULL, BYTES("{\"htype\":\"array-1.0\",\"type\":\"int8\",\"shape\":[2]}"),
         BYTES("yz"));
    EMIT(FRAMES, NULL, BYTES("any"), BYTES(""), BYTES("thing"));
}
