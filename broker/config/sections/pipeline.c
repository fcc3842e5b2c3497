/* Pipelines, and their steps. */
#include "broker/config/diff.h"
#include "broker/config/sections/sections.h"
#include "broker/pipeline/formats/format.h"
#include "codec/msgpack/message.h"
#include "codec/protocol/request_keys.h"
#include "codec/tensor/split_join.h"
#include "codec/value/typed.h"

enum { DEFAULT_BUFFER_BYTES = 256 << 20 };

/* ---- Steps ---- */

static mc_status choose_first(void *chosen, const mc_slice *options, const mc_slice *each,
                              int32_t *option, mc_error *err) {
    (void)options, (void)each, (void)err;
    *(bool *)chosen = true;
    *option = 0;
    return MC_OK;
}

static mc_status check_split(mc_loader *in, const mc_request_keys *request, const mc_slice *slice) {
    for (uint32_t i = 0; i < request->split.size; i++) {
        mc_pair pair = request->split.pairs[i];
        mc_split split;
        int32_t index, count;
        if (!mc_value_is(pair.key, "x") &&
            mc_map_get(request->args, pair.key.bytes).kind != MC_TENSOR)
            return mc_config_fault(
                in, "split names '%.40s', which is neither x nor a tensor in args", pair.key.bytes);
        MC_TRY(mc_as_split(pair.value, &split, in->err));
        MC_TRY(mc_split_place(&split, slice, slice->offset, &index, &count, in->err));
    }
    return MC_OK;
}

static mc_status find_mesh(mc_loader *in, const char *name, const mc_mesh_config **out) {
    for (size_t i = 0; i < in->config->mesh_count; i++) {
        *out = &in->config->meshes[i];
        if (!name || strcmp(name, (*out)->name) == 0)
            return MC_OK;
    }
    return mc_config_fault(in, "there is no mesh '%.60s'", name);
}

static mc_status check_workers(mc_loader *in, const mc_request_keys *request,
                               const mc_mesh_config *mesh, bool *chosen) {
    mc_slice slice;
    mc_chooser chooser = {.choose = choose_first, .context = chosen};
    if (mc_select(&mesh->shape, request->select, &chooser, &slice, in->err))
        return mc_config_fault(in, "select '%.100s': %s", request->select, in->err->text);
    if (request->retries && !*chosen)
        return mc_config_fault(in, "retries needs a selection with '?'");
    bool gives_one =
        request->mode == MC_MODE_CALL && (request->joins || mc_slice_count(&slice) <= 1);
    if (!gives_one && request->mode != MC_MODE_FIRST)
        return mc_config_fault(in, "a step must give one result: select one worker (as \"?\" "
                                   "does), or use join or mode: first");
    return check_split(in, request, &slice);
}

static mc_status read_filter(mc_loader *in, const mc_yaml *node, void *section) {
    mc_step_rule *rule = section;
    return mc_config_condition(in, node, &rule->filter);
}

static mc_status check_into(mc_loader *in, const mc_yaml *node, void *section) {
    const mc_step_rule *rule = section;
    (void)node;
    if (rule->unpack)
        return mc_config_fault(in, "a step takes into or unpack, not both");
    return *rule->into ? MC_OK : mc_config_fault(in, "into needs a name");
}

/* A step is a request, and the rows without a field or a reader only admit and describe its keys:
 * mc_request_keys_parse reads them. The others fill an mc_step_rule. */
const mc_config_key mc_pipeline_step_keys[] = {
    {.name = "actor",
     .takes = "text",
     .default_note = "`" MC_STEP_DEFAULT_ACTOR "`",
     .help = "the actor that has the op"},
    {.name = "op",
     .takes = "text",
     .default_note = "required, unless it has `filter`",
     .help = "the [op](ops.md) to call, or `ACTOR.OP` if `actor` is left out"},
    {.name = "args", .takes = "a map", .help = "its arguments other than `x`"},
    {.name = "mesh",
     .takes = "a name",
     .default_note = "the first",
     .help = "the mesh that runs it"},
    {.name = "select",
     .takes = "a selection",
     .default_note = "every worker",
     .help = "the workers that run it, as in a [request](protocol.md)"},
    {.name = "mode",
     .takes = "`call`, `first`",
     .default_note = "`call`",
     .help = "`first` takes one result of several workers"},
    {.name = "split",
     .takes = "a map",
     .help = "cuts `x`, or a tensor of `args`, over the workers"},
    {.name = "join", .takes = "an axis", .help = "joins the workers' results into one"},
    {.name = "retries",
     .takes = "a count",
     .help = "with `?`: how often to try another worker when one is lost"},
    {.name = "timeout_ms",
     .takes = "a duration",
     .default_note = "`limits.timeout_ms`",
     .help = "how long the step's call may run for one message; the wait before it does not count"},
    {.name = "priority",
     .takes = "-100 to 100",
     .default_note = "0",
     .help = "its requests [pass](scheduling.md#order) those of lower priority"},
    {.name = "into",
     MC_TEXT_FIELD(mc_step_rule, into),
     .read = check_into,
     .after = "unpack",
     .help =
         "the result goes into `meta` under this name, a 0-d tensor as a number, and `x` stays"},
    {.name = "unpack",
     MC_BOOL_FIELD(mc_step_rule, unpack),
     .default_text = "false",
     .help = "the result is a map `{x, meta}`, whose `meta` is merged into the message's"},
    {.name = "drop_nil",
     MC_BOOL_FIELD(mc_step_rule, drop_nil),
     .default_text = "false",
     .help = "a nil result ends the message, which counts as `filtered`"},
    {.name = "filter",
     .read = read_filter,
     .takes = "a [condition](pipelines.md#conditions)",
     .help = "as a step's only key: ends the messages for which it is false"},
    {0}};

