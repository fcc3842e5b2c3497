#include "codec/files/growing/recording.h"

#include "codec/files/file_format.h"

#include <msgpack.h>
#include <time.h>

#define VERSION_KEY "meshcast_recording"

enum { MOST_HEADER_BYTES = 64 << 10, STAGE_BYTES = 16 << 10 };

/* ---- Writing ---- */

/* Gathers a record's small parts, so that most messages take one write. */
typedef struct {
    mc_growing_file *file;
    mc_error *err;
    mc_status status;
    size_t used;
    char bytes[STAGE_BYTES];
} stage;

static void write_through(stage *to, const char *data, size_t size) {
    if (to->status == MC_OK && size)
        to->status = mc_growing_file_add(to->file, data, size, to->err);
}

static int stage_bytes(void *context, const char *data, size_t size) {
    stage *to = context;
    if (size > STAGE_BYTES - to->used) {
        write_through(to, to->bytes, to->used);
        to->used = 0;
    }
    if (size > STAGE_BYTES) {
        write_through(to, data, size);
    } else if (size) {
        memcpy(to->bytes + to->used, data, size);
        to->used += size;
    }
    return 0;
}

static mc_status end_record(stage *to) {
    write_through(to, to->bytes, to->used);
    return mc_growing_file_end_record(to->file, to->status);
}

mc_status mc_recording_create(mc_growing_file *file, const char *path, bool overwrite,
                              mc_error *err) {
    MC_TRY(mc_growing_file_create(file, path, overwrite, err));
    stage to = {.file = file, .err = err};
    msgpack_packer packer = {.data = &to, .callback = stage_bytes};
    msgpack_pack_map(&packer, 1);
    msgpack_pack_str_with_body(&packer, VERSION_KEY, strlen(VERSION_KEY));
    msgpack_pack_int(&packer, MC_RECORDING_VERSION);
    if (end_record(&to))
        mc_growing_file_remove(file);
    return to.status;
}

mc_status mc_recording_add(mc_growing_file *file, int64_t time_ns, mc_msg *frames, mc_error *err) {
    const mc_bytes *all = mc_msg_frames(frames);
    assert(frames->count > 0 && time_ns >= 0);
    bool fits = frames->count <= MC_MAX_FRAMES;
    for (uint32_t i = 0; i < frames->count; i++)
        fits &= all[i].size <= UINT32_MAX;
    if (!fits)
        return mc_fail(err, MC_TOO_LARGE,
                       "a recorded message has at most %d frames, each of less than 4 GiB",
                       MC_MAX_FRAMES);
    stage to = {.file = file, .err = err};
    msgpack_packer packer = {.data = &to, .callback = stage_bytes};
    msgpack_pack_array(&packer, 2);
    msgpack_pack_int64(&packer, time_ns);
    msgpack_pack_array(&packer, frames->count);
    for (uint32_t i = 0; i < frames->count; i++)
        msgpack_pack_bin_with_body(&packer, all[i].data, all[i].size);
    return end_record(&to);
}

int64_t mc_recording_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* ---- Reading. msgpack-c's unpacker would allocate what a size claims, and copy each frame. ----
 */

static mc_status read_header(mc_recording_reader *reader, mc_arena *arena, mc_error *err) {
    mc_bytes start;
    mc_value header, version = mc_nil();
    size_t size = 0;
    MC_TRY(mc_arena_bytes(arena, MOST_HEADER_BYTES, &start, err));
    start.size = fread(start.data, 1, start.size, reader->stream);
    if (ferror(reader->stream))
        return mc_fail_system("read", err);
    if (start.size && mc_decode_next(arena, &start, 1, &size, &header, err) == MC_OK)
        version = mc_map_get(header, VERSION_KEY);
    if (version.kind != MC_INT || version.integer < 1)
        return mc_fail(err, MC_BAD_ARGUMENT,
                       "is not a recording: it does not start with {" VERSION_KEY ": VERSION}");
    if (version.integer > MC_RECORDING_VERSION)
        return mc_fail(err, MC_UNSUPPORTED,
                       "is a recording of version %lld, and this meshcast reads only up to version "
                       "%d; use a newer one",
                       (long long)version.integer, MC_RECORDING_VERSION);
    reader->offset = (int64_t)size;
    reader->at = reader->offset;
    return fseeko(reader->stream, reader->at, SEEK_SET) == 0 ? MC_OK : mc_fail_system("read", err);
}

mc_status mc_recording_open(mc_recording_reader *reader, FILE *stream, mc_error *err) {
    *reader = (mc_recording_reader){.stream = stream};
    if (fseeko(stream, 0, SEEK_END) != 0)
        return mc_fail_system("read it as a file", err);
    reader->size = ftello(stream);
    rewind(stream);
    mc_arena *arena = mc_arena_new();
    mc_status status = arena ? read_header(reader, arena, err) : mc_fail_memory(err);
    mc_arena_destroy(&arena);
    return status;
}

/* The status with which the functions below say that the file ends inside a message. */
#define CUT_SHORT MC_NOT_FOUND

