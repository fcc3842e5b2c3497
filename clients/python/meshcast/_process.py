"""What `serve` changes in its process while it runs on the main thread: signals and output."""

import faulthandler
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

in_forked_child: list[Callable[[], object]] = []  # undoes `signals`, while that is in force
mask_before_fork: list[Any] = []


class Stop(SystemExit):
    """Ends a handler that SIGTERM is not to wait for."""


def hold_sigterm() -> None:
    """Or one that reached a new child before its handler was put back would be lost."""
    if in_forked_child:
        mask_before_fork.append(signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM}))


def release_sigterm() -> None:
    if mask_before_fork:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask_before_fork.pop())


def restore_signals_in_child() -> None:
    while in_forked_child:
        in_forked_child.pop()()
    release_sigterm()


if hasattr(os, "register_at_fork"):  # the client runs on Windows too
    os.register_at_fork(
        before=hold_sigterm,
        after_in_parent=release_sigterm,
        after_in_child=restore_signals_in_child,
    )


@contextmanager
def signals(stop: Callable[[], bool]) -> Iterator[int]:
    """SIGTERM calls `stop`, and raises Stop if that gives false.

    Gives a descriptor that every signal makes readable. The main thread waits for calls in C, and
    must be woken to run the signal's handler.
    """

    def on_sigterm(*_: object) -> None:
        if not stop():
            raise Stop

    def restore() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if previous is None else previous)
        signal.set_wakeup_fd(previous_fd)
        os.close(readable)
        os.close(writable)

    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    previous_fd = signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    previous = signal.signal(signal.SIGTERM, on_sigterm)
    in_forked_child.append(restore)
    try:
        yield readable
    finally:
        in_forked_child.clear()
        restore()


class LabelledLines(io.RawIOBase):
    """Writes to a descriptor at once, with a label at the start of each line."""

    mode = "wb"

    def __init__(self, descriptor: int, label: str, name: str) -> None:
        self.descriptor, self.label, self.name = descriptor, label.encode(), name
        self.at_line_start = True

    def write(self, data: Any) -> int:
        given = bytes(data)
        for line in given.splitlines(keepends=True):  # one write each, so that ranks' do not mix
            rest = self.label + line if self.at_line_start and line != b"\r" else line
            self.at_line_start = line.endswith((b"\n", b"\r"))
            while rest:
                rest = rest[os.write(self.descriptor, rest) :]
        return len(given)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.descriptor

    def isatty(self) -> bool:
        return os.isatty(self.descriptor)


@contextmanager
def labelled(name: str, label: str) -> Iterator[None]:
    """Replaces sys.stdout or sys.stderr, unless the program has done so itself."""
    original = getattr(sys, name)
    if not original or original.closed or original is not getattr(sys, f"__{name}__"):
        yield
        return
    with suppress(OSError):
        original.flush()
    lines: Any = LabelledLines(original.fileno(), label, original.name)
    ours: Any = io.TextIOWrapper(lines, original.encoding, original.errors, line_buffering=True)
    ours.mode = original.mode
    setattr(sys, name, ours)
    try:
        yield
    finally:
        with suppress(OSError, ValueError):
            ours.flush()
        if getattr(sys, name) is ours:
            setattr(sys, name, original)


@contextmanager
def debugging_output(label: str) -> Iterator[None]:
    """Prints appear line by line, after the label. A fatal signal shows the Python stack."""
    with ExitStack() as stack:
        if sys.__stderr__ and not sys.__stderr__.closed and not faulthandler.is_enabled():
            faulthandler.enable(sys.__stderr__)
            stack.callback(faulthandler.disable)
        for name in "stdout", "stderr":
            stack.enter_context(labelled(name, f"{label}: "))
        yield
