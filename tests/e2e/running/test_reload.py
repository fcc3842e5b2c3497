"""Reloads of limits, programs, meshes and keys, and the ways to ask for one."""

import os
import re
import resource
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zmq
from harness import PATIENCE_S, PROGRAM, Client, array, eventually, is_reaped, tensor
from reloading import Reloading, processes, send, take, threads, times
from secured import Keys, run, running, workers_endpoint
from streams import port

ONE = tensor(np.float32([1]))
RUN = {"program": "p", "x": ONE}


def factor(client):
    return array(client.one("worker.run", RUN)).item()


def hold(client, **keys):
    """Occupies workers until `release`."""
    client.send("worker.sleep", {"ms": 10**6}, id="hold", **keys)


def release(client):
    client.send("broker.cancel", {"id": "hold"})
    assert sorted(client.receive()["ok"] for _ in range(2)) == [False, True]


def test_the_three_ways_to_ask(tmp_path):
    with Reloading(tmp_path, programs={"p": times(2)}) as broker:
        assert run("reload", "--connect", broker.endpoint).stdout == "nothing has changed\n"
        broker.config |= {"programs": {"p": times(3)}, "limits": {"timeout_ms": "70s"}}
        broker.write()
        said = run("reload", "--connect", broker.endpoint).stdout
        assert said == "limits.timeout_ms: changed\nprograms.p: changed\n"
        assert factor(broker.control) == 3

        broker.config["programs"]["p"] = times(4)
        broker.write()
        broker.process.send_signal(signal.SIGHUP)
        eventually(lambda: factor(broker.control) == 4)

        broker.config["limits"] = {"timeout_ms": 70000, "frames": 65536}  # only spelled otherwise
        assert broker.reload() == {}
        assert broker.control.call("broker.status")["counters"]["reloads"] == 4


@pytest.mark.parametrize("launch", [threads, processes])
def test_programs_change_and_a_waiting_request_keeps_its_own(tmp_path, launch):
    meshes = {"main": launch("w=1")}
    with Reloading(tmp_path, meshes=meshes, programs={"p": times(2), "q": times(9)}) as broker:
        holder, early, later = broker.client(), broker.client(), broker.client()
        pids = broker.pids()
        hold(holder)
        broker.wait_for_pending(1)
        early.send("worker.run", RUN)
        broker.wait_for_pending(2)
        broker.config["programs"] = {"p": {"steps": times(3), "batch": {"max": 4}}, "r": times(5)}
        assert broker.reload() == {
            "programs.p": "changed",
            "programs.q": "removed",
            "programs.r": "added",
        }
        for _ in range(4):
            later.send("worker.run", RUN, timings=True)
        broker.wait_for_pending(6)
        release(holder)
        assert array(early.receive()["results"][0]).item() == 2
        replies = [later.receive() for _ in range(4)]
        assert [array(reply["results"][0]).item() for reply in replies] == [3] * 4
        assert replies[0]["timings"]["batch"] == 4
        later.fails("not_found", "(known: p, r)", "worker.run", RUN | {"program": "q"})
        assert broker.pids() == pids


def test_requests_of_two_configs_share_no_batch(tmp_path):
    programs = {"p": {"steps": times(2), "batch": {"max": 8}}}
    with Reloading(tmp_path, meshes={"main": threads("w=1")}, programs=programs) as broker:
        holder, client = broker.client(), broker.client()
        hold(holder)
        broker.wait_for_pending(1)
        for pending in 4, 7:
            for _ in range(3):
                client.send("worker.run", RUN, timings=True)
            broker.wait_for_pending(pending)
            broker.config["programs"]["p"]["batch"]["max"] = 2
            broker.reload()
        release(holder)
        assert [client.receive()["timings"]["batch"] for _ in range(6)] == [3, 3, 3, 2, 2, 1]


