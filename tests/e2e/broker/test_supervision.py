"""Stuck handlers, crash loops, and what the broker says of times and faults."""

import subprocess

import msgpack
import numpy as np
import pytest
import zmq
from harness import DEADLINES_MS, PATIENCE_S, PROGRAM, Client, eventually, mesh, open_socket, tensor

PROBE = PROGRAM.parent / "libprobe.so"
GRACE = "limits: {grace_ms: 100}\n"


def hang(client, select):
    """Gets a handler stuck. A call whose deadline passes before it starts is skipped instead."""
    for ms in DEADLINES_MS:
        client.send("probe.misbehave", {"name": "hang"}, select=select, timeout_ms=ms)
        client.send("worker.whoami", select=select)
        late, behind = client.receive(), client.receive()
        assert late["error"]["code"] == "timeout" and f"{ms} ms" in late["error"]["message"]
        if not behind["ok"]:
            break
    assert behind["error"]["code"] == "worker_lost"
    assert "stuck in a call" in behind["error"]["message"]


def test_a_stuck_handler_restarts_its_worker_and_a_long_one_does_not(up):
    init = "[{actor: probe, op: stash, args: {name: start}}]"
    broker = up(GRACE + mesh("gpu=2", plugins=f'["{PROBE}"]', init=init))
    client, other = broker.client(), broker.client()
    before = [worker["pid"] for worker in client.workers()]
    other.send("worker.sleep", {"ms": 3_600_000}, select="gpu=0", id="long", timeout_ms=10**9)
    other.fails("timeout", "", "worker.whoami", select="gpu=0", timeout_ms=1)  # late, not running
    hang(client, "gpu=1")
    client.wait_until_up()
    workers = client.workers()
    other.send("broker.cancel", {"id": "long"})
    assert other.receive()["error"]["code"] == "cancelled"
    assert workers[0]["pid"] == before[0] and workers[1]["pid"] != before[1]
    assert workers[0]["fault"] is None and "limits.grace_ms" in workers[1]["fault"]
    assert len(client.call("tensor.list", select="gpu=1")[0]) == 1


def test_a_stuck_external_worker_exits_and_says_why(up, tmp_path):
    link = f"ipc://{tmp_path}/link"
    command = [PROGRAM, "worker", "--connect", link, "--rank", "0", "--mesh", "main"]
    with subprocess.Popen([*command, "--plugin", PROBE], stderr=subprocess.PIPE) as worker:
        try:
            client = up(
                f"{GRACE}workers_listen: {link}\n" + mesh("w=1", launch="external")
            ).client()
            hang(client, "w=0")
            assert worker.wait(PATIENCE_S) == 1
        finally:
            worker.kill()
        assert b"worker main/0: exiting, as this worker was stuck" in worker.stderr.read()


def test_a_crash_loop_is_reported_with_its_cause(up, tmp_path):
    np.save(tmp_path / "w.npy", np.ones(2))
    init = "[{op: load, args: {path: w.npy, out: w}}]"
    broker = up("data_dir: .\n" + mesh("gpu=2", plugins=f'["{PROBE}"]', init=init), tmp_path)
    client = broker.client()
    (tmp_path / "w.npy").rename(tmp_path / "away.npy")
    client.fails("worker_lost", "signal", "probe.misbehave", {"name": "crash"}, select="gpu=1")
    broker.await_log("3 times in a row")
    message = client.fails("unavailable", "times in a row", "worker.whoami")["error"]["message"]
    assert "failed step 1 of init: not_found" in message and "w.npy" in message
    (tmp_path / "away.npy").rename(tmp_path / "w.npy")
    client.wait_until_up()


@pytest.mark.parametrize("launch", ["process", "thread"])
def test_timings_tell_waiting_from_working(up, launch):
    client = up(mesh("gpu=2", launch=launch)).client()
    assert "timings" not in client.ask("worker.sleep", {"ms": 0})
    client.send("worker.sleep", {"ms": 60_000}, select="gpu=1", id="hold")
    client.send("worker.sleep", {"ms": 30}, timings=True)
    eventually(lambda: client.workers()[0]["completed"] == 2)
    client.send("broker.cancel", {"id": "hold"})
    timings = next(r for r in (client.receive() for _ in range(3)) if "timings" in r)["timings"]
    assert min(timings["compute_us"]) >= 30_000 and timings["queue_us"][1] >= 29_000
    for queue, compute in zip(timings["queue_us"], timings["compute_us"], strict=True):
        assert queue + compute <= timings["total_us"] + 1000
    client.fails("bad_request", "timings", "worker.whoami", timings=2)


def test_status_has_memory_and_histograms(up):
    client = up(mesh("gpu=2")).client()
    client.call("tensor.put", {"x": tensor(np.zeros(1000, np.uint8)), "out": "x"}, select="gpu=1")
    client.call("worker.sleep", {"ms": 70})
    eventually(lambda: [worker["tensor_bytes"] for worker in client.workers()] == [0, 1000])
    assert all(worker["memory_bytes"] > 1 << 20 for worker in client.workers())
    latency = client.call("broker.status")["meshes"]["main"]["latency"]
    request = latency["request"]
    assert sum(request["counts"]) == 2 and sum(latency["queue"]["counts"]) == 3
    assert sum(request["counts"][request["bounds_us"].index(65536) + 1 :]) >= 1
    assert request["sum_us"] >= 70_000


def test_each_end_is_told_when_it_has_the_others_endpoint(up, tmp_path):
    link = f"ipc://{tmp_path}/link"
    broker = up(f"workers_listen: {link}\n" + mesh("w=1"))
    for words, advice in [
        (["worker", "--connect", broker.endpoint, "--rank", "0"], "is for clients"),
        (["status", "--connect", link], "is for workers"),
    ]:
        ran = subprocess.run([PROGRAM, *words], capture_output=True, text=True, timeout=PATIENCE_S)
        assert ran.returncode == 1 and advice in ran.stderr
    for kind in (zmq.DEALER, zmq.REQ):
        lost = Client(link, kind)
        with lost.socket:
            lost.fails("bad_request", "is for workers", "broker.status")


def test_calls_never_follow_the_news_that_a_worker_was_given_up(up, tmp_path):
    link = f"ipc://{tmp_path}/link"
    broker = up(f"workers_listen: {link}\n" + mesh("w=1", launch="external"), wait=False)
    hello = {"type": "hello", "v": 1, "rank": 0, "actors": {"a": {"op": {}}}, "credits": 99}
    with open_socket(zmq.DEALER) as worker:
        worker.connect(link)
        worker.send(msgpack.packb({**hello, "capabilities": ["batch"]}))
        broker.wait_until_ready()
        client = broker.client()
        for count in 16, 3:  # the last three wait in the broker
            for _ in range(count):
                client.send("a.op")
            client.workers()
        worker.send(msgpack.packb({"type": "bye"}) + msgpack.packb({"type": "ping"}))
        records, types = msgpack.Unpacker(), []
        while "unknown" not in types:
            records.feed(worker.recv())
            types += [record["type"] for record in records]
        assert types.count("call") == 19 and types[-1] == "unknown"
