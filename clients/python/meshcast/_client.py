"""The blocking and the asyncio client: two ways to wait for one Connection."""

from __future__ import annotations

import asyncio
import math
import os
import queue
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, TypedDict, overload

from ._call import Call
from ._connection import Connection
from ._curve import KeyFile, load_keys
from ._results import Part, Results
from ._tensors import Library, check_library

if TYPE_CHECKING:  # Python 3.10 lacks them
    from typing_extensions import Self, Unpack

Args = Mapping[str, Any] | None


class _Axis(TypedDict):
    axis: int


class Split(_Axis, total=False):
    over: str
    multiple: int


class StreamKeys(TypedDict, total=False):
    mesh: str | None
    select: str | None
    split: Mapping[str, int | Split] | None
    meta: Mapping[str, Any] | None
    timeout_ms: int | None
    keep: str | None
    priority: int | None


class EachKeys(StreamKeys, total=False):
    retries: int | None


class Keys(EachKeys, total=False):
    join: int | None
    mode: Literal["call", "first", "cast"] | None
    timings: bool | None


CALL_KEYS, STREAM_KEYS = Keys.__annotations__.keys(), StreamKeys.__annotations__.keys()


class _Base:
    def __init__(
        self,
        endpoint: str | None = None,
        *,
        tensors: Library = "numpy",
        patience_s: float = 10,
        key: KeyFile = None,
        broker_key: KeyFile = None,
    ) -> None:
        """Connects in the background, by default to $MESHCAST_CONNECT or tcp://127.0.0.1:5570.

        `tensors` is the library that results come in. Calls raise NoBroker once the broker has
        been silent for `patience_s`; a broker that is busy with a long request is not silent.

        For CURVE, `key` is this client's NAME.key_secret and `broker_key` the broker's NAME.key.
        They default to $MESHCAST_KEY and $MESHCAST_BROKER_KEY.
        """
        if not 0 < patience_s < math.inf:
            raise ValueError(f"patience_s must be a positive number of seconds, not {patience_s}")
        endpoint = endpoint or os.environ.get("MESHCAST_CONNECT") or "tcp://127.0.0.1:5570"
        curve = load_keys(key, broker_key)
        self._connection = Connection(endpoint, curve, check_library(tensors), patience_s)
        weakref.finalize(self, self._connection.close)

    def _prepare(
        self,
        name: str,
        args: Args,
        keys: Mapping[str, Any],
        on_part: Callable[[Part], object] | None = None,
    ) -> Call:
        actor, _, op = name.partition(".")
        if not actor or not op:
            raise ValueError(f"name the op as ACTOR.OP, such as 'worker.whoami', not {name!r}")
        known = STREAM_KEYS if on_part else CALL_KEYS
        if not keys.keys() <= known:
            raise TypeError(
                f"unknown request key {min(keys.keys() - known)!r} (known: {', '.join(known)}); "
                "an op's arguments go in a dict after its name"
            )
        if keys.get("mode") == "stream":
            raise ValueError("for mode 'stream', use stream()")
        request = {"actor": actor, "op": op, "args": args, **keys}
        if on_part:
            request["mode"] = "stream"
        return self._connection.prepare(request, on_part, self)


