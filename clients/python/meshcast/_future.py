"""Futures that KeyboardInterrupt cannot leave locked.

It may be raised between any two calls of the main thread, also inside the standard library's
locking code. The client's thread, which settles every future, would then wait for ever.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ._results import Error

HELD_S = 0.1  # a future's lock is otherwise held for microseconds
_RLock: Any = type(threading.RLock())  # written in C


class _Condition(_RLock):  # type: ignore[misc]
    """What Future needs of threading.Condition, with a `with` that runs no Python code."""

    sleepers: tuple[threading.Lock, ...] = ()

    def wait(self, timeout: float | None = None) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        self.sleepers += (alarm,)
        held: list[object] = []
        try:
            # One call, so that no interrupt comes between letting go and noting that.
            held.extend(map(_RLock._release_save, [self]))
            alarm.acquire(timeout=-1 if timeout is None else max(timeout, 0))
        finally:
            if held:
                self._acquire_restore(held[0])
            self.sleepers = tuple(other for other in self.sleepers if other is not alarm)

    def notify_all(self) -> None:
        for alarm in self.sleepers:
            if alarm.locked():
                alarm.release()


def _is_free(lock: Any) -> bool:
    if not lock.acquire(True, HELD_S):
        return False
    lock.release()
    return True


class InterruptSafeFuture(Future[Any]):
    """It sets Future's fields itself, in half the time that Future's own methods take."""

    _state = "PENDING"
    _result = None
    _exception = None

    def __init__(self) -> None:
        self._condition = _Condition()  # type: ignore[assignment, unused-ignore]
        self._waiters: list[Any] = []
        self._done_callbacks: list[Callable[[Any], object]] = []

    def result(self, timeout: float | None = None) -> Any:
        if self._state == "FINISHED" and not self._exception:
            return self._result
        return super().result(timeout)

    def settle(self, outcome: Any = None) -> None:
        """Gives it a result or an Error, unless it is done.

        concurrent.futures.wait and as_completed take locks by hand, and may have left one held.
        A thread of its own then waits for that lock, so that other calls go on.
        """
        if self._condition.acquire(True, HELD_S):
            self._condition.release()
            if not self._waiters or all(_is_free(it.event._cond) for it in self._waiters.copy()):
                return self._set_outcome(outcome)
        threading.Thread(target=self._set_outcome, args=(outcome,), daemon=True).start()

    def _set_outcome(self, outcome: Any) -> None:
        with self._condition:
            if self._state != "PENDING":
                return
            if failed := isinstance(outcome, Error):
                self._exception = outcome
            else:
                self._result = outcome
            self._state = "FINISHED"
            for waiter in self._waiters:
                waiter.add_exception(self) if failed else waiter.add_result(self)
            self._condition.notify_all()
        if self._done_callbacks:
            self._invoke_callbacks()

    def _invoke_callbacks(self) -> None:
        if self._state == "CANCELLED":
            self._on_cancel()
            self.set_running_or_notify_cancel()  # wakes concurrent.futures.wait
        super()._invoke_callbacks()  # type: ignore[misc]

    def _on_cancel(self) -> None:
        """Runs ahead of the callbacks."""
