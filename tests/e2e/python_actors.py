"""A worker whose ops use all that the runtime offers. Its arguments name the actors to serve."""

import asyncio
import atexit
import copy
import ctypes
import dataclasses
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import meshcast

p = meshcast.Actor("p")
own_tensor = meshcast.Actor("tensor")
state = {"yielded": 0, "closed": 0, "signals": 0}
kept = []


def mapping_of(x):
    """The permissions and the file of the memory that an array lies in."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions, *rest = line.split()
        start, end = (int(address, 16) for address in span.split("-"))
        if start <= x.ctypes.data < end:
            return [permissions, " ".join(rest[3:])]


def wait_for_file(path):
    while not os.path.exists(path):
        time.sleep(0.005)


# ---- Values ----


@p.op
def same(value):
    return value


@p.op
def types(**values):
    return {key: type(value).__name__ for key, value in values.items()}


@p.op
def add_rank(ctx, x):
    x += ctx.rank + 1
    return x


@p.op
def tail(x, start, write_at):
    """Writes once before it returns, and again once its result has been taken."""
    if write_at >= 0:
        x[write_at] = -1
    yield x[start:]
    x[:] = -2


@p.op
def keep(x):
    kept.append(x)
    return mapping_of(x)


@p.op
def take_kept():
    return [kept.pop(0) for _ in list(kept)]


@p.op
def write_and_die_once(x, mark):
    x += 1
    if not os.path.exists(mark):
        Path(mark).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return x


p.op(name="näme with spaces " + "x" * 100)(lambda: "found")
many = ", ".join(f"a{i}=0" for i in range(40))
p.op(name="many")(eval(f"lambda {many}: sum(locals().values())"))
p.op(name="own_out")(lambda out: out)
p.op(name="shout")(lambda x: x.upper())


@own_tensor.op
def relu(ctx, x):
    return ["mine", ctx.run("relu", x=x)]


# ---- Built-in ops ----


@p.op
def run(ctx, op, args):
    return ctx.run(op, **args)


@p.op(collective=True)
def layer(ctx, x):
    return ctx.run("all_reduce", x=ctx.run("linear", x=x, weight="w"), over="w")


@p.op(stateful=True)
def store(ctx, name, value):
    x = np.full(4, value, np.float32)
    ctx.run("put", x=x, out=name)
    x += 1
    ctx.run("get", x=name)[:] = -1


@p.op
def chain(ctx, x, steps):
    for _ in range(steps):
        x = ctx.run("eval", expr="x + one", x=x, with_={"one": 1})
    return x


@p.op
def misuse_context(ctx):
    with ThreadPoolExecutor() as pool:
        seen = [pool.submit(lambda: ctx.aborted).result(), pool.submit(ctx.run, "list").exception()]
    kept.append(ctx)
    return [seen[0], str(seen[1])]


@p.op
def use_old_context():
    old = kept.pop()
    assert not old.aborted
    old.run("list")


@p.op(rowwise=True)
def row_sums(x):
    return x.sum(axis=1, keepdims=True)


# ---- Batches and generators ----


@p.op(batch=4, wait_ms=60_000)
def lengths(ctx, text, extra=0):
    if "all" in text:
        raise KeyError("the whole batch")
    if "short" in text:
        return []
    rows = zip(text, extra, ctx.meta, strict=True)
    return [length(one, more, meta) for one, more, meta in rows]


def length(text, extra, meta):
    try:
        return {1} if text == "set" else [len(text) + extra, meta]
    except TypeError as error:
        return error


@p.op(batch=8)
def doubled(x):
    return np.stack(x) * 2


@p.op
def count(to, size=1, fail=False, last=None):
    same_array = np.zeros(size, np.int64)
    try:
        for i in range(to):
            same_array[:] = i
            state["yielded"] += 1
            yield same_array
        if fail:
            raise ValueError("at the end")
        return last
    finally:
        state["closed"] += 1


p.op(name="state")(lambda: state)


# ---- Debugging ----


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def inner(kind):
    kinds = [ValueError, asyncio.CancelledError, GeneratorExit, BaseException, Unprintable]
    raise {each.__name__: each for each in [*kinds, SystemExit, KeyboardInterrupt]}[kind]("a\0b")


@p.op
def throw(kind):
    inner(kind)


@p.op
def print_and_crash():
    print("one\ntwo", 2)
    print("three", file=sys.stderr)
    ctypes.string_at(0)


@p.op
def terminate_child():
    child = multiprocessing.get_context("fork").Process(target=sum, args=(range(10**12),))
    child.start()
    child.terminate()
    child.join()
    return child.exitcode


@p.op
def fork_and_exit():
    pid = os.fork() or sys.exit(7)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@p.op
def finish(started, go_on):
    def on_sigterm(*arguments):
        serves_handler(*arguments)
        print("SIGTERM was handled")

    serves_handler = signal.signal(signal.SIGTERM, on_sigterm)
    try:
        Path(started).touch()
        wait_for_file(go_on)
        return "finished"
    finally:
        print("finally")


@p.op
def at_exit(path):
    """Its clean-up takes a moment, in which the broker hears that the worker has left."""
    atexit.register(Path(path).touch)
    atexit.register(time.sleep, 0.05)
    return os.getpid()


@p.op
def like_any_program(ctx):
    return [dataclasses.asdict(ctx)["rank"], copy.deepcopy(ctx).aborted, sys.stdout.mode]


def on_signal(*_):
    state["signals"] += 1
    print("signalled")


if __name__ == "__main__":
    signal.signal(signal.SIGWINCH, on_signal)
    atexit.register(print, "at exit")
    meshcast.serve(*(globals()[name] for name in sys.argv[1:]))
    print("served")
