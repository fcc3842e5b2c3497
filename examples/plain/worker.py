"""A whole worker, for a mesh's `command`. Needs only pyzmq and msgpack."""

import os

import msgpack
import zmq

mesh, rank = os.environ["MESHCAST_WORKER_MESH"], int(os.environ["MESHCAST_WORKER_RANK"])
socket = zmq.Context().socket(zmq.DEALER)
socket.connect(os.environ["MESHCAST_WORKER_CONNECT"])
actors = {"text": {"shout": {"help": "Returns `words` in capitals."}}}
socket.send(msgpack.packb({"type": "hello", "v": 1, "mesh": mesh, "rank": rank, "actors": actors}))

while True:
    record = msgpack.unpackb(socket.recv_multipart()[0], strict_map_key=False)
    if record["type"] == "stop":
        raise SystemExit(record["error"]["message"])
    if record["type"] == "call":
        answer = {"type": "result", "id": record["id"]}
        if isinstance(words := record["args"].get("words"), str):
            answer["result"] = f"{words.upper()} from rank {rank}"
        else:
            answer["error"] = {"code": "bad_argument", "message": "words must be a string"}
        socket.send(msgpack.packb(answer))
