"""Times all_reduce on one host against Open MPI, and on 1,024 workers against 256."""

import argparse
import csv
import fnmatch
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import meshcast

HERE = Path(__file__).resolve().parent
COLUMNS = "row,measure,meshcast,peer,peer_value,result,low,high,at_least,at_most"
RANKS, FEW, MANY = 4, 256, 1024

# mpirun listens on every interface, so it gets a network of its own that has only loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', ""]
MPIRUN = f"""mpirun.openmpi -n {RANKS} --allow-run-as-root --oversubscribe --bind-to none
    --mca mpi_yield_when_idle 1 --mca pml ob1 --mca btl self,vader --mca plm isolated
    --mca oob_tcp_if_include lo""".split()


class Row(NamedTuple):
    name: str
    elements: int
    repeats: int  # in one request
    at_most: float


ROWS = [
    Row("all_reduce-2KiB", 512, 2000, 4),
    Row("all_reduce-16MiB", 4 << 20, 10, 0.8),
    Row("all_reduce-scale", 1, 1, 1.5),
]

Turn = Callable[[], float]  # gives microseconds


@contextmanager
def child(*command: str | Path) -> Iterator[Any]:
    """Gives its standard output."""
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process.stdout
        finally:
            process.terminate()


def meshcast_turn(stack: ExitStack, folder: Path, program: str, workers: int, row: Row) -> Turn:
    """A turn is one request, whose steps each sum a resident tensor. A few elements come back."""
    mesh = {"shape": f"w={workers}", "devices": "cpu"}
    config = folder / f"mesh-{workers}.yaml"
    config.write_text(json.dumps({"listen": "tcp://127.0.0.1:*", "meshes": {"main": mesh}}))
    ready = stack.enter_context(child(program, "up", "--log-level", "warning", config)).readline()
    if not ready:
        sys.exit("the broker did not start")
    client = stack.enter_context(meshcast.Client(ready.split()[1]))
    x = np.float32(1 + np.arange(row.elements) % 1000)
    # Computed, so that it does not lie in shared memory already, as the client's array would.
    client.call("tensor.relu", {"x": x, "out": "v"})
    steps = [{"op": "all_reduce", "args": {"x": "v"}}] * row.repeats
    steps.append({"op": "slice", "args": {"index": "-4:"}})

    def turn() -> float:
        started = time.perf_counter()
        result = client.call("worker.run", {"steps": steps}, mode="first")
        elapsed = time.perf_counter() - started
        if not np.array_equal(result, workers * x[-4:]):
            sys.exit(f"{row.name}: a result is wrong")
        return elapsed / row.repeats * 1e6

    return turn


def mpi_turn(stack: ExitStack, folder: Path, row: Row) -> Turn:
    program, prefix = folder / "mpi_peer", folder / "orders"
    subprocess.run(["mpicc.openmpi", "-O2", "-o", program, HERE / "mpi_peer.c"], check=True)
    paths = [Path(f"{prefix}-{rank}") for rank in range(RANKS)]
    for path in paths:
        os.mkfifo(path)
    times = stack.enter_context(child(*ISOLATED, *MPIRUN, program, prefix))
    orders = [stack.enter_context(path.open("r+b", 0)) for path in paths]

    def turn() -> float:
        for fifo in orders:
            fifo.write(f"{row.elements} {row.repeats}\n".encode())
        return float(times.readline() or sys.exit("Open MPI did not run"))

    def finish() -> None:
        for fifo in orders:
            fifo.close()
        times.read()

    turn()  # so each rank has opened its FIFO, and will see it close
    stack.callback(finish)
    return turn


def sides(stack: ExitStack, program: str, row: Row) -> tuple[Turn, Turn, str, str]:
    """Our turn and the peer's, what they measure, and the peer's name."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="meshcast-")))
    if row.name != "all_reduce-scale":
        ours = meshcast_turn(stack, folder, program, RANKS, row)
        return ours, mpi_turn(stack, folder, row), "us a sum", "Open MPI"
    many, few = (meshcast_turn(stack, folder, program, count, row) for count in (MANY, FEW))
    return lambda: many() / MANY, lambda: few() / FEW, "us a worker", f"{FEW} workers"


def measure(row: Row, program: str, rounds: int) -> list[Any]:
    """Prints a line, and gives it as COLUMNS. The first round warms up."""
    with ExitStack() as stack:
        our_turn, their_turn, unit, peer = sides(stack, program, row)
        times = [(our_turn(), their_turn()) for _ in range(1 + rounds)][1:]
    ours, theirs = map(median, zip(*times, strict=True))
    ratios = [our_time / their_time for our_time, their_time in times]
    ratio, low, high = median(ratios), min(ratios), max(ratios)
    print(
        f"{row.name:<17} {ours:8.1f} {unit}, {peer} {theirs:.1f}: {ratio:.2f} ({low:.2f} to "
        f"{high:.2f})  <= {row.at_most:g} {'met' if ratio <= row.at_most else 'MISSED'}",
        flush=True,
    )
    figures = [f"{value:g}" for value in (theirs, ratio, low, high, 0, row.at_most)]
    return [row.name, unit, f"{ours:g}", peer, *figures]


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
    parser.add_argument("--csv", help="append the results to this file")
    parser.add_argument("--meshcast", default=os.environ.get("MESHCAST", "build/meshcast"))
    options = parser.parse_args()
    rows = [row for row in ROWS if any(fnmatch.fnmatch(row.name, name) for name in options.rows)]
    if not rows:
        parser.error("no row has such a name; see --list")
    for row in rows:
        if options.list:
            print(row.name)
            continue
        line = measure(row, options.meshcast, options.rounds)
        if options.csv:
            append_line(options.csv, line)


if __name__ == "__main__":
    main()
