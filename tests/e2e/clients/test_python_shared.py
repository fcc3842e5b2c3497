"""Shared memory between the Python client, a broker and its workers."""

import asyncio
import concurrent.futures
import os
import resource
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq
from harness import PATIENCE_S, Broker, eventually, mesh, normal, stop_process, tensor
from python_mesh import ENV, base_of, kill

import meshcast
from meshcast import _blocks, _channel

WORDS = _blocks.SMALLEST // 4
ONE = {"select": "gpu=0", "mode": "first"}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("mesh"), mesh("gpu=2")) as running:
        yield running
        assert "shared memory" not in running.log()


@pytest.fixture
def client(broker):
    with joined(broker) as connected:
        yield connected


@contextmanager
def joined(broker):
    with meshcast.Client(broker.endpoint) as client:
        check_echo(client)
        yield client


def filled(value):
    return np.full(WORDS, value, np.float32)


def echo(client, x):
    return client.call("worker.echo", {"x": x}, **ONE)["x"]


def check_echo(client):
    """Says whether the result came as a frame."""
    x = normal(WORDS)
    got = echo(client, x)
    assert np.array_equal(got, x)
    return isinstance(base_of(got), zmq.Frame)


def mapped(pid="self"):
    """The inodes of the blocks that a process has mapped."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {line.split()[4] for line in lines if "memfd:meshcast" in line}


def descriptors(pid="self"):
    targets = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(os.readlink(path))
    return targets


def holds_blocks(pid="self"):
    return bool(mapped(pid)) or any("memfd:meshcast" in target for target in descriptors(pid))


def worker_pids(client):
    return [worker["pid"] for worker in client.status()["meshes"]["main"]["workers"]]


def program(broker, code):
    head = f"import os, numpy as np, meshcast\nclient = meshcast.Client({broker.endpoint!r})\n"
    command = [sys.executable, "-c", head + code]
    return subprocess.Popen(command, env={**os.environ, **ENV}, stdout=subprocess.PIPE, text=True)


@contextmanager
def frozen(pid):
    stop_process(pid)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_one_block_serves_client_broker_and_worker_again_and_again(broker, client):
    assert not any(check_echo(client) for _ in range(30))
    assert mapped() & mapped(broker.process.pid) & mapped(worker_pids(client)[0])
    assert len(mapped()) < 10
    client.close()
    assert not holds_blocks()


def test_a_large_result_also_starts_it(broker, client):
    client.call("tensor.put", {"x": filled(3), "out": "three"})
    with meshcast.Client(broker.endpoint) as reader:
        got = [reader.call("tensor.get", {"x": "three"}, **ONE) for _ in range(4)]
    assert isinstance(base_of(got[0]), zmq.Frame) and not isinstance(base_of(got[3]), zmq.Frame)
    assert (np.array(got) == 3).all()


def test_large_bytes_come_back_with_and_without_a_tensor(client):
    data = os.urandom(_blocks.SMALLEST)
    assert echo(client, data) == data
    assert echo(client, [data, filled(1)])[0] == data


def test_an_idle_client_gives_its_blocks_back(broker, monkeypatch):
    monkeypatch.setattr(_blocks, "IDLE_S", 0.05)
    with joined(broker) as client:
        assert not check_echo(client)
        eventually(lambda: not holds_blocks())
        assert not check_echo(client)


def test_turned_off_nobody_has_a_block(up):
    broker = up("shared_memory: false\n" + mesh("gpu=1"))
    with joined(broker) as client:
        assert all(check_echo(client) for _ in range(3))
        assert not any(map(holds_blocks, ["self", broker.process.pid, *worker_pids(client)]))


@pytest.mark.parametrize("cause", ["platform", "user", "host"])
def test_frames_serve_where_nothing_can_be_shared(broker, monkeypatch, cause):
    def refuse(*_):
        raise ConnectionRefusedError

    uid = os.geteuid()
    changes = {
        "platform": (_blocks, "SUPPORTED", False),
        "user": (os, "geteuid", lambda: uid + 1),
        "host": (socket.socket, "connect", refuse),
    }
    monkeypatch.setattr(*changes[cause])
    with joined(broker) as client:
        assert all(check_echo(client) for _ in range(3)) and not holds_blocks()


def test_split_and_join(client):
    x = normal(8, WORDS + 1)
    for axis in 0, 1:
        got = client.call("tensor.relu", {"x": x}, split={"x": axis}, join=axis)
        assert np.array_equal(got, np.maximum(x, 0))


def test_results_are_each_writable_on_their_own(client):
    client.call("tensor.put", {"x": filled(1), "out": "one"})
    a, b = (result["x"] for result in client.call("worker.echo", {"x": filled(1)}))
    a += 1
    client.call("tensor.get", {"x": "one"}, **ONE)[:] = 5
    assert (a == 2).all() and (b == 1).all()
    assert (client.call("tensor.get", {"x": "one"}, **ONE) == 1).all()


def test_held_results_cost_no_descriptors_and_outlive_worker_and_broker(up, tmp_path):
    config = f"listen: ipc://{tmp_path}/s\n" + mesh("gpu=1")
    broker = up(config)
    with joined(broker) as client:
        before = len(descriptors())
        held = [client.call("tensor.relu", {"x": filled(i)}, **ONE) for i in range(300)]
        assert len(descriptors()) < before + 30
        (pid,) = worker_pids(client)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: worker_pids(client)[0] not in (pid, None, 0))
        broker.client().wait_until_up()
        assert not check_echo(client)
        future = client.submit("worker.sleep", {"ms": 600_000}, meta={"x": filled(-1)})
        client.status()
        kill(broker)
        assert isinstance(future.exception(PATIENCE_S), meshcast.NoBroker)
        broker = up(config)
        check_echo(client)
        assert not check_echo(client) and mapped() & mapped(broker.process.pid)
    assert all((result == i).all() for i, result in enumerate(held))


def test_an_array_may_change_after_submit_and_a_full_pool_gives_way_to_frames(client):
    x, futures, count = filled(0), [], _blocks.MOST_BLOCKS + 10
    with frozen(worker_pids(client)[0]):
        for i in range(count):
            x[:] = i
            futures.append(client.submit("tensor.relu", {"x": x}, **ONE))
        x[:] = -1
        assert _blocks.MOST_BLOCKS <= len(mapped()) <= _blocks.MOST_BLOCKS + 1  # and a worker's
    assert all((future.result(PATIENCE_S) == i).all() for i, future in enumerate(futures))


def test_a_full_channel_gives_way_to_frames(broker, client, monkeypatch):
    channel = client._connection.session.line.channel
    channel.side.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
    lend, sent = channel.lend, []
    monkeypatch.setattr(channel, "lend", lambda frames: sent.append(lend(frames)) or sent[-1])
    with frozen(broker.process.pid):
        call = client._prepare("worker.echo", {"x": [filled(i) for i in range(30)]}, ONE)
        client._connection.start(call)
        eventually(lambda: sent)
        assert 0 < sum(len(frame) == _channel.TICKET_BYTES for frame in sent[0]) < 30
    assert all((x == i).all() for i, x in enumerate(call.result(PATIENCE_S)["x"]))
    assert not check_echo(client)


def test_with_no_room_to_map_a_result_is_still_read(broker, monkeypatch):
    monkeypatch.setattr(_blocks, "MOST_BLOCKS", 0)
    with joined(broker) as client:
        assert not check_echo(client) and not holds_blocks()


def test_with_no_descriptor_left_a_call_says_so_and_the_next_works(client):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with frozen(worker_pids(client)[0]):
        future = client.submit("worker.echo", {"x": filled(1)}, **ONE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (8, limits[1]))  # enough for poll
    try:
        error = future.exception(PATIENCE_S)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert "ulimit -n" in error.message and not check_echo(client)


def test_threads_and_asyncio_share_the_pool(broker, client):
    def work(first):
        return all((echo(client, filled(i)) == i).all() for i in range(first, first + 20))

    async def main():
        async with meshcast.AsyncClient(broker.endpoint) as other:
            await other.call("worker.echo", {"x": filled(0)})
            calls = (other.call("tensor.relu", {"x": filled(i)}, **ONE) for i in range(40))
            return all((x == i).all() for i, x in enumerate(await asyncio.gather(*calls)))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        threads = pool.map(work, [100, 200, 300])
        assert asyncio.run(main()) and all(threads)


def test_the_child_of_a_fork_keeps_results_and_leaves_blocks_to_its_parent(broker):
    code = f"""
