"""A client's sockets, for as long as one broker lasts."""

import math
import os
import time
from collections.abc import Container, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import zmq

from . import _wire
from ._channel import ANSWER, Channel
from ._curve import Keys, Monitor

REDIAL_S = 0.1
NEVER_MS = 2**31 - 1
READ_AHEAD = 128  # replies that libzmq takes in while nobody reads them
DESCRIPTORS = 16  # a client takes 13
NO_WAIT, MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)  # plain integers are quicker
READABLE, HAS_MORE = int(zmq.POLLIN), int(zmq.RCVMORE)
NOT_MSGPACK = b"\xc1"


def new_context() -> zmq.Context[Any]:
    """Raises OSError where libzmq would run out of descriptors while it starts, and abort."""
    with ExitStack() as spare:
        for _ in range(DESCRIPTORS):
            spare.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    return zmq.Context()


class Line:
    """libzmq does not connect `requests` again by itself, so no later broker gets their queue.

    Until one has answered, `redial` makes each new attempt, which also drops that queue: send
    nothing before `monitor.connected`. Probes have a connection of their own, where they never
    wait behind a large tensor.
    """

    def __init__(self, context: zmq.Context[Any], endpoint: str, keys: Keys | None) -> None:
        with ExitStack() as on_failure:
            self.requests = on_failure.enter_context(_wire.dealer(context, keys))
            self.requests.reconnect_ivl = NEVER_MS  # turned off, it would drop unread replies
            self.requests.rcvhwm = READ_AHEAD
            self.probes = on_failure.enter_context(_wire.dealer(context, keys))
            self.monitor = Monitor(self.requests, endpoint, keys)
            on_failure.callback(self.monitor.close)
            _wire.connect(self.requests, endpoint)
            _wire.connect(self.probes, endpoint)
            on_failure.pop_all()
        self.replies_fd = self.requests.fileno()
        self.send_small = super(zmq.Socket, self.requests).send  # without pyzmq's Python wrapper
        self.recv, self.get = self.requests.recv, self.requests.get  # slow to look up
        self.channel = Channel(self.send)
        self.is_mid_message = False
        self.closed = False

    def send(self, frames: Sequence[Any], tensors: Sequence[Any] = ()) -> None:
        """One message, of which `tensors` are not copied. It first ends an interrupted one."""
        send = self.send_small
        try:
            if self.is_mid_message:
                send(NOT_MSGPACK, NO_WAIT)  # the broker refuses whatever ends in this
            self.is_mid_message = True
            for frame in frames[:-1]:
                send(frame, MORE)
            send(frames[-1], MORE if tensors else NO_WAIT)
            if tensors:
                for tensor in tensors[:-1]:
                    self.requests.send(tensor, MORE, copy=False)
                self.requests.send(tensors[-1], NO_WAIT, copy=False)
        except zmq.Again:  # a DEALER that its broker has refused is mute, which `monitor` reports
            pass
        self.is_mid_message = False

    def has_reply(self) -> bool:
        """After False, or an empty `receive`, `replies_fd` turns readable when one comes."""
        return bool(zmq.zmq_poll([(self.requests, READABLE)], 0))

    def receive(self, keys: Container[bytes]) -> tuple[bytes, list[Any]] | None:
        """A reply's key and frames, if one has come: its map as bytes, then its tensors.

        For a key that is not listed, and what an interrupt has left of a message, there are none.
        Only tensors come as zmq.Frame, whose destructor can swallow a KeyboardInterrupt.
        """
        receive, get = self.recv, self.get
        try:
            key = receive(NO_WAIT)
        except zmq.Again:
            return None
        if key not in keys and key != ANSWER:
            while get(HAS_MORE):
                receive(NO_WAIT)
            return key, []
        receive(NO_WAIT)  # the empty frame that ends the envelope
        frames: list[Any] = [receive(NO_WAIT)]
        while get(HAS_MORE):
            frames.append(receive(NO_WAIT, copy=False))
        return key, frames

    def probe(self, frames: list[Any]) -> None:
        with suppress(zmq.Again):
            self.probes.send_multipart(frames, zmq.NOBLOCK)

    def sockets(self, with_replies: bool) -> list[Any]:
        if self.closed:
            return []
        return [self.probes, self.monitor.events] + ([self.requests] if with_replies else [])

    def redial_at(self) -> float:
        return math.inf if self.closed else self.monitor.failed_at + REDIAL_S

    def redial(self) -> None:
        if self.redial_at() <= time.monotonic():
            self.monitor.failed_at = math.inf
            self.requests.disconnect(self.monitor.endpoint)
            _wire.connect(self.requests, self.monitor.endpoint)

    def close(self, linger_ms: int = 0) -> None:
        if not self.closed:
            self.closed = True
            self.monitor.close()
            self.probes.close(0)
            self.requests.close(linger_ms)
            self.channel.close()
