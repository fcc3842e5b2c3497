"""What a call gives back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload


def coordinates(shape: Mapping[str, int], cast_rank: int) -> dict[str, int]:
    coords = dict.fromkeys(shape, 0)
    for label in reversed(coords):
        cast_rank, coords[label] = divmod(cast_rank, shape[label])
    return coords


class Results(Sequence[Any]):
    """One value per selected worker, by cast rank.

    `shape` maps the selection's labels to their sizes, and `ranks` lists the workers' mesh ranks.
    """

    def __init__(self, values: list[Any], shape: dict[str, int], ranks: list[int]) -> None:
        self._values = values
        self.shape = shape
        self.ranks = ranks

    def at(self, /, **coords: int) -> Any:
        """The value at these coordinates of the selection, as in `at(host=0, gpu=1)`."""
        if coords.keys() != self.shape.keys():
            raise KeyError(f"the selection's labels are {list(self.shape)}, not {list(coords)}")
        cast_rank = 0
        for label, size in self.shape.items():
            if not -size <= coords[label] < size:
                raise IndexError(f"{label}={coords[label]} is outside 0..{size - 1}")
            cast_rank = cast_rank * size + coords[label] % size
        return self._values[cast_rank]

    def coords(self, cast_rank: int) -> dict[str, int]:
        """The coordinates of a cast rank."""
        return coordinates(self.shape, range(len(self))[cast_rank])

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        return self._values[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Results({self._values!r}, shape={self.shape}, ranks={self.ranks})"


@dataclass(frozen=True)
class Timings:
    """Microseconds: in the broker as a whole, and by cast rank, with None where one is unknown.

    `batch` is how many requests ran together, and `steps_us` has a run's time for each step.
    """

    total_us: int
    queue_us: list[int | None]
    compute_us: list[int | None]
    batch: int = 1
    steps_us: list[list[int] | None] | None = None


class Timed(NamedTuple):
    """What a call with `timings=True` gives. There are none in mode `cast`, or from `broker`."""

    result: Any
    timings: Timings | None


class Error(Exception):
    """A failed request: the first cause's `code` and `message`, and the mesh `rank` that had it.

    `detail` is its traceback, or None. If it was admitted, `errors` holds each worker's Error or
    None, and `results` each result that came back or None; `timings` are there if asked for. A
    handler raises one to choose its call's code.
    """

    def __init__(
        self, code: str, message: str, rank: int | None = None, *, detail: str | None = None
    ) -> None:
        super().__init__(code, message, rank)
        self.code = code
        self.message = message
        self.rank = rank
        self.detail = detail
        if detail:  # Python 3.11 and later print notes below an uncaught exception
            self.__notes__ = [detail.rstrip("\n")]
        self.results: Results | None = None
        self.errors: Results | None = None
        self.timings: Timings | None = None

    def __str__(self) -> str:
        where = "" if self.rank is None else f" on rank {self.rank}"
        return f"{self.code}{where}: {self.message}"


class NoBroker(Error):
    """The broker never answered, or went away. Its code is `no_broker`; the work may have run."""


@dataclass(frozen=True)
class Part:
    """One worker's reply in a stream: its `result`, or else its `error`.

    If it is `partial`, the handler has emitted that value and goes on.
    """

    rank: int
    cast_rank: int
    result: Any
    error: Error | None
    partial: bool = False


def _read_error(error: dict[str, Any], rank: int | None) -> Error:
    return Error(error["code"], error["message"], rank, detail=error.get("detail"))


def _error(error: Any, rank: int | None) -> Error | None:
    return _read_error(error, rank) if error else None


def _per_worker(reply: dict[str, Any], values: list[Any]) -> Results:
    return Results(values, dict(zip(reply["labels"], reply["sizes"], strict=True)), reply["ranks"])


def read_part(reply: dict[str, Any]) -> Part:
    error = _error(reply.get("error"), reply["rank"])
    partial = bool(reply.get("partial"))
    return Part(reply["rank"], reply["cast_rank"], reply.get("result"), error, partial)


def _timings(reply: dict[str, Any]) -> Timings | None:
    if not (times := reply.get("timings")):
        return None
    return Timings(
        total_us=times["total_us"],
        queue_us=times["queue_us"],
        compute_us=times["compute_us"],
        batch=times.get("batch") or 1,
        steps_us=times.get("steps_us"),
    )


def read_final(reply: dict[str, Any], timed: bool) -> Any:
    """The call's value, or the Error to raise."""
    if reply["ok"]:
        value = _per_worker(reply, reply["results"]) if "results" in reply else reply.get("result")
        return Timed(value, _timings(reply)) if timed else value
    error = _read_error(reply["error"], reply["error"].get("rank"))
    error.timings = _timings(reply)
    if ranks := reply.get("ranks"):
        only_first = [reply.get("result")] + [None] * (len(ranks) - 1)
        error.results = _per_worker(reply, reply.get("results", only_first))
        error.errors = _per_worker(reply, list(map(_error, reply["errors"], ranks)))
    return error
