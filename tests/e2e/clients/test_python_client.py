"""The Python package's clients and tensors."""

import asyncio
import concurrent.futures
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import vectors
import zmq
from harness import PATIENCE_S, Broker, eventually, mesh, normal, stop_process
from python_mesh import ENV, base_of, kill

import meshcast
from meshcast import _tensors, _wire

LONG = {"ms": 600_000}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    config = mesh("host=2,gpu=2") + "  other: {shape: w=1, devices: cpu}\n"
    with Broker(tmp_path_factory.mktemp("mesh"), config) as running:
        yield running


@pytest.fixture
def client(broker):
    with meshcast.Client(broker.endpoint) as connected:
        yield connected


def echo(client, x):
    return client.call("worker.echo", {"x": x}, select="?", mode="first")["x"]


def wait_for_requests(client, count):
    eventually(lambda: client.status()["queues"]["requests"] == count)


def test_results_go_by_cast_rank_and_by_coordinates(client):
    results = client.call("worker.whoami", meta={"a": 1}, timeout_ms=60_000, retries=0)
    assert (results.shape, results.ranks, len(results)) == ({"host": 2, "gpu": 2}, [0, 1, 2, 3], 4)
    for cast_rank, who in enumerate(results):
        assert results.at(**who["coords"]) is results[cast_rank]
        assert results.coords(cast_rank) == who["coords"]
    assert results.at(gpu=0, host=-1)["rank"] == 2
    assert client.call("worker.whoami", select="host=1,gpu=1").at()["rank"] == 3
    assert client.call("worker.whoami", mesh="other").shape == {"w": 1}
    with pytest.raises(KeyError, match="host"):
        results.at(gpu=0)
    with pytest.raises(IndexError, match="gpu=2"):
        results.at(host=0, gpu=2)


def test_join_first_and_cast_give_one_value(client):
    x = normal(64, 300)
    joined = client.call("tensor.relu", {"x": x}, split={"x": {"axis": 1, "multiple": 7}}, join=1)
    np.testing.assert_array_equal(joined, np.maximum(x, 0))
    assert client.call("tensor.put", {"x": x, "out": "kept"}, mode="cast") is None
    np.testing.assert_array_equal(client.call("tensor.get", {"x": "kept"}, mode="first"), x)
    assert "linear" in client.describe()["tensor"]


@pytest.mark.parametrize("keys", [{}, {"join": 0}, {"mode": "first"}])
def test_an_error_keeps_the_other_ranks_results(client, keys):
    client.call("tensor.put", {"x": np.arange(3), "out": "half"}, select="host=1,gpu=0")
    with pytest.raises(meshcast.Error, match="not_found on rank 3: .*'half'") as caught:
        client.call("tensor.get", {"x": "half"}, select="host=1", **keys)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.rank) == ("not_found", 3)
    assert error.results.at(gpu=0).tolist() == [0, 1, 2] and error.results[1] is None
    assert error.errors[0] is None and error.errors.at(gpu=1).rank == 3


def test_a_refusal_reaches_its_call_even_without_an_id(client):
    deep = []
    for _ in range(40):
        deep = [deep]
    with pytest.raises(meshcast.Error, match="too_large: .*nest") as caught:
        echo(client, deep)
    assert (caught.value.rank, caught.value.results, caught.value.errors) == (None, None, None)
    with pytest.raises(meshcast.Error, match="could not be read"):
        echo(client, {(1, 2): 3})
    assert echo(client, 1) == 1


def test_mistakes_are_named(client):
    with pytest.raises(TypeError, match="'ms'.*in a dict"):
        client.call("worker.sleep", ms=1)
    with pytest.raises(ValueError, match="ACTOR.OP"):
        client.call("whoami")
    with pytest.raises(ValueError, match=r"stream\(\)"):
        client.call("worker.echo", mode="stream")
    for endpoint in "127.0.0.1:5570", "tcp://127.0.0.1:99999":
        with pytest.raises(ValueError, match="cannot connect"):
            meshcast.Client(endpoint)
    client.close()
    with pytest.raises(RuntimeError, match="closed"):
        client.status()


