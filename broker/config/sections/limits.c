/* The config's `limits`. */
#include "broker/config/sections/sections.h"
#include "codec/msgpack/message.h"

#include <inttypes.h>

#define DEFAULT_MESSAGE_BYTES (INT64_C(2) << 30)

static mc_status check_within_queue(mc_loader *in, const mc_yaml *node, int64_t bytes) {
    int64_t queue_bytes = in->config->limits.queue_bytes;
    if (bytes > queue_bytes)
        return mc_config_fault(
            in, "%s (%" PRId64 ") is above queue_bytes (%" PRId64 "), so it could never be reached",
            node->key, bytes, queue_bytes);
    return MC_OK;
}

static mc_status check_message_bytes(mc_loader *in, const mc_yaml *node, void *section) {
    const mc_limits *limits = section;
    MC_TRY(check_within_queue(in, node, limits->message_bytes));
    if (limits->message_bytes > UINT32_MAX)
        return mc_config_fault(
            in, "message_bytes must be below 4GiB, the most that msgpack can describe");
    return MC_OK;
}

static mc_status default_message_bytes(mc_loader *in, const mc_yaml *node, void *section) {
    (void)in, (void)node;
    mc_limits *limits = section;
    limits->message_bytes =
        limits->queue_bytes < DEFAULT_MESSAGE_BYTES ? limits->queue_bytes : DEFAULT_MESSAGE_BYTES;
    return MC_OK;
}

static mc_status check_client_bytes(mc_loader *in, const mc_yaml *node, void *section) {
    const mc_limits *limits = section;
    return check_within_queue(in, node, limits->client_bytes);
}

static mc_status default_client_bytes(mc_loader *in, const mc_yaml *node, void *section) {
    (void)in, (void)node;
    mc_limits *limits = section;
    limits->client_bytes = limits->queue_bytes - limits->queue_bytes / 2;
    return MC_OK;
}

const mc_config_key mc_limits_keys[] = {
    {.name = "message_bytes",
     .is_live = true,
     MC_SIZE_FIELD(mc_limits, message_bytes),
     .min = 1,
     .read = check_message_bytes,
     .if_absent = default_message_bytes,
     .after = "client_bytes",
     .default_note = "2GiB, or `queue_bytes` if that is less",
     .help = "one request, or one reply's results. Below 4GiB, and at most `queue_bytes`"},
    {.name = "queue_bytes",
     .is_live = true,
     MC_SIZE_FIELD(mc_limits, queue_bytes),
     .min = 1,
     .default_text = "4GiB",
     .help = "all that the broker holds: requests, results and unread replies"},
    {.name = "client_bytes",
     .is_live = true,
     MC_SIZE_FIELD(mc_limits, client_bytes),
     .min = 1,
     .read = check_client_bytes,
     .if_absent = default_client_bytes,
     .default_note = "half of `queue_bytes`",
     .help = "one client's pending requests. At most `queue_bytes`"},
    {.name = "timeout_ms",
     .is_live = true,
     MC_INT_FIELD(mc_limits, timeout_ms),
     .min = 1,
     .max = INT32_MAX,
     .default_text = "60000",
     .help = "the deadline of a request that names none"},
    {.name = "grace_ms",
     .is_live = true,
     MC_INT_FIELD(mc_limits, grace_ms),
     .min = 1,
     .max = INT32_MAX,
     .default_text = "30000",
     .help = "a handler that runs this long past its deadline restarts its worker"},
    {.name = "frames",
     .is_live = true,
     MC_INT_FIELD(mc_limits, frames),
     .min = 2,
     .max = MC_MAX_FRAMES,
     .default_text = "65536",
     .help = "the frames of one request"},
    {.name = "nesting",
     .is_live = true,
     MC_INT_FIELD(mc_limits, nesting),
     .min = 4,
     .max = MC_MAX_DEPTH,
     .default_text = "32",
     .help = "the depth of lists and maps in one request"},
    {.name = "workers",
     .is_live = true,
     MC_INT_FIELD(mc_limits, workers),
     .min = 1,
     .max = MC_MAX_WORKERS,
     .default_text = "4096",
     .help = "the size of one mesh"},
    {.name = "read_ahead",
     MC_INT_FIELD(mc_limits, read_ahead),
     .min = 1,
     .max = 1 << 20,
     .default_text = "2048",
     .help = "the messages that libzmq takes from each client before the broker reads them"},
    {0}};

mc_status mc_config_limits(mc_loader *in, const mc_yaml *node, void *section) {
    mc_config *config = section;
    return mc_config_read_section(in, node, "limits", mc_limits_keys, &config->limits);
}
