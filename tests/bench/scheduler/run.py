"""Measures the scheduler against its targets. $MESHCAST is the program, or else build/meshcast."""

import argparse
import sys
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "e2e"))

import batches
import faults
import rig
import waiting

ROWS = {
    "long-job": waiting.long_job,
    "slow-replica": waiting.slow_replica,
    **{f"echo-client-{way}": partial(waiting.beside_client, way) for way in waiting.WAYS},
    **{f"echo-pipeline-{way}": partial(waiting.beside_pipeline, way) for way in waiting.WAYS},
    "replica-failed": partial(faults.failing_replica, "failed"),
    "replica-not-found": partial(faults.failing_replica, "not_found"),
    "shared-errors": faults.shared_errors,
    "shared-outage": faults.shared_outage,
    "poison-request": faults.poison_request,
    "poison-message": faults.poison_message,
    "overload": faults.overload,
    "slowing-step-any": partial(faults.slowing_step, "?"),
    "slowing-step-fixed": partial(faults.slowing_step, "w=0"),
    "batch-op-64": partial(batches.against_mosec, "c", 64),
    "batch-op-256": partial(batches.against_mosec, "c", 256),
    "batch-python-64": partial(batches.against_mosec, "python", 64),
    "batch-python-256": partial(batches.against_mosec, "python", 256),
    "batch-embeddings": batches.embeddings,
    "batch-mlp": batches.mlp,
}


def run_row(name):
    """Prints the row's figures. False if one misses its target."""
    holds = True
    try:
        for figure in ROWS[name]():
            verdict = "holds " if figure.holds else "MISSES"
            print(f"{name:23}{verdict} {figure.what}: {figure.measured}; target {figure.target}")
            holds &= figure.holds
    except rig.Skipped as why:
        print(f"{name:23}skipped: {why}")
    except rig.Refused as why:
        print(f"{name:23}MISSES the broker says: {why}")
        holds = False
    return holds


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"rows: {', '.join(ROWS)}")
    parser.add_argument("rows", nargs="*", default=["*"], help="names, with wildcards")
    patterns = parser.parse_args().rows
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in ROWS):
            parser.error(f"no row is named {pattern}; --help lists them")
    sys.stdout.reconfigure(line_buffering=True)
    names = [name for name in ROWS if any(fnmatch(name, pattern) for pattern in patterns)]
    sys.exit(0 if all([run_row(name) for name in names]) else 1)


if __name__ == "__main__":
    main()
