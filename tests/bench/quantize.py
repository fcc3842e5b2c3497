"""Times `meshcast quantize` against the same job in PyTorch, as whole processes and in turn.

    python tests/bench/quantize.py build/meshcast [MODEL_DIR] [--rounds N]

The model defaults to SmolLM2-135M. Both sides convert it per channel, measure each layer's error
and sync their files, and their tensors must be equal.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def convert_with_torch(source, out):
    import torch
    from safetensors.torch import load_file, save_file

    begun = time.perf_counter()
    shutil.copytree(source, out, ignore=shutil.ignore_patterns("*.safetensors"))
    for file in source.glob("*.safetensors"):
        tensors = load_file(file)
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            x = tensors[name].float()
            scale = torch.tensor(448.0) / x.abs().amax(1, keepdim=True).clamp_(min=1e-12)
            q = tensors[name] = (x * scale).clamp_(-448, 448).to(torch.float8_e4m3fn)
            inverse = tensors[f"{name}_scale"] = scale.reciprocal()
            print(name, (q.float().mul_(inverse).sub_(x).norm() / x.norm()).item())
        save_file(tensors, out / file.name, {"format": "pt"})
    config = json.loads((source / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "compressed-tensors"}
    (out / "config.json").write_text(json.dumps(config))
    for file in filter(Path.is_file, out.iterdir()):
        with open(file) as written:
            os.fsync(written.fileno())
    print(time.perf_counter() - begun)


def seconds_and_output(command):
    begun = time.perf_counter()
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return time.perf_counter() - begun, output


def peak_mib(command):
    """The sum of the peaks of a process and its children, sampled in a run of its own."""
    import psutil

    peaks = {}
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            for member in [process, *process.children()]:
                status = Path(f"/proc/{member.pid}/status").read_text()
                peaks[member.pid] = int(status.split("VmHWM:")[1].split()[0])
        except (psutil.Error, OSError, IndexError):
            pass  # it has just ended
        time.sleep(0.005)
    return sum(peaks.values()) / 1024


def check_equal(ours, theirs):
    from safetensors import deserialize

    for file in theirs.glob("*.safetensors"):
        a, b = (dict(deserialize((folder / file.name).read_bytes())) for folder in (ours, theirs))
        assert a == b, f"the two {file.name} differ"


def compare(program, source, rounds, folder):
    commands = {
        "meshcast": [program, "quantize", source, folder / "meshcast"],
        "PyTorch": [sys.executable, __file__, "--peer", source, folder / "PyTorch"],
    }
    peaks = {name: peak_mib(command) for name, command in commands.items()}  # warms the cache too
    check_equal(folder / "meshcast", folder / "PyTorch")
    times, after_import = {name: [] for name in commands}, []
    for _ in range(rounds):
        for name, command in commands.items():
            shutil.rmtree(folder / name)
            seconds, output = seconds_and_output(command)
            times[name].append(seconds)
        after_import.append(float(output.split()[-1]))
    ours, theirs = map(statistics.median, times.values())
    print(f"{len(os.sched_getaffinity(0))} cores, medians of {rounds} rounds")
    for name, seen in times.items():
        spread = f"{min(seen):.2f} to {max(seen):.2f}"
        print(f"{name:9}{statistics.median(seen):6.2f} s ({spread}), peak {peaks[name]:.0f} MiB")
    print(f"meshcast is {theirs / ours:.1f} times as fast")
    print(f"without PyTorch's start and exit, {statistics.median(after_import) / ours:.1f} times")


def main():
    from huggingface_hub import snapshot_download

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("program")
    parser.add_argument("model", nargs="?")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    files = ["model.safetensors", "*.json", "merges.txt"]
    source = args.model or snapshot_download("HuggingFaceTB/SmolLM2-135M", allow_patterns=files)
    os.environ.pop("MESHCAST_CONNECT", None)
    with tempfile.TemporaryDirectory() as folder:
        compare(args.program, Path(source), args.rounds, Path(folder))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        convert_with_torch(*map(Path, sys.argv[2:]))
    else:
        main()
