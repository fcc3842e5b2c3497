"""An error's `detail`, from a worker to each kind of client."""

import json
import subprocess
import sys

import failing_worker
import msgpack
import pytest
import zmq
from harness import PATIENCE_S, PROGRAM, Broker, mesh, open_socket

import meshcast

MOST_BYTES = 16 << 10
TEXT, CLEAN = "one\n\ttwo é\x1b[2J\r\x9b\n", "one\n\ttwo é?[2J???\n"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mesh")
    config = mesh("w=2", command=json.dumps([sys.executable, failing_worker.__file__]))
    config += f"""pipelines:
  p:
    from: {{socket: pull, bind: "ipc://{folder}/in"}}
    steps: [{{actor: t, op: fail, select: "?"}}]
    to: [{{socket: push, bind: "ipc://{folder}/out"}}]
    errors: {{socket: push, bind: "ipc://{folder}/errors"}}
"""
    with Broker(folder, config) as running:
        yield running


@pytest.fixture
def client(broker):
    with meshcast.Client(broker.endpoint) as connected:
        yield connected


def test_it_keeps_its_lines_and_loses_other_control_characters(client):
    error = client.submit("t.fail", {"x": TEXT}).exception(PATIENCE_S)
    assert [error.detail, *(each.detail for each in error.errors)] == [CLEAN] * 3
    with pytest.raises(meshcast.Error):
        for part in client.stream("t.fail", {"x": TEXT}):
            assert part.error.detail == CLEAN


@pytest.mark.parametrize("given", ["", 5, None, ["a"]])
def test_what_is_no_text_is_left_out(broker, given):
    assert "detail" not in broker.client().ask("t.fail", {"x": given})["error"]


def test_a_long_one_loses_its_middle(client):
    fits, long = "a" * MOST_BYTES, "first" + "é" * MOST_BYTES + "last"
    assert client.submit("t.fail", {"x": fits}).exception(PATIENCE_S).detail == fits
    cut = client.submit("t.fail", {"x": long}).exception(PATIENCE_S).detail
    assert cut.startswith("firsté") and "\n[...]\n" in cut and cut.endswith("élast")
    assert len(cut.encode()) == MOST_BYTES


def test_each_member_of_a_batch_has_its_own(client):
    futures = [client.submit("t.fail_each", {"x": text}, select="w=0") for text in "ab"]
    assert [future.exception(PATIENCE_S).detail for future in futures] == ["a", "b"]


def test_the_command_prints_it_once(broker):
    command = [PROGRAM, "call", "--connect", broker.endpoint, "t.fail", f"x={json.dumps(TEXT)}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 1 and done.stderr.startswith(CLEAN) and done.stderr.count("two") == 1


def test_a_pipelines_errors_socket_gets_it(broker):
    with open_socket(zmq.PUSH) as source, open_socket(zmq.PULL) as errors:
        source.connect(f"ipc://{broker.folder}/in")
        errors.connect(f"ipc://{broker.folder}/errors")
        source.send(msgpack.packb({"x": TEXT}))
        assert msgpack.unpackb(errors.recv_multipart()[0])["error"]["detail"] == CLEAN
