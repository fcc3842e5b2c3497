"""The bundled clients behind libzmq's own proxy, where all of them have one address."""

import json
import signal
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress

import msgpack
import numpy as np
import pytest
import zmq
from harness import PATIENCE_S, PROGRAM, Broker, Client, eventually, mesh, normal, tensor

import meshcast
from meshcast import _blocks, _channel

WORDS = _blocks.SMALLEST // 4
LONG = {"ms": 600_000}


@contextmanager
def proxy(*brokers):
    context = zmq.Context()
    context.linger = 0
    front, back = context.socket(zmq.ROUTER), context.socket(zmq.DEALER)
    front.sndhwm = 0  # or it drops replies, of which `bench` has 1,000 on their way
    front.bind("tcp://127.0.0.1:*")
    endpoint = front.last_endpoint.decode()
    for broker in brokers:
        back.connect(broker.endpoint)

    def forward():
        with front, back, suppress(zmq.ContextTerminated):
            zmq.proxy(front, back)

    thread = threading.Thread(target=forward)
    thread.start()
    try:
        yield endpoint
    finally:
        context.term()
        thread.join()


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("mesh"), mesh("gpu=1")) as running:
        yield running


@pytest.fixture
def front(broker):
    with proxy(broker) as endpoint:
        yield endpoint


def wait_for_requests(broker, count):
    watcher = broker.client()
    eventually(lambda: watcher.call("broker.status")["queues"]["requests"] == count)


@pytest.mark.parametrize("brokers", [1, 2])
def test_each_python_client_gets_its_own_large_tensors(up, broker, brokers):
    others = [up(mesh("gpu=1")) for _ in range(brokers - 1)]
    with proxy(broker, *others) as front, ExitStack() as stack:
        clients = [stack.enter_context(meshcast.Client(front)) for _ in range(3)]
        for first in range(0, 15, 3):
            futures = [
                client.submit("tensor.relu", {"x": np.full(WORDS, first + i, "f4")})
                for i, client in enumerate(clients)
            ]
            for i, future in enumerate(futures):
                assert (future.result(PATIENCE_S)[0] == first + i).all()


def test_a_channel_joined_through_a_proxy_is_lent_no_replies(broker, front):
    joiner, other = Client(front), Client(front)
    with joiner.socket, other.socket:
        channel = _channel.Channel(joiner.socket.send_multipart)
        channel.join([zmq.Frame(msgpack.packb(broker.client().ask("broker.share")))])
        x = normal(WORDS)
        args = {"x": {**tensor(x), "data": 1}}
        request = {"actor": "tensor", "op": "relu", "args": args, "frames": True}
        channel.may_ask = False
        for client, frames in [(joiner, channel.lend([x.tobytes()])), (other, [x.tobytes()])]:
            client.socket.send_multipart([b"", msgpack.packb(request), *frames])
            assert client.socket.recv_multipart()[-1] == np.maximum(x, 0).tobytes()
        assert channel.lent == 1
        channel.close()


def test_a_python_client_cancels_only_its_own_request(broker, front):
    with meshcast.Client(front) as one, meshcast.Client(front) as other:
        futures = [client.submit("worker.sleep", LONG) for client in (one, other)]
        wait_for_requests(broker, 2)
        futures[0].cancel()
        assert one.status()["queues"]["requests"] == 1
    wait_for_requests(broker, 0)


def test_the_commands_work(front, tmp_path):
    def run(*args):
        command = [PROGRAM, *args, "--connect", front]
        return subprocess.check_output(command, cwd=tmp_path, timeout=PATIENCE_S)

    x = normal(4 * WORDS)
    np.save(tmp_path / "x.npy", x)
    run("call", "tensor.relu", "x=@x.npy", "-o", "y.npy")
    assert np.array_equal(np.load(tmp_path / "y.npy"), np.maximum(x, 0))
    assert "main" in json.loads(run("status", "--json"))["meshes"]
    run("bench", "--time-ms", "10", "--size", "512")


@pytest.mark.parametrize("proxied", [False, True])
def test_ctrl_c_cancels_that_call_and_a_killed_calls_work_still_runs(broker, front, proxied):
    def call(*args):
        command = [PROGRAM, "call", *args, "--connect", front if proxied else broker.endpoint]
        process = subprocess.Popen(["env", "--default-signal=INT", *command])
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        sleeper = call("worker.sleep", "ms=600000")
        wait_for_requests(broker, 1)
        leaver = call("worker.echo")
        wait_for_requests(broker, 2)
        before = broker.client().call("broker.status")["counters"].get("cancelled", 0)
        for process, number in (leaver, signal.SIGTERM), (sleeper, signal.SIGINT):
            process.send_signal(number)
            assert process.wait(PATIENCE_S) == -number
        wait_for_requests(broker, 0)
        assert broker.client().call("broker.status")["counters"]["cancelled"] == before + 1
