"""Collectives that meet on a board in shared memory give what those through the broker give."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq
from conftest import SHIM
from harness import (
    DEADLINES_MS,
    PROGRAM,
    Broker,
    array,
    eventually,
    mesh,
    normal,
    open_socket,
    tensor,
)
from python_mesh import ENV

COMMAND = json.dumps([sys.executable, str(Path(__file__).with_name("board_worker.py"))])
ONES = {"x": tensor(np.ones(3, np.float32))}


def boards(pid):
    """The inodes of those that the process has mapped."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {line.split()[4] for line in lines if "memfd:meshcast-board" in line}


def common_boards(client):
    return set.intersection(*(boards(worker["pid"]) for worker in client.workers()))


def totals(client, **keys):
    return [array(total)[0] for total in client.call("tensor.all_reduce", ONES, **keys)]


@pytest.mark.parametrize("launch", ["process", "thread"])
def test_each_collective_gives_the_bytes_that_the_broker_relays(up, launch):
    shared = up(mesh("w=3", launch=launch)).client()
    relayed = up("shared_memory: false\n" + mesh("w=3", launch=launch)).client()
    ops = {
        "all_reduce": {},
        "reduce_scatter": {"axis": 1},
        "all_gather": {"axis": 1},
        "all_to_all": {"split_axis": 1, "concat_axis": 0},
        "broadcast": {"root": 1},
        "topk": {"k": 5, "axis": 1, "over": "*"},
        "to_float8_dynamic": {"block": [0, 1], "over": "*"},
    }
    for columns in [7, 10_001, 30_001, 200_003]:  # in slots, and in blocks, once or twice
        x = normal(7, columns) * np.float32(10.0 ** np.arange(-3, 4))[:, None]
        for op, args in ops.items():
            uneven = op in ("all_gather", "all_to_all", "to_float8_dynamic")
            args = args | {"x": tensor(x if uneven else x[:6])}
            keys = {"split": {"x": 1 if op == "all_gather" else 0}}
            same = shared.call(f"tensor.{op}", args, **keys) == relayed.call(
                f"tensor.{op}", args, **keys
            )
            assert same, (op, columns)
    assert common_boards(shared) and not boards(relayed.workers()[0]["pid"])


def test_data_takes_no_room_in_the_broker_and_keeps_its_limit(up):
    client = up("limits: {queue_bytes: 4MiB, client_bytes: 4MiB}\n" + mesh("w=4")).client()
    client.call("tensor.put", {"x": tensor(np.ones(3 << 18, np.float32)), "out": "v"})
    steps = [{"op": "all_reduce", "args": {"x": "v"}}, {"op": "slice", "args": {"index": ":1"}}]
    client.fails("too_large", "no room to relay", "worker.run", {"steps": steps})
    assert totals(client) == [4] * 4
    assert client.call("worker.run", {"steps": steps}) == [tensor(np.float32([4]))] * 4
    client.call("tensor.concat", {"tensors": ["v", "v"], "out": "v"})
    client.fails("too_large", "limits.message_bytes", "worker.run", {"steps": steps})
    assert totals(client) == [4] * 4


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("mesh"), mesh("a=2,b=2", command=COMMAND), ENV) as broker:
        yield broker


@pytest.fixture
def client(scripted):
    """Its mesh has a board for each group, before the test and after it."""
    client = scripted.client()

    def check():
        client.wait_until_up()
        for _ in range(2):
            results = client.call("m.play", {"scripts": ["* a b"] * 4, "value": 10})
            assert results == [[40, 22, 24]] * 4
        assert [len(boards(worker["pid"])) for worker in client.workers()] == [3] * 4

    check()
    for name in ["go", *(f"came-{rank}" for rank in range(4))]:
        (scripted.folder / name).unlink(missing_ok=True)
    yield client
    (scripted.folder / "go").touch()
    check()


@pytest.mark.parametrize(
    ("scripts", "code", "message"),
    [
        (["*", "*", "*:2", "*"], "bad_argument", "the ranks disagree: rank 0 has all_reduce (sum)"),
        (["*:99999", "*", "*", "*"], "bad_argument", "the ranks disagree"),
        (["*", "*", "", "*"], "failed", "rank 2 ended before the collective did"),
        (["* *", "* *", "* raise", "* *"], "failed", "rank 2 ended before the collective did: "),
        (["*:99999", "*:99999", "exit", "*:99999"], "failed", "rank 2 ended before"),
        (["a", "b", "b", "a"], "bad_argument", "in collectives over different groups"),
    ],
)
def test_an_ending_reaches_every_rank(client, scripts, code, message):
    errors = client.ask("m.play", {"scripts": scripts})["errors"]
    for rank in 0, 1, 3:
        assert errors[rank]["code"] == code and message in errors[rank]["message"], errors


