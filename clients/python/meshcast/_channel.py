"""A Unix socket beside a client's ZeroMQ one, for a broker of the same host and user.

A large frame crosses it as a descriptor of shared memory, and a ticket takes the frame's place in
the message. docs/shared-memory.md describes the bytes. Nothing here waits for the broker.
"""

import os
import socket
import struct
import weakref
from array import array
from collections.abc import Callable
from contextlib import ExitStack, suppress
from io import FileIO
from typing import Any

from . import _blocks, _wire
from ._blocks import LARGEST, POOL, SMALLEST

ANSWER = b"-1"  # the envelope of `broker.share`, which no call has
NOBODY = 65534  # across user namespaces, every unmapped user shows as this one
WORD = struct.Struct("=Q")
LOAN = struct.Struct("=3Q")  # serial, offset, size
CREDENTIALS = struct.Struct("=iII")  # pid, uid, gid
TICKET_BYTES = 24

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _leave_to_parent() -> None:
    """The child of a fork would keep them open, with every block that waits in them."""
    for inherited in _sockets:
        inherited.close()


if _blocks.SUPPORTED:
    os.register_at_fork(after_in_child=_leave_to_parent)


def _connect(token: int, name: bytes) -> socket.socket:
    with ExitStack() as on_failure:
        side = on_failure.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        _sockets.add(side)
        side.setblocking(False)
        side.connect(f"\0meshcast-{token:016x}")
        peer = side.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
        uid = CREDENTIALS.unpack(peer)[1]
        if uid != os.geteuid() or uid == NOBODY:
            raise PermissionError("the broker is another user's")
        side.send(name, socket.MSG_NOSIGNAL)
        on_failure.pop_all()
    return side


def _receive_loan(side: socket.socket) -> tuple[bytes, FileIO | None]:
    """There is no file if this process may open no more."""
    fds = array("i")
    room = socket.CMSG_LEN(fds.itemsize)
    try:
        packet, control, _, _ = side.recvmsg(LOAN.size, room, socket.MSG_CMSG_CLOEXEC)
    except ConnectionResetError:  # said once, ahead of the packets of a broker that has ended
        return _receive_loan(side)
    for _level, _kind, data in control:
        fds.frombytes(data)
    return packet, FileIO(fds[0]) if fds else None


class Channel:
    """For one session and broker. Until it has joined, and if it cannot, frames stay frames."""

    def __init__(self, send: Callable[[list[Any]], object]) -> None:
        self.send = send  # a message, over ZeroMQ
        self.may_ask = _blocks.SUPPORTED
        self.side: socket.socket | None = None
        self.name = b""  # the token and the key, which start each ticket
        self.lent = 0

    def join(self, answer: list[Any]) -> None:
        """Takes the reply whose envelope is ANSWER."""
        token = _wire.unpack(answer, "numpy").get("result")
        if isinstance(token, int) and token > 0 and not self.side:
            with suppress(OSError):
                self.name = WORD.pack(token) + os.urandom(WORD.size)
                self.side = _connect(token, self.name)
                self.send([self.name + WORD.pack(0)])

    def lend(self, frames: list[Any]) -> list[Any]:
        """A request's tensor frames, with a ticket for each that could be copied into a block."""
        self._ask(frames)
        return [self._ticket_for(frame) or frame for frame in frames]

    def redeem(self, frames: list[Any]) -> list[Any]:
        """A reply's frames, with the bytes for each ticket. Raises if those cannot be read."""
        if len(frames) == 1 and len(frames[0]) != TICKET_BYTES:  # a large map is lent too
            return frames
        self._ask(frames)
        return [self._bytes_for(frame) for frame in frames]

    def close(self) -> None:
        if self.side:
            self.side.close()
            POOL.trim(0)

    def _ask(self, frames: list[Any]) -> None:
        """The first large frame asks, and later ones gain: a block pays only when used again."""
        if self.may_ask and any(len(frame) >= SMALLEST for frame in frames):
            self.send([ANSWER, b"", *_wire.pack({"actor": "broker", "op": "share"})])
            self.may_ask = False

    def _ticket_for(self, frame: bytes | memoryview) -> bytes | None:
        if not self.side or not SMALLEST <= len(frame) <= LARGEST:
            return None
        try:
            if loan := POOL.write(frame):
                with loan:
                    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", [loan.fileno()]))
                    self.lent += 1  # first: a serial may be skipped, but never used twice
                    packet = LOAN.pack(self.lent, 0, len(frame))
                    self.side.sendmsg([packet], [rights], socket.MSG_NOSIGNAL)
                return self.name + WORD.pack(self.lent)
        except TimeoutError:  # from an alarm's handler, as nothing here waits
            raise
        except OSError:  # no memory or descriptor, a full channel, or a broker that is gone
            pass
        return None

    def _bytes_for(self, frame: Any) -> Any:
        if not self.side or len(frame) != TICKET_BYTES or not bytes(frame).startswith(self.name):
            return frame
        (wanted,) = WORD.unpack_from(frame, len(self.name))
        serial = 0
        while serial < wanted:  # a loan is sent before its ticket; earlier ones were never redeemed
            packet, loan = _receive_loan(self.side)
            with loan or ExitStack():
                serial, offset, size = LOAN.unpack(packet)
                if loan and serial == wanted:
                    return POOL.read(loan, offset, size).data
        raise OSError("a tensor's shared memory did not arrive; is `ulimit -n` too low?")
