#include "actors/tensor/collective/board_exchange.h"

#include "codec/msgpack/message.h"

#include <fcntl.h>
#include <unistd.h>

/* Every member maps every other's block, which a larger group cannot afford. */
enum { MOST_MEMBERS_WITH_BLOCKS = 64 };

/* A slot's label is the member's announcement, and this is its body. The data follows it, or if
 * that is too large, lies in a block of the pool that its `loan` describes. */
typedef struct {
    uint32_t count; /* of the pieces: 1 for a whole, or else one for each member */
    uint32_t is_lent;
    uint64_t ends[]; /* of each piece in the data */
} contents;

typedef struct {
    mc_shm_address block;
    uint64_t offset;
} loan;

typedef struct {
    mc_comm *comm;
    mc_board *board;
    const mc_offer *offer;
    int lent_fd; /* open until the others have borrowed, or -1 */
} turn;

/* The broker refuses collectives in a request with `keep`. And it must see a collective op's first
 * exchange, or with `restart: together` each one, to tell whether a failure needs a restart. */
bool mc_board_is_allowed(const mc_runtime *runtime) {
    if (runtime->collective_op && (runtime->restarts_together || !runtime->has_exchanged))
        return false;
    return runtime->boards.are_offered && !runtime->boards.call.is_kept;
}

/* ---- Writing ---- */

static uint32_t count_pieces(const mc_offer *offer) {
    return offer->parts.kind ? offer->parts.size : 1;
}

static mc_bytes piece_of(const mc_offer *offer, uint32_t index) {
    mc_value piece = offer->parts.kind ? offer->parts.items[index] : offer->whole;
    return piece.kind ? piece.tensor->data : (mc_bytes){0};
}

/* A member takes its own part from its offer. */
static void copy_pieces(const turn *self, uint8_t *to) {
    for (uint32_t i = 0; i < count_pieces(self->offer); i++) {
        mc_bytes piece = piece_of(self->offer, i);
        if (piece.size && !(self->offer->parts.kind && i == (uint32_t)self->comm->member))
            memcpy(to, piece.data, piece.size);
        to += piece.size;
    }
}

static bool lie_end_to_end(const mc_offer *offer) {
    for (uint32_t i = 1; i < count_pieces(offer); i++) {
        mc_bytes before = piece_of(offer, i - 1);
        if (piece_of(offer, i).data != before.data + before.size)
            return false;
    }
    return true;
}

/* Data that lies in a block already is not copied. */
static bool lend(turn *self, size_t size, loan *out) {
    mc_bytes block;
    if (self->comm->members > MOST_MEMBERS_WITH_BLOCKS)
        return false;
    if (lie_end_to_end(self->offer))
        self->lent_fd = mc_shm_lend(piece_of(self->offer, 0), &out->offset);
    if (self->lent_fd < 0 &&
        mc_shm_alloc(size < MC_SHM_MIN_BYTES ? MC_SHM_MIN_BYTES : size, &block)) {
        copy_pieces(self, block.data);
        self->lent_fd = mc_shm_lend(block, &out->offset);
        mc_bytes_unref(&block);
    }
    return self->lent_fd >= 0 && mc_shm_address_of(self->lent_fd, &out->block);
}

static size_t head_bytes(uint32_t count) {
    return sizeof(contents) + count * sizeof(uint64_t);
}

/* False if the offer must go through the broker, which also refuses what passes its limit. */
static bool write_offer(turn *self, mc_bytes label) {
    const mc_runtime *runtime = self->comm->call->runtime;
    uint32_t count = count_pieces(self->offer);
    mc_bytes body;
    if (!mc_board_write(self->board, runtime->boards.call.id, label, &body) ||
        body.size < head_bytes(count) + sizeof(loan))
        return false;
    contents *head = (contents *)body.data;
    size_t size = 0;
    for (uint32_t i = 0; i < count; i++) {
        size += piece_of(self->offer, i).size;
        head->ends[i] = size;
    }
    if (label.size + size > runtime->boards.most_bytes)
        return false;
    head->count = count;
    head->is_lent = size > body.size - head_bytes(count);
    if (head->is_lent)
        return lend(self, size, (loan *)&head->ends[count]);
    copy_pieces(self, (uint8_t *)&head->ends[count]);
    return true;
}

/* ---- Reading ---- */

