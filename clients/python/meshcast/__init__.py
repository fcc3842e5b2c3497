"""Clients and workers for meshcast, a mesh of GPU workers behind one ZeroMQ endpoint."""

from ._actor import Actor, Context
from ._client import AsyncClient, Client
from ._results import Error, NoBroker, Part, Results, Timed, Timings
from ._tensors import Scaled, bfloat16, float8_e4m3fn, float8_e5m2, float8_e8m0fnu, to_float32
from ._up import Mesh, up
from ._worker import serve

__all__ = [
    "Actor",
    "AsyncClient",
    "Client",
    "Context",
    "Error",
    "Mesh",
    "NoBroker",
    "Part",
    "Results",
    "Scaled",
    "Timed",
    "Timings",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e8m0fnu",
    "serve",
    "to_float32",
    "up",
]