@pytest.mark.parametrize("name", _tensors.DTYPES)
def test_every_dtype_and_layout_comes_back_as_an_ordinary_array(client, name):
    dtype = _tensors.DTYPES[name]
    codes = np.random.default_rng(0).integers(0, 2 if name == "bool" else 256, 40_000 * 8, "u1")
    x = codes.view(dtype)[:40_000].reshape(200, 200)
    sent = [x, x.T, x[::-1, ::2], x[0, :3], x[0, 0, ...], x[:0], np.broadcast_to(x[0], x.shape)]
    for want, got in zip(sent, echo(client, sent), strict=True):
        assert (got.dtype, got.shape, got.tobytes()) == (dtype, want.shape, want.tobytes())
        assert got.flags.writeable and got.ctypes.data % got.itemsize == 0


def test_big_endian_arrays_and_scalars_keep_their_values(client):
    got = echo(client, [np.arange(5000, dtype=">i4"), np.float32(0.5), np.int8(-3), np.True_])
    assert got[0].tolist() == [*range(5000)] and got[1:] == [0.5, -3, True]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.array([None]), "no dtype object"),
        (np.array(["a"]), "no dtype str"),
        (np.zeros(2, np.complex128), "no dtype complex128"),
        (np.zeros(2, [("a", "u2")]), r"no dtype \[\('a'"),
        (np.ma.array([1], mask=[True]), "mask"),
        ({1}, "type set"),
    ],
)
def test_what_cannot_travel_is_refused(client, value, cause):
    with pytest.raises(TypeError, match=cause):
        echo(client, value)


def test_large_frames_are_not_copied_on_the_way_out_or_in(up, monkeypatch):
    broker = up("shared_memory: false\n" + mesh("gpu=1"))
    x, sent, send = normal(512, 512), [], zmq.Socket.send

    def spy(socket, data, *args, **keys):
        if np.shares_memory(np.frombuffer(data, "u1"), x):
            sent.append((len(data), keys.get("copy")))
        return send(socket, data, *args, **keys)

    monkeypatch.setattr(zmq.Socket, "send", spy)
    with meshcast.Client(broker.endpoint) as client:
        got = echo(client, x)
    assert sent == [(x.nbytes, False)] and isinstance(base_of(got), zmq.Frame)
    np.testing.assert_array_equal(got, x)


def test_an_unaligned_frame_is_copied():
    x = normal(4096)
    head, data = _wire.pack(x)
    shifted = zmq.Frame(np.frombuffer(bytearray(b"?" + data), "u1")[1:], copy=False)
    got = _wire.unpack([zmq.Frame(head), shifted], "numpy")
    assert got.flags.aligned and np.array_equal(got, x)


def test_an_array_may_change_as_soon_as_submit_returns(client):
    x, futures = np.empty(1 << 20), []
    for i in range(8):
        x[:] = i
        futures.append(client.submit("worker.echo", {"x": x}, select="?", mode="first"))
    assert [np.unique(future.result()["x"]).tolist() for future in futures] == [
        [i] for i in range(8)
    ]


def test_submit_does_not_wait_for_the_reply(client):
    held = client.submit("worker.sleep", LONG, select="host=0,gpu=0")
    behind = client.submit("worker.echo", {"x": normal(1 << 20), "y": normal(3000)})
    assert not behind.done() and held.cancel()
    assert len(behind.result(PATIENCE_S)) == 4
    assert concurrent.futures.wait([held], PATIENCE_S).done == {held}


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "bfloat16"])
def test_to_float32_of_every_code(name):
    dtype = getattr(meshcast, name)
    codes = np.arange(256**dtype.itemsize).astype(dtype[0])
    with np.errstate(invalid="ignore"):
        want = vectors.decode({"dtype": name, "shape": [codes.size], "data": codes.tobytes()})
    np.testing.assert_array_equal(meshcast.to_float32(codes.view(dtype)), want)
    assert meshcast.to_float32(codes.view(dtype)[127]).shape == ()
    with pytest.raises(TypeError):
        codes.view(dtype) + 1


