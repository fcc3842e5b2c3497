"""Blocks of shared memory, pooled for the whole process. docs/shared-memory.md has their rules."""

import ctypes
import math
import mmap
import os
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from io import FileIO

import numpy as np
from numpy.typing import NDArray

if sys.platform == "linux":
    import fcntl

# A Python built against an old C library, as conda-forge's is, lacks these in `os` and `fcntl`.
_memfd_create = (
    getattr(ctypes.CDLL(None, use_errno=True), "memfd_create", None)
    if sys.platform == "linux"
    else None
)
MFD_CLOEXEC, MFD_ALLOW_SEALING = 1, 2
F_ADD_SEALS, F_GET_SEALS = 1033, 1034
SEALED = 2 | 4  # against shrinking and growing

SUPPORTED = _memfd_create is not None
SMALLEST, LARGEST = 256 << 10, 512 << 20
MOST_BLOCKS, MOST_BYTES = 64, 1 << 30  # of this process's own, and again of others'
IDLE_S = 10.0


@dataclass
class Block:
    memory: NDArray[np.uint8]  # it stays mapped until the last thread that copies has let go
    file: FileIO | None  # only of this process's own
    used_at: float = 0


def _open_again(file: FileIO) -> FileIO:
    """A lock belongs to an opening of the file, which a duplicate or a mapping would share."""
    return FileIO(f"/proc/self/fd/{file.fileno()}")


def _is_free(file: FileIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    fcntl.flock(file, fcntl.LOCK_UN)
    return True


def _new_block(size: int) -> tuple[int, Block]:
    """Its pages are taken now, as a shortage found by a write would be a signal."""
    with ExitStack() as on_failure:
        assert _memfd_create
        fd = _memfd_create(b"meshcast", MFD_CLOEXEC | MFD_ALLOW_SEALING)
        if fd < 0:
            raise OSError(ctypes.get_errno(), "cannot make shared memory")
        file = on_failure.enter_context(FileIO(fd))
        os.posix_fallocate(fd, 0, size)
        fcntl.fcntl(fd, F_ADD_SEALS, SEALED)
        mapping = mmap.mmap(fd, size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        on_failure.pop_all()
    return os.fstat(fd).st_ino, Block(np.frombuffer(mapping, np.uint8), file)


class Pool:
    """Any thread may use it. Somebody must call `trim(IDLE_S)` at `trim_at`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # which knows its owner; it is never entered twice
        self.blocks: dict[int, Block] = {}  # by inode
        self.trim_at = math.inf

    def write(self, data: bytes | memoryview) -> FileIO | None:
        """A locked opening of a block that starts with a copy. None if full; raises OSError."""
        with self.lock, ExitStack() as on_failure:
            block = self._own_block(len(data))
            if not block or not block.file:
                return None
            self._touch(block)
            loan = on_failure.enter_context(_open_again(block.file))
            fcntl.flock(loan, fcntl.LOCK_SH | fcntl.LOCK_NB)  # also against other threads
            on_failure.pop_all()
        block.memory[: len(data)] = np.frombuffer(data, np.uint8)  # NumPy lets go of the GIL
        return loan

    def read(self, loan: FileIO, offset: int, size: int) -> NDArray[np.uint8]:
        """A copy of part of a block. Raises OSError, or ValueError if it is none.

        Results are writable. A copy-on-write mapping would be too, but its page faults cost as
        much as this copy when it is read and several times that when it is written.
        """
        if fcntl.fcntl(loan, F_GET_SEALS) & SEALED != SEALED:
            raise ValueError("the block is not sealed")  # to read one that has shrunk is a signal
        info = os.fstat(loan.fileno())
        if offset + size > info.st_size:
            raise ValueError("the block is too short")
        with self.lock:
            if block := self.blocks.get(info.st_ino) or self._map(loan, info):
                self._touch(block)
        if block:
            return block.memory[offset : offset + size].copy()
        copy = np.empty(size, np.uint8)
        if os.preadv(loan.fileno(), [copy.data], offset) != size:
            raise ValueError("the block was read only in part")
        return copy

    def trim(self, idle_s: float) -> None:
        """Lets go of the blocks unused for this long. Their readers keep theirs."""
        with self.lock:
            since = time.monotonic() - idle_s
            for inode in [inode for inode, it in self.blocks.items() if it.used_at <= since]:
                if file := self.blocks.pop(inode).file:
                    file.close()
            oldest = min((block.used_at for block in self.blocks.values()), default=math.inf)
            self.trim_at = oldest + IDLE_S

    def leave_to_parent(self) -> None:
        """The child of a fork shares its parent's locks, so they would not keep the two apart."""
        self.lock = threading.RLock()
        self.trim(0)

    def _touch(self, block: Block) -> None:
        block.used_at = time.monotonic()
        self.trim_at = min(self.trim_at, block.used_at + IDLE_S)

    def _has_room(self, size: int, own: bool) -> bool:
        sizes = [it.memory.size for it in self.blocks.values() if bool(it.file) == own]
        return len(sizes) < MOST_BLOCKS and sum(sizes) + size <= MOST_BYTES

    def _own_block(self, size: int) -> Block | None:
        size += -size % (1 << size.bit_length() - 3)  # four sizes an octave
        for block in self.blocks.values():
            if block.file and size <= block.memory.size <= 2 * size and _is_free(block.file):
                return block
        if not self._has_room(size, own=True):
            return None
        inode, block = _new_block(size)
        self.blocks[inode] = block
        return block

    def _map(self, loan: FileIO, info: os.stat_result) -> Block | None:
        if self._has_room(info.st_size, own=False):
            with suppress(OSError), _open_again(loan) as unlocked:
                mapping = mmap.mmap(unlocked.fileno(), info.st_size, prot=mmap.PROT_READ)
                self.blocks[info.st_ino] = Block(np.frombuffer(mapping, np.uint8), None)
        return self.blocks.get(info.st_ino)


POOL = Pool()
if SUPPORTED:
    os.register_at_fork(after_in_child=POOL.leave_to_parent)
