"""Connections that are slow, that stall, that drop, and that take over another's routing id."""

import os
import signal
import socket
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest
import zmq
from harness import PATIENCE_S, PROGRAM, Client, eventually, mesh, tensor
from secured import SECURITY, Keys, running, workers_endpoint
from throttle import Throttle, connect

MIB = 1 << 20
EXTERNAL = "workers_listen: tcp://127.0.0.1:*\nshared_memory: false\n"


def status(client, key):
    return client.call("broker.status")[key]


def outer_sum(rows, columns):
    """The arguments of a small `add` with a large result."""
    return {"x": tensor(np.ones((rows, 1), "f4")), "y": tensor(np.ones((1, columns), "f4"))}


class Link(Throttle):
    """Its connections can be cut."""

    def __init__(self, *args):
        self.ends = []
        super().__init__(*args)

    def serve(self, near):
        self.ends.append(near)
        super().serve(near)

    def cut(self):
        for end in self.ends[:]:
            self.ends.remove(end)
            end.shutdown(socket.SHUT_RDWR)


def join(stack, broker, endpoint, count, *flags):
    for rank in range(count):
        command = [PROGRAM, "worker", "--connect", endpoint, "--rank", str(rank), "--device", "cpu"]
        stack.enter_context(running(*command, *flags))
    broker.wait_until_ready()


# ---- Clients with a routing id of their own ----


def hang_up(client):
    """Closing a socket only starts to end its connection. Ending its own context waits for that."""
    assert client.socket.context is not zmq.Context.instance()
    client.socket.context.destroy()


@pytest.mark.parametrize("first_leaves", [True, False])
@pytest.mark.parametrize("listen", ["tcp://127.0.0.1:*", "ipc://socket"])
def test_a_successor_gets_only_its_own_replies(up, listen, first_leaves):
    broker = up(f"listen: {listen}\n" + mesh("w=2"))
    observer, first = broker.client(), broker.client(routing_id=b"camera")
    observer.send("worker.sleep", {"ms": 3_600_000}, select="w=0", id="hold")
    eventually(lambda: status(observer, "queues")["requests"] == 1)
    first.send("worker.echo", {"from": "first"}, select="w=0")
    eventually(lambda: status(observer, "queues")["requests"] == 2)
    if first_leaves:
        first.socket.close()
    second = broker.client(routing_id=b"camera")
    assert second.call("worker.echo", {"from": "second"}, select="w=1") == [{"from": "second"}]
    observer.send("broker.cancel", {"id": "hold"})
    observer.receive(), observer.receive()
    assert second.call("worker.echo", {"from": "again"}, select="w=0") == [{"from": "again"}]
    assert status(observer, "counters")["undelivered_replies"] == 1


def test_a_successor_that_has_not_spoken_gets_nothing(up):
    broker = up(mesh("w=1"))
    observer, first = broker.client(), broker.client(routing_id=b"camera", context=zmq.Context())
    observer.send("worker.sleep", {"ms": 3_600_000}, id="hold")
    eventually(lambda: status(observer, "queues")["requests"] == 1)
    first.send("worker.echo", {"from": "first"})
    eventually(lambda: status(observer, "queues")["requests"] == 2)
    hang_up(first)
    second = broker.client(routing_id=b"camera", immediate=1)
    assert second.socket.poll(PATIENCE_S * 1000, zmq.POLLOUT)  # it has connected
    observer.send("broker.cancel", {"id": "hold"})
    observer.receive(), observer.receive()
    eventually(lambda: status(observer, "queues")["requests"] == 0)
    assert second.call("worker.echo", {"from": "second"}) == [{"from": "second"}]


def test_a_client_that_left_while_the_broker_was_busy_is_not_taken_for_a_newcomer(up):
    """The newcomer could get its descriptor before its request is read."""
    broker = up("listen: ipc://socket\n" + mesh("w=1"))
    observer, busy = broker.client(), broker.client()
    observer.send("worker.sleep", {"ms": 3_600_000}, id="hold")
    eventually(lambda: status(observer, "queues")["requests"] == 1)
    first = broker.client(
        routing_id=b"camera", context=zmq.Context(), immediate=1, linger=PATIENCE_S * 1000
    )
    assert first.socket.poll(PATIENCE_S * 1000, zmq.POLLOUT)
    with ExitStack() as newcomers:
        for _ in range(3):
            busy.send("broker.route", {"slow to read": [None] * 4_000_000})
        busy.receive()
        first.send("worker.echo", {"from": "first"})
        hang_up(first)
        for _ in range(20):
            newcomers.enter_context(connect(broker.endpoint))
            time.sleep(0.001)
        eventually(lambda: status(observer, "queues")["requests"] == 2)
        second = broker.client(routing_id=b"camera", immediate=1)
        assert second.socket.poll(PATIENCE_S * 1000, zmq.POLLOUT)
        observer.send("broker.cancel", {"id": "hold"})
        observer.receive(), observer.receive()
        eventually(lambda: status(observer, "queues")["requests"] == 0)
        assert second.call("worker.echo", {"from": "second"}) == [{"from": "second"}]


