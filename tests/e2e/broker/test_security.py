"""CURVE, the refusal to listen without it, and the files of ipc endpoints."""

import json
import os
import re
import resource
import signal
import socket
import stat
import sys
from contextlib import suppress
from pathlib import Path

import msgpack
import pytest
import zmq
import zmq.auth
from harness import PATIENCE_S, PROGRAM, ROOT, Broker, eventually, mesh, open_socket, tensor
from secured import SECURITY, Keys, run, running, workers_endpoint
from zmq.utils.monitor import recv_monitor_message

HANDSHAKE_EVENTS = 0x7800  # the success, and the three failures
WORKERS = "workers_listen: tcp://127.0.0.1:*\n"
SINK = {"socket": "push", "bind": "tcp://127.0.0.1:*"}
MESHES = mesh("w=1") + "  outer: {shape: w=1, launch: external}\n"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return Keys(tmp_path_factory.mktemp("keys"))


def security(keys, **lists):
    given = {"key": "broker.key_secret", **lists}
    return f"security: {json.dumps({k: f'{keys.folder}/{v}' for k, v in given.items()})}\n"


@pytest.fixture(scope="module")
def broker(keys):
    """Its own worker inherits a stranger's keys, and must not use them."""
    config = SECURITY + WORKERS + MESHES
    with Broker(keys.folder, config, env=keys.env("stranger"), wait=False) as broker:
        join = [PROGRAM, "worker", "--connect", workers_endpoint(broker), "--mesh", "outer"]
        with running(*join, "--rank", "0", "--device", "cpu", env=keys.env("worker")):
            broker.wait_until_ready()
            yield broker


def handshake(endpoint, kind=zmq.DEALER, **options):
    """How the first one ends."""
    with open_socket(kind, **options) as peer, peer.get_monitor_socket(HANDSHAKE_EVENTS) as monitor:
        monitor.rcvtimeo = PATIENCE_S * 1000
        peer.connect(endpoint)
        event = recv_monitor_message(monitor)["event"]
        peer.disable_monitor()
    return event


def test_keygen_never_overwrites(tmp_path):
    run("keygen", "a", cwd=tmp_path, umask=0)
    public, secret = zmq.auth.load_certificate(tmp_path / "a.key_secret")
    assert zmq.curve_public(secret) == public
    assert zmq.auth.load_certificate(tmp_path / "a.key") == (public, None)
    assert stat.S_IMODE((tmp_path / "a.key_secret").stat().st_mode) == 0o600
    assert "a.key exists" in run("keygen", "a", cwd=tmp_path, status=1).stderr
    (tmp_path / "a.key").unlink()
    assert "a.key_secret exists" in run("keygen", "a", cwd=tmp_path, status=1).stderr
    assert os.listdir(tmp_path) == ["a.key_secret"]
    assert zmq.auth.load_certificate(tmp_path / "a.key_secret") == (public, secret)
    assert "No such file" in run("keygen", "none/a", cwd=tmp_path, status=1).stderr


def test_listed_keys_are_served(keys, broker):
    client = broker.client(**keys.options("clients/ada"))
    for name in ["main", "outer"]:
        assert client.call("worker.echo", {"n": 1}, mesh=name) == [{"n": 1}]
    at = ["--connect", broker.endpoint]
    run("call", "worker.whoami", *at, *keys.flags("clients/bob"), env=keys.env("stranger"))
    run("describe", *at, *keys.flags("clients/bob"))
    assert "outer" in run("status", *at, env=keys.env("clients/bob")).stdout


@pytest.mark.parametrize("side", ["clients", "workers"])
@pytest.mark.parametrize("fault", ["stranger", "other list", "broker key", "no key"])
def test_others_are_told_why_not(keys, broker, side, fault):
    right, other = ["clients/ada", "worker"][:: 1 if side == "clients" else -1]
    flags, told, logged = {
        "stranger": (keys.flags("stranger"), keys.public("stranger"), "the key"),
        "other list": (keys.flags(other), "not on that socket's list", "the key"),
        "broker key": (keys.flags(right, "stranger"), "broker key is wrong", "wrong broker key"),
        "no key": ([], "needs a key", "has no key"),
    }[fault]
    command = {
        "clients": ["call", "worker.whoami", "--connect", broker.endpoint],
        "workers": ["worker", "--rank", "0", "--device", "cpu"]
        + ["--connect", workers_endpoint(broker)],
    }[side]
    done = run(*command, *flags, status=1)
    assert told in done.stderr and len(done.stderr.splitlines()) == 1 and not done.stdout
    eventually(lambda: re.search(f"connection to the {side}' socket: .*{logged}", broker.log()))
    assert "refused a worker" not in broker.log()  # its hello never reached the broker


