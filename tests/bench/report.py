"""For the benchmarks in Python: options, child processes, and lines like those of report.c."""

import argparse
import csv
import os
import subprocess
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from statistics import median

COLUMNS = "row,measure,meshcast,peer,peer_value,result,low,high,at_least,at_most"


def start(parser: argparse.ArgumentParser, names: Collection[str]) -> argparse.Namespace:
    """Parses the options that all have, and the parser's own. `rows` holds the chosen names."""
    parser.add_argument("rows", nargs="*", default=["*"], help="names, which may have wildcards")
    parser.add_argument("--list", action="store_true", help="name the rows")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--csv", help="append the results to this file")
    parser.add_argument("--meshcast", default=os.environ.get("MESHCAST", "build/meshcast"))
    options = parser.parse_args()
    options.rows = [name for name in names if any(fnmatch(name, p) for p in options.rows)]
    if not options.rows:
        parser.error("no row has such a name; see --list")
    if options.list:
        print(*options.rows, sep="\n")
        sys.exit()
    print(
        f"{'row':26} {'measure':20} {'meshcast':>9}  {'peer':28} {'ratio':>7}  {'range':15} target"
    )
    return options


def times(
    options: argparse.Namespace,
    row: str,
    measure: str,
    ours: Sequence[float],
    peer: str,
    theirs: Sequence[float],
    at_most: float,
) -> None:
    """Reports the median of the rounds' ratios. An `at_most` of 0 is no target."""
    ratios = [our_time / their_time for our_time, their_time in zip(ours, theirs, strict=True)]
    ratio, low, high = median(ratios), min(ratios), max(ratios)
    verdict = f"<= {at_most:<5g} {'met' if ratio <= at_most else 'MISSED'}" if at_most else ""
    print(
        f"{row:26} {measure:20} {median(ours):9.2f}  {peer:19}{median(theirs):9.2f} {ratio:7.2f}"
        f"  {f'{low:.2f} to {high:.2f}':15} {verdict}",
        flush=True,
    )
    if options.csv:
        figures = [f"{value:g}" for value in (median(theirs), ratio, low, high, 0, at_most)]
        with open(options.csv, "a", newline="") as file:
            if file.tell() == 0:
                print(COLUMNS, file=file)
            line = [row, measure, f"{median(ours):g}", peer, *figures]
            csv.writer(file, lineterminator="\n").writerow(line)


@contextmanager
def child(*command: str | Path) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(
        command, text=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def next_words(process: "subprocess.Popen[str]") -> list[str]:
    """Of the next line that it prints."""
    assert process.stdout
    return process.stdout.readline().split() or sys.exit(f"{process.args} ended early")
