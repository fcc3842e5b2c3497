"""The tests of collective ops, with torch.distributed and gloo as their library.

PyTorch's store listens on every interface, so each mesh runs in a network namespace of its own.
"""

import json
import subprocess
from pathlib import Path

import pytest
from harness import Broker, mesh
from python_mesh import ENV
from running.test_collective_ops import (  # noqa: F401
    COMMAND,
    test_a_cancel_lets_the_ranks_that_are_inside_finish,
    test_a_request_that_one_rank_skips_runs_on_none,
    test_a_rolling_restart_forms_a_new_group_beside_the_old,
    test_ranks_restart_together_when_one_fails_inside,
    test_without_the_guard_a_skipped_request_mixes_the_next_ones,
)

ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.fixture
def broker(tmp_path):
    if subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("cannot make a network namespace")
    config = mesh("w=2", command=json.dumps([*COMMAND, "torch"]), torch_distributed="true")
    top = f"listen: ipc://{tmp_path}/clients\ninsecure: true\n"
    with Broker(tmp_path, top + config, ENV, prefix=ISOLATED) as started:
        yield started


def test_only_the_store_listens_beyond_loopback(broker):
    port = int(broker.client().call("m.variables")[0]["MASTER_PORT"])
    tables = (Path(f"/proc/{broker.process.pid}/net/{name}") for name in ("tcp", "tcp6"))
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    listeners = [row[1].split(":") for row in rows if row[3] == "0A"]
    wide = [(int(host, 16), int(at, 16)) for host, at in listeners if host != "0100007F"]
    assert wide == [(0, port)] and len(listeners) > 1