def test_refusals_do_not_flood_the_log(keys, broker):
    before = broker.log().count("is not listed")
    for _ in range(20):
        event = handshake(broker.endpoint, **keys.options("stranger"))
        assert event == zmq.EVENT_HANDSHAKE_FAILED_AUTH
    assert broker.log().count("is not listed") - before < 5


def test_an_older_protocol_is_no_way_round(broker):
    """ZMTP 1.0 has no handshake: an empty identity, and then messages."""
    request = msgpack.packb({"actor": "broker", "op": "status"})
    with socket.create_connection(("127.0.0.1", int(broker.endpoint.split(":")[2]))) as peer:
        peer.settimeout(PATIENCE_S)
        peer.sendall(bytes([1, 0, len(request) + 1, 0]) + request)
        with suppress(ConnectionResetError), peer.makefile("rb") as answer:
            assert len(answer.read(100)) < 100  # a greeting at most, and then the end


def test_keys_for_a_broker_without_any(keys, up):
    plain = up(mesh("w=1", launch="thread"), env=keys.env("stranger"))
    call = ["call", "worker.whoami", "--connect", plain.endpoint]
    told = run(*call, env=keys.env("stranger"), status=1).stderr
    assert "does not use keys" in told or "no broker with keys" in told
    run(*call, "--key", "", "--broker-key", "", env=keys.env("stranger"))
    run("call", "--local", "1", "worker.whoami", env=keys.env("stranger"))
    half = run(*call, *keys.flags("stranger")[:2], status=2)
    assert "--broker-key or MESHCAST_BROKER_KEY" in half.stderr


def test_a_command_worker_needs_no_key(keys, up):
    command = json.dumps([sys.executable, str(ROOT / "examples/plain/worker.py")])
    lists = security(keys, clients="clients", workers="worker.key")
    broker = up(lists + WORKERS + mesh("w=1", command=command), env=keys.env("stranger"))
    assert broker.client(**keys.options("clients/ada")).workers()[0]["state"] == "up"


def pipeline(source, sink):
    steps = [{"actor": "tensor", "op": "relu", "select": "?"}]
    return f"pipelines: {json.dumps({'p': {'from': source, 'steps': steps, 'to': [sink]}})}\n"


def assert_flows(push, pull):
    push.send(msgpack.packb({"x": tensor([-1.0, 2.0])}))
    assert msgpack.unpackb(pull.recv_multipart()[0])["x"]["shape"] == [2]


@pytest.mark.parametrize("curve", [True, False])
def test_a_pipeline_admits_the_clients(keys, up, tmp_path, curve):
    inlet, outlet = (f"ipc://{tmp_path}/{name}" for name in "io")
    source = {"socket": "pull", "bind": inlet} | ({} if curve else {"curve": False})
    flow = pipeline(source, {"socket": "push", "bind": outlet})
    up(security(keys, clients="clients") + mesh("w=1", launch="thread") + flow)
    ada = keys.options("clients/ada")
    assert (handshake(inlet, zmq.PUSH) != zmq.EVENT_HANDSHAKE_SUCCEEDED) == curve
    assert handshake(outlet, zmq.PULL, **keys.options("worker")) == zmq.EVENT_HANDSHAKE_FAILED_AUTH
    with (
        open_socket(zmq.PUSH, **(ada if curve else {})) as push,
        open_socket(zmq.PULL, **ada) as pull,
    ):
        push.connect(inlet)
        pull.connect(outlet)
        assert_flows(push, pull)


