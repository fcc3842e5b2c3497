"""What Python actors get from running inside the C worker. The ops are in python_actors.py."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import msgpack
import numpy as np
import pytest
import python_actors
import zmq
from harness import (
    PATIENCE_S,
    ROOT,
    Broker,
    eventually,
    mesh,
    normal,
    open_socket,
    process_state,
    tensor,
)
from python_mesh import ENV

import meshcast

COMMAND = [sys.executable, python_actors.__file__]
ONE = {"select": "w=0", "mode": "first"}
PROGRAMS = """programs:
  sums:
    batch: {max: 3, wait_ms: 60000}
    steps: [{op: relu}, {op: p.row_sums}, {op: mul, args: {y: 2}}]
"""


def actors_mesh(shape, actor="p", **keys):
    return mesh(shape, command=json.dumps([*COMMAND, actor]), **keys)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    init = "[{op: p.store, args: {name: at_start, value: 3}}, {op: mul, args: {x: at_start, y: 2}}]"
    config = PROGRAMS + actors_mesh("w=2", init=init)
    with Broker(tmp_path_factory.mktemp("mesh"), config, ENV) as running:
        yield running


@pytest.fixture
def client(broker):
    with meshcast.Client(broker.endpoint) as connected:
        yield connected


def run(client, *steps, **inputs):
    steps = [{"op": op, "args": args} for op, args in steps]
    return client.call("worker.run", {"steps": steps, **inputs}, **ONE)


# ---- Values ----


def test_plain_values_come_back_as_they_went(client):
    value = [None, True, -(2**63), 2**64 - 1, 0.1, "é\0", b"\0", [[]], {1: {}, b"k": "v"}]
    value += [msgpack.ExtType(5, b"abc"), msgpack.Timestamp(7, 8)]
    assert client.call("p.same", {"value": value}, **ONE) == value


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5), (300, 100), (700, 400)])
def test_every_dtype_comes_back_as_it_went(client, shape):
    bits = np.random.default_rng(0).bytes(8 * int(np.prod(shape)))
    for dtype in meshcast._tensors.DTYPES.values():
        x = np.frombuffer(bits, dtype, int(np.prod(shape))).reshape(shape)
        y = client.call("p.same", {"value": x}, **ONE)
        assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


def test_scaled_float8_passes_both_ways(client):
    x = normal(4, 64)
    args = {"x": x, "block": [1, 32]}
    q = client.call("p.run", {"op": "to_float8_dynamic", "args": args}, **ONE)
    assert client.call("p.types", {"q": q}, **ONE) == {"q": "Scaled"}
    want = client.call("tensor.to_float8_dynamic", args, **ONE).dequantize()
    assert np.array_equal(client.call("p.same", {"value": q}, **ONE).dequantize(), want)


def test_names_have_no_limits_and_a_users_out_wins(client):
    assert client.call("p.näme with spaces " + "x" * 100, **ONE) == "found"
    assert client.call("p.many", {f"a{i}": i for i in range(40)}, **ONE) == 780
    assert client.call("p.own_out", {"out": 5}, **ONE) == 5
    assert client.call("p.types", {"out": "y"}, **ONE) == {"out": "str"}


def test_a_users_tensor_actor_wins(up):
    with meshcast.Client(up(actors_mesh("w=1", "own_tensor"), env=ENV).endpoint) as client:
        who, y = client.call("tensor.relu", {"x": np.float32([-1, 2])}, **ONE)
        assert (who, y.tolist()) == ("mine", [0, 2])
        assert list(client.describe()["tensor"]) == ["relu"]


# ---- Memory ----


def test_shared_memory_is_mapped_and_stays_the_handlers_own(client):
    sent = [np.full(1 << 18, i, np.float32) for i in range(6)]
    places = [client.call("p.keep", {"x": x}, **ONE) for x in sent]
    assert places[-1] == ["rw-p", "/memfd:meshcast (deleted)"]
    assert np.array_equal(client.call("p.take_kept", **ONE), sent)


@pytest.mark.parametrize("write_at", [-1, 0, 5000, 5001, 1 << 20, (1 << 21) - 1])
def test_a_returned_argument_has_just_the_writes_made_before(client, write_at):
    x = np.arange(1 << 21, dtype=np.float32)
    want = np.where(x == write_at, -1, x)[5001:]
    for _ in range(2):  # a client's first large tensor travels as a frame
        [got] = client.call("p.tail", {"x": x, "start": 5001, "write_at": write_at}, **ONE)
        assert np.array_equal(got, want)


@pytest.mark.parametrize("size", [10, 10_000, 1 << 20])
def test_writing_to_x_changes_nothing_that_others_read(client, size):
    x = normal(size)
    for _ in range(2):  # a client's first large tensor travels as a frame
        assert np.array_equal(list(client.call("p.add_rank", {"x": x})), [x + 1, x + 2])
    steps = [("p.add_rank", {"out": "y"}), ("p.add_rank", {}), ("collect", {"names": ["x", "y"]})]
    got = run(client, *steps, x=x)
    assert np.array_equal(got["x"], x) and np.array_equal(got["y"], x + 1)


def test_a_retry_gets_x_as_it_was_sent(up, tmp_path):
    with meshcast.Client(up(actors_mesh("w=2"), env=ENV).endpoint) as client:
        x = normal(1 << 20)
        client.call("p.same", {"value": x})
        args = {"x": x, "mark": str(tmp_path / "mark")}
        [y] = client.call("p.write_and_die_once", args, select="?", retries=1)
        assert np.array_equal(y, x + 1) and client.status()["counters"]["workers_lost"] == 1


# ---- Built-in ops ----


def test_a_layer_uses_resident_weights_and_a_collective(client):
    x, w = normal(3, 8), normal(5, 8, seed=1)
    client.call("tensor.put", {"x": w, "out": "w"}, split={"x": 1})
    for y in client.call("p.layer", {"x": x}, split={"x": 1}):
        assert np.allclose(y, x @ w.T, atol=1e-5)


def test_init_stores_a_tensor_that_writes_do_not_reach(client):
    assert client.call("tensor.get", {"x": "at_start"}, **ONE).tolist() == [3] * 4


def test_a_failure_of_ctx_run_keeps_its_code_and_shows_the_line(client):
    with pytest.raises(meshcast.Error, match="not_found.*tensor.get: .*'absent'") as caught:
        client.call("p.run", {"op": "get", "args": {"x": "absent"}})
    assert "ctx.run(op, **args)" in caught.value.detail
    with pytest.raises(meshcast.Error, match="unknown_op.*only ops of the tensor actor"):
        client.call("p.run", {"op": "p.same", "args": {}})


def test_ctx_run_holds_no_memory_once_it_has_returned(up):
    with meshcast.Client(up(actors_mesh("w=1", memory_bytes="1MiB"), env=ENV).endpoint) as client:
        y = client.call("p.chain", {"x": np.zeros(1 << 15, np.float32), "steps": 100}, **ONE)
        assert (y == 100).all()


def test_a_context_refuses_other_threads_and_later_calls(client):
    aborted, refusal = client.call("p.misuse_context", **ONE)
    assert aborted is False and "own thread" in refusal
    with pytest.raises(meshcast.Error, match="RuntimeError: the call of this ctx has ended"):
        client.call("p.use_old_context", **ONE)


def test_python_ops_are_steps_beside_built_in_ones(client):
    x = normal(2, 3)
    y = run(client, ("relu", {}), ("p.add_rank", {}), ("mul", {"y": 2}), x=x)
    assert np.array_equal(y, (np.maximum(x, 0) + 1) * 2)
    assert run(client, ("p.shout", {}), x="text") == "TEXT"
    assert run(client, ("p.same", {"value": "x"}), ("p.shout", {}), x="not this") == "X"
    assert run(client, ("p.same", {"value": {"input": "v"}}), v=[1]) == [1]
    steps = [
        ("p.add_rank", {"out": "y"}),
        ("relu", {"x": "x"}),
        ("p.run", {"op": "get", "args": {"x": "y"}}),
    ]
    assert np.array_equal(run(client, *steps, x=x), x + 1)
    assert run(client, ("p.doubled", {}), ("relu", {}), x=np.float32([-1, 1])).tolist() == [0, 2]


def test_out_keeps_a_result(client):
    shown = client.call("p.add_rank", {"x": np.float32([1]), "out": "mine"}, **ONE)
    assert shown == {"dtype": "float32", "shape": [1]}
    assert client.call("tensor.get", {"x": "mine"}, **ONE).tolist() == [2]
    with pytest.raises(meshcast.Error, match="bad_argument.*with out, the result"):
        client.call("p.same", {"value": 1, "out": "mine"})


def test_a_rowwise_op_is_a_step_of_a_batched_program(client):
    rows = [normal(i + 1, 4, seed=i) for i in range(3)]
    keys = {**ONE, "timings": True}
    futures = [client.submit("worker.run", {"program": "sums", "x": x}, **keys) for x in rows]
    for x, future in zip(rows, futures, strict=True):
        y, times = future.result(PATIENCE_S)
        assert times.batch == 3 and np.allclose(y, 2 * np.maximum(x, 0).sum(1, keepdims=True))


def test_a_pipeline_mixes_python_and_built_in_steps(up, tmp_path):
    ends = [f"ipc://{tmp_path}/{name}" for name in ("in", "out")]
    config = actors_mesh("w=1") + (
        f"pipelines:\n  mixed:\n    from: {{bind: '{ends[0]}', socket: pull}}\n"
        "    steps: [{op: relu}, {op: p.add_rank}, {op: mul, args: {y: 2}}]\n"
        f"    to: {{bind: '{ends[1]}', socket: push}}\n"
    )
    up(config, env=ENV)
    with open_socket(zmq.PUSH) as source, open_socket(zmq.PULL) as sink:
        source.connect(ends[0])
        sink.connect(ends[1])
        source.send(msgpack.packb({"x": tensor(np.float32([-1, 2]))}))
        assert sink.recv_multipart()[1] == np.float32([2, 6]).tobytes()


# ---- Batches ----


def batch_of(client, *requests):
    return [
        client.submit("p.lengths", args, meta={"n": n}, timings=True, **ONE)
        for n, args in enumerate(requests)
    ]


def test_a_batch_answers_each_request(client):
    futures = batch_of(client, {"text": "ab"}, {"text": 5}, {}, {"text": "c", "extra": 10})
    first, last = futures[0].result(PATIENCE_S), futures[3].result(PATIENCE_S)
    assert (first.result, last.result) == ([2, {"n": 0}], [11, {"n": 3}])
    assert first.timings.batch == 4
    raised, refused = futures[1].exception(), futures[2].exception()
    assert raised.message.startswith("TypeError") and "in length" in raised.detail
    assert refused.code == "bad_argument" and refused.detail is None


@pytest.mark.parametrize(
    ("text", "failures", "cause"),
    [("all", 4, "the whole batch"), ("short", 4, "gave 0 for 4"), ("set", 1, "type set")],
)
def test_what_fails_a_whole_batch(client, text, failures, cause):
    futures = batch_of(client, *({"text": each} for each in [text, "a", "b", "c"]))
    errors = [error for future in futures if (error := future.exception(PATIENCE_S))]
    assert len(errors) == failures and all(cause in error.message for error in errors)


def test_a_lone_request_is_a_batch_of_one(client):
    assert client.call("p.doubled", {"x": np.arange(3)}, **ONE).tolist() == [0, 2, 4]
    assert client.describe()["p"]["doubled"]["batch"] == {"max": 8, "wait_ms": 0}


def yields():
    yield


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (abs, {"batch": 0}, "batch must be an integer from 1 to 1024"),
        (abs, {"batch": True}, "batch must be an integer"),
        (abs, {"batch": 2, "wait_ms": -1}, "wait_ms must be"),
        (abs, {"wait_ms": 5}, "needs batch"),
        (yields, {"batch": 2}, "a generator cannot"),
        (abs, {"rowwise": True}, "needs an argument x"),
    ],
)
def test_options_that_make_no_sense_are_refused(function, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        meshcast.Actor("a").op(**options)(function if function is yields else lambda: 1)


def test_a_cell_that_runs_again_replaces_its_op():
    notebook = {"__name__": "__main__", "actor": meshcast.Actor("a")}
    for value, cell in (1, "first"), (2, "first"), (3, "edited"):
        exec(compile(f"@actor.op\ndef f(): return {value}", cell, "exec"), notebook)
        assert notebook["actor"]._ops["f"].function() == value
    with pytest.raises(ValueError, match="already has an op"):
        exec(compile("@actor.op\ndef g(): pass\n" * 2, "twice", "exec"), notebook)


# ---- Generators ----


def test_a_generator_gives_partial_results(client):
    parts = list(client.stream("p.count", {"to": 3, "last": "end"}, select="w=0"))
    assert [part.partial for part in parts] == [True, True, True, False]
    assert [part.result[0] for part in parts] == [0, 1, 2, "e"]
    got = client.call("p.count", {"to": 3, "size": 1 << 16}, **ONE)
    assert [set(each) for each in got] == [{0}, {1}, {2}]
    assert client.call("p.count", {"to": 0}, **ONE) == []
    assert len(run(client, ("relu", {}), ("p.count", {"to": 2}), x=normal(1))) == 2
    with pytest.raises(meshcast.Error, match="can only be the last step"):
        run(client, ("p.count", {"to": 2}), ("relu", {}))
    with pytest.raises(meshcast.Error, match="ValueError: at the end") as caught:
        client.call("p.count", {"to": 2, "fail": True})
    assert "in count" in caught.value.detail


def test_a_slow_reader_slows_a_generator_and_a_cancel_closes_it(broker, client):
    before, pid = client.call("p.state", **ONE), client.call("worker.whoami", **ONE)["pid"]
    reader = broker.client(rcvhwm=1)
    reader.send("p.count", {"to": 10**9, "size": 1 << 13}, select="w=0", mode="stream", id=1)
    assert reader.receive()["partial"]
    eventually(lambda: process_state(pid) == "S")  # it waits for the reader
    reader.send("broker.cancel", {"id": 1})
    after = client.call("p.state", **ONE)
    assert after["closed"] == before["closed"] + 1
    assert after["yielded"] - before["yielded"] < 4096  # of 64 KiB each
    reader.socket.close()


# ---- Debugging ----


@pytest.mark.parametrize(
    "kind", ["ValueError", "CancelledError", "GeneratorExit", "BaseException", "Unprintable"]
)
def test_an_exception_fails_the_call_with_its_traceback(client, kind):
    for call in (
        lambda: client.call("p.throw", {"kind": kind}, **ONE),
        lambda: run(client, ("p.throw", {"kind": kind})),
    ):
        with pytest.raises(meshcast.Error, match=f"failed.*{kind}") as caught:
            call()
        lines = caught.value.detail.splitlines()
        assert lines[0].startswith("Traceback") and lines[1].endswith("in throw")
        assert "in inner" in caught.value.detail and kind in lines[-1]
    assert client.status()["counters"]["workers_lost"] == 0


def test_forked_children_get_default_signals_and_can_exit(client):
    for _ in range(5):
        assert client.call("p.terminate_child", **ONE) == -signal.SIGTERM
    assert client.call("p.fork_and_exit", **ONE) == 7


def test_prints_have_their_rank_and_a_crash_shows_the_stack(up):
    broker = up(actors_mesh("w=2"), env=ENV | {"ASAN_OPTIONS": "handle_segv=0"})
    broker.client().fails("worker_lost", "", "p.print_and_crash", select="w=1")
    log = broker.await_log("in print_and_crash")
    lines = [line for line in log.splitlines() if "meshcast: " not in line]
    assert [f"worker main/1: {text}" for text in ("one", "two 2", "three")] == lines[:3]
    assert "Segmentation fault" in lines[3]


def test_so_does_a_crash_before_serve(up):
    command = [sys.executable, "-c", "import ctypes; print('loading'); ctypes.string_at(0)"]
    broker = up(mesh("w=1", command=json.dumps(command)), wait=False)
    eventually(lambda: "loading\n" in broker.log() and "in string_at" in broker.log())
    broker.process.terminate()
    broker.exit_status = broker.process.wait(PATIENCE_S)


@pytest.fixture
def joined(up, tmp_path):
    """Gives a client, and an external worker whose output is a pipe."""
    link = f"ipc://{tmp_path}/link"

    @contextmanager
    def start(command):
        env = {**os.environ, **ENV, "MESHCAST_WORKER_CONNECT": link, "MESHCAST_WORKER_RANK": "0"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, env=env, text=True, **pipes) as worker:
            try:
                broker = up(f"workers_listen: {link}\n" + mesh("w=1", launch="external"))
                with meshcast.Client(broker.endpoint) as client:
                    yield client, worker
            finally:
                worker.kill()

    return start


@pytest.mark.parametrize("signals", [1, 2])
def test_sigterm_lets_the_call_finish_unless_it_comes_twice(joined, tmp_path, signals):
    started, go_on = tmp_path / "started", tmp_path / "go_on"
    with joined([*COMMAND, "p"]) as (client, worker):
        running = client.submit("p.finish", {"started": str(started), "go_on": str(go_on)})
        queued = client.submit("worker.echo")
        eventually(started.exists)
        worker.terminate()
        # Two signals that come before the first is handled count as one.
        assert worker.stdout.readline() == "worker 0: SIGTERM was handled\n"
        if signals == 1:
            go_on.touch()
            assert list(running.result(PATIENCE_S)) == ["finished"]
        else:
            worker.terminate()
            assert running.exception(PATIENCE_S).code == "worker_lost"
        assert queued.exception(PATIENCE_S).code == "worker_lost"
        assert worker.stdout.read().endswith("served\nat exit\n")
        assert worker.wait(PATIENCE_S) == 0


def test_a_launched_worker_may_clean_up_after_sigterm(up, tmp_path):
    with meshcast.Client(up(actors_mesh("w=1"), env=ENV).endpoint) as client:
        os.kill(client.call("p.at_exit", {"path": str(tmp_path / "done")}, **ONE), signal.SIGTERM)
        eventually((tmp_path / "done").exists)
        eventually(lambda: not client.submit("worker.echo").exception(PATIENCE_S))


def test_a_context_can_be_copied_and_stdout_has_a_mode(client):
    assert client.call("p.like_any_program", **ONE) == [0, False, "w"]


def test_an_idle_worker_runs_signal_handlers(joined):
    with joined([*COMMAND, "p"]) as (client, worker):
        worker.send_signal(signal.SIGWINCH)
        assert worker.stdout.readline() == "worker 0: signalled\n"
        assert client.call("p.state")[0]["signals"] == 1
        worker.send_signal(signal.SIGINT)
        assert worker.stdout.read().endswith("KeyboardInterrupt\nat exit\n")


@pytest.mark.parametrize(("kind", "status"), [("SystemExit", 1), ("KeyboardInterrupt", -2)])
def test_what_ends_a_worker(joined, kind, status):
    with joined([*COMMAND, "p"]) as (client, worker):
        with pytest.raises(meshcast.Error, match="worker_lost"):
            client.call("p.throw", {"kind": kind})
        assert worker.wait(PATIENCE_S) == status and "at exit" in worker.stdout.read()


ON_A_THREAD = """
import meshcast, sys, threading, time
actor = meshcast.Actor("a")
actor.op(name="thread")(lambda: threading.current_thread().name)
actor.op(name="nap")(lambda: print("napping", flush=True) or time.sleep(600))
threading.Thread(target=meshcast.serve, args=[actor], name="mine", daemon=True).start()
sys.stdin.readline()
"""


@pytest.mark.parametrize("is_busy", [False, True])
def test_a_daemon_thread_serves_and_lets_the_program_exit(joined, is_busy):
    with joined([sys.executable, "-c", ON_A_THREAD]) as (client, worker):
        assert client.call("a.thread")[0] == "mine"
        if is_busy:
            client.submit("a.nap")
            assert worker.stdout.readline() == "napping\n"
        assert worker.communicate("\n", PATIENCE_S)[0] == "" and worker.returncode == 0


def test_without_the_extension_serve_says_what_is_missing():
    script = "import meshcast; meshcast.serve(connect='ipc://none', rank=0)"
    env = {**os.environ, "PYTHONPATH": os.fspath(ROOT / "clients" / "python")}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert "ImportError: serving actors needs the C extension meshcast._runtime" in done.stderr
