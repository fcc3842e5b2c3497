"""Which thread does a Python client's work, and how blocking calls and futures share it."""

import asyncio
import concurrent.futures
import itertools
import random
import re
import signal
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import zmq
from harness import PATIENCE_S, Broker, eventually, mesh
from python_mesh import kill

import meshcast
from meshcast import _connection

LONG = {"ms": 600_000}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("mesh"), mesh("gpu=2")) as running:
        yield running


@pytest.fixture(autouse=True)
def patient_borrowers(monkeypatch):
    """Or a borrower that nobody woke would wake by itself, and hide the fault."""
    monkeypatch.setattr(_connection, "BORROW_MS", 600_000)


@pytest.fixture
def client(broker):
    with meshcast.Client(broker.endpoint) as connected:
        make_idle(connected)
        yield connected


def make_idle(client):
    eventually(lambda: client.status() and client._connection.idle and not client._connection.rung)


def echo(client, x):
    return client.call("worker.echo", {"x": x}, select="gpu=1")[0]["x"]


def wait_for_requests(broker, count):
    watcher = broker.client()
    eventually(lambda: watcher.call("broker.status")["queues"]["requests"] == count)


@contextmanager
def handling(number, handler):
    previous = signal.signal(number, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(number, previous)


@pytest.mark.parametrize("size", [1, 1 << 12, 1 << 16])
def test_a_blocking_call_does_not_wake_the_clients_thread(client, size):
    def sleeps():
        status = Path(f"/proc/self/task/{client._connection.thread.native_id}/status").read_text()
        return int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", status)[1])

    before = sleeps()
    assert all((echo(client, np.full(size, i)) == i).all() for i in range(200))
    assert sleeps() - before < 50


def test_other_threads_go_on_beside_a_blocking_call(broker, client):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        held = pool.submit(client.call, "worker.sleep", LONG, select="gpu=0")
        wait_for_requests(broker, 1)
        assert client._connection.borrower and echo(client, 1) == 1
        assert client.cancel_all() == 1 and held.exception(PATIENCE_S).code == "cancelled"
    make_idle(client)


def test_threads_that_come_and_go_each_get_their_own_replies(client):
    def work(thread):
        pauses = random.Random(thread)
        for i in range(200):
            assert echo(client, [thread, i]) == [thread, i]
            threading.Event().wait(pauses.uniform(0, 0.001))

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3), timeout=PATIENCE_S))


def test_a_blocking_call_does_not_pass_an_earlier_submit(client):
    for i in range(100):
        client.submit("tensor.put", {"x": np.array(i), "out": "latest"})
        assert client.call("tensor.get", {"x": "latest"})[0] == i


@pytest.mark.parametrize(("end", "code"), [("close", "cancelled"), ("kill", "no_broker")])
def test_a_blocking_call_hears_at_once_of_its_end(up, end, code):
    broker = up(mesh("gpu=1"))
    with (
        concurrent.futures.ThreadPoolExecutor(1) as pool,
        meshcast.Client(broker.endpoint, patience_s=600) as client,
    ):
        make_idle(client)
        held = pool.submit(client.call, "worker.sleep", LONG)
        wait_for_requests(broker, 1)
        client.close() if end == "close" else kill(broker)
        assert held.exception(PATIENCE_S).code == code


@pytest.mark.parametrize("method", ["cancel_all", "close"])
def test_a_signal_handler_may_end_the_call_that_it_interrupts(broker, client, method):
    def send_signal():
        wait_for_requests(broker, 1)
        with client._connection.lock:  # the call has been sent, and now waits
            pass
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    with handling(signal.SIGUSR1, getattr(client, method)):
        threading.Thread(target=send_signal).start()
        with pytest.raises(meshcast.Error, match="cancelled"):
            client.call("worker.sleep", LONG)
    wait_for_requests(broker, 0)


def test_a_handler_that_has_interrupted_a_send_is_told_to_submit(client):
    with client._connection.lock:
        with pytest.raises(RuntimeError, match="submit"):
            client.status()
        future = client.submit("worker.echo", {"x": np.ones(1 << 12)})
    assert future.result(PATIENCE_S)[0]["x"].all()


@pytest.mark.parametrize("size", [1, 1 << 12, 1 << 16])
@pytest.mark.parametrize("step", ["send_small", "recv"])
def test_an_interrupt_between_two_frames_spoils_only_its_own_call(client, monkeypatch, step, size):
    """pyzmq runs signal handlers after each frame, where a profiler's hook does not reach."""
    line = client._connection.session.line

    def interrupting(function):
        def wrapper(*args, **keys):
            result = function(*args, **keys)
            if threading.current_thread() is threading.main_thread() and next(frames) == chosen:
                raise KeyboardInterrupt
            return result

        return wrapper

    monkeypatch.setattr(line, step, interrupting(getattr(line, step)))
    monkeypatch.setattr(zmq.Socket, "send", interrupting(zmq.Socket.send))  # for tensors
    for chosen in itertools.count():
        frames = itertools.count()
        try:
            echo(client, [np.full(size, -1), np.full(size, -1)])
            break
        except KeyboardInterrupt:
            frames = itertools.repeat(None)
        assert (echo(client, np.full(size, chosen)) == chosen).all()
        make_idle(client)
    assert chosen >= 3


def test_futures_work_with_the_standard_library(client):
    futures = [client.submit("worker.echo", {"n": n}, select="?") for n in range(50)]
    held, threads = client.submit("worker.sleep", LONG), []
    held.add_done_callback(lambda _: threads.append(threading.current_thread()))
    assert all(isinstance(future, concurrent.futures.Future) for future in futures)
    completed = concurrent.futures.as_completed(futures, PATIENCE_S)
    assert sorted(future.result()[0]["n"] for future in completed) == [*range(50)]
    assert concurrent.futures.wait([held, *futures], 0).not_done == {held}
    with pytest.raises(concurrent.futures.TimeoutError):
        held.result(0)
    assert "pending" in repr(held) and not held.running() and not futures[0].cancel()

    async def main():
        wrapped = asyncio.wrap_future(held)
        await asyncio.to_thread(client.cancel_all)
        with pytest.raises(meshcast.Error, match="cancelled"):
            await wrapped

    asyncio.run(main())
    assert threads == [client._connection.thread]
