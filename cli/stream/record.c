#include "cli/stream/stream.h"

#include "codec/files/growing/recording.h"

static const char help[] =
    "usage: meshcast record ENDPOINT --socket KIND -o FILE.mcrec [OPTIONS]\n\n"
    "Stores a stream's messages as they come, with their times, until Ctrl-C.\n\n"
    "  -o, --output FILE   the recording\n"
    "  --count N           stop after N messages\n"
    "  --overwrite         replace the file if it exists\n" MC_SOURCE_HELP;

typedef struct {
    const char *path;
    int64_t count;
    bool overwrite;

    mc_stream_source source;
    mc_growing_file file;
    mc_stream_progress progress;
} recorder;

/* Clears the frames. */
static mc_status store(recorder *self, mc_msg *frames, mc_error *err) {
    mc_status status = mc_recording_add(&self->file, mc_recording_now_ns(), frames, err);
    if (status == MC_OK) {
        self->progress.messages++;
        self->progress.bytes += (int64_t)mc_msg_bytes(frames);
    }
    mc_msg_clear(frames);
    return status;
}

/* What libzmq has already taken from the producer would otherwise be lost. */
static mc_status store_arrived(recorder *self, mc_error *err) {
    int64_t most = self->progress.messages + self->source.config.from.read_ahead;
    mc_msg frames = {0};
    while (self->progress.messages < most && self->progress.messages < self->count &&
           mc_pipeline_input_receive(&self->source.input, &frames) && frames.count)
        MC_TRY(store(self, &frames, err));
    return MC_OK;
}

static mc_status store_all(recorder *self, mc_error *err) {
    while (self->progress.messages < self->count) {
        mc_msg frames = {0};
        mc_status status = mc_stream_source_next(
            &self->source, mc_stream_progress_draw(&self->progress), &frames, err);
        if (status == MC_CANCELLED)
            return store_arrived(self, err);
        MC_TRY(status);
        if (frames.count)
            MC_TRY(store(self, &frames, err));
    }
    return MC_OK;
}

static mc_status record(recorder *self, mc_stream_options *stream, mc_error *err) {
    MC_TRY(mc_stream_source_open(&self->source, stream, err));
    MC_TRY(mc_recording_create(&self->file, self->path, self->overwrite, err));
    mc_status status = store_all(self, err);
    mc_stream_progress_end(&self->progress, "recorded");
    return status;
}

int mc_record_main(int argc, char **argv) {
    static const struct option options[] = {{"output", 1, NULL, 'o'},    {"count", 1, NULL, 'n'},
                                            {"overwrite", 0, NULL, 'w'}, MC_SOURCE_OPTIONS,
                                            {"help", 0, NULL, 'h'},      {0}};
    mc_stream_options stream = {0};
    recorder self = {.count = INT64_MAX};
    for (int option; (option = mc_stream_option(argc, argv, options, help, &stream)) != -1;) {
        self.overwrite |= option == 'w';
        if (option == 'o')
            self.path = optarg;
        if (option == 'n')
            self.count = mc_cli_integer("--count", 1, INT32_MAX);
    }
    mc_error err;
    if (optind + 1 != argc)
        return mc_cli_usage("give one ENDPOINT");
    if (!self.path)
        return mc_cli_usage("-o FILE.mcrec is missing");
    if (mc_stream_resolve(&stream, argv[optind], true, &err))
        return mc_cli_fail(&err, MC_EXIT_USAGE);
    if (!self.overwrite && mc_growing_file_check_absent(self.path, &err))
        return mc_cli_usage("%s exists; give --overwrite to replace it", self.path);
    mc_status status = record(&self, &stream, &err);
    mc_growing_file_close(&self.file);
    mc_stream_source_close(&self.source);
    return status ? mc_cli_fail(&err, MC_EXIT_FAILED) : 0;
}
