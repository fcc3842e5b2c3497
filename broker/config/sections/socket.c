/* A pipeline's sockets. Each takes the keys of every socket, those of an input or of an output, and
 * those of its format. */
#include "broker/config/sections/sections.h"
#include "broker/config/variables.h"
#include "broker/pipeline/formats/format.h"
#include "transport/endpoint.h"

/* ---- Formats and their options ---- */

static const mc_config_key *options_of(const mc_stream_format *format, bool is_input) {
    return is_input ? format->input_keys : format->output_keys;
}

typedef struct {
    char text[200];
    size_t names;
} format_list;

/* Gives "PREFIX a or b". */
static void list_format(format_list *list, const mc_stream_format *format) {
    size_t used = strlen(list->text);
    snprintf(list->text + used, sizeof list->text - used, "%s %s", list->names ? " or" : "",
             format->name);
    list->names++;
}

static mc_status read_format(mc_loader *in, const mc_yaml *node, void *section) {
    mc_socket_config *socket = section;
    const char **names = mc_arena_alloc(in->arena, mc_stream_format_count + 1, sizeof *names);
    if (!names)
        return mc_fail_memory(in->err);
    for (size_t i = 0; i < mc_stream_format_count; i++)
        names[i] = mc_stream_formats[i]->name;
    int choice;
    MC_TRY(mc_as_choice(mc_config_at(in, node), "format", names, &choice, in->err));
    socket->format = mc_stream_formats[choice];
    return MC_OK;
}

/* Fails if the socket has the option, which is not its own format's. */
static mc_status refuse_option(mc_loader *in, const mc_yaml *node, const mc_config_key *option,
                               bool is_input) {
    format_list owners = {.text = "format:"};
    for (size_t i = 0; i < mc_stream_format_count; i++)
        if (mc_config_key_named(options_of(mc_stream_formats[i], is_input), option->name))
            list_format(&owners, mc_stream_formats[i]);
    MC_TRY(mc_config_check_needs(in, node, option));
    return mc_config_refuse_unless(in, mc_config_find(node, option->name), false, owners.text);
}

static mc_status read_format_options(mc_loader *in, const mc_yaml *node, mc_socket_config *socket) {
    const mc_config_key *own = options_of(socket->format, socket->is_input);
    for (size_t i = 0; i < mc_stream_format_count; i++) {
        const mc_config_key *options = options_of(mc_stream_formats[i], socket->is_input);
        for (const mc_config_key *option = options; option && option->name; option++)
            if (!mc_config_key_named(own, option->name))
                MC_TRY(refuse_option(in, node, option, socket->is_input));
    }
    if (!own)
        return MC_OK;
    socket->format_options = mc_arena_alloc(in->arena, 1, socket->format->options_bytes);
    if (!socket->format_options)
        return mc_fail_memory(in->err);
    return mc_config_read_keys(in, node, own, socket->format_options);
}

/* ---- Every socket ---- */

static const char *const *socket_names(const mc_socket_config *socket) {
    static const char *const inputs[] = {
        [MC_PATTERN_PUSH_PULL] = "pull", [MC_PATTERN_PUB_SUB] = "sub", NULL};
    static const char *const outputs[] = {
        [MC_PATTERN_PUSH_PULL] = "push", [MC_PATTERN_PUB_SUB] = "pub", NULL};
    return socket->is_input ? inputs : outputs;
}

static mc_status read_pattern(mc_loader *in, const mc_yaml *node, void *section) {
    mc_socket_config *socket = section;
    int choice;
    MC_TRY(mc_as_choice(mc_config_at(in, node), "socket", socket_names(socket), &choice, in->err));
    socket->pattern = (mc_socket_pattern)choice;
    return MC_OK;
}

