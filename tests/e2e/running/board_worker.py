"""A worker whose ranks each follow a script of their own, around meshcast's collectives."""

import os
import random
import time
from pathlib import Path

import numpy as np

import meshcast

RANK = int(os.environ["MESHCAST_WORKER_RANK"])
actor = meshcast.Actor("m")


@actor.op
def play(scripts, ctx, value=1):
    """Gives the first element of each sum."""
    sums = []
    for word in scripts[RANK].split():
        if word == "raise":
            raise ValueError("as asked")
        if word == "exit":
            os._exit(1)
        if word == "dawdle":  # about as long as the others wait on the board
            time.sleep(random.choice([0, 0, 0.02, 0.022, 0.05]))
        elif word == "wait":
            while not Path("go").exists():
                time.sleep(0.01)
        else:  # the dimension to sum over, and optionally the size
            over, _, size = word.partition(":")
            Path(f"came-{RANK}").touch()
            x = np.full(int(size or 1), value + len(sums), np.float32)
            total = np.asarray(ctx.run("all_reduce", x=x, over=over))
            assert (total == total[0]).all()
            sums.append(float(total[0]))
    return sums


@actor.op(collective=True)
def guarded(scripts, ctx):
    return play(scripts, ctx)


meshcast.serve(actor)