def test_a_rank_that_skips_a_call_does_not_meet_it_with_the_next(client):
    for _ in range(10):
        client.send("m.play", {"scripts": ["*", "*", "", "*"], "value": 1000}, id=0)
        client.send("m.play", {"scripts": ["*"] * 4}, id=1)
        replies = {reply["id"]: reply for reply in (client.receive(), client.receive())}
        assert not replies[0]["ok"] and replies[1]["results"] == [[4]] * 4


def wait_for_three(scripted):
    eventually(lambda: all((scripted.folder / f"came-{rank}").exists() for rank in range(3)))


def wait_until_three_are_free(client):
    eventually(lambda: [worker["running"] for worker in client.workers()[:3]] == [0] * 3)


def test_ranks_that_wait_sleep_until_a_cancel_frees_them(scripted, client):
    def has_stayed_asleep():
        before = status.read_text().partition("voluntary_ctxt")[2]
        time.sleep(0.1)
        text = status.read_text()
        return "(sleeping)" in text and text.partition("voluntary_ctxt")[2] == before

    pid = client.workers()[0]["pid"]
    status = Path(f"/proc/{pid}/task/{pid}/status")
    client.send("m.play", {"scripts": ["*", "*", "*", "wait *"]}, id=1)
    wait_for_three(scripted)
    eventually(has_stayed_asleep)
    client.send("broker.cancel", {"id": 1})
    assert client.receive()["error"]["code"] == "cancelled" and client.receive()["ok"]
    wait_until_three_are_free(client)


def test_a_deadline_frees_the_ranks_that_wait(scripted, client):
    for ms in DEADLINES_MS:
        client.fails("timeout", "", "m.play", {"scripts": ["*", "*", "*", "wait *"]}, timeout_ms=ms)
        wait_until_three_are_free(client)
        if (scripted.folder / "came-0").exists():
            return
    pytest.fail("no rank came to the collective")


def test_a_rank_that_dies_while_it_waits_fails_the_others(scripted, client):
    pid = client.workers()[0]["pid"]
    client.send("m.play", {"scripts": ["*", "*", "*", "wait *"]})
    wait_for_three(scripted)
    os.kill(pid, signal.SIGKILL)
    observer = scripted.client()
    eventually(lambda: observer.workers()[1]["running"] == 0)
    (scripted.folder / "go").touch()
    errors = client.receive()["errors"]
    assert errors[0]["code"] == "worker_lost"
    assert all("rank 0 ended before" in error["message"] for error in errors[1:]), errors


def test_late_ranks_keep_their_board(client):
    before = common_boards(client)
    results = client.call("m.play", {"scripts": ["dawdle * dawdle *:99999 " * 10] * 4})
    assert results == [list(range(4, 84, 4))] * 4 and common_boards(client) == before


def test_a_collective_op_that_meets_on_a_board_needs_no_restart(client):
    pids = [worker["pid"] for worker in client.workers()]
    for _ in range(2):  # the second time, the op is known to use exchanges
        client.fails("failed", "as asked", "m.guarded", {"scripts": ["* * *"] * 3 + ["* * raise"]})
        assert client.call("m.guarded", {"scripts": ["* *"] * 4}) == [[4, 8]] * 4
    assert [worker["pid"] for worker in client.workers()] == pids


def test_keep_still_refuses_a_collective(up):
    client = up(mesh("w=2")).client()
    assert totals(client) == [2, 2] and common_boards(client)
    client.fails(
        "unsupported", "no collectives", "tensor.all_reduce", ONES | {"out": "v"}, keep="v"
    )
    assert totals(client) == [2, 2]


def test_a_rolling_restart_makes_a_new_board(up):
    broker = up(mesh("w=3"))
    client, operator = broker.client(), broker.client()
    assert totals(client) == [3] * 3
    before = common_boards(client)
    operator.send("broker.restart")
    while not operator.socket.poll(0):
        assert totals(client) == [3] * 3
    assert operator.receive()["ok"] and totals(client) == [3] * 3
    assert len(common_boards(client) - before) == 1


