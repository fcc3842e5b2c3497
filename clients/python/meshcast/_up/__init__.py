"""`meshcast.up`: a broker and its workers that belong to this process."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from .._actor import Actor
from .._client import Client
from .._curve import NO_KEY, KeyFile
from .._tensors import Library, check_library
from . import notebook
from .broker_process import BrokerProcess
from .config import as_yaml, name_keys, name_shape

Shape = str | int | Mapping[str, int]
Config = str | os.PathLike[str] | Mapping[str, Any]


class Mesh(Client):
    """What `up` returns: a client of a mesh that stops when it is closed or collected."""

    endpoint: str

    def __init__(self, broker: BrokerProcess, **options: Any) -> None:
        super().__init__(broker.endpoint, **options)
        self.endpoint = broker.endpoint
        self._broker = broker
        weakref.finalize(self, broker.stop)

    def close(self) -> None:
        """Cancels this client's calls, lets other admitted work finish, and stops the mesh."""
        try:
            super().close()
        finally:
            self._broker.stop(drain=True)

    def __repr__(self) -> str:
        state = "running" if self._broker.is_running() else "stopped"
        return f"<meshcast.Mesh at {self.endpoint}, {state}>"


def check_served(mesh: Mesh, actors: Iterable[Actor]) -> None:
    served = mesh.describe()
    for actor in actors:
        if actor.name not in served:
            raise ValueError(
                f"no mesh of this config serves the actor {actor.name!r}; that takes one with "
                "`launch: process`, and with no `command` or `plugins`"
            )


def up(
    shape: Shape | None = None,
    *,
    actors: Iterable[Actor] = (),
    config: Config | None = None,
    tensors: Library = "numpy",
    patience_s: float = 10,
    key: KeyFile = None,
    broker_key: KeyFile = None,
) -> Mesh:
    """Starts a mesh, and returns its client once every worker is up. Raises Error if it cannot.

    Give a `shape`, such as "replica=2,tp=2" or 4, or a `config`, as a path or a dict. With neither
    there is a worker for each GPU, or a few on the CPU. The workers serve a copy of `actors`, made
    now, with the globals that their ops use. The other keywords are the Client's.

    The mesh stops when its client is closed or collected, or when this process ends in any way. In
    a notebook, running a cell again first stops the mesh that the cell started before.
    """
    actors = [actors] if isinstance(actors, Actor) else list(actors)
    for actor in actors:
        if not isinstance(actor, Actor):
            raise TypeError(f"actors takes meshcast.Actor objects, not {actor!r:.80}")
    check_library(tensors)
    if shape is not None and config is not None:
        raise ValueError("give a shape or a config, not both; a config has its meshes' shapes")
    if isinstance(shape, os.PathLike) or str(shape).endswith((".yaml", ".yml")):
        raise ValueError(f"the first argument is a shape; for a file, write config={str(shape)!r}")
    if shape is not None:
        config = {"meshes": {"main": {"shape": shape}}}

    with ExitStack() as files, ExitStack() as on_failure:
        stdin = files.enter_context(tempfile.TemporaryFile(buffering=0))
        arguments, inherited = [], []
        reword: Callable[[str], str] = str
        if isinstance(config, Mapping):
            reword = name_keys(config) if shape is None else name_shape
            stdin.write(as_yaml(config))
            arguments.append("-")
        elif config is not None:
            arguments.append(os.path.abspath(config))
        if actors:
            from .shipping import shipped  # only this needs cloudpickle

            command, descriptor = files.enter_context(shipped(actors))
            arguments.insert(0, f"--default-command={command}")
            inherited.append(descriptor)

        if run := notebook.current_run():
            notebook.stop_earlier_meshes(run)
        broker = BrokerProcess(arguments, stdin, inherited, reword)
        on_failure.callback(broker.stop)
        broker.wait_until_ready()
        key = key if key or broker_key else NO_KEY
        mesh = Mesh(broker, tensors=tensors, patience_s=patience_s, key=key, broker_key=broker_key)
        on_failure.callback(Client.close, mesh)
        if actors:
            check_served(mesh, actors)
        if run:
            notebook.started[broker] = run
        on_failure.pop_all()
    return mesh
