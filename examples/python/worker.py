"""A worker with one op. The mesh in mesh.yaml runs four of it."""

import numpy as np
from numpy.typing import NDArray

import meshcast

rows = meshcast.Actor("rows")


@rows.op
def normalize(x: NDArray[np.float32], eps: float = 1e-6) -> NDArray[np.float32]:
    """Gives each row a mean of 0 and a standard deviation of 1."""
    x -= x.mean(axis=-1, keepdims=True)
    x /= x.std(axis=-1, keepdims=True) + eps
    return x


meshcast.serve(rows)
