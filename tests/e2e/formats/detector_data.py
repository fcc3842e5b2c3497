"""An image, and the encodings that detectors use."""

import json
import struct

import lz4.block
import numpy as np


def bare_lz4(data):
    return lz4.block.compress(bytes(data), store_size=False)


def bslz4(values, block=64):
    """In blocks of that many elements."""
    rows = np.frombuffer(values.tobytes(), np.uint8).reshape(-1, values.itemsize)
    whole = len(rows) // 8 * 8
    parts = [struct.pack(">QI", values.nbytes, block * values.itemsize)]
    for start in range(0, whole, block):
        bits = np.unpackbits(rows[start : min(start + block, whole)], axis=1, bitorder="little")
        packed = bare_lz4(np.packbits(bits.T, axis=1, bitorder="little").tobytes())
        parts += [struct.pack(">I", len(packed)), packed]
    return b"".join(parts) + rows[whole:].tobytes()


def text(**fields):
    return json.dumps(fields).encode()


IMAGE = np.random.default_rng(0).poisson(2, (13, 21)).astype(np.uint16)
