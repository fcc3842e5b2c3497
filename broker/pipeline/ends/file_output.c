/* An output to files. A message stays in the pipeline until the writer's thread has added it to its
 * file, so a slow disk slows the input, and a message that counts as sent outlasts a kill. */
#include "broker/pipeline/ends/output.h"

#include "broker/config/path_template.h"
#include "broker/core/core.h"
#include "broker/pipeline/ends/files/file_writer.h"
#include "broker/pipeline/ends/peers.h"

typedef struct {
    mc_pipeline_output base;
    mc_file_writer *writer;
    mc_bytes writing; /* the first frame of the message that the writer has, which identifies it */
    int64_t now_ms, message_ms;
    mc_error last_error;
    bool is_failing;
    char path[];
} file_output;

static bool is_npy(const mc_output_port *port) {
    return ((const mc_pipeline_output *)port)->config->file.kind == MC_FILE_NPY;
}

static bool takes_bare(const mc_output_port *port) {
    return !is_npy(port) && mc_output_takes_bare(port);
}

static mc_status add_name(file_output *output, mc_value meta, mc_msg *out, mc_error *err) {
    char name[PATH_MAX];
    mc_bytes frame;
    if (mc_path_template_fill(output->base.config->file.path, meta, name, err)) {
        mc_error_prefix(err, "file %s", output->base.config->file.path);
        output->last_error = *err;
        return err->code;
    }
    return mc_bytes_copy(name, strlen(name) + 1, &frame) ? mc_msg_add(out, frame, err)
                                                         : mc_fail_memory(err);
}

static mc_status write_message(mc_output_port *port, mc_arena *arena, mc_stream_message *message,
                               mc_msg *out, mc_error *err) {
    MC_TRY(add_name((file_output *)port, message->meta, out, err));
    if (is_npy(port))
        return mc_meshcast_format.write(NULL, arena, message->x, message->meta, out, err);
    return mc_output_write(port, arena, message, out, err);
}

static mc_status write_failure(mc_output_port *port, mc_stream_message *message,
                               const mc_error *failure, const char *detail, mc_msg *out,
                               mc_error *err) {
    MC_TRY(add_name((file_output *)port, message->meta, out, err));
    return mc_output_write_failure(port, message, failure, detail, out, err);
}

static mc_existing_file existing_of(const file_output *output) {
    const mc_file_config *config = &output->base.config->file;
    if (config->append)
        return MC_EXISTING_APPEND;
    return config->overwrite ? MC_EXISTING_OVERWRITE : MC_EXISTING_KEEP;
}

static mc_offer start_writing(file_output *output, mc_msg *written, mc_error *err) {
    mc_msg copy = {0};
    if (mc_msg_share(written, &copy, err)) {
        mc_msg_clear(&copy);
        return MC_OFFER_FAILED;
    }
    output->writing = mc_bytes_ref(*mc_msg_frames(written));
    mc_file_writer_start(output->writer, &copy, existing_of(output));
    return MC_OFFER_FULL;
}

static mc_offer offer(mc_output_port *port, mc_msg *written, mc_error *err) {
    file_output *output = (file_output *)port;
    if (!mc_file_writer_is_done(output->writer, err))
        return MC_OFFER_FULL;
    bool is_outcome_its_own = output->writing.data == mc_msg_frames(written)->data;
    mc_bytes_unref(&output->writing);
    if (!is_outcome_its_own)
        return start_writing(output, written, err);
    output->is_failing = err->code != MC_OK;
    if (output->is_failing) {
        output->last_error = *err;
        return MC_OFFER_FAILED;
    }
    output->message_ms = output->now_ms;
    return MC_OFFER_SENT;
}

static size_t no_bytes(const mc_output_port *port) {
    (void)port;
    return 0;
}

static int64_t begin_turn(mc_pipeline_output *base, int64_t now_ms) {
    file_output *output = (file_output *)base;
    output->now_ms = now_ms;
    if (base->has_events)
        mc_file_writer_acknowledge(output->writer);
    return MC_NEVER;
}

static int64_t end_turn(mc_pipeline_output *base, int64_t now_ms) {
    (void)base, (void)now_ms;
    return MC_NEVER;
}

static void add_status(const mc_pipeline_output *base, mc_arena *arena, mc_value *rows) {
    const file_output *output = (const file_output *)base;
    mc_socket_row row = {.role = base->role,
                         .endpoint = base->name,
                         .problem = output->is_failing ? "the last write failed" : NULL,
                         .message_ms = output->message_ms,
                         .last_error = output->last_error.text};
    mc_list_add(rows, mc_socket_row_value(&row, arena));
}

static void destroy(mc_pipeline_output *base, int64_t until_ms) {
    file_output *output = (file_output *)base;
    while (!mc_file_writer_is_done(output->writer, &(mc_error){0}) && zclock_mono() < until_ms)
        zclock_sleep(1);
    mc_file_writer_destroy(&output->writer);
    mc_bytes_unref(&output->writing);
    free(output);
}

/* A file whose name is known now is refused now, and not at each message. */
static mc_status start_writer(file_output *output, const char *data_dir, mc_error *err) {
    const mc_file_config *config = &output->base.config->file;
    mc_file_set *set = mc_file_set_new(data_dir, config->kind);
    mc_status status = set ? MC_OK : mc_fail_memory(err);
    if (status == MC_OK && mc_path_template_is_fixed(config->path))
        status = mc_file_set_check(set, config->path, existing_of(output), err);
    if (status == MC_OK)
        status = mc_file_writer_new(&set, &output->writer, err);
    mc_file_set_destroy(&set);
    return status;
}

mc_status mc_file_output_new(const mc_pipeline_output *base, const char *data_dir,
                             mc_pipeline_output **out, mc_error *err) {
    static const mc_output_ops ops = {.takes_bare = takes_bare,
                                      .write = write_message,
                                      .write_failure = write_failure,
                                      .offer = offer,
                                      .held_bytes = no_bytes,
                                      .undelivered_bytes = no_bytes};
    static const mc_output_kind kind = {.begin_turn = begin_turn,
                                        .end_turn = end_turn,
                                        .add_status = add_status,
                                        .destroy = destroy};
    size_t path_bytes = strlen(data_dir) + strlen(base->config->file.path) + sizeof "/";
    file_output *output = calloc(1, sizeof *output + path_bytes);
    if (!output)
        return mc_fail_memory(err);
    snprintf(output->path, path_bytes, "%s/%s", data_dir, base->config->file.path);
    output->base = *base;
    output->base.port.ops = &ops;
    output->base.kind = &kind;
    output->base.name = output->path;
    if (start_writer(output, data_dir, err)) {
        free(output);
        return err->code;
    }
    output->base.sources[0] =
        (zmq_pollitem_t){.fd = mc_file_writer_fd(output->writer), .events = ZMQ_POLLIN};
    output->base.source_count = 1;
    *out = &output->base;
    return MC_OK;
}
