"""Serves one op: checks a call's arguments, runs the function, and reports what goes wrong."""

import logging
import traceback
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from types import GeneratorType
from typing import TYPE_CHECKING, Any

from ._actor import Context, Op
from ._results import Error, coordinates

if TYPE_CHECKING:
    from ._runtime import Call

ENDINGS = (SystemExit, KeyboardInterrupt)  # the only exceptions that end a worker

log = logging.getLogger("meshcast")


@dataclass(frozen=True)
class Place:
    mesh: str | None
    rank: int
    device: str

    @property
    def label(self) -> str:
        return f"worker {self.mesh}/{self.rank}" if self.mesh else f"worker {self.rank}"


def sendable(text: object) -> str:
    return str(text).encode(errors="backslashreplace").decode().replace("\0", "\\0")


def code_and_message(error: BaseException) -> tuple[str, str]:
    if isinstance(error, Error):
        return sendable(error.code), sendable(error.message)
    kind = type(error).__name__
    is_memory = isinstance(error, MemoryError) or kind == "OutOfMemoryError"
    try:
        message = f"{kind}: {error}"
    except Exception:  # its __str__ is the user's too
        message = kind
    return "out_of_memory" if is_memory else "failed", sendable(message)


def format_traceback(error: BaseException) -> str | None:
    """From the user's first frame. None if none of their code had a part in it."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    if not frames:
        return None
    return sendable("".join(traceback.format_exception(type(error), error, frames)).rstrip())


def stream(call: "Call", values: Generator[Any, None, Any]) -> Any:
    """Emits each value, and gives the call's own result. `emit` raises once the call is aborted."""
    result: Any = []  # the list of no values
    with closing(values):
        while True:
            try:
                value = next(values)
            except StopIteration as end:
                return result if end.value is None else end.value
            call.emit(value)
            result = None


class Handler:
    def __init__(self, op: Op, place: Place) -> None:
        self.op, self.place = op, place
        self.serve = self.serve_batch if op.batch else self.serve_one

    def arguments(self, call: "Call", index: int) -> dict[str, Any]:
        try:
            given = call.arguments(index)
        except (TypeError, ValueError) as error:
            raise Error("bad_argument", f"Python cannot hold the arguments: {error}") from None
        return self.op.bind(given)

    def meta(self, call: "Call", index: int) -> Any:
        try:
            return call.meta(index)
        except (TypeError, ValueError) as error:
            raise Error("bad_argument", f"Python cannot hold the meta: {error}") from None

    def context(self, call: "Call", meta: Any) -> Context:
        cast_rank, shape = call.place()
        coords = coordinates(shape, cast_rank)
        return Context(self.place.rank, cast_rank, coords, shape, self.place.device, meta, call)

    def serve_one(self, call: "Call", _count: int) -> None:
        try:
            args = self.arguments(call, 0)
            if self.op.takes_context:
                args["ctx"] = self.context(call, self.meta(call, 0))
            result = self.op.function(**args)
            call.reply(0, stream(call, result) if type(result) is GeneratorType else result)
        except BaseException as error:
            self.fail(call, None, error)

    def serve_batch(self, call: "Call", count: int) -> None:
        requests, metas = {}, []
        for index in range(count):
            try:
                args = self.arguments(call, index)
                metas.append(self.meta(call, index) if self.op.takes_context else None)
                requests[index] = args
            except BaseException as error:
                self.fail(call, index, error)
        try:
            results = self.run_batch(call, list(requests.values()), metas) if requests else []
        except BaseException as error:
            return self.fail(call, None, error)
        for index, result in zip(requests, results, strict=True):
            try:
                if isinstance(result, BaseException):
                    self.fail(call, index, result)
                else:
                    call.reply(index, result)
            except BaseException as error:
                self.fail(call, index, error)

    def run_batch(
        self, call: "Call", requests: list[dict[str, Any]], metas: list[Any]
    ) -> list[Any]:
        args: dict[str, Any] = self.op.columns(requests)
        if self.op.takes_context:
            args["ctx"] = self.context(call, metas)
        returned = self.op.function(**args)
        need = f"{self.op.name} must return a list with one result for each request of its batch"
        if isinstance(returned, str | bytes | Mapping) or not hasattr(returned, "__iter__"):
            raise TypeError(f"{need}, not {type(returned).__name__}")
        results = list(returned)
        if len(results) != len(requests):
            raise ValueError(f"{need}, and gave {len(results)} for {len(requests)}")
        return results

    def fail(self, call: "Call", index: int | None, error: BaseException) -> None:
        """Fails one request of a batch, or with None the whole call."""
        if isinstance(error, ENDINGS):
            raise error
        (code, message), detail = code_and_message(error), format_traceback(error)
        call.fail(index, code, message, detail)
        if not isinstance(error, Error):
            self.report(error, detail or message)

    def report(self, error: BaseException, detail: str) -> None:
        """To the program's own logging handlers if it has any, and else to the worker's log."""
        if log.hasHandlers():
            extra = {"mesh": self.place.mesh, "rank": self.place.rank}
            log.error("%s: %s failed", self.place.label, self.op.name, exc_info=error, extra=extra)
        elif log.isEnabledFor(logging.ERROR):
            from ._runtime import log_error

            log_error(f"{sendable(self.op.name)} failed\n{detail}")
