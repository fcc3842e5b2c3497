"""Producers and consumers on the far side of a pipeline."""

import msgpack
import zmq
from harness import Broker, eventually, open_socket, tensor

KINDS = {"push": zmq.PUSH, "pull": zmq.PULL, "pub": zmq.XPUB, "sub": zmq.SUB}


def port(socket, **keys):
    """A socket of a pipeline's config, on a free port."""
    return {"socket": socket, "bind": "tcp://127.0.0.1:*", **keys}


def message(x, **meta):
    return msgpack.packb({"x": tensor(x), "meta": meta})


def unpack(frames):
    """A message in format meshcast, with its tensors' frames put in place."""

    def fill(entry):
        return (
            entry | {"data": frames[entry["data"]]} if isinstance(entry.get("data"), int) else entry
        )

    return msgpack.unpackb(frames[0], object_hook=fill)


class Streams(Broker):
    """A broker with one pipeline, `p`."""

    def __init__(self, folder, config, **options):
        super().__init__(folder, config, **options)
        self.control = self.client()
        self.sockets = []

    def status(self):
        status = self.control.call("broker.status")["pipelines"]["p"]
        fates = ("out", "errors", "dropped", "filtered", "pending")
        assert status["in"] == sum(status[key] for key in fates)
        return status

    def wait_for(self, **counts):
        return eventually(lambda: (status := self.status()).items() >= counts.items() and status)

    def wait_for_hang_ups(self, row, count):
        eventually(lambda: self.status()["sockets"][row]["hang_ups"] == count)
        for _ in range(
            3
        ):  # libzmq lets go of a peer in as many turns of its thread and the broker's
            self.status()

    def attach(self, kind, endpoint, binds=False, **options):
        socket = open_socket(KINDS[kind], **options)
        self.sockets.append(socket)
        (socket.bind if binds else socket.connect)(endpoint)
        return socket

    def producer(self, kind="push", **options):
        socket = self.attach(kind, self.status()["from"], **options)
        if kind == "pub":
            socket.recv()  # the pipeline's subscription
        return socket

    def consumer(self, index=0, **options):
        return self.attach("pull", self.status()["to"][index]["endpoint"], **options)

    def subscriber(self, index, send, topic=b"", **options):
        """Calls `send` until a message has come through, and gives the socket."""
        socket = self.attach(
            "sub", self.status()["to"][index]["endpoint"], subscribe=topic, **options
        )
        count = self.wait_for(pending=0)["in"]

        def send_one():
            nonlocal count
            send()
            count += 1
            return self.wait_for(pending=0, **{"in": count})["to"][index]["sent"]

        eventually(send_one)
        status = self.status()
        for _ in range(status["to"][index]["sent"]):
            socket.recv_multipart()
        return socket

    def errors(self):
        return self.attach("pull", self.status()["errors_to"]["endpoint"])

    def __exit__(self, *error):
        try:
            super().__exit__(*error)
        finally:
            for socket in self.sockets:
                socket.close()


class Pipe:
    """Both ends of a pipeline, and its errors."""

    def __init__(self, streams):
        self.streams = streams
        self.producer, self.consumer = streams.producer(), streams.consumer()
        self.errors = streams.errors()

    def send(self, *frames):
        self.producer.send_multipart(frames)

    def receive(self):
        """The next message's `x` and `meta`, from an output in format meshcast."""
        message = unpack(self.consumer.recv_multipart())
        return message.get("x"), message["meta"]

    def read(self, *frames):
        self.send(*frames)
        return self.receive()

    def refuses(self, text, *frames):
        """The frames go to `errors` as they are. Gives their `meta`."""
        self.send(*frames)
        head, *rest = self.errors.recv_multipart()
        failure = unpack([head])
        assert text in failure["error"]["message"]
        assert rest == list(frames)
        return failure["meta"]
