"""A broker whose config is a dict that a test edits."""

import copy
import json

import numpy as np
from harness import array, eventually
from streams import Streams, message, unpack


def threads(shape, **keys):
    return {"shape": shape, "devices": "cpu", "launch": "thread", **keys}


def processes(shape, **keys):
    return {"shape": shape, "devices": "cpu", **keys}


def times(factor, **keys):
    return [{"op": "mul", "args": {"y": factor}, **keys}]


def text_of(config):
    lines = (f"{key}: {json.dumps(value)}\n" for key, value in config.items())
    return "listen: tcp://127.0.0.1:*\n" + "".join(lines)


class Reloading(Streams):
    def __init__(self, folder, options=None, env=None, **config):
        self.config = copy.deepcopy({"meshes": {"main": threads("w=2")}, **config})
        super().__init__(folder, text_of(self.config), env=env)
        self.control = self.client(**options or {})

    def write(self):
        (self.folder / "next.yaml").write_text(text_of(self.config))
        (self.folder / "next.yaml").replace(self.folder / "mesh.yaml")

    def reload(self):
        """The changes, as {path: change}."""
        self.write()
        return {row["path"]: row["change"] for row in self.control.call("broker.reload")["changes"]}

    def refuses(self, code, text):
        self.write()
        self.control.fails(code, text, "broker.reload")

    def pids(self, mesh="main"):
        return [worker["pid"] for worker in self.control.workers(mesh)]

    def wait_for_pending(self, count):
        eventually(lambda: self.control.call("broker.status")["queues"]["requests"] == count)


def send(producer, *numbers):
    for number in numbers:
        producer.send(message(np.float32([1]), n=number))


def take(consumer, count=1):
    """(number, value) of the next messages."""
    messages = (unpack(consumer.recv_multipart()) for _ in range(count))
    return [(each["meta"]["n"], array(each["x"]).item()) for each in messages]
