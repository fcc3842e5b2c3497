"""Which thread runs a client's session.

Usually it is the client's own. Others leave their calls in its inbox and ring its bell, and it
settles their futures. It sends, reads and settles in batches, because each hand-over of the GIL
costs more than a call does.

While that thread is idle, a blocking call borrows the session, and sends and reads for itself.
Whenever the thread wakes it recalls the session, and that call then waits for its future as
others do. So a borrower never touches another's call, and an interrupt can spoil only its own.
"""

import itertools
import math
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import zmq

from . import _blocks
from ._blocks import POOL
from ._call import Call
from ._curve import Keys
from ._line import READABLE
from ._results import Error, Part
from ._session import Session
from ._tensors import Library

BORROW_MS = 100  # then the client's thread takes over, and watches for a silent broker


_forks = 0  # that lie between this process and the one that imported the package


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)


class ClientThread(threading.Thread):
    """The thread of a Connection."""


class Connection:
    """Any thread may call its public methods."""

    def __init__(
        self, endpoint: str, keys: Keys | None, library: Library, patience_s: float
    ) -> None:
        self.forks = _forks
        # Behind a proxy a cancel reaches the requests of all its clients, so no two may share ids.
        self.numbers = itertools.count(1 + (int.from_bytes(os.urandom(8), "big") >> 2))

        self.lock = threading.RLock()  # over these, and over a borrowed session
        self.inbox: deque[Call | bytes] = deque()  # calls to send, and keys to cancel
        self.rung = False  # the thread is about to wake
        self.idle = False  # it sleeps until `wakes_at`, and leaves the session alone
        self.wakes_at = math.inf
        self.borrower: Call | None = None
        self.closed = False

        with ExitStack() as on_failure:
            # A byte from `bell` to `ear` wakes the thread, and one the other way a borrower.
            self.bell, self.ear = map(on_failure.enter_context, socket.socketpair())
            self.bell.setblocking(False)
            try:
                self.session = Session(endpoint, keys, library, patience_s)
            except zmq.ZMQError as error:
                raise OSError(error.errno, error.strerror) from None
            on_failure.pop_all()
        self.thread = ClientThread(target=self._run, name="meshcast", daemon=True)
        self.thread.start()

    def may_wait(self) -> bool:
        """False where to wait for the client's thread would be to wait for ever."""
        return threading.current_thread() is not self.thread and not self._blocks_thread()

    def prepare(
        self, request: dict[str, Any], on_part: Callable[[Part], object] | None, client: object
    ) -> Call:
        """Adds the client's own keys to the request, and packs it."""
        if self.forks != _forks:
            raise RuntimeError("a client does not survive fork; make one in each process")
        request["id"], request["frames"] = next(self.numbers), True
        call = Call(request, on_part, self._post, client)
        if call.has_arrays and not self.may_wait():  # until they have been sent
            call.frames = [bytes(frame) for frame in call.frames]
        return call

    def start(self, call: Call) -> None:
        if not self._post(call):
            raise RuntimeError("the client is closed")

    def run(self, call: Call) -> Any:
        """Blocks for the call's value, or raises its Error. An interrupt cancels it."""
        try:
            has_ended = self._run_as_borrower(call)
            self._give_back(call)
            if not has_ended:
                return call.result()
        except BaseException:
            call.cancel()
            self._give_back(call)
            raise
        if isinstance(call.outcome, Error):
            raise call.outcome
        return call.outcome

    def note_read(self, call: Call, part: Part) -> None:
        if part.partial and call.backlog and call.backlog.remove():
            with self.lock:
                self._ring()

    def close(self) -> None:
        if self.forks != _forks:
            return
        with self.lock:
            self._ring()
            self.closed = True
        if not isinstance(threading.current_thread(), ClientThread) and not self._blocks_thread():
            self.thread.join()

    def _blocks_thread(self) -> bool:
        """True only in a signal handler or a finalizer, which can run in the midst of any code."""
        return bool(self.lock._is_owned() or POOL.lock._is_owned())  # type: ignore[attr-defined]

    def _ring(self) -> None:
        if not self.rung and not self.closed:
            self.bell.send(b"!")
            self.rung = True

    def _post(self, item: Call | bytes) -> bool:
        with self.lock:
            if self.closed:
                return False
            self._ring()  # first, or an interrupt could leave the item for a later ring
            self.inbox.append(item)
            return True

    # ---- A borrower. An interrupt may come anywhere here. ----

    def _run_as_borrower(self, call: Call) -> bool:
        """False if the session was not free, or the reply is left to the client's thread."""
        session = self.session
        with self.lock:
            if not self.idle or self.rung or self.borrower:
                self.start(call)
                return False
            self.borrower = call
            session.send(call)
            has_reply = session.line.has_reply()
            wakers = [(session.line.replies_fd, READABLE), (self.bell.fileno(), READABLE)]
        while has_reply or zmq.zmq_poll(wakers, BORROW_MS):
            has_reply = False
            with self.lock:
                if not self.idle:
                    break
                session.receive()
                if not session.pending:
                    session.finished.clear()
                    return True
        return False

    def _give_back(self, call: Call) -> None:
        with self.lock:
            if self.borrower is not call:
                return
            if not self.idle:
                with suppress(OSError):  # the bell is closed, or this is a second try
                    self.bell.recv(1)
            elif self.session.pending or POOL.trim_at < self.wakes_at:
                self._ring()
            self.borrower = None

    # ---- The client's thread ----

    def _run(self) -> None:
        try:
            sockets, due_at = self.session.awaited()
            while self._wait_and_work(sockets, due_at):
                sockets, due_at = self._rest()
        finally:
            with self.lock:
                self.closed = True
                self._recall()
            self._take_inbox()
            self.session.close()
            self._settle(self.session.finished)
            with self.lock:
                self.bell.close()
                self.ear.close()

    def _wait_and_work(self, sockets: list[Any], due_at: float) -> bool:
        """False once the client is closed."""
        wait_s = due_at - time.monotonic()
        wait_ms = int(max(0, wait_s) * 1000) + 1 if wait_s < math.inf else -1
        ear = self.ear.fileno()
        ready = dict(zmq.zmq_poll([(source, READABLE) for source in (ear, *sockets)], wait_ms))
        with self.lock:
            self._recall()
            if ear in ready:
                self.ear.recv(4096)
                self.rung = False
        self.session.handle(ready)
        if self.closed:
            return False
        if POOL.trim_at <= time.monotonic():
            POOL.trim(_blocks.IDLE_S)
        self._take_inbox()
        self.session.flush()
        return True

    def _rest(self) -> tuple[list[Any], float]:
        """Frees the session before it settles, so that a caller who wakes can borrow it."""
        sockets, due_at = self.session.awaited()
        finished, self.session.finished = self.session.finished, []
        with self.lock:
            self.idle = self.session.is_idle() and not self.borrower
            self.wakes_at = min(due_at, POOL.trim_at)
        self._settle(finished)
        return sockets, self.wakes_at

    def _recall(self) -> None:
        if self.idle and self.borrower:
            self.ear.send(b"!")
        self.idle = False

    def _take_inbox(self) -> None:
        for _ in range(len(self.inbox)):
            item = self.inbox.popleft()
            if isinstance(item, Call):
                self.session.add(item)
            else:
                self.session.cancel(item)

    @staticmethod
    def _settle(calls: list[Call]) -> None:
        for call in calls:
            call.settle(call.outcome)
        calls.clear()
