"""CURVE keys, and what a socket's handshakes say of them."""

import math
import os
import stat
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import zmq
from zmq.auth import load_certificate
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from ._results import Error, NoBroker

KeyFile = str | os.PathLike[str] | None
NO_KEY = Path()  # as `key`: no CURVE, whatever the environment says
HANG_UPS = 3  # one may be a broker that was just stopping
EVENTS = (
    zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_DISCONNECTED
    | zmq.EVENT_CONNECT_RETRIED
)


@dataclass(frozen=True)
class Keys:
    public: bytes
    secret: bytes = field(repr=False)
    broker: bytes
    file: str
    broker_file: str


def is_key(text: bytes) -> bool:
    return len(text) == 40 and all(character in z85.Z85CHARS for character in text)


def read_file(path: str) -> tuple[bytes, bytes | None]:
    if not os.path.isfile(path):
        raise FileNotFoundError(f"there is no key file {path!r}")
    try:
        public, secret = load_certificate(path)
    except ValueError:
        public, secret = b"", None
    if not is_key(public) or (secret is not None and not is_key(secret)):
        raise ValueError(f"{path!r} is not a key file; make one with `meshcast keygen`")
    return public, secret


def load_keys(key: KeyFile, broker_key: KeyFile) -> Keys | None:
    if key is NO_KEY:
        return None
    key = key or os.environ.get("MESHCAST_KEY")
    broker_key = broker_key or os.environ.get("MESHCAST_BROKER_KEY")
    if not key and not broker_key:
        return None
    if not key or not broker_key:
        raise ValueError(
            "CURVE needs both key and broker_key, or MESHCAST_KEY and MESHCAST_BROKER_KEY"
        )
    file, broker_file = os.path.expanduser(key), os.path.expanduser(broker_key)
    public, secret = read_file(file)
    if not secret:
        raise ValueError(f"{file!r} has no secret key; `key` is the file NAME.key_secret")
    if os.stat(file).st_mode & (stat.S_IROTH | stat.S_IWOTH):
        raise ValueError(f"{file!r} is open to every user; chmod 600 it")
    broker, broker_secret = read_file(broker_file)
    if broker_secret:
        raise ValueError(f"{broker_file!r} has a secret key; `broker_key` is the file NAME.key")
    return Keys(public, secret, broker, file, broker_file)


class Monitor:
    """Follows a socket's connection. Make it before the socket connects, and close it first."""

    def __init__(self, socket: zmq.Socket[bytes], endpoint: str, keys: Keys | None) -> None:
        self.socket, self.endpoint, self.keys = socket, endpoint, keys
        self.events: zmq.Socket[Any] = socket.get_monitor_socket(
            EVENTS, f"inproc://{os.urandom(8).hex()}"
        )
        self.connected = self.was_connected = self.dropped = False
        self.hang_ups = 0
        self.failed_at = math.inf  # when an attempt to connect last came to nothing
        self.refusal: Error | None = None

    def update(self) -> None:
        while self.events.poll(0):
            event = recv_monitor_message(self.events)["event"]
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self.connected = self.was_connected = True
                self.refusal = None
            elif event == zmq.EVENT_CONNECT_RETRIED:
                self.failed_at = time.monotonic()
            elif event != zmq.EVENT_DISCONNECTED:
                self.refusal = self._explain(event)
            elif self.was_connected:
                self.connected, self.dropped = False, True
            elif not self.refusal:
                self.hang_ups += 1
                self.refusal = self._explain(event) if self.hang_ups >= HANG_UPS else None

    def close(self) -> None:
        self.socket.disable_monitor()
        self.events.close(0)
        self.connected = False

    def _explain(self, event: int) -> Error:
        """A broker that cannot decrypt a greeting hangs up, as does a tunnel that leads nowhere."""
        failed = f"the handshake with the broker at {self.endpoint} failed"
        if not self.keys:
            text = f"{failed}; if its config has `security`, give key and broker_key"
            if event == zmq.EVENT_DISCONNECTED:
                return NoBroker("no_broker", text)
        elif event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            text = f"the broker at {self.endpoint} does not allow the key {self.keys.file!r}"
        else:
            text = f"{failed}: {self.keys.broker_file!r} is not its key, or it has no `security`"
        return Error("denied", text)
