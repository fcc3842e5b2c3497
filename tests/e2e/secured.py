"""Keys, and the processes that use them."""

import os
import re
import subprocess
from contextlib import contextmanager

import zmq.auth
from harness import PATIENCE_S, PROGRAM, eventually

SECURITY = "security: {key: broker.key_secret, clients: clients, workers: worker.key}\n"


def run(*words, status=0, env=None, prefix=(), **options):
    done = subprocess.run(
        [*prefix, PROGRAM, *words],
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        env=os.environ | (env or {}),
        **options,
    )
    assert done.returncode == status, done.stderr
    return done


@contextmanager
def running(*command, env=None, **options):
    process = subprocess.Popen(command, env=os.environ | (env or {}), text=True, **options)
    with process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE_S)
            finally:
                process.kill()


def workers_endpoint(broker):
    return eventually(lambda: re.search(r"workers join at (\S+)", broker.log()))[1]


class Keys:
    """The files that SECURITY names, and a stranger's."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "clients").mkdir()
        for name in ["broker", "clients/ada", "clients/bob", "worker", "stranger"]:
            run("keygen", folder / name)

    def files(self, name, broker="broker"):
        return f"{self.folder}/{name}.key_secret", f"{self.folder}/{broker}.key"

    def flags(self, name, broker="broker"):
        own, other = self.files(name, broker)
        return ["--key", own, "--broker-key", other]

    def env(self, name):
        own, other = self.files(name)
        return {"MESHCAST_KEY": own, "MESHCAST_BROKER_KEY": other}

    def options(self, name):
        """For a pyzmq socket, read by pyzmq."""
        own, other = map(zmq.auth.load_certificate, self.files(name))
        return {"curve_publickey": own[0], "curve_secretkey": own[1], "curve_serverkey": other[0]}

    def public(self, name):
        return self.options(name)["curve_publickey"].decode()
