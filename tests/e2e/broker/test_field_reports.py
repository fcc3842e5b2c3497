"""Failures that users of similar systems report. docs/testing.md lists the tests of the others."""

import os
import resource

import numpy as np
import pytest
from conftest import SHIM
from harness import DEADLINES_MS, PROGRAM, array, eventually, mesh, tensor

large = pytest.mark.skipif(not os.environ.get("MESHCAST_LARGE"), reason="needs MESHCAST_LARGE=1")


def test_a_later_timeout_does_not_hide_the_first_failure(up):
    client = up(mesh("gpu=2")).client()
    client.call("tensor.put", {"x": tensor([1]), "out": "w"}, select="gpu=0")
    steps = [
        {"op": "get", "args": {"x": "w"}},
        {"actor": "worker", "op": "sleep", "args": {"ms": 60_000}},
    ]
    for ms in DEADLINES_MS:
        reply = client.ask("worker.run", {"steps": steps}, timeout_ms=ms)
        if reply["errors"][1]["code"] != "timeout":
            break
    assert reply["error"]["code"] == "not_found" and "'w'" in reply["error"]["message"]
    assert reply["error"]["rank"] == 1 and reply["errors"][0]["code"] == "timeout"


@pytest.mark.skipif(not SHIM.exists(), reason="the host shim is not built")
def test_a_fatal_cuda_error_restarts_the_rank_as_a_new_process(up):
    config = mesh("gpu=2", "auto", plugins=f'["{PROGRAM.parent}/libpoison.so"]')
    broker = up(config, env={"MESHCAST_CUDA_MODULE": str(SHIM), "MESHCAST_SHIM_DEVICES": "2"})
    client, x = broker.client(), tensor(np.float32([-1, 2]))
    sound, broken = (worker["pid"] for worker in client.workers())
    steps = [{"actor": "poison", "op": "gpu"}, {"op": "relu", "args": {"x": x}}]
    client.fails("failed", "illegal memory access", "worker.run", {"steps": steps}, select="gpu=1")
    eventually(lambda: client.workers()[1]["pid"] not in (None, broken))
    client.wait_until_up()
    assert client.call("tensor.relu", {"x": x}) == [tensor(np.float32([0, 2]))] * 2
    assert client.workers()[0]["pid"] == sound
    broker.await_log("illegal memory access")


@pytest.mark.parametrize("format", ["e4m3", "e5m2"])
def test_zero_blocks_and_tiny_halves_have_finite_scales(up, backend, format):
    devices, env = backend
    client = up(mesh("gpu=1", devices), env=env).client()
    x = np.zeros((3, 128), np.float16)
    x[1, ::2], x[2, 1::2] = 2.0**-24, -(2.0**-15)
    for op, args in [
        ("to_float8_dynamic", {"block": [1, 0]}),
        ("to_float8_dynamic", {"block": [1, 0], "inverse": True, "pow2": True}),
        ("to_float8_delayed", {"state": "h"}),
        ("to_mxfp8", {}),
    ]:
        for values in (x[:1], x):
            (q,) = client.call(f"tensor.{op}", {"x": tensor(values), "format": format, **args})
            scales = array(q.get("scale") or q["scale_inv"])
            assert (scales != 255).all() if op == "to_mxfp8" else np.isfinite(scales).all()
            back = array(client.one("tensor.from_float8", {"x": q}))
            assert np.isfinite(back).all() and not back[values == 0].any()
            if op != "to_float8_delayed":  # whose scale comes from the step before
                np.testing.assert_allclose(back, values, rtol=2**-3)


def test_a_pickle_from_msgpack_numpy_is_refused(up):
    client = up(mesh("gpu=1")).client()
    x = {b"nd": True, b"type": [["", "|O"]], b"kind": b"O", b"shape": [1], b"data": b"\x80\x04N."}
    client.fails("bad_argument", "object arrays", "worker.echo", {"x": x})


@large
def test_a_tensor_past_2_to_the_31_elements(up, tmp_path):
    rows, cols = 2**15 + 2, 2**16
    broker = up("data_dir: .\nlimits: {message_bytes: 3GiB}\n" + mesh("gpu=1"), tmp_path)
    client = broker.client(rcvtimeo=600_000)

    def call(op, parts=(), **args):
        return client.call(f"tensor.{op}", args, parts=parts, timeout_ms=600_000)[0]

    def ends_of(name):
        return array(call("slice", x=name, index=f"::{rows - 1}"))

    x = np.zeros((rows, cols), np.int8)
    x[0], x[-1] = np.arange(cols) % 3, np.arange(cols) % 5 * -2
    ends = x[[0, -1]]
    call("put", [x], x={"dtype": "int8", "shape": x.shape, "data": 1}, out="x")
    assert (ends_of("x") == ends).all()

    call("to_float8_dynamic", x="x", block=[1, 0], pow2=True, out="q")
    call("save", x="q", path="q.safetensors", name="q")
    call("load", path="q.safetensors", name="q", out="q")
    (tmp_path / "q.safetensors").unlink()
    call("from_float8", x="q", dtype="float16", out="x")
    assert (ends_of("x") == ends).all()
    sums = array(call("linear", x="q", weight=tensor(np.ones((1, cols), np.float32))))
    assert (sums[:, 0] == x.sum(1)).all()

    call("convert", x="x", dtype="int8", out="x")
    client.send("tensor.get", {"x": "x"}, frames=True, timeout_ms=600_000)
    _, data = client.socket.recv_multipart(copy=False)
    assert np.array_equal(np.frombuffer(data, np.int64), x.view(np.int64).ravel())


@large
def test_1000_clients_and_256_workers(up):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    broker = up(mesh("host=16,gpu=16"))
    control = broker.client()
    assert len({who["pid"] for who in control.call("worker.whoami")}) == 256
    total = control.call("tensor.all_reduce", {"x": tensor(np.arange(256))}, split={"x": 0})
    assert total == [tensor([sum(range(256))])] * 256

    clients = [broker.client() for _ in range(1000)]
    for turn in range(3):
        for i, client in enumerate(clients):
            client.send("worker.whoami", select=f"host={(i + turn) % 16}", id=i)
        for i, client in enumerate(clients):
            reply, first = client.receive(), (i + turn) % 16 * 16
            assert reply["id"] == i
            assert [who["rank"] for who in reply["results"]] == [*range(first, first + 16)]
    assert control.call("broker.status")["counters"]["workers_lost"] == 0
