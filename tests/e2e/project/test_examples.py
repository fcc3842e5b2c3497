"""The examples in examples/plain, python, search and spectrometer."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import PATIENCE_S, PROGRAM, ROOT, Broker, mesh
from python_mesh import ENV
from vectors import decode

import meshcast

PLAIN, PYTHON = ROOT / "examples" / "plain", ROOT / "examples" / "python"
JARS = [Path("/usr/share/java", name) for name in ("jeromq.jar", "msgpack-core.jar")]


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("mesh"), mesh("gpu=4")) as running:
        yield running


def plain_client(language, folder):
    if language == "python":
        return [sys.executable, PLAIN / "client.py"]
    if language == "java":
        if not (shutil.which("javac") and all(jar.exists() for jar in JARS)):
            pytest.skip("needs default-jdk-headless, libjeromq-java and libmsgpack-java")
        return ["java", "-cp", ":".join(map(str, JARS)), PLAIN / "Client.java"]
    is_new = subprocess.run(["pkg-config", "--exists", "msgpack-c"]).returncode == 0
    flags = output(
        "pkg-config", "--cflags", "--libs", "libzmq", "msgpack-c" if is_new else "msgpack"
    )
    output("cc", "-Wall", "-Werror", PLAIN / "client.c", *flags.split(), "-o", folder / "client")
    return [folder / "client"]


def rowwise_float8():
    """By search: the nearest e4m3 value, and of two the even code."""
    x = ((np.arange(32, dtype=np.float32) - 10) / 4).reshape(8, 4)
    scale = 448 / np.abs(x).max(axis=1, keepdims=True)
    values = decode({"dtype": "float8_e4m3fn", "shape": [127], "data": bytes(range(127))})
    codes = [
        min(range(127), key=lambda code: (abs(values[code] - abs(y)), code % 2)) + 128 * int(y < 0)
        for y in (x * scale).flat
    ]
    return f"data {bytes(codes).hex()}\nscale {scale.tobytes().hex()}\n"


@pytest.mark.parametrize("language", ["python", "c", "java"])
def test_each_plain_client_prints_the_same_right_bytes(broker, tmp_path, language):
    assert output(*plain_client(language, tmp_path), broker.endpoint) == rowwise_float8()


def test_the_plain_worker(up):
    command = json.dumps([sys.executable, os.fspath(PLAIN / "worker.py")])
    client = up(mesh("w=2", command=command)).client()
    assert client.call("text.shout", {"words": "hi"}) == ["HI from rank 0", "HI from rank 1"]
    client.fails("bad_argument", "must be a string", "text.shout")


@pytest.mark.parametrize(
    ("page", "example"),
    [
        ("protocol.md", PLAIN / "client.py"),
        ("workers.md", PLAIN / "worker.py"),
        ("python-actors.md", PYTHON / "worker.py"),
    ],
)
def test_the_docs_show_the_examples_as_they_are(page, example):
    text = (ROOT / "docs" / page).read_text()
    assert f"```python\n{example.read_text()}```" in text
    assert page != "protocol.md" or rowwise_float8() in text


def test_the_search_finds_what_numpy_finds(up, capsys):
    example = ROOT / "examples" / "search"
    broker = up((example / "mesh.yaml").read_text())
    runpy.run_path(example / "client.py")["main"](broker.endpoint, count=2001)
    assert int(re.search(r"finds (\d+)%", capsys.readouterr().out)[1]) >= 90


def test_the_spectrometer_gives_numpys_spectra_and_finds_the_tones(up):
    folder = ROOT / "examples" / "spectrometer"
    example = runpy.run_path(folder / "client.py")
    blocks = list(example["receive"](33))
    with meshcast.Client(up((folder / "mesh.yaml").read_text()).endpoint) as client:
        spectra = np.array(list(example["integrate"](client, blocks)))
    power = np.abs(np.fft.fft(blocks[:32])).astype(float) ** 2
    assert np.allclose(spectra, power.reshape(2, 16, *blocks[0].shape).mean(axis=(1, 3)), rtol=1e-5)
    assert spectra.argmax(axis=2).tolist() == [[100, 731]] * 2


def test_the_short_worker():
    assert len((PYTHON / "worker.py").read_text().splitlines()) <= 20
    script, config = ROOT / "examples" / "with-mesh.sh", PYTHON / "mesh.yaml"
    env = {**os.environ, **ENV}
    assert output(script, PROGRAM, config, sys.executable, PYTHON / "client.py", env=env) == (
        "sent (1000, 256): mean 5.0, deviation 3.0\ngot (1000, 256): mean 0.0, deviation 1.0\n"
    )
