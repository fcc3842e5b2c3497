"""examples/radio and tagged streams, with the real GNU Radio. It is GPL-3, so it runs apart."""

import json
import subprocess

import numpy as np
import pytest
from harness import PATIENCE_S, ROOT, mesh, normal
from peers import Example
from streams import Streams

PYTHON = "/usr/bin/python3"  # the distribution's, for which GNU Radio is packaged

ROUND_TRIP = """
import sys, time, pmt
from gnuradio import blocks, gr, zeromq
folder, sink, source = sys.argv[1:]
values = [pmt.to_pmt(v) for v in [True, None, "text", 5, 2**40, 0.5, 1j, (1, "a"), [1, 2.0]]]
values += [pmt.from_uint64(7), pmt.to_pmt({"a": 1, "b": {"c": 2}}), pmt.cons(values[0], values[2])]
for kind in "u8 s8 u16 s16 u32 s32 u64 s64 f32 f64 c32 c64".split():
    values.append(getattr(pmt, f"init_{kind}vector")(3, [1, 2, 3]))
tags = [gr.tag_utils.python_to_tag((999 * i, pmt.intern("key"), value, pmt.intern("me")))
        for i, value in enumerate(values)]
samples, got = list(range(50_000)), blocks.vector_sink_i()
graph = gr.top_block()
graph.connect(blocks.vector_source_i(samples, False, 1, tags),
              getattr(zeromq, sink)(4, 1, f"ipc://{folder}/in", 100, True))
graph.connect(getattr(zeromq, source)(4, 1, f"ipc://{folder}/out", 100, True), got)
graph.start()
while got.nitems_read(0) < len(samples):
    time.sleep(0.02)
graph.stop()
graph.wait()
def shown(tags):
    return [(t.offset, *map(pmt.serialize_str, (t.key, t.value, t.srcid))) for t in tags]
assert list(got.data()) == samples and shown(got.tags()) == shown(tags)
"""


@pytest.fixture(autouse=True, scope="module")
def gnuradio():
    if subprocess.run([PYTHON, "-c", "import gnuradio.zeromq"], capture_output=True).returncode:
        pytest.skip("GNU Radio is not installed")


@pytest.mark.parametrize(
    ("sink", "takes", "gives", "source"),
    [("push_sink", "pull", "push", "pull_source"), ("rep_sink", "req", "rep", "req_source")],
)
def test_every_kind_of_tag_comes_back_on_its_sample(tmp_path, sink, takes, gives, source):
    keys = {"format": "gnuradio", "dtype": "int32", "block": 5000}
    pipeline = {
        "from": {"socket": takes, "connect": "ipc://in", **keys},
        "to": {"socket": gives, "bind": "ipc://out", "format": "gnuradio"},
    }
    with Streams(tmp_path, f"{mesh('w=1')}pipelines:\n  p: {json.dumps(pipeline)}\n") as streams:
        command = [PYTHON, "-c", ROUND_TRIP, tmp_path, sink, source]
        subprocess.run(command, check=True, timeout=PATIENCE_S)
        streams.wait_for(out=10, errors=0, missed=0)


def test_the_spectrometer_gives_numpys_spectra_with_their_tags(tmp_path):
    samples = normal(100, 16, 2 * 1024).view(np.complex64)
    samples.tofile(tmp_path / "in")
    command = [PYTHON, ROOT / "examples/radio/flowgraph.py", tmp_path]
    with Example("radio", tmp_path) as example:
        command += [tmp_path / "in", tmp_path / "out"]
        printed = subprocess.check_output(command, text=True, timeout=PATIENCE_S)
        example.wait_for(out=100, pending=0, missed=0)
    power = (np.abs(np.fft.fft(samples.astype(np.complex128))) ** 2).mean(axis=1)
    np.testing.assert_allclose(np.fromfile(tmp_path / "out", np.float32), power.ravel(), rtol=1e-5)
    tagged = range(100_000, samples.size, 100_000)
    assert printed.splitlines() == [
        f"spectrum {offset // 16384}: rx_time {{1700000000 0.25}}" for offset in tagged
    ]
