"""Actors: named sets of functions that a worker serves."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

from ._results import Error
from ._tensors import Library, check_library

F = TypeVar("F", bound=Callable[..., Any])
Parameter = inspect.Parameter


@dataclass(frozen=True)
class Context:
    """What a handler gets as its parameter `ctx`. `coords` and `shape` are the selection's."""

    rank: int
    cast_rank: int
    coords: dict[str, int]
    shape: dict[str, int]
    device: str
    meta: dict[str, Any]
    _is_aborted: Callable[[], bool] = field(default=lambda: False, repr=False)

    @property
    def aborted(self) -> bool:
        """True once the request has been cancelled or has timed out, so that work can stop."""
        return self._is_aborted()


def _describe(parameter: Parameter) -> dict[str, Any]:
    required = parameter.default is Parameter.empty
    default, kind = None if required else parameter.default, parameter.annotation
    if kind is Parameter.empty:
        kind = "any"
    return {
        "type": getattr(kind, "__name__", kind) if isinstance(kind, type) else str(kind),
        "required": required,
        "default": default if isinstance(default, None | int | float | str) else repr(default),
        "help": "",
    }


class Op:
    def __init__(self, name: str, function: Callable[..., Any], stateful: bool) -> None:
        self.name, self.function = name, function
        parameters = inspect.signature(function).parameters
        kinds = {parameter.kind for parameter in parameters.values()}
        if kinds & {Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL}:
            raise TypeError(f"{name}: arguments come by name, so none can be positional only")
        if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise TypeError(f"{name}: an op is a plain function, not a coroutine or a generator")
        if parameters.keys() >= {"dtype", "shape", "data"}:
            raise TypeError(f"{name}: arguments named dtype, shape and data would make a tensor")
        self.takes_context = "ctx" in parameters
        self.takes_any = Parameter.VAR_KEYWORD in kinds
        self.args = {
            key: _describe(parameter)
            for key, parameter in parameters.items()
            if key != "ctx" and parameter.kind != Parameter.VAR_KEYWORD
        }
        text = inspect.getdoc(function) or ""
        self.description = {"help": text, "stateful": stateful, "args": self.args}

    def run(self, given: Any, context: Context) -> Any:
        if not isinstance(given, dict):
            raise Error("bad_argument", "args must be a map of arguments, not a tensor")
        args = {"ctx": context} if self.takes_context else {}
        for key, value in given.items():
            key = key.decode(errors="replace") if isinstance(key, bytes) else key
            is_extra = self.takes_any and isinstance(key, str) and key not in args
            if key in self.args and value is None:
                continue  # nil means absent
            if key in self.args or is_extra:
                args[key] = value
            elif value is not None:
                known = ", ".join(self.args) or "none"
                raise Error("bad_argument", f"unknown argument {key!r:.60} (known: {known})")
        for key, description in self.args.items():
            if description["required"] and key not in args:
                raise Error("bad_argument", f"{self.name} needs the argument {key!r}")
        return self.function(**args)


class Actor:
    """A named set of ops, for `serve`. `tensors` is the library that their arguments come in."""

    def __init__(self, name: str, *, tensors: Library = "numpy") -> None:
        if not name or "." in name or name == "broker":
            raise ValueError(f"an actor's name has no dot and is not 'broker', unlike {name!r}")
        self.name = name
        self._library = check_library(tensors)
        self._ops: dict[str, Op] = {}

    @overload
    def op(self, function: F, /) -> F: ...
    @overload
    def op(self, /, *, name: str | None = None, stateful: bool = False) -> Callable[[F], F]: ...
    def op(
        self, function: F | None = None, /, *, name: str | None = None, stateful: bool = False
    ) -> Any:
        """Decorates a function as an op, and leaves it as it was. A stateful op refuses `?`."""

        def add(function: F) -> F:
            key = name or function.__name__
            if key in self._ops:
                raise ValueError(f"{self.name} already has an op named {key!r}")
            if {*self._ops, key} >= {"dtype", "shape", "data"}:
                raise ValueError("ops named dtype, shape and data would make a tensor")
            self._ops[key] = Op(f"{self.name}.{key}", function, stateful)
            return function

        return add(function) if function else add


basics = Actor("worker")


@basics.op
def whoami(ctx: Context) -> dict[str, Any]:
    """This worker's rank, its cast rank and coordinates in the selection, and its device."""
    keys = ("rank", "cast_rank", "coords", "shape", "device")
    return {key: getattr(ctx, key) for key in keys} | {"pid": os.getpid()}


@basics.op
def echo(**args: Any) -> dict[str, Any]:
    """Returns its arguments, whatever they are."""
    return args