@pytest.mark.parametrize(
    ("op", "args"),
    [
        ("to_float8_dynamic", {}),
        ("to_float8_dynamic", {"block": [1, 0], "format": "e5m2"}),
        ("to_float8_dynamic", {"block": [7, 40], "inverse": True}),
        ("to_mxfp8", {}),
    ],
)
def test_scaled_float8_goes_back_in_and_dequantises_as_workers_do(client, op, args):
    q = client.call(f"tensor.{op}", {"x": normal(3, 50, 96), **args}, mode="first")
    assert isinstance(q, meshcast.Scaled) and q.data.shape == (3, 50, 96)
    want = client.call("tensor.from_float8", {"x": q}, mode="first")
    assert q.dequantize().dtype == np.float32
    np.testing.assert_array_equal(q.dequantize(), want)


def test_scaled_float8_made_by_hand(client):
    data = np.array([[0x38, 0xC0]], "u1").view(meshcast.float8_e4m3fn)
    q = meshcast.Scaled(data, (0, 0), scale=4.0)
    assert echo(client, q).dequantize().tolist() == q.dequantize().tolist() == [[0.25, -0.5]]
    with pytest.raises(ValueError, match="exactly one"):
        meshcast.Scaled(data, (0, 0))
    with pytest.raises(ValueError, match=r"need \(1, 2\) scales"):
        meshcast.Scaled(data, (1, 1), scale=4.0).dequantize()


def test_threads_share_a_client_with_many_calls_in_flight(client):
    def work(thread):
        futures = [client.submit("worker.echo", {"n": [thread, i]}, select="?") for i in range(300)]
        return [future.result()[0]["n"] for future in futures] == [[thread, i] for i in range(300)]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_a_callback_may_submit_but_not_wait(client):
    chained = concurrent.futures.Future()

    def callback(_):
        with pytest.raises(RuntimeError, match="submit"):
            client.status()
        chained.set_result(client.submit("worker.echo", {"x": normal(1 << 16)}))

    held = client.submit("worker.sleep", LONG)
    client.submit("worker.echo").add_done_callback(callback)
    held.cancel()
    assert len(chained.result(PATIENCE_S).result(PATIENCE_S)) == 4


def test_a_stream_yields_parts_as_they_come_and_cancels_when_left(client):
    held = client.submit("worker.sleep", LONG, select="host=0")
    parts = client.stream("worker.whoami", select="gpu=1")
    part = next(parts)
    assert (part.rank, part.cast_rank, part.result["rank"], part.error) == (3, 1, 3, None)
    parts.close()
    wait_for_requests(client, 1)
    held.cancel()
    seen = []
    with pytest.raises(meshcast.Error, match="not_found"):
        for part in client.stream("tensor.get", {"x": "absent"}):
            seen.append(part.error.code)
    assert seen == ["not_found"] * 4


