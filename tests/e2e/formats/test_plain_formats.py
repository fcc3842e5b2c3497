"""Format frames, the relatives of format pyzmq, and faults in the formats' keys."""

import json
import subprocess

import msgpack
import pytest
from detector_data import IMAGE, text
from harness import PROGRAM, mesh, tensor
from streams import port

FRAMES = [b"topic", b"", b"\xff" * 100_000, b"{}"]


def test_frames_are_a_list_of_bytes(pipe):
    assert pipe(format="frames").read(*FRAMES) == (FRAMES, {})


def test_a_list_becomes_frames(pipe):
    p = pipe(to={"format": "frames"})
    p.refuses("carries a list, and the result is a tensor", msgpack.packb({"x": tensor(IMAGE)}))
    p.refuses("frame 1: a frame is bytes, text or a tensor", msgpack.packb({"x": [b"", 1]}))
    p.refuses("the result has 0", msgpack.packb({"x": []}))
    p.send(msgpack.packb({"x": [*FRAMES, "text", tensor(IMAGE)]}))
    assert p.consumer.recv_multipart() == [*FRAMES, b"text", IMAGE.tobytes()]


def test_array_1_0_and_imagezmq_get_the_headers_that_they_need(pipe):
    step = {"op": "eval", "select": "?", "args": {"expr": "float32(x)"}}
    p = pipe(format="pyzmq", steps=[step], to={"format": "pyzmq", "msg": "default"})

    def header_for(**fields):
        p.send(text(shape=IMAGE.shape, **fields), IMAGE.tobytes())
        header, data = p.consumer.recv_multipart()
        assert data == IMAGE.astype("f4").tobytes()
        return json.loads(header)

    common = {"dtype": "float32", "shape": [13, 21], "msg": "default"}
    assert header_for(dtype="uint16", type="dark", msg="pi") == common | {
        "type": "dark",
        "msg": "pi",
    }
    array_1_0 = {"htype": "array-1.0", "frame": 4}
    assert header_for(type="uint16", **array_1_0) == common | array_1_0 | {"type": "float32"}
    p.refuses("big-endian", text(type="uint16", shape=[1], endianness="big"), b"12")
    p.refuses("frame 1 is a JPEG; use format frames", text(msg="pi"), b"\xff\xd8\xff\xe0")


@pytest.mark.parametrize(
    ("source", "to", "fault"),
    [
        ({}, {"format": "dectris"}, "format dectris is only for inputs"),
        ({"pick": "a"}, {}, "pick needs format: karabo or dectris or bsread"),
        ({"format": "raw", "dtype": "int8", "overlap": 1}, {}, "overlap needs block"),
        ({"format": "raw", "dtype": "int8", "block": 4, "overlap": 4}, {}, "less than block"),
        (
            {"format": "raw", "dtype": "int8", "shape": [-1, 2], "block": 4, "overlap": 1},
            {},
            "whole rows",
        ),
        ({"format": "gnuradio", "dtype": "int8", "block": 4, "vlen": 3}, {}, "multiples of vlen"),
        ({"format": "gnuradio", "dtype": "int8", "sequence": "n"}, {}, "by its offset"),
    ],
)
def test_a_fault_in_the_config(tmp_path, source, to, fault):
    pipeline = json.dumps({"from": port("pull", **source), "to": port("push", **to)})
    (tmp_path / "mesh.yaml").write_text(f"{mesh('w=1')}pipelines:\n  p: {pipeline}\n")
    done = subprocess.run(
        [PROGRAM, "check", tmp_path / "mesh.yaml"], capture_output=True, text=True
    )
    assert done.returncode and fault in done.stderr
