"""Rolling restarts, and ranks that restart together."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from harness import PATIENCE_S, PROGRAM, array, eventually, is_reaped, mesh, tensor
from streams import Streams, message, port, unpack

# Needs only pyzmq and msgpack. The file `version` holds its version, and how it misbehaves.
WORKER = """
import os, pathlib, sys, time
import msgpack, zmq

rank = int(os.environ["MESHCAST_WORKER_RANK"])
version, _, flaw = pathlib.Path("version").read_text().partition(" ")
if flaw == "exits" or flaw == f"exits-{rank}":
    sys.exit(3)
if flaw == "raises":
    os.write(2, b"x" * 200_000 + b"\\n")
    os.write(2, b"  No model caf\\xe9\\n\\n")
    sys.exit(1)
while flaw == "waits" and not os.path.exists("go"):
    time.sleep(0.01)
socket = zmq.Context().socket(zmq.DEALER)
socket.connect(os.environ["MESHCAST_WORKER_CONNECT"])
ops = {"load": {}, "set": {}, "get": {}, version: {}}
hello = {"type": "hello", "v": 1, "rank": rank, "pid": os.getpid(), "actors": {"m": ops}}
socket.send(msgpack.packb(hello))
value = None
while True:
    call = msgpack.unpackb(socket.recv())
    if call["type"] == "call":
        value = call["args"]["value"] if call["op"] == "set" else value
        answer = {"result": [version, value]}
        if call["op"] == "load" and flaw == f"fails-{rank}":
            answer = {"error": {"code": "not_found", "message": "no such model"}}
        socket.send(msgpack.packb({"type": "result", "id": call["id"], **answer}))
