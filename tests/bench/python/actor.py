"""The same worker as bare.py's, as a meshcast actor."""

from typing import Any

import meshcast

bench = meshcast.Actor("bench")


@bench.op
def echo(x: Any) -> Any:
    return x


meshcast.serve(bench)
