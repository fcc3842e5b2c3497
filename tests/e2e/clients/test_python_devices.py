"""Python actors on each back end, and tensors that pass to PyTorch and CuPy on a GPU."""

import importlib.util
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import PYTHON_PACKAGE, Broker, array, mesh, normal, tensor

WORKER = Path(__file__).parents[1] / "python_device_worker.py"
ONE = {"select": "w=0", "mode": "first"}


def start(folder, library, devices, env, prefix=()):
    command = json.dumps([*prefix, sys.executable, os.fspath(WORKER), library])
    path = os.pathsep.join([os.fspath(PYTHON_PACKAGE), os.environ.get("PYTHONPATH", "")])
    return Broker(folder, mesh("w=2", devices, command=command), {**env, "PYTHONPATH": path})


@pytest.fixture(scope="module", params=["numpy", "torch", "cupy"])
def library(request, backend):
    devices, env = backend
    if "MESHCAST_CPU" in env or (devices == "cpu" and request.param != "numpy"):
        pytest.skip("nothing differs from NumPy on the CPU")
    if "MESHCAST_CUDA_MODULE" in env and request.param == "cupy":
        return "stand-in"
    if "MESHCAST_CUDA_MODULE" in env and request.param == "torch":
        pytest.skip("PyTorch cannot use the shim")
    if not importlib.util.find_spec(request.param):
        pytest.skip(f"no {request.param}")
    return request.param


@pytest.fixture(scope="module")
def client(tmp_path_factory, backend, library):
    with start(tmp_path_factory.mktemp("mesh"), library, *backend) as broker:
        yield broker.client()


def test_a_result_of_ctx_run_lies_where_the_library_works(client, backend, library):
    device, module, place = client.call("d.where", {"x": tensor(normal(2))}, **ONE)
    assert device == ("cpu" if backend[0] == "cpu" else "cuda:0")
    assert module == library.replace("stand-in", "__main__")
    assert (place == "cpu") == (library == "numpy")


def test_a_layer_mixes_built_in_ops_with_the_librarys(client):
    x, w = normal(30, 64), normal(50, 64, seed=1)
    client.call("tensor.put", {"x": tensor(w), "out": "w"}, split={"x": 1})
    for y in client.call("d.layer", {"x": tensor(x)}, split={"x": 1}):
        assert np.allclose(array(y), 3 * (x @ w.T).T, atol=0.1)
    for _ in range(2):
        assert np.array_equal(array(client.call("d.triple_resident", **ONE)), 3 * w[:, :32])


def test_a_step_gets_the_last_ones_tensor_and_changes_no_other(client):
    x = normal(64, 64)
    steps = [
        {"op": "relu", "args": {"out": "y"}},
        {"op": "d.triple"},
        {"op": "sub", "args": {"y": "y"}},
    ]
    got = array(client.call("worker.run", {"steps": steps, "x": tensor(x)}, **ONE))
    assert np.allclose(got, 2 * np.maximum(x, 0))


def test_scaled_float8_passes_between_ops(client):
    x = normal(4, 64)
    got = array(client.call("d.round_trip", {"x": tensor(x)}, **ONE))
    assert np.allclose(got, x, rtol=0.07, atol=0.01)


def test_each_partial_result_has_the_values_of_its_moment(client):
    got = client.call("d.powers", {"x": tensor(np.float32([1]))}, **ONE)
    assert [array(each)[0] for each in got] == [3, 9, 27]


def test_a_device_that_only_the_handlers_can_use(tmp_path):
    prefix = ["env", "MESHCAST_WORKER_DEVICE=cuda:0", "MESHCAST_CUDA_MODULE=absent"]
    with start(tmp_path, "numpy", "cpu", {}, prefix) as broker:
        client = broker.client()
        assert client.call("d.where", {"x": tensor(normal(2))}, **ONE)[0] == "cuda:0"
        assert client.workers()[0]["device"] == "cuda:0"
        assert "the built-in ops run on the CPU: cannot use cuda:0" in broker.log()
