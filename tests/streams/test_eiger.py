"""examples/eiger, with the simulator of tickit-devices. Its images came from real detectors."""

import json
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from harness import PATIENCE_S, eventually
from peers import Example, free_ports, running

cbor2 = pytest.importorskip("cbor2")
compression = pytest.importorskip("dectris.compression")
DATA = Path(pytest.importorskip("tickit_devices").__file__).parent / "eiger" / "data"

SIMULATION = """
- type: tickit_devices.eiger.Eiger
  name: eiger
  inputs: {{}}
  host: 127.0.0.1
  stream_host: 127.0.0.1
  port: {}
  stream_legacy_port: {}
  stream_cbor_port: {}
"""


def masked_sum(version):
    if version == "legacy":
        blob = (DATA / "frame_sample").read_bytes()
    else:
        (array,) = cbor2.loads((DATA / "stream2/image.cbor").read_bytes())["data"].values()
        blob = array.value[1].value.value[2]
    image = np.frombuffer(compression.decompress(blob, "bslz4", elem_size=2), np.uint16)
    assert (image == 65535).any()
    return image[image < 65535].sum()


@pytest.mark.parametrize("version", ["legacy", "cbor"])
def test_each_series_has_a_file_of_masked_sums(tmp_path, version):
    http, *streams = ports = free_ports(3)
    (tmp_path / "eiger.yaml").write_text(SIMULATION.format(*ports))
    (tmp_path / "data").mkdir()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def put(module, path, value=None):
        url = f"http://127.0.0.1:{http}/{module}/api/1.8.0/{path}"
        body = json.dumps({} if value is None else {"value": value}).encode()
        opener.open(urllib.request.Request(url, body, method="PUT"), timeout=PATIENCE_S).close()

    def initialize():
        try:
            put("detector", "command/initialize")
        except OSError:
            return False
        return True

    def acquire(images):
        put("detector", "config/nimages", images)
        for command in ("arm", "trigger", "disarm"):
            put("detector", f"command/{command}")

    endpoints = {f"STREAM{i + 1}": f"tcp://127.0.0.1:{port}" for i, port in enumerate(streams)}
    with (
        running("-m", "tickit", "--log-level", "ERROR", "all", tmp_path / "eiger.yaml"),
        Example("eiger", tmp_path, **endpoints) as example,
    ):
        eventually(initialize)
        eventually(lambda: all(row["peers"] for row in example.status()["sockets"][:2]))
        put("stream", "config/format", version)
        put("detector", "config/trigger_mode", "ints")
        acquire(4)  # the simulator also connects to itself, which takes part of its first series

        total = masked_sum(version)
        for series, images in ((2, 5), (3, 3)):
            acquire(images)
            path = tmp_path / "data" / f"series-{series}.npy"

            def lines(path=path):
                return path.with_suffix(".jsonl").read_text().splitlines() if path.exists() else []

            eventually(lambda count=images: len(lines()) == count)
            example.wait_for(pending=0)
            assert np.load(path).tolist() == [total] * images
            assert [json.loads(line)["image_id"] for line in lines()] == list(range(images))
