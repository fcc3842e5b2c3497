"""Meshes of Python workers. Run as a program, this is such a worker."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from harness import PYTHON_PACKAGE, mesh

import meshcast

ENV = {
    "PYTHONPATH": os.fspath(PYTHON_PACKAGE),
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
}
COMMAND = [sys.executable, __file__]


def python_mesh(shape, **keys):
    return mesh(shape, command=json.dumps(COMMAND), **keys)


@contextmanager
def external(link, rank, **env):
    """A worker that no broker launched."""
    place = {"MESHCAST_WORKER_CONNECT": link, "MESHCAST_WORKER_RANK": str(rank)}
    env = {**os.environ, **ENV, **place, **env}
    with subprocess.Popen(COMMAND, env=env, stderr=subprocess.PIPE, text=True) as worker:
        try:
            yield worker
        finally:
            worker.kill()


def kill(broker):
    broker.exit_status = -signal.SIGKILL
    broker.process.kill()
    broker.process.wait()


def base_of(array):
    """What owns an array's memory."""
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array.obj if isinstance(array, memoryview) else array


actor = meshcast.Actor("t")
counter = np.zeros(1 << 20, np.int64)


@actor.op
def scale(x: np.ndarray, factor: float = 2.0):
    """Multiplies x."""
    return x * factor


@actor.op
def place(ctx):
    return [ctx.rank, ctx.cast_rank, ctx.coords, ctx.shape, ctx.device, ctx.meta]


@actor.op(stateful=True, name="count")
def add_one():
    return np.add(counter, 1, out=counter)


@actor.op
def wait(ctx, mark):
    Path(mark).write_text("started")
    while not ctx.aborted:
        time.sleep(0.005)
    Path(mark).write_text("aborted")


@actor.op
def hold_gil(seconds):
    return ctypes.PyDLL(None).sleep(seconds)


@actor.op
def nap(seconds):
    time.sleep(seconds)


@actor.op
def misbehave(ctx, how, rank=0):
    if ctx.rank != rank:
        return "fine"
    if how == "raise":
        raise ValueError("no \udcff good")
    if how == "code":
        raise meshcast.Error("not_found", "no such thing")
    if how == "memory":
        raise MemoryError
    cycle = []
    cycle.append(cycle)
    return {"set": {1}, "cycle": cycle, "long": [0] * (1 << 23)}[how]


if __name__ == "__main__":
    meshcast.serve(actor)
