"""`retries` and `keep`: the only ways in which anything runs twice."""

import os
import signal

import numpy as np
import pytest
from harness import eventually, mesh, stop_process, tensor


def lose_next_request(client, ranks, send):
    """Freezes the workers so that the request cannot end, then kills the one that got it."""
    pids = [client.workers()[rank]["pid"] for rank in ranks]
    for pid in pids:
        stop_process(pid)
    send()
    victim = eventually(lambda: [w["pid"] for w in client.workers() if w["running"]])[0]
    for pid in pids:
        os.kill(pid, signal.SIGKILL if pid == victim else signal.SIGCONT)


def restart(client, rank):
    before = client.workers()[rank]
    os.kill(before["pid"], signal.SIGKILL)
    eventually(lambda: client.workers()[rank]["restarts"] > before["restarts"])


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_retry_goes_elsewhere_or_waits_for_the_restart(up, replicas):
    client = up(mesh(f"r={replicas},tp=2")).client()
    x = tensor(np.arange(6))
    keys = {"select": "r=?", "split": {"x": 0}, "join": 0, "id": "a", "meta": {"m": 1}}
    ranks = range(2 * replicas)
    lose_next_request(
        client, ranks, lambda: client.send("worker.echo", {"x": x}, retries=1, **keys)
    )
    reply = client.receive()
    assert (reply["id"], reply["meta"], reply["result"]) == ("a", {"m": 1}, {"x": x})
    assert reply["ranks"] == [2 * replicas - 2, 2 * replicas - 1]
    client.wait_until_up()
    lose_next_request(client, ranks, lambda: client.send("worker.echo", {"x": x}, **keys))
    assert client.receive()["error"]["code"] == "worker_lost"


def test_retries_run_out(up):
    client = up(mesh("gpu=1")).client()
    client.send("worker.sleep", {"ms": 60_000}, select="?", retries=2)
    for starts in range(3):
        worker = eventually(
            lambda n=starts: (w := client.workers()[0])["running"] and w["restarts"] == n and w
        )
        os.kill(worker["pid"], signal.SIGKILL)
    assert client.receive()["error"]["code"] == "worker_lost"


def test_retries_are_refused_where_they_make_no_sense(up):
    client = up(mesh("gpu=2")).client()
    client.fails("bad_request", "'?'", "worker.echo", retries=1)
    client.fails("bad_request", "stream", "worker.echo", retries=1, select="?", mode="stream")


def test_kept_requests_run_again_after_init_and_in_order(up):
    init = "[{op: put, args: {x: {dtype: float32, shape: [1], data: [0]}, out: w}}]"
    client = up(mesh("gpu=2", init=init)).client()
    for values in ([1, 2], [10, 20]):
        client.call(
            "tensor.put",
            {"x": tensor(np.float32(values)), "out": "w"},
            split={"x": 0},
            keep="weights",
        )
    client.call("tensor.add", {"x": "w", "y": 1, "out": "w"}, select="gpu=1", keep="shift")
    client.call("tensor.add", {"x": "w", "y": 100, "out": "w"})
    client.fails("not_found", "'absent'", "tensor.put", {"x": "absent", "out": "w"}, keep="weights")
    for rank in (0, 1, 1):
        restart(client, rank)
    assert client.call("tensor.get", {"x": "w"}, join=0) == tensor(np.float32([10, 21]))


def test_keep_refuses_collectives_and_too_much(up):
    client = up("limits: {queue_bytes: 1MiB}\n" + mesh("gpu=2")).client()
    client.fails(
        "unsupported", "no collectives", "tensor.all_reduce", {"x": tensor([1.0])}, keep="k"
    )
    args = {"x": tensor(np.zeros(300_000, np.uint8)), "out": "a"}
    for _ in range(3):
        client.call("tensor.put", args, keep="a")
    client.fails("too_large", "half of limits.queue_bytes", "tensor.put", args, keep="b")
    client.fails("too_large", "kept requests hold", "worker.echo", {"b": bytes(900_000)})


