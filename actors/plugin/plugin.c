#include "actors/plugin/plugin.h"

#include "actors/builtin/builtin.h"
#include "codec/base/text.h"
#include "codec/protocol/step.h"
#include "codec/value/public_value.h"

#include <ctype.h>
#include <dlfcn.h>
#include <pthread.h>

enum { NAME_BYTES = 64, MOST_OPS = 256, MOST_REGISTERED = 64 };

/* The sizes that the first release gave the structs that have grown since. */
enum {
    FIRST_TYPE_SIZE = offsetof(mc_actor_type, handle_batch),
    FIRST_OP_SIZE = offsetof(mc_op_spec, batch)
};

enum {
    KNOWN_FLAGS =
        MC_OP_STATEFUL | MC_OP_COLLECTIVE | MC_OP_DEVICE | MC_OP_BATCH | MC_OP_EMITS | MC_OP_ROWWISE
};

_Static_assert(MC_OP_PARAMS > MC_PLUGIN_ARGS, "`out` takes a parameter too");

static struct {
    pthread_mutex_t lock;
    const mc_actor_type *types[MOST_REGISTERED];
    size_t count;
} registered = {.lock = PTHREAD_MUTEX_INITIALIZER};

static mc_status check_name(const char *name, const char *noun, mc_error *err) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    if (!name || !isalpha((unsigned char)*name) || name[strspn(name, allowed)] ||
        strlen(name) > NAME_BYTES)
        return mc_fail(err, MC_BAD_ARGUMENT,
                       "'%.80s' cannot name an %s: use a letter, then letters, digits and _, %d "
                       "at most",
                       name ? name : "", noun, NAME_BYTES);
    return MC_OK;
}

static mc_status read_help(const char *help, const char **out, mc_error *err) {
    *out = help ? help : "";
    if (!mc_text_is_utf8(*out, strlen(*out)))
        return mc_fail(err, MC_BAD_ARGUMENT, "a help text is not UTF-8");
    return MC_OK;
}

/* Rows are as long as the plugin's header made them. */
static const void *row_at(const void *rows, size_t row_size, size_t index) {
    return (const char *)rows + row_size * index;
}

/* A plugin has no struct of arguments, so each parameter gets the room of an mc_value. */
static void append_param(mc_op *op, const mc_param *param) {
    size_t index = mc_op_param_count(op);
    assert(index < MC_OP_PARAMS);
    op->params[index] =
        (mc_slot){.param = param, .offset = op->args_size, .size = sizeof(mc_value)};
    op->args_size += sizeof(mc_value);
}

static mc_status add_param(mc_plugin *plugin, const mc_arg_spec *spec, mc_op *op, mc_error *err) {
    static const mc_arg_type types[] = {
        [MC_TAKES_ANY] = MC_ARG_ANY,   [MC_TAKES_BOOL] = MC_ARG_FLAG,
        [MC_TAKES_INT] = MC_ARG_INT,   [MC_TAKES_REAL] = MC_ARG_NUMBER,
        [MC_TAKES_TEXT] = MC_ARG_TEXT, [MC_TAKES_LIST] = MC_ARG_LIST,
        [MC_TAKES_MAP] = MC_ARG_MAP,   [MC_TAKES_ARRAY] = MC_ARG_TENSOR};
    size_t index = mc_op_param_count(op);
    MC_TRY(check_name(spec->name, "argument", err));
    if (index == MC_PLUGIN_ARGS)
        return mc_fail(err, MC_TOO_LARGE, "it has more than %d arguments", MC_PLUGIN_ARGS);
    if ((size_t)spec->takes >= MC_COUNT(types))
        return mc_fail(err, MC_UNSUPPORTED, "'%s' takes the unknown type %d", spec->name,
                       spec->takes);
    for (size_t i = 0; i <= index; i++)
        if (strcmp(spec->name, i < index ? op->params[i].param->name : "out") == 0)
            return mc_fail(err, MC_BAD_ARGUMENT, "it already has the argument '%s'", spec->name);
    mc_param *param = mc_arena_alloc(plugin->arena, 1, sizeof *param);
    if (!param)
        return mc_fail_memory(err);
    *param = (mc_param){.name = spec->name,
                        .type = types[spec->takes],
                        .required = spec->required,
                        .least = INT64_MIN,
                        .most = INT64_MAX};
    append_param(op, param);
    MC_TRY(read_help(spec->help, &param->help, err));
    MC_TRY(mc_any_import(plugin->arena, spec->fallback, &param->fallback, err));
    if (param->fallback.kind &&
        mc_param_read(param, param->fallback, &(mc_value){.kind = MC_NIL}, err))
        return mc_fail(err, MC_BAD_ARGUMENT, "the fallback of %s", err->text);
    return MC_OK;
}

