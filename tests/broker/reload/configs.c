#include "tests/broker/reload/world.h"

static mesh_plan random_mesh(void) {
    return (mesh_plan){.is_present = true,
                       .is_sharded = below(4) == 0,
                       .rows = 1 + below(3),
                       .columns = 1 + below(2)};
}

plan first_plan(void) {
    return (plan){.meshes = {random_mesh(), random_mesh()}, .program = below(2)};
}

static void change_one_thing(plan *it) {
    mesh_plan *mesh = &it->meshes[below(MESHES)];
    int choice = below(20);
    if (choice < 3)
        it->program = below(4);
    else if (choice < 5)
        it->has_small_limit = !it->has_small_limit;
    else if (choice < 6)
        it->has_data_dir = true;
    else if (!mesh->is_present)
        *mesh = random_mesh();
    else if (choice < 11)
        mesh->rows = 1 + below(3);
    else if (choice < 13)
        mesh->columns = 1 + below(2);
    else if (choice < 16)
        mesh->version++;
    else if (choice < 17)
        mesh->is_fair = !mesh->is_fair;
    else if (choice < 18)
        mesh->is_broken = true;
    else
        *mesh = (mesh_plan){0};
}

plan changed_plan(plan from) {
    for (int count = below(4); count > 0; count--)
        change_one_thing(&from);
    int ranks = 0;
    for (int i = 0; i < MESHES; i++)
        ranks += ranks_of(&from.meshes[i]);
    if (ranks == 0)
        from.meshes[below(MESHES)] = random_mesh();
    return from;
}

mc_config *config_of(const plan *wanted) {
    char *text;
    size_t size;
    FILE *file = open_memstream(&text, &size);
    if (wanted->has_data_dir)
        fprintf(file, "data_dir: data\n");
    if (wanted->has_small_limit)
        fprintf(file, "limits: {message_bytes: %d}\n", SMALL_LIMIT_BYTES);
    if (wanted->program)
        fprintf(file, "programs: {p: [{op: a.op, args: {version: %d}}]}\n", wanted->program);
    fprintf(file, "meshes:\n");
    for (int i = 0; i < MESHES; i++) {
        const mesh_plan *mesh = &wanted->meshes[i];
        if (mesh->is_present)
            fprintf(file,
                    "  m%d: {shape: 'r=%d,c=%d', queue: %s, env: {VERSION: %d%s}, init: [%s]}\n", i,
                    mesh->rows, mesh->columns, mesh->is_fair ? "fair" : "ordered", mesh->version,
                    mesh->is_broken ? ", BROKEN: 1" : "",
                    mesh->is_sharded ? "{op: a.shard}" : "{op: eval}");
    }
    fclose(file);
    mc_config *config;
    assert_ok(mc_config_parse("plan", text, size, NULL, &config, &err));
    free(text);
    return config;
}
