#include "broker/launch/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PREFIX MC_WORKER_VARIABLE_PREFIX

static const char *setting(mc_arena *arena, const char *name, const char *value) {
    size_t size = strlen(name) + sizeof "=" + strlen(value);
    char *text = mc_arena_alloc(arena, size, 1);
    if (text)
        snprintf(text, size, "%s=%s", name, value);
    return text;
}

static bool is_replaced(const char *inherited, mc_value env) {
    mc_value name = mc_bin(inherited, strcspn(inherited, "="));
    for (uint32_t i = 0; i < env.size; i++)
        if (mc_value_is(name, env.pairs[i].key.bytes))
            return true;
    return strncmp(inherited, PREFIX, strlen(PREFIX)) == 0;
}

/* The broker's own variables, with the map `env` laid over them. */
static const char *const *environment_with(mc_arena *arena, mc_value env) {
    size_t count = 0;
    while (environ[count])
        count++;
    const char **all = mc_arena_alloc(arena, count + env.size + 1, sizeof *all);
    if (!all)
        return NULL;
    const char **next = all;
    for (uint32_t i = 0; i < env.size; i++)
        *next++ = setting(arena, env.pairs[i].key.bytes, env.pairs[i].value.bytes);
    for (size_t i = 0; i < count; i++)
        if (!is_replaced(environ[i], env))
            *next++ = environ[i];
    return all;
}

/* For a Python program's time before `serve`: its prints appear at once, and a crash shows where.
 */
static mc_value with_python_defaults(mc_arena *arena, mc_value env) {
    static const char *const names[] = {"PYTHONUNBUFFERED", "PYTHONFAULTHANDLER"};
    for (size_t i = 0; i < MC_COUNT(names); i++)
        if (!getenv(names[i]) && !mc_map_has_key(env, names[i]))
            env = mc_map_with(arena, env, names[i], mc_str("1"));
    return env;
}

static mc_value with_options(mc_arena *arena, mc_value env, const mc_worker_options *options,
                             const char *rank) {
    env = mc_map_with(arena, env, PREFIX "CONNECT", mc_str(options->endpoint));
    env = mc_map_with(arena, env, PREFIX "MESH", mc_str(options->mesh));
    env = mc_map_with(arena, env, PREFIX "RANK", mc_str(rank));
    return mc_map_with(arena, env, PREFIX "DEVICE", mc_str(options->device));
}

static const char *const *flags_for(mc_arena *arena, const char *program,
                                    const mc_worker_options *options, const char *rank) {
    const char *fixed[] = {program,    "worker",       "--connect", options->endpoint,
                           "--mesh",   options->mesh,  "--rank",    mc_str_copy(arena, rank).bytes,
                           "--device", options->device};
    const char **argv =
        mc_arena_alloc(arena, MC_COUNT(fixed) + 2 * options->plugin_count + 1, sizeof *argv);
    if (!argv)
        return NULL;
    memcpy(argv, fixed, sizeof fixed);
    for (size_t i = 0, at = MC_COUNT(fixed); i < options->plugin_count; i++) {
        argv[at++] = "--plugin";
        argv[at++] = options->plugins[i];
    }
    return argv;
}

mc_status mc_command_for(mc_arena *arena, const char *program, const char *const *own, mc_value env,
                         const mc_worker_options *options, mc_command *out, mc_error *err) {
    char rank[16];
    snprintf(rank, sizeof rank, "%d", options->rank);
    if (own)
        env = with_options(arena, with_python_defaults(arena, env), options, rank);
    *out = (mc_command){.argv = own ? own : flags_for(arena, program, options, rank),
                        .environment = environment_with(arena, env)};
    return mc_arena_check(arena, err);
}
