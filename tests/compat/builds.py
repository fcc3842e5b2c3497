"""Today's build and the released ones, behind one interface, so that a test can mix them."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import harness


def run(*command, env=None, status=0, timeout=harness.PATIENCE_S, **options):
    """What a command prints: on standard output, or on standard error if it is meant to fail."""
    done = subprocess.run(
        command,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


@dataclass(frozen=True)
class Build:
    source: Path
    folder: Path  # holds the program and the library

    @property
    def program(self):
        return self.folder / "meshcast"

    @property
    def env(self):
        """Makes a C or Python program use this build's library or package."""
        built = self.folder / "python"  # the first release's package has no extension
        return {
            "LD_LIBRARY_PATH": str(self.folder),
            "PYTHONPATH": str(built if built.exists() else self.source / "clients" / "python"),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }

    def run(self, *words, **options):
        return run(self.program, *words, **options)

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options))

    def broker(self, folder, config, **options):
        with patch.object(harness, "PROGRAM", self.program):
            return harness.Broker(folder, config, **options)

    @contextmanager
    def worker(self, endpoint, rank, *flags):
        place = ["--connect", endpoint, "--rank", str(rank), "--device", "cpu"]
        with subprocess.Popen([self.program, "worker", *place, *flags]) as process:
            try:
                yield process
                process.terminate()
                assert process.wait(harness.PATIENCE_S) == 0
            finally:
                process.kill()


def released(commit):
    """Where build-releases.sh has put that commit."""
    folder = TODAY.folder / "releases" / commit
    assert (folder / "built-by.sh").exists(), f"{commit} is not built: run `make test-compat`"
    return Build(source=folder / "source", folder=folder / "build")


HERE = Path(__file__).parent
TODAY = Build(source=HERE.parents[1], folder=harness.PROGRAM.parent)
COMMITS = [line for line in (HERE / "releases.txt").read_text().splitlines() if line[:1].isalnum()]
