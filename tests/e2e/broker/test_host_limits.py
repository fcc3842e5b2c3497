"""Hosts that are short of file descriptors, or of a temporary folder."""

import json
import os
import re
import resource
import signal
import socket
import subprocess
import tempfile
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from harness import PATIENCE_S, PROGRAM, eventually, mesh, normal
from python_mesh import ENV, kill, python_mesh
from secured import run, workers_endpoint

import meshcast


def file_limit(soft, hard=None):
    return ["prlimit", f"--nofile={soft}:{hard or soft}"]


def crowd(stack, endpoint, count):
    """Connections that come at once, and say nothing."""
    kind, _, address = endpoint.partition("://")
    for _ in range(count):
        if kind == "ipc":
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(address)
        else:
            stack.enter_context(socket.create_connection(address.split(":")))


def refusals(client):
    return client.call("broker.status")["counters"]["refused_connections"]


@pytest.mark.parametrize(
    ("target", "transport"),
    [("clients", "ipc"), ("clients", "tcp"), ("workers", "tcp"), ("pipeline", "ipc")],
)
def test_a_crowd_is_refused_and_workers_still_restart(up, tmp_path, target, transport):
    listen = f"ipc://{tmp_path}/c" if transport == "ipc" else "tcp://127.0.0.1:*"
    config = f"""listen: {listen}
workers_listen: tcp://127.0.0.1:*
metrics: tcp://127.0.0.1:*
pipelines:
  p:
    from: {{socket: pull, bind: "ipc://{tmp_path}/in"}}
    steps: [{{op: relu, select: "?"}}]
    to: {{socket: push, bind: "ipc://{tmp_path}/out"}}
"""
    broker = up(config + mesh("w=2"), prefix=file_limit(160))
    client = broker.client()
    pids = [worker["pid"] for worker in client.workers()]
    endpoints = {"clients": broker.endpoint, "workers": workers_endpoint(broker)}
    endpoint = endpoints.get(target, f"ipc://{tmp_path}/in")
    with ExitStack() as stack:
        crowd(stack, endpoint, 300)
        eventually(lambda: refusals(client) >= 300 - 160)
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        crowd(stack, endpoint, 20)  # for what the workers have freed
        eventually(lambda: all(worker["restarts"] == 1 for worker in client.workers()))
        client.wait_until_up()
        assert len(client.call("worker.whoami")) == 2
        if target != "workers":
            url = re.search(r"metrics are at (\S+)", broker.log())[1]
            with urllib.request.urlopen(url, timeout=PATIENCE_S) as page:
                assert re.search(rb"\nmeshcast_refused_connections_total [1-9]", page.read())
        latecomer = broker.client()
        latecomer.send("worker.whoami")
    assert latecomer.receive()["ok"]
    assert broker.await_log("refusing connections to").count("refusing connections to") == 1
    assert f"refusing connections to {endpoint}, as the limit of 160 " in broker.log()


def test_a_client_that_comes_to_shared_memory_at_the_limit_uses_frames(up):
    broker = up(mesh("w=1"), prefix=file_limit(160))
    watcher, x = broker.client(), normal(1 << 18)
    watcher.call("worker.whoami")
    with meshcast.Client(broker.endpoint) as client, ExitStack() as stack:
        client.status()
        crowd(stack, broker.endpoint, 200)
        eventually(lambda: refusals(watcher) >= 200 - 160)
        for _ in range(3):
            assert np.array_equal(client.call("worker.echo", {"x": x})[0]["x"], x)


def test_a_broker_whose_every_descriptor_is_taken_hangs_up_on_newcomers(up, tmp_path):
    broker = up(f"listen: ipc://{tmp_path}/c\n" + mesh("w=1"))
    client, pid = broker.client(), broker.process.pid
    client.call("worker.whoami")
    taken = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
    lowest_free = min(set(range(len(taken) + 1)) - taken)
    before = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (lowest_free, before[1]))
    with socket.socket(socket.AF_UNIX) as newcomer:
        newcomer.settimeout(PATIENCE_S)
        newcomer.connect(f"{tmp_path}/c")
        assert newcomer.recv(1) == b""
    assert refusals(client) == 1
    resource.prlimit(pid, resource.RLIMIT_NOFILE, before)
    assert broker.client().one("worker.whoami")["rank"] == 0


def test_more_thread_workers_than_czmq_allows_sockets(up):
    count = 4096 if "MESHCAST_LONG" in os.environ else 1030
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 3 * count + 100:
        pytest.skip("the hard limit on descriptors is too low")
    client = up(mesh(f"w={count}", launch="thread")).client()
    assert [result["rank"] for result in client.call("worker.whoami")] == list(range(count))


