"""Casts a matrix to float8, its rows split over the workers. Needs only pyzmq and msgpack."""

import struct
import sys

import msgpack
import zmq

values = [(i - 10) / 4 for i in range(32)]
request = {
    "actor": "tensor",
    "op": "to_float8_dynamic",
    "args": {"x": {"dtype": "float32", "shape": [8, 4], "data": 1}, "block": [1, 0]},
    "split": {"x": 0},
    "join": 0,
}

socket = zmq.Context().socket(zmq.REQ)
socket.linger = 0
socket.connect(sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5570")
socket.send_multipart([msgpack.packb(request), struct.pack("<32f", *values)])
if not socket.poll(10_000):
    sys.exit("no reply")
reply = msgpack.unpackb(socket.recv())
if not reply["ok"]:
    sys.exit(reply["error"]["message"])
print("data", reply["result"]["data"].hex())
print("scale", reply["result"]["scale"]["data"].hex())
