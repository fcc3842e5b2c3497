"""Workers that die or join, and brokers that start and stop."""

import os
import re
import signal
import subprocess
from pathlib import Path

import msgpack
import pytest
import zmq
from harness import PATIENCE_S, PROGRAM, eventually, has_exited, mesh, open_socket, tensor

INIT = """
      - {op: put, args: {x: {dtype: int64, shape: [4], data: [1, 2, 3, 4]}, out: all}}
      - {op: slice, args: {x: all, split: 0, out: own}}"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_a_lost_worker_is_reported_and_restarted(up, how):
    client = up(mesh("gpu=2", init=INIT)).client()
    pid = client.workers()[1]["pid"]
    client.send("worker.sleep", {"ms": 60_000}, select="gpu=1")
    client.send("worker.echo", {"a": 1})
    eventually(lambda: client.workers()[1]["running"] == 2)
    os.kill(pid, how)
    alone, both = client.receive(), client.receive()
    assert (alone["error"]["code"], alone["error"]["rank"]) == ("worker_lost", 1)
    assert both["error"]["code"] == "worker_lost" and both["results"] == [{"a": 1}, None]
    client.wait_until_up()
    assert has_exited(pid) and client.workers()[1]["restarts"] == 1
    assert client.call("tensor.get", {"x": "own"}) == [tensor([1, 2]), tensor([3, 4])]


def test_an_exit_is_seen_though_a_forked_child_lives_on(up, tmp_path):
    script = "sleep 600 & echo $! > child; exit 3"
    broker = up(mesh("gpu=1", command=f'[sh, -c, "{script}"]'), tmp_path, wait=False)
    broker.exit_status = 1
    assert broker.process.wait(PATIENCE_S) == 1 and "exited with status 3" in broker.log()
    eventually(lambda: has_exited(int((tmp_path / "child").read_text())))


def test_a_busy_worker_is_left_alone(up):
    client = up(mesh("gpu=1")).client()
    assert client.call("worker.sleep", {"ms": 5200}) == [None]


def test_while_a_worker_is_down_nothing_runs_and_any_avoids_it(up, tmp_path):
    (tmp_path / "w.npy").write_bytes(
        b"\x93NUMPY\x01\x00\x36\x00{'descr':'|u1','fortran_order':False,'shape':(1,)}   \n\x07"
    )
    broker = up(
        "data_dir: .\n" + mesh("gpu=2", init="[{op: load, args: {path: w.npy, out: w}}]"), tmp_path
    )
    client = broker.client()
    (tmp_path / "w.npy").rename(tmp_path / "away")
    os.kill(client.workers()[0]["pid"], signal.SIGKILL)
    broker.await_log("failed step 1 of init: not_found")
    client.fails("unavailable", "rank 0", "tensor.free", {"x": "w"})
    assert [client.one("worker.whoami")["rank"] for _ in range(3)] == [1, 1, 1]
    (tmp_path / "away").rename(tmp_path / "w.npy")
    client.wait_until_up()
    assert [result["data"] for result in client.call("tensor.get", {"x": "w"})] == [b"\x07"] * 2


def test_a_failed_init_stops_up_with_the_cause(up):
    broker = up(mesh("gpu=2", init="[{op: get, args: {x: absent}}]"), wait=False)
    broker.exit_status = 1
    assert broker.process.wait(PATIENCE_S) == 1 and broker.process.stdout.read() == ""
    eventually(lambda: "failed step 1 of init" in broker.log() and "'absent'" in broker.log())


def test_stopping_drains_and_leaves_nothing(up):
    broker = up(mesh("gpu=2"))
    client = broker.client()
    pids = [worker["pid"] for worker in client.workers()]
    private = re.search(r"ipc://([^\0]+)", Path(f"/proc/{pids[0]}/cmdline").read_text())[1]
    assert Path(private).parent.stat().st_mode & 0o777 == 0o700
    client.send("worker.sleep", {"ms": 60_000}, id="long", select="gpu=0")
    client.send("worker.echo", id="behind")
    assert client.call("broker.status")["queues"]["requests"] == 2
    broker.process.terminate()
    eventually(lambda: client.call("broker.status")["draining"])
    client.fails("unavailable", "draining", "worker.echo")
    client.send("broker.cancel", {"id": "long"})
    assert [(r["id"], r["ok"]) for r in (client.receive() for _ in range(3))] == [
        ("long", False),
        (None, True),
        ("behind", True),
    ]
    assert broker.process.wait(PATIENCE_S) == 0
    assert all(map(has_exited, pids)) and not Path(private).parent.exists()


def test_no_worker_outlives_a_killed_broker(up):
    broker = up(mesh("gpu=2"))
    pids = [worker["pid"] for worker in broker.client().workers()]
    broker.exit_status = -signal.SIGKILL
    broker.process.kill()
    eventually(lambda: all(map(has_exited, pids)))


def test_twenty_meshes_start_at_once(up):
    brokers = [up(mesh("gpu=1"), wait=False) for _ in range(20)]
    for broker in brokers:
        broker.wait_until_ready()
    assert len({broker.client().one("worker.whoami")["pid"] for broker in brokers}) == 20


def test_an_endpoint_in_use_is_never_taken_over(up, tmp_path):
    (tmp_path / "notes").write_text("keep me")
    first = up(f"listen: [tcp://127.0.0.1:*, ipc://{tmp_path}/s]\n" + mesh("gpu=1"))
    for endpoint, cause in [
        (first.endpoint, "in use"),
        (f"ipc://{tmp_path}/s", "is listening"),
        (f"ipc://{tmp_path}/notes", "not a socket"),
    ]:
        second = up(f"listen: {endpoint}\n" + mesh("gpu=1"), wait=False)
        second.exit_status = 1
        assert second.process.wait(PATIENCE_S) == 1 and cause in second.log()
    assert (tmp_path / "notes").read_text() == "keep me" and (tmp_path / "s").is_socket()


def external(tmp_path):
    link = f"ipc://{tmp_path}/link"
    return link, f"workers_listen: {link}\n" + mesh("gpu=1", launch="external")


def test_an_external_worker_outlives_its_broker(up, tmp_path):
    link, config = external(tmp_path)
    with subprocess.Popen(
        [PROGRAM, "worker", "--connect", link, "--rank", "0", "--device", "cpu"]
    ) as worker:
        try:
            broker = up(config)
            broker.client().call("tensor.put", {"x": tensor([5]), "out": "kept"})
            broker.process.terminate()
            broker.process.wait(PATIENCE_S)
            client = up(config).client()
            assert client.call("tensor.get", {"x": "kept"}) == [tensor([5])]
            stray = subprocess.run(
                [PROGRAM, "worker", "--connect", link, "--rank", "1"],
                capture_output=True,
                text=True,
                timeout=PATIENCE_S,
            )
            assert stray.returncode == 1 and "rank must be between 0 and 0" in stray.stderr
        finally:
            worker.terminate()
    assert worker.returncode == 0
    eventually(lambda: client.workers()[0]["state"] == "down")


def test_a_worker_needs_only_hello_call_and_result(up, tmp_path):
    link, config = external(tmp_path)
    broker = up(config, wait=False)
    with open_socket(zmq.DEALER) as worker:
        worker.connect(link)
        worker.send(
            msgpack.packb({"type": "hello", "v": 1, "rank": 0, "actors": {"my": {"twice": {}}}})
        )
        broker.wait_until_ready()
        client = broker.client()

        def next_call():
            while (record := msgpack.unpackb(worker.recv()))["type"] != "call":
                pass
            return record

        client.send("my.twice", {"n": 4})
        call = next_call()
        worker.send(
            msgpack.packb({"type": "result", "id": call["id"], "result": 2 * call["args"]["n"]})
        )
        assert client.receive()["results"] == [8]
        client.send("my.twice")
        worker.send(
            msgpack.packb(
                {"type": "result", "id": next_call()["id"], "result": tensor([1]) | {"shape": [2]}}
            )
        )
        assert "needs 16 bytes" in client.receive()["error"]["message"]
        client.send("my.twice")
        next_call()
    assert client.receive()["error"]["code"] == "worker_lost"