static mc_status take(mc_recording_reader *reader, void *to, size_t size, mc_error *err) {
    if ((int64_t)size <= reader->size - reader->at && fread(to, 1, size, reader->stream) == size) {
        reader->at += (int64_t)size;
        return MC_OK;
    }
    return ferror(reader->stream) ? mc_fail(err, MC_FAILED, "cannot read: %m") : CUT_SHORT;
}

/* The msgpack tags of one kind of number: a count, a size or an integer. */
typedef struct {
    const char *noun;
    uint8_t small_tag, small_count; /* these tags are the numbers from 0 */
    uint8_t wide_tags[2][4]; /* these come before 1, 2, 4 or 8 bytes. The second row may be empty */
} number_form;

static const number_form a_list = {"a list", 0x90, 16, {{0, 0xDC, 0xDD}}};
static const number_form a_frame = {"bytes", 0xA0, 32, {{0xC4, 0xC5, 0xC6}, {0xD9, 0xDA, 0xDB}}};
static const number_form a_time = {"a time", 0, 128, {{0xCC, 0xCD, 0xCE, 0xCF}, {0, 0, 0, 0xD3}}};

static mc_status fail_damaged(const mc_recording_reader *reader, const char *wanted,
                              mc_error *err) {
    return mc_fail(err, MC_BAD_ARGUMENT,
                   "is damaged: the message at byte %lld should have %s before byte %lld",
                   (long long)reader->offset, wanted, (long long)reader->at);
}

static mc_status take_number(mc_recording_reader *reader, const number_form *form, int64_t *out,
                             mc_error *err) {
    uint8_t tag, bytes[8];
    size_t width = 0;
    MC_TRY(take(reader, &tag, 1, err));
    *out = tag - form->small_tag;
    if (*out >= 0 && *out < form->small_count)
        return MC_OK;
    for (size_t i = 0; tag && i < 4; i++)
        if (tag == form->wide_tags[0][i] || tag == form->wide_tags[1][i])
            width = (size_t)1 << i;
    if (width == 0)
        return fail_damaged(reader, form->noun, err);
    MC_TRY(take(reader, bytes, width, err));
    uint64_t number = 0;
    for (size_t i = 0; i < width; i++)
        number = number << 8 | bytes[i];
    *out = (int64_t)number;
    return number > INT64_MAX ? fail_damaged(reader, form->noun, err) : MC_OK;
}

/* Without `frames` it passes over the bytes. */
static mc_status take_frame(mc_recording_reader *reader, mc_msg *frames, mc_error *err) {
    int64_t size;
    mc_bytes frame;
    MC_TRY(take_number(reader, &a_frame, &size, err));
    if (size > reader->size - reader->at)
        return CUT_SHORT;
    if (!frames) {
        reader->at += size;
        return fseeko(reader->stream, size, SEEK_CUR) == 0
                   ? MC_OK
                   : mc_fail(err, MC_FAILED, "cannot read: %m");
    }
    if (!mc_bytes_alloc((size_t)size, &frame))
        return mc_fail_memory(err);
    MC_TRY(mc_msg_add(frames, frame, err));
    return take(reader, frame.data, frame.size, err);
}

static mc_status take_message(mc_recording_reader *reader, int64_t *time_ns, mc_msg *frames,
                              mc_error *err) {
    int64_t count;
    MC_TRY(take_number(reader, &a_list, &count, err));
    if (count != 2)
        return fail_damaged(reader, "a list of two items", err);
    MC_TRY(take_number(reader, &a_time, time_ns, err));
    MC_TRY(take_number(reader, &a_list, &count, err));
    if (count == 0 || count > MC_MAX_FRAMES)
        return fail_damaged(reader, "from 1 to 65536 frames", err);
    for (int64_t i = 0; i < count; i++)
        MC_TRY(take_frame(reader, frames, err));
    return MC_OK;
}

mc_status mc_recording_next(mc_recording_reader *reader, int64_t *time_ns, mc_msg *frames,
                            mc_error *err) {
    assert(frames->count == 0);
    mc_status status = take_message(reader, time_ns, frames, err);
    if (status == MC_OK) {
        reader->offset = reader->at;
        return MC_OK;
    }
    mc_msg_clear(frames);
    reader->at = reader->size;
    return status == CUT_SHORT ? MC_OK : status;
}

/* ---- Going on with an earlier one ---- */

static mc_status find_end(mc_recording_reader *reader, FILE *stream, mc_error *err) {
    mc_status status;
    MC_TRY(mc_recording_open(reader, stream, err));
    while ((status = take_message(reader, &(int64_t){0}, NULL, err)) == MC_OK)
        reader->offset = reader->at;
    return status == CUT_SHORT ? MC_OK : status;
}

mc_status mc_recording_reopen(mc_growing_file *file, const char *path, mc_error *err) {
    FILE *stream;
    mc_recording_reader reader;
    MC_TRY(mc_growing_file_open(file, path, &stream, err));
    mc_status status = mc_file_prefix_error(find_end(&reader, stream, err), path, err);
    fclose(stream);
    if (status == MC_OK)
        status = mc_growing_file_cut(file, reader.offset, err);
    if (status)
        mc_growing_file_close(file);
    return status;
}
