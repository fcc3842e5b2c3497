"""PyTorch's dynamic e4m3 cast on one thread, for bench_kernels.

Usage: torch_peer.py SIDE. Its input is a square float32 matrix, and then lines of
`eager|compiled DTYPE BLOCK_ROWS BLOCK_COLUMNS amax|mx`. For each it casts once, and prints the CPU
milliseconds and the sum of the result's magnitudes as codes.
"""

import sys
import time
from functools import cache

import torch

E4M3, LARGEST = torch.float8_e4m3fn, 448.0


def cast(x, high, wide, mx):
    blocks = x.view(x.shape[0] // high, high, x.shape[1] // wide, wide)
    amax = blocks.abs().amax((1, 3), keepdim=True).float()
    if mx:
        codes = ((amax.view(torch.int32) >> 23) - 8).clamp(min=0)
        scale, kept = ((254 - codes) << 23).view(torch.float32), codes.to(torch.uint8)
    else:
        scale = kept = LARGEST / amax.clamp(min=1e-12)
    return (blocks * scale).clamp_(-LARGEST, LARGEST).to(E4M3).view(x.shape), kept


@cache
def compiled(*_recipe):
    """Anew for each recipe: Dynamo compiles only a few variants of one function."""
    torch.compiler.reset()
    return torch.compile(cast, dynamic=False, fullgraph=True)


def main():
    torch.set_num_threads(1)
    side = int(sys.argv[1])
    data = bytearray(sys.stdin.buffer.read(4 * side * side))
    typed = cache(torch.frombuffer(data, dtype=torch.float32).view(side, side).clone().to)
    torch.ones(1 << 30, dtype=torch.uint8)  # faults in a heap, which malloc then keeps
    for line in sys.stdin.buffer:
        mode, dtype, high, wide, rule = line.decode().split()
        recipe = int(high), int(wide), rule == "mx"
        x = typed(getattr(torch, dtype))
        function = compiled(dtype, *recipe) if mode == "compiled" else cast
        start = time.process_time()
        q, _ = function(x, *recipe)
        spent_ms = (time.process_time() - start) * 1e3
        print(spent_ms, (q.view(torch.uint8).numpy() & 0x7F).sum(dtype="u8"), flush=True)
        del q


if __name__ == "__main__":
    with torch.inference_mode():
        main()