# ---- Clients that read slowly, or not at all ----


def stall(broker, replies, **options):
    """A client that leaves about that many MiB unread."""
    client = broker.client(rcvhwm=1, rcvbuf=4096, **options)
    observer = broker.client()
    observer.send("worker.sleep", {"ms": 3_600_000}, id="hold", timeout_ms=PATIENCE_S * 1000)
    eventually(lambda: status(observer, "queues")["requests"] == 1)
    for _ in range(replies):  # all are admitted before the first reply is left unread
        client.send("tensor.add", outer_sum(256, 1024), frames=True, timeout_ms=PATIENCE_S * 1000)
    eventually(lambda: status(observer, "queues")["requests"] == 1 + replies)
    observer.send("broker.cancel", {"id": "hold"})
    observer.receive(), observer.receive()
    eventually(lambda: status(observer, "queues")["requests"] == 0)
    return client


def test_stalled_clients_are_cut_off_only_while_others_lack_room(up):
    broker = up("limits: {queue_bytes: 64MiB, timeout_ms: 500}\n" + mesh("w=1"))
    client = broker.client()
    for _ in range(2):
        stall(broker, 30)
    assert status(client, "queues")["bytes"] > 40 * MIB
    client.call("worker.sleep", {"ms": 2000}, timeout_ms=60_000)  # past their patience
    assert status(client, "counters")["dropped_clients"] == 0
    large = {"x": tensor(np.zeros(30 * MIB, "u1"))}
    eventually(lambda: client.ask("worker.echo", large, mode="cast", timeout_ms=60_000)["ok"])
    assert status(client, "counters")["dropped_clients"] > 0
    broker.await_log("others are being refused for room")


def test_a_stalled_client_is_cut_off_though_a_successor_has_its_id(up):
    broker = up("limits: {queue_bytes: 64MiB, timeout_ms: 500}\n" + mesh("w=1"))
    stall(broker, 30, routing_id=b"camera")
    successor = broker.client(routing_id=b"camera")
    assert status(successor, "queues")["bytes"] > 20 * MIB
    large = {"x": tensor(np.zeros(50 * MIB, "u1"))}
    eventually(lambda: successor.ask("worker.echo", large, mode="cast", timeout_ms=60_000)["ok"])
    assert status(successor, "counters")["dropped_clients"] == 1


def test_a_drain_waits_for_a_slow_reader_and_not_for_a_stalled_one(up):
    broker = up(mesh("w=1"))
    with Throttle(broker.endpoint, 2 * MIB) as link:
        slow = Client(link.endpoint)
        stall(broker, 30)
        slow.send("tensor.add", outer_sum(5120, 1024), frames=True)  # one frame of 10 s
        eventually(lambda: link.slowed_bytes > MIB)
        broker.process.send_signal(signal.SIGTERM)
        assert len(slow.socket.recv_multipart()[1]) == 20 * MIB
        slow.socket.close()
    assert broker.process.wait(PATIENCE_S) == 0
    assert broker.log().count("the broker is stopping") == 1


def test_a_drain_ends_though_a_client_always_has_replies_on_their_way(up):
    broker = up(mesh("w=1"))
    client = broker.client(rcvhwm=1, rcvbuf=4096)
    for _ in range(50):
        client.send("broker.describe")
    client.receive()
    broker.process.send_signal(signal.SIGTERM)

    def has_ended():
        if client.socket.poll(0):
            client.receive()
            client.send("broker.describe")
        return broker.process.poll() is not None

    eventually(has_ended)
    assert "closing the connection" not in broker.log()


# ---- Workers' links ----


def test_a_worker_is_kept_while_its_result_crawls(up):
    limits = "limits: {grace_ms: 100}\n"
    broker = up(EXTERNAL + limits + mesh("w=2", launch="external"), wait=False)
    with ExitStack() as stack:
        link = stack.enter_context(Throttle(workers_endpoint(broker)))
        join(stack, broker, link.endpoint, 2)
        client = broker.client()
        link.bytes_per_s = 100_000  # so each result takes 8 s, long past its deadline and grace
        client.fails("timeout", "", "tensor.add", outer_sum(200, 1000), timeout_ms=1500)
        assert len(client.call("worker.whoami")) == 2
        assert link.slowed_bytes > 1_600_000
        assert status(client, "counters")["workers_lost"] == 0


