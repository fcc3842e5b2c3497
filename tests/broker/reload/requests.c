#include "tests/broker/reload/world.h"

enum { MOST_STORIES = 4000, CLIENTS = 2 };

typedef enum { PLAIN, LARGE, RUN, KEEP, FORGET, RESTART } request_kind;

typedef struct {
    request_kind kind;
    int mesh;
    plan admitted_by;
    long commits_before;
    bool takes_all, is_impatient, retries, has_ended;
    unsigned ran_on;
} story;

static story stories[MOST_STORIES];
static int story_count;

void requests_reset(void) {
    story_count = 0;
}

static int begin(request_kind kind, int mesh) {
    assert_true(story_count < MOST_STORIES);
    stories[story_count] = (story){.kind = kind,
                                   .mesh = mesh,
                                   .admitted_by = world.in_force,
                                   .commits_before = tally.commits,
                                   .takes_all = kind == KEEP || below(2)};
    story *told = &stories[story_count];
    told->is_impatient = kind == PLAIN && below(5) == 0;
    told->retries = kind <= RUN && !told->takes_all && below(3) == 0;
    tally.requests++;
    return story_count++;
}

static void submit(int id, mc_value request) {
    request = mc_map_with(arena, request, "id", mc_int(id));
    request = mc_map_with(arena, request, "mesh", json("'m%d'", stories[id].mesh));
    request = mc_map_with(arena, request, "timeout_ms",
                          mc_int(stories[id].is_impatient ? 1 + below(50) : 50000));
    if (stories[id].retries)
        request = mc_map_with(arena, request, "retries", mc_int(2));
    send_to_core(true, (uint32_t)below(CLIENTS), request);
}

void requests_send_one(void) {
    int choice = below(200), mesh = below(MESHES);
    request_kind kind = choice == 0 ? KEEP : choice < 40 ? LARGE : choice < 100 ? RUN : PLAIN;
    int id = begin(kind, mesh);
    mc_value request = json("{'actor':'a','op':'op','args':{'request':%d%s}}", id,
                            kind == LARGE ? ",'large':true" : "");
    if (kind == RUN)
        request = json("{'actor':'worker','op':'run','args':{'request':%d,'program':'p'}}", id);
    if (kind == KEEP)
        request = json("{'actor':'a','op':'put','keep':'w'}");
    world.kept[mesh] += kind == KEEP;
    submit(id,
           stories[id].takes_all ? request : mc_map_with(arena, request, "select", mc_str("?")));
}

/* Not while one is pending, which would leave open whether it is kept. */
void requests_forget(int mesh) {
    for (int id = 0; id < story_count; id++)
        if (stories[id].kind == KEEP && stories[id].mesh == mesh && !stories[id].has_ended)
            return;
    world.kept[mesh] = 0;
    world.has_kept[mesh] = false;
    submit(begin(FORGET, mesh), json("{'actor':'broker','op':'forget','args':{'name':'w'}}"));
}

void requests_restart(int mesh) {
    world.may_stop[mesh] = true;
    submit(begin(RESTART, mesh), json("{'actor':'broker','op':'restart'}"));
}

static bool may_run_again(const story *told) {
    return told->retries && world.has_crashes;
}

void requests_note_run(int id, int mesh, int rank, int sharded_for, int program) {
    story *told = &stories[id];
    const mesh_plan *admitting = &told->admitted_by.meshes[told->mesh];
    promise("one run", mesh == told->mesh && (!(told->ran_on >> rank & 1) || may_run_again(told)),
            "request %d ran on m%d/%d, again or by mistake", id, mesh, rank);
    told->ran_on |= 1U << rank;
    promise("the admitting config", rank < ranks_of(admitting), "request %d ran on rank %d", id,
            rank);
    promise("the admitting config", !sharded_for || sharded_for == ranks_of(admitting),
            "request %d of %d ranks met a shard of %d", id, ranks_of(admitting), sharded_for);
    promise("the admitting config", told->kind != RUN || program == told->admitted_by.program,
            "request %d ran version %d of its program, not %d", id, program,
            told->admitted_by.program);
}

static const char *expected_ending(const story *told) {
    if (!told->admitted_by.meshes[told->mesh].is_present)
        return "unknown_mesh";
    if (told->kind == RUN && !told->admitted_by.program)
        return "not_found";
    return told->kind == LARGE && told->admitted_by.has_small_limit ? "too_large" : "ok";
}

static bool is_excused(const story *told, mc_value error) {
    mc_value code = mc_map_get(error, "code");
    if (told->kind == KEEP && fits(mc_map_get(error, "message"), mc_str("~a reload is")))
        return true;
    if (mc_value_is(code, "timeout") || mc_value_is(code, "overloaded"))
        return told->is_impatient || may_run_again(told);
    return world.has_crashes &&
           (mc_value_is(code, "worker_lost") || mc_value_is(code, "unavailable"));
}

void requests_take_reply(mc_value reply) {
    int id = (int)mc_map_get(reply, "id").integer;
    story *told = &stories[id];
    mc_value error = mc_map_get(reply, "error");
    promise("one reply", !told->has_ended, "request %d got %s too", id, shown(reply));
    told->has_ended = true;
    tally.outlived += told->commits_before < tally.commits;
    if (told->kind == KEEP) {
        world.kept[told->mesh] -= error.kind != MC_NIL;
        world.has_kept[told->mesh] |= !error.kind;
    }
    if (told->kind == FORGET || told->kind == RESTART || is_excused(told, error))
        return;
    const char *ending = error.kind ? mc_map_get(error, "code").bytes : "ok";
    promise("no failure", strcmp(ending, expected_ending(told)) == 0, "request %d got %s, not %s",
            id, error.kind ? shown(error) : ending, expected_ending(told));
    int wanted = told->takes_all ? ranks_of(&told->admitted_by.meshes[told->mesh]) : 1;
    promise("one run",
            error.kind || told->kind == KEEP || may_run_again(told) ||
                __builtin_popcount(told->ran_on) == wanted,
            "request %d ran on the ranks %#x, not on %d", id, told->ran_on, wanted);
}

void requests_check_settled(void) {
    for (int id = 0; id < story_count; id++)
        promise("one reply", stories[id].has_ended, "request %d has none", id);
}
