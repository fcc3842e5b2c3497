"""The layout that docs/architecture.md describes: includes run one way, and folders stay small."""

import re
from collections import Counter
from pathlib import Path

import pytest
from harness import ROOT

# What the files under a path may include, besides each other and the public headers. A file
# follows the longest path that it lies under.
MAY_USE = {
    "codec/base": [],
    "codec/protocol": ["codec"],
    "codec/files": ["codec"],
    "codec": [],
    "transport": ["codec"],
    "backend": ["codec"],
    "cuda/plan": ["backend", "codec"],
    "cuda/kernels": ["cuda/plan", "backend", "codec"],
    "cuda/eval": ["cuda/runtime", "cuda/plan", "backend", "codec"],
    "cuda/runtime": ["cuda", "backend", "codec"],
    "actors/cpu": ["backend", "codec"],
    "actors/runtime": ["backend", "transport/shm", "codec"],
    "actors/tensor": ["actors/runtime", "cuda/plan", "backend", "transport/shm", "codec"],
    "actors/builtin": ["actors/tensor", "actors/runtime", "codec"],
    "actors/plugin": ["actors/builtin", "actors/tensor", "actors/runtime", "codec"],
    "actors/selftest": ["actors/builtin", "actors/tensor", "actors/runtime", "backend", "codec"],
    "actors/worker": [
        "actors/actors.h",
        "actors/plugin",
        "actors/builtin",
        "actors/runtime",
        "backend",
        "transport",
        "codec",
    ],
    "actors": ["transport", "codec"],
    "broker/config": ["transport", "codec"],
    "broker/config/sections": ["broker/pipeline/formats", "broker/config", "transport", "codec"],
    "broker/core": ["broker/config", "codec"],
    "broker/io": ["broker/core", "broker/config", "transport", "codec"],
    "broker/launch": ["broker/config", "transport", "codec"],
    "broker/state": ["broker/core", "broker/config", "codec"],
    "broker/metrics": ["broker/config", "transport", "codec"],
    "broker/pipeline/formats": ["broker/config", "codec"],
    "broker/pipeline/ends": [
        "broker/pipeline/ports.h",
        "broker/pipeline/formats",
        "broker/io",
        "broker/core",
        "broker/config",
        "transport",
        "codec",
    ],
    "broker/pipeline": ["broker/core", "broker/config", "codec"],
    "broker": ["transport", "codec"],
    "clients/c": ["transport", "codec"],
    "clients/python/runtime": ["actors", "backend", "transport", "codec"],
    "clients/embed": ["actors", "broker", "transport", "codec"],
    "cli": ["clients", "actors", "broker", "cuda/plan", "backend", "transport", "codec"],
}
# Nothing under these paths includes a system header that starts so.
SYSTEM_BANS = {
    "codec": ("zmq", "czmq", "sys/socket"),
    "broker/core": ("zmq", "czmq", "sys/", "unistd", "time"),
    "backend": ("cuda", "zmq", "czmq"),
    "cuda/plan": ("cuda", "cublas", "nccl"),
}
SUFFIXES = {".c", ".h", ".cu", ".cuh", ".cpp", ".py"}
PARTS = {path.split("/")[0] for path in MAY_USE}


def sources(parts):
    found = (path for part in parts for path in (ROOT / part).rglob("*"))
    return [path.relative_to(ROOT) for path in found if path.suffix in SUFFIXES]


def wrong_includes(path, text):
    layers = [layer for layer in MAY_USE if path.is_relative_to(layer)]
    if not layers:
        return ["(its folder is in no layer)"]
    own = max(layers, key=len)
    allowed = [own, "meshcast", *MAY_USE[own]]
    banned = sum((bans for layer, bans in SYSTEM_BANS.items() if path.is_relative_to(layer)), ())
    ours = re.findall(r'^#\s*include "(.*)"', text, re.M)
    system = re.findall(r"^#\s*include <(.*)>", text, re.M)
    return [
        name for name in ours if ".." in name or not any(map(Path(name).is_relative_to, allowed))
    ] + [name for name in system if name.startswith(banned)]


def test_includes_run_one_way():
    files = [path for path in sources(PARTS) if path.suffix != ".py"]
    assert len(files) > 200
    wrong = {str(path): wrong_includes(path, (ROOT / path).read_text()) for path in files}
    assert {path: names for path, names in wrong.items() if names} == {}


@pytest.mark.parametrize(
    ("path", "include"),
    [
        ("clients/c/client.c", '"broker/broker.h"'),
        ("clients/c/client.c", '"clients/embed/config_checks.h"'),
        ("broker/config/sections/root.c", '"broker/core/core.h"'),
        ("actors/runtime/call.c", '"cuda/runtime/gpu.h"'),
        ("actors/runtime/call.c", '"actors/tensor/tensor_op.h"'),
        ("codec/value/value.c", "<zmq.h>"),
        ("transport/keys.c", '"codec/../broker/broker.h"'),
    ],
)
def test_a_wrong_include_is_seen(path, include):
    assert wrong_includes(Path(path), f"#include {include}\n") == [include[1:-1]]


def test_no_folder_holds_more_than_20_source_files():
    counts = Counter(str(path.parent) for path in sources([*PARTS, "tests", "examples"]))
    assert {folder: count for folder, count in counts.items() if count > 20} == {}