"""


@pytest.fixture
def versioned(up, tmp_path):
    """Starts a mesh of WORKER, and gives the broker and a client."""

    def start(shape="w=2", version="v1", top="", **keys):
        (tmp_path / "version").write_text(version)
        command = json.dumps([sys.executable, "-c", WORKER])
        config = mesh(shape, command=command, init="[{actor: m, op: load}]", **keys)
        broker = up(top + config, tmp_path)
        return broker, broker.client()

    return start


def pids(client, name="main"):
    return [worker["pid"] for worker in client.workers(name)]


def restart(broker, *words):
    command = [PROGRAM, "restart", "--connect", broker.endpoint, *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)


@contextmanager
def in_background(*loops):
    """Repeats each function in a thread of its own, and raises what they raise."""
    done, errors = threading.Event(), []

    def repeat(once):
        try:
            while not done.is_set():
                once()
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=repeat, args=[once]) for once in loops]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
    if errors:
        raise errors[0]


def resident_kib(pid, kind):
    return int(re.search(rf"Rss{kind}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@pytest.mark.parametrize(
    "keys", [{}, {"drain_first": "true"}, {"restart": "together"}, {"launch": "thread"}], ids=str
)
def test_restarts_under_load_lose_repeat_and_fail_nothing(tmp_path, keys):
    """MESHCAST_RESTARTS sets how many. From 20 on, the broker's memory is checked too."""
    restarts = int(os.environ.get("MESHCAST_RESTARTS", "2"))
    step = {"op": "mul", "select": "?", "args": {"y": "two"}}
    pipeline = {"from": port("pull"), "steps": [step], "to": [port("push")]}
    init = "[{op: put, args: {x: {dtype: float32, shape: [1], data: [2]}, out: two}}]"
    config = mesh("replica=2,tp=2", init=init, **keys) + f"pipelines:\n  p: {json.dumps(pipeline)}"
    with Streams(tmp_path, config) as broker:
        keeper, caller, reducer = broker.client(), broker.client(), broker.client()
        producer, consumer = broker.producer(), broker.consumer()
        counts = {"kept": 0, "called": 0, "reduced": 0, "streamed": 0}
        large = np.arange(1 << 16, dtype=np.float32)

        def keep():
            counts["kept"] += 1
            keeper.call("tensor.put", {"x": tensor([counts["kept"]]), "out": "w"}, keep="w")
            values = [array(w).item() for w in keeper.call("tensor.get", {"x": "w"})]
            assert values == [counts["kept"]] * 4

        def call():
            ids = range(counts["called"], counts["called"] + 16)
            for n in ids:
                args = {"x": tensor(np.float32([n])), "y": "two"}
                caller.send("tensor.mul", args, select="?", mode="first", id=n)
            replies = [caller.receive() for _ in ids]
            assert all(reply["ok"] for reply in replies), replies
            assert {r["id"]: array(r["result"]).item() for r in replies} == {n: 2 * n for n in ids}
            counts["called"] += len(ids)

        def reduce():
            args = {"x": tensor(large), "over": "tp"}
            for result in reducer.call("tensor.all_reduce", args, select="replica=?"):
                np.testing.assert_array_equal(array(result), 2 * large)
            counts["reduced"] += 1

        def stream():
            ids = range(counts["streamed"], counts["streamed"] + 16)
            for n in ids:
                producer.send(message(np.float32([n]), n=n))
            for n in ids:
                got = unpack(consumer.recv_multipart())
                assert (got["meta"]["n"], array(got["x"]).item()) == (n, 2 * n)
            counts["streamed"] += len(ids)

        sizes = []
        with in_background(keep, call, reduce, stream):
            for _ in range(restarts):
                before = pids(broker.control)
                result = broker.control.call("broker.restart")
                assert result == {"replaced": {"main": 4}, "skipped": []}
                assert "launch" in keys or all(map(is_reaped, before))
                sizes.append(resident_kib(broker.process.pid, "Anon"))
        print(counts, "KiB:", sizes)
        status = broker.control.call("broker.status")
        assert all(counts.values())
        assert [status["counters"][key] for key in ("errors", "refused", "workers_lost")] == [0] * 3
        assert [worker["restarts"] for worker in broker.control.workers()] == [restarts] * 4
        assert broker.status()["out"] == counts["streamed"]
        if restarts >= 20:
            assert sizes[-1] < sizes[restarts // 2] + 2048
            # It keeps the old workers' shared memory mapped for a few seconds.
            eventually(lambda: resident_kib(broker.process.pid, "Shmem") == 0)


@pytest.mark.parametrize("backend", ["cpu", "shim", "gpu"], indirect=True)
def test_ranks_that_have_met_are_replaced_as_a_team_and_meet_again(up, backend):
    devices, env = backend
    broker = up(mesh("replica=2,tp=2", devices), env=env)
    client, args = broker.client(), {"x": tensor(np.float32([1, 2])), "over": "tp"}
    for _ in range(2):
        sums = [array(y).tolist() for y in client.call("tensor.all_reduce", args)]
        assert sums == [[2, 4]] * 4
        operator = broker.client()
        operator.send("broker.restart")
        while not operator.socket.poll(1):
            stages = [worker["replacing"] for worker in client.workers()]
            assert stages[0] == stages[1] and stages[2] == stages[3]
            assert {stages[0], stages[2]} & {"waiting", None}
        assert operator.receive()["ok"]


def test_the_old_worker_serves_while_the_new_one_loads(versioned):
    broker, client = versioned()
    operator = broker.client()
    (broker.folder / "version").write_text("v2 waits")
    operator.send("broker.restart")
    eventually(lambda: [w["replacing"] for w in client.workers()] == ["loading", "waiting"])
    assert client.call("m.set", {"value": 7}, keep="meanwhile") == [["v1", 7]] * 2
    client.fails("unavailable", "mesh main is being restarted", "broker.restart")
    client.fails("unknown_op", "v2", "m.v2")
    (broker.folder / "go").touch()
    assert operator.receive()["ok"]
    assert client.call("m.v2") == [["v2", 7]] * 2
    assert "v1" not in client.call("broker.describe")["m"]


@pytest.mark.parametrize(
    ("flaw", "said", "versions"),
    [
        ("exits", "0 of 2 workers replaced: the new worker 0 exited with status 3", ["v1", "v1"]),
        ("raises", 'exited with status 1, after it printed "No model caf?"', ["v1", "v1"]),
        ("fails-1", "worker 1 failed step 1 of init: not_found: no such model", ["v2", "v1"]),
    ],
)
def test_a_version_that_cannot_start_leaves_the_old_one_serving(versioned, flaw, said, versions):
    broker, client = versioned()
    (broker.folder / "version").write_text(f"v2 {flaw}")
    done = restart(broker, "main")
    assert done.returncode == 1 and said in done.stderr
    assert [version for version, _ in client.call("m.get")] == versions
    assert client.call("broker.status")["counters"]["workers_lost"] == 0
    (broker.folder / "version").write_text("v3")
    assert restart(broker).stdout == "mesh main: 2 replaced\n"
    assert client.call("m.get") == [["v3", None]] * 2


def test_a_new_worker_s_output_is_logged_and_not_blamed_for_a_later_crash(up, tmp_path):
    (tmp_path / "version").write_text("v1")
    command = json.dumps([sys.executable, "-c", f"import os; os.write(2, b'Loaded.'){WORKER}"])
    broker = up(mesh("w=1", command=command), tmp_path)
    client = broker.client()
    client.call("broker.restart")
    eventually(lambda: broker.log().count("Loaded.") == 2)
    os.kill(pids(client)[0], signal.SIGKILL)
    broker.await_log("killed by signal 9")
    assert "after it printed" not in broker.log()


def test_a_version_that_hangs_can_be_cancelled(versioned):
    broker, client = versioned("w=1")
    before = pids(client)
    (broker.folder / "version").write_text("v2 waits")
    client.fails("timeout", "goes on", "broker.restart", timeout_ms=1)
    assert restart(broker, "--cancel").stdout == "cancelled\n"
    eventually(lambda: client.call("broker.restart", {"cancel": True}) == {"cancelled": 0})
    assert pids(client) == before and client.call("m.get") == [["v1", None]]
    assert "unknown mesh" in restart(broker, "nosuch").stderr
    client.send("broker.restart")  # and the broker stops cleanly in the middle of it


def test_drain_first_holds_requests_for_a_rank_that_is_loading(versioned):
    broker, client = versioned(drain_first="true")
    operator, waiter = broker.client(), broker.client()
    old = pids(client)[0]
    (broker.folder / "version").write_text("v2 waits")
    operator.send("broker.restart")
    eventually(lambda: client.workers()[0]["replacing"] == "loading")
    assert is_reaped(old) and client.workers()[0]["state"] == "starting"
    waiter.send("m.get", select="w=0")
    assert client.one("m.get") == ["v1", None]
    (broker.folder / "go").touch()
    assert waiter.receive()["results"] == [["v2", None]] and operator.receive()["ok"]


def test_a_worker_that_is_loading_is_starting_and_not_down(versioned):
    broker, client = versioned()
    (broker.folder / "version").write_text("v2 waits")
    os.kill(pids(client)[0], signal.SIGKILL)
    eventually(lambda: client.workers()[0]["state"] == "starting")
    client.fails("unavailable", "rank 0 of mesh main is starting", "m.get")
    (broker.folder / "go").touch()
    client.wait_until_up()
    assert {"v1", "v2"} <= client.call("broker.describe")["m"].keys()


def test_a_pipeline_s_state_is_not_lost_unasked(tmp_path):
    step = {"op": "accumulate", "select": "gpu=0", "args": {"state": "sum"}}
    pipeline = {"from": port("pull"), "steps": [step], "to": [port("push")]}
    with Streams(tmp_path, mesh("gpu=1") + f"pipelines:\n  p: {json.dumps(pipeline)}") as broker:
        producer, consumer = broker.producer(), broker.consumer()
        producer.send(message([1]))
        consumer.recv_multipart()
        broker.control.fails("denied", "on_restart: continue", "broker.restart")
        assert restart(broker, "--force").returncode == 0
        producer.send(message([1]))
        assert "its state is gone" in broker.wait_for(errors=1)["cause"]


@contextmanager
def supervised(link, rank):
    """An external worker that is started again whenever it exits."""
    worker = f"'{PROGRAM}' worker --connect {link} --rank {rank} --device cpu"
    loop = subprocess.Popen(["sh", "-c", f"while :; do {worker}; done"], start_new_session=True)
    try:
        yield
    finally:
        os.killpg(loop.pid, signal.SIGKILL)
        loop.wait()


def test_external_workers_are_drained_and_restart_together(up, tmp_path):
    link = f"ipc://{tmp_path}/link"
    config = f"workers_listen: {link}\n" + mesh("w=2", launch="external", restart="together")
    with supervised(link, 0), supervised(link, 1):
        broker = up(config)
        client, caller = broker.client(), broker.client()
        assert client.call("broker.restart") == {"replaced": {}, "skipped": ["main"]}
        first = pids(client)
        with in_background(lambda: caller.call("worker.whoami")):
            assert client.call("broker.restart", mesh="main")["replaced"] == {"main": 2}
        second = pids(client)
        os.kill(second[0], signal.SIGKILL)
        eventually(lambda: not {None, *second} & {*pids(client)})
        assert not {*first} & {*second}


def test_the_ranks_of_a_mesh_restart_together_and_others_do_not(up):
    broker = up(mesh("w=3", restart="together") + "  other: {shape: w=2, devices: cpu}\n")
    client = broker.client()
    before, others = pids(client), pids(client, "other")
    os.kill(before[1], signal.SIGKILL)
    eventually(lambda: [worker["restarts"] for worker in client.workers()] == [1, 1, 1])
    assert all(map(is_reaped, before)) and pids(client, "other") == others
    faults = [worker["fault"] for worker in client.workers()]
    assert "restart together" in faults[0] and "restart together" not in faults[1]


def test_min_workers_decides_ready_and_health(versioned):
    top = "metrics: tcp://127.0.0.1:*\n"
    broker, client = versioned("w=3", "v1 exits-2", top, min_workers=2)
    url = eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+", broker.log()))[0] + "/health"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert opener.open(url).status == 200 and client.one("m.get") == ["v1", None]
    (broker.folder / "version").write_text("v1 exits")
    os.kill(pids(client)[0], signal.SIGKILL)
    eventually(lambda: client.workers()[0]["state"] != "up")
    with pytest.raises(urllib.error.HTTPError, match="503"):
        opener.open(url)


@pytest.mark.parametrize(
    ("top", "keys", "said"),
    [
        ("", {"torch_distributed": "true"}, "needs insecure: true, as PyTorch's store listens"),
        ("insecure: true\n", {"torch_distributed": "true", "restart": "alone"}, "implies restart"),
        ("insecure: true\n", {"torch_distributed": "true", "launch": "thread"}, "launch: process"),
        ("", {"min_workers": 3}, "min_workers is 3, and mesh 'main' has 2 workers"),
    ],
)
def test_faults_in_the_config(tmp_path, top, keys, said):
    (tmp_path / "mesh.yaml").write_text(top + mesh("w=2", **keys))
    done = subprocess.run(
        [PROGRAM, "check", tmp_path / "mesh.yaml"], capture_output=True, text=True
    )
    assert done.returncode == 2 and said in done.stderr
