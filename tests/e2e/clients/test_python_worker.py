"""Workers made of decorated functions."""

import os
import signal

import numpy as np
import pytest
from harness import (
    DEADLINES_MS,
    PATIENCE_S,
    Broker,
    eventually,
    mesh,
    normal,
    stop_process,
)
from python_mesh import ENV, external, kill, python_mesh

import meshcast


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    config = python_mesh("host=2,gpu=2", devices="[auto, cpu]")
    with Broker(tmp_path_factory.mktemp("mesh"), config, ENV) as running:
        yield running


@pytest.fixture
def client(broker):
    with meshcast.Client(broker.endpoint) as connected:
        yield connected


def wait_for(mark, text):
    eventually(lambda: mark.exists() and mark.read_text() == text)


def states(client):
    return [worker["state"] for worker in client.status()["meshes"]["main"]["workers"]]


def test_arrays_go_in_and_out(client):
    x = normal(100, 1000)
    y = client.call("t.scale", {"x": x, b"factor": 3, "unset": None}, split={"x": 0}, join=0)
    np.testing.assert_array_equal(y, x * 3)
    assert client.call("t.scale", {"x": 4, "factor": None}, mode="first") == 8


@pytest.mark.parametrize("select", ["", "gpu=1", "host=1:,gpu=:", "view(a=1,b=4,c=1)|b=1::2", "?"])
def test_the_context_has_the_selections_coordinates(client, select):
    results = client.call("t.place", select=select, meta={"train": 7})
    for i, got in enumerate(results):
        assert got == [results.ranks[i], i, results.coords(i), results.shape, "cpu", {"train": 7}]


def test_whoami_echo_and_describe(client):
    who = client.call("worker.whoami", select="host=1")[1]
    assert who["pid"] == client.status()["meshes"]["main"]["workers"][3]["pid"]
    assert (who["rank"], who["coords"]) == (3, {"gpu": 1})
    assert client.call("worker.echo", {"a": None, "ctx": 1})[0] == {"a": None, "ctx": 1}
    ops = client.describe()["t"]
    assert ops["scale"] == {
        "help": "Multiplies x.",
        "stateful": False,
        "args": {
            "x": {"type": "ndarray", "required": True, "default": None, "help": ""},
            "factor": {"type": "float", "required": False, "default": 2.0, "help": ""},
        },
    }
    assert ops["place"]["args"] == {}
    with pytest.raises(meshcast.Error, match="bad_selection.*stateful"):
        client.call("t.count", select="?")


@pytest.mark.parametrize(
    ("op", "args", "cause"),
    [
        ("scale", {}, "needs the argument 'x'"),
        ("scale", {"x": 1, "factr": 2}, r"unknown argument 'factr' \(known: x, factor\)"),
        ("place", {"ctx": 1}, "unknown argument 'ctx'"),
        ("scale", {"x": {(1, 2): 3}}, "cannot hold"),
        ("scale", np.zeros(2), "not a tensor"),
    ],
)
def test_bad_arguments(client, op, args, cause):
    with pytest.raises(meshcast.Error, match=f"bad_argument.*{cause}"):
        client.call(f"t.{op}", args)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("raise", r"failed on rank 2: ValueError: no \\udcff good"),
        ("code", "not_found on rank 2: no such thing"),
        ("memory", "out_of_memory"),
        ("set", "failed.*type set"),
        ("cycle", "too_large.*nests"),
        ("long", "too_large.*values"),
    ],
)
def test_a_fault_costs_one_call_on_one_rank(broker, client, how, cause):
    with pytest.raises(meshcast.Error, match=cause) as caught:
        client.call("t.misbehave", {"how": how, "rank": 2})
    assert list(caught.value.results) == ["fine", "fine", None, "fine"]
    assert client.status()["counters"]["workers_lost"] == 0
    if how == "raise":
        assert "worker main/2: t.misbehave failed" in broker.await_log("in misbehave")


def test_the_next_call_does_not_change_a_result_on_its_way(client):
    futures = [client.submit("t.count", select="host=0,gpu=0") for _ in range(8)]
    assert [np.unique(f.result()[0]).tolist() for f in futures] == [[n + 1] for n in range(8)]


def test_an_abort_stops_the_running_call_and_skips_a_queued_one(client, tmp_path):
    running, queued = (
        client.submit("t.wait", {"mark": str(tmp_path / name)}, select="host=0,gpu=1")
        for name in "ab"
    )
    wait_for(tmp_path / "a", "started")
    queued.cancel()
    running.cancel()
    client.call("worker.echo")
    assert (tmp_path / "a").read_text() == "aborted" and not (tmp_path / "b").exists()


def test_a_frozen_worker_is_given_up_while_one_that_holds_the_gil_is_left_alone(client):
    pids = [who["pid"] for who in client.call("worker.whoami")]
    busy = client.submit("t.hold_gil", {"seconds": 6}, select="host=0")
    stop_process(pids[3])
    with pytest.raises(meshcast.Error, match="worker_lost on rank 3: .*heartbeats"):
        client.call("worker.echo", select="host=1")
    assert list(busy.result(PATIENCE_S)) == [0, 0]
    eventually(lambda: states(client) == ["up"] * 4)
    assert [who["pid"] in pids for who in client.call("worker.whoami")] == [True] * 3 + [False]