def test_limits_apply_to_new_requests_only(tmp_path):
    large = {"x": tensor(np.ones((200, 1), "f4")), "y": tensor(np.ones(200, "f4"))}
    with Reloading(tmp_path, meshes={"main": threads("w=1")}) as broker:
        holder, client = broker.client(), broker.client()
        hold(holder)
        broker.wait_for_pending(1)
        client.send("tensor.mul", large)
        broker.wait_for_pending(2)
        broker.config["limits"] = {"message_bytes": "64KiB"}
        assert broker.reload() == {"limits.message_bytes": "changed"}
        release(holder)
        assert client.receive()["ok"]
        client.fails("too_large", "message_bytes", "tensor.mul", large)
        broker.config["limits"] = {"timeout_ms": 1}
        broker.write()
        broker.control.call("broker.reload")
        client.fails("timeout", "", "worker.sleep", {"ms": 10**6})


@pytest.mark.parametrize(
    "change, code, text",
    [
        ({"nope": 1}, "bad_argument", "unknown key 'nope'"),
        ({"pipelines": {"p": {"steps": [{"op": "nope", "select": "?"}]}}}, "bad_argument", "nope"),
        (
            {"data_dir": "d", "shared_memory": False},
            "unsupported",
            "data_dir, shared_memory cannot",
        ),
        ({"limits": {"read_ahead": 5}}, "unsupported", "limits.read_ahead cannot"),
        ({"limits": {"message_bytes": "3500MiB"}}, "unsupported", "cannot rise above"),
    ],
)
def test_a_refused_reload_changes_nothing(tmp_path, change, code, text):
    with Reloading(tmp_path, programs={"p": times(2)}) as broker:
        broker.config |= {"programs": {"p": times(3)}, **change}
        broker.refuses(code, text)
        assert text in run("reload", "--connect", broker.endpoint, status=1).stderr
        (tmp_path / "mesh.yaml").unlink()
        broker.control.fails("not_found", "cannot read the config", "broker.reload")
        assert factor(broker.control) == 2
        assert broker.control.call("broker.status")["counters"]["failed_reloads"] == 3


def test_a_reload_that_would_run_out_of_descriptors_is_refused(tmp_path):
    with Reloading(tmp_path, programs={"p": times(2)}) as broker:
        resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, (256, 256))
        broker.config["meshes"]["more"] = processes("w=80")
        broker.refuses("too_large", "need 240 file descriptors, and the limit of 256")
        assert factor(broker.control) == 2


