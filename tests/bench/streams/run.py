"""The CPU time that a pipeline takes to correct a frame, against a pyzmq and NumPy script."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zmq

from tests.bench import report
from tests.bench.report import child, next_words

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
    broker = stack.enter_context(child(program, "up", "--log-level", "warning", path))
    _, endpoint = next_words(broker)
    status = json.loads(
        subprocess.check_output([program, "status", "--json", "--connect", endpoint])
    )
    ends, (worker,) = status["pipelines"]["p"], status["meshes"]["main"]["workers"]
    return attach(stack, [broker.pid, worker["pid"]], ends["from"], ends["to"][0]["endpoint"])


def start_script(stack: ExitStack, folder: Path, way: str) -> Side:
    script = Path(__file__).with_name("script.py")
    process = stack.enter_context(child(sys.executable, script, way, folder))
    return attach(stack, [process.pid], *next_words(process))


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=300, help="for each side in a round")
    options = report.start(parser, ROWS)
    for name in options.rows:
        ours, *scripts = measure(ROWS[name], options)
        for (way, most), theirs in zip(ROWS[name].work.scripts.items(), scripts, strict=True):
            report.times(options, name, "CPU ms a frame", ours, f"{way} script", theirs, most)


if __name__ == "__main__":
    main()