/* The step as a client would send it. */
static mc_status spell_request(mc_loader *in, const mc_yaml *node, mc_value *out) {
    MC_TRY(mc_config_step_call(in, node, out));
    for (const mc_yaml *item = node->first; item; item = item->next) {
        mc_value value = item->value;
        if (value.kind == MC_STR && mc_names_a_duration(item->key)) {
            int64_t ms;
            MC_TRY(mc_config_int(in, item, item->key, 1, INT64_MAX, &ms));
            value = mc_int(ms);
        }
        const mc_config_key *key = mc_config_key_named(mc_pipeline_step_keys, item->key);
        if (!key->type && !key->read && !mc_config_key_named(mc_step_keys, item->key))
            *out = mc_map_with(in->arena, *out, item->key, value);
    }
    return mc_arena_check(in->arena, in->err);
}

static mc_status read_request(mc_loader *in, const mc_yaml *node, mc_value *out) {
    bool chosen = false;
    const mc_mesh_config *mesh;
    mc_request_keys request = {.select = ""};
    mc_value map;
    MC_TRY(spell_request(in, node, &map));
    in->line = node->line;
    MC_TRY(mc_config_as_sent(in, map, out));
    MC_TRY(mc_request_keys_parse(*out, &request, in->err));
    MC_TRY(mc_as_kind(request.args, "args", MC_MAP, in->err));
    if (mc_map_get(request.args, "x").kind)
        return mc_config_fault(in,
                               "a step takes no x: the message, or the last step's result, is x");
    MC_TRY(find_mesh(in, request.mesh, &mesh));
    MC_TRY(check_workers(in, &request, mesh, &chosen));
    if (!request.joins)
        *out = mc_map_with(in->arena, *out, "mode", mc_str("first"));
    if (!in->checks.step)
        return MC_OK;
    mc_value step =
        MC_MAP_OF(mc_entry("actor", mc_str(request.actor)), mc_entry("op", mc_str(request.op)),
                  mc_entry("args", mc_map_with(in->arena, request.args, "x", mc_str("x"))));
    mc_step_place place = chosen ? MC_IN_PIPELINE_ANYWHERE : MC_IN_PIPELINE;
    return in->checks.step(in->checks.context, step, place, mesh, in->config, in->err);
}

/* Whether the value holds {input: x}. */
static bool refers_to_x(mc_value value) {
    bool found = value.size == 1 && mc_value_is(mc_map_get(value, "input"), "x");
    for (uint32_t i = 0; value.kind == MC_LIST && i < value.size; i++)
        found |= refers_to_x(value.items[i]);
    for (uint32_t i = 0; value.kind == MC_MAP && i < value.size; i++)
        found |= refers_to_x(value.pairs[i].value);
    return found;
}

/* The steps that would do the request's work in a run whose `x` is not an input but an earlier
 * step's result. Only the tensor actor's ops surely take that, and there `out` would not last. */
static mc_status find_steps_as_run(mc_loader *in, mc_value request, mc_value *out) {
    mc_value actor = mc_map_get(request, "actor"), op = mc_map_get(request, "op");
    mc_value args = mc_map_get(request, "args"), program = mc_map_get(args, "program");
    mc_value call = MC_MAP_OF(mc_entry("op", op), mc_entry("args", args)), steps = mc_nil();
    bool is_run = mc_step_is_run(actor.bytes, op.bytes);
    if (mc_value_is(actor, MC_STEP_DEFAULT_ACTOR) && !mc_map_get(args, "out").kind)
        steps = mc_list_over(&call, 1);
    else if (is_run && program.kind != MC_STR)
        steps = mc_map_get(args, "steps");
    else if (is_run && !mc_map_get(in->config->batches, program.bytes).kind)
        steps = mc_map_get(in->config->programs, program.bytes);
    if (steps.kind != MC_LIST || refers_to_x(steps) || mc_map_get(request, "split").size)
        return MC_OK;
    *out = mc_value_copy(in->arena, steps);
    return mc_arena_check(in->arena, in->err);
}