def test_ctrl_c_cancels_and_the_late_reply_goes_nowhere(client):
    def interrupt():
        wait_for_requests(client, 1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        client.call("worker.sleep", LONG)
    signal.signal(signal.SIGINT, previous)
    assert list(client.call("worker.echo", {"a": 1})) == [{"a": 1}] * 4


def test_closing_cancels_and_a_dropped_client_ends_its_thread(broker, client):
    threads = threading.active_count()
    with meshcast.Client(broker.endpoint) as other:
        future = other.submit("worker.sleep", LONG)
        wait_for_requests(client, 1)
    assert future.exception().code == "cancelled"
    wait_for_requests(client, 0)
    assert len(meshcast.Client(broker.endpoint).submit("worker.sleep", {"ms": 20}).result()) == 4
    eventually(lambda: gc.collect() >= 0 and threading.active_count() <= threads)


def test_a_program_that_never_closes_exits_and_has_not_imported_torch(broker, client):
    code = """
import sys, numpy, meshcast
client = meshcast.Client()
client.submit("worker.sleep", {"ms": 600_000}, select="host=0")
client.call("worker.echo", {"x": numpy.zeros(1 << 16)}, select="host=1")
assert "torch" not in sys.modules
"""
    env = {**os.environ, **ENV, "MESHCAST_CONNECT": broker.endpoint}
    done = subprocess.run(
        [sys.executable, "-c", code], env=env, capture_output=True, timeout=PATIENCE_S
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert len(client.call("worker.echo")) == 4


def test_with_no_broker_a_call_raises_and_a_later_broker_never_gets_it(up, tmp_path):
    endpoint = f"ipc://{tmp_path}/s"
    with meshcast.Client(endpoint, patience_s=1) as client:
        future = client.submit("tensor.put", {"x": normal(1 << 16), "out": "stale"})
        with pytest.raises(meshcast.NoBroker, match="has not answered for 1 s"):
            future.result()
        up(f"listen: {endpoint}\n" + mesh("gpu=1"))
        assert not client.call("tensor.list")[0]


def test_a_long_call_is_not_silence_but_a_frozen_broker_is(up):
    broker = up(mesh("gpu=1"))
    with meshcast.Client(broker.endpoint, patience_s=1) as client:
        assert list(client.call("worker.sleep", {"ms": 1500})) == [None]
        stop_process(broker.process.pid)
        try:
            with pytest.raises(meshcast.NoBroker, match="has not answered"):
                client.call("worker.echo", {"late": True})
        finally:
            broker.process.send_signal(signal.SIGCONT)
        assert list(client.call("worker.echo", {"late": False})) == [{"late": False}]


def test_a_broker_that_dies_fails_its_calls_and_the_next_one_serves(up, tmp_path):
    config = f"listen: ipc://{tmp_path}/s\n" + mesh("gpu=1")
    broker = up(config)
    with meshcast.Client(broker.endpoint, patience_s=600) as client:
        futures = [client.submit("worker.sleep", LONG) for _ in range(20)]
        wait_for_requests(client, 20)
        kill(broker)
        for future in futures:
            with pytest.raises(meshcast.NoBroker, match="closed the connection"):
                future.result(PATIENCE_S)
        broker = up(config)
        assert client.status()["counters"]["requests"] == 1  # this one: nothing was sent again
        hold = client.submit("worker.sleep", LONG)
        future = client.submit("worker.sleep", {"ms": 0})
        client.status()
        broker.process.terminate()
        eventually(lambda: client.status()["draining"])
        assert hold.cancel()
        assert list(future.result(PATIENCE_S)) == [None]
        broker.process.wait(PATIENCE_S)


def test_asyncio(broker, client):
    async def main():
        async with meshcast.AsyncClient(broker.endpoint) as mesh:
            calls = (mesh.call("worker.echo", {"n": n}, select="?") for n in range(200))
            assert [r[0]["n"] for r in await asyncio.gather(*calls)] == [*range(200)]
            x = np.ones(1 << 20)
            future = await mesh.submit("worker.echo", {"x": x}, split={"x": 0}, join=0)
            x[:] = 0
            assert (await future)["x"].all()
            assert sorted([part.rank async for part in mesh.stream("worker.echo")]) == [0, 1, 2, 3]
            with pytest.raises(meshcast.Error, match="not_found"):
                [part async for part in mesh.stream("tensor.get", {"x": "absent"})]
            with pytest.raises(meshcast.Error, match="timeout"):
                await mesh.call("worker.sleep", LONG, timeout_ms=10)
            task = asyncio.create_task(mesh.call("worker.sleep", LONG))
            await asyncio.to_thread(wait_for_requests, client, 1)
            task.cancel()
            await asyncio.to_thread(wait_for_requests, client, 0)
            assert "worker" in await mesh.describe("other") and "meshes" in await mesh.status()

    asyncio.run(main())
