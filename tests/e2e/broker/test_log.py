"""The log's formats, and a standard error or output that is blocked, closed or gone."""

import fcntl
import json
import os
import re
import select
import signal
import subprocess
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from harness import PATIENCE_S, PROGRAM, Client, eventually, mesh
from python_mesh import ENV, python_mesh
from secured import run, running


@pytest.fixture
def full_pipe():
    """The two ends of a pipe that takes no more."""
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    os.write(writer, b"\n" * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
    yield reader, writer
    for end in reader, writer:
        with suppress(OSError):
            os.close(end)


def counter(client, name):
    return client.call("broker.status")["counters"][name]


def kill_and_await_successor(client):
    first = client.workers()[0]["pid"]
    os.kill(first, signal.SIGKILL)
    eventually(lambda: client.workers()[0]["pid"] not in (None, first))
    client.wait_until_up()


def test_a_line_has_its_time_and_level(up):
    line = up(mesh("w=1")).log().splitlines()[-1]
    when = re.fullmatch(r"(\S+) info +meshcast: worker main/0 is up on cpu.*", line)[1]
    assert abs(datetime.fromisoformat(when) - datetime.now(UTC)) < timedelta(minutes=5)


def test_plain_lines_of_a_least_level(up):
    broker = up(mesh("w=1"), env={"MESHCAST_LOG_FORMAT": "plain", "MESHCAST_LOG_LEVEL": "warning"})
    kill_and_await_successor(broker.client())
    assert eventually(broker.log) == "meshcast: worker main/0 was killed by signal 9 (Killed)\n"


def test_json_names_the_worker_and_keeps_text_as_text(up):
    config = mesh("w=1") + "  other: {shape: w=2, devices: cpu}\n"
    broker = up(config, env={"MESHCAST_LOG_FORMAT": "json"})
    broker.client().ask("tensor.get", {"x": 'é"\\\n'}, mode="cast", mesh="other", select="w=1")
    broker.await_log("not_found")
    *starts, failure = map(json.loads, broker.log().splitlines())
    assert sorted((line["level"], line["mesh"], line["rank"]) for line in starts) == [
        ("info", "main", 0),
        ("info", "other", 0),
        ("info", "other", 1),
    ]
    assert (failure["level"], failure["mesh"], failure["rank"]) == ("warning", "other", 1)
    assert "'é\"\\?'" in failure["message"]


def test_the_flags():
    told = json.loads(run("up", "absent.yaml", "--log-format", "json", status=2).stderr)
    assert told["level"] == "error" and "absent.yaml" in told["message"]
    assert "text, json or plain" in run("up", "--log-format", "xml", status=2).stderr
    worker = ["worker", "--connect", "ipc://absent", "--log-level", "loud"]
    assert "info, warning or error" in run(*worker, status=2).stderr


@pytest.mark.parametrize("blocking", [True, False])
def test_a_log_that_nobody_reads_is_dropped_counted_and_resumed(up, tmp_path, full_pipe, blocking):
    reader, writer = full_pipe
    os.set_blocking(writer, blocking)
    link = f"ipc://{tmp_path}/w"
    client = up(f"workers_listen: {link}\n" + mesh("w=1"), stderr=writer).client()
    stranger = Client(link)
    with stranger.socket:
        while not counter(client, "dropped_log_lines"):
            for _ in range(500):
                stranger.socket.send(b"\x81\xa4type\xa5hello")  # each refusal is logged
            for _ in range(500):
                stranger.receive()
    assert client.one("worker.whoami")["rank"] == 0
    dropped, text = counter(client, "dropped_log_lines"), b""
    while b"lines of the log here" not in text:
        assert select.select([reader], [], [], PATIENCE_S)[0]
        text += os.read(reader, 1 << 16)
    assert f"dropped {dropped} lines of the log here".encode() in text


def test_a_blocked_standard_output_and_error_hold_up_neither_service_nor_exit(tmp_path, full_pipe):
    endpoint, (_, writer) = f"ipc://{tmp_path}/c", full_pipe
    command = [PROGRAM, "up", "--workers", "1", "--listen", endpoint]
    with running(*command, stdout=writer, stderr=writer) as broker:
        client = Client(endpoint)
        with client.socket:
            client.wait_until_up()
        broker.terminate()
        assert broker.wait(PATIENCE_S) == 0


@pytest.mark.parametrize("fault", ["closed", "gone"])
def test_workers_restart_without_a_standard_output_or_error(tmp_path, full_pipe, fault):
    reader, writer = full_pipe
    os.close(reader)
    script = 'echo starting && exec "$0" worker --connect $MESHCAST_WORKER_CONNECT --rank 0'
    config = mesh("w=1", command=json.dumps(["sh", "-c", script, str(PROGRAM)]))
    (tmp_path / "c.yaml").write_text(f"listen: ipc://{tmp_path}/c\n{config}")
    shell = ["sh", "-c", 'exec "$@"' + (" <&- >&- 2>&-" if fault == "closed" else ""), "sh"]
    command = [*shell, PROGRAM, "up", tmp_path / "c.yaml"]
    with running(*command, stdout=writer, stderr=writer) as broker:
        client = Client(f"ipc://{tmp_path}/c")
        with client.socket:
            client.wait_until_up()
            kill_and_await_successor(client)
            assert fault == "closed" or counter(client, "dropped_log_lines") > 0
        broker.terminate()
        assert broker.wait(PATIENCE_S) == 0


def test_a_worker_with_a_blocked_log_serves_and_leaves(up, tmp_path, full_pipe):
    link = f"ipc://{tmp_path}/w"
    broker = up(f"workers_listen: {link}\n" + mesh("w=1", launch="external"), wait=False)
    command = [PROGRAM, "worker", "--connect", link, "--device", "cpu"]
    env = {"JOB_COMPLETION_INDEX": "0"}  # it logs where its rank came from
    with running(*command, env=env, stdout=subprocess.DEVNULL, stderr=full_pipe[1]) as worker:
        broker.wait_until_ready()
        assert broker.client().one("worker.whoami")["rank"] == 0
        worker.terminate()
        assert worker.wait(PATIENCE_S) == 0


def test_a_python_worker_with_a_blocked_log_goes_on(up, full_pipe):
    client = up(python_mesh("w=1"), env=ENV, stderr=full_pipe[1]).client()
    for _ in range(3):
        client.fails("failed", "", "t.misbehave", {"how": "raise", "rank": 0})
    assert counter(client, "workers_lost") == 0
