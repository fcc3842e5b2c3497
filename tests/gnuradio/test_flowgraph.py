"""examples/radio, with the real GNU Radio."""

import shutil
import subprocess

import numpy as np
import pytest
from harness import PATIENCE_S, PROGRAM, ROOT, normal
from streams import Streams

PYTHON = "/usr/bin/python3"  # the distribution's, for which GNU Radio is packaged


def test_samples_come_back_right_and_in_order(tmp_path):
    if subprocess.run([PYTHON, "-c", "import gnuradio.zeromq"], capture_output=True).returncode:
        pytest.skip("GNU Radio is not installed")
    example, samples = (
        ROOT / "examples" / "radio",
        normal(1000 * 4096, 2).view(np.complex64).ravel(),
    )
    shutil.copy(PROGRAM.parent / "libgain.so", tmp_path)
    samples.tofile(tmp_path / "in")
    with Streams(tmp_path, (example / "mesh.yaml").read_text()) as streams:
        command = [PYTHON, example / "flowgraph.py", tmp_path, tmp_path / "in", tmp_path / "out"]
        subprocess.run(command, check=True, timeout=PATIENCE_S)
        streams.wait_for(out=1000, errors=0, pending=0)
        assert all(worker["completed"] for worker in streams.control.workers())
    np.testing.assert_array_equal(np.fromfile(tmp_path / "out", np.complex64), samples / 2)
