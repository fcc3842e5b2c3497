"""`serve`: runs Python actors inside the C worker, which the extension `_runtime` holds."""

import atexit
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from ._actor import Actor
from ._curve import KeyFile, load_keys
from ._handler import Handler, Place
from ._libraries import LIBRARIES
from ._process import Stop, debugging_output, signals

EXIT_PATIENCE_S = 1  # for a worker on a daemon thread to leave, when the program exits


def load_runtime() -> Any:
    name = f"{__package__}._runtime"
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"serving actors needs the C extension {name}, which cannot be loaded ({error}). The "
            "pure-Python wheel has only the client. On Linux, install meshcast's Linux wheel, or "
            "install from source, which builds the extension",
            name=name,
        ) from error


def choose_device(device: str, rank: int) -> str:
    """A program that uses PyTorch needs a device that PyTorch sees."""
    if device != "auto" or "torch" not in sys.modules:
        return device
    count = sys.modules["torch"].cuda.device_count()
    return f"cuda:{rank % count}" if count else "cpu"


def for_runtime(actor: Actor, place: Place, stream: int) -> tuple[Any, ...]:
    library = LIBRARIES[actor._library](place.device, stream)
    ops = [(op.traits, Handler(op, place).serve) for op in actor._ops.values()]
    return actor.name, (library, library.takes_device, library.needs_device), ops


@contextmanager
def stopping_at_exit() -> Iterator[int]:
    """Gives a descriptor that becomes readable if the program exits meanwhile."""
    descriptor, pid, ended = os.eventfd(0), os.getpid(), threading.Event()

    def stop() -> None:
        if os.getpid() == pid:
            os.eventfd_write(descriptor, 1)
            ended.wait(EXIT_PATIENCE_S)

    atexit.register(stop)
    try:
        yield descriptor
    finally:
        atexit.unregister(stop)
        ended.set()
        os.close(descriptor)


def serve(
    *actors: Actor,
    connect: str | None = None,
    mesh: str | None = None,
    rank: int | None = None,
    device: str | None = None,
    key: KeyFile = None,
    broker_key: KeyFile = None,
) -> None:
    """Runs this process as one worker, and returns on SIGTERM. Raises Error if it is refused.

    The first four keywords default to the MESHCAST_WORKER_ variables that a mesh's `command` is
    given. The keys are as a Client's; a worker that the broker launches
    needs none, and ignores them.
    """
    connect = connect or os.environ.get("MESHCAST_WORKER_CONNECT")
    rank_text = os.environ.get("MESHCAST_WORKER_RANK", "") if rank is None else str(rank)
    if not connect or not rank_text.isdecimal():
        raise ValueError(
            "a worker needs its broker and its rank: name this program in a mesh's `command`, give "
            "serve() connect and rank, or set MESHCAST_WORKER_CONNECT and MESHCAST_WORKER_RANK"
        )
    if len({"worker", *(actor.name for actor in actors)}) <= len(actors):
        raise ValueError("each actor needs a name of its own, and 'worker' is taken")
    runtime = load_runtime()
    for actor in actors:  # one that was unpickled has not imported its library
        importlib.import_module(actor._library)
    mesh, rank = mesh or os.environ.get("MESHCAST_WORKER_MESH") or None, int(rank_text)
    device = choose_device(device or os.environ.get("MESHCAST_WORKER_DEVICE") or "auto", rank)
    keys = None if runtime.is_private(connect) else load_keys(key, broker_key)
    key_texts = (keys.public, keys.secret, keys.broker) if keys else (b"", b"", b"")

    worker = runtime.Worker(device, mesh, rank)
    place = Place(mesh, rank, worker.device if device == "auto" else device)
    table = [for_runtime(actor, place, worker.stream) for actor in actors]
    with suppress(Stop), ExitStack() as stack:
        stop_fd = wake_fd = -1
        if threading.current_thread() is threading.main_thread():
            stack.enter_context(debugging_output(place.label))
            wake_fd = stack.enter_context(signals(worker.stop))
        else:
            stop_fd = stack.enter_context(stopping_at_exit())
        worker.run(table, connect, mesh, rank, key_texts, stop_fd, wake_fd)
