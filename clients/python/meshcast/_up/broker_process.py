"""`meshcast up` as a child process. Its `--owner` ends it when this process ends."""

import _thread
import codecs
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from .._results import Error

DRAIN_S = 10
CANCEL_S = 10
LAST_OUTPUT_S = 1  # something that a worker left running may hold the pipe open
KEPT_CHARACTERS = 4000
SOCKET_PATH_BYTES = 107


def find_program() -> str:
    if named := os.environ.get("MESHCAST"):
        if not (program := shutil.which(named)):
            raise FileNotFoundError(f"$MESHCAST is {named!r}, which is not an executable file")
        return program
    package = os.pathsep.join(sys.modules["meshcast"].__path__)  # two folders, if it is editable
    if not (program := shutil.which("meshcast", path=package) or shutil.which("meshcast")):
        raise FileNotFoundError(
            "the program `meshcast` is not in $MESHCAST, in this package or on the PATH; "
            "install the Linux wheel or the .deb"
        )
    return program


def private_socket() -> str:
    """The broker makes it for this user alone, and removes it."""
    name = f"meshcast-{os.urandom(8).hex()}.sock"
    path = os.path.join(tempfile.gettempdir(), name)
    return path if len(os.fsencode(path)) <= SOCKET_PATH_BYTES else f"/tmp/{name}"


class Relay:
    """Copies a pipe to sys.stderr, which in a notebook is not descriptor 2, and keeps its end."""

    def __init__(self, pipe: IO[bytes], reword: Callable[[str], str]) -> None:
        self.reword = reword
        self.tail = ""
        self.ended = threading.Event()
        # ipykernel 6 sends a threading.Thread's output to the cell that started it, for ever.
        self.thread = _thread.start_new_thread(self.copy, (pipe,))

    def copy(self, pipe: IO[bytes]) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        with pipe:
            while data := os.read(pipe.fileno(), 1 << 16):
                text = self.reword(decoder.decode(data))
                self.tail = (self.tail + text)[-KEPT_CHARACTERS:]
                with suppress(Exception):  # whatever sys.stderr is, the pipe must be read
                    sys.stderr.write(text)
                    sys.stderr.flush()
        self.ended.set()

    def finish(self) -> None:
        if threading.get_ident() != self.thread:  # a finalizer may run on any thread
            self.ended.wait(LAST_OUTPUT_S)


class BrokerProcess:
    def __init__(
        self,
        arguments: list[str],
        stdin: IO[bytes],
        inherited: Sequence[int],
        reword: Callable[[str], str],
    ) -> None:
        self.owner = os.getpid()
        self.socket = private_socket()
        self.endpoint = ""
        options = ["--owner", str(self.owner), "--default-listen", f"ipc://{self.socket}"]
        self.process = subprocess.Popen(
            [find_program(), "up", *options, *arguments],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=inherited,
            env={"MESHCAST_LOG_LEVEL": "warning", "MESHCAST_LOG_FORMAT": "plain", **os.environ},
            start_new_session=True,  # Ctrl-C and a notebook's interrupt go to the owner's group
        )
        assert self.process.stderr
        self.relay = Relay(self.process.stderr, reword)

    def wait_until_ready(self) -> None:
        assert self.process.stdout
        with self.process.stdout as stdout:
            word, _, self.endpoint = os.fsdecode(stdout.readline()).rstrip("\n").partition(" ")
        if word != "ready":
            self.stop()
            status = f"the program ended with status {self.process.returncode}"
            raise Error("failed", f"the mesh did not start:\n{self.relay.tail.strip() or status}")

    def is_running(self) -> bool:
        return self.process.poll() is None

    def stop(self, drain: bool = False) -> None:
        """The broker drains at one signal, and cancels what is pending at a second."""
        if os.getpid() != self.owner:  # a fork, which is exiting
            return
        try:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(DRAIN_S if drain else 0)
        finally:
            self.process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(CANCEL_S)
        self.process.kill()
        self.process.wait()
        Path(self.socket).unlink(missing_ok=True)  # if it was killed
        self.relay.finish()