def echo(client, i):
    return client.call("worker.echo", {{"x": np.full({WORDS}, i)}}, mode="first")["x"]
def has_blocks():
    return "memfd:meshcast" in open("/proc/self/maps").read()
held = [echo(client, 7) for _ in range(3)]
client.status()
child = os.fork()
good = has_blocks() == bool(child)
if not child:
    client = meshcast.Client({broker.endpoint!r})
good &= all((echo(client, i + child) == i + child).all() for i in range(30))
good &= has_blocks() and bool((np.array(held) == 7).all())
if not child:
    os._exit(not good)
print(good, os.wait()[1])
"""
    with program(broker, code) as process:
        assert process.communicate(timeout=PATIENCE_S)[0] == "True 0\n"


def test_keep_replays_a_shared_tensor_after_its_client_has_exited(up):
    broker = up(mesh("gpu=1"))
    code = f"""
client.call("worker.echo", {{"x": np.zeros({WORDS})}})
client.call("tensor.put", {{"x": np.arange({WORDS}), "out": "w"}}, keep="w")
for _ in range(5):
    client.call("worker.echo", {{"x": np.ones({WORDS})}})
print("memfd:meshcast" in open("/proc/self/maps").read())
"""
    with program(broker, code) as process:
        assert process.communicate(timeout=PATIENCE_S)[0] == "True\n"
    with joined(broker) as client:
        (pid,) = worker_pids(client)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: worker_pids(client)[0] not in (pid, None, 0))
        broker.client().wait_until_up()
        assert np.array_equal(client.call("tensor.get", {"x": "w"}, **ONE), np.arange(WORDS))


@pytest.mark.skipif("MESHCAST_LONG" not in os.environ, reason="slow; set MESHCAST_LONG")
def test_a_killed_client_leaves_nothing_behind(up):
    broker = up(mesh("gpu=2"))
    pids = [broker.process.pid, *(worker["pid"] for worker in broker.client().workers())]
    before = [len(descriptors(pid)) for pid in pids]
    code = f"""
