"""Pipelines between plain ZeroMQ sockets."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import msgpack
import numpy as np
import pytest
from harness import (
    PATIENCE_S,
    PROGRAM,
    Broker,
    array,
    eventually,
    mesh,
    normal,
    stop_process,
    tensor,
)
from streams import Streams, message, port, unpack

DOUBLE = {"op": "mul", "select": "?", "args": {"y": 2}}
DELAYED = {"op": "to_float8_delayed", "select": "gpu=0", "args": {"state": "h", "history": 600}}
MIB = 1 << 20


def config(meshes=None, **keys):
    keys = {
        "from": keys.pop("source", port("pull")),
        "steps": [DOUBLE],
        "to": [port("push")],
        "errors": port("push"),
    } | keys
    return f"{meshes or mesh('gpu=4')}pipelines:\n  p: {json.dumps(keys)}\n"


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:
        yield lambda **keys: stack.enter_context(Streams(tmp_path, config(**keys)))


X = normal(3, 4)
NUMPY = {b"nd": True, b"type": "<f4", b"kind": b"", b"shape": [3, 4]}


def frames_of(form, x, meta):
    return {
        "meshcast": [msgpack.packb({"x": tensor(x) | {"data": 1}, "meta": meta}), x.tobytes()],
        "pyzmq": [
            json.dumps(
                meta | {"dtype": "float32", "shape": [3, 4]},
                separators=(",", ":"),
                ensure_ascii=False,
            ).encode(),
            x.tobytes(),
        ],
        "msgpack-numpy": [msgpack.packb(NUMPY | {b"data": x.tobytes()})],
        "raw": [x.tobytes()],
    }[form]


FORMATS = ["meshcast", "pyzmq", "msgpack-numpy", "raw"]


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_in_and_out_with_topic_and_meta(start, form):
    source = port(
        "pull", format=form, **({"dtype": "float32", "shape": [-1, 4]} if form == "raw" else {})
    )
    streams = start(source=source, to=[port("push", format=name) for name in FORMATS])
    producer, consumers = streams.producer(), [streams.consumer(i) for i in range(4)]
    meta = {"train": 7, "tags": ["é", None, 1.5]} if form in FORMATS[:2] else {}
    for topic in ([], [b"camera"]):
        producer.send_multipart(topic + frames_of(form, X, meta))
        for name, consumer in zip(FORMATS, consumers, strict=True):
            assert consumer.recv_multipart() == topic + frames_of(name, 2 * X, meta)


def test_a_pipeline_can_connect_and_set_its_own_topic(start, tmp_path):
    ends = [{"socket": kind, "connect": f"ipc://{kind}"} for kind in ("pull", "push")]
    streams = start(
        source=ends[0], steps=[], to=[ends[1] | {"topic": "new"}, port("push", topic="")]
    )
    producer = streams.attach("push", f"ipc://{tmp_path}/pull", binds=True)
    consumer = streams.attach("pull", f"ipc://{tmp_path}/push", binds=True)
    producer.send_multipart([b"old", message(X)])
    assert consumer.recv_multipart() == [b"new", *frames_of("meshcast", X, {})]
    assert streams.consumer(1).recv_multipart() == frames_of("meshcast", X, {})


@pytest.mark.parametrize("tail", ["short", "pad", "error"])
def test_raw_blocks_cross_message_borders(start, tail):
    source = port("pull", format="raw", dtype="int16", block=100, tail=tail)
    streams = start(source=source, steps=[], to=port("push", format="raw"))
    producer, consumer, errors = streams.producer(), streams.consumer(), streams.errors()
    items = np.arange(12_345, dtype=np.int16)
    for piece in np.split(items, np.sort(np.random.default_rng(0).integers(0, len(items), 150))):
        producer.send(piece.tobytes())
        producer.send_multipart([b"other", piece[:0].tobytes()])
    producer.send(b"\xf0\x5f\x01")
    for block in items[:12_300].reshape(-1, 100):
        assert consumer.recv() == block.tobytes()
    head, sent = errors.recv_multipart()
    assert (
        "multiple of 2 bytes of int16, and the frame has 3; it starts like GNU Radio's tags"
        in unpack([head])["error"]["message"]
    )
    streams.process.terminate()
    rest = items[12_300:].tobytes()
    if tail == "error":
        head, sent = errors.recv_multipart()
        assert sent == rest and "45 items into a block of 100" in unpack([head])["error"]["message"]
    else:
        assert consumer.recv() == (rest if tail == "short" else rest.ljust(200, b"\0"))


def test_each_topic_is_its_own_raw_stream(start):
    streams = start(
        source=port("pull", format="raw", dtype="uint8", block=4),
        steps=[],
        to=port("push", format="raw"),
    )
    producer, consumer = streams.producer(), streams.consumer()
    for frames in ([b"a", b"12"], [b"b", b"xyz"], [b"a", b"34"], [b"b", b"w"]):
        producer.send_multipart(frames)
    assert [consumer.recv_multipart() for _ in range(2)] == [[b"a", b"1234"], [b"b", b"xyzw"]]


def test_a_bad_message_goes_to_errors_with_its_bytes(start):
    streams = start(to=port("push", format="pyzmq"))
    deep = {"a": 1}
    for _ in range(30):
        deep = {"a": deep}
    bad = [
        ([b"\xc1"], "not msgpack", {}),
        ([msgpack.packb({"y": 1})], "without x", {}),
        (
            [msgpack.packb({"x": tensor(X) | {"data": 1}, "meta": {"n": 1}}), b"short"],
            "needs 48 bytes",
            {"n": 1},
        ),
        ([message(X.astype(np.complex64), n=2)], "step 1: complex64", {"n": 2}),
        ([message(X, n=b"\xff")], "JSON cannot hold bytes", {"n": b"\xff"}),
        ([msgpack.packb({"x": deep})], "nest more than 32", {}),
    ]
    producer, consumer = streams.producer(), streams.consumer()
    for frames, _, _ in bad:
        producer.send_multipart([b"topic", *frames])
        producer.send(message(X))
        assert consumer.recv_multipart()[1] == (2 * X).tobytes()
    errors = streams.errors()  # late, and still in time
    for frames, cause, meta in bad:
        topic, head, *sent = errors.recv_multipart()
        assert (topic, sent, unpack([head])["meta"]) == (b"topic", frames, meta)
        assert cause in unpack([head])["error"]["message"]
    streams.wait_for(out=6, errors=6, pending=0)
    shown = subprocess.check_output([PROGRAM, "status", "--connect", streams.endpoint], text=True)
    assert re.search(r"in +out +errors +dropped.*\np +running +12 +6 +6 +0 ", shown)


def test_a_format_never_loses_scales(start):
    steps = [
        {
            "actor": "worker",
            "op": "run",
            "select": "?",
            "args": {"steps": [{"op": "to_float8_dynamic"}]},
        }
    ]
    streams = start(steps=steps, to=[port("push"), port("push", format="raw")])
    streams.producer().send(message(X))
    assert (
        "would lose the result's scales"
        in unpack(streams.errors().recv_multipart())["error"]["message"]
    )
    assert [output["sent"] for output in streams.status()["to"]] == [0, 0]


def test_an_unread_errors_socket_never_stalls(start):
    streams = start(buffer_bytes="1MiB")
    producer = streams.producer()
    for _ in range(3000):
        producer.send(b"\xc1" * 1000)
    producer.send(message(X))
    assert array(unpack(streams.consumer().recv_multipart())["x"]).shape == X.shape
    status = streams.wait_for(errors=3000)
    assert status["errors_to"]["dropped"] > 2800 and status["bytes"] < MIB


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def test_100_000_messages_pass_a_stalling_consumer_in_order(start):
    count, width = 100_000, 512  # 200 MB, through a buffer of 8
    streams = start(
        source=port("pull", format="raw", dtype="float32"),
        to=port("push", format="raw"),
        buffer_bytes="8MiB",
    )
    before = peak_mib(streams.process.pid)
    producer, consumer = streams.producer(sndtimeo=PATIENCE_S * 1000), streams.consumer()

    def produce():
        for i in range(count):
            producer.send(np.full(width, i, np.float32).tobytes())

    def has_stalled(seen=[-1] * 20):  # noqa: B006
        seen.append(streams.status()["in"])
        return seen[-1] == seen[-20]

    thread = threading.Thread(target=produce)
    thread.start()
    for i in range(count):
        if i in (0, 50_000):
            eventually(has_stalled)
            status = streams.status()
            assert status["in"] < i + 40_000 and status["bytes"] <= 8 * MIB
        assert consumer.recv() == np.full(width, 2 * i, np.float32).tobytes()
    thread.join()
    streams.wait_for(out=count, errors=0, dropped=0, pending=0)
    assert all(worker["completed"] for worker in streams.control.workers())
    if b"__asan_init" not in PROGRAM.read_bytes():  # which keeps freed memory
        assert peak_mib(streams.process.pid) - before < 12


def test_drops_are_counted_and_spare_the_other_output(start):
    streams = start(to=[port("push"), port("pub", when_full="drop")], buffer_bytes="8MiB")
    producer, writer = streams.producer(), streams.consumer()

    def send(x=X):
        producer.send(message(x))
        writer.recv_multipart()

    send()
    assert streams.wait_for(pending=0)["to"][1] | {"endpoint": None} == {
        "endpoint": None,
        "sent": 0,
        "dropped": 1,
    }
    viewer = streams.subscriber(1, send, rcvhwm=1, rcvbuf=4096)
    before = streams.status()["to"][1]
    for _ in range(200):
        send(np.zeros(50_000, np.float32))
    status = streams.wait_for(pending=0)
    sent, dropped = (status["to"][1][key] - before[key] for key in ("sent", "dropped"))
    assert sent + dropped == 200 and dropped > 0 and status["dropped"] == status["to"][1]["dropped"]
    for _ in range(sent):
        assert unpack(viewer.recv_multipart())["x"]["shape"] == [50_000]

    def marker_was_sent():
        send(np.zeros(7, np.float32))
        return streams.wait_for(pending=0)["to"][1]["sent"] > status["to"][1]["sent"]

    eventually(marker_was_sent)  # any message that was counted as dropped would come before it
    assert unpack(viewer.recv_multipart())["x"]["shape"] == [7]


def test_sub_filters_topics_and_counts_what_was_missed(start):
    streams = start(source=port("sub", subscribe="cam", sequence="n"))
    producer, consumer = streams.producer("pub"), streams.consumer()
    for topic, n in [
        (b"cam1", 5),
        (b"mic", 6),
        (b"cam2", 90),
        (b"cam1", 6),
        (b"cam1", 10),
        (b"cam1", 0),
    ]:
        producer.send_multipart([topic, message(X, n=n)])
    assert [unpack(consumer.recv_multipart()[1:])["meta"]["n"] for _ in range(5)] == [
        5,
        90,
        6,
        10,
        0,
    ]
    assert streams.status()["missed"] == 3


def test_a_stateful_step_sees_the_input_order(start):
    streams = start(steps=[DOUBLE, DELAYED])
    producer, consumer = streams.producer(), streams.consumer()
    for i in range(500):
        producer.send(message(np.full(1 + i % 7 * 9000, i + 1, np.float32)))
    for _ in range(500):
        consumer.recv_multipart()
    (history,) = streams.control.call("tensor.get", {"x": "h"}, select="gpu=0")
    assert array(history)[:500].tolist() == [2 * i for i in range(500, 0, -1)]


def kill(streams, rank):
    before = streams.control.workers()[rank]
    os.kill(before["pid"], signal.SIGKILL)
    eventually(lambda: streams.control.workers()[rank]["restarts"] > before["restarts"])


@pytest.mark.parametrize("on_restart", ["stop", "continue"])
@pytest.mark.parametrize("in_run", [False, True])
def test_a_restart_under_a_stateful_step(start, on_restart, in_run):
    inner = {"op": DELAYED["op"], "args": DELAYED["args"]}
    step = (
        {"actor": "worker", "op": "run", "select": "gpu=0", "args": {"steps": [inner]}}
        if in_run
        else DELAYED
    )
    streams = start(steps=[step], on_restart=on_restart)
    producer, consumer = streams.producer(), streams.consumer()
    for rank in (2, 1, 0):
        producer.send(message(X))
        consumer.recv_multipart()
        kill(streams, rank)
    producer.send(message(X, n=1))
    if on_restart == "continue":
        assert unpack(consumer.recv_multipart())["meta"] == {"n": 1}
    else:
        assert streams.errors().recv_multipart()[1] == message(X, n=1)
        assert "state is gone" in streams.wait_for(state="stopped")["cause"]


def test_retries_carry_a_stream_over_killed_workers(start):
    streams = start(steps=[DOUBLE | {"retries": 5}], meshes=mesh("gpu=2"))
    producer, consumer = streams.producer(), streams.consumer()
    for first in (0, 50):
        pids = [worker["pid"] for worker in streams.control.workers()]
        for pid in pids:
            stop_process(pid)
        for i in range(first, first + 50):
            producer.send(message(np.float32(i)))
        eventually(lambda: any(worker["running"] for worker in streams.control.workers()))
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        assert [array(unpack(consumer.recv_multipart())["x"]) for _ in range(50)] == [
            2 * i for i in range(first, first + 50)
        ]
        streams.control.wait_until_up()
    streams.wait_for(out=100, errors=0)


def test_a_slow_step_still_uses_every_worker(start):
    streams = start()
    producer, consumer = streams.producer(), streams.consumer()
    producer.send(message(X))
    consumer.recv_multipart()
    streams.control.send("worker.sleep", {"ms": 3_600_000}, id="slow", timeout_ms=10**9)
    eventually(lambda: all(worker["running"] for worker in streams.control.workers()))
    for _ in range(8):
        producer.send(message(X))
    streams.wait_for(pending=8)
    waiting = streams.control.call("broker.status")["meshes"]["main"]["waiting"]
    streams.control.send("broker.cancel", {"id": "slow"})
    assert [streams.control.receive()["ok"] for _ in range(2)] == [False, True]
    assert waiting == 4  # one for each worker


def test_stopping_drains_even_past_a_late_consumer(start):
    streams = start(buffer_bytes="64KiB")
    producer, endpoint = streams.producer(), streams.status()["to"][0]["endpoint"]
    for i in range(300):
        producer.send(message(X, n=i))
    eventually(lambda: streams.status()["in"])
    streams.process.terminate()
    assert streams.wait_for(state="draining")["in"] < 300
    consumer = streams.attach("pull", endpoint)
    assert [unpack(consumer.recv_multipart())["meta"]["n"] for _ in range(300)] == [*range(300)]
    assert streams.process.wait(PATIENCE_S) == 0 and "300 in, 300 out" in streams.log()


def test_a_pause_of_the_broker_is_not_a_quiet_input(start):
    streams = start(source=port("pull", read_ahead=1), steps=[], buffer_bytes="64KiB")
    producer, endpoint = streams.producer(), streams.status()["to"][0]["endpoint"]
    for i in range(300):
        producer.send(message(normal(1000), n=i))
    eventually(lambda: streams.status()["in"])
    streams.process.terminate()
    streams.wait_for(state="draining")
    consumer = streams.attach("pull", endpoint)
    for i in range(300):
        assert unpack(consumer.recv_multipart())["meta"]["n"] == i
        if i in (0, 30, 60):
            stop_process(streams.process.pid)
            time.sleep(0.12)
            streams.process.send_signal(signal.SIGCONT)
    assert streams.process.wait(PATIENCE_S) == 0


def test_a_drain_gives_up_on_an_absent_consumer_and_says_so(start):
    streams = start(meshes="limits: {timeout_ms: 500}\n" + mesh("gpu=1"))
    streams.producer().send(message(X))
    streams.wait_for(pending=1)
    streams.process.terminate()
    assert streams.process.wait(PATIENCE_S) == 0 and "1 abandoned" in streams.log()


def test_a_broker_that_was_never_ready_stops_at_once(tmp_path):
    meshes = "workers_listen: tcp://127.0.0.1:*\nlimits: {timeout_ms: 3600000}\n"
    with Broker(tmp_path, config(meshes + mesh("gpu=1", launch="external")), wait=False) as broker:
        broker.await_log("workers join at")


def test_a_drain_reports_what_a_lost_worker_leaves(start):
    streams = start(meshes="limits: {timeout_ms: 3600000}\n" + mesh("gpu=1"))
    producer, errors = streams.producer(), streams.errors()
    pid = streams.control.workers()[0]["pid"]
    stop_process(pid)
    for i in range(5):
        producer.send(message(X, n=i))
    streams.wait_for(pending=5)
    streams.process.terminate()
    streams.wait_for(state="draining")
    os.kill(pid, signal.SIGKILL)
    codes = [unpack(errors.recv_multipart())["error"]["code"] for _ in range(5)]
    assert codes == ["worker_lost"] + ["unavailable"] * 4


def test_a_drain_counts_the_errors_that_nobody_took(start):
    streams = start()
    streams.producer().send(b"\xc1")
    streams.wait_for(errors=1)
    streams.process.terminate()
    assert streams.process.wait(PATIENCE_S) == 0
    assert "1 failed messages were not taken" in streams.log()


def test_refused_messages_after_a_large_result_do_not_each_wait_for_the_clock(start):
    steps = [{"op": "relu", "split": {"x": 0}, "join": 0}]
    streams = start(steps=steps, buffer_bytes="4MiB", errors=port("pub"))
    producer, consumer = streams.producer(), streams.consumer()
    producer.send(message(np.zeros(800_000, np.int8)))
    for _ in range(500):
        producer.send(message(X))  # three rows, for four workers
    producer.send(message(X.T))
    shapes = [unpack(consumer.recv_multipart())["x"]["shape"] for _ in range(2)]
    assert shapes == [[800_000], [4, 3]]


def test_a_frame_counts_for_each_tensor_that_names_it(start):
    streams = start(meshes="limits: {message_bytes: 1MiB}\n" + mesh("gpu=1"))
    x = {"dtype": "uint8", "shape": [100_000], "data": 1}
    frames = [msgpack.packb({"x": x, "meta": {"all": [x] * 500}}), bytes(100_000)]
    streams.producer().send_multipart(frames)
    head, *sent = streams.errors().recv_multipart()
    assert sent == frames and len(head) < 1000 and unpack([head])["error"]["code"] == "too_large"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"source": {"socket": "pull"}}, "exactly one of bind and connect"),
        ({"source": port("push")}, "pull, sub"),
        ({"source": port("pull", bind="tcp://0.0.0.0:5580")}, "insecure: true"),
        ({"source": port("pull", bind="tcp://127.0.0.1:5570")}, "used twice"),
        ({"source": port("pull", format="raw")}, "needs the dtype"),
        ({"source": port("pull", dtype="int8")}, "dtype needs format: raw"),
        ({"source": port("pull", subscribe="a")}, "subscribe needs socket: sub"),
        (
            {"source": port("pull", format="raw", dtype="int8", shape=[-1, 8], block=12)},
            "a multiple of 8",
        ),
        ({"steps": [{"op": "relu"}]}, "must give one result"),
        ({"steps": [DOUBLE | {"op": "nope"}]}, "unknown op"),
        ({"steps": [DOUBLE | {"args": {"z": 1}}]}, "unknown argument 'z'"),
        ({"steps": [DOUBLE | {"args": {"x": "a"}}]}, "takes no x"),
        ({"steps": [DOUBLE | {"mesh": "other"}]}, "no mesh 'other'"),
        ({"steps": [DOUBLE | {"select": "gpu=9"}]}, "outside 0..3"),
        ({"steps": [DOUBLE | {"select": "gpu=0", "retries": 1}]}, "retries needs"),
        ({"steps": [DELAYED | {"select": "?"}]}, "stateful"),
        ({"steps": [DELAYED], "to": port("push", format="raw")}, "only format meshcast"),
        ({"to": port("pub", when_ful="drop")}, "unknown key 'when_ful'"),
    ],
)
def test_check_refuses_a_bad_pipeline(tmp_path, keys, cause):
    (tmp_path / "c.yaml").write_text(config(**keys))
    done = subprocess.run(
        [PROGRAM, "check", "c.yaml"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 2 and "c.yaml:6: " in done.stderr and cause in done.stderr