static mc_status read_step(mc_loader *in, const mc_yaml *node, mc_value *out, mc_step_rule *rule) {
    MC_TRY(mc_config_read_section(in, node, "a step", mc_pipeline_step_keys, rule));
    *out = node->value;
    in->line = node->line;
    if (rule->filter && node->value.size > 1)
        return mc_config_fault(in, "filter is a step of its own, and takes no other key");
    if (rule->filter)
        return MC_OK;
    MC_TRY(read_request(in, node, out));
    return find_steps_as_run(in, *out, &rule->as_run);
}

static mc_status read_steps(mc_loader *in, const mc_yaml *node, void *section) {
    mc_pipeline_config *pipeline = section;
    if (node &&
        (mc_config_at(in, node).kind != MC_LIST || node->value.size > MC_MOST_PIPELINE_STEPS))
        return mc_config_fault(in, "steps must be a list of at most %d requests",
                               MC_MOST_PIPELINE_STEPS);
    pipeline->steps = mc_list(in->arena, node ? node->value.size : 0);
    pipeline->step_rules = mc_arena_alloc(in->arena, pipeline->steps.room, sizeof(mc_step_rule));
    MC_TRY(mc_arena_check(in->arena, in->err));
    for (const mc_yaml *item = node ? node->first : NULL; item; item = item->next) {
        mc_value step;
        MC_TRY(read_step(in, item, &step, &pipeline->step_rules[pipeline->steps.size]));
        mc_list_add(&pipeline->steps, step);
    }
    return mc_arena_check(in->arena, in->err);
}

/* ---- Sockets ---- */

static mc_status read_from(mc_loader *in, const mc_yaml *node, void *section) {
    mc_pipeline_config *pipeline = section;
    pipeline->has_from = true;
    return mc_config_input(in, node, &pipeline->from);
}

/* The common case, caught early. Any other result with scales is refused when it comes. */
static bool ends_in_float8(const mc_loader *in, const mc_pipeline_config *pipeline) {
    uint32_t count = pipeline->steps.size;
    while (count &&
           (pipeline->step_rules[count - 1].filter || pipeline->step_rules[count - 1].into))
        count--;
    if (count == 0 || !in->checks.gives_float8)
        return false;
    mc_value last = pipeline->steps.items[count - 1];
    return in->checks.gives_float8(mc_map_get(last, "actor").bytes, mc_map_get(last, "op").bytes);
}

static mc_status read_to(mc_loader *in, const mc_yaml *node, void *section) {
    mc_pipeline_config *pipeline = section;
    bool is_list = mc_config_at(in, node).kind == MC_LIST;
    pipeline->to_count = is_list ? node->value.size : 1;
    if (pipeline->to_count > MC_MOST_PIPELINE_OUTPUTS)
        return mc_config_fault(in, "a pipeline has at most %d outputs", MC_MOST_PIPELINE_OUTPUTS);
    pipeline->to = mc_arena_alloc(in->arena, pipeline->to_count, sizeof *pipeline->to);
    if (!pipeline->to)
        return mc_fail_memory(in->err);
    const mc_yaml *item = is_list ? node->first : node;
    for (size_t i = 0; i < pipeline->to_count; i++, item = item->next) {
        MC_TRY(mc_config_output(in, item, false, &pipeline->to[i]));
        const mc_socket_config *from = &pipeline->from.socket, *to = &pipeline->to[i].socket;
        if (to->format == from->format && to->format->follow_input)
            to->format->follow_input(to->format_options, from->format_options);
        if (!to->format->carries_any_value && ends_in_float8(in, pipeline))
            return mc_config_fault(in, "the last step gives a float8 tensor with scales, which "
                                       "only format meshcast can carry");
    }
    return MC_OK;
}

static mc_status read_errors(mc_loader *in, const mc_yaml *node, void *section) {
    mc_pipeline_config *pipeline = section;
    pipeline->errors = mc_arena_alloc(in->arena, 1, sizeof *pipeline->errors);
    if (!pipeline->errors)
        return mc_fail_memory(in->err);
    MC_TRY(mc_config_output(in, node, true, pipeline->errors));
    if (pipeline->errors->when)
        return mc_config_fault(in, "errors takes every failed message, and has no when");
    return MC_OK;
}

