#!/usr/bin/env python3
"""The command `meshcast` that pip installs. It becomes the program, which lies in the package."""

import os
import signal
import sys

# Importing the package would wait for NumPy, and PYTHONPATH may name a copy that has no program.
for folder in sys.path:
    program = os.path.join(folder, "meshcast", "meshcast")
    if os.path.isfile(program):
        for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execv(program, [program, *sys.argv[1:]])
sys.exit(f"meshcast: the package that holds the program is not on the path of {sys.executable}")