def test_a_worker_keeps_at_most_16_boards(up):
    client = up(mesh("w=7")).client()
    for _ in range(2):
        for ones in range(6):
            for stop in 2, 3, 7:
                view = ",".join(["w=7", *(f"u{i}=1" for i in range(ones))])
                assert totals(client, select=f"view({view})|w=:{stop}") == [stop] * stop
    assert len(boards(client.workers()[0]["pid"])) == 16


def external(folder, shape):
    endpoints = f"listen: ipc://{folder}/clients\nworkers_listen: ipc://{folder}/link\n"
    return endpoints + mesh(shape, launch="external")


def start_worker(stack, folder, rank, *prefix):
    join = ["worker", "--connect", f"ipc://{folder}/link", "--rank", str(rank), "--device", "cpu"]
    process = stack.enter_context(subprocess.Popen([*prefix, PROGRAM, *join]))
    stack.callback(process.kill)
    return process


def test_workers_that_rejoin_a_new_broker_make_a_new_board(tmp_path):
    with ExitStack() as stack:
        pids, seen = [start_worker(stack, tmp_path, rank).pid for rank in range(2)], set()
        for _ in range(2):
            with Broker(tmp_path, external(tmp_path, "w=2")) as broker:
                assert totals(broker.client()) == totals(broker.client()) == [2, 2]
                seen |= boards(pids[0]) & boards(pids[1])
                broker.process.kill()
                broker.exit_status = -signal.SIGKILL
        assert len(seen) == 2


def test_a_group_that_cannot_share_memory_goes_through_the_broker(up, tmp_path):
    apart = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    if subprocess.run([*apart, "true"], check=False).returncode:
        pytest.skip("cannot make a pid namespace")
    with ExitStack() as stack:
        first = start_worker(stack, tmp_path, 0)
        start_worker(stack, tmp_path, 1)
        start_worker(stack, tmp_path, 2, *apart)
        client = up(external(tmp_path, "w=3"), tmp_path).client()
        assert totals(client) == totals(client) == [3] * 3 and not boards(first.pid)
        assert totals(client, select="w=:2") == [2] * 2 and boards(first.pid)


def test_gpus_that_met_on_a_board_are_watched(up):
    if not SHIM.exists():
        pytest.skip("the host shim is not built")
    env = {"MESHCAST_CUDA_MODULE": str(SHIM), "MESHCAST_SHIM_DEVICES": "3"}
    client = up(mesh("w=3", "auto"), env=env).client()
    assert totals(client) == [3] * 3 and common_boards(client)
    client.call("tensor.put", ONES | {"out": "v"}, select="w=:2")
    steps = [
        {"op": "all_reduce", "args": ONES},
        {"op": "get", "args": {"x": "v"}},
        {"actor": "worker", "op": "sleep", "args": {"ms": 600_000}},
    ]
    reply = client.fails("not_found", "'v'", "worker.run", {"steps": steps}, timeout_ms=600_000)
    assert all("rank 2 ended" in error["message"] for error in reply["errors"][:2])


def test_a_worker_that_knows_no_boards_gets_ordinary_exchanges(up, tmp_path):
    """It takes the place of a rank that had a board with the other."""
    with ExitStack() as stack:
        start_worker(stack, tmp_path, 0)
        second = start_worker(stack, tmp_path, 1)
        client = up(external(tmp_path, "w=2"), tmp_path).client()
        assert totals(client) == [2, 2] and common_boards(client)
        second.terminate()
        eventually(lambda: client.workers()[1]["state"] != "up")
        link = stack.enter_context(open_socket(zmq.DEALER))
        link.connect(f"ipc://{tmp_path}/link")

        def ask(answer, **record):
            link.send(msgpack.packb(record))
            while (got := msgpack.unpackb(link.recv()))["type"] != answer:
                assert got["type"] == "ping", got
            return got

        ask("welcome", type="hello", v=1, rank=1, actors={"tensor": {"all_reduce": {}}})
        client.wait_until_up()
        client.send("tensor.all_reduce", ONES)
        call = ask("call", type="ping")
        own = {"terms": "all_reduce (sum) of float32[3]"}
        own["whole"] = tensor(np.float32([5, 5, 5]).view(np.uint8))
        got = ask("exchanged", type="exchange", id=call["id"], group=call["slice"], data=own)
        assert got["data"][0]["whole"]["data"] == ONES["x"]["data"]
        link.send(msgpack.packb({"type": "result", "id": call["id"]}))
        assert client.receive()["results"] == [tensor(np.float32([6, 6, 6])), None]
