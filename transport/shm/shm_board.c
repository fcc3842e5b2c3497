#include "transport/shm/shm_board.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { CACHE_LINE = 64, ROUND_BYTES = 512 << 10, LEAST_SLOT_BYTES = 512 };

/* A member that waits for only a few others yields for a moment before it sleeps, as being woken
 * costs more than a small round. */
enum { YIELD_FOR_MEMBERS = 16, YIELD_US = 100 };

/* Patience grows with the group, whose members may have to take turns on few cores. */
enum { PATIENCE_US = 20000, PATIENCE_US_PER_MEMBER = 250 };

/* A round's state. LAP tells it from the round before last, which had the same word. */
enum {
    ARRIVALS = (1 << 13) - 1,
    FIRST_SHIFT = 13, /* the first member to arrive, in as many bits */
    LAP = 1 << 26,
    DIVERTED = 1 << 27,
    UNLIKE = 1 << 28,
    SLEEPERS = 1 << 29
};

typedef struct {
    uint64_t id;
    struct {
        _Alignas(CACHE_LINE) _Atomic uint32_t state;
    } rounds[2];
    _Alignas(CACHE_LINE) uint8_t slots[];
} shared_board;

typedef struct {
    int64_t call;
    uint64_t label_size;
    uint8_t bytes[]; /* the label, then the body */
} shared_slot;

struct mc_board {
    shared_board *shared;
    int32_t member, members;
    size_t slot_bytes;
    uint64_t round;
};

static size_t slot_bytes(int32_t members) {
    size_t bytes = ROUND_BYTES / (size_t)members / CACHE_LINE * CACHE_LINE;
    return bytes < LEAST_SLOT_BYTES ? LEAST_SLOT_BYTES : bytes;
}

static size_t file_bytes(int32_t members) {
    return sizeof(shared_board) + 2 * (size_t)members * slot_bytes(members);
}

