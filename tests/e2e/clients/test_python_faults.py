"""The Python client under interrupts, limits, a replaced broker and an unusual host."""

import concurrent.futures
import os
import resource
import select
import shutil
import socket
import subprocess
import sys
import time

import pytest
from harness import PATIENCE_S, PROGRAM, Broker, eventually, mesh, stop_process
from python_mesh import ENV, kill

import meshcast


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("mesh"), mesh("gpu=1")) as running:
        yield running


def run(broker, code):
    env = {**os.environ, **ENV, "MESHCAST_CONNECT": broker.endpoint}
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE_S)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


# Python runs a signal's handler as a function starts, and after one written in C returns.
INTERRUPTS = """
import concurrent.futures, itertools, sys, numpy, meshcast
client = meshcast.Client()
client.status()
def interrupt(frame, event, _):
    if event in ("call", "c_return") and next(points) == chosen:
        raise KeyboardInterrupt
for chosen in itertools.count():
    points = itertools.count()
    try:
        sys.setprofile(interrupt)
        {use}
        sys.setprofile(None)
    except KeyboardInterrupt:
        pass
    except RuntimeError:  # from a lock of concurrent.futures.wait's own
        assert "wait(" in {use!r}
    else:
        break
    x = numpy.full(1 << 15 if "numpy" in {use!r} else 1, chosen)
    for _ in range(2):  # the first may find the client's thread still at work
        assert (client.call("worker.echo", dict(x=x))[0]["x"] == chosen).all()
client.close()
print(chosen)
"""


@pytest.mark.parametrize(
    "use",
    [
        "client.call(NAME, ARGS)",
        "client.call('worker.echo', dict(x=numpy.ones(1 << 15)))",
        "list(client.stream(NAME, ARGS))",
        "client.submit(NAME, ARGS).result()",
        "concurrent.futures.wait([client.submit(NAME, ARGS)])",
    ],
)
def test_an_interrupt_at_any_point_leaves_the_client_working(broker, use):
    use = use.replace("NAME, ARGS", "'worker.sleep', dict(ms=2)")
    assert int(run(broker, INTERRUPTS.format(use=use))) > 10


def test_the_limit_on_descriptors_is_an_error_that_passes(broker):
    code = """
import errno, os, resource, meshcast
usual = resource.getrlimit(resource.RLIMIT_NOFILE)
meshcast.Client().close()
before = len(os.listdir("/proc/self/fd"))
for limit in range(3, 100):
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, usual[1]))
    try:
        client = meshcast.Client()
        break
    except OSError as error:
        assert error.errno == errno.EMFILE
client.status()
client.close()
print(limit > 10, len(os.listdir("/proc/self/fd")) - before)
"""
    assert run(broker, code) == "True 0\n"


def test_a_client_that_cannot_connect_anew_says_so_and_recovers(up, tmp_path):
    config = f"listen: ipc://{tmp_path}/s\n" + mesh("gpu=1")
    broker = up(config)
    with meshcast.Client(broker.endpoint) as client:
        future = client.submit("worker.sleep", {"ms": 600_000})
        client.status()
        kill(broker)
        assert isinstance(future.exception(PATIENCE_S), meshcast.NoBroker)
        up(config)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (8, limits[1]))  # enough for poll
        try:
            error = client.submit("worker.echo").exception(PATIENCE_S)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert "Too many open files" in error.message and client.status()


def test_the_next_broker_gets_nothing_even_while_the_clients_thread_is_busy(up, tmp_path):
    config = f"listen: ipc://{tmp_path}/s\nshared_memory: false\n" + mesh("gpu=1")
    broker = up(config)
    with meshcast.Client(broker.endpoint, patience_s=600) as client:
        client.status()
        stop_process(broker.process.pid)
        futures = [client.submit("worker.echo", {"x": bytes(1 << 18)}) for _ in range(20)]
        eventually(lambda: not client._connection.inbox and not client._connection.session.unsent)
        with client._connection.lock:  # holds its thread up, as a long callback would
            client._connection._ring()
            kill(broker)
            watcher = up(config).client()
            time.sleep(0.3)  # in which libzmq would connect again
        assert all(isinstance(it.exception(PATIENCE_S), meshcast.NoBroker) for it in futures)
        assert watcher.call("broker.status")["counters"]["requests"] == 1


def test_calls_wait_for_a_broker_that_starts_later(up, tmp_path):
    with meshcast.Client(f"ipc://{tmp_path}/s", patience_s=600) as client:
        kept, dropped = (client.submit("worker.echo", {"n": n}) for n in range(2))
        dropped.cancel()
        up(f"listen: ipc://{tmp_path}/s\n" + mesh("gpu=1"))
        concurrent.futures.wait([kept], PATIENCE_S)
        assert kept.done() and not isinstance(kept.exception(), meshcast.NoBroker)
        assert client.status()["counters"]["requests"] == 2


def test_memory_is_shared_by_a_python_built_without_memfd(broker):
    code = """
import fcntl, os
for module, word in (os, "memfd_"), (os, "MFD_"), (fcntl, "SEAL"):
    for name in [name for name in dir(module) if word in name]:
        delattr(module, name)
import numpy as np, meshcast
client = meshcast.Client()
assert all(client.call("tensor.relu", {"x": np.ones(1 << 17, "f4")})[0].all() for _ in range(3))
print("memfd:meshcast" in open("/proc/self/maps").read())
"""
    assert run(broker, code) == "True\n"


@pytest.mark.parametrize(("name", "address"), [("six.test", "[::1]"), ("both.test", "127.0.0.1")])
def test_names_are_reached_by_ipv6_only_if_they_have_no_other_address(up, tmp_path, name, address):
    (tmp_path / "hosts").write_text("::1 six.test both.test\n127.0.0.1 both.test\n")
    with_hosts = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"']
    with_hosts.append(tmp_path / "hosts")
    if not shutil.which("unshare") or subprocess.run([*with_hosts, "true"], check=False).returncode:
        pytest.skip("cannot make a mount namespace")
    try:
        with socket.create_server(("::1", 0), family=socket.AF_INET6) as free:
            port = free.getsockname()[1]
    except OSError:
        pytest.skip("no IPv6")
    config = f"listen: 'tcp://{address}:*'\nworkers_listen: 'tcp://{address}:{port}'\n"
    config += mesh("gpu=1", launch="external")
    join = ["worker", "--connect", f"tcp://{name}:{port}", "--mesh", "main", "--rank", "0"]
    with subprocess.Popen([*with_hosts, PROGRAM, *join]) as worker:
        try:
            broker = up(config, wait=False)
            assert select.select([broker.process.stdout], [], [], PATIENCE_S)[0], "no worker came"
            broker.wait_until_ready()
            env = {**os.environ, **ENV, "MESHCAST_CONNECT": broker.endpoint.replace(address, name)}
            python = [
                sys.executable,
                "-c",
                "import meshcast; meshcast.Client().call('worker.echo')",
            ]
            for command in [PROGRAM, "call", "worker.echo"], python:
                subprocess.run([*with_hosts, *command], env=env, check=True, timeout=PATIENCE_S)
        finally:
            worker.terminate()
