"""Plugins in real workers: the two examples, and tests/actors/probe_plugin.c."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import DEADLINES_MS, PROGRAM, Broker, array, eventually, mesh, normal, tensor

GAIN, DARK, PROBE = (PROGRAM.parent / f"lib{name}.so" for name in ("gain", "dark_frame", "probe"))
ALL = f'["{GAIN}", "{DARK}", "{PROBE}"]'


@pytest.fixture(scope="module", params=["process", "thread"])
def broker(request, backend, tmp_path_factory):
    devices, env = backend
    init = "[{actor: probe, op: stash, args: {name: start}}]"
    config = mesh("host=2,gpu=2", devices, plugins=ALL, launch=request.param, init=init)
    with Broker(tmp_path_factory.mktemp("mesh"), config, env=env) as running:
        yield running


@pytest.fixture(scope="module")
def client(broker):
    return broker.client()


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("count", [0, 3, 50000])
def test_gain(client, dtype, count):
    x = normal(count, 2).view(dtype)
    got = array(client.one("gain.apply", {"x": tensor(x), "factor": 3}))
    assert got.dtype == x.dtype and np.array_equal(got, x * np.float32(3))


def test_dark_frame(client, backend):
    if "MESHCAST_SHIM_DEVICES" in backend[1] and b".nv_fatbin" in DARK.read_bytes():
        pytest.skip("a real kernel cannot run on the shim")
    x = np.random.default_rng(0).integers(0, 1 << 16, (4, 511, 129), np.uint16)
    dark, gain = normal(*x.shape, seed=1), normal(*x.shape, seed=2)
    for name, values in {"dark": dark, "gain": gain}.items():
        client.call("tensor.put", {"x": tensor(values), "out": name}, split={"x": 0})
    args = {"x": tensor(x), "dark": "dark", "gain": "gain"}
    got = client.call("dark_frame.correct", args, split={"x": 0}, join=0)
    assert np.array_equal(array(got), (x - dark) * gain)
    client.fails("bad_argument", "dark must be float32, with", "dark_frame.correct", args)
    client.fails("bad_argument", "uint16, not float32", "dark_frame.correct", {**args, "x": "dark"})


def test_steps_names_and_out(client):
    x = normal(5)
    double = {"actor": "gain", "op": "apply", "args": {"factor": 2}}
    steps = [double, {"op": "add", "args": {"y": 1}}, double, double, {"op": "relu"}]
    got = client.one("worker.run", {"steps": steps, "x": tensor(x)})
    assert np.array_equal(array(got), np.maximum((x * 2 + 1) * 4, 0))
    kept = client.call("gain.apply", {"x": "start", "factor": 2, "out": "twice"})
    assert kept == [{"dtype": "float32", "shape": [2]}] * 4
    assert client.call("probe.peek", {"name": "twice"}) == [0, 2, 4, 6]
    client.fails("bad_argument", "no tensor comes before", "worker.run", {"steps": [double]})


def test_a_handler_knows_its_place(client):
    got = client.call("probe.where", select="gpu=1", meta={"train": 7})[1]
    gpu = client.one("worker.whoami")["device"] != "cpu"
    place = {"rank": 3, "cast_rank": 1, "coords": {"host": 1}, "meta": {"train": 7}}
    assert got == {**place, "gpu": gpu, "stream": gpu}


def test_a_handler_gets_the_declared_kinds_from_any_language(client):
    two, scalar = tensor(np.int8(2)), tensor(np.float32(1))
    args = {"integer": two, "number": two, "x": scalar | {"shape": None}, "anything": b"a"}
    got = client.one("probe.echo", args)
    assert got == {"integer": 2, "number": 2.0, "x": scalar, "anything": b"a"}
    client.call("gain.apply", {"x": b"start", "factor": 2, "out": b"named as bin"})
    assert client.call("probe.peek", {"name": b"named as bin"}) == [0, 2, 4, 6]
    assert "data" in client.one("gain.apply", {"x": scalar, "factor": 2, "out": ""})


def test_values_state_and_collectives(client):
    q = client.one("tensor.to_float8_dynamic", {"x": tensor(normal(2, 4)), "block": [1, 0]})
    anything = [None, True, -1, 2**64 - 1, "é", b"\0", {1: [tensor(normal(3))]}, q]
    got = client.one("probe.echo", {"anything": anything, "integer": 2.0, "x": q})
    assert got == {"anything": anything, "integer": 2, "number": 0.5, "x": q}
    assert type(got["integer"]) is int
    client.call("probe.count", select="host=0")
    assert client.call("probe.count") == [2, 2, 1, 1]
    sums = client.call("probe.sum", {"x": "start"}, select="host=1")
    assert [array(total).tolist() for total in sums] == [[5, 14]] * 2


def test_refusals(client):
    x = tensor(normal(2))
    client.fails("bad_argument", "needs the argument 'factor'", "gain.apply", {"x": x})
    client.fails("bad_argument", "unknown argument 'y'", "gain.apply", {"x": x, "y": 1})
    client.fails("bad_argument", "factor must be a number", "gain.apply", {"x": x, "factor": "a"})
    client.fails("bad_argument", "not int64", "gain.apply", {"x": tensor([1]), "factor": 1})
    client.fails("not_found", "'absent'", "gain.apply", {"x": "absent", "factor": 1})
    client.fails("bad_argument", "with out", "probe.where", {"out": "a"})
    client.fails("bad_selection", "stateful", "probe.count", select="?")
    for how, code, text in [
        ("text", "bad_argument", "not UTF-8"),
        ("loop", "too_large", "nested"),
        ("shape", "bad_argument", "negative"),
        ("op", "unknown_op", "tensor.nope"),
        ("emit", "unsupported", "lacks the flag MC_OP_EMITS"),
        ("silent", "failed", "gave no cause"),
    ]:
        client.fails(code, text, "probe.misbehave", {"name": how})
    assert client.call("probe.peek", {"name": "start"}) == [0, 1, 2, 3]


def test_a_handler_hears_of_its_deadline(broker, client):
    for ms in DEADLINES_MS:
        client.fails("timeout", "", "probe.spin", timeout_ms=ms)
        assert client.call("probe.peek", {"name": "start"}) == [0, 1, 2, 3]
        if "probe spins" in broker.log():
            break
    broker.await_log("probe spins")


def test_describe_destroy_and_a_crash(tmp_path):
    with Broker(tmp_path, mesh("w=2", plugins=ALL)) as broker:
        client = broker.client()
        probe = client.call("broker.describe")["probe"]
        assert probe["count"]["stateful"] and probe["echo"]["help"] == "Its arguments."
        assert probe["echo"]["args"]["number"]["default"] == 0.5
        assert str(PROBE) not in Path(f"/proc/{broker.process.pid}/maps").read_text()
        client.call("probe.count")
        client.fails("worker_lost", "", "probe.misbehave", {"name": "crash"})
        client.wait_until_up()
        assert client.call("probe.count") == [2, 1]
    assert sorted(re.findall(r"probe destroyed after (\d)", broker.log())) == ["1", "2"]


def run(folder, command, config, fault=""):
    (folder / "mesh.yaml").write_text(f"listen: tcp://127.0.0.1:*\n{config}")
    env = {**os.environ, "PROBE_FAULT": fault}
    argv = [PROGRAM, command, "mesh.yaml"]
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("abi", "built for plugin ABI 2"),
        ("size", "MC_ACTOR_HEAD"),
        ("builtin", "'tensor' is built in"),
        ("clash", f"'gain' is taken by {GAIN}"),
        ("name", "'a.b' cannot name an actor"),
        ("handle", "has no handle"),
        ("ops", "1 to 256 ops"),
        ("twice", "two ops are named 'a'"),
        ("flags", "newer meshcast"),
        ("out", "op 'a': it already has the argument 'out'"),
        ("handle_batch", "op 'together': it has MC_OP_BATCH, and its actor no handle_batch"),
        ("unflagged", "its batch needs the flag MC_OP_BATCH"),
        ("max", "batch.max must be"),
        ("emits", "a batch op cannot emit"),
        ("crash", "signal 9"),
    ],
)
def test_a_broken_table_is_found_before_anything_starts(tmp_path, fault, cause):
    for command in "check", "up":
        done = run(tmp_path, command, mesh("w=1", plugins=ALL), fault)
        assert done.returncode == 2 and f"mesh.yaml:6: plugin {PROBE}: " in done.stderr
        assert cause in done.stderr


def test_a_file_that_is_no_plugin(tmp_path):
    done = run(tmp_path, "check", mesh("w=1", plugins="mesh.yaml"))
    assert done.returncode == 2 and re.search("mesh.yaml:6: .* cannot load it", done.stderr)
    done = run(tmp_path, "check", mesh("w=1", plugins=PROGRAM.parent / "libmeshcast.so"))
    assert done.returncode == 2 and "does not export the function mc_plugin_actor" in done.stderr


@pytest.mark.parametrize("launch", ["process", "thread"])
def test_a_failing_create_stops_the_start(tmp_path, launch):
    done = run(tmp_path, "up", mesh("w=1", plugins=ALL, launch=launch), "create")
    assert done.returncode == 1
    assert f"cannot create actor 'probe' of {PROBE}: rank 0 has no licence" in done.stderr


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("{actor: gian, op: apply}", "(known: worker, tensor, gain, dark_frame, probe)"),
        ("{actor: gain, op: apply, args: {x: a}}", "needs the argument 'factor'"),
        ("{actor: probe, op: sum, args: {x: a}}", "no collectives"),
    ],
)
def test_bad_steps_have_their_line(tmp_path, step, cause):
    done = run(tmp_path, "check", mesh("w=1", plugins=ALL, init=f"[{step}]"))
    assert done.returncode == 2 and "mesh.yaml:7: " in done.stderr and cause in done.stderr


def test_a_pipeline_step_is_checked_with_the_message_as_x(tmp_path):
    config = mesh("w=2", plugins=ALL) + (
        "pipelines:\n  p:\n"
        '    from: {socket: pull, bind: "tcp://127.0.0.1:*", format: meshcast}\n'
        '    to: {socket: push, bind: "tcp://127.0.0.1:*", format: meshcast}\n'
        '    steps: [{select: "?", actor: %s}]\n'
    )
    assert run(tmp_path, "check", config % "gain, op: apply, args: {factor: 2}").returncode == 0
    done = run(tmp_path, "check", config % "probe, op: count")
    assert done.returncode == 2 and "mesh.yaml:11: probe.count is stateful" in done.stderr


def test_programs_may_use_any_mesh_and_meshes_share_plugins(tmp_path):
    meshes = mesh("w=1") + "".join(f'  {m}: {{shape: w=1, plugins: "{GAIN}"}}\n' for m in "ab")
    program = meshes + "programs: {p: [{actor: gain, op: apply, args: {%s: 2}}]}"
    assert run(tmp_path, "check", program % "factor").returncode == 0
    assert "mesh.yaml:8: unknown argument 'f'" in run(tmp_path, "check", program % "f").stderr


def test_an_external_worker_brings_its_plugin(up):
    init = "[{actor: probe, op: stash, args: {name: start}}]"
    config = "workers_listen: tcp://127.0.0.1:*\n" + mesh("w=1", launch="external", init=init)
    broker = up(config, wait=False)
    endpoint = eventually(lambda: re.search(r"workers join at (\S+)\n", broker.log()))[1]
    argv = [PROGRAM, "worker", "--connect", endpoint, "--rank", "0", "--plugin", PROBE.name]
    with subprocess.Popen([*argv, "--device", "cpu"], cwd=PROBE.parent) as worker:
        try:
            broker.wait_until_ready()
            assert broker.client().call("probe.peek", {"name": "start"}) == [0]
        finally:
            worker.terminate()
    assert worker.returncode == 0
