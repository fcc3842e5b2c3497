"""A plain worker whose ops fail, with their argument `x` as the error's `detail`."""

import os

import msgpack
import zmq


def serve():
    def error(request):
        return {"code": "failed", "message": "no", "detail": request["args"]["x"]}

    socket = zmq.Context().socket(zmq.DEALER)
    socket.connect(os.environ["MESHCAST_WORKER_CONNECT"])
    ops = {"fail": {}, "fail_each": {"batch": {"max": 2, "wait_ms": 60_000}}}
    hello = {"type": "hello", "v": 1, "actors": {"t": ops}, "capabilities": ["batch_call"]}
    socket.send(msgpack.packb({**hello, "rank": int(os.environ["MESHCAST_WORKER_RANK"])}))
    while True:
        call = msgpack.unpackb(socket.recv())
        if call["type"] != "call":
            continue
        if "batch" in call:
            outcome = {"result": {"results": [None] * 2, "errors": [*map(error, call["batch"])]}}
        else:
            outcome = {"error": error(call)}
        socket.send(msgpack.packb({"type": "result", "id": call["id"], **outcome}))


if __name__ == "__main__":
    serve()