static mc_board *map(int fd, int32_t member, int32_t members) {
    assert(member < members && members <= ARRIVALS);
    struct stat info;
    if (fd < 0 || fstat(fd, &info) != 0 || (size_t)info.st_size != file_bytes(members))
        return NULL;
    mc_board *board = malloc(sizeof *board);
    void *shared = board
                       ? mmap(NULL, file_bytes(members), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                       : MAP_FAILED;
    if (shared == MAP_FAILED) {
        free(board);
        return NULL;
    }
    *board = (mc_board){
        .shared = shared, .member = member, .members = members, .slot_bytes = slot_bytes(members)};
    return board;
}

static void unmap(mc_board **board) {
    munmap((*board)->shared, file_bytes((*board)->members));
    free(*board);
    *board = NULL;
}

mc_board *mc_board_new(int32_t members, mc_board_address *address) {
    int fd = mc_shm_new_file("meshcast-board", file_bytes(members));
    bool has_address = fd >= 0 && mc_shm_address_of(fd, &address->file) &&
                       getrandom(&address->id, sizeof address->id, 0) == sizeof address->id;
    mc_board *board = has_address ? map(fd, 0, members) : NULL;
    if (board)
        board->shared->id = address->id;
    else if (fd >= 0)
        close(fd);
    return board;
}

mc_board *mc_board_open(const mc_board_address *address, int32_t member, int32_t members) {
    int fd = mc_shm_open_address(&address->file, O_RDWR);
    mc_board *board = map(fd, member, members);
    if (fd >= 0)
        close(fd);
    if (board && board->shared->id != address->id)
        unmap(&board);
    return board;
}

void mc_board_destroy(mc_board **board) {
    if (!*board)
        return;
    mc_board_divert(*board);
    unmap(board);
}

int64_t mc_board_token(const mc_board *board) {
    return (int64_t)((board->shared->id + board->round) & INT64_MAX);
}

void mc_board_advance(mc_board *board) {
    board->round++;
}

/* ---- Slots ---- */

static shared_slot *slot_of(const mc_board *board, int32_t member) {
    assert(member >= 0 && member < board->members);
    size_t index = board->round % 2 * (size_t)board->members + (size_t)member;
    return (shared_slot *)(board->shared->slots + index * board->slot_bytes);
}

mc_board_slot mc_board_read(const mc_board *board, int32_t member) {
    shared_slot *slot = slot_of(board, member);
    size_t room = board->slot_bytes - sizeof *slot;
    size_t label_size = slot->label_size < room ? slot->label_size : room;
    size_t body_at = (label_size + 7) / 8 * 8;
    return (mc_board_slot){.label = {.data = slot->bytes, .size = label_size},
                           .body = {.data = slot->bytes + body_at, .size = room - body_at}};
}

bool mc_board_write(mc_board *board, int64_t call, mc_bytes label, mc_bytes *body) {
    shared_slot *slot = slot_of(board, board->member);
    if (label.size > board->slot_bytes - sizeof *slot)
        return false;
    slot->call = call;
    slot->label_size = label.size;
    if (label.size)
        memcpy(slot->bytes, label.data, label.size);
    *body = mc_board_read(board, board->member).body;
    return true;
}

/* ---- Meeting ---- */

static _Atomic uint32_t *state_of(const mc_board *board) {
    return &board->shared->rounds[board->round % 2].state;
}

/* What the word says of this round: nothing, until some member has changed it. */
static uint32_t this_round(const mc_board *board, uint32_t word) {
    uint32_t lap = board->round / 2 % 2 ? LAP : 0;
    return (word & LAP) == lap ? word : lap;
}

static int32_t missing(const mc_board *board, uint32_t state) {
    return board->members - (int32_t)(state & ARRIVALS);
}

static bool is_decided(const mc_board *board, uint32_t state) {
    return state & DIVERTED || missing(board, state) == 0;
}

static void wake_sleepers(const mc_board *board, uint32_t state) {
    if (state & SLEEPERS)
        syscall(SYS_futex, state_of(board), FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void mc_board_divert(mc_board *board) {
    uint32_t word = atomic_load(state_of(board)), state;
    do {
        state = this_round(board, word);
        if (is_decided(board, state))
            return;
    } while (!atomic_compare_exchange_weak(state_of(board), &word, state | DIVERTED));
    wake_sleepers(board, state);
}

/* Each member compares itself with the first, so nobody has to read all the labels. */
static uint32_t with_arrival(const mc_board *board, uint32_t state) {
    if ((state & ARRIVALS) == 0)
        return state + 1 + ((uint32_t)board->member << FIRST_SHIFT);
    int32_t first = (int32_t)(state >> FIRST_SHIFT & ARRIVALS);
    if (slot_of(board, first)->call != slot_of(board, board->member)->call)
        state |= DIVERTED;
    if (!mc_bytes_equal(mc_board_read(board, first).label,
                        mc_board_read(board, board->member).label))
        state |= UNLIKE;
    return state + 1;
}

static uint32_t arrive(mc_board *board) {
    uint32_t word = atomic_load(state_of(board)), before, state;
    do {
        before = this_round(board, word);
        state = with_arrival(board, before);
    } while (!atomic_compare_exchange_weak(state_of(board), &word, state));
    if (is_decided(board, state) && !is_decided(board, before))
        wake_sleepers(board, state);
    return state;
}

static int64_t now_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static uint32_t yield_while_open(const mc_board *board, uint32_t state) {
    for (int64_t until_us = now_us() + YIELD_US; !is_decided(board, state) && now_us() < until_us;
         state = atomic_load(state_of(board)))
        sched_yield();
    return state;
}

/* Gives the state once it is decided, or when the patience has run out. */
static uint32_t sleep_while_open(const mc_board *board) {
    int64_t until_us = now_us() + PATIENCE_US + (int64_t)PATIENCE_US_PER_MEMBER * board->members;
    struct timespec until = {.tv_sec = until_us / 1000000, .tv_nsec = until_us % 1000000 * 1000};
    uint32_t state = atomic_fetch_or(state_of(board), SLEEPERS) | SLEEPERS;
    for (bool is_late = false; !is_late && !is_decided(board, state);
         state = atomic_load(state_of(board)))
        is_late = syscall(SYS_futex, state_of(board), FUTEX_WAIT_BITSET, state, &until, NULL,
                          FUTEX_BITSET_MATCH_ANY) != 0 &&
                  errno != EAGAIN && errno != EINTR;
    return state;
}

bool mc_board_meet(mc_board *board) {
    uint32_t state = arrive(board);
    if (!is_decided(board, state) && missing(board, state) <= YIELD_FOR_MEMBERS)
        state = yield_while_open(board, state);
    while (!is_decided(board, state)) {
        int32_t awaited = missing(board, state);
        state = sleep_while_open(board);
        if (missing(board, state) == awaited) {
            mc_board_divert(board);
            state = atomic_load(state_of(board));
        }
    }
    return !(state & DIVERTED);
}

bool mc_board_labels_are_alike(const mc_board *board) {
    return !(atomic_load(state_of(board)) & UNLIKE);
}
