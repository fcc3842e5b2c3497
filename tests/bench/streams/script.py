"""What one would write in place of a pipeline. Arguments: the work, and the constants' folder.

It prints its two endpoints, and then corrects frames until it is killed.
"""

import sys

import numpy as np
import zmq

work, folder = sys.argv[1:]
dark, gain = np.load(f"{folder}/dark.npy"), np.load(f"{folder}/gain.npy")
scratch, mask = np.empty_like(dark), np.empty(dark.shape, bool)


def frame(x: np.ndarray) -> np.ndarray:
    return np.asarray((x - dark) * gain)


def plain_sum(x: np.ndarray) -> np.ndarray:
    y = (x - dark) * gain
    return np.asarray((y * (y > 5)).sum())


def preallocated_sum(x: np.ndarray) -> np.ndarray:
    y = np.multiply(np.subtract(x, dark, out=scratch), gain, out=scratch)
    return np.asarray(np.multiply(y, np.greater(y, 5, out=mask), out=y).sum())


correct = {"frame": frame, "plain": plain_sum, "preallocated": preallocated_sum}[work]
context = zmq.Context()
source, sink = context.socket(zmq.PULL), context.socket(zmq.PUSH)
source.rcvhwm = 16
for socket in (source, sink):
    socket.bind("tcp://127.0.0.1:*")
print(*(socket.getsockopt_string(zmq.LAST_ENDPOINT) for socket in (source, sink)), flush=True)
while True:
    header = source.recv_json()
    assert isinstance(header, dict)
    x = np.frombuffer(source.recv(copy=False).buffer, header["dtype"]).reshape(header["shape"])
    y = correct(x)
    sink.send_json(header | {"dtype": y.dtype.name, "shape": y.shape}, zmq.SNDMORE)
    sink.send(y.data, copy=False)
