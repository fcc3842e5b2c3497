"""Configs and command lines in the forms that people type."""

import json
import os
import random
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import PYTHON_PACKAGE, Broker, array, mesh, tensor
from test_cli import meshcast, serving


@pytest.fixture(scope="module")
def endpoint():
    with serving("--workers", "1", "--listen", "localhost:*") as (_, endpoint):
        yield endpoint.replace("tcp://127.0.0.1", "localhost")


@pytest.fixture
def call(endpoint, tmp_path):
    def run(*words, status=0):
        flags = ["--connect", endpoint, "--json"]
        done = meshcast("call", *words, *flags, status=status, cwd=tmp_path)
        return done.stderr if status else json.loads(done.stdout)["results"][0]

    return run


def column(*values):
    return {"dtype": "float32", "shape": [len(values), 1], "data": list(values)}


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("tensor.relu x=[1,-2]", {"shape": [2], "data": [1, 0]}),
        ("tensor.get x=[[16777217],[1_000]]", {"dtype": "int64", "data": [16777217, 1000]}),
        ("tensor.get x=[[[1,0.5]]]", {"dtype": "float32", "shape": [1, 1, 2], "data": [1, 0.5]}),
        ("tensor.get x=[true,false]", {"dtype": "bool", "data": [True, False]}),
        ("tensor.get x=[[],[]]", {"dtype": "float32", "shape": [2, 0]}),
        ("tensor.view x=[1,2,3,4] shape=2,-1", {"shape": [2, 2]}),
        ("tensor.view x=[[1,2]] shape=2", {"shape": [2]}),
        ("tensor.convert x=[1] dtype=bf16", {"dtype": "bfloat16"}),
        ("tensor.convert x=[1] dtype=torch.half", {"dtype": "float16"}),
        (
            "tensor.to_float8_dynamic x=[[7],[3]] block=1,0 pow2=yes format=torch.float8_e5m2",
            {"dtype": "float8_e5m2", "block": [1, 0], "scale": column(8192, 16384)},
        ),
        ("worker.run x=[-1,2] steps=[{'op':tensor.relu}]", {"data": [0, 2]}),
        (
            "worker.run steps=[{'op':worker.echo,'args':{'a':no}}]",
            {"a": "no"},
        ),
        (
            "worker.run x=[7] steps=[{'op':to_float8_dynamic,'args':{'inverse':on}}]",
            {"scale_inv": column(1 / 64)},
        ),
        # Where no type is due, nothing changes.
        ("worker.echo x=[1] a=no b=1_0 c=1,0", {"x": [1], "a": "no", "b": "1_0", "c": "1,0"}),
    ],
)
def test_arguments(call, words, wanted):
    result = call(*words.split())
    assert {key: result[key] for key in wanted} == wanted


@pytest.mark.parametrize(
    ("words", "status", "advice"),
    [
        ("tensor.relu x=[[1],[2,3]]", 2, "x: the rows of a tensor must all have one length"),
        ("tensor.relu x=[1,a]", 2, "x: each item must be a number"),
        ("tensor.convert x=[1] dtype=float", 1, "write float32 or float64"),
        ("tensor.to_float8_dynamic x=[1] format=bf16", 1, "one of e4m3, e5m2"),
        ("tensor.to_float8_delayed x=[1] state=s history=0", 2, "history must be"),
        ("tensor.to_float8_dynamic x=[[1]] block=1,024", 1, "block must be"),
        ("tensor.relu x=w.npz:a", 1, "write x=@w.npz:a"),
        ("tensor.load path=@w.npy", 2, "leave the @ out"),
        ("worker.echo to=@ada", 2, "text that starts with @ needs quotes"),
        ("worker.sleep ms=1m --timeout 0.05s", 1, "timeout"),
        ("worker.echo --timeout 1.5", 2, "seconds are written as in 1.5s"),
        ("worker.echo --timeout 5y", 2, "a duration such as 30s"),
    ],
)
def test_advice(call, words, status, advice):
    assert advice in call(*words.split(), status=status)