def test_an_abort_overtakes_a_large_call(up):
    broker = up(EXTERNAL + mesh("w=1", launch="external"), wait=False)
    with ExitStack() as stack:
        link = stack.enter_context(Link(workers_endpoint(broker)))
        join(stack, broker, link.endpoint, 1)
        client, observer = broker.client(), broker.client()
        client.call("worker.sleep", {"ms": 2500})  # so the control connection has spoken
        client.send("worker.sleep", {"ms": 3_600_000}, id="long")
        eventually(lambda: observer.workers()[0]["running"] == 1)
        link.bytes_per_s = 10_000
        client.send("worker.echo", {"x": bytes(10 * MIB)})  # longer than a test's patience
        client.send("broker.cancel", {"id": "long"})
        eventually(lambda: observer.workers()[0]["completed"] == 2)
        link.bytes_per_s = None


RELAY = """
import os, sys
sys.path.insert(0, {tests!r})
from broker.test_connections import Link
import signal, subprocess
with Link(os.environ["MESHCAST_WORKER_CONNECT"]) as link:
    signal.signal(signal.SIGUSR1, lambda *_: link.cut())
    open("relay", "w").write(str(os.getpid()))
    place = ["--connect", link.endpoint, "--rank", "0", "--device", "cpu"]
    subprocess.run([{program!r}, "worker", *place])
"""


def test_a_launched_worker_whose_link_drops_keeps_its_tensors(up, tmp_path):
    tests = __file__.rsplit("/", 2)[0]
    (tmp_path / "relay.py").write_text(RELAY.format(tests=tests, program=str(PROGRAM)))
    init = "[{op: put, args: {x: {dtype: int8, shape: [1], data: [1]}, out: w}}]"
    config = mesh("w=1", command=f"[{sys.executable}, relay.py]", init=init)
    broker = up(config, tmp_path)
    client = broker.client()
    pid, newer = client.workers()[0]["pid"], tensor(np.int8([2]))
    client.call("tensor.put", {"x": newer, "out": "w"})
    os.kill(int((tmp_path / "relay").read_text()), signal.SIGUSR1)
    broker.await_log("has rejoined")
    assert client.call("tensor.get", {"x": "w"}) == [newer]
    assert [(w["pid"], w["restarts"]) for w in client.workers()] == [(pid, 0)]


def test_ciphertext_takes_turns_and_collectives_still_end(up, tmp_path):
    keys = Keys(tmp_path)
    config = SECURITY + EXTERNAL + "limits: {queue_bytes: 32MiB}\n" + mesh("w=4", launch="external")
    broker = up(config, tmp_path, wait=False)
    with ExitStack() as stack:
        link = stack.enter_context(Throttle(workers_endpoint(broker)))
        join(stack, broker, link.endpoint, 4, *keys.flags("worker"))
        client, observer = (broker.client(**keys.options("clients/ada")) for _ in range(2))
        steps = [{"op": "all_reduce", "args": {"x": tensor(np.int32([1]))}}]
        link.bytes_per_s = 100_000
        client.send("worker.run", {"steps": steps, "pad": tensor(np.zeros(12 * MIB, "u1"))})
        eventually(lambda: sum(worker["running"] for worker in observer.workers()))
        assert [worker["queued"] for worker in observer.workers()] == [0, 1, 1, 1]
        assert status(observer, "queues")["bytes"] > 24 * MIB  # the request, and one copy
        link.bytes_per_s = None
        assert client.receive()["results"] == [tensor(np.int32([4]))] * 4


# ---- What is refused is never sent ----


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([], "results reach"),
        ([{"op": "all_reduce"}], "a collective relays"),
    ],
)
def test_an_oversized_result_stays_on_its_worker(up, steps, cause):
    limits = "limits: {queue_bytes: 8MiB}\n"
    broker = up(EXTERNAL + limits + mesh("w=2", launch="external"), wait=False)
    with ExitStack() as stack:
        link = stack.enter_context(Throttle(workers_endpoint(broker), 1 << 30))
        join(stack, broker, link.endpoint, 2)
        client = broker.client()
        add = {"op": "add", "args": outer_sum(4096, 2048)}
        client.fails("too_large", cause, "worker.run", {"steps": [add, *steps]})
        assert len(client.call("worker.whoami")) == 2
        assert link.slowed_bytes < MIB
        assert status(client, "queues")["requests"] == 0


def test_results_that_fit_only_one_by_one_are_not_all_sent(up):
    limits = "limits: {queue_bytes: 8MiB}\n"
    broker = up(EXTERNAL + limits + mesh("w=4", launch="external"), wait=False)
    with ExitStack() as stack:
        link = stack.enter_context(Throttle(workers_endpoint(broker), 1 << 30))
        join(stack, broker, link.endpoint, 4)
        client = broker.client()
        reply = client.fails("too_large", "results reach", "tensor.add", outer_sum(1280, 1024))
        assert sum(result is not None for result in reply["results"]) == 1
        assert link.slowed_bytes < 6 * MIB
