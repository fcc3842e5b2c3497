"""The main job through the installed client: cast in pieces, join, and multiply."""

import sys

import numpy as np

import meshcast


def error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


assert meshcast.__file__.startswith(sys.prefix)
x, w = np.random.default_rng(0).standard_normal((2, 1024, 256), np.float32)
with meshcast.Client(sys.argv[1]) as client:
    q = client.call("tensor.to_float8_dynamic", {"x": w, "block": [1, 0]}, split={"x": 0}, join=0)
    # This many rows take OpenBLAS, which nothing links.
    y = client.call("tensor.linear", {"x": x, "weight": q}, split={"x": 0}, join=0)
assert 0.02 < error(q.dequantize(), w) < 0.03
assert error(y, x @ q.dequantize().T) < 1e-5
print("the job's results are right")
