#include "transport/shm/pagemap.h"

#include <fcntl.h>
#include <stdint.h>
#include <unistd.h>

/* Bits of a page's entry. */
#define PRESENT (UINT64_C(1) << 63)
#define SWAPPED (UINT64_C(1) << 62)
#define OF_FILE (UINT64_C(1) << 61)

enum { ENTRIES = 1024 }; /* in one read */

typedef enum { ALL_OF_FILE, SOME_PRIVATE, UNKNOWN } finding;

static finding look_at(int pagemap, const void *data, size_t size) {
    uint64_t entries[ENTRIES];
    uintptr_t page_bytes = (uintptr_t)getpagesize();
    uintptr_t end = ((uintptr_t)data + size + page_bytes - 1) / page_bytes;
    for (uintptr_t page = (uintptr_t)data / page_bytes; page < end; page += ENTRIES) {
        size_t count = end - page < ENTRIES ? end - page : ENTRIES;
        size_t bytes = count * sizeof *entries;
        if (pread(pagemap, entries, bytes, (off_t)(page * sizeof *entries)) != (ssize_t)bytes)
            return UNKNOWN;
        for (size_t i = 0; i < count; i++)
            if ((entries[i] & (PRESENT | SWAPPED)) && !(entries[i] & OF_FILE))
                return SOME_PRIVATE;
    }
    return ALL_OF_FILE;
}

/* A sandbox might give only zeros, so a page of the stack must first show as written. */
bool mc_pages_are_unwritten(const void *data, size_t size) {
    int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (pagemap < 0)
        return false;
    bool unwritten = look_at(pagemap, &pagemap, sizeof pagemap) == SOME_PRIVATE &&
                     look_at(pagemap, data, size) == ALL_OF_FILE;
    close(pagemap);
    return unwritten;
}
