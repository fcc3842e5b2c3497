"""Times PyTorch on the jobs that bench_cuda has just timed, and prints meshcast's speed over its.

Usage: peers.py TABLE [DEVICE]. Exits with 77 if there is no GPU or no table.
"""

import sys
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import torch

E4M3 = torch.float8_e4m3fn
DEVICE = sys.argv[2] if len(sys.argv) > 2 else "cuda"
SKIP = 77


def seconds_for(job: Callable[[], object], runs: int) -> float:
    start = time.perf_counter()
    for _ in range(runs):
        job()
    torch.get_device_module(DEVICE).synchronize()
    return time.perf_counter() - start


def time_job(job: Callable[[], object]) -> float:
    """As bench_cuda does it: the mean over about 0.1 s, after a first run."""
    seconds_for(job, 1)
    runs = 1 + int(0.1 / seconds_for(job, 1))
    return seconds_for(job, runs) / runs


def cast(x: torch.Tensor, high: int, wide: int, turn: int) -> tuple[torch.Tensor, torch.Tensor]:
    blocks = x.view(x.shape[0] // high, high, x.shape[1] // wide, wide).float()
    scale = 448 / blocks.abs().amax((1, 3), keepdim=True).clamp(min=1e-12)
    q, scale = (blocks * scale).clamp(-448, 448).to(E4M3).view(x.shape), scale[:, 0, :, 0]
    return (q.t().contiguous(), scale.t().contiguous()) if turn else (q, scale)


def time_cast(dtype: str, rows: int, cols: int, *recipe: int) -> float:
    torch.compiler.reset()
    x = torch.randn(rows, cols, device=DEVICE, dtype=getattr(torch, dtype))
    return time_job(partial(torch.compile(cast, dynamic=False), x, *recipe))


@cache
def time_linear(recipe: str, m: int, n: int, k: int) -> float:
    random = partial(torch.randn, device=DEVICE)
    x, weight = random(m, k).to(E4M3), random(n, k).to(E4M3)
    if recipe == "tensorwise":
        scales = random(()), random(())
    elif recipe == "rowwise":
        scales = random(m, 1), random(1, n)
    else:
        scales = random(k // 128, m).t(), random(n // 128, k // 128).t()
    return time_job(partial(torch._scaled_mm, x, weight.t(), *scales, out_dtype=torch.bfloat16))


def compare(row: str) -> bool:
    """False if PyTorch refuses the job."""
    kind, name, seconds, kernel, *sizes = row.split()
    label = f"{kind} {name:10} {' '.join(sizes):24} {kernel:14}"
    try:
        peer = (time_cast if kind == "cast" else time_linear)(name, *map(int, sizes))
    except (RuntimeError, ValueError) as error:
        print(label, "no peer:", str(error).partition("\n")[0], flush=True)
        return False
    ratio = peer / float(seconds)
    target = 1 if kind == "cast" or kernel == "linear_wgmma" else 0.95
    print(label, f"{ratio:5.2f}", f"BELOW {target:.2f}" if ratio < target else "", flush=True)
    return True


def main() -> int:
    table = Path(sys.argv[1])
    if not table.exists() or (DEVICE == "cuda" and not torch.cuda.is_available()):
        print("skipped: no table from bench_cuda, or PyTorch sees no GPU")
        return SKIP
    print(f"speed over torch._scaled_mm and torch.compile, PyTorch {torch.__version__}")
    rows = table.read_text().splitlines()
    rows.sort(key=lambda row: (row.startswith("cast"), "float32" in row))  # compiling is slow
    return 0 if sum(map(compare, rows)) else 1


if __name__ == "__main__":
    sys.exit(main())
