/* A recording's bytes. Each message that is read must be what msgpack-c finds at that place. */
#include "codec/files/growing/recording.h"
#include "tests/fuzz/fuzz.h"

#include <msgpack.h>
#include <unistd.h>

enum { SEEDS = 40 };

long fuzz_accepted;

static void check_message(const uint8_t *data, size_t size, int64_t time_ns, mc_msg *frames) {
    msgpack_unpacked record;
    size_t used = 0;
    msgpack_unpacked_init(&record);
    require(msgpack_unpack_next(&record, (const char *)data, size, &used) > 0 && used == size,
            "the message is not one msgpack value");
    const msgpack_object *items = record.data.via.array.ptr;
    assert_int_equal(items[0].via.u64, time_ns);
    assert_int_equal(items[1].via.array.size, frames->count);
    for (uint32_t i = 0; i < frames->count; i++) {
        msgpack_object_bin frame = items[1].via.array.ptr[i].via.bin;
        mc_bytes wanted = {.data = (uint8_t *)frame.ptr, .size = frame.size};
        require(mc_bytes_equal(mc_msg_frames(frames)[i], wanted), "frame %u differs", i);
    }
    msgpack_unpacked_destroy(&record);
}

static mc_status read_all(const uint8_t *data, FILE *stream) {
    mc_recording_reader reader;
    MC_TRY(mc_recording_open(&reader, stream, &err));
    for (;;) {
        int64_t time_ns, start = reader.offset;
        mc_msg frames = {0};
        MC_TRY(mc_recording_next(&reader, &time_ns, &frames, &err));
        require(reader.offset <= reader.size, "it has read past the end");
        if (frames.count == 0)
            return MC_OK;
        check_message(data + start, (size_t)(reader.offset - start), time_ns, &frames);
        mc_msg_clear(&frames);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    renew_arena();
    FILE *stream = size ? fmemopen((void *)data, size, "r") : NULL;
    if (!stream)
        return 0;
    if (read_all(data, stream))
        check_error_text(err.text);
    else
        fuzz_accepted++;
    fclose(stream);
    return 0;
}

static void add_random_message(mc_growing_file *file) {
    static const uint8_t bytes[300] = {0x92, 1, 0x91, 0xC4, 0xC6, 0xFF};
    mc_msg frames = {0};
    for (int64_t left = mc_sample_int(dice, 1, mc_sample_chance(dice, 20) ? 20 : 3); left; left--) {
        int64_t size = mc_sample_int(dice, 0, mc_sample_chance(dice, 10) ? 300 : 8);
        assert_ok(mc_msg_add(&frames, (mc_bytes){NULL, (uint8_t *)bytes, (size_t)size}, &err));
    }
    assert_ok(mc_recording_add(file, INT64_MAX >> mc_sample_int(dice, 0, 63), &frames, &err));
    mc_msg_clear(&frames);
}

void fuzz_seeds(fuzz_emit emit) {
    char path[] = "/tmp/meshcast-recording-XXXXXX";
    require(close(mkstemp(path)) == 0, "cannot make a file");
    for (int i = 0; i < SEEDS; i++) {
        mc_growing_file file = {0};
        assert_ok(mc_recording_create(&file, path, true, &err));
        for (int messages = 0; messages < i % 5; messages++)
            add_random_message(&file);
        emit_files(emit, path);
        mc_growing_file_remove(&file);
    }
}