def test_a_pipeline_connects_under_curve(keys, up, tmp_path):
    secret = keys.options("stranger")["curve_secretkey"]
    with (
        open_socket(zmq.PUSH, curve_server=1, curve_secretkey=secret, sndtimeo=60000) as push,
        open_socket(zmq.PULL, curve_server=1, curve_secretkey=secret) as pull,
    ):
        ends = []
        for kind, peer in [("pull", push), ("push", pull)]:
            endpoint = f"tcp://127.0.0.1:{peer.bind_to_random_port('tcp://127.0.0.1')}"
            key = f"{keys.folder}/stranger.key"
            ends.append({"socket": kind, "connect": endpoint, "server_key": key})
        up(security(keys, clients="clients") + mesh("w=1", launch="thread") + pipeline(*ends))
        assert_flows(push, pull)


def test_a_pipeline_that_is_turned_away_says_so(keys, broker, up):
    source = {
        "socket": "pull",
        "connect": broker.endpoint,
        "server_key": f"{keys.folder}/worker.key",
    }
    other = up(security(keys, clients="clients") + mesh("w=1") + pipeline(source, SINK))
    other.await_log(f"cannot connect to {broker.endpoint}: server_key is wrong")


OPEN = "tcp://0.0.0.0:5599"


@pytest.mark.parametrize(
    ("lists", "text", "fault"),
    [
        (["clients"], f"listen: {OPEN}", None),
        (["workers"], f"listen: {OPEN}", "list of clients"),
        (["workers"], f"workers_listen: {OPEN}", None),
        (["clients"], f"workers_listen: {OPEN}", "list of workers"),
        (["clients"], WORKERS, "could join as a worker"),
        (["clients"], f"workers_listen: {OPEN}\ninsecure: true", "could join as a worker"),
        (["clients"], "workers_listen: ipc://w", None),
        (["clients", "workers"], f"metrics: {OPEN}", "plain HTTP"),
        (["clients"], pipeline({"socket": "pull", "bind": OPEN}, SINK), None),
        (["workers"], pipeline({"socket": "pull", "bind": OPEN}, SINK), "list of clients"),
        (["clients"], pipeline({"socket": "pull", "bind": OPEN, "curve": False}, SINK), "drop `c"),
        (["workers"], pipeline({"socket": "pull", "bind": OPEN, "curve": True}, SINK), "curve ne"),
    ],
)
def test_only_a_sockets_own_list_opens_it(keys, tmp_path, lists, text, fault):
    path = tmp_path / "c.yaml"
    path.write_text(security(keys, **dict.fromkeys(lists, "clients")) + f"{text}\n" + mesh("w=1"))
    told = run("check", path, status=2 if fault else 0).stderr
    assert not fault or (f"{path}:2: " in told and fault in told)


def test_the_listen_flag_obeys_the_same_rule(keys, tmp_path):
    (tmp_path / "c.yaml").write_text(security(keys, workers="worker.key") + mesh("w=1"))
    assert "list of clients" in run("up", tmp_path / "c.yaml", "--listen", OPEN, status=2).stderr


