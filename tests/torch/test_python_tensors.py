"""PyTorch tensors through the Python package."""

import json
import sys

import numpy as np
import pytest
import torch
import zmq
from harness import Broker, mesh
from python_mesh import ENV

import meshcast
from meshcast import _tensors, _wire

WORKER = """
import meshcast
actor = meshcast.Actor("nn", tensors="torch")
actor.op(name="softmax")(lambda x: x.requires_grad_().softmax(-1))
actor.op(name="same")(lambda x: x)
actor.op(name="written")(lambda x: x.add_(1))
actor.op(name="layer")(lambda ctx, x, w: ctx.run("linear", x=x.T, weight=w).relu_())
actor.op(name="cast")(lambda ctx, x: ctx.run("to_float8_dynamic", x=x, block=[1, 0]).dequantize())
meshcast.serve(actor)
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    command = json.dumps([sys.executable, "-c", WORKER])
    config = mesh("gpu=2") + f"  python: {{shape: w=2, devices: cpu, command: {command}}}\n"
    with (
        Broker(tmp_path_factory.mktemp("mesh"), config, ENV) as broker,
        meshcast.Client(broker.endpoint, tensors="torch") as connected,
    ):
        yield connected


def echo(client, x):
    return client.call("worker.echo", {"x": x}, mode="first")["x"]


def sample(name):
    codes = torch.randint(0, 2 if name == "bool" else 256, (40_000 * 8,), dtype=torch.uint8)
    return codes.view(getattr(torch, name))[:40_000].reshape(200, 200)


def raw(x):
    return x.view(getattr(torch, f"int{8 * x.element_size()}")).tolist()


@pytest.mark.parametrize("name", _tensors.DTYPES)
def test_every_dtype_and_layout(client, name):
    x = sample(name)
    sent = [x, x.T, x[:, ::2], x[:1, 5], x[0, 0], x[:0], x[0].expand(200, 200)]
    for want, got in zip(sent, echo(client, sent), strict=True):
        assert (got.dtype, got.shape, raw(got)) == (want.dtype, want.shape, raw(want))


@pytest.mark.parametrize("name", _tensors.DTYPES)
def test_memory_is_shared_both_ways(name):
    x = sample(name)
    head, data = _wire.pack(x)
    assert np.frombuffer(data, "u1").ctypes.data == x.data_ptr()
    frame = zmq.Frame(bytes(data))
    got = _wire.unpack([zmq.Frame(head), frame], "torch")
    assert got.data_ptr() == np.frombuffer(frame.buffer, "u1").ctypes.data


def test_lazy_and_differentiable_tensors_give_their_values(client):
    z = torch.randn(5, dtype=torch.complex64)
    sent = [torch.nn.Parameter(torch.randn(5).bfloat16()), z.conj(), z.conj().imag]
    for want, got in zip(sent, echo(client, sent), strict=True):
        assert torch.equal(got, want) and not got.requires_grad


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (torch.eye(2).to_sparse(), "dense"),
        (torch.empty(2, device="meta"), "dense"),
        (torch.zeros(2, dtype=torch.float8_e4m3fnuz), "no dtype float8_e4m3fnuz"),
    ],
)
def test_what_cannot_travel_is_refused(client, x, cause):
    with pytest.raises(TypeError, match=cause):
        echo(client, x)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"])
def test_to_float32_is_pytorchs(name):
    np.testing.assert_array_equal(meshcast.to_float32(x := sample(name)), x.float().numpy())


def test_scaled_float8_holds_tensors(client):
    x = torch.randn(64, 256).bfloat16()
    q = client.call("tensor.to_float8_dynamic", {"x": x, "block": [1, 0]}, split={"x": 0}, join=0)
    assert q.data.dtype == torch.float8_e4m3fn
    assert torch.equal(q.dequantize(), q.data.float() / q.scale)
    assert torch.equal(q.dequantize(), client.call("tensor.from_float8", {"x": q}, mode="first"))


def test_a_worker_computes_in_pytorch(client):
    x = torch.randn(64, 256).bfloat16()
    y = client.call("nn.softmax", {"x": x}, mesh="python", split={"x": 0}, join=0)
    assert torch.equal(y, x.softmax(-1))


@pytest.mark.parametrize("name", _tensors.DTYPES)
def test_a_worker_gets_every_dtype_by_dlpack(client, name):
    x = sample(name)
    sent = [x, x[0, 0], x[:0], x.repeat(8, 1)]
    for want, got in zip(sent, client.call("nn.same", {"x": sent}, mesh="python")[0], strict=True):
        assert (got.dtype, got.shape, raw(got)) == (want.dtype, want.shape, raw(want))


def test_a_worker_passes_tensors_to_built_in_ops(client):
    x, w = torch.randn(512, 512), torch.randn(8, 512)
    for y in client.call("nn.written", {"x": x}, mesh="python"):
        assert torch.equal(y, x + 1)
    y = client.call("nn.layer", {"x": x, "w": w}, mesh="python", mode="first")
    assert torch.allclose(y, (x.T @ w.T).relu(), atol=1e-3)
    y = client.call("nn.cast", {"x": x}, mesh="python", mode="first")
    assert torch.allclose(y, x, rtol=0.07, atol=0.01)
