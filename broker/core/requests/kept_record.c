#include "broker/core/requests/kept_record.h"

#include "broker/core/state.h"

void mc_kept_record_clear(mc_kept_record *record) {
    free(record->mesh);
    free(record->name);
    mc_msg_clear(&record->frames);
    *record = (mc_kept_record){0};
}

static mc_status encode_about(mc_arena *arena, const mc_replay_entry *entry, mc_msg *out,
                              mc_error *err) {
    const mc_shared_header *header = entry->header;
    mc_value counts = mc_list(arena, (size_t)entry->count);
    for (int32_t i = 0; i < entry->count; i++)
        mc_list_add(&counts, mc_int(entry->calls[i].count));
    mc_value about = MC_MAP_OF(
        mc_entry("actor", mc_str(header->actor)), mc_entry("op", mc_str(header->op)),
        mc_entry("mode", mc_str(mc_mode_names[header->mode])),
        mc_entry("chosen", mc_bool(header->chosen)), mc_entry("timed", mc_bool(header->timed)),
        mc_entry("slice", header->packed_slice),
        mc_entry("shape", mc_slice_value(arena, &entry->mesh->config->shape)),
        mc_entry("bytes", mc_int((int64_t)entry->bytes)), mc_entry("frames", counts));
    MC_TRY(mc_arena_check(arena, err));
    return mc_encode(about, MC_FRAMES_NEVER, out, err);
}

mc_status mc_kept_record_fill(mc_replay_entry *entry, mc_kept_record *record, mc_error *err) {
    mc_arena *arena = mc_arena_new();
    mc_status status =
        arena ? encode_about(arena, entry, &record->frames, err) : mc_fail_memory(err);
    mc_arena_destroy(&arena);
    for (int32_t i = 0; status == MC_OK && i < entry->count; i++)
        status = mc_msg_share(&entry->calls[i], &record->frames, err);
    record->number = entry->number;
    return status;
}

/* ---- Restoring ---- */

#define MISFIT_HINT "; start with the config that it was kept under, and drop it with broker.forget"

static mc_status read_header(mc_value about, mc_request_keys *keys, mc_target *target,
                             mc_error *err) {
    int mode;
    MC_TRY(mc_as_text(mc_map_get(about, "actor"), "actor", &keys->actor, err));
    MC_TRY(mc_as_text(mc_map_get(about, "op"), "op", &keys->op, err));
    MC_TRY(mc_as_choice(mc_map_get(about, "mode"), "mode", mc_mode_names, &mode, err));
    keys->mode = (mc_mode)mode;
    MC_TRY(mc_as_bool(mc_map_get(about, "timed"), "timed", &keys->timings, err));
    MC_TRY(mc_as_bool(mc_map_get(about, "chosen"), "chosen", &target->chosen, err));
    MC_TRY(mc_as_slice(mc_map_get(about, "slice"), &target->slice, err));
    target->choices = mc_one_choice(target->slice.offset);
    return MC_OK;
}

/* Its calls hold pieces and coordinates that mean something else in another shape. */
static mc_status check_shape(mc_value about, const mc_mesh *mesh, mc_error *err) {
    mc_slice kept;
    MC_TRY(mc_as_slice(mc_map_get(about, "shape"), &kept, err));
    mc_shape_text was = mc_slice_text(&kept), is = mc_slice_text(&mesh->config->shape);
    if (strcmp(was.text, is.text) == 0)
        return MC_OK;
    return mc_fail(err, MC_BAD_ARGUMENT, "the mesh was %.80s, and is now %.80s" MISFIT_HINT,
                   was.text, is.text);
}

static mc_status share_calls(mc_value counts, mc_msg *frames, mc_replay_entry *entry,
                             mc_error *err) {
    uint32_t next = 1;
    if (counts.kind != MC_LIST || counts.size != (uint32_t)entry->count)
        return mc_fail(err, MC_BAD_ARGUMENT, "it does not have a call for each rank");
    for (int32_t i = 0; i < entry->count; i++) {
        int64_t count;
        MC_TRY(mc_as_int(counts.items[i], "frames", 1, frames->count - next, &count, err));
        for (; count; count--)
            MC_TRY(mc_msg_add(&entry->calls[i], mc_bytes_ref(mc_msg_frames(frames)[next++]), err));
    }
    return MC_OK;
}

static mc_status restore(mc_core *core, mc_kept_record *record, mc_replay_entry **entry,
                         mc_error *err) {
    mc_request_keys keys = {0};
    mc_target target = {0};
    mc_value about;
    int64_t bytes;
    assert(record->frames.count > 0);
    if (mc_find_mesh(core, record->mesh, &target.mesh, err))
        return mc_fail(err, MC_UNKNOWN_MESH, "the config has no such mesh" MISFIT_HINT);
    MC_TRY(mc_decode(core->request_arena, mc_msg_frames(&record->frames), 1, &about, err));
    MC_TRY(check_shape(about, target.mesh, err));
    MC_TRY(read_header(about, &keys, &target, err));
    MC_TRY(mc_as_int(mc_map_get(about, "bytes"), "bytes", 0, INT64_MAX / 2, &bytes, err));
    MC_TRY(mc_replay_log_check_room(core, target.mesh, record->name, (size_t)bytes, err));

    *entry = mc_replay_entry_new(target.mesh, record->name, mc_slice_count(&target.slice));
    if (!*entry)
        return mc_fail_memory(err);
    (*entry)->number = record->number;
    (*entry)->bytes = (size_t)bytes;
    (*entry)->header = mc_shared_header_for(NULL, &keys, &target);
    if (!(*entry)->header)
        return mc_fail_memory(err);
    return share_calls(mc_map_get(about, "frames"), &record->frames, *entry, err);
}

/* Its calls carry its number as their id, so new requests count on from there. */
mc_status mc_core_restore(mc_core *core, mc_kept_record *record, mc_error *err) {
    mc_replay_entry *entry = NULL;
    assert(record->number > core->requests.last_number);
    mc_status status = restore(core, record, &entry, err);
    mc_arena_reset(core->request_arena);
    if (status) {
        mc_replay_entry_destroy(&entry);
        return status;
    }
    mc_replay_log_add(&core->replay_log, entry);
    mc_replay_log_confirm(&core->replay_log, entry);
    core->requests.last_number = record->number;
    return MC_OK;
}
