"""What a worker makes of the cards and libraries that it finds, on the host shim."""

import pytest
from conftest import SHIM
from harness import mesh

pytestmark = pytest.mark.skipif(not SHIM.exists(), reason="the host shim is not built")


def on_shim(up, shape, **settings):
    env = {f"MESHCAST_SHIM_{name.upper()}": str(value) for name, value in settings.items()}
    return up(mesh(shape, "auto"), env=env | {"MESHCAST_CUDA_MODULE": str(SHIM)})


def devices(broker):
    return [worker["device"] for worker in broker.client().call("worker.whoami")]


def logged(broker, text):
    return broker.await_log(text)


@pytest.mark.parametrize(
    ("fault", "why"),
    [("old_card", "sm_75) is too old"), ("no_pools", "sm_90) has no stream-ordered memory pools")],
)
def test_auto_passes_over_a_card_that_it_cannot_use(up, fault, why):
    broker = on_shim(up, "w=3", devices=3, fault=fault)
    assert devices(broker) == ["cuda:1", "cuda:2", "cuda:1"]
    assert logged(broker, f"auto passes over a card: cuda:0 (host shim, {why}")
    alone = on_shim(up, "w=1", devices=1, fault=fault)
    assert devices(alone) == ["cpu"] and logged(alone, why)


def test_versions_are_logged(up):
    broker = on_shim(up, "w=1")
    assert logged(broker, f"runtime 13.0, NCCL 2.28.9 ({SHIM}), cuBLASLt 13.1.0 ({SHIM})")


def test_old_libraries_are_not_asked_for_what_they_lack(up):
    broker = on_shim(up, "w=1", fault="old_libraries")
    assert logged(broker, "lt_rowwise needs cuBLAS 12.9") and logged(broker, "older than 2.19")
    rowwise = {"dtype": "float8_e4m3fn", "shape": [256, 256], "block": [1, 0]}
    asked = {"op": "linear", "args": {"x": rowwise, "weight": rowwise}}
    assert broker.client().one("tensor.explain", asked)["kernel"] == "lt_scale_after"