@pytest.mark.parametrize(
    ("key", "clients", "fault"),
    [
        ("a.key_secret", "windows.key", None),
        ("a.key", "a.key", ":2: {}/a.key holds no secret key"),
        ("open.key_secret", "a.key", ":2: {}/open.key_secret is open to every user"),
        ("mixed.key_secret", "a.key", ":2: {}/mixed.key_secret: its two keys are not a pair"),
        ("a.key_secret", "a.key_secret", ":3: {}/a.key_secret holds a secret key"),
        ("a.key_secret", "[a.key, none.key]", ":3: {}/none.key: cannot read the key"),
        ("a.key_secret", "short.key", ":3: {}/short.key:2: a key is 40 characters"),
        ("a.key_secret", "accent.key", ":3: {}/accent.key:1: a key is 40 characters"),
        ("a.key_secret", "two.key", ":3: {}/two.key:2: a second key"),
        ("a.key_secret", "c.yaml", ":3: {}/c.yaml has no public-key"),
        ("a.key_secret", "pipe", ":3: {}/pipe is not a key file"),
        ("a.key_secret", "empty", ":3: {}/empty holds no NAME.key"),
        ("a.key_secret", "[]", ":3: clients lists no key"),
        ("a.key_secret", "", ":3: security: clients has no value"),
    ],
)
def test_key_files_are_checked(tmp_path, key, clients, fault):
    zmq.auth.create_certificates(tmp_path, "a")
    pair = (tmp_path / "a.key_secret").read_text()
    public, secret = (key.decode() for key in zmq.auth.load_certificate(tmp_path / "a.key_secret"))
    files = {
        "a.key_secret": pair,
        "open.key_secret": pair,
        "mixed.key_secret": pair.replace(public, "0" * 40),
        "windows.key": "\ufeff" + (tmp_path / "a.key").read_text().replace("\n", "\r\n"),
        "short.key": f'curve\n    public-key = "{public[1:]}"\n',
        "accent.key": f'public-key = "é{public[2:]}"\n',
        "two.key": f'public-key = "{public}"\n' * 2,
        "c.yaml": f"security:\n  key: {key}\n  clients: {clients}\n{mesh('w=1')}",
    }
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
        (tmp_path / name).chmod(0o644 if name.startswith("open") else 0o600)
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe")
    done = run("check", tmp_path / "c.yaml", status=2 if fault else 0)
    assert not fault or f"c.yaml{fault.format(tmp_path)}" in done.stderr
    assert secret not in done.stdout + done.stderr and len(done.stderr.splitlines()) == bool(fault)


def private_socket(broker):
    pid = broker.client().workers()[0]["pid"]
    return Path(re.search("ipc://([^\0]+)", Path(f"/proc/{pid}/cmdline").read_text())[1])


@pytest.mark.parametrize(("text", "mode"), [("", 0o600), ("security: {ipc_mode: 0660}\n", 0o660)])
def test_ipc_modes_do_not_follow_the_umask(up, tmp_path, text, mode):
    flow = pipeline({"socket": "pull", "bind": "ipc://p"}, SINK)
    old = os.umask(0)
    try:
        broker = up(
            f"listen: ipc://c\nworkers_listen: ipc://w\n{text}{flow}{mesh('w=1')}", tmp_path
        )
    finally:
        os.umask(old)
    private = private_socket(broker)
    paths = [*(tmp_path / name for name in "cwp"), private, private.parent]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [mode] * 3 + [0o600, 0o700]


def test_an_ipc_path_is_never_a_link_or_too_long(tmp_path):
    (tmp_path / "link").symlink_to("nothing")
    (tmp_path / "c.yaml").write_text("listen: ipc://link\n" + mesh("w=1"))
    assert "not a socket" in run("up", tmp_path / "c.yaml", status=1).stderr
    assert (tmp_path / "link").is_symlink()
    assert "107 bytes" in run("up", "--listen", f"ipc://{tmp_path}/{'x' * 107}", status=2).stderr


def test_a_link_to_nothing_yet_does_not_lead_out(up, tmp_path):
    for name in ["data", "outside"]:
        (tmp_path / name).mkdir()
    (tmp_path / "data/file.npy").symlink_to("../outside/file.npy")
    (tmp_path / "data/folder").symlink_to("../outside/folder")
    client = up("data_dir: data\n" + mesh("w=1", launch="thread"), tmp_path).client()
    for path in ["file.npy", "folder/file.npy"]:
        client.ask("tensor.save", {"x": tensor([1]), "path": path})
    client.call("tensor.save", {"x": tensor([1]), "path": "plain.npy"})
    assert not os.listdir(tmp_path / "outside")


def test_the_next_broker_clears_up_after_a_killed_one(up, tmp_path):
    config = "listen: ipc://c\n" + mesh("w=1")
    living, killed = up(config), up(config, tmp_path)
    kept, left = private_socket(living), private_socket(killed)
    killed.process.kill()
    killed.exit_status = -signal.SIGKILL
    killed.process.wait()
    up(config, tmp_path).client().call("worker.whoami")
    eventually(lambda: not left.parent.exists())
    assert kept.exists()


def test_the_broker_takes_all_the_descriptors_it_may(up):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard - 1, hard))
    try:
        broker = up(mesh("w=1", launch="thread"))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE) == (hard, hard)