class Client(_Base):
    """A blocking client, which threads may share."""

    @overload
    def call(self, name: str, args: Args = None, **keys: Unpack[EachKeys]) -> Results: ...
    @overload
    def call(self, name: str, args: Args = None, **keys: Unpack[Keys]) -> Any: ...
    def call(self, name: str, args: Args = None, **keys: Any) -> Any:
        """Runs ACTOR.OP and returns its Results, or with `join` or mode `first` the one result.

        Mode `cast` returns None on admission. With `timings=True` the value comes in a Timed.
        Raises Error. Ctrl-C cancels the request.
        """
        self._check_may_wait()
        return self._connection.run(self._prepare(name, args, keys))

    def submit(self, name: str, args: Args = None, **keys: Unpack[Keys]) -> Future[Any]:
        """Starts a call, and returns its future once the arrays in it are free to change."""
        call = self._prepare(name, args, keys)
        released = call.release_future() if call.has_arrays else None
        try:
            self._connection.start(call)
            if released:
                released.result()
        except BaseException:
            call.cancel()
            raise
        return call

    def stream(
        self, name: str, args: Args = None, **keys: Unpack[StreamKeys]
    ) -> Generator[Part, None, None]:
        """Yields a Part for each partial result and as each worker ends, then raises if any failed.

        The request is sent when iteration starts, and cancelled if it stops early.
        """
        self._check_may_wait()
        parts: queue.SimpleQueue[Part | None] = queue.SimpleQueue()
        call = self._prepare(name, args, keys, parts.put)
        try:
            self._connection.start(call)
            call.add_done_callback(lambda _: parts.put(None))
            for part in iter(parts.get, None):
                self._connection.note_read(call, part)
                yield part
            call.result()
        finally:
            call.cancel()

    def cancel_all(self) -> int:
        """Ends this client's pending requests with the error `cancelled`, and gives their number.

        Behind a proxy it ends those of all the proxy's clients.
        """
        result: Any = self.call("broker.cancel", {"all": True})
        return int(result["cancelled"])

    def status(self) -> Any:
        """The broker's meshes, workers, queues, pipelines and counters."""
        return self.call("broker.status")

    def describe(self, mesh: str | None = None) -> Any:
        """Every actor's ops, arguments and help: those of one mesh, or of all."""
        return self.call("broker.describe", mesh=mesh)

    def close(self) -> None:
        """Cancels the calls still in flight, and disconnects."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_may_wait(self) -> None:
        if not self._connection.may_wait():
            raise RuntimeError(
                "a future's callback cannot wait for a reply, nor can a signal handler that has "
                "interrupted the client's own work; use submit()"
            )


class AsyncClient(_Base):
    """Client for asyncio. Cancelling a task or a future cancels its request."""

    @overload
    async def call(self, name: str, args: Args = None, **keys: Unpack[EachKeys]) -> Results: ...
    @overload
    async def call(self, name: str, args: Args = None, **keys: Unpack[Keys]) -> Any: ...
    async def call(self, name: str, args: Args = None, **keys: Any) -> Any:
        """As Client.call. Leave the arrays in it alone until it returns."""
        call = self._prepare(name, args, keys)
        self._connection.start(call)
        return await asyncio.wrap_future(call)

    async def submit(
        self, name: str, args: Args = None, **keys: Unpack[Keys]
    ) -> asyncio.Future[Any]:
        """Starts a call, and returns its future once the arrays in it are free to change."""
        call = self._prepare(name, args, keys)
        released = call.release_future() if call.has_arrays else None
        try:
            self._connection.start(call)
            if released:
                await asyncio.wrap_future(released)
        except BaseException:
            call.cancel()
            raise
        return asyncio.wrap_future(call)

    async def stream(
        self, name: str, args: Args = None, **keys: Unpack[StreamKeys]
    ) -> AsyncGenerator[Part, None]:
        """As Client.stream."""
        loop = asyncio.get_running_loop()
        parts: asyncio.Queue[Part | None] = asyncio.Queue()

        def put(part: Part | None) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(parts.put_nowait, part)

        call = self._prepare(name, args, keys, put)
        try:
            self._connection.start(call)
            call.add_done_callback(lambda _: put(None))
            while part := await parts.get():
                self._connection.note_read(call, part)
                yield part
            call.result()
        finally:
            call.cancel()

    async def cancel_all(self) -> int:
        """As Client.cancel_all."""
        result: Any = await self.call("broker.cancel", {"all": True})
        return int(result["cancelled"])

    async def status(self) -> Any:
        """As Client.status."""
        return await self.call("broker.status")

    async def describe(self, mesh: str | None = None) -> Any:
        """As Client.describe."""
        return await self.call("broker.describe", mesh=mesh)

    async def close(self) -> None:
        """Cancels the calls still in flight, and disconnects."""
        await asyncio.to_thread(self._connection.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
