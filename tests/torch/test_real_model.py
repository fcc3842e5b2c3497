"""meshcast against PyTorch and torchao, on the weights of a real model."""

import runpy
import subprocess
from pathlib import Path

import pytest
import torch
import zmq
from harness import PROGRAM, ROOT, Broker, mesh
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from torchao.float8.config import ScalingGranularity
from torchao.float8.float8_scaling_utils import hp_tensor_to_float8_dynamic
from torchao.float8.float8_training_tensor import LinearMMConfig
from transformers import AutoModelForCausalLM, AutoTokenizer

LAYER = 10  # as in the example's config


@pytest.fixture(scope="module")
def folder():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return Path(
        snapshot_download(
            name, allow_patterns=["model.safetensors", "config.json", "tokenizer*.json"]
        )
    )


def rowwise(x):
    return hp_tensor_to_float8_dynamic(
        x,
        torch.float8_e4m3fn,
        LinearMMConfig(),
        scaling_granularity=ScalingGranularity.AXISWISE,
        axiswise_dim=-1,
    )


@pytest.mark.parametrize(
    "name", ["model.embed_tokens.weight", "model.layers.10.mlp.down_proj.weight"]
)
def test_a_split_cast_equals_torchaos(folder, tmp_path, name):
    weights, out = folder / "model.safetensors", tmp_path / "q.safetensors"
    with Broker(tmp_path, mesh("gpu=4")) as broker:
        print("\nkernels:", [worker["kernels"] for worker in broker.client().workers()])
        call = ["call", "tensor.to_float8_dynamic", f"x=@{weights}:{name}", "block=[1,0]"]
        flags = ["--split", "x=0", "--join", "0", "--connect", broker.endpoint, "-o", out]
        subprocess.run([PROGRAM, *call, *flags], check=True)
    got, wanted = load_file(out), rowwise(load_file(weights)[name])
    assert torch.equal(got["x"].view(torch.uint8), wanted._data.view(torch.uint8))
    assert torch.equal(got["x.scale"].view(torch.int32), wanted._scale.view(torch.int32))


def real_batches(model, folder):
    """What the block is given while the model reads some text."""
    batches = []
    hook = model.model.layers[LAYER].mlp.register_forward_pre_hook(
        lambda _, x: batches.append(x[0][0])
    )
    tokenizer = AutoTokenizer.from_pretrained(folder)
    for page in ("README.md", "docs/float8.md"):
        model(tokenizer((ROOT / page).read_text(), return_tensors="pt").input_ids[:, :256])
    hook.remove()
    return batches


def torchao_mlp(block, x):
    def linear(x, layer):
        return rowwise(x).to_original_precision() @ rowwise(layer.weight).to_original_precision().T

    return linear(
        block.act_fn(linear(x, block.gate_proj)) * linear(x, block.up_proj), block.down_proj
    )


def decibels(y, exact):
    return 20 * torch.log10(exact.norm() / (y - exact).norm()).item()


@torch.no_grad()
def test_the_mlp_example_is_as_close_as_torchao(folder, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    block, example = model.model.layers[LAYER].mlp, ROOT / "examples" / "mlp"
    mlp = runpy.run_path(example / "client.py")["mlp"]
    (tmp_path / "model").mkdir()
    (tmp_path / "model/model.safetensors").write_bytes((folder / "model.safetensors").read_bytes())
    replicas = []
    with Broker(tmp_path, (example / "mesh.yaml").read_text()) as broker:
        socket = broker.client(zmq.REQ).socket
        for x in real_batches(model, folder):
            y, ranks = mlp(socket, x.numpy())
            ours, theirs = (
                decibels(torch.tensor(y), block(x)),
                decibels(torchao_mlp(block, x), block(x)),
            )
            print(f"\nranks {ranks}: meshcast {ours:.2f} dB, torchao {theirs:.2f} dB")
            assert ours > theirs - 1
            replicas.append(ranks)
    assert replicas == [[0, 1], [2, 3]]
