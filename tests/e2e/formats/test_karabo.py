"""Format karabo, with trains that are built here. tests/streams has the real bridge."""

import msgpack
import numpy as np
from detector_data import IMAGE
from harness import tensor

SOURCE, TRAIN = "SPB/DET/0CH0:xtdf", 2**63 + 5
TIMES = {"timestamp": 1.5, "timestamp.sec": "1", "timestamp.frac": "5".ljust(18, "0")}
VALUES = {"image.passport": ["a", "b"], "detector.ok": True}
META = {"train_id": TRAIN, "source": SOURCE} | TIMES | VALUES
CELLS = np.arange(4, dtype=np.uint64)


def metadata(source):
    return {"source": source, "timestamp.tid": TRAIN} | TIMES


def pairs(source, arrays, values=VALUES):
    head = {"source": source, "content": "msgpack", "metadata": metadata(source)}
    frames = [msgpack.packb(head), msgpack.packb(values)]
    for path, x in arrays.items():
        head = {"source": source, "content": "array", "path": path}
        frames += [msgpack.packb(head | {"dtype": str(x.dtype), "shape": x.shape}), x.tobytes()]
    return frames


def numpy_map(x):
    shape = {b"kind": b"", b"shape": x.shape} if x.ndim else {}
    return {b"nd": x.ndim > 0, b"type": x.dtype.str, **shape, b"data": x.tobytes()}


def test_both_versions_give_the_picked_array_of_the_source(pipe):
    p = pipe(format="karabo", source=SOURCE, pick="image.data")
    arrays = {"image.cellId": CELLS, "image.data": IMAGE, "names": np.array(["of no known dtype"])}
    other = pairs("other", {"image.data": IMAGE + 1}, {})
    assert p.read(*other, *pairs(SOURCE, arrays)) == (tensor(IMAGE), META)

    old = VALUES | {"image.data": numpy_map(IMAGE), "image.cellId": numpy_map(CELLS)}
    old |= {"gain": numpy_map(np.float32(0.5)), "metadata": metadata(SOURCE)}
    train = msgpack.packb({"other": {}, SOURCE: old})
    assert p.read(train) == (tensor(IMAGE), META | {"gain": 0.5})


def test_a_fault_names_its_frame_or_lists_what_there_is(pipe):
    p = pipe(format="karabo", pick="image.data")
    good = pairs(SOURCE, {"image.data": IMAGE})
    listed = "pick: the message has no array 'image.data'; it has image.cellId, image.gain"
    assert p.refuses(listed, *pairs(SOURCE, {"image.cellId": CELLS, "image.gain": CELLS})) == META
    p.refuses(f"2 sources, so source must name one: {SOURCE}, b", *good, *pairs("b", {}))
    p.refuses("frame 3: uint16[13, 21] needs 546 bytes, and there are 2", *good[:3], b"12")
    p.refuses("frame 2: format karabo has pairs", *good[:3])
    p.refuses("frame 2: it is not a msgpack map", *good[:2], b"{}", good[3])
    p.refuses("frame 1: it is not a msgpack map", good[0], b"\x01", *good[2:])
    huge = msgpack.unpackb(good[2]) | {"shape": [2**40, 2**40]}
    p.refuses("frame 2: ", *good[:2], msgpack.packb(huge), good[3])
    p.refuses("the server answered 'Error: bad request'", b"Error: bad request")
    assert p.read(*good)[0] == tensor(IMAGE)


def test_an_output_writes_the_train_back_under_the_inputs_names(pipe):
    p = pipe(format="karabo", pick="data.adc", to={"format": "karabo"})
    p.send(*pairs(SOURCE, {"cells": CELLS, "data.adc": IMAGE}))
    got, wanted = p.consumer.recv_multipart(), pairs(SOURCE, {"data.adc": IMAGE})
    assert [*map(msgpack.unpackb, got[:3]), got[3]] == [
        *map(msgpack.unpackb, wanted[:3]),
        wanted[3],
    ]


def test_an_output_takes_names_and_sends_metas_tensors_as_arrays(pipe):
    p = pipe(to={"format": "karabo", "source": "mesh", "pick": "sum"})
    p.send(msgpack.packb({"x": tensor(IMAGE), "meta": {"cells": tensor(CELLS), "n": 1}}))
    got, wanted = (
        p.consumer.recv_multipart(),
        pairs("mesh", {"sum": IMAGE, "cells": CELLS}, {"n": 1}),
    )
    assert msgpack.unpackb(got[0])["metadata"] == {"source": "mesh"}
    assert got[1:] == wanted[1:]
