"""Brokers, workers and clients of different builds, talking to each other."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
from builds import TODAY, run
from harness import PATIENCE_S, array, eventually, mesh, normal, tensor

RANKS = range(4)


@contextmanager
def joined(server, workers, folder, security="", flags=()):
    """A broker of one build, with a `meshcast worker` of each build in `workers`."""
    config = security + "workers_listen: tcp://127.0.0.1:*\n"
    config += mesh(f"gpu={len(workers)}", launch="external")
    with server.broker(folder, config, wait=False) as broker, ExitStack() as stack:
        endpoint = eventually(lambda: re.search(r"workers join at (\S+)\n", broker.log()))[1]
        processes = [
            stack.enter_context(build.worker(endpoint, rank, *flags))
            for rank, build in enumerate(workers)
        ]
        eventually(
            lambda: broker.log().count(" is up") == len(workers) or any(map(has_ended, processes))
        )
        assert not any(map(has_ended, processes)), broker.log()
        broker.wait_until_ready()
        yield broker


def has_ended(process):
    return process.poll() is not None


def has_blocks(pid):
    """Whether the process has mapped blocks of shared memory."""
    return "memfd:meshcast" in Path(f"/proc/{pid}/maps").read_text()


@pytest.fixture(scope="module", params=["todays-broker", "released-broker"])
def client(request, release, tmp_path_factory):
    """Of a mesh whose even ranks are released workers, and whose odd ranks are today's."""
    server = TODAY if request.param == "todays-broker" else release
    with joined(server, [release, TODAY] * 2, tmp_path_factory.mktemp("mesh")) as broker:
        client = broker.client()
        yield client
        assert client.call("broker.status")["counters"]["workers_lost"] == 0


@pytest.mark.parametrize("mode", ["call", "first"])
@pytest.mark.parametrize("select", ["", "gpu=0", "gpu=1", "?"])
def test_a_run_of_small_calls(client, select, mode):
    """Many alike are in flight at once, which lets both ends batch and abbreviate them."""
    for n in range(300):
        meta = {"n": n} if n % 50 == 0 else None
        client.send("worker.echo", {"n": n}, id=n, select=select, mode=mode, meta=meta)
    replies = {reply["id"]: reply for reply in [client.receive() for _ in range(300)]}
    for n in range(300):
        if mode == "first":
            assert replies[n]["result"] == {"n": n}
        else:
            assert replies[n]["results"] == [{"n": n}] * (1 if select else len(RANKS))


def test_coordinates_errors_and_timings(client):
    who = client.call("worker.whoami", select="gpu=1:3")
    assert [(w["rank"], w["coords"]) for w in who] == [(1, {"gpu": 0}), (2, {"gpu": 1})]
    reply = client.fails("not_found", "absent", "tensor.get", {"x": "absent"})
    assert [error["code"] for error in reply["errors"]] == ["not_found"] * len(RANKS)
    timings = client.ask("worker.sleep", {"ms": 2}, timings=True)["timings"]
    assert [us >= 2000 for us in timings["compute_us"]] == [True] * len(RANKS)


def test_an_abort_frees_every_worker(client):
    client.fails("timeout", "", "worker.sleep", {"ms": 3_600_000}, timeout_ms=100)
    assert client.call("worker.echo") == [{}] * len(RANKS)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("size", [8, 256, 1024], ids=["inline", "frames", "shared-memory"])
def test_split_and_join(client, size, axis):
    x = normal(size, size)
    for factor in 2, 3, 4:
        got = client.call("tensor.mul", {"x": tensor(x), "y": factor}, split={"x": axis}, join=axis)
        np.testing.assert_array_equal(array(got), x * factor)


def test_every_worker_shares_memory_with_the_broker(client):
    def all_have_blocks():
        client.call("tensor.relu", {"x": tensor(normal(1 << 17))})
        return all(has_blocks(worker["pid"]) for worker in client.workers())

    eventually(all_have_blocks)


@pytest.mark.parametrize("columns", [4, 1 << 17])
def test_collectives(client, columns):
    x = np.arange(len(RANKS) * columns, dtype=np.float32).reshape(len(RANKS), columns)
    total = x.sum(axis=0, keepdims=True)

    def results(op, **args):
        return client.call(f"tensor.{op}", {"x": tensor(x), **args}, split={"x": 0})

    assert results("all_reduce") == [tensor(total)] * len(RANKS)
    assert results("all_gather") == [tensor(x)] * len(RANKS)
    assert results("reduce_scatter", axis=1) == list(map(tensor, np.hsplit(total, len(RANKS))))
    for root in 0, 1:
        assert results("broadcast", root=root) == [tensor(x[root : root + 1])] * len(RANKS)


