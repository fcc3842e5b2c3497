"""An example's own config, and peers in processes of their own. All stay on loopback or ipc."""

import socket
import subprocess
import sys
from contextlib import contextmanager

from harness import ROOT, Broker, eventually


class Example(Broker):
    """The keywords are the variables of its endpoints."""

    def __init__(self, name, folder, **variables):
        text = (ROOT / "examples" / name / "mesh.yaml").read_text()
        super().__init__(folder, text, env=variables)
        self.control = self.client()

    def status(self):
        (status,) = self.control.call("broker.status")["pipelines"].values()
        assert status["errors"] == 0, self.log()
        return status

    def wait_for(self, **counts):
        return eventually(lambda: (status := self.status()).items() >= counts.items() and status)


@contextmanager
def running(*arguments, python=sys.executable, **options):
    """A Python that is killed on leaving. Until then, its stdin stays open."""
    with subprocess.Popen([python, *map(str, arguments)], stdin=subprocess.PIPE, **options) as peer:
        try:
            yield peer
        finally:
            peer.kill()


def free_ports(count):
    """For peers that cannot choose their own."""
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports
