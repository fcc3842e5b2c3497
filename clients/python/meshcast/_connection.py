"""The core of both clients: a thread that owns the sockets, and settles each request's future."""

import itertools
import math
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import zmq

from . import _blocks, _wire
from ._blocks import POOL
from ._channel import ANSWER, Channel
from ._curve import Keys, Monitor
from ._results import Error, NoBroker, Part, read_final, read_part
from ._tensors import Library

BEATS = 5  # in the patience; silence is counted in these, so a pause of this process loses nothing
TURN_MESSAGES = 256
LINGER_MS = 1000
HEAD_FRAMES = 3  # of a request: its number, an empty one, and its map


@dataclass
class Call:
    number: int
    frames: list[Any]
    on_part: Callable[[Part], object] | None
    timed: bool
    reply: Future[Any] = field(default_factory=Future)
    released: Future[None] = field(default_factory=Future)  # its arrays are no longer read


def settle(future: Future[Any], outcome: Any = None) -> None:
    with suppress(InvalidStateError):  # cancelled, or settled already
        if isinstance(outcome, Error):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


def cancellation(number: int) -> list[Any]:
    """Request numbers start at 1, so the reply to this finds no call."""
    return [b"0", b"", *_wire.pack({"actor": "broker", "op": "cancel", "args": {"id": number}})]


class ClientThread(threading.Thread):
    """The thread of a Connection."""


class Line:
    """Sockets that last until the broker is lost, so that no later one gets their queued requests.

    Probes have a connection of their own, where they never wait behind a large tensor.
    """

    def __init__(self, context: zmq.Context[Any], endpoint: str, keys: Keys | None) -> None:
        self.requests = _wire.dealer(context, keys)
        self.probes = _wire.dealer(context, keys)
        self.monitor = Monitor(self.requests, endpoint, keys)
        self.channel = Channel(self.requests)
        _wire.connect(self.requests, endpoint)
        _wire.connect(self.probes, endpoint)

    def close(self, linger_ms: int = 0) -> None:
        self.monitor.close()
        self.probes.close(0)
        self.requests.close(linger_ms)
        self.channel.close()


