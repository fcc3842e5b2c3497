"""What steps do with their results; conditions; and the `broker` actor's ops on a pipeline."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import msgpack
import numpy as np
import pytest
from harness import PATIENCE_S, PROGRAM, ROOT, array, eventually, mesh, stop_process, tensor
from streams import Streams, message, port, unpack

DOUBLE = {"op": "mul", "select": "?", "args": {"y": 2}}
HITS = {"op": "eval", "select": "?", "args": {"expr": "sum(x > 0)"}, "into": "hits"}
TOTAL = {"op": "accumulate", "select": "w=0", "args": {"state": "total"}}
X = np.float32([1, -2, 3])


def config(pipeline, top=""):
    return f"{top}\n{mesh('w=2')}pipelines:\n  p: {json.dumps(pipeline)}\n"


def stream(*steps, **keys):
    ends = {"from": port("pull"), "to": port("push"), "errors": port("push")}
    return ends | {"steps": steps} | keys


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:
        yield lambda *args: stack.enter_context(Streams(tmp_path, config(*args)))


def receive(socket):
    got = unpack(socket.recv_multipart())
    return array(got["x"]).tolist(), got["meta"]


def error_of(socket):
    return msgpack.unpackb(socket.recv_multipart()[0])["error"]["message"]


def run(x, **more):
    return {"pipeline": "p", "x": tensor(x), **more}


def pids(streams):
    return [worker["pid"] for worker in streams.control.workers()]


def test_into_filter_and_when_keep_the_order(start):
    outputs = [port("push"), port("push", when="hits == 3 and kind != 'dark'")]
    streams = start(stream(HITS, {"filter": "hits > 1"}, DOUBLE, to=outputs))
    producer, every, some = streams.producer(), streams.consumer(0), streams.consumer(1)
    frames = np.random.default_rng(0).standard_normal((300, 3), np.float32)
    metas = [{"n": n, "kind": "dark" if n % 3 else "é", "hits": None} for n in range(300)]
    for x, meta in zip(frames, metas, strict=True):
        producer.send(message(x, **meta))
        meta["hits"] = int((x > 0).sum())
    kept = [((2 * x).tolist(), m) for x, m in zip(frames, metas, strict=True) if m["hits"] > 1]
    chosen = [(x, meta) for x, meta in kept if meta["hits"] == 3 and meta["kind"] != "dark"]
    assert [receive(every) for _ in kept] == kept
    assert [receive(some) for _ in chosen] == chosen != []
    status = streams.wait_for(out=len(kept), filtered=300 - len(kept), pending=0)
    assert status["to"][1]["sent"] == len(chosen)
    table = subprocess.check_output([PROGRAM, "status", "--connect", streams.endpoint], text=True)
    head, row = (line.split() for line in table[table.index("pipeline ") :].splitlines()[:2])
    assert row[head.index("filtered")] == str(status["filtered"])


def test_drop_nil_makes_one_message_of_several(start):
    streams = start(stream(TOTAL | {"args": {"state": "s", "every": 4}, "drop_nil": True}))
    producer, consumer = streams.producer(), streams.consumer()
    for n in range(10):
        producer.send(message(np.int32([n]), n=n))
    assert [receive(consumer), receive(consumer)] == [([6], {"n": 3}), ([22], {"n": 7})]
    streams.wait_for(out=2, filtered=8)


def echo(**args):
    """A step whose result is these and `x`."""
    return {"op": "worker.echo", "select": "?", "args": args, "unpack": True}


def test_unpack_merges_meta(start):
    more = {"b": {"dtype": "uint8", "shape": [], "data": [3]}, "c": "new"}
    streams = start({"steps": [echo(meta=more), echo()]})
    result = streams.control.call("broker.run", run(X), meta={"a": 1, "b": 2})
    assert result == {"x": tensor(X), "meta": {"a": 1, "b": 3, "c": "new"}}


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (DOUBLE | {"unpack": True}, "the result must be a map {x, meta}, not a tensor"),
        (echo(y=1), "unknown key 'y'"),
        (echo(meta=1), "meta must be a map"),
    ],
)
def test_unpack_refuses_another_result(start, step, cause):
    streams = start({"steps": [step]})
    streams.control.fails("bad_argument", f"step 1: unpack: {cause}", "broker.run", run(X))


def test_a_condition_that_cannot_be_tested_fails_its_message(start):
    streams = start(stream({"filter": "kind == 'flat' or n > 0"}, to=port("push", when="n < 9")))
    producer, consumer, errors = streams.producer(), streams.consumer(), streams.errors()
    for meta in [{"kind": 1, "m": 1}, {"kind": "x", "n": "1"}, {"kind": "flat"}]:
        producer.send(message(X, **meta))
    producer.send(message(X, kind=None, n=1))
    assert [error_of(errors) for _ in range(3)] == [
        "step 1: filter: column 19: meta has no 'n' (it has: kind, m)",
        "step 1: filter: column 21: '>' cannot compare a string with an integer",
        "output 1: when: column 1: meta has no 'n' (it has: kind)",
    ]
    assert receive(consumer)[1] == {"kind": None, "n": 1}


@pytest.mark.parametrize(
    ("pipeline", "cause"),
    [
        (stream({"filter": "hits >"}), "filter: column 7: expected"),
        (stream({"filter": "a == 'é' and sum(x) > 1"}), "column 14: sum is for tensors"),
        (stream({"filter": "a", "op": "mul"}), "a step of its own"),
        (stream(HITS | {"unpack": True}), "into or unpack"),
        (stream({"into": "a"}), "op is missing"),
        (stream(to=port("push", when="a == 'b")), "when: column 6: this text has no closing"),
        (stream(to=port("push", when="a + 'b'")), "column 3: '+' cannot take text"),
        (stream(errors=port("push", when="a")), "errors takes every failed message"),
        (stream(HITS | {"args": {"expr": "x == 'a'"}}), "column 6: ''' has no meaning"),
        ({"steps": [DOUBLE], "to": port("push")}, "needs from"),
    ],
)
def test_check_finds_a_fault(tmp_path, pipeline, cause):
    (path := tmp_path / "c.yaml").write_text(config(pipeline))
    done = subprocess.run([PROGRAM, "check", path], capture_output=True, text=True)
    assert done.returncode == 2 and "c.yaml:7: " in done.stderr and cause in done.stderr


def test_run_needs_no_input(start):
    streams = start({"steps": [HITS, {"filter": "hits > 0"}, DOUBLE]})
    client = streams.control
    assert client.call("broker.run", run(X, meta={"n": 1})) == {
        "x": tensor(2 * X),
        "meta": {"n": 1, "hits": 2},
    }
    assert client.call("broker.run", run(0 * X)) == {
        "x": None,
        "meta": {"hits": 0},
        "filtered": True,
    }
    client.fails("not_found", "step 1: ", "broker.run", {"pipeline": "p", "x": "absent"})
    client.fails("not_found", "unknown pipeline 'q' (known: p)", "broker.run", run(X, pipeline="q"))
    client.fails("bad_argument", "x is missing", "broker.run", {"pipeline": "p"})
    status = streams.wait_for(out=1, filtered=1, errors=1, bytes=0)
    assert (status["in"], status["from"], status["sockets"]) == (3, None, [])


def test_a_run_passes_a_full_output_and_does_not_reach_it(start):
    streams = start(stream(DOUBLE))
    streams.producer().send(message(X, n=1))
    streams.wait_for(pending=1)
    assert streams.control.call("broker.run", run(-X))["x"] == tensor(-2 * X)
    assert receive(streams.consumer())[1] == {"n": 1}
    assert streams.wait_for(out=2)["to"][0]["sent"] == 1


def test_runs_end_by_deadline_cancel_and_limit_and_outlive_their_client(start):
    streams = start({"steps": [DOUBLE], "buffer_bytes": "1MiB"})
    client, leaver = streams.client(), streams.client()
    for pid in (stopped := pids(streams)):
        stop_process(pid)
    client.fails("timeout", "within 20 ms", "broker.run", run(X), timeout_ms=20)
    client.send("broker.run", run(X), id="a")
    client.send("broker.cancel", {"id": "a"})
    assert client.receive()["error"]["code"] == "cancelled"
    assert client.receive()["result"] == {"cancelled": 1}
    streams.wait_for(errors=2, pending=0)
    leaver.send("broker.run", run(np.zeros(1 << 17, np.float32)))
    streams.wait_for(pending=1)
    leaver.socket.close()
    client.fails("overloaded", "buffer_bytes", "broker.run", run(X))
    for pid in stopped:
        os.kill(pid, signal.SIGCONT)
    streams.wait_for(out=1, pending=0, bytes=0)


def test_a_result_past_the_limit_fails_its_run(start):
    wide = DOUBLE | {"op": "eval", "args": {"expr": "float64(x)"}}
    streams = start({"steps": [wide | {"into": "a"}, wide]}, "limits: {message_bytes: 64KiB}")
    streams.control.fails("too_large", "message_bytes", "broker.run", run(np.zeros(5000, "u1")))
    streams.wait_for(errors=1)


def test_tap_gives_the_next_message_at_each_point(start):
    streams = start(stream(HITS, {"filter": "hits > 0"}, DOUBLE, to=None))
    client, producer = streams.client(), streams.producer()
    client.fails("bad_argument", "from 0 to 3", "broker.tap", {"pipeline": "p", "step": 4})
    client.fails("timeout", "for a message", "broker.tap", {"pipeline": "p"}, timeout_ms=1)
    for step in range(4):
        client.send("broker.tap", {"pipeline": "p", "step": step}, id=step)
    client.call("broker.status")
    producer.send(message(0 * X))
    streams.wait_for(filtered=1)
    producer.send(message(X))
    replies = [client.receive() for _ in range(4)]
    assert [(reply["id"], *reply["result"].values()) for reply in replies] == [
        (0, tensor(0 * X), {}),
        (1, tensor(0 * X), {"hits": 0}),
        (2, tensor(X), {"hits": 2}),
        (3, tensor(2 * X), {"hits": 2}),
    ]
    client.send("broker.tap", {"pipeline": "p"}, timeout_ms=10**9)
    client.call("broker.status")
    streams.process.terminate()
    assert client.receive()["error"]["message"] == "pipeline p has ended"
    assert streams.process.wait(PATIENCE_S) == 0


def command(streams, *words):
    return subprocess.check_output([PROGRAM, *words, "--connect", streams.endpoint], text=True)


def test_pause_holds_the_input_back(start):
    streams = start(stream(DOUBLE))
    producer, consumer = streams.producer(), streams.consumer()
    assert command(streams, "pause", "p") == "pipeline p is paused\n"
    for n in range(5):
        producer.send(message(X, n=n))
    eventually(lambda: streams.status()["sockets"][0]["peers"])
    streams.control.fails("unavailable", "pipeline p is paused", "broker.run", run(X))
    assert not consumer.poll(50) and streams.status()["in"] == 0
    assert command(streams, "resume", "p") == "pipeline p is running\n"
    assert [receive(consumer)[1]["n"] for _ in range(5)] == [*range(5)]


def test_resume_starts_a_stopped_pipeline_anew(start):
    streams = start(stream(TOTAL))
    producer, consumer = streams.producer(), streams.consumer()
    for _ in range(2):
        producer.send(message(X))
        assert receive(consumer)[0] == X.tolist()
        os.kill(before := pids(streams)[0], signal.SIGKILL)
        eventually(lambda before=before: pids(streams)[0] not in (None, before))
        streams.control.wait_until_up()
        producer.send(message(X))
        streams.wait_for(state="stopped")
        streams.control.fails("unavailable", "state is gone", "broker.run", run(X))
        assert streams.control.call("broker.resume", {"pipeline": "p"}) == {"state": "running"}
    assert streams.wait_for(out=2, errors=2)["cause"] is None


def test_a_failed_run_has_the_workers_detail(tmp_path):
    command = json.dumps([sys.executable, str(ROOT / "tests/e2e/failing_worker.py")])
    text = mesh("w=1", command=command) + "pipelines: {p: {steps: [{op: t.fail}]}}"
    with Streams(tmp_path, text) as streams:
        args = {"pipeline": "p", "x": "a traceback"}
        reply = streams.control.fails("failed", "step 1: no", "broker.run", args)
        assert reply["error"]["detail"] == "a traceback"
