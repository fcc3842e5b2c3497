"""What the tests of pipelines' ends share: a pipeline without steps, and numbered messages."""

import json

import numpy as np
from harness import array, mesh
from streams import Streams, message, port, unpack


def pipeline(folder, source=None, to=None, prefix=(), head="", **keys):
    keys |= {"from": source or port("pull"), "to": to or port("push")}
    config = f"data_dir: data\n{head}{mesh('w=1', launch='thread')}"
    return Streams(folder, f"{config}pipelines:\n  p: {json.dumps(keys)}\n", prefix=prefix)


def numbered(number, size=4, **meta):
    return message(np.full(size, number, np.int32), n=number, **meta)


def number_of(frames):
    got = unpack(frames)
    assert (array(got["x"]) == got["meta"]["n"]).all()
    return got["meta"]["n"]
