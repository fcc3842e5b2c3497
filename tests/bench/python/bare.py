"""What one would write without meshcast: a pyzmq client and worker, with zmq_proxy between them.

bare.py proxy LINK     prints the endpoint for clients
bare.py worker LINK
"""

import sys
from typing import Any

import msgpack
import numpy as np
import zmq


def unbounded(kind: int) -> zmq.Socket[bytes]:
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
    socket.sndhwm = socket.rcvhwm = socket.linger = 0
    return socket


def pack(x: Any) -> list[Any]:
    if isinstance(x, np.ndarray):
        return [msgpack.packb({"dtype": x.dtype.str, "shape": x.shape}), x]
    return [msgpack.packb({"x": x})]


def receive(socket: zmq.Socket[bytes]) -> Any:
    """An array is a view of its frame."""
    head = msgpack.unpackb(socket.recv())
    if "x" in head:
        return head["x"]
    return np.frombuffer(socket.recv(copy=False), head["dtype"]).reshape(head["shape"])


def send(socket: zmq.Socket[bytes], x: Any) -> None:
    head, *array = pack(x)
    if array:
        socket.send_multipart([head, *array], copy=False)
    else:
        socket.send(head)


def proxy(link: str) -> None:
    front, back = unbounded(zmq.ROUTER), unbounded(zmq.DEALER)
    front.bind("tcp://127.0.0.1:*")
    back.bind(link)
    print(front.getsockopt_string(zmq.LAST_ENDPOINT), flush=True)
    zmq.proxy(front, back)


def worker(link: str) -> None:
    socket, more = unbounded(zmq.DEALER), int(zmq.SNDMORE)
    socket.connect(link)
    while True:
        client = socket.recv()
        x = receive(socket)
        socket.send(client, more)
        send(socket, x)


if __name__ == "__main__":
    {"proxy": proxy, "worker": worker}[sys.argv[1]](sys.argv[2])
