/* The pending requests, as a binary heap with the earliest deadline on top. */
#include "broker/core/state.h"

static void place(mc_core *core, mc_deadline entry, size_t index) {
    core->heap[index] = entry;
    entry.request->heap_index = index;
}

/* Fills the hole at `index` with `entry`, moving it up or down to where it belongs. */
static void settle(mc_core *core, mc_deadline entry, size_t index) {
    const mc_deadline *heap = core->heap;
    for (; index > 0 && entry.at_ms < heap[(index - 1) / 2].at_ms; index = (index - 1) / 2)
        place(core, heap[(index - 1) / 2], index);
    for (size_t child; (child = 2 * index + 1) < core->pending; index = child) {
        child += child + 1 < core->pending && heap[child + 1].at_ms < heap[child].at_ms;
        if (heap[child].at_ms >= entry.at_ms)
            break;
        place(core, heap[child], index);
    }
    place(core, entry, index);
}

bool mc_deadlines_add(mc_core *core, mc_request *request) {
    if (core->pending == core->heap_capacity) {
        size_t capacity = 2 * core->heap_capacity + 64;
        mc_deadline *heap = reallocarray(core->heap, capacity, sizeof *heap);
        if (!heap)
            return false;
        core->heap = heap;
        core->heap_capacity = capacity;
    }
    settle(core, (mc_deadline){request->deadline_ms, request}, core->pending++);
    return true;
}

void mc_deadlines_remove(mc_core *core, mc_request *request) {
    mc_deadline last = core->heap[--core->pending];
    if (last.request != request)
        settle(core, last, request->heap_index);
}
