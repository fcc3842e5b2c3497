import json
import os
import signal
import subprocess
from contextlib import ExitStack

import pytest
from harness import PROGRAM, Broker, mesh
from streams import Pipe, Streams, port

SHIM = PROGRAM.parent / "libmeshcast_cuda_shim.so"

# A shell starts a background job with SIGINT ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Not the user's own folder.
os.environ.setdefault("MESHCAST_KERNEL_CACHE", os.fspath(PROGRAM.parent / "kernel-cache"))


@pytest.fixture
def up(tmp_path_factory):
    """Starts brokers that last until the test ends."""
    with ExitStack() as stack:

        def start(config, folder=None, **options):
            folder = folder or tmp_path_factory.mktemp("mesh")
            return stack.enter_context(Broker(folder, config, **options))

        yield start


@pytest.fixture
def pipe(tmp_path):
    """Starts a pipeline from the keys of its input, and optionally those of its output."""
    with ExitStack() as stack:

        def start(to=None, steps=(), **keys):
            pipeline = {"from": port("pull", **keys), "steps": list(steps), "errors": port("push")}
            pipeline["to"] = port("push", **(to or {}))
            config = f"{mesh('w=1')}pipelines:\n  p: {json.dumps(pipeline)}\n"
            return Pipe(stack.enter_context(Streams(tmp_path, config)))

        yield start


def has_gpu():
    probe = [PROGRAM, "call", "--local", "1", "--json", "worker.whoami"]
    return "cuda:0" in subprocess.run(probe, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="session", params=["cpu", "portable", "shim", "gpu"])
def backend(request):
    """The `devices` and the environment that put a mesh on each back end.

    On `shim` the CUDA module's own code runs on the host, with a pretend GPU per rank.
    """
    if request.param == "gpu":
        if not has_gpu():
            pytest.skip("no GPU")
        return "auto", {}
    if request.param == "shim":
        if not SHIM.exists():
            pytest.skip("the host shim is not built")
        return "auto", {"MESHCAST_CUDA_MODULE": os.fspath(SHIM), "MESHCAST_SHIM_DEVICES": "8"}
    return "cpu", {"MESHCAST_CPU": "portable"} if request.param == "portable" else {}
