"""A client's pending calls and its line to the broker. One thread at a time may use it."""

import itertools
import math
import time
from collections import OrderedDict
from collections.abc import Container
from typing import Any

import zmq

from . import _wire
from ._call import Backlog, Call
from ._channel import ANSWER
from ._curve import Keys
from ._line import Line, new_context
from ._results import Error, NoBroker, read_final, read_part
from ._tensors import Library

BEATS = 5  # in the patience; silence is counted in these, so a pause of this process loses nothing
TURN_MESSAGES = 256
LINGER_MS = 1000
NO_CALL = b"0"


def cancellation(key: bytes) -> list[Any]:
    """It has the call's own key, so its reply ends a call whose reply an interrupt has lost."""
    return [key, b"", *_wire.pack({"actor": "broker", "op": "cancel", "args": {"id": int(key)}})]


class Session:
    """It never blocks, and runs no callback of a future: calls that end are left in `finished`."""

    def __init__(
        self, endpoint: str, keys: Keys | None, library: Library, patience_s: float
    ) -> None:
        self.endpoint, self.keys = endpoint, keys
        self.library, self.patience_s = library, patience_s
        self.pending: dict[bytes, Call] = {}
        self.unsent: OrderedDict[bytes, Call] = OrderedDict()  # those that wait for a connection
        self.partial_streams = 0  # those that have a backlog
        self.finished: list[Call] = []
        self.silent_beats, self.beat_at = 0, math.inf
        self.context = new_context()
        try:
            self.line = Line(self.context, endpoint, keys)
        except BaseException:
            self.context.destroy(0)
            raise

    def is_idle(self) -> bool:
        return not self.pending and self.line.monitor.connected

    # ---- Requests ----

    def add(self, call: Call) -> None:
        """Sends it, or leaves it for `flush`, which connects."""
        if self.line.monitor.connected and not self.unsent:
            return self.send(call)
        if self.line.monitor.refusal and not self.pending:  # it may no longer hold
            self.line.close()
        self.pending[call.key] = self.unsent[call.key] = call

    def send(self, call: Call) -> None:
        """The line must be connected."""
        self.pending[call.key] = call
        frames, call.frames = call.frames, []
        tensors = self.line.channel.lend(frames[1:]) if call.has_arrays else ()
        self.line.send((call.key, b"", frames[0]), tensors)

    def cancel(self, key: bytes) -> None:
        """A call that was sent stays pending, until the broker answers or is lost."""
        if self.unsent.pop(key, None):
            del self.pending[key]
        elif key in self.pending and self.line.monitor.connected:
            self.line.send(cancellation(key))

    def flush(self) -> None:
        if self.unsent and not self.line.monitor.connected:
            self._dial()
        while self.unsent and self.line.monitor.connected:
            self.send(self.unsent.popitem(last=False)[1])

    def _dial(self) -> None:
        try:
            if self.line.closed:
                self.line = Line(self.context, self.endpoint, self.keys)
            self.line.redial()
        except (zmq.ZMQError, ValueError) as error:  # such as at the limit on descriptors
            self._lose(f"cannot be connected to: {error}")

    def close(self) -> None:
        """Sends what it can first: a cast that was submitted is then at least admitted."""
        if not self.line.closed:
            self.line.monitor.update()
        if self.line.monitor.connected:
            self.flush()
        for key in self.pending.keys() - self.unsent.keys():
            self.cancel(key)
        self._fail_all(Error, "cancelled", "the client was closed")
        self.line.close(LINGER_MS if self.line.monitor.connected else 0)
        self.context.term()

    # ---- Replies ----

    def receive(self, paced: bool = True) -> None:
        """Reads the replies that have come. If paced, it stops after a turn, or for readers."""
        for _ in range(TURN_MESSAGES) if paced else itertools.count():
            if not (message := self.line.receive(self.pending)):
                return
            self.silent_beats = 0
            key, frames = message
            if call := self.pending.get(key):
                self._deliver(call, frames)
            elif key == ANSWER:
                self.line.channel.join(frames)
            if not self.pending or (self.partial_streams and paced and self._awaits_readers()):
                return

    def _deliver(self, call: Call, frames: list[Any]) -> None:
        try:
            whole = self.line.channel.redeem(frames)
            reply = _wire.unpack(whole, self.library)
            if call.on_part and reply.get("more"):
                part = read_part(reply)
                if part.partial:
                    self._note_unread(call, sum(map(len, whole)))
                if not call.done():
                    call.on_part(part)
                return
            call.outcome = read_final(reply, call.timed)
        except TimeoutError:  # from an alarm's handler, as nothing here waits
            raise
        except Exception as error:  # such as a map whose key is a list
            call.outcome = Error("failed", f"the reply could not be read: {error!r}")
        del self.pending[call.key]
        if call.backlog:
            self.partial_streams -= 1
        self.finished.append(call)

    def _note_unread(self, call: Call, size: int) -> None:
        if not call.backlog:
            call.backlog = Backlog()
            self.partial_streams += 1
        call.backlog.add(size)

    def _awaits_readers(self) -> bool:
        """Replies stay with the broker, which then slows the handlers, if no call needs one yet."""
        return self.partial_streams == len(self.pending) and all(
            call.backlog and call.backlog.is_full() and not call.done()
            for call in self.pending.values()
        )

    # ---- Waiting, and losing the broker ----

    def awaited(self) -> tuple[list[Any], float]:
        """The sockets to wait for, and until when. With no call pending, `requests` is left out."""
        if not self.pending:
            self.silent_beats, self.beat_at = 0, math.inf
            return self.line.sockets(with_replies=False), math.inf
        if self.beat_at == math.inf:
            self.beat_at = time.monotonic() + self.patience_s / BEATS
        sockets = self.line.sockets(with_replies=not self._awaits_readers())
        return sockets, min(self.beat_at, self.line.redial_at())

    def handle(self, ready: Container[Any]) -> None:
        """After that wait."""
        line = self.line
        if line.probes in ready:
            line.probes.recv_multipart()
            self.silent_beats = 0
        if line.requests in ready:
            self.receive()
        if line.monitor.events in ready:
            self._check_line()
        if self.pending and self.beat_at <= time.monotonic():
            self._beat()

    def _check_line(self) -> None:
        monitor = self.line.monitor
        monitor.update()
        if monitor.dropped:
            self.receive(paced=False)  # a broker that stops sends its replies first
            self._lose("closed the connection")
        elif monitor.refusal and self.pending:
            self.line.close()
            self._fail_all(type(monitor.refusal), monitor.refusal.code, monitor.refusal.message)

    def _beat(self) -> None:
        self.beat_at = math.inf
        self.silent_beats += 1
        if self.silent_beats >= BEATS:
            self._lose(f"has not answered for {self.patience_s:g} s")
        elif self.silent_beats > 1 and self.line.monitor.connected:
            self.line.probe(cancellation(NO_CALL))  # the cheapest request

    def _lose(self, cause: str) -> None:
        self.line.close()
        self._fail_all(NoBroker, "no_broker", f"the broker at {self.endpoint} {cause}")

    def _fail_all(self, kind: type[Error], code: str, message: str) -> None:
        for call in self.pending.values():
            call.outcome = kind(code, message)
            self.finished.append(call)
        self.pending.clear()
        self.unsent.clear()
        self.partial_streams = self.silent_beats = 0
        self.beat_at = math.inf