x = np.ones({WORDS}, "f4")
for _ in range(3):
    client.call("tensor.put", {{"x": x, "out": "big"}})
for i in range(100_000):
    client.submit("tensor.relu", {{"x": x}})
    if i == 20:
        print("busy", flush=True)
"""
    with program(broker, code) as process:
        try:
            assert process.stdout.readline() == "busy\n" and all(map(holds_blocks, pids))
        finally:
            process.kill()
    eventually(lambda: not any(map(holds_blocks, pids)))
    eventually(lambda: all(len(descriptors(p)) <= n for p, n in zip(pids, before, strict=True)))


def test_a_client_that_never_reads_cannot_make_the_broker_grow(up):
    broker = up("limits: {message_bytes: 2MiB, queue_bytes: 16MiB}\n" + mesh("gpu=1"))
    watcher, pid = broker.client(), broker.process.pid
    watcher.call("tensor.put", {"x": tensor(filled(1)), "out": "big"})
    before = len(descriptors(pid))
    deaf = broker.client(rcvhwm=1, rcvbuf=4096, sndhwm=0)
    channel = _channel.Channel(deaf.socket.send_multipart)
    channel.join([zmq.Frame(msgpack.packb(deaf.ask("broker.share")))])

    def flood():
        for _ in range(200):
            deaf.send("tensor.get", {"x": "big"}, frames=True)
        status = watcher.call("broker.status")
        assert status["queues"]["bytes"] < 20 << 20
        assert len(mapped(pid)) <= 256 and len(descriptors(pid)) < before + 270
        return status["counters"]["dropped_requests"]

    eventually(flood)
    assert channel.side.recv(1, socket.MSG_PEEK)  # it was lent blocks
    channel.close()
    deaf.socket.close()
    eventually(lambda: watcher.call("broker.status")["queues"]["bytes"] == 0)