/* ---- Pipelines ---- */

static mc_status default_buffer_bytes(mc_loader *in, const mc_yaml *node, void *section) {
    (void)node;
    mc_pipeline_config *pipeline = section;
    int64_t share = in->config->limits.queue_bytes / 2;
    pipeline->buffer_bytes = share < DEFAULT_BUFFER_BYTES ? share : DEFAULT_BUFFER_BYTES;
    return MC_OK;
}

static bool same_from(const void *a, const void *b) {
    const mc_pipeline_config *one = a, *other = b;
    return mc_socket_same(&one->from.socket, &other->from.socket);
}

static bool same_to(const void *a, const void *b) {
    const mc_pipeline_config *one = a, *other = b;
    bool is_same = one->to_count == other->to_count;
    for (size_t i = 0; is_same && i < one->to_count; i++)
        is_same = mc_socket_same(&one->to[i].socket, &other->to[i].socket);
    return is_same;
}

static bool same_errors(const void *a, const void *b) {
    const mc_output_config *one = ((const mc_pipeline_config *)a)->errors;
    const mc_output_config *other = ((const mc_pipeline_config *)b)->errors;
    return one && other ? mc_socket_same(&one->socket, &other->socket) : one == other;
}

static const char *const on_restart_names[] = {
    [MC_ON_RESTART_STOP] = "stop", [MC_ON_RESTART_CONTINUE] = "continue", NULL};

const mc_config_key mc_pipeline_keys[] = {
    {.name = "from",
     .same = same_from,
     .read = read_from,
     .takes = "a [socket](#a-pipelines-socket)",
     .help = "the [input](#an-input). Without it the pipeline has only `steps`, for "
             "[`broker.run`](pipelines.md#running-one-value)"},
    {.name = "steps",
     .read = read_steps,
     .if_absent = read_steps,
     .takes = "up to 64 [steps](#a-pipelines-step)",
     .help = "the requests that each message goes through. With none, the pipeline only converts "
             "or re-cuts"},
    {.name = "to",
     .same = same_to,
     .read = read_to,
     .takes = "a socket, or a list of up to 16",
     .help = "the [outputs](#an-output). With none, results are discarded"},
    {.name = "errors",
     .same = same_errors,
     .read = read_errors,
     .takes = "a socket",
     .help = "an output for failed messages, in format `meshcast`. Without it they are only "
             "counted and logged"},
    {.name = "buffer_bytes",
     MC_SIZE_FIELD(mc_pipeline_config, buffer_bytes),
     .min = 1,
     .if_absent = default_buffer_bytes,
     .after = "on_restart",
     .default_note = "256MiB, or half of `limits.queue_bytes` if that is less",
     .help = "the [memory](pipelines.md#memory) that it may hold"},
    {.name = "on_restart",
     MC_ENUM_FIELD(mc_pipeline_config, on_restart),
     .choices = on_restart_names,
     .default_text = "stop",
     .help = "what it does when a stateful step's worker has restarted"},
    {.name = "preview",
     MC_BOOL_FIELD(mc_pipeline_config, preview),
     .default_text = "false",
     .help = "the [status page](monitoring.md#the-status-page) shows its latest message, to anyone "
             "who can reach that page"},
    {0}};

static mc_status read_pipeline(mc_loader *in, const mc_yaml *node, mc_pipeline_config *pipeline) {
    const mc_config_key *keys = mc_pipeline_keys;
    MC_TRY(mc_config_check_name(in, node, "pipeline"));
    MC_TRY(mc_config_refuse_unknown(in, node, "a pipeline", &keys, 1));
    bool has_work = mc_config_find(node, "steps") || mc_config_find(node, "to");
    bool has_outputs = mc_config_find(node, "to") || mc_config_find(node, "errors");
    if (!has_work || (has_outputs && !mc_config_find(node, "from")))
        return mc_config_fault(
            in, "pipeline '%s' needs from, and steps or to; or only steps, for broker.run",
            node->key);
    pipeline->root = in->config;
    pipeline->source = node;
    pipeline->name = node->key;
    return mc_config_read_keys(in, node, keys, pipeline);
}

mc_status mc_config_pipelines(mc_loader *in, const mc_yaml *node, void *section) {
    mc_config *config = section;
    MC_TRY(mc_as_kind(mc_config_at(in, node), "pipelines", MC_MAP, in->err));
    config->pipelines = mc_arena_alloc(in->arena, node->value.size, sizeof *config->pipelines);
    if (!config->pipelines)
        return mc_fail_memory(in->err);
    for (const mc_yaml *item = node->first; item; item = item->next)
        MC_TRY(read_pipeline(in, item, &config->pipelines[config->pipeline_count++]));
    return MC_OK;
}