static mc_status read_batch(const mc_plugin *plugin, const mc_op_spec *spec, mc_op *op,
                            mc_error *err) {
    mc_batch_spec batch = {0};
    if (plugin->type.op_size >= offsetof(mc_op_spec, batch) + sizeof batch)
        batch = spec->batch;
    if (!(spec->flags & MC_OP_BATCH)) {
        if (batch.max || batch.wait_ms)
            return mc_fail(err, MC_BAD_ARGUMENT, "its batch needs the flag MC_OP_BATCH");
        if (!plugin->type.handle)
            return mc_fail(err, MC_BAD_ARGUMENT, "actor '%s' has no handle", plugin->type.name);
        return MC_OK;
    }
    if (!plugin->type.handle_batch)
        return mc_fail(err, MC_BAD_ARGUMENT, "it has MC_OP_BATCH, and its actor no handle_batch");
    if (op->emits)
        return mc_fail(err, MC_BAD_ARGUMENT,
                       "a batch op cannot emit; give it MC_OP_BATCH or MC_OP_EMITS, not both");
    MC_TRY(
        mc_as_int(mc_int(batch.max), "batch.max", 1, MC_BATCH_MOST_REQUESTS, &op->batch_max, err));
    return mc_as_int(mc_int(batch.wait_ms), "batch.wait_ms", 0, MC_BATCH_MOST_WAIT_MS,
                     &op->batch_wait_ms, err);
}

static mc_status read_op(mc_plugin *plugin, const mc_op_spec *spec, mc_plugin_op *row,
                         mc_error *err) {
    static const mc_param out = {
        .name = "out",
        .type = MC_ARG_NAME,
        .help = "keep a tensor result under this name, and return it without data"};
    *row = (mc_plugin_op){.op = {.name = spec->name,
                                 .stateful = spec->flags & MC_OP_STATEFUL,
                                 .collective = spec->flags & MC_OP_COLLECTIVE,
                                 .emits = spec->flags & MC_OP_EMITS},
                          .spec = spec,
                          .plugin = plugin};
    if (spec->flags & ~(uint32_t)KNOWN_FLAGS)
        return mc_fail(err, MC_UNSUPPORTED, "its flags, %#x, need a newer meshcast", spec->flags);
    MC_TRY(read_batch(plugin, spec, &row->op, err));
    if (spec->flags & MC_OP_ROWWISE && spec->flags & (MC_OP_STATEFUL | MC_OP_EMITS))
        return mc_fail(err, MC_BAD_ARGUMENT,
                       "with MC_OP_ROWWISE it can neither emit nor be stateful");
    if (spec->flags & MC_OP_ROWWISE)
        row->op.row_rule = mc_rows_stay_apart;
    else
        row->op.why_no_row_rule = "it may mix the rows of different requests; if it does not, give "
                                  "it the flag MC_OP_ROWWISE";
    MC_TRY(read_help(spec->help, &row->op.help, err));
    for (const mc_arg_spec *arg = spec->args; arg && arg->name;
         arg = row_at(arg, plugin->type.arg_size, 1))
        MC_TRY(add_param(plugin, arg, &row->op, err));
    append_param(&row->op, &out);
    return MC_OK;
}

static mc_status read_ops(mc_plugin *plugin, mc_error *err) {
    const mc_actor_type *type = &plugin->type;
    size_t count = 0;
    while (type->ops && count <= MOST_OPS &&
           ((const mc_op_spec *)row_at(type->ops, type->op_size, count))->name)
        count++;
    if (count == 0 || count > MOST_OPS)
        return mc_fail(err, MC_BAD_ARGUMENT, "an actor has 1 to %d ops", MOST_OPS);
    mc_plugin_op *rows = mc_arena_alloc(plugin->arena, count, sizeof *rows);
    const mc_op **ops = mc_arena_alloc(plugin->arena, count + 1, sizeof(const mc_op *));
    if (!rows || !ops)
        return mc_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        const mc_op_spec *spec = row_at(type->ops, type->op_size, i);
        MC_TRY(check_name(spec->name, "op", err));
        for (size_t j = 0; j < i; j++)
            if (strcmp(spec->name, rows[j].op.name) == 0)
                return mc_fail(err, MC_BAD_ARGUMENT, "two ops are named '%s'", spec->name);
        if (read_op(plugin, spec, &rows[i], err))
            return mc_fail(err, err->code, "op '%s': %s", spec->name, err->text);
        ops[i] = &rows[i].op;
    }
    plugin->actor = (mc_actor){.name = type->name,
                               .collectives = MC_COLLECTIVES_OWN_IF_ALONE,
                               .ops = ops,
                               .handle = mc_plugin_handle,
                               .handle_batch = mc_plugin_handle_batch};
    return MC_OK;
}

