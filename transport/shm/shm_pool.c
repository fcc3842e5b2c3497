#include "transport/shm/shm_pool.h"

#include "transport/shm/pagemap.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <utlist.h>

enum { MOST_BLOCKS = 256, MOST_OWN = 64, IDLE_SECONDS = 3 };
#define LARGEST_BLOCK ((size_t)512 << 20)
#define MOST_OWN_BYTES ((size_t)1 << 30)

typedef struct {
    uint8_t *data; /* NULL for a free slot */
    size_t size;
    ino_t inode;
    time_t idle_since;
    int fd, users;
    bool is_own;
    bool is_forked; /* it was in use at a fork */
    mc_mapping mapping;
} block;

typedef struct {
    mc_mapped_buffer base;
    block *of;
} lease;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static block blocks[MOST_BLOCKS];

#define EACH_BLOCK(it)                                                                             \
    for (block * (it) = blocks; (it) < blocks + MOST_BLOCKS; (it)++)                               \
        if ((it)->data)

static time_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return time.tv_sec;
}

/* A lock belongs to an opening of the file, which a duplicate or a mapping would share. */
static int open_again(int fd) {
    char path[40];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static void close_block(block *it) {
    if (it->mapping.unmap)
        it->mapping.unmap(it->data, it->size);
    else
        munmap(it->data, it->size);
    close(it->fd);
    *it = (block){0};
}

static void close_idle(time_t since) {
    EACH_BLOCK(it) {
        if (!it->users && it->idle_since <= since)
            close_block(it);
    }
}

/* After a fork two processes use a block through one opening, and so under one lock. Neither may
 * unlock it or write to it again: each closes it when it is done, and the lock ends with the last.
 * Idle blocks stay with the parent. */
static void before_fork(void) {
    pthread_mutex_lock(&lock);
    EACH_BLOCK(it) {
        it->is_forked = it->users > 0;
    }
}

static void after_fork_in_parent(void) {
    pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void) {
    close_idle(now());
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* Takes the descriptor. */
static block *map(int fd, bool is_own) {
    struct stat info;
    block *slot = blocks;
    close_idle(now() - IDLE_SECONDS);
    while (slot < blocks + MOST_BLOCKS && slot->data)
        slot++;
    void *data = fd >= 0 && slot < blocks + MOST_BLOCKS && fstat(fd, &info) == 0
                     ? mmap(NULL, (size_t)info.st_size, is_own ? PROT_READ | PROT_WRITE : PROT_READ,
                            MAP_SHARED, fd, 0)
                     : MAP_FAILED;
    if (data != MAP_FAILED) {
        *slot = (block){.data = data,
                        .size = (size_t)info.st_size,
                        .inode = info.st_ino,
                        .fd = fd,
                        .is_own = is_own};
        slot->mapping = (mc_mapping){.data = data, .size = slot->size, .read_only = !is_own};
        return slot;
    }
    if (fd >= 0)
        close(fd);
    return NULL;
}

static void end_lease(mc_buffer *buffer) {
    block *of = ((lease *)buffer)->of;
    pthread_mutex_lock(&lock);
    of->users--;
    of->idle_since = now();
    if (!of->users && of->is_forked)
        close_block(of);
    else if (!of->users && !of->is_own)
        flock(of->fd, LOCK_UN);
    pthread_mutex_unlock(&lock);
    free(buffer);
}

static bool start_lease(block *of, size_t offset, size_t size, mc_bytes *out) {
    lease *made = of ? malloc(sizeof *made) : NULL;
    if (!made || (!of->is_own && !of->users && flock(of->fd, LOCK_SH | LOCK_NB) != 0)) {
        free(made);
        return false;
    }
    of->users++;
    *made = (lease){.base = {.buffer = {.refs = 1, .release = end_lease, .mapped = true},
                             .mapping = &of->mapping},
                    .of = of};
    *out = (mc_bytes){&made->base.buffer, of->data + offset, size};
    return true;
}

/* Its pages are taken now, as a shortage found by a write would be a signal. So would RLIMIT_FSIZE.
 */
int mc_shm_new_file(const char *name, size_t size) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < size)
        return -1;
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || (fallocate(fd, 0, 0, (off_t)size) == 0 &&
                   fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0))
        return fd;
    close(fd);
    return -1;
}

static block *own_block(size_t size) {
    size_t own_bytes = 0,
           step = (size_t)1 << (61 - __builtin_clzll(size)); /* four sizes an octave */
    int own = 0;
    size = (size + step - 1) & ~(step - 1);
    EACH_BLOCK(it) {
        if (!it->is_own)
            continue;
        if (!it->users && it->size >= size && it->size <= 2 * size &&
            flock(it->fd, LOCK_EX | LOCK_NB) == 0) {
            flock(it->fd, LOCK_UN);
            return it;
        }
        own++;
        own_bytes += it->size;
    }
    if (own < MOST_OWN && own_bytes + size <= MOST_OWN_BYTES)
        return map(mc_shm_new_file("meshcast", size), true);
    close_idle(now() - IDLE_SECONDS);
    return NULL;
}

bool mc_shm_alloc(size_t size, mc_bytes *out) {
    if (size < MC_SHM_MIN_BYTES || size > LARGEST_BLOCK)
        return false;
    pthread_mutex_lock(&lock);
    bool made = start_lease(own_block(size), 0, size, out);
    pthread_mutex_unlock(&lock);
    return made;
}

