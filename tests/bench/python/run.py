"""Times a Python client and actor against a bare pyzmq client and worker behind zmq_proxy."""

import argparse
import csv
import fnmatch
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import bare
import numpy as np
import zmq

import meshcast

HERE = Path(__file__).resolve().parent
COLUMNS = "row,measure,meshcast,peer,peer_value,result,low,high,at_least,at_most"
SMALL, LARGE = os.urandom(64), np.random.default_rng(0).random(4 << 20, np.float32)


class Row(NamedTuple):
    name: str
    x: Any
    in_flight: int
    at_most: float


ROWS = [
    Row("python-call", SMALL, 1, 1.3),
    Row("python-pipelined", SMALL, 100, 2),
    Row("python-16MiB", LARGE, 1, 1 / 3),
]


class Side(NamedTuple):
    """`call` blocks. `start` does not, and gives a function that waits for that result."""

    call: Callable[[Any], Any]
    start: Callable[[Any], Callable[[], Any]]


@contextmanager
def child(*command: str | Path) -> Iterator[Any]:
    """Gives its standard output."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout
        finally:
            process.terminate()


def meshcast_side(stack: ExitStack, folder: Path, program: str, in_c: bool) -> Side:
    mesh: dict[str, Any] = {"shape": "w=1", "devices": "cpu"}
    if not in_c:
        mesh["command"] = [sys.executable, str(HERE / "actor.py")]
    config = folder / "mesh.yaml"
    config.write_text(json.dumps({"listen": "tcp://127.0.0.1:*", "meshes": {"main": mesh}}))
    ready = stack.enter_context(child(program, "up", config)).readline()
    if not ready:
        sys.exit("the broker did not start")
    client = stack.enter_context(meshcast.Client(ready.split()[1]))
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
    front = stack.enter_context(child(sys.executable, HERE / "bare.py", "proxy", link)).readline()
    stack.enter_context(child(sys.executable, HERE / "bare.py", "worker", link))
    socket = stack.enter_context(bare.unbounded(zmq.DEALER))
    socket.connect(front.strip())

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


def measure(row: Row, sides: list[Side], rounds: int, seconds: float) -> list[Any]:
    """Prints a line, and gives it as COLUMNS. The first round warms up."""
    times = [[turn_us(side, row, seconds) for side in sides] for _ in range(1 + rounds)][1:]
    ours, theirs = map(median, zip(*times, strict=True))
    ratios = [our_time / their_time for our_time, their_time in times]
    ratio, low, high = median(ratios), min(ratios), max(ratios)
    print(
        f"{row.name:<18} {ours:9.1f} {theirs:9.1f} {ratio:7.2f}  {low:.2f} to {high:.2f}"
        f"  <= {row.at_most:<5.2g} {'met' if ratio <= row.at_most else 'MISSED'}",
        flush=True,
    )
    figures = [f"{value:g}" for value in (theirs, ratio, low, high, 0, round(row.at_most, 3))]
    return [row.name, "us a call", f"{ours:g}", "pyzmq", *figures]


def append_line(path: str, line: list[Any]) -> None:
    with open(path, "a", newline="") as file:
        if file.tell() == 0:
            print(COLUMNS, file=file)
        csv.writer(file, lineterminator="\n").writerow(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help="names, which may have wildcards")
    parser.add_argument("--list", action="store_true", help="name the rows")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.3, help="each side's time in a round")
    parser.add_argument("--csv", help="append the results to this file")
    parser.add_argument("--meshcast", default=os.environ.get("MESHCAST", "build/meshcast"))
    parser.add_argument("--c-worker", action="store_true", help="call worker.echo, not the actor")
    options = parser.parse_args()
    rows = [row for row in ROWS if any(fnmatch.fnmatch(row.name, name) for name in options.rows)]
    if not rows:
        parser.error("no row has such a name; see --list")
    if options.list:
        print(*(row.name for row in rows), sep="\n")
        return
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="meshcast-")))
        ours = meshcast_side(stack, folder, options.meshcast, options.c_worker)
        sides = [ours, bare_side(stack, folder)]
        print(f"{'row':<18} {'us a call':>9} {'pyzmq':>9} {'ratio':>7}  {'range':<12}  target")
        for row in rows:
            line = measure(row, sides, options.rounds, options.seconds)
            if options.csv:
                append_line(options.csv, line)


if __name__ == "__main__":
    main()