def test_a_cast_over_pieces_gives_the_bytes_of_the_whole(client):
    x = tensor(normal(8, 64))
    pieces = client.call("tensor.to_float8_dynamic", {"x": x, "over": "*"}, split={"x": 0}, join=0)
    assert client.call("tensor.to_float8_dynamic", {"x": x}) == [pieces] * len(RANKS)


def test_the_command_line_as_a_client(pair, tmp_path):
    caller, server = pair
    x = normal(512, 512)
    np.save(tmp_path / "x.npy", x)
    with server.broker(tmp_path, mesh("gpu=2")) as broker:
        options = {"env": {"MESHCAST_CONNECT": broker.endpoint}, "cwd": tmp_path}
        words = "call tensor.relu x=@x.npy --split x=0 --join 0 --timings -o y.npy"
        caller.run(*words.split(), **options)
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.maximum(x, 0))
        streamed = caller.run("call", "worker.echo", "a=1", "--mode", "stream", **options)
        assert streamed.count("{a: 1}") == 2
        assert "not_found" in caller.run("call", "tensor.get", "x=absent", status=1, **options)
        assert caller.run("status", **options).count(" up  ") == 2
        assert "\nweight " in caller.run("describe", "tensor.linear", **options)


def test_the_command_line_shares_memory_with_the_broker(pair, tmp_path):
    caller, server = pair

    def bench_has_blocks():
        flags = ["--connect", broker.endpoint, "--size", "512", "--time-ms", "50", "--kernels", "1"]
        with subprocess.Popen([caller.program, "bench", *flags]) as bench:
            try:
                eventually(lambda: has_ended(bench) or has_blocks(bench.pid))
                seen = not has_ended(bench)
                assert bench.wait(PATIENCE_S) == 0
            finally:
                bench.kill()
        return seen

    with server.broker(tmp_path, mesh("gpu=2")) as broker:
        eventually(bench_has_blocks)


@pytest.mark.parametrize("broker_is_released", [False, True])
def test_the_releases_python_examples_on_todays_package(release, broker_is_released, tmp_path):
    server = release if broker_is_released else TODAY
    examples = release.source / "examples" / "python"
    config = mesh("w=2", command=json.dumps([sys.executable, str(examples / "worker.py")]))
    with server.broker(tmp_path, config, env=TODAY.env) as broker:
        shown = run(sys.executable, examples / "client.py", broker.endpoint, env=TODAY.env)
    assert shown.endswith("got (1000, 256): mean 0.0, deviation 1.0\n")


@pytest.mark.parametrize("broker_is_released", [False, True])
def test_the_releases_keys_work_under_curve(release, broker_is_released, tmp_path):
    for name in "broker", "client", "worker", "stranger":
        release.run("keygen", tmp_path / name)

    def flags(name):
        return ["--key", f"{tmp_path}/{name}.key_secret", "--broker-key", f"{tmp_path}/broker.key"]

    server = release if broker_is_released else TODAY
    security = "security: {key: broker.key_secret, clients: client.key, workers: worker.key}\n"
    with joined(server, [release, TODAY], tmp_path, security, flags("worker")) as broker:
        call = ["call", "worker.echo", "a=1", "--connect", broker.endpoint]
        for caller in release, TODAY:
            assert caller.json(*call, *flags("client"))["results"] == [{"a": 1}] * 2
            assert "refused the key" in caller.run(*call, *flags("stranger"), status=1)

        script = "import meshcast; print(list(meshcast.Client().call('worker.echo', {'a': 1})))"
        keys = {
            "MESHCAST_CONNECT": broker.endpoint,
            "MESHCAST_KEY": f"{tmp_path}/client.key_secret",
            "MESHCAST_BROKER_KEY": f"{tmp_path}/broker.key",
        }
        for package in release, TODAY:
            assert (
                run(sys.executable, "-c", script, env=package.env | keys) == f"{[{'a': 1}] * 2}\n"
            )


def test_released_workers_run_the_programs_of_a_reload(release, tmp_path):
    programs = "programs: {p: [{op: mul, args: {y: 2}}]}\n"
    with joined(TODAY, [release, TODAY], tmp_path, programs) as broker:
        client, path = broker.client(), tmp_path / "mesh.yaml"
        for factor in 2, 3, 2:
            path.write_text(re.sub(r"y: \d", f"y: {factor}", path.read_text()))
            client.call("broker.reload")
            results = client.call("worker.run", {"program": "p", "x": tensor(np.float32([1]))})
            assert [array(result).item() for result in results] == [factor] * 2
