"""Times a Python client and actor against a bare pyzmq client and worker behind zmq_proxy."""

import argparse
import json
import os
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zmq

import meshcast
from tests.bench import report
from tests.bench.python import bare
from tests.bench.report import child, next_words

HERE = Path(__file__).resolve().parent
SMALL, LARGE = os.urandom(64), np.random.default_rng(0).random(4 << 20, np.float32)


class Row(NamedTuple):
    name: str
    x: Any
    in_flight: int
    at_most: float


ROWS = [
    Row("python-call", SMALL, 1, 1.3),
    Row("python-pipelined", SMALL, 100, 2),
    Row("python-16MiB", LARGE, 1, 0.333),
]


class Side(NamedTuple):
    """`call` blocks. `start` does not, and gives a function that waits for that result."""

    call: Callable[[Any], Any]
    start: Callable[[Any], Callable[[], Any]]


def meshcast_side(stack: ExitStack, folder: Path, program: str, in_c: bool) -> Side:
    mesh: dict[str, Any] = {"shape": "w=1", "devices": "cpu"}
    if not in_c:
        mesh["command"] = [sys.executable, str(HERE / "actor.py")]
    config = folder / "mesh.yaml"
    config.write_text(json.dumps({"listen": "tcp://127.0.0.1:*", "meshes": {"main": mesh}}))
    _, endpoint = next_words(stack.enter_context(child(program, "up", config)))
    client = stack.enter_context(meshcast.Client(endpoint))
    name = "worker.echo" if in_c else "bench.echo"

    def call(x: Any) -> Any:
        result = client.call(name, {"x": x})[0]
        return result["x"] if in_c else result

    def start(x: Any) -> Callable[[], Any]:
        future = client.submit(name, {"x": x})
        return lambda: future.result()[0]["x"] if in_c else future.result()[0]

    return Side(call, start)


def bare_side(stack: ExitStack, folder: Path) -> Side:
    link = f"ipc://{folder}/link"
    proxy = stack.enter_context(child(sys.executable, HERE / "bare.py", "proxy", link))
    stack.enter_context(child(sys.executable, HERE / "bare.py", "worker", link))
    socket = stack.enter_context(bare.unbounded(zmq.DEALER))
    socket.connect(*next_words(proxy))

    def call(x: Any) -> Any:
        bare.send(socket, x)
        return bare.receive(socket)

    def start(x: Any) -> Callable[[], Any]:
        bare.send(socket, x)
        return lambda: bare.receive(socket)

    return Side(call, start)


def check(row: Row, got: Any) -> None:
    """A small value whole, and an array at one element in each 4 KiB."""
    if not (got == SMALL if row.x is SMALL else np.array_equal(got[::1024], LARGE[::1024])):
        sys.exit(f"{row.name}: a result is wrong")


def turn_us(side: Side, row: Row, seconds: float) -> float:
    """The mean time for a call."""
    waits: deque[Callable[[], Any]] = deque()
    count, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        count += 1
        if row.in_flight == 1:
            check(row, side.call(row.x))
            continue
        waits.append(side.start(row.x))
        if len(waits) == row.in_flight:
            check(row, waits.popleft()())
    for wait in waits:
        check(row, wait())
    return (time.perf_counter() - started) / count * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.3, help="each side's time in a round")
    parser.add_argument("--c-worker", action="store_true", help="call worker.echo, not the actor")
    rows = {row.name: row for row in ROWS}
    options = report.start(parser, rows)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="meshcast-")))
        sides = [
            meshcast_side(stack, folder, options.meshcast, options.c_worker),
            bare_side(stack, folder),
        ]
        for row in map(rows.__getitem__, options.rows):
            rounds = [
                [turn_us(side, row, options.seconds) for side in sides]
                for _ in range(1 + options.rounds)
            ]
            ours, theirs = zip(*rounds[1:], strict=True)  # the first warms up
            report.times(options, row.name, "us a call", ours, "pyzmq", theirs, row.at_most)


if __name__ == "__main__":
    main()
