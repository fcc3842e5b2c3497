/* A pipeline's sockets. Each takes the keys of every socket, those of an input or of an output, and
 * those of its format. */
#include "broker/config/sections/sections.h"
#include "broker/config/variables.h"
#include "broker/pipeline/formats/format.h"
#include "codec/value/typed.h"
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
    if (!socket->is_input && !socket->format->write)
        return mc_config_fault(in, "format %s is only for inputs", socket->format->name);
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

const char *const *mc_socket_kinds(bool is_input) {
    static const char *const inputs[] = {[MC_PATTERN_PUSH_PULL] = "pull",
                                         [MC_PATTERN_PUB_SUB] = "sub",
                                         [MC_PATTERN_REQ] = "req",
                                         [MC_PATTERN_REP] = "rep",
                                         NULL};
    static const char *const outputs[] = {[MC_PATTERN_PUSH_PULL] = "push",
                                          [MC_PATTERN_PUB_SUB] = "pub",
                                          [MC_PATTERN_REQ] = "req",
                                          [MC_PATTERN_REP] = "rep",
                                          NULL};
    return is_input ? inputs : outputs;
}

static mc_status read_pattern(mc_loader *in, const mc_yaml *node, void *section) {
    mc_socket_config *socket = section;
    int choice;
    MC_TRY(mc_as_choice(mc_config_at(in, node), "socket", mc_socket_kinds(socket->is_input),
                        &choice, in->err));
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
    MC_TRY(mc_config_texts(in, node, read_endpoint, socket, &socket->endpoints,
                           &socket->endpoint_count));
    if (socket->pattern == MC_PATTERN_REQ && !socket->binds && socket->endpoint_count > 1)
        return mc_config_fault(in, "socket: req connects to one endpoint");
    return MC_OK;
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

/* Its file may hold another key than it did. */
static bool same_server_key(const void *a, const void *b) {
    const mc_socket_config *one = a, *other = b;
    return strcmp(one->keys.server.text, other->keys.server.text) == 0;
}

const mc_config_key mc_socket_keys[] = {
    {.name = "socket",
     .read = read_pattern,
     .required = true,
     .takes = "`pull`, `sub`, `req`, `rep`; for an output `push`, `pub`, `req`, `rep`",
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
     .is_live = true,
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
     .same = same_server_key,
     .read = read_server_key,
     .takes = "a path",
     .help = "with `connect`: the peer's `NAME.key`. The socket then uses CURVE, and shows the "
             "broker's key"},
    {0}};

static mc_status refuse_unknown(mc_loader *in, const mc_yaml *node, const char *noun,
                                bool is_input) {
    size_t count = 3 + mc_stream_format_count;
    const mc_config_key **tables = mc_arena_alloc(in->arena, count, sizeof(mc_config_key *));
    if (!tables)
        return mc_fail_memory(in->err);
    tables[0] = mc_socket_keys;
    tables[1] = is_input ? mc_input_keys : mc_output_keys;
    tables[2] = is_input ? NULL : mc_file_keys;
    for (size_t i = 0; i < mc_stream_format_count; i++)
        tables[3 + i] = options_of(mc_stream_formats[i], is_input);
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
        return mc_config_fault(in, "socket is missing; it is %s or %s, or req or rep%s",
                               mc_socket_kinds(is_input)[0], mc_socket_kinds(is_input)[1],
                               is_input ? "" : "; or give file");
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
    const char *own = input->socket.format->own_sequence;
    if (own && strcmp(input->sequence, own) != 0)
        return mc_config_fault(in, "format %s always counts losses by its %s; drop sequence",
                               input->socket.format->name, own);
    format_list with_meta = {.text = "a format with meta:"};
    for (size_t i = 0; i < mc_stream_format_count; i++)
        if (mc_stream_formats[i]->has_meta)
            list_format(&with_meta, mc_stream_formats[i]);
    return mc_config_refuse_unless(in, node, input->socket.format->has_meta, with_meta.text);
}

/* Fails if the input has the key, which is for another kind of socket. */
static mc_status refuse_unless_pattern(mc_loader *in, const mc_yaml *node, const char *key,
                                       const mc_input_config *input, mc_socket_pattern pattern) {
    char what[32];
    snprintf(what, sizeof what, "socket: %s", mc_socket_kinds(true)[pattern]);
    return mc_config_refuse_unless(in, mc_config_find(node, key), input->socket.pattern == pattern,
                                   what);
}

const mc_config_key mc_input_keys[] = {
    {.name = "subscribe",
     .is_live = true,
     .read = read_subscribe,
     .takes = "text, or a list",
     .default_note = "everything",
     .help = "with `socket: sub`: the topic prefixes that it takes"},
    {.name = "sequence",
     .is_live = true,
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
    {.name = "request",
     .is_live = true,
     MC_TEXT_FIELD(mc_input_config, request),
     .default_text = "next",
     .help = "with `socket: req`: what it sends to [ask](sockets.md#req-and-rep) for each message"},
    {.name = "timeout_ms",
     MC_INT_FIELD(mc_input_config, timeout_ms),
     .min = 1,
     .max = INT32_MAX,
     .default_text = "10000",
     .help = "with `socket: req`: the silence after which it asks again"},
    {.name = "reply",
     .is_live = true,
     MC_TEXT_FIELD(mc_input_config, reply),
     .default_text = "OK",
     .help = "with `socket: rep`: its answer to each message"},
    {0}};

mc_status mc_config_input(mc_loader *in, const mc_yaml *node, mc_input_config *out) {
    MC_TRY(read_socket(in, node, "from", true, &out->socket));
    MC_TRY(read_format_options(in, node, &out->socket));
    MC_TRY(refuse_unless_pattern(in, node, "request", out, MC_PATTERN_REQ));
    MC_TRY(refuse_unless_pattern(in, node, "timeout_ms", out, MC_PATTERN_REQ));
    MC_TRY(refuse_unless_pattern(in, node, "reply", out, MC_PATTERN_REP));
    return mc_config_read_keys(in, node, mc_input_keys, out);
}

/* ---- Outputs ---- */

static const char *const when_full_names[] = {[MC_WHEN_FULL_WAIT] = "wait",
                                              [MC_WHEN_FULL_DROP] = "drop",
                                              [MC_WHEN_FULL_LATEST] = "latest",
                                              NULL};

static mc_status read_max_hz(mc_loader *in, const mc_yaml *node, void *section) {
    mc_output_config *output = section;
    MC_TRY(mc_as_real(mc_typed_number(mc_config_at(in, node)), "max_hz", &output->max_hz, in->err));
    if (output->max_hz >= 0.001 && output->max_hz <= 1000)
        return MC_OK;
    return mc_config_fault(in, "max_hz must be from 0.001 to 1000");
}

static mc_status read_when(mc_loader *in, const mc_yaml *node, void *section) {
    mc_output_config *output = section;
    return mc_config_condition(in, node, &output->when);
}

const mc_config_key mc_output_keys[] = {
    {.name = "when",
     .is_live = true,
     .read = read_when,
     .takes = "a [condition](pipelines.md#conditions)",
     .help = "it takes only the messages whose `meta` makes this true. Not for `errors`"},
    {.name = "topic",
     .is_live = true,
     MC_TEXT_FIELD(mc_output_config, topic),
     .after = "when_full",
     .default_note = "the input's",
     .help = "a topic frame of its own, or `\"\"` for none"},
    {.name = "when_full",
     .is_live = true,
     MC_ENUM_FIELD(mc_output_config, when_full),
     .choices = when_full_names,
     .default_text = "wait",
     .help = "`wait` slows the input; `drop` loses the message on this output, and counts it; "
             "`latest` keeps only the [newest](outputs.md#viewers). Not "
             "for `errors` or a file"},
    {.name = "max_hz",
     .is_live = true,
     .read = read_max_hz,
     .takes = "0.001 to 1000",
     .help = "the most messages in a second. Between two the output is full. Not for `errors` or a "
             "file"},
    {0}};

/* Fails if the output has any key of the table, other than `but`. */
static mc_status refuse_keys(mc_loader *in, const mc_yaml *node, const mc_config_key *keys,
                             const char *but, const char *needs) {
    for (const mc_config_key *key = keys; key->name; key++)
        if (strcmp(key->name, but) != 0)
            MC_TRY(mc_config_refuse_unless(in, mc_config_find(node, key->name), false, needs));
    return MC_OK;
}

static mc_status read_file(mc_loader *in, const mc_yaml *node, const char *noun,
                           mc_output_config *out) {
    const mc_config_key format[] = {*mc_config_key_named(mc_socket_keys, "format"), {0}};
    out->socket.source = node;
    MC_TRY(refuse_unknown(in, node, noun, false));
    MC_TRY(refuse_keys(in, node, mc_socket_keys, "format", "an output of its own, without file"));
    MC_TRY(mc_config_read_keys(in, node, mc_file_keys, &out->file));
    bool has_frames = out->file.kind == MC_FILE_RECORDING;
    MC_TRY(mc_config_refuse_unless(in, mc_config_find(node, "format"), has_frames,
                                   "a socket, or a .mcrec file"));
    MC_TRY(mc_config_refuse_unless(in, mc_config_find(node, "topic"), has_frames,
                                   "a socket, or a .mcrec file"));
    return mc_config_read_keys(in, node, format, &out->socket);
}

mc_status mc_config_output(mc_loader *in, const mc_yaml *node, bool for_errors,
                           mc_output_config *out) {
    const char *noun = for_errors ? "errors" : "an output";
    bool is_file = mc_config_find(node, "file") != NULL;
    if (is_file) {
        MC_TRY(read_file(in, node, noun, out));
    } else {
        MC_TRY(read_socket(in, node, noun, false, &out->socket));
        MC_TRY(refuse_keys(in, node, mc_file_keys, "file", "file"));
    }
    if (for_errors && (mc_config_find(node, "when_full") || mc_config_find(node, "max_hz") ||
                       out->socket.format != &mc_meshcast_format))
        return mc_config_fault(in, "errors always has format meshcast, and never waits");
    if (for_errors && is_file && out->file.kind != MC_FILE_RECORDING)
        return mc_config_fault(in, "the file of errors must end in .mcrec");
    MC_TRY(read_format_options(in, node, &out->socket));
    MC_TRY(mc_config_read_keys(in, node, mc_output_keys, out));
    if (is_file && (out->when_full != MC_WHEN_FULL_WAIT || out->max_hz > 0))
        return mc_config_fault(in,
                               "a file takes every message; when_full and max_hz are for sockets");
    if (out->when_full == MC_WHEN_FULL_LATEST && out->max_hz == 0 &&
        (out->socket.pattern == MC_PATTERN_PUSH_PULL || out->socket.pattern == MC_PATTERN_PUB_SUB))
        mc_config_warn(in, "when_full: latest cannot see the viewer's own queue, where frames grow "
                           "old; set max_hz to the viewer's rate, or use socket: rep");
    return MC_OK;
}
