"""Follows each guide as its reader would: block by block, from an empty folder.

| A fenced block | Is |
|---|---|
| whose first line is a comment with a file's name, as `# mesh.yaml` | saved as that file |
| `sh` | run line by line. Each line must succeed |
| `console` | run likewise, but a command must print what is shown under it, and then may fail |
| `python` | run as a script, which must succeed |
| without a language | what the block before it must have printed |
| `text` | only for reading |

In shown output, `...` stands for any text, and runs of white space are alike. `meshcast up` stays
running until the next one or the guide's end, and so does a line that ends in `&` until the end.
Each guide has a loopback address of its own in place of 127.0.0.1, so its ports are free.
"""

import os
import random
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest
from harness import PATIENCE_S, PROGRAM, ROOT
from python_mesh import ENV

GUIDES = sorted([*ROOT.glob("docs/tutorial.md"), *ROOT.glob("docs/guides/*.md")])
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)
LOCALHOST = "127.0.0.1"


def shows(shown, printed):
    pieces = " ".join(shown.split()).split("...")
    pattern = ".*".join(re.escape(piece.strip()) for piece in pieces)
    return re.fullmatch(pattern, " ".join(printed.split())) is not None


def stop(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    process.communicate(timeout=PATIENCE_S)


class Reader:
    """A person with a folder and a few terminals."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.broker = stack.enter_context(ExitStack())
        self.address = "127." + ".".join(str(random.randrange(1, 255)) for _ in range(3))
        self.endpoint = f"tcp://{self.address}:5570"
        env = {**os.environ, **ENV, "MESHCAST": str(PROGRAM), "MESHCAST_CONNECT": self.endpoint}
        env["PATH"] = f"{PROGRAM.parent}:{env['PATH']}"
        self.options = {"cwd": folder, "env": env, "text": True, "stdout": subprocess.PIPE}
        self.printed = ""

    def start(self, line, stack):
        shell = ["bash", "-c", f"exec {line}"]
        process = subprocess.Popen(shell, start_new_session=True, **self.options)
        stack.callback(stop, process)
        return process

    def run(self, *command, may_fail=False):
        done = subprocess.run(command, stderr=subprocess.STDOUT, timeout=PATIENCE_S, **self.options)
        assert may_fail or done.returncode == 0, f"{command[-1]}\n{done.stdout}"
        self.printed = done.stdout

    def enter(self, line, may_fail=False):
        line = re.sub(r"\s+# .*", "", line)
        if line.startswith("meshcast up"):
            self.broker.close()
            line = f"{line.rstrip('& ')} --default-listen {self.endpoint}"
            self.printed = self.start(line, self.broker).stdout.readline()
            assert self.printed.startswith("ready "), line
        elif line.endswith("&"):
            self.start(line[:-1], self.stack)
        else:
            self.run("bash", "-ec", line, may_fail=may_fail)

    def expect(self, shown):
        assert shows(shown, self.printed), f"shown:\n{shown}\nprinted:\n{self.printed}"

    def follow(self, language, body):
        if named := re.match(r"# ([\w/-]+\.\w+)\n", body):
            (self.folder / named[1]).write_text(body)
        elif language == "sh":
            for line in filter(None, body.replace("\\\n", "").splitlines()):
                self.enter(line)
        elif language == "console":
            for step in re.split(r"^\$ ", body.replace("\\\n", ""), flags=re.M)[1:]:
                line, shown = step.split("\n", 1)
                self.enter(line, may_fail=bool(shown.strip(". \n")))
                self.expect(shown)
        elif language == "python":
            self.run(sys.executable, "-c", body)
        elif not language:
            self.expect(body)
        else:
            assert language == "text", f"this block names no file:\n{body}"


@pytest.mark.parametrize("guide", GUIDES, ids=lambda path: path.stem)
def test_a_reader_can_follow(guide, tmp_path):
    with ExitStack() as stack:
        reader = Reader(tmp_path, stack)
        for language, body in FENCE.findall(guide.read_text().replace(LOCALHOST, reader.address)):
            reader.follow(language, body)


@pytest.mark.parametrize(
    "blocks",
    [
        [("sh", "true\nfalse\n")],
        [("console", "$ echo a b\na\n")],
        [("console", "$ false\n...\n")],
        [("python", "print(1)\n"), ("", "2\n")],
        [("yaml", "meshes: {}\n")],
    ],
)
def test_a_wrong_step_is_seen(blocks, tmp_path):
    with ExitStack() as stack, pytest.raises(AssertionError):
        reader = Reader(tmp_path, stack)
        for block in blocks:
            reader.follow(*block)