/* Where the piece lies that a member has for this one. */
typedef struct {
    const uint8_t *data; /* in the slot, */
    const loan *loan;    /* or else in a block */
    uint64_t start, size;
} place;

static place find_piece(const turn *self, int32_t from) {
    mc_bytes body = mc_board_read(self->board, from).body;
    const contents *head = (const contents *)body.data;
    assert(head->count == 1 || head->count == (uint32_t)self->comm->members);
    int32_t index = head->count == 1 ? 0 : self->comm->member;
    uint64_t start = index ? head->ends[index - 1] : 0;
    place found = {.start = start, .size = head->ends[index] - start};
    const uint64_t *rest = &head->ends[head->count];
    if (head->is_lent) {
        found.loan = (const loan *)rest;
    } else {
        assert(head_bytes(head->count) + head->ends[index] <= body.size);
        found.data = (const uint8_t *)rest + start;
    }
    return found;
}

static bool borrow(mc_arena *arena, place piece, mc_bytes *out) {
    mc_error no_memory;
    int fd = mc_shm_open_address(&piece.loan->block, O_RDONLY);
    if (fd < 0)
        return false;
    bool borrowed = mc_shm_borrow(fd, piece.loan->offset + piece.start, piece.size, out);
    close(fd);
    return borrowed && mc_arena_adopt(arena, *out, &no_memory) == MC_OK;
}

/* What lies in slots is copied, as they are written again in the round after next. */
static mc_status copy_received(const turn *self, size_t size, mc_bytes *received, mc_error *err) {
    mc_bytes copies;
    MC_TRY(mc_arena_bytes(self->comm->call->arena, size, &copies, err));
    size_t at = 0;
    for (int32_t i = 0; i < self->comm->members; i++) {
        if (received[i].owner || !received[i].size || i == self->comm->member)
            continue;
        memcpy(copies.data + at, received[i].data, received[i].size);
        received[i] = mc_bytes_part(copies, at, received[i].size);
        at += received[i].size;
    }
    return MC_OK;
}

typedef enum { NONE_LENT, ALL_BORROWED, SOME_OUT_OF_REACH } loans;

static mc_status read_pieces(const turn *self, mc_bytes *received, loans *found, mc_error *err) {
    const mc_comm *comm = self->comm;
    size_t in_slots = 0;
    *found = NONE_LENT;
    for (int32_t i = 0; i < comm->members; i++) {
        place piece = find_piece(self, i);
        if (piece.loan && *found == NONE_LENT)
            *found = ALL_BORROWED;
        if (i == comm->member) {
            received[i] = piece_of(self->offer, (uint32_t)i);
        } else if (!piece.loan) {
            received[i] = (mc_bytes){.data = (uint8_t *)piece.data, .size = piece.size};
            in_slots += piece.size;
        } else if (!borrow(comm->call->arena, piece, &received[i])) {
            *found = SOME_OUT_OF_REACH;
            return MC_OK;
        }
    }
    return copy_received(self, in_slots, received, err);
}

static mc_status read_announcements(const turn *self, mc_exchanged *out, mc_error *err) {
    mc_arena *arena = self->comm->call->arena;
    out->are_alike = mc_board_labels_are_alike(self->board);
    int32_t count = out->are_alike ? 1 : self->comm->members;
    mc_value *announcements = mc_arena_alloc(arena, (size_t)count, sizeof *announcements);
    if (!announcements)
        return mc_fail_memory(err);
    for (int32_t i = 0; i < count; i++) {
        mc_bytes label = mc_board_read(self->board, i).label, copy;
        MC_TRY(mc_arena_bytes(arena, label.size, &copy, err));
        memcpy(copy.data, label.data, label.size);
        MC_TRY(mc_decode(arena, &copy, 1, &announcements[i], err));
    }
    out->announcements = announcements;
    return MC_OK;
}

/* ---- Meeting ---- */

/* `has_met` says whether all members have written this round. */
static mc_status meet(const turn *self, bool has_written, bool *has_met, mc_error *err) {
    *has_met = has_written && mc_board_meet(self->board);
    if (!has_written)
        mc_board_divert(self->board);
    if (*has_met || !has_written)
        return MC_OK;
    mc_value answer, keys = MC_MAP_OF(mc_entry("board", mc_int(mc_board_token(self->board))),
                                      mc_entry("watch", mc_bool(self->offer->watch)));
    MC_TRY(mc_exchange_ask_broker(self->comm, keys, &answer, err));
    *has_met = mc_value_equal(mc_map_get(answer, "met"), mc_bool(true));
    return MC_OK;
}