@pytest.mark.parametrize("command", ["check", "up"])
@pytest.mark.parametrize("launch", ["thread", "process"])
def test_a_mesh_that_the_limit_cannot_hold_is_refused(tmp_path, command, launch):
    (tmp_path / "c.yaml").write_text("listen: tcp://127.0.0.1:*\n" + mesh("w=200", launch=launch))
    told = run(command, tmp_path / "c.yaml", prefix=file_limit(256), status=2).stderr
    assert re.search(r"c.yaml: .* need \d+ file descriptors, and the limit of 256 ", told)


def test_a_command_gets_the_limit_and_signals_of_a_fresh_process(up):
    script = "grep -E '^Sig(Ign|Blk)' /proc/self/status; echo limit $(ulimit -n); "
    script += 'exec "$0" worker --connect $MESHCAST_WORKER_CONNECT --rank 0 --device cpu'
    config = mesh("w=1", command=json.dumps(["sh", "-c", script, str(PROGRAM)]))
    broker = up(config, prefix=file_limit(200, 900))
    assert resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE) == (900, 900)
    assert "limit 200\n" in broker.log()
    masks = re.findall(r"Sig...:\s(\w+)", broker.log())
    assert [int(mask, 16) & 0x7FFFFFFF for mask in masks] == [0, 0]  # the C library has the next


# ---- Temporary folders ----


@pytest.fixture
def tmpdir_variable():
    """pytest's own folders may be too long for a socket."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def link_of(broker):
    words = Path(f"/proc/{broker.client().workers()[0]['pid']}/cmdline").read_text().split("\0")
    return words[words.index("--connect") + 1]


def test_tmpdir_is_used_and_only_a_killed_brokers_folder_is_swept(up, tmpdir_variable):
    env = {"TMPDIR": str(tmpdir_variable), "MESHCAST_KEY": "absent"}  # launched workers need none
    users = tmpdir_variable / "meshcast-models"
    users.mkdir()
    living, killed = up(mesh("w=1"), env=env), up(mesh("w=1"), env=env)
    kept, left = (Path(link_of(one).removeprefix("ipc://")).parent for one in (living, killed))
    kill(killed)
    assert set(tmpdir_variable.iterdir()) == {users, kept, left}
    up(mesh("w=1", launch="thread"), env=env)
    assert set(tmpdir_variable.iterdir()) == {users, kept}


@pytest.mark.parametrize("name", ["x" * 100, "absent/folder"])
def test_a_tmpdir_that_cannot_hold_a_socket_is_passed_over(up, tmp_path, name):
    (tmp_path / ("x" * 100)).mkdir()
    broker = up(mesh("w=1"), env={"TMPDIR": str(tmp_path / name)})
    assert link_of(broker).startswith("ipc:///tmp/meshcast-")


def read_only(*folders):
    """A prefix that runs a command with its own view of the mounts."""
    mounts = "".join(
        f"mount --rbind {at} {at} && mount -o remount,bind,ro {at} && " for at in folders
    )
    prefix = ["unshare", "-rm", "--propagation", "private", "sh", "-c", mounts + 'exec "$@"', "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode:
        pytest.skip("cannot make a mount namespace")
    return prefix


def test_read_only_temporary_folders(up):
    env = ENV | {"TMPDIR": "", "MESHCAST_KEY": "absent"}
    for config, folders in [
        (python_mesh("w=1"), ["/tmp"]),
        (mesh("w=1", launch="thread"), ["/tmp", "/dev/shm"]),
    ]:
        broker = up(config, env=env, prefix=read_only(*folders))
        assert broker.client().one("worker.whoami")["rank"] == 0
    nowhere = read_only("/tmp", "/dev/shm")
    told = run("up", "--listen", "tcp://127.0.0.1:*", env=env, prefix=nowhere, status=1).stderr
    assert "set TMPDIR" in told and "/tmp: Read-only file system" in told


def test_a_broker_leaves_its_successors_socket_file(up, tmp_path):
    config = f"listen: ipc://{tmp_path}/c\n" + mesh("w=1", launch="thread")
    first = up(config)
    (tmp_path / "c").unlink()
    second = up(config)
    for broker, remains in [(first, True), (second, False)]:
        broker.process.terminate()
        broker.process.wait(PATIENCE_S)
        assert (tmp_path / "c").exists() == remains
