"""A worker's end of the link. One thread reads the socket and runs the handlers.

It offers no heartbeats: a handler that held the GIL would stop them from any thread, and be taken
for dead. libzmq's own thread queues what arrives meanwhile.
"""

import logging
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgpack
import zmq

from . import _wire
from ._actor import Actor, Context, basics
from ._results import Error, coordinates

PING_S = 1
LINGER_MS = 500
HELLO_TRIES = 7  # a dead predecessor may hold the rank for a few beats
# The broker gives up a worker whose record passes 32 levels or 2^23 values.
RESULT_DEPTH, RESULT_VALUES, VALUES_PER_TENSOR = 28, 1 << 22, 32

log = logging.getLogger("meshcast")


class Stop(BaseException):
    """SIGTERM. It is no Exception, so that it passes through handlers."""


@dataclass
class Task:
    head: dict[str, Any]
    frames: list[zmq.Frame]
    fault: Error | None = None  # why it was aborted


def read_head(frame: zmq.Frame) -> dict[str, Any]:
    """A record without what the client wrote, which Python may be unable to hold."""
    reader = msgpack.Unpacker(max_buffer_size=len(frame))
    reader.feed(frame.buffer)
    head = {}
    for _ in range(reader.read_map_header()):
        key = reader.unpack()
        if key in ("type", "id", "actor", "op", "slice", "mode", "error", "incarnation"):
            head[key] = reader.unpack()
        else:
            reader.skip()
    return head


def cast_rank_of(rank: int, selection: Mapping[str, Any]) -> int:
    cast_rank, rest = 0, rank - selection["offset"]
    for size, stride in zip(selection["sizes"], selection["strides"], strict=True):
        index, rest = divmod(rest, stride) if size > 1 else (0, rest)
        cast_rank = cast_rank * size + index
    return cast_rank


def check_extent(result: Any) -> None:
    level, count = [result], 0
    for _ in range(RESULT_DEPTH + 1):
        inner: list[Any] = []
        for item in level:
            if isinstance(item, None | int | float | str | bytes | bytearray | memoryview):
                continue
            if isinstance(item, Mapping):
                inner += [*item, *item.values()]
            elif isinstance(item, Sequence):
                inner += item
            else:
                count += VALUES_PER_TENSOR
            if count + len(inner) > RESULT_VALUES:
                raise Error("too_large", f"the result has more than {RESULT_VALUES} values")
        if not inner:
            return
        level, count = inner, count + len(inner)
    raise Error("too_large", f"the result nests more than {RESULT_DEPTH} deep")


def as_error(error: Exception) -> Error:
    if isinstance(error, Error):
        return error
    is_memory = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return Error("out_of_memory" if is_memory else "failed", f"{type(error).__name__}: {error}")


