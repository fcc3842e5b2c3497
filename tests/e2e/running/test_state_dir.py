"""Kept requests outlive the broker in `state_dir`."""

import os
import random
import shutil
import signal
import sqlite3
import stat
import subprocess
from contextlib import closing

import numpy as np
import pytest
from harness import PATIENCE_S, PROGRAM, Broker, array, eventually, mesh, tensor
from python_mesh import kill

KILLS = int(os.environ.get("MESHCAST_KILLS", 12))


def config(shape="w=2", more="", launch="thread"):
    return f"state_dir: state\n{more}{mesh(shape, launch=launch)}"


def put(name, values):
    return {"out": name, "x": tensor(values)}


def keep(client, name, values, **keys):
    client.call("tensor.put", put(name, values), keep=name, **keys)


def held(client, name):
    return [array(x).tolist() for x in client.call("tensor.get", {"x": name})]


def names(client):
    return [entry["name"] for entry in client.call("broker.kept")]


def refusal(folder, text):
    """What `up` says when it will not start."""
    (folder / "mesh.yaml").write_text(f"listen: tcp://127.0.0.1:*\n{text}")
    ran = subprocess.run(
        [PROGRAM, "up", folder / "mesh.yaml"], capture_output=True, text=True, timeout=PATIENCE_S
    )
    assert ran.returncode in (1, 2), ran.stderr
    return ran.stderr


@pytest.fixture
def stored(tmp_path):
    """The database of a broker that kept one request, and has stopped."""
    with Broker(tmp_path, config()) as broker:
        keep(broker.client(), "dark", np.full(4000, 0x55, np.uint8))
    return tmp_path / "state" / "kept.sqlite"


def test_kept_requests_come_back_in_order(tmp_path):
    big = np.arange(1 << 20, dtype=np.float32)
    odd = 'it\'s "odd"; --'
    with Broker(tmp_path, config("w=4", launch="process")) as broker:
        client = broker.client()
        keep(client, "w", [0])
        keep(client, "gone", [1])
        keep(client, "big", big)
        keep(client, "w", np.arange(8), split={"x": 0})
        assert client.ask("tensor.put", put("cast", [2]), keep="cast", mode="cast")["ok"]
        assert "cast" in names(client)
        client.call("tensor.eval", {"expr": "w * meta.k", "out": "kw"}, meta={"k": 3}, keep=odd)
        keep(client, "one", [4], select="w=2")
        client.fails("not_found", "nothing", "tensor.get", {"x": "nothing"}, keep="w")
        assert client.call("broker.forget", {"name": "gone"}) == {"forgotten": "gone"}
        before = client.call("broker.kept")
        assert names(client) == ["big", "w", "cast", odd, "one"]
        kill(broker)
    database = tmp_path / "state" / "kept.sqlite"
    assert database.stat().st_size < 2 * big.nbytes, "four ranks share one copy"
    for path in [database.parent, *database.parent.iterdir()]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    with Broker(tmp_path, config("w=4", launch="process")) as broker:
        client = broker.client()
        assert client.call("broker.kept") == before
        assert held(client, "kw") == [[0, 3], [6, 9], [12, 15], [18, 21]]
        assert held(client, "cast") == [[2]] * 4
        assert all((array(x) == big).all() for x in client.call("tensor.get", {"x": "big"}))
        reply = client.ask("tensor.get", {"x": "one"})
        assert [error is None for error in reply["errors"]] == [False, False, True, False]
        client.fails("not_found", "gone", "tensor.get", {"x": "gone"})
        keep(client, "big", [5])
    with Broker(tmp_path, config("w=4")) as broker:
        assert names(broker.client()) == ["w", "cast", odd, "one", "big"]


def test_a_kept_run_outlives_its_program(tmp_path):
    program = "programs: {p: [{op: mul, args: {y: 2}}, {op: put, args: {out: a}}]}\n"
    with Broker(tmp_path, config(more=program)) as broker:
        broker.client().call("worker.run", {"program": "p", "x": tensor([1.0])}, keep="a")
    with Broker(tmp_path, config()) as broker:
        assert held(broker.client(), "a") == [[2.0]] * 2


def test_no_kill_loses_an_acknowledged_request(tmp_path):
    dice = random.Random(os.environ.get("MESHCAST_SEED", 1))
    acknowledged, sent = {}, 0  # request n fills its name's tensor with n
    for _ in range(KILLS + 1):
        with Broker(tmp_path, config()) as broker:
            client = broker.client()
            found = {}
            for name in names(client):
                values = np.concatenate([array(x) for x in client.call("tensor.get", {"x": name})])
                assert values.min() == values.max()
                found[name] = values[0]
            assert list(found.values()) == sorted(found.values())
            assert all(found[name] >= number for name, number in acknowledged.items())
            acknowledged = found
            burst = {}
            for _ in range(12):
                sent += 1
                name = burst[sent] = dice.choice("abcde")
                values = np.full(dice.choice([1, 5000, 200_000]), sent)
                client.send("tensor.put", put(name, values), keep=name, id=sent)
            for _ in range(dice.randrange(12)):
                reply = client.receive()
                assert reply["ok"], reply
                acknowledged[burst[reply["id"]]] = reply["id"]
            client.socket.poll(dice.choice([0, 0, 1, 2]))
            kill(broker)
    assert acknowledged


