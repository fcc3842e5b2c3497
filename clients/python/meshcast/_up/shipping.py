"""How actors reach the workers: pickled, in a file that has no name and that workers inherit.

So nobody else can open it, and it is gone with the last of them. worker_main.py reads it.
"""

import functools
import linecache
import marshal
import os
import pickle
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import IO, Any

import cloudpickle

from .._actor import Actor

CachedFunction = type(functools.cache(print))


def cache_anew(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}  # for tracebacks: a notebook's cell is in no file

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop its file's name
            self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        # A function under functools.cache would go by its name, which workers do not have.
        is_cached = isinstance(value, CachedFunction)
        if is_cached and (value.__module__ == "__main__" or "<locals>" in value.__qualname__):
            return cache_anew, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def write_actors(actors: Sequence[Actor], file: IO[bytes]) -> None:
    """One pickle holds them all, so that their ops still share their globals."""
    pickle.dump((sys.path, os.getcwd()), file)
    pickler = Pickler(file)
    try:
        pickler.dump(actors)
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise TypeError(
            f"the actors cannot be copied to the workers: {error}. An op takes with it each global "
            "that it uses; make such an object inside the op, or in a function that the op calls"
        ) from error
    pickle.dump(pickler.sources, file)


@contextmanager
def shipped(actors: Sequence[Actor]) -> Iterator[tuple[str, int]]:
    """Gives the workers' command, and the descriptor that it needs."""
    with tempfile.TemporaryFile() as file:
        write_actors(actors, file)
        file.flush()
        main = Path(__file__).with_name("worker_main.py")
        yield shlex.join([sys.executable, str(main), str(file.fileno())]), file.fileno()
