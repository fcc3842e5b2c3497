"""Actors: named sets of functions that a worker serves."""

import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from ._results import Error

if TYPE_CHECKING:
    from ._runtime import Call

MOST_BATCH, MOST_WAIT_MS = 1024, 60_000  # the broker's limits

Library = Literal["numpy", "torch", "cupy"]
F = TypeVar("F", bound=Callable[..., Any])
Parameter = inspect.Parameter


@dataclass(frozen=True)
class Context:
    """What a handler gets as its parameter `ctx`. `coords` and `shape` are the selection's.

    In a batch op, `meta` is a list with each request's.
    """

    rank: int
    cast_rank: int
    coords: dict[str, int]
    shape: dict[str, int]
    device: str
    meta: Any
    _call: "Call | None" = field(default=None, repr=False)

    @property
    def aborted(self) -> bool:
        """True once the request is cancelled or has timed out, or the worker is told to stop."""
        return self._call is not None and self._call.aborted()

    def run(self, op: str, /, **args: Any) -> Any:
        """Runs an op of the built-in `tensor` actor on this worker. `with_` stands for `with`."""
        if self._call is None:
            raise RuntimeError("only a Context that a worker has made can run ops")
        if "with_" in args:
            args["with"] = args.pop("with_")
        op = op.removeprefix("tensor.")
        if "." in op:
            raise Error("unknown_op", f"ctx.run takes only ops of the tensor actor, not {op!r:.80}")
        return self._call.run(op, args)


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


def _check_integer(name: str, value: object, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{name} must be an integer from {least} to {most}, not {value!r}")


class Op:
    """A function, and what its signature says. `traits` is what the extension reads of it."""

    def __init__(
        self, actor: str, name: str, function: Callable[..., Any], **options: int | None
    ) -> None:
        self.name, self.function, self.batch = f"{actor}.{name}", function, options["batch"]
        parameters = inspect.signature(function).parameters
        kinds = {parameter.kind for parameter in parameters.values()}
        if kinds & {Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL}:
            raise TypeError(f"{self.name}: arguments come by name, so none can be positional only")
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{self.name}: an op is a function or a generator, not a coroutine")
        if parameters.keys() >= {"dtype", "shape", "data"}:
            raise TypeError(
                f"{self.name}: arguments named dtype, shape and data would make a tensor"
            )
        self.takes_context = "ctx" in parameters
        self.takes_any = Parameter.VAR_KEYWORD in kinds
        named = {
            key: parameter
            for key, parameter in parameters.items()
            if key != "ctx" and parameter.kind != Parameter.VAR_KEYWORD
        }
        self.names = list(named)
        self.required = [key for key in named if named[key].default is Parameter.empty]
        self.defaults = {key: named[key].default for key in named if key not in self.required}
        self.traits = {
            **options,
            "name": name,
            "help": inspect.getdoc(function) or "",
            "args": {key: _describe(parameter) for key, parameter in named.items()},
            "emits": inspect.isgeneratorfunction(function),
            "takes_out": "out" in named or self.takes_any,
        }
        self._check_traits()

    def _check_traits(self) -> None:
        traits = self.traits
        if self.batch is not None:
            _check_integer(f"{self.name}: batch", self.batch, 1, MOST_BATCH)
        _check_integer(f"{self.name}: wait_ms", traits["wait_ms"], 0, MOST_WAIT_MS)
        if traits["wait_ms"] and not self.batch:
            raise ValueError(f"{self.name}: wait_ms needs batch")
        if traits["emits"] and (self.batch or traits["rowwise"]):
            raise TypeError(f"{self.name}: a generator cannot have batch or rowwise")
        if traits["rowwise"] and (traits["stateful"] or "x" not in self.required):
            raise TypeError(f"{self.name}: a rowwise op needs an argument x, and is not stateful")

    def bind(self, given: Any) -> dict[str, Any]:
        """A request's arguments, without those that are nil, which means absent."""
        if type(given) is not dict:
            raise Error("bad_argument", "args must be a map of arguments, not a tensor")
        args = {}
        for key, value in given.items():
            if type(key) is bytes:
                key = key.decode(errors="replace")
            if key in self.names:
                if value is not None:
                    args[key] = value
            elif self.takes_any and type(key) is str and not (key == "ctx" and self.takes_context):
                args[key] = value
            elif value is not None:
                known = ", ".join(self.names) or "none"
                raise Error("bad_argument", f"unknown argument {key!r:.60} (known: {known})")
        for key in self.required:
            if key not in args:
                raise Error("bad_argument", f"{self.name} needs the argument {key!r}")
        return args

    def columns(self, requests: list[dict[str, Any]]) -> dict[str, list[Any]]:
        """For a batch: each argument as a list, with its default where a request left it out."""
        keys = self.names
        if self.takes_any:
            keys = list(dict.fromkeys([*keys, *(key for args in requests for key in args)]))
        return {key: [args.get(key, self.defaults.get(key)) for args in requests] for key in keys}


def _is_run_again(old: Callable[..., Any], new: Callable[..., Any]) -> bool:
    """Whether a notebook's cell that made one function has been run again, edited or not."""
    names = {(getattr(f, "__module__", ""), getattr(f, "__name__", "")) for f in (old, new)}
    before, now = (getattr(inspect.unwrap(f), "__code__", None) for f in (old, new))
    if len(names) > 1 or names.pop()[0] != "__main__" or not before or not now or before is now:
        return False
    return bool(
        before.co_filename != now.co_filename or before.co_firstlineno == now.co_firstlineno
    )


class Actor:
    """A named set of ops, for `serve`. `tensors` is the library that their arguments come in."""

    def __init__(self, name: str, *, tensors: Library = "numpy") -> None:
        if not name or "." in name or name == "broker":
            raise ValueError(f"an actor's name has no dot and is not 'broker', unlike {name!r}")
        if tensors not in ("numpy", "torch", "cupy"):
            raise ValueError(f"tensors must be 'numpy', 'torch' or 'cupy', not {tensors!r}")
        importlib.import_module(tensors)
        self.name = name
        self._library = tensors
        self._ops: dict[str, Op] = {}

    @overload
    def op(self, function: F, /) -> F: ...
    @overload
    def op(
        self,
        /,
        *,
        name: str | None = None,
        stateful: bool = False,
        collective: bool = False,
        batch: int | None = None,
        wait_ms: int = 0,
        rowwise: bool = False,
    ) -> Callable[[F], F]: ...
    def op(
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        stateful: bool = False,
        collective: bool = False,
        batch: int | None = None,
        wait_ms: int = 0,
        rowwise: bool = False,
    ) -> Any:
        """Decorates a function or a generator as an op, and leaves it as it was.

        A `stateful` op refuses `?`. A `collective` one runs on all the selected ranks or on none.
        With `batch`, up to that many requests run together: each argument is then a list, and so
        is the result. A batch waits `wait_ms` to fill. A `rowwise` op treats each row of `x`
        alone, so it can be a step of a batched program.
        """

        def add(function: F) -> F:
            key = name or function.__name__
            if key in self._ops and not _is_run_again(self._ops[key].function, function):
                raise ValueError(f"{self.name} already has an op named {key!r}")
            if {*self._ops, key} >= {"dtype", "shape", "data"}:
                raise ValueError("ops named dtype, shape and data would make a tensor")
            self._ops[key] = Op(
                self.name,
                key,
                function,
                stateful=bool(stateful),
                collective=bool(collective),
                batch=batch,
                wait_ms=wait_ms,
                rowwise=bool(rowwise),
            )
            return function

        return add(function) if function else add