static mc_status read_endpoint(mc_loader *in, const char *text, const void *context,
                               const char **out) {
    const mc_socket_config *socket = context;
    const char *remedy = in->config->clients.key_count ? "drop `curve: false`" : MC_LISTEN_REMEDY;
    MC_TRY(mc_config_endpoint(in, text, &text));
    if (socket->binds)
        return mc_config_bind(in, text, mc_config_confine(in->config, &socket->access, remedy),
                              out);
    if (strncmp(text, "ipc://", 6) == 0 || strncmp(text, "inproc://", 9) == 0)
        return mc_endpoint_to_bind(in->arena, text, in->folder, NULL, out, in->err);
    *out = text;
    return mc_endpoint_check_connect(text, in->err);
}

static mc_status read_endpoints(mc_loader *in, const mc_yaml *node, void *section) {
    mc_socket_config *socket = section;
    return mc_config_texts(in, node, read_endpoint, socket, &socket->endpoints,
                           &socket->endpoint_count);
}

/* A socket that binds admits the broker's clients, unless this says otherwise. */
static mc_status read_curve(mc_loader *in, const mc_yaml *node, void *section) {
    mc_socket_config *socket = section;
    bool curve;
    MC_TRY(mc_config_refuse_unless(in, node, socket->binds, "bind; with connect, give server_key"));
    MC_TRY(mc_config_bool(in, node, "curve", &curve));
    if (!curve)
        socket->access.key_count = 0;
    return mc_config_refuse_unless(in, node, !curve || socket->access.key_count,
                                   "a list of clients in `security`");
}

/* A socket that connects shows the broker's own key. */
static mc_status read_server_key(mc_loader *in, const mc_yaml *node, void *section) {
    mc_socket_config *socket = section;
    const char *path;
    MC_TRY(mc_config_refuse_unless(in, node, !socket->binds, "connect"));
    MC_TRY(
        mc_config_refuse_unless(in, node, *in->config->key.secret_key.text, "a key in `security`"));
    socket->keys.own = in->config->key;
    MC_TRY(mc_config_key_file(in, node, "server_key", &path));
    return mc_key_read_public(path, &socket->keys.server, in->err);
}

const mc_config_key mc_socket_keys[] = {
    {.name = "socket",
     .read = read_pattern,
     .required = true,
     .takes = "`pull`, `sub`; for an output `push`, `pub`",
     .help = "the ZeroMQ socket's type"},
    {.name = "bind",
     .read = read_endpoints,
     .after = "server_key",
     .takes = "an endpoint, or a list",
     .default_note = "this or `connect` is required",
     .help = "where it listens. Beyond loopback it needs [keys](security.md#sockets) or "
             "`insecure: true`"},
    {.name = "connect",
     .read = read_endpoints,
     .after = "server_key",
     .takes = "an endpoint, or a list",
     .default_note = "this or `bind` is required",
     .help = "where its peers listen"},
    {.name = "format",
     .read = read_format,
     .default_text = "meshcast",
     .takes = "a [format](#formats)",
     .help = "how its messages are laid out"},
    {.name = "curve",
     .read = read_curve,
     .takes = "`true`, `false`",
     .default_note = "on if there are `security.clients`",
     .help = "with `bind`: `false` lets in peers without a key"},
    {.name = "server_key",
     .read = read_server_key,
     .takes = "a path",
     .help = "with `connect`: the peer's `NAME.key`. The socket then uses CURVE, and shows the "
             "broker's key"},
    {0}};

static mc_status refuse_unknown(mc_loader *in, const mc_yaml *node, const char *noun,
                                bool is_input) {
    size_t count = 2 + mc_stream_format_count;
    const mc_config_key **tables = mc_arena_alloc(in->arena, count, sizeof(mc_config_key *));
    if (!tables)
        return mc_fail_memory(in->err);
    tables[0] = mc_socket_keys;
    tables[1] = is_input ? mc_input_keys : mc_output_keys;
    for (size_t i = 0; i < mc_stream_format_count; i++)
        tables[2 + i] = options_of(mc_stream_formats[i], is_input);
    return mc_config_refuse_unknown(in, node, noun, tables, count);
}