def test_timings_and_memory(client):
    results, times = client.call("t.nap", {"seconds": 0.02}, select="host=0", timings=True)
    assert list(results) == [None, None] and len(times.queue_us) == 2
    assert all(20_000 <= us <= times.total_us for us in times.compute_us)
    assert client.call("t.scale", {"x": 1}, mode="first", timings=True).result == 2
    assert client.call("t.scale", {"x": 1}, mode="cast", timings=True) == (None, None)
    with pytest.raises(meshcast.Error) as caught:
        client.call("t.misbehave", {"how": "code"}, timings=True)
    assert None not in caught.value.timings.compute_us
    for worker in client.status()["meshes"]["main"]["workers"]:
        assert 1 << 23 < worker["memory_bytes"] < 1 << 31


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_worker_killed_in_a_call_is_reported_and_restarted(up, tmp_path, how):
    broker = up(python_mesh("gpu=2", init="[{actor: t, op: count}]"), env=ENV)
    with meshcast.Client(broker.endpoint) as client:
        pid = client.call("worker.whoami")[1]["pid"]
        client.submit("t.wait", {"mark": str(tmp_path / "mark")}, select="gpu=1")
        both = client.submit("t.count")
        wait_for(tmp_path / "mark", "started")
        client.status()
        os.kill(pid, how)
        error = both.exception(PATIENCE_S)
        assert (error.code, error.rank, error.results[0][0]) == ("worker_lost", 1, 2)
        eventually(lambda: states(client) == ["up", "up"])
        assert [counts[0] for counts in client.call("t.count")] == [3, 2]


def test_an_external_worker_rejoins_drops_old_calls_and_stops_on_sigterm(up, tmp_path):
    link = f"ipc://{tmp_path}/link"
    config = f"workers_listen: {link}\n" + mesh("gpu=1", launch="external")
    with external(link, 0) as worker:
        broker = up(config)
        with meshcast.Client(broker.endpoint) as client:
            assert client.call("t.count")[0][0] == 1
            client.submit("t.wait", {"mark": str(tmp_path / "mark")})
            client.submit("t.count")
            wait_for(tmp_path / "mark", "started")
            eventually(lambda: client.status()["meshes"]["main"]["workers"][0]["running"] == 2)
            kill(broker)
        with meshcast.Client(up(config).endpoint) as client:
            assert client.call("t.count")[0][0] == 2
            with external(link, 1) as stray:
                assert "rank must be between 0 and 0" in stray.communicate(timeout=PATIENCE_S)[1]
                assert stray.returncode == 1
            worker.terminate()
            assert worker.communicate(timeout=PATIENCE_S)[1] == "" and worker.returncode == 0
            eventually(lambda: states(client) == ["down"])


def hang(client, op, select):
    """Gets a handler stuck. A call whose deadline passes before it starts is skipped instead."""
    for ms in DEADLINES_MS:
        late = client.submit(op, {"seconds": 600}, select=select, timeout_ms=ms)
        behind = client.submit("worker.echo", select=select)
        assert late.exception(PATIENCE_S).code == "timeout"
        if error := behind.exception(PATIENCE_S):
            break
    assert error.code == "worker_lost"


def test_an_external_worker_with_a_stuck_handler_exits_even_if_that_holds_the_gil(up, tmp_path):
    link = f"ipc://{tmp_path}/link"
    config = f"workers_listen: {link}\nlimits: {{grace_ms: 50}}\n"
    with external(link, 0) as napping, external(link, 1) as holding:
        with meshcast.Client(up(config + mesh("gpu=2", launch="external")).endpoint) as client:
            for rank, op in enumerate(["t.nap", "t.hold_gil"]):
                hang(client, op, f"gpu={rank}")
        for worker, status in (napping, 1), (holding, -signal.SIGKILL):
            log = worker.communicate(timeout=PATIENCE_S)[1]
            assert "was stuck in a call" in log and ("in nap" in log) == (worker is napping)
            assert worker.returncode == status


def test_what_cannot_be_served_is_refused_at_once():
    actor = meshcast.Actor("a")

    async def later():
        pass

    for function, cause in [
        (lambda *x: x, "positional"),
        (later, "coroutine"),
        (lambda data, dtype, shape: data, "tensor"),
    ]:
        with pytest.raises(TypeError, match=cause):
            actor.op(function)
    assert actor.op(name="one")(lambda: 1)() == 1
    with pytest.raises(ValueError, match="already"):
        actor.op(name="one")(lambda: 2)
    with pytest.raises(ValueError, match="MESHCAST_WORKER_CONNECT"):
        meshcast.serve(actor)


def test_a_lost_call_is_retried_and_a_kept_one_replayed(up, tmp_path):
    with meshcast.Client(up(python_mesh("gpu=1"), env=ENV).endpoint) as client:
        client.call("t.count", keep="once")
        pid, mark = client.call("worker.whoami")[0]["pid"], tmp_path / "mark"
        future = client.submit("t.wait", {"mark": str(mark)}, select="?", retries=1)
        wait_for(mark, "started")
        mark.unlink()
        os.kill(pid, signal.SIGKILL)
        wait_for(mark, "started")
        assert future.cancel() and client.call("t.count")[0][0] == 2


def test_an_oversized_result_is_refused_by_its_worker(up):
    client = up("limits: {message_bytes: 1MiB}\n" + python_mesh("w=1"), env=ENV).client()
    assert client.fails("too_large", "is 1048576", "t.count")["error"]["rank"] == 0
    assert client.workers()[0]["fault"] is None
