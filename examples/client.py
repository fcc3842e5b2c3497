"""Casts a matrix to float8 on a slice of the mesh, with nothing but pyzmq, msgpack and NumPy."""

import sys
from typing import Any

import msgpack
import numpy as np
import zmq

socket = zmq.Context().socket(zmq.REQ)
socket.connect(sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5570")


def ask(actor: str, op: str, **keys: Any) -> Any:
    socket.send(msgpack.packb({"actor": actor, "op": op, "select": "host=1", **keys}))
    reply = msgpack.unpackb(socket.recv())
    return reply.get("results", reply.get("result")) if reply["ok"] else sys.exit(reply["error"])


x = np.random.default_rng(0).standard_normal((512, 1024), np.float32)
sent = {"dtype": "float32", "shape": x.shape, "data": x.tobytes()}
q = ask("tensor", "to_float8_dynamic", args={"x": sent, "block": [1, 0]}, split={"x": 0}, join=0)
pieces = ask("tensor", "from_float8", args={"x": q}, split={"x": 0})

for who, piece, rows in zip(ask("worker", "whoami"), pieces, np.split(x, 2), strict=True):
    back = np.frombuffer(piece["data"], np.float32).reshape(piece["shape"])
    error = np.linalg.norm(back - rows) / np.linalg.norm(rows)
    print(f"rank {who['rank']} at {who['coords']}: {len(rows)} rows, float8 error {error:.2%}")
