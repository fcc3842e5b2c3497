#include "actors/tensor/collective/exchange.h"

#include "actors/tensor/collective/board_exchange.h"

mc_status mc_exchange_ask_broker(mc_comm *comm, mc_value keys, mc_value *answer, mc_error *err) {
    mc_arena *arena = comm->call->arena;
    const mc_broker_calls *broker = comm->call->runtime->broker;
    keys = mc_map_with(arena, keys, "group", mc_slice_value(arena, &comm->group));
    comm->call->runtime->has_exchanged = true;
    return broker->exchange(broker->interrupt.context, arena, keys, answer, err);
}

static mc_status read_list(const mc_comm *comm, mc_value list, const mc_value **out,
                           mc_error *err) {
    if (list.kind != MC_LIST || list.size != (uint32_t)comm->members)
        return mc_fail(err, MC_FAILED, "the broker's answer does not fit the group");
    *out = list.items;
    return MC_OK;
}

mc_status mc_exchange_say(mc_comm *comm, mc_value own, bool watch, const mc_value **said,
                          mc_error *err) {
    mc_value answer;
    MC_TRY(mc_exchange_ask_broker(
        comm, MC_MAP_OF(mc_entry("data", own), mc_entry("watch", mc_bool(watch))), &answer, err));
    return read_list(comm, mc_map_get(answer, "data"), said, err);
}

/* `board` is what this member says of its board; see board_exchange.h. */
static mc_status relay(mc_comm *comm, const mc_offer *offer, mc_value board, mc_exchanged *out,
                       mc_error *err) {
    mc_arena *arena = comm->call->arena;
    mc_value data = mc_map_with(arena, offer->announcement, "whole", offer->whole), answer;
    mc_value keys =
        MC_MAP_OF(mc_entry("data", mc_map_with(arena, data, "board", board)),
                  mc_entry("parts", offer->parts), mc_entry("watch", mc_bool(offer->watch)));
    const mc_value *parts;
    *out = (mc_exchanged){.received = out->received};
    MC_TRY(mc_exchange_ask_broker(comm, keys, &answer, err));
    MC_TRY(read_list(comm, mc_map_get(answer, "data"), &out->announcements, err));
    MC_TRY(read_list(comm, mc_map_get(answer, "parts"), &parts, err));
    for (int32_t i = 0; i < comm->members; i++) {
        mc_value got = parts[i].kind ? parts[i] : mc_map_get(out->announcements[i], "whole");
        out->received[i] = got.kind == MC_TENSOR ? got.tensor->data : (mc_bytes){0};
    }
    return MC_OK;
}

static mc_status exchange_with(mc_comm *comm, mc_board *board, const mc_offer *offer,
                               mc_exchanged *out, bool *keeps_board, mc_error *err) {
    MC_TRY(mc_board_exchange(comm, board, offer, out, err));
    *keeps_board = out->is_from_board;
    if (out->is_from_board)
        return MC_OK;
    mc_value token = mc_int(mc_board_token(board));
    MC_TRY(relay(comm, offer, token, out, err));
    *keeps_board = true;
    for (int32_t i = 0; i < comm->members; i++)
        *keeps_board &= mc_value_equal(mc_map_get(out->announcements[i], "board"), token);
    if (*keeps_board)
        mc_board_advance(board);
    return MC_OK;
}

mc_status mc_exchange(mc_comm *comm, const mc_offer *offer, mc_exchanged *out, mc_error *err) {
    mc_runtime *runtime = comm->call->runtime;
    *out = (mc_exchanged){
        .received = mc_arena_alloc(comm->call->arena, (size_t)comm->members, sizeof(mc_bytes))};
    if (!out->received)
        return mc_fail_memory(err);
    if (!mc_board_is_allowed(runtime))
        return relay(comm, offer, mc_nil(), out, err);
    mc_cached_board *cached = mc_boards_find(&runtime->boards.cached, &comm->group);
    if (!cached || !cached->board)
        return relay(comm, offer, cached ? mc_nil() : mc_bool(true), out, err);
    bool keeps_board = false;
    mc_status status = exchange_with(comm, cached->board, offer, out, &keeps_board, err);
    if (status || !keeps_board)
        mc_boards_remove(&runtime->boards.cached, cached);
    return status;
}
