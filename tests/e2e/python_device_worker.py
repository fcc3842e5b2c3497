"""A worker whose ops keep tensors on its device. Its argument names the library.

On the host shim, `stand-in` takes CuPy's place. NumPy then reads and writes the DLPack capsules,
with their device changed, and the shim's stream is run before NumPy touches what lies on it.
"""

import ctypes
import os
import sys
from types import SimpleNamespace

import numpy as np

import meshcast

CPU, CUDA = (1, 0), 2
stand_in = SimpleNamespace(stream=None, device=None, in_use=[])


def moved(capsule, device):
    """Sets the type and number of a capsule's device, which follow its pointer to the data."""
    pointer_of = ctypes.pythonapi.PyCapsule_GetPointer
    pointer_of.restype, pointer_of.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
    fields = (ctypes.c_int32 * 2).from_address(pointer_of(capsule, b"dltensor") + 8)
    assert device != CPU or tuple(fields) == (CUDA, stand_in.device)
    fields[:] = device
    return capsule


def run_stream():
    shim = ctypes.CDLL(os.environ["MESHCAST_CUDA_MODULE"])
    shim.shim_run_only((ctypes.c_int * 8)(*[1 << 30] * 8))


def writable(values):
    """NumPy takes what comes in a capsule without a version for read-only."""
    interface = values.__array_interface__ | {"data": (values.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


class StandInArray:
    def __init__(self, values):
        self.values, self.dtype, self.flags = values, values.dtype, values.flags
        self.device = SimpleNamespace(id=stand_in.device)

    @property
    def T(self):
        return StandInArray(self.values.T)

    def __dlpack__(self, *, stream):
        assert stream == stand_in.stream
        stand_in.in_use.append(self.values)  # CuPy's pool reuses memory only in the stream's order
        return moved(writable(self.values).__dlpack__(), (CUDA, stand_in.device))

    def copy(self):
        return StandInArray(self.values.copy())

    def __imul__(self, factor):
        run_stream()
        writable(self.values)[...] *= factor
        return self


def from_dlpack(offered):
    assert offered.__dlpack_device__() == (CUDA, stand_in.device)
    capsule = moved(offered.__dlpack__(stream=stand_in.stream), CPU)
    run_stream()
    on_host = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: CPU)
    return StandInArray(np.from_dlpack(on_host))


def external_stream(pointer, device):
    return SimpleNamespace(use=lambda: vars(stand_in).update(stream=pointer, device=device))


library = sys.argv[1]
if library == "stand-in":
    device = SimpleNamespace(use=lambda: None, synchronize=lambda: None)
    cuda = SimpleNamespace(Device=lambda _: device, ExternalStream=external_stream)
    sys.modules["cupy"] = SimpleNamespace(ndarray=StandInArray, from_dlpack=from_dlpack, cuda=cuda)
    sys.modules["cupy"].__spec__ = None
    library = "cupy"

actor = meshcast.Actor("d", tensors=library)


@actor.op
def triple(x):
    x *= 3
    return x


@actor.op
def triple_resident(ctx):
    return triple(ctx.run("get", x="w"))


@actor.op(collective=True)
def layer(ctx, x):
    y = triple(ctx.run("linear", x=x, weight="w"))
    return ctx.run("all_reduce", x=y.T, over="w")


@actor.op
def round_trip(ctx, x):
    return ctx.run("from_float8", x=ctx.run("to_float8_dynamic", x=x, block=[1, 0]))


@actor.op
def powers(ctx, x):
    x = ctx.run("relu", x=x)
    for _ in range(3):
        yield triple(x)


@actor.op
def where(ctx, x):
    y = ctx.run("relu", x=x)
    return [ctx.device, type(y).__module__.partition(".")[0], str(getattr(y, "device", "cpu"))]


meshcast.serve(actor)
