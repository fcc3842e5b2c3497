"""Every float8 vector, through a real broker, on every back end."""

import numpy as np
import pytest
from harness import Broker, array, mesh, tensor
from vectors import CASES, SHORT, assert_same, cases, decode


@pytest.fixture(scope="module")
def client(backend, tmp_path_factory):
    devices, env = backend
    with Broker(tmp_path_factory.mktemp("mesh"), mesh("gpu=4", devices), env) as broker:
        yield broker.client()


def row(value, index):
    """Entry `index` of the first dimension."""
    return tensor(array(value)[index], value["dtype"])


def as_e8m0(value):
    return {**value, "dtype": "float8_e8m0fnu"}


def test_each_kind_of_case_has_a_test():
    assert all(f"test_{case['op']}" in globals() for case in CASES)


def test_workers_use_the_kernels_that_were_asked_for(client, backend):
    devices, env = backend
    worker = client.workers()[0]
    assert worker["device"] == ("cpu" if devices == "cpu" else "cuda:0")
    if devices == "cpu":
        assert worker["kernels"] == env.get("MESHCAST_CPU", best_kernels())


def best_kernels():
    with open("/proc/cpuinfo") as info:
        flags = info.read().split()
    return "avx512" if "avx512f" in flags else "avx2" if "avx2" in flags else "portable"


def test_avx512_can_be_turned_off(up):
    [worker] = up(mesh("w=1"), env={"MESHCAST_CPU": "avx2"}).client().workers()
    assert worker["kernels"] == best_kernels().replace("avx512", "avx2")


def test_cast(client):
    for name, params, given, wanted in cases("cast"):
        if "all_bits" in params:
            given["x"] = tensor(np.arange(65536, dtype=np.uint16), SHORT[params["all_bits"]])
        got = client.one("tensor.to_float8_with_scale", {**given, "format": params["fmt"]})
        assert_same(got, wanted["q"], name)


def test_decode(client):
    for name, params, given, wanted in cases("decode"):
        q = as_e8m0(given["q"]) if params["fmt"] == "e8m0" else given["q"]
        assert_same(client.one("tensor.from_float8", {"x": q}), wanted["y"], name)


def test_scale(client):
    for name, params, given, wanted in cases("scale"):
        x = tensor(array(given["amax"]).reshape(-1, 1))
        for key in wanted:
            args = {"x": x, "format": params["fmt"], "pow2": params["pow2"], "block": [1, 0]}
            got = client.one("tensor.to_float8_dynamic", {**args, "inverse": key == "scale_inv"})
            assert_same(got[key], wanted[key], name)


def test_quantize(client):
    for name, params, given, wanted in cases("quantize"):
        key = "scale" if "scale" in wanted else "scale_inv"
        args = {"format": params["fmt"], "block": params["block"], "pow2": params["pow2"]}
        got = client.one("tensor.to_float8_dynamic", {**given, **args, "inverse": key != "scale"})
        assert got["shape"] == given["x"]["shape"] and got["block"] == params["block"]
        assert_same(got, wanted["q"], name)
        assert_same(got[key], wanted[key], name)


def test_dequantize(client):
    for name, params, given, wanted in cases("dequantize"):
        x = {**given.pop("q"), **given, "block": params["block"]}
        got = client.one("tensor.from_float8", {"x": x, "dtype": SHORT[params["dtype"]]})
        assert_same(got, wanted["y"], name)


def test_mx_quantize(client):
    for name, params, given, wanted in cases("mx_quantize"):
        args = {**given, "format": params["fmt"], "rounding": params["mode"]}
        got = client.one("tensor.to_mxfp8", args)
        assert_same(got, wanted["q"], name)
        assert_same(got["scale_inv"], as_e8m0(wanted["e8m0"]), name)


def test_mx_dequantize(client):
    for name, params, given, wanted in cases("mx_dequantize"):
        x = {**given["q"], "block": [1, 32], "scale_inv": as_e8m0(given["e8m0"])}
        got = client.one("tensor.from_float8", {"x": x, "dtype": SHORT[params["dtype"]]})
        assert_same(got, wanted["y"], name)


@pytest.mark.parametrize("spread", [False, True])
def test_delayed(client, spread):
    keys = (
        {"select": "gpu=:2", "split": {"x": -1}, "join": -1}
        if spread
        else {"select": "gpu=0", "mode": "first"}
    )
    for name, params, given, wanted in cases("delayed"):
        state = f"{name} {spread}"
        args = {"state": state, "format": params["fmt"], "history": params["history_len"]}
        for step in range(given["x"]["shape"][0]):
            args |= {"x": row(given["x"], step), "over": "*" if spread else None}
            got = client.call("tensor.to_float8_delayed", args, **keys)
            assert_same(got, row(wanted["q"], step), name)
            assert_same(got["scale"], row(wanted["scale"], step), name)
            (history,) = client.call("tensor.get", {"x": state}, select="gpu=0")
            assert_same(history, row(wanted["history"], step), name)
            assert_same(tensor(array(history)[0]), row(wanted["amax"], step), name)
            (after,) = client.call(
                "tensor.to_float8_dynamic", {"x": state, "format": params["fmt"]}, select="gpu=0"
            )
            assert_same(after["scale"], row(wanted["next_scale"], step), name)


def test_allgather(client):
    steps = [{"op": "to_float8_dynamic", "args": {"x": "shard", "over": "*"}}, {"op": "all_gather"}]
    for name, params, given, wanted in cases("allgather"):
        shards = np.split(array(given["x"]), np.cumsum(params["shard_rows"])[:-1])
        for rank, shard in enumerate(shards):
            x = tensor(shard, given["x"]["dtype"])
            client.call("tensor.put", {"x": x, "out": "shard"}, select=f"gpu={rank}")
        steps[0]["args"]["format"] = params["fmt"]
        results = client.call("worker.run", {"steps": steps}, select=f"gpu=:{len(shards)}")
        assert len(results) == len(shards)
        for got in results:
            assert_same(got, wanted["q"], name)
            assert_same(got["scale"], wanted["scale"], name)


def test_matmul(client, backend):
    on_tensor_cores = backend[0] == "auto"
    for name, params, given, wanted in cases("matmul"):
        x, weight = (
            {
                **given[side],
                "block": params[f"{side}_block"],
                "scale_inv": given[f"{side}_scale_inv"],
            }
            for side in "ab"
        )
        got = array(client.one("tensor.linear", {"x": x, "weight": weight}))
        unit = 0 if params["exact"] else (x["shape"][1] + 4) * 2.0**-24
        bound = (unit + (2.0**-11 if on_tensor_cores else 0)) * (
            abs(decode(x)) @ abs(decode(weight)).T
        )
        assert (abs(got - array(wanted["y"])) <= bound).all(), name