class Worker:
    def __init__(
        self, actors: dict[str, Actor], socket: zmq.Socket[bytes], place: dict[str, Any]
    ) -> None:
        self.actors, self.socket, self.place = actors, socket, place
        self.lock = threading.Lock()  # a handler's own threads may ask whether it is aborted
        self.tasks: deque[Task] = deque()  # the first is running
        self.incarnation = self.refusals = 0
        self.ping_at = time.monotonic() + PING_S
        self.dismissal: Error | None = None

    def send(self, record: dict[str, Any]) -> None:
        self.socket.send_multipart(_wire.pack(record))

    def say_hello(self) -> None:
        """Whatever an earlier broker sent is dropped, as a new one gives out the same ids."""
        for task in self.tasks:
            task.fault = Error("cancelled", "the broker has restarted")
        self.tasks.clear()
        self.incarnation += 1
        actors = {
            name: {key: op.description for key, op in actor._ops.items()}
            for name, actor in self.actors.items()
        }
        hello = {"type": "hello", "v": _wire.VERSION, "pid": os.getpid(), "actors": actors}
        self.send(hello | self.place)

    def hear(self, frames: list[zmq.Frame]) -> None:
        head = read_head(frames[0])
        if head["type"] == "call":
            self.tasks.append(Task(head, frames))
        elif head["type"] == "abort":
            for task in self.tasks:
                if task.head["id"] == head["id"]:
                    task.fault = Error(head["error"]["code"], head["error"]["message"])
        elif head["type"] == "welcome":
            self.refusals = 0
        elif head["type"] == "unknown" and head["incarnation"] == self.incarnation:
            self.say_hello()
        elif head["type"] == "stop":
            code, message = head["error"]["code"], head["error"]["message"]
            self.refusals += 1
            if code != "unavailable" or self.refusals >= HELLO_TRIES:
                self.dismissal = Error(code, f"the broker refused this worker: {message}")

    def tend_link(self) -> None:
        while self.socket.poll(0):
            self.hear(self.socket.recv_multipart(copy=False))
        if self.ping_at <= time.monotonic():  # a broker that does not know this worker says so
            self.send({"type": "ping", "incarnation": self.incarnation})
            self.ping_at = time.monotonic() + PING_S

    def is_aborted(self, task: Task) -> bool:
        with self.lock:
            if self.tasks and self.tasks[0] is task:
                self.tend_link()
        return task.fault is not None

    def compute(self, task: Task) -> Any:
        head, selection = task.head, task.head["slice"]
        actor = self.actors.get(head["actor"])
        if not actor:
            raise Error("unknown_actor", f"this worker has no actor {head['actor']!r}")
        if head["op"] not in actor._ops:
            raise Error("unknown_op", f"this worker has no op {actor.name}.{head['op']}")
        try:
            record = _wire.unpack(task.frames, actor._library)
        except (TypeError, ValueError) as error:
            raise Error("bad_argument", f"Python cannot hold the arguments: {error}") from None
        shape = dict(zip(selection["labels"], selection["sizes"], strict=True))
        cast_rank = cast_rank_of(self.place["rank"], selection)
        context = Context(
            self.place["rank"],
            cast_rank,
            coordinates(shape, cast_rank),
            shape,
            self.place["device"],
            record.get("meta", {}),
            lambda: self.is_aborted(task),
        )
        result = actor._ops[head["op"]].run(record["args"], context)
        if head.get("mode") == "cast" or (head.get("mode") == "first" and cast_rank):
            return None
        check_extent(result)
        return result

    def answer(self, task: Task) -> list[Any]:
        record = {"type": "result", "id": task.head["id"]}
        fault = task.fault
        if not fault:
            try:
                return _wire.pack(record | {"result": self.compute(task)})
            except Exception as error:
                fault = as_error(error)
                if fault is not error:
                    log.exception("%s.%s failed", task.head["actor"], task.head["op"])
        message = str(fault.message).encode(errors="backslashreplace").decode()
        return _wire.pack(record | {"error": {"code": str(fault.code), "message": message}})

    def run_next(self) -> None:
        task = self.tasks[0]
        frames = self.answer(task)
        released = threading.Event()
        _wire.on_release(frames, released.set)
        with self.lock:
            if self.tasks and self.tasks[0] is task:
                self.tasks.popleft()
                self.socket.send_multipart(frames, copy=len(frames) == 1)
        frames.clear()
        released.wait()  # the next call may change an array that this one returned

    def run(self) -> None:
        self.say_hello()
        while not self.dismissal:
            if self.tasks:
                self.run_next()
            else:
                self.socket.poll(int(max(0, self.ping_at - time.monotonic()) * 1000) + 1)
            self.tend_link()
        raise self.dismissal


def choose_device(device: str, rank: int) -> str:
    if device != "auto":
        return device
    count = sys.modules["torch"].cuda.device_count() if "torch" in sys.modules else 0
    return f"cuda:{rank % count}" if count else "cpu"


def raise_stop(*_: object) -> None:
    raise Stop


def serve(
    *actors: Actor,
    connect: str | None = None,
    mesh: str | None = None,
    rank: int | None = None,
    device: str | None = None,
) -> None:
    """Runs this process as one worker, and returns on SIGTERM. Raises Error if it is refused.

    Each keyword defaults to its MESHCAST_WORKER_ variable, which a mesh's `command` is given.
    """
    connect = connect or os.environ.get("MESHCAST_WORKER_CONNECT")
    rank_text = os.environ.get("MESHCAST_WORKER_RANK", "") if rank is None else str(rank)
    if not connect or not rank_text.isdecimal():
        raise ValueError(
            "a worker needs its broker and its rank: name this program in a mesh's `command`, give "
            "serve() connect and rank, or set MESHCAST_WORKER_CONNECT and MESHCAST_WORKER_RANK"
        )
    named = {actor.name: actor for actor in (basics, *actors)}
    if len(named) <= len(actors):
        raise ValueError("each actor needs a name of its own, and 'worker' is taken")
    device = device or os.environ.get("MESHCAST_WORKER_DEVICE") or "auto"
    place = {
        "mesh": mesh or os.environ.get("MESHCAST_WORKER_MESH") or None,
        "rank": int(rank_text),
        "device": choose_device(device, int(rank_text)),
    }
    on_main_thread = threading.current_thread() is threading.main_thread()
    with zmq.Context() as context, _wire.dealer(context) as socket:
        _wire.connect(socket, connect)
        worker = Worker(named, socket, place)
        previous = signal.signal(signal.SIGTERM, raise_stop) if on_main_thread else None
        try:
            worker.run()
        except Stop:
            pass
        finally:
            if on_main_thread:
                signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
            socket.linger = LINGER_MS
            worker.send({"type": "bye"})
