"""Real brokers on loopback, and a client that uses only pyzmq, msgpack and NumPy."""

import os
import signal
import subprocess
import time
from pathlib import Path

import msgpack
import numpy as np
import zmq

ROOT = Path(__file__).parents[2]
PROGRAM = Path(os.environ.get("MESHCAST", ROOT / "build" / "meshcast")).absolute()
# For PYTHONPATH: the package with the extension of the same build, which `serve` needs.
PYTHON_PACKAGE = PROGRAM.parent / "python"
PATIENCE_S = 60  # a bound for hangs; no test measures time
# For a test that needs something to happen before a deadline: it tries each, until that happened.
DEADLINES_MS = [50, 200, 800, 3200, 12800, 51200]

# NumPy has no such dtypes, so they are held as their bits.
CARRIERS = {"bfloat16": "u2", "float8_e4m3fn": "u1", "float8_e5m2": "u1", "float8_e8m0fnu": "u1"}


def tensor(values, dtype=None, **more):
    values = np.asarray(values)
    dtype = dtype or values.dtype.name
    return {"dtype": dtype, "shape": list(values.shape), "data": values.tobytes(), **more}


def array(value):
    dtype = CARRIERS.get(value["dtype"], value["dtype"])
    return np.frombuffer(value["data"], dtype).reshape(value["shape"])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def eventually(condition):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def process_state(pid):
    """The kernel's letter for a process or a thread, such as S for asleep, or X if it is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "X"


def has_exited(pid):
    return process_state(pid) in "ZX"


def is_reaped(pid):
    """It has exited, and its parent has waited for it."""
    return not Path(f"/proc/{pid}").exists()


def stop_process(pid):
    """Sends SIGSTOP, and waits for it: on a busy machine a process's threads run on for a while."""
    os.kill(pid, signal.SIGSTOP)
    threads = Path(f"/proc/{pid}/task")
    eventually(lambda: all(process_state(thread.name) in "TZX" for thread in threads.glob("*")))


def open_socket(kind, context=None, **options):
    socket = (context or zmq.Context.instance()).socket(kind)
    for name, value in {"linger": 0, "rcvtimeo": PATIENCE_S * 1000, **options}.items():
        setattr(socket, name, value)
    return socket


class Client:
    def __init__(self, endpoint, kind=zmq.DEALER, **options):
        self.socket = open_socket(kind, **options)
        self.socket.connect(endpoint)

    def send(self, name, args=None, parts=(), **keys):
        actor, op = name.split(".")
        request = {"actor": actor, "op": op, "args": args, **keys}
        self.socket.send_multipart([msgpack.packb(request), *parts], copy=False)

    def receive(self):
        return msgpack.unpackb(self.socket.recv(), strict_map_key=False)

    def ask(self, name, args=None, **keys):
        self.send(name, args, **keys)
        return self.receive()

    def call(self, name, args=None, **keys):
        """The result, or the list of results, of a request that must succeed."""
        reply = self.ask(name, args, **keys)
        assert reply["ok"], reply["error"]
        return reply["result"] if "result" in reply else reply["results"]

    def one(self, name, args=None, **keys):
        return self.call(name, args, mode="first", select="?", **keys)

    def fails(self, code, text, name, args=None, **keys):
        reply = self.ask(name, args, **keys)
        assert not reply["ok"]
        assert reply["error"]["code"] == code and text in reply["error"]["message"], reply["error"]
        return reply

    def workers(self, mesh="main"):
        return self.call("broker.status")["meshes"][mesh]["workers"]

    def wait_until_up(self):
        eventually(lambda: all(worker["state"] == "up" for worker in self.workers()))


class Broker:
    """`meshcast up` on a config's text, with a free port. On leaving, it must stop cleanly."""

    def __init__(self, folder, config, env=None, wait=True, prefix=(), stderr=None):
        self.folder = folder
        path = folder / "mesh.yaml"
        path.write_text(
            config if config.startswith("listen") else f"listen: tcp://127.0.0.1:*\n{config}"
        )
        with open(folder / "log", "w") as log:
            self.process = subprocess.Popen(
                [*prefix, PROGRAM, "up", path],
                stdout=subprocess.PIPE,
                stderr=stderr or log,
                text=True,
                env={**os.environ, **(env or {})},
            )
        self.clients = []
        self.exit_status = 0
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self):
        line = self.process.stdout.readline()
        assert line.startswith("ready "), self.log()
        self.endpoint = line.split()[1]

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def await_log(self, text):
        """A thread writes the log, so a line may come after the reply to what caused it."""
        eventually(lambda: text in self.log())
        return self.log()

    def client(self, kind=zmq.DEALER, **options):
        self.clients.append(Client(self.endpoint, kind, **options))
        return self.clients[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self.clients:
            client.socket.close()
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE_S) == self.exit_status, self.log()
        finally:
            self.process.kill()
            self.process.stdout.close()
        assert "Sanitizer" not in self.log() and "runtime error" not in self.log(), self.log()


def mesh(shape, devices="cpu", **keys):
    """A config's `meshes`, with one named main."""
    lines = "".join(f"    {key}: {value}\n" for key, value in keys.items())
    return f"meshes:\n  main:\n    shape: {shape}\n    devices: {devices}\n{lines}"