static mc_status check_type(const mc_actor_type *type, mc_actor *others, mc_error *err) {
    if (!type)
        return mc_fail(err, MC_BAD_ARGUMENT, "its table is NULL");
    if (type->abi_version != MC_PLUGIN_ABI)
        return mc_fail(err, MC_UNSUPPORTED,
                       "it was built for plugin ABI %u, and this meshcast has ABI %d; rebuild it",
                       type->abi_version, MC_PLUGIN_ABI);
    if (type->struct_size < FIRST_TYPE_SIZE || type->op_size < FIRST_OP_SIZE ||
        type->arg_size < sizeof(mc_arg_spec))
        return mc_fail(err, MC_BAD_ARGUMENT, "its table must start with MC_ACTOR_HEAD");
    MC_TRY(check_name(type->name, "actor", err));
    mc_actor_set builtin = mc_builtin_actors_with(NULL);
    mc_actor_set all = mc_builtin_actors_with(others);
    if (strcmp(type->name, "broker") == 0 || mc_actor_find(&builtin, type->name))
        return mc_fail(err, MC_BAD_ARGUMENT, "the actor name '%s' is built in", type->name);
    const mc_plugin *other = (const mc_plugin *)mc_actor_find(&all, type->name);
    if (other)
        return mc_fail(err, MC_BAD_ARGUMENT, "the actor name '%s' is taken by %s", type->name,
                       other->source);
    return MC_OK;
}

static mc_status add(const mc_actor_type *type, const char *source, mc_actor **list,
                     mc_error *err) {
    MC_TRY(check_type(type, *list, err));
    mc_arena *arena = mc_arena_new();
    mc_plugin *plugin = arena ? mc_arena_alloc(arena, 1, sizeof *plugin) : NULL;
    if (!plugin) {
        mc_arena_destroy(&arena);
        return mc_fail_memory(err);
    }
    *plugin = (mc_plugin){.arena = arena, .source = source};
    memcpy(&plugin->type, type,
           type->struct_size < sizeof *type ? type->struct_size : sizeof *type);
    while (*list)
        list = &(*list)->next;
    *list = &plugin->actor;
    return read_ops(plugin, err);
}

static mc_status add_file(const char *path, mc_actor **list, mc_error *err) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return mc_fail(err, MC_BAD_ARGUMENT, "cannot load it: %s", dlerror());
    const mc_actor_type *(*table)(void) = dlsym(library, "mc_plugin_actor");
    if (!table)
        return mc_fail(err, MC_BAD_ARGUMENT, "it does not export the function mc_plugin_actor");
    return add(table(), path, list, err);
}

/* With the lock held. */
static mc_status add_registered(mc_actor **list, mc_error *err) {
    for (size_t i = 0; i < registered.count; i++)
        MC_TRY(add(registered.types[i], "this program", list, err));
    return MC_OK;
}

mc_status mc_plugins_load(const char *const *paths, size_t count, mc_actor **list, mc_error *err) {
    *list = NULL;
    pthread_mutex_lock(&registered.lock);
    mc_status status = add_registered(list, err);
    pthread_mutex_unlock(&registered.lock);
    for (size_t i = 0; status == MC_OK && i < count; i++) {
        status = add_file(paths[i], list, err);
        if (status)
            mc_error_prefix(err, "plugin %s", paths[i]);
    }
    return status;
}

mc_status mc_plugins_register(const mc_actor_type *type, mc_error *err) {
    mc_actor *trial = NULL;
    pthread_mutex_lock(&registered.lock);
    mc_status status =
        registered.count < MOST_REGISTERED
            ? add_registered(&trial, err)
            : mc_fail(err, MC_TOO_LARGE, "a program has at most %d actors", MOST_REGISTERED);
    if (status == MC_OK)
        status = add(type, "", &trial, err);
    if (status == MC_OK)
        registered.types[registered.count++] = type;
    pthread_mutex_unlock(&registered.lock);
    mc_plugins_destroy(&trial);
    return status;
}

mc_status mc_plugins_create(mc_actor *list, const mc_runtime *runtime, mc_error *err) {
    for (mc_plugin *plugin = (mc_plugin *)list; plugin; plugin = (mc_plugin *)plugin->actor.next) {
        plugin->host = mc_plugin_host_for(runtime);
        *err->text = '\0';
        if (plugin->type.create &&
            mc_plugin_outcome(plugin->type.create(&plugin->host, &plugin->self, err), err))
            return mc_fail(err, err->code, "cannot create actor '%s' of %s: %s", plugin->actor.name,
                           plugin->source, err->text);
        plugin->created = true;
    }
    return MC_OK;
}

void mc_plugins_destroy(mc_actor **list) {
    while (*list) {
        mc_plugin *plugin = (mc_plugin *)*list;
        mc_arena *arena = plugin->arena;
        *list = plugin->actor.next;
        if (plugin->created && plugin->type.destroy)
            plugin->type.destroy(plugin->self);
        mc_arena_destroy(&arena);
    }
}
