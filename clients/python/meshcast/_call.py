"""One request, from when it is packed until its outcome is known."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from . import _wire
from ._future import InterruptSafeFuture
from ._results import Part

FULL_BYTES = 4 << 20
PART_BYTES = 512  # what a Part takes besides its message


class Backlog:
    """Counts the partial results of one stream that have arrived and have not been read.

    The client's thread adds and the reader removes. Each writes its own count, so no lock.
    """

    def __init__(self) -> None:
        self.sizes: deque[int] = deque()
        self.added = self.removed = 0

    def add(self, size: int) -> None:
        self.sizes.append(size + PART_BYTES)
        self.added += size + PART_BYTES

    def remove(self) -> bool:
        """Whether this has made room in a backlog that was full."""
        size = self.sizes.popleft()
        self.removed += size
        return FULL_BYTES - size <= self.added - self.removed < FULL_BYTES

    def is_full(self) -> bool:
        return self.added - self.removed >= FULL_BYTES


class Call(InterruptSafeFuture):
    """The future that `submit` gives, and what the client keeps of its request."""

    outcome: Any = None  # the value, or the Error to raise; known a little before it is settled
    backlog: Backlog | None = None  # from its first partial result on

    def __init__(
        self,
        request: dict[str, Any],
        on_part: Callable[[Part], object] | None,
        post_cancel: Callable[[bytes], object],
        client: object,
    ) -> None:
        super().__init__()
        self.key = b"%d" % request["id"]  # the envelope, which comes back even if the map is faulty
        self.frames = _wire.pack(request)  # empty once they have been sent
        self.has_arrays = len(self.frames) > 1  # which are views of the caller's memory
        self.timed = bool(request.get("timings"))
        self.on_part = on_part
        self.post_cancel = post_cancel
        self.client = client  # which is then not collected, and so closed, during the call

    def release_future(self) -> Future[None]:
        """Ends once the caller's arrays are no longer read. Ask before the call starts."""
        released = InterruptSafeFuture()
        _wire.on_release(self.frames, released.settle)
        self.add_done_callback(lambda _: released.settle())
        return released

    def _on_cancel(self) -> None:
        self.post_cancel(self.key)
