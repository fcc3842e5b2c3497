"""Splits a matrix over the workers of mesh.yaml, and joins their results."""

import sys

import numpy as np

import meshcast

x = np.random.default_rng(0).normal(5, 3, (1000, 256)).astype(np.float32)
with meshcast.Client(sys.argv[1] if len(sys.argv) > 1 else None) as client:
    y = client.call("rows.normalize", {"x": x}, split={"x": 0}, join=0)
for name, matrix in ("sent", x), ("got", y):
    print(f"{name} {matrix.shape}: mean {abs(matrix.mean()):.1f}, deviation {matrix.std():.1f}")
