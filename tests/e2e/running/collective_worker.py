"""A worker whose sums go through a library that the broker cannot see.

With the argument `torch` that is torch.distributed. Otherwise it is a socket between two ranks,
which pairs messages just as blindly.
"""

import os
import socket
import sys
import time
from pathlib import Path

import numpy as np

import meshcast

RANK = int(os.environ["MESHCAST_WORKER_RANK"])


def join_by_torch():
    import torch
    import torch.distributed as dist

    def all_reduce(value):
        y = torch.tensor([value])
        dist.all_reduce(y)
        return y.item()

    dist.init_process_group("gloo")
    return all_reduce


def join_by_socket():
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if RANK == 0:
        peer = socket.create_server(address).accept()[0]
    while RANK == 1 and (peer := socket.socket()).connect_ex(address):
        time.sleep(0.01)

    def all_reduce(value):
        peer.sendall(value.to_bytes(8, "little"))
        return value + int.from_bytes(peer.recv(8, socket.MSG_WAITALL), "little")

    return all_reduce


def wait_for(name):
    Path(f"{name}-awaited-{RANK}").touch()
    while not Path(name).exists():
        time.sleep(0.01)


def misbehave(how):
    """`how` has one word for each rank."""
    word = how[RANK] if how else ""
    if word == "raise":
        raise ValueError("as asked")
    if word == "exit":
        os._exit(1)
    if word == "wait":
        wait_for("go")


actor = meshcast.Actor("m")
actor.op(wait_for)


@actor.op
def variables():
    names = "RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"
    return {name: os.environ[name] for name in names}


@actor.op
def unguarded(value):
    Path(f"began-{RANK}").touch()
    return all_reduce(value)


@actor.op(collective=True)
def total(value, how=None):
    misbehave(how)
    return all_reduce(value)


@actor.op(collective=True, batch=4)
def totals(value):
    return [all_reduce(each) for each in value]


@actor.op(collective=True)
def count(how=None):
    yield all_reduce(1)
    misbehave(how)
    for value in range(2, 5):
        yield all_reduce(value)


@actor.op(collective=True)
def own(value, ctx, how=None):
    misbehave(how)
    return ctx.run("all_reduce", x=np.float32([value]))


@actor.op(collective=True)
def get(ctx, names):
    return ctx.run("get", x=names[RANK])


@actor.op(collective=True)
def unknown(how=None):
    misbehave(how)


if "MASTER_PORT" in os.environ:
    all_reduce = join_by_torch() if sys.argv[1:] == ["torch"] else join_by_socket()
meshcast.serve(actor)
