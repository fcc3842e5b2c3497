"""The GPU-shaped handler, as a Python actor. examples/plugins/mock_model is the same in C."""

import time

import meshcast

actor = meshcast.Actor("mock_model")


@actor.op(batch=64, wait_ms=2)
def infer(x):
    time.sleep((5 + 0.1 * len(x)) / 1000)
    return x


if __name__ == "__main__":
    meshcast.serve(actor)
