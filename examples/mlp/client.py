"""Sends batches through the MLP block that mesh.yaml serves, one request each.

hf download HuggingFaceTB/SmolLM2-135M-Instruct model.safetensors --local-dir examples/mlp/model
examples/with-mesh.sh build/meshcast examples/mlp/mesh.yaml python3 examples/mlp/client.py
"""

import sys

import msgpack
import numpy as np
import zmq
from numpy.typing import NDArray

Batch = NDArray[np.float32]


def mlp(socket: zmq.Socket[bytes], x: Batch) -> tuple[Batch, list[int]]:
    """The block's output, and the ranks of the replica that computed it."""
    args = {"program": "mlp", "x": {"dtype": "float32", "shape": x.shape, "data": 1}}
    request = {"actor": "worker", "op": "run", "args": args, "select": "replica=?", "mode": "first"}
    socket.send_multipart([msgpack.packb(request), x.tobytes()])
    reply = msgpack.unpackb(socket.recv())
    if not reply["ok"]:
        raise RuntimeError(reply["error"]["message"])
    y = reply["result"]
    return np.frombuffer(y["data"], np.float32).reshape(y["shape"]), reply["ranks"]


if __name__ == "__main__":
    connection = zmq.Context().socket(zmq.REQ)
    connection.connect(sys.argv[1])
    for batch in np.random.default_rng(0).standard_normal((4, 16, 576), np.float32):
        output, ranks = mlp(connection, batch)
        print(f"ranks {ranks}: {output.shape}, deviation {output.std():.3f}")
