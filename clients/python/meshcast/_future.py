"""Futures that KeyboardInterrupt cannot leave locked.

It may be raised between any two calls of the main thread, also inside the standard library's
locking code. The client's thread, which settles every future, would then wait for ever.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any

from ._results import Error

HELD_S = 0.1  # a future's lock is otherwise held for microseconds
_RLock: Any = type(threading.RLock())  # written in C


class _Condition(_RLock):  # type: ignore[misc]
    """What Future needs of threading.Condition, with a `with` that runs no Python code."""

    def __init__(self) -> None:
        self.sleepers: list[threading.Lock] = []

    def wait(self, timeout: float | None = None) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        self.sleepers.append(alarm)
        held: list[object] = []
        try:
            # One call, so that no interrupt comes between letting go and noting that.
            held.extend(map(_RLock._release_save, [self]))
            alarm.acquire(timeout=-1 if timeout is None else max(timeout, 0))
        finally:
            if held:
                self._acquire_restore(held[0])
            self.sleepers.remove(alarm)

    def notify_all(self) -> None:
        for alarm in self.sleepers:
            if alarm.locked():
                alarm.release()


def _is_free(lock: Any) -> bool:
    if not lock.acquire(True, HELD_S):
        return False
    lock.release()
    return True


def _are_free(waiters: list[Any]) -> bool:
    return all(_is_free(waiter.event._cond) for waiter in waiters.copy())


class InterruptSafeFuture(Future[Any]):
    """It sets Future's fields itself, as the threading.Condition that Future makes is also slow."""

    _state = "PENDING"
    _result = None
    _exception = None

    def __init__(self) -> None:
        self._condition = _Condition()  # type: ignore[assignment, unused-ignore]
        self._waiters = []
        self._done_callbacks: list[Callable[[Any], object]] = []

    def settle(self, outcome: Any = None) -> None:
        """Gives it a result or an Error, unless it is done.

        concurrent.futures.wait and as_completed take locks by hand, and may have left one held.
        A thread of its own then waits for that lock, so that other calls go on.
        """
        if _is_free(self._condition) and (not self._waiters or _are_free(self._waiters)):
            self._set_outcome(outcome)
        else:
            threading.Thread(target=self._set_outcome, args=(outcome,), daemon=True).start()

    def _set_outcome(self, outcome: Any) -> None:
        try:
            if isinstance(outcome, Error):
                self.set_exception(outcome)
            else:
                self.set_result(outcome)
        except InvalidStateError:
            pass
