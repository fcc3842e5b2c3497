"""A session in a real Jupyter kernel: the README's job, a Python actor, and cells that run again.

It runs in the current folder, with whichever meshcast this Python imports.
"""

import ast
import os
import time
from pathlib import Path

from jupyter_client import KernelManager

PATIENCE_S = 60

# With a fixed endpoint, a second mesh can start only after the first has stopped.
DEFINE = """
import os, time, meshcast, numpy as np
rows = meshcast.Actor("rows")

@rows.op
def scale(x):
    print("scaling", len(x), "rows")
    return x * FACTOR

@rows.op
def wait(ctx):
    print("waiting")
    while not ctx.aborted:
        time.sleep(0.01)

config = {"listen": "ipc://mesh", "meshes": {"main": {"shape": "w=2", "devices": "cpu"}}}
NAME = meshcast.up(config=config, actors=[rows])
NAME
"""
JOB = """
x = np.ones((64, 128), np.float32)
other = meshcast.up(2)
q = other.call("tensor.to_float8_dynamic", {"x": x, "block": [1, 0]}, split={"x": 0}, join=0)
q.data.shape, q.scale.shape, float(q.dequantize().sum())
"""
SCALE = 'float(mesh.call("rows.scale", {"x": np.ones((6, 2))}, split={"x": 0}, join=0).sum())'
PIDS = '[who["pid"] for who in mesh.call("worker.whoami")]'


class Cell:
    def __init__(self, client, code, cell_id=None):
        content = {"code": code, "silent": False, "store_history": True, "stop_on_error": False}
        metadata = {"cellId": cell_id} if cell_id else {}
        self.request = client.session.msg("execute_request", content, metadata=metadata)
        self.client, self.printed, self.shown, self.error, self.idle = client, "", None, None, False
        client.shell_channel.send(self.request)

    def until(self, condition):
        while not condition():
            message = self.client.get_iopub_msg(timeout=PATIENCE_S)
            if message["parent_header"].get("msg_id") == self.request["msg_id"]:
                content = message["content"]
                self.printed += content.get("text", "")
                self.shown = content.get("data", {}).get("text/plain", self.shown)
                self.idle |= content.get("execution_state") == "idle"
                if "ename" in content:
                    self.error = f"{content['ename']}: {content['evalue']}"
        return self

    def finish(self, printing=""):
        return self.until(lambda: self.idle and (self.error or printing in self.printed))

    def result(self, printing=""):
        assert not self.finish(printing).error, self.error
        return self.shown


def await_end(pids):
    def is_alive(pid):
        try:
            return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return False

    deadline = time.monotonic() + PATIENCE_S
    while any(map(is_alive, pids)):
        assert time.monotonic() < deadline, f"some of {pids} are still there"
        time.sleep(0.01)


def define(factor, name="mesh"):
    return DEFINE.replace("FACTOR", str(factor)).replace("NAME", name)


def session(kernel, client):
    assert "running" in Cell(client, define(2)).result()
    assert Cell(client, JOB).result() == "((64, 128), (64, 1), 8192.0)"
    assert Cell(client, SCALE).result(printing="scaling 3 rows") == "24.0"
    failure = Cell(client, 'mesh.submit("rows.scale", {"x": {}}).exception().detail').result()
    assert "return x * 2" in failure, failure
    first = ast.literal_eval(Cell(client, PIDS).result())

    waiting = Cell(client, 'mesh.call("rows.wait")')
    waiting.until(lambda: "waiting" in waiting.printed or waiting.error)
    kernel.interrupt_kernel()
    assert waiting.finish().error.startswith("KeyboardInterrupt")
    assert ast.literal_eval(Cell(client, PIDS).result()) == first

    Cell(client, define(3)).result()
    await_end(first)
    assert Cell(client, SCALE).result() == "36.0"

    assert Cell(client, SCALE + "; mesh.close()").result() is None
    Cell(client, define(4, "renamed"), cell_id="a").result()
    Cell(client, define(5), cell_id="a").result()
    assert Cell(client, SCALE).result() == "60.0"
    assert Cell(client, 'len(other.call("worker.whoami"))').result() == "2"
    assert "w=0" in Cell(client, 'meshcast.up("w=0")').finish().error

    last = ast.literal_eval(Cell(client, PIDS).result())
    kernel.shutdown_kernel(now=True)  # SIGKILL
    await_end(last)


if __name__ == "__main__":
    os.environ["IPYTHONDIR"] = os.path.abspath("ipython")
    kernel = KernelManager(transport="ipc", ip="kernel", connection_file="kernel.json")
    kernel.start_kernel()
    client = kernel.client()
    try:
        client.start_channels()
        client.wait_for_ready(PATIENCE_S)
        session(kernel, client)
    finally:
        client.stop_channels()
        if kernel.has_kernel:
            kernel.shutdown_kernel(now=True)
    print("the notebook's results are right")