class Connection:
    """`start` and `close` may be called from any thread. The rest runs on its own."""

    def __init__(
        self, endpoint: str, keys: Keys | None, library: Library, patience_s: float
    ) -> None:
        self.keys = keys
        self.endpoint, self.library, self.patience_s = endpoint, library, patience_s
        self.context: zmq.Context[Any] = zmq.Context()
        try:
            self.line = Line(self.context, endpoint, keys)
        except ValueError:
            self.context.destroy(0)
            raise
        self.pid = os.getpid()
        self.numbers = itertools.count(1)
        self.lock = threading.RLock()  # over `closed` and `bell`; a finalizer may enter it again
        self.closed = False
        self.inbox: deque[Call | int] = deque()  # requests to send, and numbers to cancel
        self.bell, self.ear = socket.socketpair()
        self.bell.setblocking(False)
        self.pending: dict[int, Call] = {}
        self.silent_beats = 0
        self.thread = ClientThread(target=self._run, name="meshcast", daemon=True)
        self.thread.start()

    def on_own_thread(self) -> bool:
        return threading.current_thread() is self.thread

    def start(self, request: dict[str, Any], on_part: Callable[[Part], object] | None) -> Call:
        if os.getpid() != self.pid:
            raise RuntimeError("a client does not survive fork; make one in each process")
        number = next(self.numbers)
        # Replies are matched by the envelope, which comes back even if the map cannot be read.
        frames = [b"%d" % number, b"", *_wire.pack({**request, "id": number, "frames": True})]
        if self.on_own_thread():  # a future's callback, which cannot wait for them to be sent
            frames = [bytes(frame) for frame in frames]
        call = Call(number, frames, on_part, bool(request.get("timings")))
        released = call.released
        _wire.on_release(frames, lambda: settle(released))

        def on_end(reply: Future[Any]) -> None:
            settle(released)
            if reply.cancelled():
                reply.set_running_or_notify_cancel()  # wakes concurrent.futures.wait
                self._post(number)

        call.reply.add_done_callback(on_end)
        if not self._post(call):
            raise RuntimeError("the client is closed")
        return call

    def close(self) -> None:
        if os.getpid() != self.pid:
            return
        with self.lock:
            self._ring()
            self.closed = True
        # A finalizer may bring any client's thread here, holding the pool that this one needs.
        if not isinstance(threading.current_thread(), ClientThread):
            self.thread.join()

    def _ring(self) -> None:
        if not self.closed:
            with suppress(BlockingIOError):  # it has been rung enough
                self.bell.send(b"!")

    def _post(self, item: Call | int) -> bool:
        with self.lock:
            if not self.closed:
                self.inbox.append(item)
                self._ring()
            return not self.closed

    def _run(self) -> None:
        try:
            self._serve()
        finally:
            with self.lock:
                self.closed = True
            self._send()
            for number in self.pending:
                _wire.send(self.line.requests, cancellation(number))
            self._fail_all(Error, "cancelled", "the client was closed")
            self.line.monitor.update()
            self.line.close(LINGER_MS if self.line.monitor.connected else 0)
            self.context.term()
            self.bell.close()
            self.ear.close()

    def _serve(self) -> None:
        beat_s = self.patience_s / BEATS
        beat_at = time.monotonic() + beat_s
        while True:
            line = self.line
            sources: list[Any] = [
                self.ear.fileno(),
                line.requests,
                line.probes,
                line.monitor.events,
            ]
            wait_s = min(beat_at if self.pending else math.inf, POOL.trim_at) - time.monotonic()
            wait_ms = int(max(0, wait_s) * 1000) + 1 if wait_s < math.inf else -1
            ready = dict(zmq.zmq_poll([(source, zmq.POLLIN) for source in sources], wait_ms))
            if line.probes in ready:
                line.probes.recv_multipart()
                self.silent_beats = 0
            if line.requests in ready:
                self._receive(range(TURN_MESSAGES))
            if line.monitor.events in ready:
                self._check_line()
            if not self.pending:
                self.silent_beats, beat_at = 0, time.monotonic() + beat_s
            elif beat_at <= time.monotonic():
                beat_at = time.monotonic() + beat_s
                self._beat()
            if POOL.trim_at <= time.monotonic():
                POOL.trim(_blocks.IDLE_S)
            if sources[0] in ready:
                self.ear.recv(4096)
                with self.lock:
                    if self.closed:
                        return
                self._send()

    def _check_line(self) -> None:
        monitor = self.line.monitor
        monitor.update()
        if monitor.dropped:
            self._receive(itertools.count())  # a broker that stops sends its replies first
            self._lose("closed the connection")
        elif monitor.refusal and self.pending:
            self._renew_line()
            self._fail_all(type(monitor.refusal), monitor.refusal.code, monitor.refusal.message)

    def _beat(self) -> None:
        self.silent_beats += 1
        if self.silent_beats >= BEATS:
            self._lose(f"has not answered for {self.patience_s:g} s")
        elif self.silent_beats > 1:
            _wire.send(self.line.probes, cancellation(0))  # the cheapest request

    def _send(self) -> None:
        for _ in range(len(self.inbox)):
            item = self.inbox.popleft()
            if isinstance(item, Call):
                if self.line.monitor.refusal:  # it came while idle, and may no longer hold
                    self._renew_line()
                self.pending[item.number] = item
                if has_tensors := len(item.frames) > HEAD_FRAMES:
                    item.frames[HEAD_FRAMES:] = self.line.channel.lend(item.frames[HEAD_FRAMES:])
                _wire.send(self.line.requests, item.frames, copy=not has_tensors)
                item.frames.clear()
            elif item in self.pending:  # and stays there, until the broker answers or is lost
                _wire.send(self.line.requests, cancellation(item))

    def _receive(self, turns: Iterable[int]) -> None:
        for _ in turns:
            try:
                number, _empty, *frames = self.line.requests.recv_multipart(zmq.NOBLOCK, copy=False)
            except zmq.Again:
                return
            self.silent_beats = 0
            if call := self.pending.get(int(number.bytes)):
                self._deliver(call, frames)
            elif int(number.bytes) == ANSWER:
                self.line.channel.join(frames)

    def _deliver(self, call: Call, frames: list[zmq.Frame]) -> None:
        try:
            whole = self.line.channel.redeem(frames) if len(frames) > 1 else frames
            reply = _wire.unpack(whole, self.library)
            if reply.get("more") and call.on_part:
                call.on_part(read_part(reply))
                return
            outcome = read_final(reply, call.timed)
        except Exception as error:  # such as a map whose key is a list
            outcome = Error("failed", f"the reply could not be read: {error!r}")
        del self.pending[call.number]
        settle(call.reply, outcome)

    def _renew_line(self) -> None:
        self.line.close()
        self.line = Line(self.context, self.endpoint, self.keys)

    def _lose(self, cause: str) -> None:
        self._renew_line()
        self._fail_all(NoBroker, "no_broker", f"the broker at {self.endpoint} {cause}")

    def _fail_all(self, kind: type[Error], code: str, message: str) -> None:
        calls, self.pending = self.pending, {}
        for call in calls.values():
            settle(call.reply, kind(code, message))
