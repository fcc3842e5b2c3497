/* A recording of a stream (.mcrec) is a sequence of msgpack values: {meshcast_recording: 1}, and
 * then [time_ns, [frame, ...]] for each message. It has no index and no trailer, so one that was
 * cut short is whole up to its last whole message. */
#ifndef MC_CODEC_FILES_GROWING_RECORDING_H
#define MC_CODEC_FILES_GROWING_RECORDING_H

#include "codec/files/growing/growing_file.h"
#include "codec/msgpack/message.h"

#include <stdio.h>

#define MC_RECORDING_VERSION 1

/* mc_growing_file_create, and the header. After a failure there is no file. */
mc_status mc_recording_create(mc_growing_file *file, const char *path, bool overwrite,
                              mc_error *err);

/* Opens a recording that is there, to go on after its last whole message. */
mc_status mc_recording_reopen(mc_growing_file *file, const char *path, mc_error *err);

/* After a failure the file is as it was. */
mc_status mc_recording_add(mc_growing_file *file, int64_t time_ns, mc_msg *frames, mc_error *err);

/* A message's time: nanoseconds since 1970. */
int64_t mc_recording_now_ns(void);

typedef struct {
    FILE *stream;
    int64_t size;
    int64_t
        offset; /* the end of the last whole message. At the end, less than `size` if it is cut */
    int64_t at;
} mc_recording_reader;

/* Reads the header from a seekable stream, which the caller closes later. */
mc_status mc_recording_open(mc_recording_reader *reader, FILE *stream, mc_error *err);

/* Fills `frames`, which starts empty, and stays so at the end and after a failure. No more is
 * allocated for a frame than the file has left. */
mc_status mc_recording_next(mc_recording_reader *reader, int64_t *time_ns, mc_msg *frames,
                            mc_error *err);

#endif
