"""A Python actor on the package's own program, with each library that is opened at run time.

With --bundled, no process may load a library that manylinux does not promise.
"""

import os
import re
import socket
import sys
import urllib.request
from pathlib import Path

import numpy as np

import meshcast

SYSTEMS_OWN = r"ld-linux|lib(c|m|mvec|dl|rt|pthread|resolv|z|gcc_s|stdc\+\+)\.so"

rows = meshcast.Actor("rows")


@rows.op
def project(x, weight, ctx):
    return ctx.run("linear", x=x, weight=weight)  # this many rows take OpenBLAS


def libraries(pid):
    return set(re.findall(r" (/.*\.so[.\d]*)$", Path(f"/proc/{pid}/maps").read_text(), re.M))


with socket.create_server(("127.0.0.1", 0)) as free:
    metrics = f"127.0.0.1:{free.getsockname()[1]}"
meshes = {"python": {"shape": 2}, "builtin": {"shape": 1, "launch": "thread"}}
x, w = np.random.default_rng(0).standard_normal((2, 1024, 256), np.float32)

with meshcast.up(config={"metrics": metrics, "meshes": meshes}, actors=[rows]) as mesh:
    for name, op in ("python", "rows.project"), ("builtin", "tensor.linear"):
        y = mesh.call(op, {"x": x, "weight": w}, mesh=name, split={"x": 0}, join=0)
        assert np.allclose(y, x @ w.T, atol=1e-3)
    assert b"meshcast_requests_total" in urllib.request.urlopen(f"http://{metrics}/metrics").read()

    worker, broker = (mesh.call("worker.whoami", mesh=name)[0]["pid"] for name in meshes)
    assert Path(f"/proc/{broker}/exe").resolve().parent == Path(meshcast.__file__).resolve().parent
    assert any("tcmalloc" in path for path in libraries(broker))
    assert not any("tcmalloc" in path for path in libraries(worker))
    if "--bundled" in sys.argv:
        loaded = libraries(broker) | libraries(worker) - libraries(os.getpid())
        outside = [Path(path).name for path in loaded if not path.startswith(sys.prefix)]
        pythons_own = r".*\.cpython-"
        assert not [name for name in outside if not re.match(f"{SYSTEMS_OWN}|{pythons_own}", name)]
print("the actor's results are right")
