"""Reloads of every kind, and rolling restarts, while plain clients and a pipeline keep the broker
busy. No request has `retries`. `make test-reloads` is the long form."""

import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import array, eventually, tensor
from reloading import Reloading, processes, send, take, threads, times
from secured import Keys
from streams import port

RELOADS = int(os.environ.get("MESHCAST_RELOADS", 10))
RELOADS_PER_RESTART = 5
WINDOW = 8
ONE = tensor(np.float32([1]))


def toggle(mapping, key, value):
    if mapping.pop(key, None) is None:
        mapping[key] = value


def changes(config):
    """Makes one change for each item, and gives the path that the reload must name."""
    main, pipeline = config["meshes"]["main"], config["pipelines"]["p"]
    for turn in itertools.count(2):
        config["programs"]["p"]["steps"] = times(turn)
        yield "programs.p"
        pipeline["steps"] = times(turn, select="?")
        yield "pipelines.p.steps"
        main["shape"] = main["shape"].replace("=2", "=3")
        yield "meshes.main.shape"
        config["limits"]["timeout_ms"] += 1
        yield "limits.timeout_ms"
        toggle(config["meshes"], "more", threads("w=2"))
        yield "meshes.more"
        main["env"] = {"TURN": turn}
        yield "meshes.main.env"
        toggle(config["pipelines"], "q", {"from": port("pull"), "to": port("push")})
        yield "pipelines.q"
        main["shape"] = main["shape"].replace("=3", "=2")
        yield "meshes.main.shape"
        config["security"]["clients"] = ["clients"] + ["stranger.key"] * (turn % 2 == 0)
        yield "security.clients"
        main["shape"] = "b=2" if main["shape"] == "a=2" else "a=2"
        yield "meshes.main.shape"


def ask_until(done, client, name, args, check, **keys):
    """Keeps a window of requests pending. Each must get one reply, and a good one."""
    pending, count = set(), 0
    while pending or not done.is_set():
        while len(pending) < WINDOW and not done.is_set():
            client.send(name, args, id=count, **keys)
            pending.add(count)
            count += 1
        if pending:
            reply = client.receive()
            assert reply["ok"] and check(reply["results"]), reply
            pending.remove(reply["id"])
    return count


def stream_until(done, producer, consumer):
    """Messages must come once, in order, and never by older steps than the one before."""
    send(producer, *range(WINDOW))
    sent, taken, factor = WINDOW, 0, 0
    while taken < sent:
        ((number, value),) = take(consumer)
        assert number == taken and value >= factor
        taken, factor = taken + 1, value
        if not done.is_set():
            send(producer, sent)
            sent += 1
    return sent


def footprint(pid):
    """Its own memory in KiB, its descriptors and its threads."""
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    descriptors = len(os.listdir(f"/proc/{pid}/fd"))
    return int(status["RssAnon"].split()[0]), descriptors, int(status["Threads"])


def test_nothing_is_lost_repeated_or_failed(tmp_path):
    ada = Keys(tmp_path).options("clients/ada")
    config = {
        "security": {"key": "broker.key_secret", "clients": ["clients"]},
        "limits": {"timeout_ms": 60000},
        "programs": {"p": {"steps": times(1), "batch": {"max": 4}}},
        "meshes": {"main": processes("a=2")},
        "pipelines": {
            "p": {"from": port("pull"), "steps": times(1, select="?"), "to": port("push")}
        },
    }
    loads = [
        ("worker.whoami", None, lambda all: [w["rank"] for w in all] in ([0, 1], [0, 1, 2]), ""),
        ("worker.run", {"program": "p", "x": ONE}, lambda one: array(one[0]).item() >= 1, "?"),
        ("tensor.all_reduce", {"x": ONE}, lambda all: array(all[0]).item() == len(all), ""),
    ]
    done, footprints = threading.Event(), []
    with Reloading(tmp_path, ada, **config) as broker, ThreadPoolExecutor(4) as pool:
        askers = [
            pool.submit(ask_until, done, broker.client(**ada), name, args, check, select=select)
            for name, args, check, select in loads
        ]
        stream = pool.submit(stream_until, done, broker.producer(**ada), broker.consumer(**ada))
        try:
            for count, path in zip(range(1, RELOADS + 1), changes(broker.config), strict=False):
                assert list(broker.reload()) == [path]
                if count % RELOADS_PER_RESTART == 0:
                    assert broker.control.call("broker.restart", mesh="main")["replaced"]["main"]
                if count % 20 == 0:  # when the config has the same meshes and pipelines again
                    footprints.append(footprint(broker.process.pid))
        finally:
            done.set()
        requests, messages = sum(asker.result() for asker in askers), stream.result()
        status = eventually(lambda: (status := broker.status())["pending"] == 0 and status)
        assert status["in"] == status["out"] == messages
        assert [row["hang_ups"] for row in status["sockets"]] == [0, 0]
        counters = broker.control.call("broker.status")["counters"]
        assert counters["errors"] == counters["refused"] == counters["workers_lost"] == 0

    print(f"\n{RELOADS} reloads, {RELOADS // RELOADS_PER_RESTART} restarts:", end=" ")
    print(f"{requests} requests, {messages} messages")
    print("KiB, descriptors and threads after every 20 reloads:", *footprints)
    if len(footprints) >= 5:
        memory, descriptors, thread_count = zip(*footprints, strict=True)
        assert memory[4] <= memory[1] + 2048  # the allocator's caches are still filling
        assert descriptors[-1] <= max(descriptors[:2]) + 8  # workers may be on their way out
        assert thread_count[-1] <= max(thread_count[:2]) + 4
