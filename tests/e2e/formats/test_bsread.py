"""Format bsread, with pulses that are built here. tests/streams has PSI's own sender."""

import struct

import numpy as np
import pytest
from detector_data import IMAGE, bare_lz4, bslz4, text
from harness import tensor

TIME = {"sec": 1, "ns": 2}


def compressed(values, compression):
    if compression == "lz4":
        order = ">" if values.dtype.byteorder == ">" else "<"
        return struct.pack(f"{order}I", values.nbytes) + bare_lz4(values.tobytes())
    return bslz4(values) if compression == "bitshuffle_lz4" else values.tobytes()


def pulse(channels, compression="none", order="little"):
    descriptions, frames = [], []
    for name, value in channels.items():
        description = {"name": name, "encoding": order, "compression": compression}
        if isinstance(value, str):
            description["type"], value = "string", np.frombuffer(value.encode(), np.uint8)
        elif value is not None:
            value = np.atleast_1d(value)
            description |= {"type": value.dtype.name, "shape": value.shape[::-1]}
            value = value.astype(value.dtype.newbyteorder(">" if order == "big" else "<"))
        descriptions.append(description)
        frames += [b"", b""] if value is None else [compressed(value, compression), bytes(16)]
    header = np.frombuffer(text(htype="bsr_d-1.1", channels=descriptions), np.uint8)
    main = text(htype="bsr_m-1.1", pulse_id=9, global_timestamp=TIME, dh_compression=compression)
    return [main, compressed(header, compression), *frames]


@pytest.mark.parametrize("pick", [{"pick": "CAM:FPICTURE"}, {}])
def test_the_channel_and_the_scalars_in_each_compression_and_byte_order(pipe, pick):
    p = pipe(format="bsread", **pick)
    scalars = {"energy": 0.25, "count": -3, "on": True, "mode": "lasing" * 9, "absent": None}
    meta = {"pulse_id": 9, "global_timestamp": TIME} | scalars
    for compression in ("none", "lz4", "bitshuffle_lz4"):
        for order in ("little", "big"):
            frames = pulse(scalars | {"CAM:FPICTURE": IMAGE}, compression, order)
            p.send(*frames)
            assert p.read(*frames) == p.receive() == (tensor(IMAGE), meta)


def test_a_fault_names_its_frame_or_lists_the_channels(pipe):
    p = pipe(format="bsread", pick="image")
    good = pulse({"energy": 0.5, "image": IMAGE})
    meta = p.refuses("no channel 'image'; it has a, b", *pulse({"a": IMAGE, "b": 1}))
    assert (meta["pulse_id"], meta["b"]) == (9, 1)
    p.refuses("frame 2: channel 'image': it has no value in this pulse", *pulse({"image": None}))
    p.refuses("frame 2: channel 'image': it is a string", *pulse({"image": "text"}))
    p.refuses("frame 2: channel 'energy': one float64 has 8 bytes", *good[:2], b"1", *good[3:])
    p.refuses("frame 4: channel 'image': uint16[13, 21] needs 546", *good[:4], b"1", good[5])
    p.refuses("its 2 channels take 6 frames in all, and the message has 4", *good[:4])
    p.refuses("frame 0: htype is 'other'", text(htype="other"), *good[1:])
    main, header, *rest = pulse({"image": IMAGE}, "bitshuffle_lz4")
    p.refuses("frame 1: its bslz4 header does not give", main, b"\1" + header[1:], *rest)
    strings = {f"s{i}": "a" * 65536 for i in range(65)}
    p.refuses("frame 130: a pulse's strings may have", *pulse(strings, "lz4"))
    assert p.read(*good)[0] == tensor(IMAGE)
