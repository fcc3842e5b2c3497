"""Compressed frames before each kind of step, on real workers."""

import json

import lz4.block
import msgpack
import numpy as np
import pytest
from harness import array, mesh
from streams import Streams, port, unpack

IMAGE = np.random.default_rng(0).poisson(2, (12, 20)).astype(np.uint16)
ANY = {"select": "?"}
DOUBLE = {"op": "eval", "args": {"expr": "2 * x"}}
PLUS_X = {"op": "eval", "args": {"expr": "x + first", "with": {"first": "x"}}}
PLUS_INPUT = {"op": "eval", "args": {"expr": "x + first", "with": {"first": {"input": "x"}}}}
PROGRAMS = {"thrice": [DOUBLE, PLUS_X], "batched": {"batch": {"max": 2}, "steps": [DOUBLE]}}


def run(**args):
    return ANY | {"op": "worker.run", "args": args}


def stream1(data):
    """An image of DECTRIS's Stream1."""
    about = {"htype": "dimage_d-1.0", "shape": IMAGE.shape[::-1], "type": "uint16"}
    parts = [
        {"htype": "dimage-1.0", "series": 1, "frame": 0},
        about | {"encoding": "lz4<", "size": len(data)},
        {"htype": "dconfig-1.0"},
    ]
    first, second, last = (json.dumps(part).encode() for part in parts)
    return [first, second, data, last]


def start(folder, steps):
    ends = {"from": port("pull", format="dectris"), "to": port("push"), "errors": port("push")}
    pipelines = json.dumps({"p": ends | {"steps": steps}})
    return Streams(folder, f"{mesh('w=2')}programs: {json.dumps(PROGRAMS)}\npipelines: {pipelines}")


COMPRESSED = lz4.block.compress(IMAGE.tobytes(), store_size=False)


@pytest.mark.parametrize(
    ("steps", "factor", "calls"),
    [
        ([], 1, 1),
        ([{"filter": "image_id == 0"}, DOUBLE | ANY], 2, 1),
        ([DOUBLE | ANY | {"into": "twice"}], 1, 2),
        ([run(program="thrice")], 3, 1),
        ([run(steps=[{"op": "eval", "args": {"expr": "k * x"}}], k=5)], 5, 1),
        ([run(steps=[DOUBLE, PLUS_INPUT])], 3, 2),
        ([run(program="batched")], 2, 2),
        ([DOUBLE | {"split": {"x": 0}, "join": 0}], 2, 3),
    ],
)
def test_a_frame_is_decompressed_in_the_fewest_calls(tmp_path, steps, factor, calls):
    with start(tmp_path, steps) as streams:
        streams.producer().send_multipart(stream1(COMPRESSED))
        result = array(unpack(streams.consumer().recv_multipart())["x"])
        assert np.array_equal(result, factor * IMAGE)
        assert sum(worker["completed"] for worker in streams.control.workers()) == calls


BAD = {"op": "eval", "args": {"expr": "x + absent"}}


@pytest.mark.parametrize(
    ("steps", "data", "cause"),
    [
        ([], COMPRESSED[:-1], "decompress: x is not lz4"),
        ([DOUBLE | ANY], COMPRESSED[:-1], "step 1: decompress: x is not lz4"),
        ([BAD | ANY], COMPRESSED, "step 1: eval: "),
        ([run(steps=[DOUBLE, BAD])], COMPRESSED, "step 1: step 2: eval: "),
    ],
    ids=["alone", "with a step", "in the step", "in a run"],
)
def test_an_error_counts_steps_as_the_config_does(tmp_path, steps, data, cause):
    with start(tmp_path, steps) as streams:
        streams.producer().send_multipart(stream1(data))
        error = msgpack.unpackb(streams.errors().recv_multipart()[0])["error"]
        assert error["message"].startswith(cause)


def test_a_tap_gets_the_frame_decompressed(tmp_path):
    with start(tmp_path, [DOUBLE | ANY]) as streams:
        client = streams.client()
        client.send("broker.tap", {"pipeline": "p"})
        client.call("broker.status")
        streams.producer().send_multipart(stream1(COMPRESSED))
        assert np.array_equal(array(client.receive()["result"]["x"]), IMAGE)
        assert np.array_equal(array(unpack(streams.consumer().recv_multipart())["x"]), 2 * IMAGE)
