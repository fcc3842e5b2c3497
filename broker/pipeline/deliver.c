/* Finished messages leave in order: to every output, or to `errors`. */
#include "broker/pipeline/internal.h"
#include "codec/base/log.h"
#include "codec/expression/condition.h"

#include <stdlib.h>
#include <utlist.h>

enum { LOG_EVERY_MS = 1000, DEAD_LETTER_OVERHEAD = 512 };

static void remove_dead_letter(mc_pipeline *pipeline) {
    mc_dead_letter *letter = pipeline->dead_letters;
    DL_DELETE(pipeline->dead_letters, letter);
    assert(pipeline->dead_letter_bytes >= letter->bytes);
    pipeline->dead_letter_bytes -= letter->bytes;
    mc_msg_clear(&letter->msg);
    free(letter);
}

void mc_pipeline_clear_dead_letters(mc_pipeline *pipeline) {
    while (pipeline->dead_letters) {
        remove_dead_letter(pipeline);
        pipeline->ports.errors->dropped++;
    }
    assert(pipeline->dead_letter_bytes == 0);
    if (pipeline->ports.errors && pipeline->ports.errors->dropped)
        mc_log_warning("pipeline %s: %lld failed messages were not taken from its errors socket",
                       pipeline->config->name, (long long)pipeline->ports.errors->dropped);
}

static void send_dead_letters(mc_pipeline *pipeline) {
    mc_output_port *errors = pipeline->ports.errors;
    while (pipeline->dead_letters) {
        mc_offer offer = errors->ops->offer(errors, &pipeline->dead_letters->msg, &(mc_error){0});
        if (offer == MC_OFFER_FULL) {
            pipeline->blocked = true;
            return;
        }
        if (offer == MC_OFFER_SENT)
            errors->sent++;
        else
            errors->dropped++;
        pipeline->moved_ms = pipeline->now_ms;
        remove_dead_letter(pipeline);
    }
}

/* Dead letters wait for a consumer that is late or slow, but only within their share of the buffer.
 */
static void queue_dead_letter(mc_pipeline *pipeline, mc_pipeline_item *item) {
    mc_output_port *errors = pipeline->ports.errors;
    size_t bytes = mc_msg_bytes(&item->message.topic) + mc_value_bytes(item->message.meta) +
                   mc_msg_bytes(&item->message.frames) + DEAD_LETTER_OVERHEAD;
    if (item->failure_detail)
        bytes += strlen(item->failure_detail);
    bool fits =
        !pipeline->dead_letters || pipeline->dead_letter_bytes + bytes <= errors->budget_bytes;
    mc_dead_letter *letter = fits ? calloc(1, sizeof *letter) : NULL;
    mc_error err;
    if (letter && errors->ops->write_failure(errors, &item->message, item->failure,
                                             item->failure_detail, &letter->msg, &err) == MC_OK) {
        letter->bytes = bytes;
        pipeline->dead_letter_bytes += bytes;
        DL_APPEND(pipeline->dead_letters, letter);
        send_dead_letters(pipeline);
        return;
    }
    errors->dropped++;
    if (letter)
        mc_msg_clear(&letter->msg);
    free(letter);
}

static void report_failure(mc_pipeline *pipeline, mc_pipeline_item *item) {
    pipeline->last_error = *item->failure;
    pipeline->last_error_ms = pipeline->now_ms;
    if (pipeline->now_ms >= pipeline->log_at_ms) {
        pipeline->log_at_ms = pipeline->now_ms + LOG_EVERY_MS;
        mc_log_warning("pipeline %s: message %lld failed (%lld so far): %s: %s",
                       pipeline->config->name, (long long)pipeline->first,
                       (long long)pipeline->failed, mc_status_name(item->failure->code),
                       item->failure->text);
    }
    if (pipeline->config->errors)
        queue_dead_letter(pipeline, item);
}

/* A detector's start and end lack most names of its images, and that is no fault of theirs. */
static mc_status is_meant_for(const mc_pipeline *pipeline, const mc_stream_message *message,
                              size_t index, bool *out, mc_error *err) {
    const mc_output_port *output = pipeline->ports.to[index];
    const mc_expression *when = pipeline->config->to[index].when;
    *out = !message->is_meta_alone || output->ops->takes_bare(output);
    if (!*out || !when)
        return MC_OK;
    mc_status status = mc_condition_test(when, message->meta, out, err);
    if (status == MC_OK || (status == MC_NOT_FOUND && message->is_meta_alone))
        return MC_OK;
    mc_error_prefix(err, "output %zu: when", index + 1);
    return status;
}

/* All are written before any is sent, so a message is an error for every output or for none. */
static mc_status write_outputs(mc_pipeline *pipeline, mc_pipeline_item *item, mc_error *err) {
    size_t count = pipeline->config->to_count;
    uint32_t outputs = 0;
    item->written = mc_arena_alloc(item->arena, count, sizeof *item->written);
    if (!item->written)
        return mc_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        mc_output_port *output = pipeline->ports.to[i];
        bool is_meant;
        MC_TRY(is_meant_for(pipeline, &item->message, i, &is_meant, err));
        if (!is_meant)
            continue;
        assert(!item->message.decompress.kind);
        MC_TRY(output->ops->write(output, item->arena, &item->message, &item->written[i], err));
        outputs |= 1U << i;
    }
    for (size_t i = 0; i < count; i++)
        pipeline->ports.to[i]->filtered += !(outputs >> i & 1);
    item->outputs = outputs;
    return MC_OK;
}

/* False if an output is making it wait. */
static bool send_outputs(mc_pipeline *pipeline, mc_pipeline_item *item) {
    for (; item->outputs; item->outputs &= item->outputs - 1) {
        int index = __builtin_ctz(item->outputs);
        mc_output_port *output = pipeline->ports.to[index];
        mc_error err;
        mc_offer offer = output->ops->offer(output, &item->written[index], &err);
        if (offer == MC_OFFER_FULL && pipeline->config->to[index].when_full == MC_WHEN_FULL_WAIT)
            return false;
        if (offer == MC_OFFER_SENT) {
            output->sent++;
        } else {
            output->dropped++;
            item->dropped = true;
        }
        if (offer == MC_OFFER_FAILED && !item->failure)
            mc_pipeline_item_fail(item, &err);
    }
    return true;
}

static void count_ending(mc_pipeline *pipeline, const mc_pipeline_item *item) {
    if (item->failure)
        pipeline->failed++;
    else if (item->is_filtered)
        pipeline->filtered++;
    else if (item->dropped)
        pipeline->dropped++;
    else
        pipeline->out++;
}

void mc_pipeline_deliver(mc_pipeline *pipeline) {
    send_dead_letters(pipeline);
    while (pipeline->first < pipeline->next) {
        mc_pipeline_item *item = *mc_pipeline_slot(pipeline, pipeline->first);
        mc_error err;
        if (!mc_pipeline_item_is_through(item) || item->running)
            return;
        bool is_for_outputs = !item->failure && !item->is_filtered && !item->is_run;
        if (is_for_outputs && !item->written && write_outputs(pipeline, item, &err))
            mc_pipeline_item_fail(item, &err);
        if (!send_outputs(pipeline, item)) {
            pipeline->blocked = true;
            pipeline->waits_for_consumer = true;
            return;
        }
        count_ending(pipeline, item);
        if (item->failure && !item->is_run)
            report_failure(pipeline, item);
        mc_pipeline_remove_first(pipeline);
        mc_pipeline_assert_balance(pipeline);
    }
}
