"""When a GPU worker compiles an expression, as the host shim's trace shows it."""

import numpy as np
import pytest
from conftest import SHIM
from harness import array, mesh, tensor

pytestmark = pytest.mark.skipif(not SHIM.exists(), reason="the host shim is not built")


class Worker:
    def __init__(self, up, folder, config="", **env):
        self.trace = folder / "trace"
        self.trace.unlink(missing_ok=True)
        env |= {
            "MESHCAST_CUDA_MODULE": str(SHIM),
            "MESHCAST_SHIM_TRACE": str(self.trace),
            "MESHCAST_KERNEL_CACHE": str(folder / "kernels"),
        }
        self.broker = up(mesh("w=1", "auto") + config, env=env)
        self.client = self.broker.client()

    def count_above(self, threshold, shape=(3, 50), name="y"):
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        args = {"expr": f"sum({name} > {threshold}, axis=-1)", "with": {name: tensor(x)}}
        counts = array(self.client.one("tensor.eval", args))
        np.testing.assert_array_equal(counts, (x > threshold).sum(-1))

    def calls(self, name):
        return self.trace.read_text().split().count(name)


def test_a_pass_is_compiled_once_for_all_numbers_shapes_and_workers(up, tmp_path):
    first = Worker(up, tmp_path)
    assert "NVRTC" not in first.broker.log()
    first.count_above(60.5)
    first.count_above(7.25, shape=(2, 3, 9000), name="from_a_request")
    assert first.calls("nvrtcCompileProgram") == first.calls("cuModuleLoadData") == 1
    (file,) = (tmp_path / "kernels").iterdir()
    assert file.parent.stat().st_mode & 0o077 == 0 and b"60.5" not in file.read_bytes()

    second = Worker(up, tmp_path)
    second.count_above(0.5)
    assert second.calls("nvrtcCompileProgram") == 0


def test_no_code_is_kept_in_data_dir(up, tmp_path):
    worker = Worker(up, tmp_path, f"\ndata_dir: {tmp_path}\n")
    worker.count_above(60.5)
    worker.broker.await_log("kernels lies in data_dir")
    assert not list((tmp_path / "kernels").iterdir())


def test_without_a_usable_nvrtc_only_expressions_fail(up, tmp_path):
    worker = Worker(up, tmp_path, MESHCAST_SHIM_FAULT="old_libraries")
    x = tensor(np.ones(1, np.float32))
    reply = worker.client.fails("unsupported", "need NVRTC", "tensor.eval", {"expr": "-x", "x": x})
    assert "older than 12.1" in reply["error"]["message"]
    assert array(worker.client.one("tensor.add", {"x": x, "y": 1})) == 2
