"""Times all_reduce on one host against Open MPI, and on 1,024 workers against 256."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

import meshcast
from tests.bench import report
from tests.bench.report import child, next_words

HERE = Path(__file__).resolve().parent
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


def meshcast_turn(stack: ExitStack, folder: Path, program: str, workers: int, row: Row) -> Turn:
    """A turn is one request, whose steps each sum a resident tensor. A few elements come back."""
    mesh = {"shape": f"w={workers}", "devices": "cpu"}
    config = folder / f"mesh-{workers}.yaml"
    config.write_text(json.dumps({"listen": "tcp://127.0.0.1:*", "meshes": {"main": mesh}}))
    broker = stack.enter_context(child(program, "up", "--log-level", "warning", config))
    client = stack.enter_context(meshcast.Client(next_words(broker)[1]))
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
    mpirun = stack.enter_context(child(*ISOLATED, *MPIRUN, program, prefix))
    orders = [stack.enter_context(path.open("r+b", 0)) for path in paths]

    def turn() -> float:
        for fifo in orders:
            fifo.write(f"{row.elements} {row.repeats}\n".encode())
        return float(*next_words(mpirun))

    def finish() -> None:
        for fifo in orders:
            fifo.close()
        mpirun.communicate()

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


def main() -> None:
    rows = {row.name: row for row in ROWS}
    options = report.start(argparse.ArgumentParser(description=__doc__), rows)
    for row in map(rows.__getitem__, options.rows):
        with ExitStack() as stack:
            our_turn, their_turn, unit, peer = sides(stack, options.meshcast, row)
            rounds = [(our_turn(), their_turn()) for _ in range(1 + options.rounds)]
        ours, theirs = zip(*rounds[1:], strict=True)  # the first warms up
        report.times(options, row.name, unit, ours, peer, theirs, row.at_most)


if __name__ == "__main__":
    main()
