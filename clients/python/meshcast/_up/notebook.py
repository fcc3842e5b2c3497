"""Finds the meshes that a notebook's cell started when it ran before.

Assigning the new mesh to the old one's name would stop that too, but too late: it holds the ports
and the GPU memory that the new one needs. And IPython's `Out` and tracebacks may keep it alive.
"""

import linecache
import re
import sys
import traceback
from typing import Any, NamedTuple

from .broker_process import BrokerProcess


class CellRun(NamedTuple):
    cell: str
    number: int


started: dict[BrokerProcess, CellRun] = {}


def running_statement(shell: Any) -> str | None:
    """The name that the cell's present line assigns to, or else that line."""
    for frame, number in traceback.walk_stack(sys._getframe()):
        if frame.f_locals is shell.user_ns:
            line = linecache.getline(frame.f_code.co_filename, number).strip()
            assignment = re.match(r"(\w+) *=", line)
            return assignment[1] if assignment else line
    return None


def current_run() -> CellRun | None:
    """None outside IPython. JupyterLab and VS Code say which cell runs, and others do not."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if not shell:
        return None
    request = getattr(shell, "parent_header", None) or {}
    cell = request.get("metadata", {}).get("cellId") or running_statement(shell)
    return CellRun(cell, shell.execution_count) if cell else None


def stop_earlier_meshes(run: CellRun) -> None:
    for broker, earlier in list(started.items()):
        if earlier.cell == run.cell and earlier.number != run.number:
            broker.stop()
        if not broker.is_running():
            started.pop(broker, None)
