"""The CPU time that a pipeline takes to correct a frame, against a pyzmq and NumPy script."""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import zmq

COLUMNS = "row,measure,meshcast,peer,peer_value,result,low,high,at_least,at_most"
SHAPE = (1024, 1024)
RANDOM = np.random.default_rng(0)
FRAME = RANDOM.poisson(100, SHAPE).astype(np.uint16)
DARK = RANDOM.normal(100, 1, SHAPE).astype(np.float32)
GAIN = RANDOM.normal(1, 0.1, SHAPE).astype(np.float32)
CORRECTED = (FRAME - DARK) * GAIN
TOTAL = np.asarray(CORRECTED[CORRECTED > 5].sum())


class Work(NamedTuple):
    expression: str
    expected: np.ndarray
    scripts: dict[str, float]  # each of script.py's ways, with the most that we may take of it


class Row(NamedTuple):
    work: Work
    in_flight: int


SUM = Work(
    "y = (x - dark) * gain; sum(where(y > 5, y, 0))", TOTAL, {"plain": 0.8, "preallocated": 0}
)
WHOLE = Work("(x - dark) * gain", CORRECTED, {"frame": 0})
ROWS = {
    "stream-sum": Row(SUM, 2),
    "stream-sum-backlog": Row(SUM, 200),
    "stream-frame": Row(WHOLE, 2),
    "stream-frame-backlog": Row(WHOLE, 200),
}


class Side(NamedTuple):
    pids: list[int]
    producer: "zmq.Socket[bytes]"
    consumer: "zmq.Socket[bytes]"


def launch(stack: ExitStack, *command: str) -> tuple[int, list[str]]:
    """Gives its pid, and the words of its first line."""
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(process.terminate)
    assert process.stdout
    return process.pid, process.stdout.readline().split()


def attach(stack: ExitStack, pids: list[int], source: str, sink: str) -> Side:
    context = zmq.Context.instance()
    side = Side(pids, context.socket(zmq.PUSH), context.socket(zmq.PULL))
    for socket, endpoint in ((side.producer, source), (side.consumer, sink)):
        stack.enter_context(socket)
        socket.linger, socket.rcvtimeo = 0, 30_000
        socket.connect(endpoint)
    return side


def start_pipeline(stack: ExitStack, program: str, folder: Path, work: Work) -> Side:
    port = {"bind": "tcp://127.0.0.1:*", "format": "pyzmq"}
    load = [{"op": "load", "args": {"path": f"{n}.npy", "out": n}} for n in ("dark", "gain")]
    pipeline = {
        "from": {"socket": "pull"} | port,
        "steps": [{"op": "eval", "args": {"expr": work.expression}}],
        "to": {"socket": "push"} | port,
    }
    config = {
        "listen": port["bind"],
        "data_dir": str(folder),
        "meshes": {"main": {"shape": "w=1", "devices": "cpu", "init": load}},
        "pipelines": {"p": pipeline},
    }
    (path := folder / "mesh.yaml").write_text(json.dumps(config))
    pid, (_, endpoint) = launch(stack, program, "up", "--log-level", "warning", str(path))
    status = json.loads(
        subprocess.check_output([program, "status", "--json", "--connect", endpoint])
    )
    ends, (worker,) = status["pipelines"]["p"], status["meshes"]["main"]["workers"]
    return attach(stack, [pid, worker["pid"]], ends["from"], ends["to"][0]["endpoint"])


def start_script(stack: ExitStack, folder: Path, way: str) -> Side:
    script = Path(__file__).with_name("script.py")
    pid, (source, sink) = launch(stack, sys.executable, str(script), way, str(folder))
    return attach(stack, [pid], source, sink)


def cpu_seconds(pid: int) -> float:
    """Of all its threads, in the kernel too. This is the clock that clock_getcpuclockid gives."""
    return time.clock_gettime(~pid << 3 | 2)


def cpu_ms_for_a_frame(side: Side, row: Row, count: int) -> float:
    in_flight = min(row.in_flight, count)
    before = sum(map(cpu_seconds, side.pids))
    for n in range(count + in_flight):
        if n >= in_flight:
            header, data = side.consumer.recv_multipart(copy=False)
            assert json.loads(header.bytes)["n"] == n - in_flight
        if n < count:
            side.producer.send_json({"dtype": "uint16", "shape": SHAPE, "n": n}, zmq.SNDMORE)
            side.producer.send(FRAME.data, copy=False)
    spent = sum(map(cpu_seconds, side.pids)) - before
    last = np.frombuffer(data.buffer, np.float32)
    np.testing.assert_allclose(last, row.work.expected.ravel(), rtol=1e-5)
    return 1000 * spent / count


def measure(row: Row, options: argparse.Namespace) -> list[list[float]]:
    """For the pipeline and then each script, a time for each round."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="meshcast-")))
        np.save(folder / "dark.npy", DARK)
        np.save(folder / "gain.npy", GAIN)
        sides = [start_pipeline(stack, options.meshcast, folder, row.work)]
        sides += [start_script(stack, folder, way) for way in row.work.scripts]
        rounds = [
            [cpu_ms_for_a_frame(side, row, options.frames) for side in sides]
            for _ in range(options.rounds + 1)
        ]
    return [list(times) for times in zip(*rounds[1:], strict=True)]  # the first warms up


def report(name: str, options: argparse.Namespace) -> None:
    ours, *scripts = measure(ROWS[name], options)
    for (way, most), theirs in zip(ROWS[name].work.scripts.items(), scripts, strict=True):
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        peer, ratio, low, high = f"{way} script", median(ratios), min(ratios), max(ratios)
        verdict = f"<= {most} {'met' if ratio <= most else 'MISSED'}" if most else ""
        print(
            f"{name:22}{median(ours):8.2f}  {peer:20}{median(theirs):6.2f}{ratio:7.2f}"
            f"  {low:.2f} to {high:.2f}  {verdict}",
            flush=True,
        )
        if options.csv:
            line = [name, "CPU ms a frame", median(ours), peer, median(theirs), ratio, low, high]
            with open(options.csv, "a", newline="") as file:
                if file.tell() == 0:
                    print(COLUMNS, file=file)
                csv.writer(file, lineterminator="\n").writerow([*line, 0, most])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"rows: {', '.join(ROWS)}")
    parser.add_argument("rows", nargs="*", default=["*"], help="names, which may have wildcards")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--frames", type=int, default=300, help="for each side in a round")
    parser.add_argument("--csv", help="append the results to this file")
    parser.add_argument("--meshcast", default=os.environ.get("MESHCAST", "build/meshcast"))
    options = parser.parse_args()
    names = [name for name in ROWS if any(fnmatch(name, pattern) for pattern in options.rows)]
    if not names:
        parser.error("no row has such a name")
    print(f"{'row':22}{'CPU ms':>8}  {'peer':26}{'ratio':>7}  {'range':12}  target")
    for name in names:
        report(name, options)


if __name__ == "__main__":
    main()
