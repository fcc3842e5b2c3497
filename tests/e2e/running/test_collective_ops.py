"""Ops that all their ranks run, or none. tests/torch runs some of these with torch.distributed."""

import json
import sys
from pathlib import Path

import pytest
from harness import Broker, array, eventually, mesh, tensor
from python_mesh import ENV

COMMAND = [sys.executable, str(Path(__file__).with_name("collective_worker.py"))]


@pytest.fixture
def broker(tmp_path):
    config = mesh("w=2", command=json.dumps(COMMAND), torch_distributed="true")
    with Broker(tmp_path, "insecure: true\n" + config, ENV) as started:
        yield started


def restarts(client):
    return [worker["restarts"] for worker in client.workers()]


def wait_for_restarts(client, *counts):
    eventually(lambda: restarts(client) == list(counts))
    client.wait_until_up()


def skip_on_rank_1(broker, name, args, once=lambda: True):
    """Sends a request that rank 0 comes to, and that is cancelled before rank 1 does."""
    client, holder = broker.client(), broker.client()
    (broker.folder / "free").unlink(missing_ok=True)
    holder.send("m.wait_for", {"name": "free"}, select="w=1")
    eventually(lambda: client.workers()[1]["running"] == 1)
    holder.send(name, args, id="skipped")
    eventually(lambda: [w["running"] for w in client.workers()] == [1, 2] and once())
    holder.send("broker.cancel", {"id": "skipped"})
    assert holder.receive()["error"]["code"] == "cancelled" and holder.receive()["ok"]
    eventually(lambda: client.workers()[1]["running"] == 1)
    (broker.folder / "free").touch()
    assert holder.receive()["ok"]


def test_without_the_guard_a_skipped_request_mixes_the_next_ones(broker):
    client = broker.client()
    skip_on_rank_1(broker, "m.unguarded", {"value": 1}, (broker.folder / "began-0").exists)
    client.send("m.unguarded", {"value": 10})
    client.send("m.unguarded", {"value": 100}, select="w=1")
    replies = [client.receive()["results"] for _ in range(2)]
    assert [110, 11] in replies


def test_a_request_that_one_rank_skips_runs_on_none(broker):
    client = broker.client()
    assert client.call("broker.describe")["m"]["total"]["collective"] is True
    step = {"actor": "m", "op": "total", "args": {"value": 1}}
    for name, args in ("m.total", {"value": 1}), ("worker.run", {"steps": [step]}):
        skip_on_rank_1(broker, name, args)
        assert client.call("m.total", {"value": 10}) == [20, 20]

    client.send("m.wait_for", {"name": "later"}, select="w=1")
    client.fails("timeout", "deadline", "m.total", {"value": 1}, timeout_ms=100)
    (broker.folder / "later").touch()
    assert client.receive()["ok"]

    client.call("tensor.put", {"x": tensor([1]), "out": "only_here"}, select="w=0")
    steps = [{"op": "get", "args": {"x": "only_here"}}, step]
    client.fails("not_found", "only_here", "worker.run", {"steps": steps})
    client.fails("bad_argument", "value", "m.total", {"other": 1})
    client.fails("failed", "as asked", "m.total", {"value": 1, "how": ["raise", "raise"]})

    for value in range(8):
        client.send("m.totals", {"value": value}, id=value)
    replies = [client.receive() for _ in range(8)]
    assert {r["id"]: r["results"] for r in replies} == {n: [2 * n] * 2 for n in range(8)}
    assert restarts(client) == [0, 0]


def test_a_cancel_lets_the_ranks_that_are_inside_finish(broker):
    client = broker.client()
    client.send("m.count", {"how": ["", "wait"]}, mode="stream", id=1)
    assert [client.receive()["result"] for _ in range(2)] == [2, 2]
    client.send("broker.cancel", {"id": 1})
    assert client.receive()["error"]["code"] == "cancelled" and client.receive()["ok"]
    (broker.folder / "go").touch()
    assert client.call("m.total", {"value": 10}) == [20, 20]
    assert restarts(client) == [0, 0]


@pytest.mark.parametrize("how", ["raise", "exit"])
def test_ranks_restart_together_when_one_fails_inside(broker, how):
    client = broker.client()
    before = client.call("m.variables")
    assert [(v["RANK"], v["LOCAL_RANK"], v["WORLD_SIZE"]) for v in before] == [
        ("0", "0", "2"),
        ("1", "1", "2"),
    ]
    client.send("m.total", {"value": 1, "how": ["", how]}, id="bad")
    client.send("m.total", {"value": 10}, id="behind")
    replies = {reply["id"]: reply for reply in (client.receive(), client.receive())}
    assert not replies["bad"]["ok"]
    assert not replies["behind"]["ok"] or replies["behind"]["results"] == [20, 20]
    assert how == "exit" or "as asked" in replies["bad"]["error"]["message"]
    wait_for_restarts(client, 1, 1)
    assert client.call("m.total", {"value": 100}) == [200, 200]
    assert client.call("m.variables")[0]["MASTER_PORT"] != before[0]["MASTER_PORT"]


def test_a_stuck_rank_restarts_them_all(up):
    config = mesh("w=2", command=json.dumps(COMMAND), torch_distributed="true")
    broker = up("insecure: true\nlimits: {grace_ms: 100}\n" + config, env=ENV)
    client = broker.client()
    client.send("m.total", {"value": 1, "how": ["", "wait"]}, id=1)
    eventually((broker.folder / "go-awaited-1").exists)
    client.send("broker.cancel", {"id": 1})
    assert client.receive()["error"]["code"] == "cancelled" and client.receive()["ok"]
    wait_for_restarts(client, 1, 1)
    assert client.call("m.total", {"value": 100}) == [200, 200]


def test_a_rolling_restart_forms_a_new_group_beside_the_old(broker):
    client, operator = broker.client(), broker.client()
    operator.send("broker.restart")
    while not operator.socket.poll(10):
        assert client.call("m.total", {"value": 3}) == [6, 6]
    assert operator.receive()["ok"] and restarts(client) == [1, 1]
    assert client.call("m.total", {"value": 4}) == [8, 8]


def test_only_an_op_that_may_use_another_library_restarts_its_ranks(up):
    client = up(mesh("w=3", command=json.dumps(COMMAND)), env=ENV).client()
    assert [array(y).item() for y in client.call("m.own", {"value": 1})] == [3] * 3
    client.fails("failed", "as asked", "m.own", {"value": 1, "how": ["", "raise", ""]})
    client.fails("worker_lost", "", "m.own", {"value": 1, "how": ["", "", "exit"]})
    wait_for_restarts(client, 0, 0, 1)
    assert [array(y).item() for y in client.call("m.own", {"value": 2})] == [6] * 3

    client.fails("failed", "as asked", "m.unknown", {"how": ["raise", ""]}, select="w=:2")
    wait_for_restarts(client, 1, 1, 1)


def test_errors_that_differ_only_in_their_own_rank_restart_nothing(up):
    client = up(mesh("w=2", command=json.dumps(COMMAND)), env=ENV).client()
    client.call("tensor.put", {"x": tensor([1]), "out": "w"})
    client.fails("not_found", "no resident tensor named 'typo'", "m.get", {"names": ["typo"] * 2})
    assert [array(y).item() for y in client.call("m.get", {"names": ["w", "w"]})] == [1, 1]

    client.fails("not_found", "no resident tensor", "m.get", {"names": ["w0", "w1"]})
    wait_for_restarts(client, 1, 1)
