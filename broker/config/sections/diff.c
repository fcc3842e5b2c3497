#include "broker/config/diff.h"

#include "broker/config/sections/sections.h"
#include "broker/pipeline/formats/format.h"
#include "codec/base/text.h"

#include <stdlib.h>

/* A map of the file, and the struct that was filled from it. */
typedef struct {
    const mc_yaml *source;
    const void *fields;
} section;

const mc_mesh_config *mc_config_mesh(const mc_config *config, const char *name) {
    for (size_t i = 0; i < config->mesh_count; i++)
        if (strcmp(config->meshes[i].name, name) == 0)
            return &config->meshes[i];
    return NULL;
}

const mc_pipeline_config *mc_config_pipeline(const mc_config *config, const char *name) {
    for (size_t i = 0; i < config->pipeline_count; i++)
        if (strcmp(config->pipelines[i].name, name) == 0)
            return &config->pipelines[i];
    return NULL;
}

/* ---- One key ---- */

static bool same_text(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

/* The order of a map's keys does not count. */
static bool same_yaml(const mc_yaml *a, const mc_yaml *b) {
    if (!a || !b)
        return a == b;
    if (a->value.kind != b->value.kind || a->value.size != b->value.size)
        return false;
    if (a->text)
        return same_text(a->text, b->text);
    for (const mc_yaml *item = a->first, *other = b->first; item;
         item = item->next, other = other->next) {
        bool is_in_place = !item->key || same_text(item->key, other->key);
        if (!same_yaml(item, is_in_place ? other : mc_config_find(b, item->key)))
            return false;
    }
    return true;
}

static bool same_source(const mc_config_key *key, section a, section b) {
    const mc_yaml *one = mc_config_find(a.source, key->name);
    const mc_yaml *other = mc_config_find(b.source, key->name);
    if (!one != !other && key->default_text)
        return same_text((one ? one : other)->text, key->default_text);
    return same_yaml(one, other);
}

static bool same_value(const mc_config_key *key, section a, section b) {
    if (key->same)
        return key->same(a.fields, b.fields);
    const void *one = (const char *)a.fields + key->offset;
    const void *other = (const char *)b.fields + key->offset;
    switch (key->type) {
    case MC_FIELD_NONE:
        return same_source(key, a, b);
    case MC_FIELD_BOOL:
        return *(const bool *)one == *(const bool *)other;
    case MC_FIELD_INT:
    case MC_FIELD_SIZE:
        return *(const int64_t *)one == *(const int64_t *)other;
    case MC_FIELD_TEXT:
        return same_text(*(const char *const *)one, *(const char *const *)other);
    case MC_FIELD_ENUM:
        return *(const unsigned *)one == *(const unsigned *)other;
    }
    abort();
}

/* ---- Meshes, pipelines and sockets ---- */

static section mesh_section(const mc_mesh_config *mesh) {
    return (section){.source = mesh->source, .fields = mesh};
}

static section pipeline_section(const mc_pipeline_config *pipeline) {
    return (section){.source = pipeline->source, .fields = pipeline};
}

static bool same_keys(const mc_config_key *keys, section a, section b) {
    for (const mc_config_key *key = keys; key->name; key++)
        if (!same_value(key, a, b))
            return false;
    return true;
}

static bool differs_only_live(const mc_config_key *keys, section a, section b) {
    for (const mc_config_key *key = keys; key->name; key++)
        if (!key->is_live && !same_value(key, a, b))
            return false;
    return true;
}

bool mc_mesh_same_workers(const mc_mesh_config *a, const mc_mesh_config *b) {
    return differs_only_live(mc_mesh_keys, mesh_section(a), mesh_section(b));
}

bool mc_mesh_same_shape(const mc_mesh_config *a, const mc_mesh_config *b) {
    return same_value(mc_config_key_named(mc_mesh_keys, "shape"), mesh_section(a), mesh_section(b));
}

bool mc_pipeline_same(const mc_pipeline_config *a, const mc_pipeline_config *b) {
    return same_keys(mc_pipeline_keys, pipeline_section(a), pipeline_section(b));
}

/* For a table whose struct is `a` and `b`, in the maps of these sockets. */
static bool same_socket_keys(const mc_config_key *keys, const mc_socket_config *one, const void *a,
                             const mc_socket_config *other, const void *b) {
    return differs_only_live(keys, (section){one->source, a}, (section){other->source, b});
}

static bool same_socket(const mc_socket_config *a, const mc_socket_config *b) {
    return same_socket_keys(mc_socket_keys, a, a, b, b);
}

bool mc_socket_same(const mc_socket_config *a, const mc_socket_config *b) {
    return same_yaml(a->source, b->source) && same_socket(a, b);
}

bool mc_input_same_socket(const mc_input_config *a, const mc_input_config *b) {
    return same_socket(&a->socket, &b->socket) &&
           same_socket_keys(mc_input_keys, &a->socket, a, &b->socket, b);
}

bool mc_output_same_place(const mc_output_config *a, const mc_output_config *b) {
    return same_socket(&a->socket, &b->socket) &&
           same_socket_keys(mc_output_keys, &a->socket, a, &b->socket, b) &&
           same_socket_keys(mc_file_keys, &a->socket, &a->file, &b->socket, &b->file);
}

bool mc_input_same_format(const mc_input_config *a, const mc_input_config *b) {
    const mc_socket_config *one = &a->socket, *other = &b->socket;
    const mc_config_key *options = one->format->input_keys;
    return one->format == other->format &&
           (!options ||
            same_socket_keys(options, one, one->format_options, other, other->format_options));
}

/* ---- The list of changes ---- */

typedef struct {
    mc_arena *arena;
    mc_value changes;
    size_t capacity;
    char fixed[300]; /* the paths of those that need a new broker */
} change_list;

typedef struct {
    char text[200];
} key_path;

static key_path path_of(const char *parent, const char *name) {
    key_path path;
    snprintf(path.text, sizeof path.text, "%.100s%s%.80s", parent, *parent ? "." : "", name);
    return path;
}

static void add_change(change_list *list, const char *parent, const char *name,
                       const char *change) {
    if (list->changes.size == list->capacity) {
        list->capacity = 2 * list->capacity + 8;
        mc_value longer = mc_list(list->arena, list->capacity);
        for (uint32_t i = 0; i < list->changes.size; i++)
            mc_list_add(&longer, list->changes.items[i]);
        list->changes = longer;
    }
    key_path path = path_of(parent, name);
    mc_value entry =
        MC_MAP_OF(mc_entry("path", mc_str(path.text)), mc_entry("change", mc_str(change)));
    mc_list_add(&list->changes, mc_value_copy(list->arena, entry));
}

static void add_fixed(change_list *list, const char *parent, const char *name) {
    mc_text_list(list->fixed, sizeof list->fixed, path_of(parent, name).text);
}

static void list_keys(change_list *list, const char *parent, const mc_config_key *keys, section a,
                      section b) {
    for (const mc_config_key *key = keys; key->name; key++)
        if (!same_value(key, a, b))
            add_change(list, parent, key->name, "changed");
}

static void list_fixed_keys(change_list *list, const char *parent, const mc_config_key *keys,
                            section a, section b) {
    for (const mc_config_key *key = keys; key->name; key++)
        if (!key->is_live && !same_value(key, a, b))
            add_fixed(list, parent, key->name);
}

/* A section of the broker's own, whose struct lies at `offset` in the config. */
static void list_section(change_list *list, const mc_config *from, const mc_config *to,
                         const char *name, const mc_config_key *keys, size_t offset) {
    section a = {mc_config_find(from->source, name), (const char *)from + offset};
    section b = {mc_config_find(to->source, name), (const char *)to + offset};
    list_fixed_keys(list, name, keys, a, b);
    list_keys(list, name, keys, a, b);
}

/* A listener keeps the mechanism that it was bound with. */
static void check_curve(change_list *list, const char *name, const mc_access *a,
                        const mc_access *b) {
    if (!a->key_count != !b->key_count)
        add_fixed(list, "security", name);
}

static void list_added_and_removed(change_list *list, const mc_config *from, const mc_config *to,
                                   const char *name) {
    const mc_yaml *a = mc_config_find(from->source, name), *b = mc_config_find(to->source, name);
    for (const mc_yaml *item = a ? a->first : NULL; item; item = item->next)
        if (!mc_config_find(b, item->key))
            add_change(list, name, item->key, "removed");
    for (const mc_yaml *item = b ? b->first : NULL; item; item = item->next)
        if (!mc_config_find(a, item->key))
            add_change(list, name, item->key, "added");
}

static void list_programs(change_list *list, const mc_config *from, const mc_config *to) {
    list_added_and_removed(list, from, to, "programs");
    for (uint32_t i = 0; i < to->programs.size; i++) {
        const char *name = to->programs.pairs[i].key.bytes;
        mc_value before = mc_map_get(from->programs, name);
        if (before.kind &&
            !(mc_value_equal(before, to->programs.pairs[i].value) &&
              mc_value_equal(mc_map_get(from->batches, name), mc_map_get(to->batches, name))))
            add_change(list, "programs", name, "changed");
    }
}

static void list_meshes(change_list *list, const mc_config *from, const mc_config *to) {
    list_added_and_removed(list, from, to, "meshes");
    for (const mc_mesh_config *mesh = to->meshes; mesh < to->meshes + to->mesh_count; mesh++) {
        const mc_mesh_config *before = mc_config_mesh(from, mesh->name);
        if (before)
            list_keys(list, path_of("meshes", mesh->name).text, mc_mesh_keys, mesh_section(before),
                      mesh_section(mesh));
    }
    if (strcmp(from->meshes->name, to->meshes->name) != 0)
        add_change(list, "meshes", to->meshes->name, "now first");
}

static void list_pipelines(change_list *list, const mc_config *from, const mc_config *to) {
    list_added_and_removed(list, from, to, "pipelines");
    for (size_t i = 0; i < to->pipeline_count; i++) {
        const mc_pipeline_config *pipeline = &to->pipelines[i];
        const mc_pipeline_config *before = mc_config_pipeline(from, pipeline->name);
        if (before)
            list_keys(list, path_of("pipelines", pipeline->name).text, mc_pipeline_keys,
                      pipeline_section(before), pipeline_section(pipeline));
    }
}

mc_status mc_config_diff(const mc_config *from, const mc_config *to, mc_arena *arena,
                         mc_value *changes, mc_error *err) {
    change_list list = {.arena = arena, .changes = mc_list(arena, 0)};
    section a = {from->source, from}, b = {to->source, to};
    if (strcmp(from->folder, to->folder) != 0) /* every relative path would mean another file */
        add_fixed(&list, "", "the config's folder");
    list_fixed_keys(&list, "", mc_root_keys, a, b);
    check_curve(&list, "clients", &from->clients, &to->clients);
    check_curve(&list, "workers", &from->workers, &to->workers);
    list_section(&list, from, to, "security", mc_security_keys, 0);
    list_section(&list, from, to, "limits", mc_limits_keys, offsetof(mc_config, limits));
    if (*list.fixed)
        return mc_fail(err, MC_UNSUPPORTED,
                       "%s cannot change while the broker runs; undo that, or start it again",
                       list.fixed);
    list_programs(&list, from, to);
    list_meshes(&list, from, to);
    list_pipelines(&list, from, to);
    *changes = list.changes;
    return mc_arena_check(arena, err);
}