def test_a_broker_without_a_file_says_so():
    words = [PROGRAM, "up", "--workers", "1", "--listen", "tcp://127.0.0.1:*"]
    with running(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as broker:
        client = Client(broker.stdout.readline().split()[1])
        broker.send_signal(signal.SIGHUP)
        assert any("without a config file" in line for line in broker.stderr)
        client.fails("unsupported", "without a config file", "broker.reload")
        client.socket.close()


def test_systemd_hears_of_readiness_and_reloads(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(PATIENCE_S)
        with Reloading(tmp_path, env={"NOTIFY_SOCKET": str(tmp_path / "notify")}) as broker:
            assert systemd.recv(99) == b"READY=1"
            for text in (tmp_path / "mesh.yaml").read_text(), "faulty":
                (tmp_path / "mesh.yaml").write_text(text)
                broker.process.send_signal(signal.SIGHUP)
                assert re.fullmatch(rb"RELOADING=1\nMONOTONIC_USEC=\d+", systemd.recv(99))
                assert systemd.recv(99) == b"READY=1"
        assert systemd.recv(99) == b"STOPPING=1"


# ---- Meshes ----


def test_meshes_are_added_and_a_removed_one_drains(tmp_path):
    with Reloading(tmp_path) as broker:  # which has launched no process so far
        holder, client = broker.client(), broker.client()
        client.call("tensor.put", {"x": ONE, "out": "w"})
        broker.config["meshes"]["more"] = processes("w=1")
        assert broker.reload() == {"meshes.more": "added"}
        (pid,) = broker.pids("more")

        hold(holder, mesh="more")
        broker.wait_for_pending(1)
        client.send("worker.whoami", mesh="more")
        broker.wait_for_pending(2)
        del broker.config["meshes"]["more"]
        assert broker.reload() == {"meshes.more": "removed"}
        broker.control.fails("unknown_mesh", "more", "worker.whoami", mesh="more")
        assert not is_reaped(pid)
        release(holder)
        assert client.receive()["ok"]
        eventually(lambda: is_reaped(pid))
        assert len(client.call("tensor.get", {"x": "w"})) == 2


def test_resizing_keeps_the_other_ranks(tmp_path):
    init = [{"op": "eval", "args": {"expr": "float32(1)", "out": "w"}}]
    with Reloading(tmp_path, meshes={"main": processes("r=1,t=2", init=init)}) as broker:
        before = broker.pids()
        broker.config["meshes"]["main"]["shape"] = "r=2,t=2"
        assert broker.reload() == {"meshes.main.shape": "changed"}
        grown = broker.pids()
        assert grown[:2] == before and len(broker.control.call("tensor.get", {"x": "w"})) == 4

        broker.config["meshes"]["main"]["shape"] = "r=1,t=2"
        broker.reload()
        eventually(lambda: all(map(is_reaped, grown[2:])))
        assert broker.pids() == before
        assert broker.control.call("broker.status")["counters"]["workers_lost"] == 0


def test_shards_are_cut_anew(tmp_path):
    np.save(tmp_path / "w.npy", np.arange(6))
    init = [{"op": "load", "args": {"path": "w.npy", "split": 0, "out": "w"}}]
    with Reloading(tmp_path, read_dirs=".", meshes={"main": threads("w=2", init=init)}) as broker:
        broker.config["meshes"]["main"]["shape"] = "w=3"
        broker.reload()
        shards = broker.control.call("tensor.get", {"x": "w"})
        assert [array(shard).tolist() for shard in shards] == [[0, 1], [2, 3], [4, 5]]


def test_a_kept_request_is_named_or_carried_over(tmp_path):
    meshes = {"main": processes("w=1"), "other": threads("w=1")}
    with Reloading(tmp_path, meshes=meshes) as broker:
        main = broker.config["meshes"]["main"]
        broker.control.call("tensor.put", {"x": ONE, "out": "w"}, keep="weights")
        main["env"] = {"VERSION": 2}
        assert broker.reload() == {"meshes.main.env": "changed"}
        assert b"VERSION=2" in Path(f"/proc/{broker.pids()[0]}/environ").read_bytes()
        assert broker.control.call("tensor.get", {"x": "w"})

        main["shape"] = "w=2"
        broker.refuses("denied", "no longer fit: weights. Drop them with broker.forget")
        del broker.config["meshes"]["main"]
        broker.refuses("denied", "mesh main would be removed")
        broker.control.call("broker.forget", {"name": "weights"})
        assert broker.reload() == {"meshes.main": "removed", "meshes.other": "now first"}


@pytest.mark.parametrize("name, shape", [("main", "w=2"), ("main", "a=1,b=2"), ("more", "w=1")])
def test_workers_that_cannot_start_change_nothing(tmp_path, name, shape):
    with Reloading(tmp_path, meshes={"main": processes("w=2")}) as broker:
        pids = broker.pids()
        broker.config["meshes"][name] = processes(
            shape, command=["sh", "-c", "echo No model >&2; exit 1"]
        )
        broker.refuses("failed", 'exited with status 1, after it printed "No model"')
        assert list(broker.control.call("broker.status")["meshes"]) == ["main"]
        assert broker.pids() == pids and len(broker.control.call("worker.whoami")) == 2


def test_a_later_reload_ends_one_that_hangs(tmp_path):
    with Reloading(tmp_path) as broker:
        script = "import os, time; os.mkdir(f'pid{os.getpid()}'); time.sleep(600)"
        broker.config["meshes"]["more"] = processes("w=1", command=[sys.executable, "-c", script])
        broker.write()
        first = broker.client()
        first.send("broker.reload")
        pid = eventually(lambda: list(tmp_path.glob("pid*")))[0].name[3:]
        broker.control.fails("timeout", "goes on", "broker.reload", timeout_ms=100)
        broker.config["meshes"]["more"] = threads("w=1")
        broker.reload()  # or the one before has, if it was slow to read
        assert broker.control.call("worker.whoami", mesh="more")
        assert first.receive()["error"]["code"] == "cancelled"
        assert is_reaped(pid)


# ---- Keys ----


def closes(peer):
    """Gives a function that waits until the peer's connection has been closed."""
    monitor = peer.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    monitor.linger = 0

    def wait():
        assert monitor.poll(PATIENCE_S * 1000)
        peer.disable_monitor()
        monitor.close()

    return wait


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_a_removed_key_loses_its_connections(tmp_path, transport):
    keys = Keys(tmp_path)
    ada, bob = keys.options("clients/ada"), keys.options("clients/bob")
    security = {"key": "broker.key_secret", "clients": "clients"}
    ends = {"from": port("pull"), "to": port("push")}
    if transport == "ipc":
        ends["to"]["bind"] = f"ipc://{tmp_path}/out"
    with Reloading(tmp_path, ada, security=security, pipelines={"p": ends}) as broker:
        producer, consumer = broker.producer(**ada), broker.consumer(**ada)
        bobs_client = broker.client(**bob)
        bobs = [bobs_client.socket, broker.producer(**bob), broker.consumer(**bob)]
        bobs_client.call("worker.whoami")
        eventually(lambda: [row["peers"] for row in broker.status()["sockets"]] == [2, 2])
        waits = [closes(peer) for peer in bobs]

        (tmp_path / "clients/bob.key").unlink()
        (tmp_path / "stranger.key").rename(tmp_path / "clients/stranger.key")
        assert broker.reload() == {"security.clients": "changed"}
        for wait in waits:
            wait()
        broker.await_log("is not listed")  # as he tries again
        assert re.search(r"from (127\.0\.0\.1|localhost[:\d]*), is not listed", broker.log())
        for row in range(2):
            broker.wait_for_hang_ups(row, 1)
        send(producer, *range(4))
        assert take(consumer, 4) == [(n, 1) for n in range(4)]
        eventually(lambda: broker.log().count("closed a connection") == 3)
        (tmp_path / "clients/stranger.key").rename(tmp_path / "stranger.key")
        assert broker.client(**keys.options("stranger")).call("worker.whoami")

        del broker.config["security"]
        broker.refuses("unsupported", "security.clients, security.key cannot")


def test_a_worker_whose_key_is_removed_is_lost(tmp_path):
    keys = Keys(tmp_path)
    config = {
        "security": {"key": "broker.key_secret", "workers": ["worker.key"]},
        "workers_listen": "tcp://127.0.0.1:*",
    }
    with Reloading(tmp_path, **config) as broker:
        broker.config["meshes"] |= {
            "far": {"shape": 1, "launch": "external"},
            "near": processes("w=1"),  # whose private endpoint is bound now, without keys
        }
        broker.reload()
        words = ["--connect", workers_endpoint(broker), "--mesh", "far", "--rank", "0"]
        quiet = {"stderr": subprocess.DEVNULL}
        with running(PROGRAM, "worker", *words, *keys.flags("worker"), **quiet):
            eventually(lambda: broker.control.workers("far")[0]["state"] == "up")
            broker.config["security"]["workers"] = ["stranger.key"]
            assert broker.reload() == {"security.workers": "changed"}
            eventually(lambda: broker.control.workers("far")[0]["state"] == "down")
        assert os.path.exists(f"/proc/{broker.pids('near')[0]}")


def test_a_restart_of_all_meshes_skips_one_that_a_reload_removes(tmp_path):
    worker = f"{PROGRAM} worker --connect $MESHCAST_WORKER_CONNECT --mesh main --rank 0"
    waits = f"while [ -e hold ]; do sleep 0.01; done; exec {worker}"
    meshes = {"main": processes("w=1", command=["sh", "-c", waits]), "other": threads("w=1")}
    with Reloading(tmp_path, meshes=meshes) as broker:
        (tmp_path / "hold").touch()
        restarting = broker.client()
        restarting.send("broker.restart")
        eventually(lambda: broker.control.workers()[0]["replacing"])
        del broker.config["meshes"]["other"]
        assert broker.reload() == {"meshes.other": "removed"}
        (tmp_path / "hold").unlink()
        assert restarting.receive()["result"]["replaced"] == {"main": 1, "other": 0}