def test_a_worker_that_cannot_replay_does_not_serve(up):
    broker = up(mesh("gpu=2"))
    client = broker.client()
    client.call("tensor.put", {"x": tensor([1]), "out": "unkept"})
    client.call("tensor.put", {"x": "unkept", "out": "w"}, keep="copy")
    os.kill(client.workers()[0]["pid"], signal.SIGKILL)
    broker.await_log("failed the kept request 'copy': not_found")
    client.fails("unavailable", "rank 0", "worker.echo")
    client.call("worker.echo", select="gpu=1", keep="copy")
    client.wait_until_up()


def test_pending_keeps_cannot_together_pass_their_share(up):
    client = up("limits: {queue_bytes: 1MiB, client_bytes: 1MiB}\n" + mesh("gpu=1")).client()
    args = {"x": tensor(np.zeros(300_000, np.uint8)), "out": "w"}
    client.send("worker.sleep", {"ms": 3_600_000}, id="stuck")
    client.send("tensor.put", args, keep="a", id="stuck")
    client.fails("overloaded", "1 pending", "tensor.put", args, keep="b")
    client.send("broker.cancel", {"id": "stuck"})
    assert [client.receive()["ok"] for _ in range(3)] == [False, False, True]
    client.call("tensor.put", args, keep="b")


def test_a_run_of_like_calls_survives_whatever_comes_between(up):
    meshes = mesh("gpu=2") + "  other: {shape: a=3, devices: cpu}\n"
    client = up(meshes).client()

    def check():
        for name, label, size in [("main", "gpu", 2), ("other", "a", 3)] * 2:
            results = client.call("worker.whoami", mesh=name)
            assert [result["coords"] for result in results] == [{label: i} for i in range(size)]

    check()
    assert client.call("worker.whoami", mode="first")["rank"] == 0
    check()
    client.fails("bad_argument", "no such argument", "worker.echo", split={"x": 0})
    assert client.call("worker.echo") == [{}, {}]
    client.fails("timeout", "deadline", "worker.sleep", {"ms": 60_000}, timeout_ms=1)
    check()
    client.call("worker.echo", keep="k")
    check()
    restart(client, 1)
    check()


def test_a_keep_fails_if_a_worker_dies_after_its_part(up):
    broker = up(mesh("gpu=2"))
    client, watcher = broker.client(), broker.client()
    client.send("worker.sleep", {"ms": 3_600_000}, select="gpu=1", id="stuck")
    client.send("tensor.put", {"x": tensor([1]), "out": "w"}, keep="w", id="put")
    eventually(lambda: watcher.workers()[0]["completed"])
    restart(watcher, 0)
    watcher.fails("not_found", "'w'", "tensor.get", {"x": "w"}, select="gpu=0")
    client.send("broker.cancel", {"id": "stuck"})
    reply = {reply["id"]: reply for reply in [client.receive() for _ in range(3)]}["put"]
    assert (reply["error"]["code"], reply["error"]["rank"]) == ("worker_lost", 0)


def test_forget_frees_a_mesh_from_a_kept_request_that_fails(up):
    client = up(mesh("gpu=2")).client()
    client.call("tensor.put", {"x": tensor([1.0]), "out": "w"})
    client.call("tensor.put", {"x": tensor([2.0]), "out": "v"}, keep="v", select="gpu=1")
    client.call("tensor.relu", {"x": "w", "out": "q"}, keep="q")
    kept = [(k["name"], k["mesh"], k["op"], k["ranks"]) for k in client.call("broker.kept")]
    assert kept == [("v", "main", "put", [1]), ("q", "main", "relu", [0, 1])]
    os.kill(client.workers()[1]["pid"], signal.SIGKILL)
    eventually(lambda: "kept request 'q'" in (client.workers()[1]["fault"] or ""))
    client.fails("unavailable", "broker.forget", "worker.whoami")
    client.fails("not_found", "(kept: v, q)", "broker.forget", {"name": "w"})
    assert client.call("broker.forget", {"name": "q"}) == {"forgotten": "q"}
    client.wait_until_up()
    assert [t["name"] for t in client.call("tensor.list", select="gpu=1")[0]] == ["v"]
    assert [k["name"] for k in client.call("broker.kept")] == ["v"]
