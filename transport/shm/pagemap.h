/* What the kernel knows of this process's pages, from /proc/self/pagemap. */
#ifndef MC_TRANSPORT_SHM_PAGEMAP_H
#define MC_TRANSPORT_SHM_PAGEMAP_H

#include <stdbool.h>
#include <stddef.h>

/* For a range of a private mapping of a file: whether every page is still the file's. False too
 * where the kernel does not say. */
bool mc_pages_are_unwritten(const void *data, size_t size);

#endif