int mc_shm_lend(mc_bytes bytes, uint64_t *offset) {
    int fd = -1;
    pthread_mutex_lock(&lock);
    EACH_BLOCK(it) {
        if ((uintptr_t)bytes.data - (uintptr_t)it->data >= it->size)
            continue;
        *offset = (uint64_t)(bytes.data - it->data);
        fd = open_again(it->fd);
        break;
    }
    pthread_mutex_unlock(&lock);
    if (fd < 0 || flock(fd, LOCK_SH | LOCK_NB) == 0)
        return fd;
    close(fd);
    return -1;
}

static block *borrowed_block(int fd, ino_t inode) {
    EACH_BLOCK(it) {
        if (it->inode == inode)
            return it;
    }
    return map(open_again(fd), false);
}

/* With no room to map it, a copy still serves. */
static bool read_copy(int fd, uint64_t offset, uint64_t size, mc_bytes *out) {
    if (!mc_bytes_alloc(size, out))
        return false;
    if (pread(fd, out->data, size, (off_t)offset) == (ssize_t)size)
        return true;
    mc_bytes_unref(out);
    return false;
}

/* Reading a file that has shrunk would be a signal, so only a sealed one is a block. */
bool mc_shm_borrow(int fd, uint64_t offset, uint64_t size, mc_bytes *out) {
    const int sealed = F_SEAL_SHRINK | F_SEAL_GROW;
    struct stat info;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || (seals & sealed) != sealed || fstat(fd, &info) != 0 ||
        offset > (uint64_t)info.st_size || size > (uint64_t)info.st_size - offset)
        return false;
    pthread_mutex_lock(&lock);
    bool mapped = start_lease(borrowed_block(fd, info.st_ino), offset, size, out);
    pthread_mutex_unlock(&lock);
    return mapped || read_copy(fd, offset, size, out);
}

typedef struct private_mapping {
    mc_buffer base;
    mc_bytes shared; /* the same range of the block, which has the pages that are not written to */
    uint8_t *data;
    struct private_mapping *prev, *next;
} private_mapping;

static private_mapping *private_mappings;

static void end_private_mapping(mc_buffer *buffer) {
    private_mapping *mapping = (private_mapping *)buffer;
    pthread_mutex_lock(&lock);
    DL_DELETE(private_mappings, mapping);
    pthread_mutex_unlock(&lock);
    munmap(mapping->data, mapping->shared.size);
    mc_bytes_unref(&mapping->shared);
    free(mapping);
}

/* A leased block's place and descriptor do not change, so they are read without the lock. */
bool mc_shm_copy_on_write(mc_bytes bytes, mc_bytes *out) {
    if (!bytes.owner || bytes.owner->release != end_lease)
        return false;
    const block *of = ((lease *)bytes.owner)->of;
    size_t offset = (size_t)(bytes.data - of->data), lead = offset % (size_t)getpagesize();
    size_t size = lead + bytes.size;
    private_mapping *made = malloc(sizeof *made);
    uint8_t *data =
        made ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, of->fd, (off_t)(offset - lead))
             : MAP_FAILED;
    if (data == MAP_FAILED) {
        free(made);
        return false;
    }
    *made = (private_mapping){.base = {.refs = 1, .release = end_private_mapping},
                              .shared = {mc_buffer_ref(bytes.owner), bytes.data - lead, size},
                              .data = data};
    pthread_mutex_lock(&lock);
    DL_APPEND(private_mappings, made);
    pthread_mutex_unlock(&lock);
    *out = (mc_bytes){&made->base, data + lead, bytes.size};
    return true;
}

bool mc_shm_find_unwritten(mc_bytes bytes, mc_bytes *out) {
    if (bytes.size < MC_SHM_MIN_BYTES)
        return false;
    mc_bytes found = {0};
    pthread_mutex_lock(&lock);
    for (const private_mapping *it = private_mappings; it && !found.data; it = it->next) {
        size_t offset = (uintptr_t)bytes.data - (uintptr_t)it->data;
        if (offset < it->shared.size && bytes.size <= it->shared.size - offset)
            found = mc_bytes_ref(mc_bytes_part(it->shared, offset, bytes.size));
    }
    pthread_mutex_unlock(&lock);
    if (found.data && mc_pages_are_unwritten(bytes.data, bytes.size)) {
        *out = found;
        return true;
    }
    mc_bytes_unref(&found);
    return false;
}

bool mc_shm_address_of(int fd, mc_shm_address *out) {
    struct stat info;
    if (fstat(fd, &info) != 0)
        return false;
    *out = (mc_shm_address){.pid = getpid(), .fd = fd, .inode = info.st_ino};
    return true;
}

/* On another host, or in another pid namespace, the path may be any process's file. Opening some
 * files has effects, so the link is read first. */
int mc_shm_open_address(const mc_shm_address *address, int access) {
    static const char ours[] = "/memfd:meshcast";
    char path[48], target[sizeof ours - 1];
    struct stat info;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", address->pid, address->fd);
    if (readlink(path, target, sizeof target) != sizeof target ||
        memcmp(target, ours, sizeof target) != 0)
        return -1;
    int fd = open(path, access | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0 || (fstat(fd, &info) == 0 && info.st_ino == address->inode))
        return fd;
    close(fd);
    return -1;
}

void mc_shm_trim(void) {
    pthread_mutex_lock(&lock);
    close_idle(now());
    pthread_mutex_unlock(&lock);
}

void mc_shm_expire(void) {
    pthread_mutex_lock(&lock);
    close_idle(now() - IDLE_SECONDS);
    pthread_mutex_unlock(&lock);
}