/* The broker is told once for a run of collectives over one group, and does not answer. */
static mc_status ask_to_be_watched(const mc_comm *comm, mc_error *err) {
    mc_runtime *runtime = comm->call->runtime;
    const mc_broker_calls *broker = runtime->broker;
    if (runtime->boards.call.is_watched &&
        mc_slice_same_layout(&runtime->boards.watched, &comm->group))
        return MC_OK;
    mc_value group = mc_slice_value(comm->call->arena, &comm->group);
    MC_TRY(mc_arena_check(comm->call->arena, err));
    MC_TRY(broker->watch(broker->interrupt.context, group, err));
    runtime->boards.call.is_watched = true;
    runtime->boards.watched = comm->group;
    return MC_OK;
}

/* After a round with loans, one more tells each lender that all have borrowed. */
static mc_status take_turn(turn *self, mc_bytes label, mc_exchanged *out, mc_error *err) {
    bool has_met;
    loans found;
    MC_TRY(meet(self, write_offer(self, label), &has_met, err));
    if (!has_met)
        return MC_OK;
    MC_TRY(read_announcements(self, out, err));
    MC_TRY(read_pieces(self, out->received, &found, err));
    mc_board_advance(self->board);
    if (found != NONE_LENT) {
        int64_t call = self->comm->call->runtime->boards.call.id;
        bool has_written = found == ALL_BORROWED &&
                           mc_board_write(self->board, call, (mc_bytes){0}, &(mc_bytes){0});
        MC_TRY(meet(self, has_written, &has_met, err));
        if (!has_met)
            return MC_OK;
        mc_board_advance(self->board);
    }
    out->is_from_board = true;
    return self->offer->watch ? ask_to_be_watched(self->comm, err) : MC_OK;
}

mc_status mc_board_exchange(mc_comm *comm, mc_board *board, const mc_offer *offer,
                            mc_exchanged *out, mc_error *err) {
    turn self = {.comm = comm, .board = board, .offer = offer, .lent_fd = -1};
    mc_msg label = {0};
    MC_TRY(mc_call_check(comm->call, err));
    mc_status status = mc_encode(offer->announcement, MC_FRAMES_NEVER, &label, err);
    if (status == MC_OK)
        status = take_turn(&self, *mc_msg_frames(&label), out, err);
    mc_msg_clear(&label);
    if (self.lent_fd >= 0)
        close(self.lent_fd);
    return status;
}

/* ---- Setting up ---- */

/* The first member has made `*board`, or failed to; the others open it. */
static mc_status share(mc_comm *comm, mc_board_address address, bool watch, mc_board **board,
                       mc_error *err) {
    const mc_value *said;
    mc_value own = *board ? mc_bin(&address, sizeof address) : mc_nil();
    MC_TRY(mc_exchange_say(comm, own, watch, &said, err));
    if (comm->member > 0 && said[0].kind == MC_BIN && said[0].size == sizeof address) {
        memcpy(&address, said[0].bytes, sizeof address);
        *board = mc_board_open(&address, comm->member, comm->members);
    }
    MC_TRY(mc_exchange_say(comm, mc_bool(*board != NULL), watch, &said, err));
    for (int32_t i = 0; i < comm->members; i++)
        if (!mc_value_equal(said[i], mc_bool(true)))
            mc_board_destroy(board);
    return MC_OK;
}

mc_status mc_board_set_up(mc_comm *comm, const mc_exchanged *last, bool watch, mc_error *err) {
    mc_cached_board **boards = &comm->call->runtime->boards.cached;
    if (last->is_from_board || mc_boards_find(boards, &comm->group))
        return MC_OK;
    for (int32_t i = 0; i < comm->members; i++)
        if (!mc_map_get(last->announcements[i], "board").kind)
            return MC_OK;
    mc_board_address address = {0};
    mc_board *board = comm->member == 0 ? mc_board_new(comm->members, &address) : NULL;
    int fd = board ? address.file.fd : -1;
    mc_status status = share(comm, address, watch, &board, err);
    if (fd >= 0)
        close(fd);
    if (status)
        mc_board_destroy(&board);
    else
        mc_boards_add(boards, &comm->group, board);
    return status;
}
