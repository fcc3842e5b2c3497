"""Messages: a msgpack frame, then the frames that its tensors name."""

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from socket import AF_INET6, getaddrinfo
from typing import Any

import msgpack
import numpy as np
import zmq

from ._curve import Keys
from ._tensors import DTYPES, NAMES, Library, Scaled, as_numpy, as_torch, is_torch

FRAME_BYTES = 8192  # below this a copy costs less than a frame
NUMBERS = (np.integer, np.bool_, np.float16, np.float32)  # float64 is a float
ARRAYS = (np.ndarray, np.generic)


def _describe_array(frames: list[Any], item: Any) -> dict[str, Any]:
    array = as_numpy(item)
    data: Any = b""
    if array.nbytes >= FRAME_BYTES:
        data = len(frames)
        frames.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    elif array.size:
        data = array.tobytes()
    return {"dtype": NAMES[array.dtype], "shape": array.shape, "data": data}


def _to_plain(frames: list[Any], item: Any) -> Any:
    """What msgpack is to write for an item that it does not know. Large arrays join `frames`."""
    if isinstance(item, NUMBERS):
        return item.item()
    if isinstance(item, ARRAYS) or is_torch(item):
        return _describe_array(frames, item)
    if isinstance(item, Scaled):
        key = "scale_inv" if item.scale is None else "scale"
        scales = getattr(item, key)
        scales = np.array(scales, np.float32) if np.isscalar(scales) else scales
        return {**_to_plain(frames, item.data), "block": list(item.block), key: scales}
    if isinstance(item, Mapping):
        return dict(item)
    if isinstance(item, Sequence):
        return list(item)
    if isinstance(item, int):
        raise OverflowError("an integer must fit in 64 bits")
    raise TypeError(f"cannot send a value of type {type(item).__name__}")


def pack(value: Any) -> list[Any]:
    """The frames of a message. All but the first are views, of the value's arrays if they can."""
    frames: list[Any] = [None]
    frames[0] = msgpack.Packer(default=partial(_to_plain, frames)).pack(value)
    return frames


def on_release(frames: list[Any], callback: Callable[[], object]) -> None:
    """Calls back, on any thread, once libzmq and everyone else have let go of pack's views."""
    views = [frame for frame in frames if isinstance(frame, memoryview)]
    left = itertools.count(len(views) - 1, -1)
    for view in views:
        weakref.finalize(view, lambda: next(left) or callback()).atexit = False
    if not views:
        callback()


def _from_plain(frames: Sequence[Any], library: Library, item: dict[Any, Any]) -> Any:
    """The tensor that a map stands for, or else the map."""
    data = item.get("data")
    if data is None or item.get("dtype") is None or item.get("shape") is None:
        return item
    memory = memoryview(frames[data]) if isinstance(data, int) else data
    array = np.frombuffer(memory, DTYPES[item["dtype"]]).reshape(item["shape"])
    # Not flags.aligned, which is true of any record dtype.
    if not array.flags.writeable or array.ctypes.data % array.itemsize:
        array = array.copy()
    tensor = as_torch(array) if library == "torch" else array
    if "block" not in item:
        return tensor
    return Scaled(
        tensor, tuple(item["block"]), scale=item.get("scale"), scale_inv=item.get("scale_inv")
    )


def unpack(frames: Sequence[Any], library: Library) -> Any:
    """Tensors are writable and aligned. One that came in a frame is a view of it where it can."""
    head = bytes(frames[0])
    hook = partial(_from_plain, frames, library) if b"dtype" in head else None
    return msgpack.unpackb(head, object_hook=hook, strict_map_key=False)


def dealer(context: zmq.Context[Any], keys: Keys | None) -> zmq.Socket[bytes]:
    """A DEALER without high-water marks, so that a send never blocks and nothing is dropped."""
    socket: zmq.Socket[bytes] = context.socket(zmq.DEALER)
    socket.linger = socket.sndhwm = socket.rcvhwm = 0
    socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 30, 5
    socket.connect_timeout = 3000  # or the kernel's back-off delays a return by up to a minute
    if keys:
        socket.curve_publickey, socket.curve_secretkey = keys.public, keys.secret
        socket.curve_serverkey = keys.broker
    return socket


def needs_ipv6(endpoint: str) -> bool:
    """With that option libzmq tries only a name's IPv6 address, where few servers listen."""
    if not endpoint.startswith("tcp://"):
        return False
    host = endpoint.removeprefix("tcp://").rpartition(":")[0]
    if "[" in host or host == "localhost":
        return "[" in host
    try:
        return {address[0] for address in getaddrinfo(host.encode(), None)} == {AF_INET6}
    except OSError:
        return False


def connect(socket: zmq.Socket[bytes], endpoint: str) -> None:
    port = endpoint.rpartition(":")[2]
    if endpoint.startswith("tcp://") and not (port.isdecimal() and 0 < int(port) < 65536):
        raise ValueError(f"cannot connect to {endpoint!r}: it needs a port from 1 to 65535")
    socket.ipv6 = needs_ipv6(endpoint)
    try:
        socket.connect(endpoint)
    except zmq.ZMQError as error:
        raise ValueError(f"cannot connect to {endpoint!r}: {error.strerror}") from None
