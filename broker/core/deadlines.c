/* The pending requests, as a binary heap with the earliest deadline on top. */
#include "broker/core/state.h"

static bool earlier(const mc_request *a, const mc_request *b) {
    return a->deadline_ms != b->deadline_ms ? a->deadline_ms < b->deadline_ms
                                            : a->number < b->number;
}

static void place(mc_core *core, mc_request *request, size_t index) {
    core->heap[index] = request;
    request->heap_index = index;
}

/* Fills the hole at `index` with `request`, moving it up or down to where it belongs. */
static void settle(mc_core *core, mc_request *request, size_t index) {
    mc_request **heap = core->heap;
    for (; index > 0 && earlier(request, heap[(index - 1) / 2]); index = (index - 1) / 2)
        place(core, heap[(index - 1) / 2], index);
    for (size_t child; (child = 2 * index + 1) < core->pending; index = child) {
        child += child + 1 < core->pending && earlier(heap[child + 1], heap[child]);
        if (!earlier(heap[child], request))
            break;
        place(core, heap[child], index);
    }
    place(core, request, index);
}

bool mc_deadlines_add(mc_core *core, mc_request *request) {
    if (core->pending == core->heap_capacity) {
        size_t capacity = 2 * core->heap_capacity + 64;
        mc_request **heap = reallocarray(core->heap, capacity, sizeof(mc_request *));
        if (!heap)
            return false;
        core->heap = heap;
        core->heap_capacity = capacity;
    }
    settle(core, request, core->pending++);
    return true;
}

void mc_deadlines_remove(mc_core *core, mc_request *request) {
    mc_request *last = core->heap[--core->pending];
    if (last != request)
        settle(core, last, request->heap_index);
}
