/* Blocks of memory that processes share, pooled for the whole process. Any thread may call these.
 *
 * A block is a memfd, so it has no name, and ends with the last process that holds it. Whoever
 * reads one, or has one on its way to a reader, holds a shared flock on it, and its maker writes to
 * it again only when there is none. So the kernel counts the references, and a crash loses none. */
#ifndef MC_TRANSPORT_SHM_SHM_POOL_H
#define MC_TRANSPORT_SHM_SHM_POOL_H

#include "codec/base/buffer.h"

/* Below this size a frame is as quick. */
#define MC_SHM_MIN_BYTES ((size_t)256 << 10)

/* Uninitialised. False if the size is out of range, or the pool is full. */
bool mc_shm_alloc(size_t size, mc_bytes *out);

/* A new read-only descriptor, locked, for the block that the bytes lie in; -1 if there is none. */
int mc_shm_lend(mc_bytes bytes, uint64_t *offset);

/* Part of another's block, read-only. The caller still closes `fd`. False if it is no block. */
bool mc_shm_borrow(int fd, uint64_t offset, uint64_t size, mc_bytes *out);

/* The bytes of a block again, in a private mapping that may be written to: the kernel copies each
 * page at its first write. It holds the block meanwhile. False if they lie in none, or on failure.
 */
bool mc_shm_copy_on_write(mc_bytes bytes, mc_bytes *out);

/* The way back: if these bytes lie in such a mapping, and none of their pages has been written to,
 * a reference to them in the block.
 *
 * A shortcut: without it the benchmark's row python-16MiB takes twice as long. */
bool mc_shm_find_unwritten(mc_bytes bytes, mc_bytes *out);

/* A sealed memfd with all its pages, outside the pool, or -1. The name starts with "meshcast". */
int mc_shm_new_file(const char *name, size_t size);

/* How another process of this host and user finds a memfd, for as long as `fd` stays open. */
typedef struct {
    int32_t pid, fd;
    uint64_t inode;
} mc_shm_address;

bool mc_shm_address_of(int fd, mc_shm_address *out);

/* A new descriptor, with `access` O_RDONLY or O_RDWR; -1 if that file is not there. */
int mc_shm_open_address(const mc_shm_address *address, int access);

/* Lets go of every block that this process is not using. */
void mc_shm_trim(void);

/* Only of those that it has not used for two or three seconds. */
void mc_shm_expire(void);

#endif
