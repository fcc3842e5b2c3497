"""Types into an interactive shell, presses Tab, and fails unless the word is completed.

Usage: press_tab.py SHELL TYPED WORD
"""

import os
import pty
import signal
import sys

shell, typed, word = sys.argv[1:]
options, setup = {
    "bash": (["--norc"], "source /usr/share/bash-completion/bash_completion"),
    "zsh": (["--no-rcs"], "autoload compinit; compinit"),
    "fish": ([], "set fish_autosuggestion_enabled 0"),
}[shell]

pid, terminal = pty.fork()
if pid == 0:
    os.execvpe(shell, [shell, *options], {**os.environ, "TERM": "vt100"})


def read_until(text):
    shown = b""
    while text not in shown:
        shown += os.read(terminal, 4096)


signal.alarm(60)
os.write(terminal, f"{setup}; printf 'is%s' ready\n".encode())
read_until(b"isready")
# Control-A goes to the start of the line, to print its words and not run them.
os.write(terminal, f"{typed}\t\x01printf '<%s>' \n".encode())
read_until(f"<{word}>".encode())
os.kill(pid, signal.SIGKILL)