@pytest.mark.parametrize(
    ("flag", "warns"),
    [("--timeout 30000", True), ("--timeout=30000", True), ("--timeout 30s", False)]
    + [("--timeout-ms 30000", False), ("--timeout-ms=30000", False)],
)
def test_a_bare_timeout_gets_a_warning(endpoint, flag, warns):
    log = meshcast("call", "worker.sleep", "ms=50", *flag.split(), "--connect", endpoint).stderr
    assert "--timeout 30000 means 30000 milliseconds" in log if warns else log == ""


def environment(pid):
    entries = Path(f"/proc/{pid}/environ").read_text().split("\0")
    return [entry for entry in entries if entry.startswith("FORMS_")]


def test_env_and_typed_steps_reach_the_workers(tmp_path):
    np.save(tmp_path / "w.npy", np.float32([1, 2]))
    config = mesh(1, env="{FORMS_A: '${FORMS_A}:b', FORMS_N: 010}") + (
        "    init: [{op: tensor.load, args: {path: '${FORMS_FILE}', out: w}}]\n"
        "data_dir: .\n"
        "programs: {p: [{op: add, args: {y: w}}, {op: view, args: {shape: '1,2'}}]}\n"
    )
    with Broker(tmp_path, config, env={"FORMS_A": "a", "FORMS_FILE": "w.npy"}) as broker:
        client = broker.client()
        seen = environment(client.one("worker.whoami")["pid"])
        assert sorted(seen) == ["FORMS_A=a:b", "FORMS_FILE=w.npy", "FORMS_N=010"]
        result = client.one("worker.run", {"program": "p", "x": tensor(np.float32([10, 20]))})
        assert array(result).tolist() == [[11, 22]]


WORKER = """
import os, sys, meshcast
probe = meshcast.Actor("probe")
@probe.op
def started(): return [sys.argv[1:], os.environ["FORMS_A"]]
meshcast.serve(probe)
"""


def test_a_command_is_split_as_a_shell_would(tmp_path):
    dice = random.Random(os.environ.get("MESHCAST_SEED", "1"))
    words = ["".join(dice.choices("ab é'\"\\|;#${}", k=dice.randrange(6))) for _ in range(300)]
    spellings = [
        shlex.quote,
        lambda word: "".join("\\" + c for c in word) or "''",
        lambda word: '"' + "".join("\\" * (c in '"\\$') + c for c in word) + '"',
    ]
    text = " ".join(dice.choice(spellings)(word) for word in words)
    (tmp_path / "w.py").write_text(WORKER)
    command = json.dumps(f"{shlex.quote(sys.executable)} w.py \\\n {text}")
    env = json.dumps({"FORMS_A": "b", "PYTHONPATH": str(PYTHON_PACKAGE)})
    with Broker(tmp_path, mesh(1, command=command, env=env)) as broker:
        assert broker.client().one("probe.started") == [words, "b"]


def test_variables_that_stay_get_a_warning(tmp_path):
    def check(line):
        (tmp_path / "c.yaml").write_text(mesh(1) + line)
        done = meshcast("check", "c.yaml", cwd=tmp_path, env={**os.environ, "SET": "x"})
        return done.stdout.replace(str(tmp_path), ""), done.stderr

    assert check("data_dir: ${SET}/d")[1] == ""
    out, log = check("data_dir: ${FORMS_UNSET}/d")
    assert "data_dir /${FORMS_UNSET}/d" in out and "c.yaml:5: ${FORMS_UNSET} is not set" in log
    out, log = check("data_dir: $SET/d")
    assert "data_dir /$SET/d" in out and "write ${SET}" in log
    (tmp_path / "${SET}" / "d").mkdir(parents=True)
    out, log = check("data_dir: ${SET}/d\nlisten: ipc://${SET}/s\nworkers_listen: ipc://${SET}.s")
    assert "data_dir /${SET}/d" in out and "exists under that very name" in log
    assert "listen ipc:///${SET}/s" in out and "workers_listen ipc:///x.s" in out