def test_a_full_disk_fails_only_that_request(tmp_path):
    (tmp_path / "state").mkdir()
    small = 'mount -t tmpfs -o size=2m,mode=700 none "$0" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", small, tmp_path / "state"]
    if subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("no mount namespace")
    with Broker(tmp_path, config(launch="process"), prefix=prefix) as broker:
        client = broker.client()
        keep(client, "w", [1])
        client.fails("failed", "disk is full", "tensor.put", put("w", np.ones(1 << 18)), keep="w")
        assert names(client) == ["w"]
        pid = client.workers()[0]["pid"]
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: client.workers()[0]["pid"] not in (pid, None))
        client.wait_until_up()
        assert held(client, "w")[0] == [1]

        count = 0
        while client.ask("tensor.put", put("x", np.ones(1000)), keep=f"x{count}")["ok"]:
            count += 1
        client.call("broker.forget", {"name": "x0"})
        keep(client, "w", [2])
        assert names(client) == [*(f"x{i}" for i in range(1, count)), "w"]


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[data.index(b"\x55" * 500) + 7] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (flip_a_bit, "'dark' of mesh main: kept.sqlite is damaged"),
        (lambda path: os.truncate(path, 0), "damaged"),
        (lambda path: os.truncate(path, path.stat().st_size - 4096), "damaged"),
        (lambda path: path.write_text("notes\n" * 1000), "damaged"),
        (lambda path: run_sql(path, "DELETE FROM chunks WHERE position = 1"), "missing"),
        (lambda path: run_sql(path, "UPDATE frames SET size = 1 << 60"), "damaged"),
        (lambda path: run_sql(path, "UPDATE kept SET number = -1"), "damaged"),
        (lambda path: run_sql(path, "PRAGMA user_version = 2"), "format version 2"),
        (lambda path: path.chmod(0o644), "open to other users"),
    ],
)
def test_a_damaged_store_is_named_and_left_alone(tmp_path, stored, damage, says):
    damage(stored)
    before = stored.read_bytes()
    said = refusal(tmp_path, config())
    assert says in said and os.fspath(stored.parent) in said
    assert stored.read_bytes() == before
    shutil.move(stored, tmp_path / "aside")
    with Broker(tmp_path, config()) as broker:
        assert names(broker.client()) == []


def test_a_store_that_no_longer_fits_is_named(tmp_path, stored):
    assert "'dark' of mesh main: the mesh was w=2, and is now w=3" in refusal(
        tmp_path, config("w=3")
    )
    assert "no such mesh" in refusal(tmp_path, config().replace("main:", "other:"))
    with Broker(tmp_path, config()) as broker:
        keep(broker.client(), "large", np.ones(1 << 17))
        assert "another broker" in refusal(tmp_path, config())
    small = "limits: {queue_bytes: 1MiB, message_bytes: 64KiB}\n"
    assert "'large' of mesh main" in refusal(tmp_path, config(more=small))
    with Broker(tmp_path, config()) as broker:
        assert names(broker.client()) == ["dark", "large"]


def test_a_request_that_now_fails_can_be_forgotten(tmp_path):
    text = f"listen: ipc://{tmp_path}/mesh\n" + config(more="read_dirs: files\n", launch="process")
    (tmp_path / "files").mkdir()
    file = tmp_path / "files" / "w.npy"
    np.save(file, np.ones(3))
    with Broker(tmp_path, text) as broker:
        broker.client().call("tensor.load", {"path": "w.npy", "out": "w"}, keep="weights")
    os.remove(file)
    with Broker(tmp_path, text, wait=False) as broker:
        broker.await_log("failed the kept request 'weights'")
        broker.endpoint = f"ipc://{tmp_path}/mesh"
        broker.client().call("broker.forget", {"name": "weights"})
        broker.wait_until_ready()


@pytest.mark.parametrize(
    "folders",
    [
        "data_dir: state",
        "data_dir: .",
        "read_dirs: [elsewhere, ..]",
        "data_dir: link",
        "data_dir: later",
    ],
)
def test_clients_cannot_reach_the_store(tmp_path, folders):
    (tmp_path / "link").symlink_to(tmp_path)
    (tmp_path / "later").symlink_to(tmp_path / "state")
    assert "where any client can reach it" in refusal(tmp_path, config(more=folders + "\n"))