static mc_status read_socket(mc_loader *in, const mc_yaml *node, const char *noun, bool is_input,
                             mc_socket_config *socket) {
    MC_TRY(refuse_unknown(in, node, noun, is_input));
    *socket = (mc_socket_config){.source = node,
                                 .is_input = is_input,
                                 .binds = mc_config_find(node, "bind") != NULL,
                                 .access = in->config->clients};
    socket->access.name = "a pipeline's socket";
    bool connects = mc_config_find(node, "connect") != NULL;
    in->line = node->key ? node->key_line : node->line;
    if (!mc_config_find(node, "socket"))
        return mc_config_fault(in, "socket is missing; it is %s or %s", socket_names(socket)[0],
                               socket_names(socket)[1]);
    if (socket->binds == connects)
        return mc_config_fault(in, "a socket needs exactly one of bind and connect");
    return mc_config_read_keys(in, node, mc_socket_keys, socket);
}

/* ---- Inputs ---- */

static mc_status keep_text(mc_loader *in, const char *text, const void *unused, const char **out) {
    (void)in, (void)unused;
    *out = text;
    return MC_OK;
}

static mc_status read_subscribe(mc_loader *in, const mc_yaml *node, void *section) {
    mc_input_config *input = section;
    MC_TRY(mc_config_refuse_unless(in, node, input->socket.pattern == MC_PATTERN_PUB_SUB,
                                   "socket: sub"));
    return mc_config_texts(in, node, keep_text, NULL, &input->topics, &input->topic_count);
}

static mc_status check_sequence(mc_loader *in, const mc_yaml *node, void *section) {
    const mc_input_config *input = section;
    format_list with_meta = {.text = "a format with meta:"};
    for (size_t i = 0; i < mc_stream_format_count; i++)
        if (mc_stream_formats[i]->has_meta)
            list_format(&with_meta, mc_stream_formats[i]);
    return mc_config_refuse_unless(in, node, input->socket.format->has_meta, with_meta.text);
}

const mc_config_key mc_input_keys[] = {
    {.name = "subscribe",
     .read = read_subscribe,
     .takes = "text, or a list",
     .default_note = "everything",
     .help = "with `socket: sub`: the topic prefixes that it takes"},
    {.name = "sequence",
     MC_TEXT_FIELD(mc_input_config, sequence),
     .read = check_sequence,
     .help = "an integer field of `meta` that rises by one per message and topic. Gaps count as "
             "`missed`"},
    {.name = "read_ahead",
     MC_INT_FIELD(mc_input_config, read_ahead),
     .min = 1,
     .max = 1 << 20,
     .default_text = "16",
     .help = "messages that libzmq may take from each producer before the pipeline has room"},
    {0}};

mc_status mc_config_input(mc_loader *in, const mc_yaml *node, mc_input_config *out) {
    MC_TRY(read_socket(in, node, "from", true, &out->socket));
    MC_TRY(read_format_options(in, node, &out->socket));
    return mc_config_read_keys(in, node, mc_input_keys, out);
}

/* ---- Outputs ---- */

static const char *const when_full_names[] = {
    [MC_WHEN_FULL_WAIT] = "wait", [MC_WHEN_FULL_DROP] = "drop", NULL};

const mc_config_key mc_output_keys[] = {
    {.name = "topic",
     MC_TEXT_FIELD(mc_output_config, topic),
     .after = "when_full",
     .default_note = "the input's",
     .help = "a topic frame of its own, or `\"\"` for none"},
    {.name = "when_full",
     MC_ENUM_FIELD(mc_output_config, when_full),
     .choices = when_full_names,
     .default_text = "wait",
     .help = "`wait` slows the input; `drop` loses the message on this output, and counts it. Not "
             "for `errors`"},
    {0}};

mc_status mc_config_output(mc_loader *in, const mc_yaml *node, bool for_errors,
                           mc_output_config *out) {
    MC_TRY(read_socket(in, node, for_errors ? "errors" : "an output", false, &out->socket));
    if (for_errors &&
        (mc_config_find(node, "when_full") || out->socket.format != &mc_meshcast_format))
        return mc_config_fault(in, "errors always has format meshcast, and never waits");
    MC_TRY(read_format_options(in, node, &out->socket));
    return mc_config_read_keys(in, node, mc_output_keys, out);
}
