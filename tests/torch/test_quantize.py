"""`meshcast quantize`, judged by what transformers makes of its output.

MESHCAST_ALL_MODELS=1 tries every language model that transformers has, which takes minutes.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import transformers
from harness import PROGRAM
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, CompressedTensorsConfig
from transformers.models.auto import modeling_auto
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

SUFFIXES = {"channel": "_scale", "block": "_scale_inv"}
CLASSES = {
    **modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    **modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
}
CONVERTED = """
    llama mistral qwen2 qwen3 gemma2 gemma3_text gemma4_text phi phi3 olmo2 granite
    starcoder2 gpt_neox mixtral qwen2_moe qwen3_moe deepseek_v3 qwen3_next
    biogpt phimoe mllama llava gemma3 mistral3 qwen2_5_vl qwen3_vl qwen3_5
"""
REFUSED = {
    "gpt2": "Conv1D",
    "gpt_oss": "fuses several",
    "bert": "cannot tell whether",
    "falcon": "use --format channel",
    "sarvam_moe": "drops their scales",
}
TINY = {
    "hidden_size n_embd d_model embed_dim out_hidden_size word_embed_proj_dim head_dim": 128,
    "q_lora_rank kv_lora_rank v_head_dim linear_key_head_dim linear_value_head_dim": 128,
    "moe_intermediate_size shared_expert_intermediate_size qk_head_dim": 128,
    "qk_nope_head_dim qk_rope_head_dim": 64,
    "intermediate_size ffn_dim ffn_hidden_size vocab_size vocab_size_per_layer_input": 256,
    "num_attention_heads num_key_value_heads n_head num_heads n_group topk_group": 1,
    "linear_num_key_heads linear_num_value_heads first_k_dense_replace": 1,
    "num_hidden_layers n_layer num_layers depth num_experts_per_tok": 2,
    "num_experts num_local_experts n_routed_experts": 4,
    "pad_token_id bos_token_id eos_token_id": 0,
}
SIZES = {key: size for keys, size in TINY.items() for key in keys.split()}

PAGE = """The harbour was quiet when the first boats came back. Most of the crews had been out since
long before dawn, and the men who stood waiting on the quay could tell from the way each hull sat in
the water whether the night had been a good one. The fish were sorted by size, packed in ice and
carried to the market hall, where buyers from the city walked between the rows with their notebooks.

A hundred years ago the town had lived on little else. Then the railway arrived, and with it came
visitors who wanted rooms with a view of the sea. Hotels were built along the northern shore, the
old net lofts became shops, and the children of fishermen learned to cook, to keep accounts and to
speak other languages. Some of the older people complained that the place had lost its character,
but few of them wished to return to the winters they remembered, when a single storm could leave a
dozen families without an income.

Today the council faces a different problem. The sea is rising by a few millimetres every year, and
the wall that protects the lower streets was designed for tides that are no longer unusual.
Engineers have proposed three plans. The first would raise the wall by one metre, which is cheap but
would hide the water from the promenade. The second would build a gate across the mouth of the
harbour. The third would give the lowest fields back to the marsh, so that a flood has somewhere to
go. A public meeting will be held next month, and everyone expects the hall to be full."""


def quantize(source, out, *flags):
    command = [PROGRAM, "quantize", "--local", "2", *flags, source, out]
    return subprocess.run(command, capture_output=True, text=True)


def tensors_in(folder):
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def by_definition(weight, form):
    """docs/float8.md in PyTorch: the codes, scale_inv, and the values that those stand for."""
    rows, cols = (1, weight.shape[1]) if form == "channel" else (128, 128)
    x = weight.float().reshape(weight.shape[0] // rows, rows, -1, cols)
    scale = torch.tensor(448.0) / x.abs().amax((1, 3), keepdim=True).clamp(min=1e-12)
    q = (x * scale).clamp(-448, 448).to(torch.float8_e4m3fn)
    inverse = torch.tensor(1.0) / scale
    return q.view_as(weight), inverse[:, 0, :, 0], (q.float() * inverse).view_as(weight)


def check_files(source, out, form):
    """Returns the source's tensors with the converted ones rounded, and how many those are."""
    wanted, got = tensors_in(source), tensors_in(out)
    converted = [name for name in wanted if got[name].dtype == torch.float8_e4m3fn]
    assert set(got) == set(wanted) | {name + SUFFIXES[form] for name in converted}
    for name in wanted.keys() - converted:
        torch.testing.assert_close(got[name], wanted[name], rtol=0, atol=0, equal_nan=True)
    for name in converted:
        q, inverse, wanted[name] = by_definition(wanted[name], form)
        assert torch.equal(got[name].view(torch.uint8), q.view(torch.uint8)), name
        assert torch.equal(got[name + SUFFIXES[form]], inverse), name
    return wanted, len(converted)


def load(kind, folder, **options):
    model, faults = kind.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **options
    )
    return model, {key: set(names) for key, names in faults.items()}


def widening():
    return {"quantization_config": CompressedTensorsConfig(dequantize=True)}


def check_loading(kind, source, out, form, rounded, monkeypatch):
    """The output must load as does a plain checkpoint that holds the rounded weights."""
    plain = out.with_name("plain")
    plain.mkdir()
    shutil.copyfile(source / "config.json", plain / "config.json")
    save_file(rounded, plain / "model.safetensors", {"format": "pt"})
    wanted, usual_faults = load(kind, plain)
    got, faults = load(kind, out, **(widening() if form == "channel" else {}))
    assert faults == usual_faults
    torch.testing.assert_close(
        got.state_dict(), wanted.state_dict(), rtol=0, atol=0, check_dtype=False
    )

    # Widening ignores the lists of exempt modules. A load that stays in float8, as on a GPU, misses
    # a scale or finds one too many if they are wrong.
    monkeypatch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *_, **__: None)
    assert load(kind, out)[1] == usual_faults


def shrunk(config):
    small = dict(config)
    for key, value in config.items():
        if key == "per_layer_config":  # keyed by layer
            small[key] = {}
        elif isinstance(value, dict):
            small[key] = shrunk(value)
        elif key in SIZES and (
            isinstance(value, int) or key in ("head_dim", "num_key_value_heads")
        ):
            small[key] = SIZES[key]
        elif isinstance(value, list) and len(value) == config.get("num_hidden_layers"):
            small[key] = [value[0], value[-1]]
    return small


def save_tiny(model_type, folder, **changes):
    kind, usual = getattr(transformers, CLASSES[model_type]), AutoConfig.for_model(model_type)
    config = type(usual).from_dict(shrunk(usual.to_dict()) | changes)
    with torch.device("meta"):
        assert kind(config).num_parameters() < 20e6
    torch.manual_seed(0)
    kind(config).to(torch.bfloat16).save_pretrained(folder, max_shard_size="400KB")
    return kind


def check_conversion(kind, folder, form, monkeypatch, *flags):
    source, out = folder / "source", folder / "out"
    run = quantize(source, out, "--format", form, *flags)
    assert run.returncode == 0, run.stderr
    rounded, count = check_files(source, out, form)
    check_loading(kind, source, out, form, rounded, monkeypatch)
    return count


@pytest.mark.parametrize("form", SUFFIXES)
@pytest.mark.parametrize("model_type", CONVERTED.split())
def test_an_architecture_loads_with_the_defined_weights(model_type, form, tmp_path, monkeypatch):
    kind = save_tiny(model_type, tmp_path / "source")
    assert check_conversion(kind, tmp_path, form, monkeypatch) >= 8


@pytest.mark.parametrize("form", SUFFIXES)
@pytest.mark.parametrize("model_type", ["llama", "mixtral", "qwen3_moe", "llava", "qwen2_5_vl"])
def test_kept_layers_load_too(model_type, form, tmp_path, monkeypatch):
    kind = save_tiny(model_type, tmp_path / "source", tie_word_embeddings=True)
    keeps = ["--keep", "layers.0.self_attn.k_proj", "--keep", "layers.1.*.[wu][p1]*"]
    assert check_conversion(kind, tmp_path, form, monkeypatch, *keeps) >= 8


def test_sides_that_would_load_wrongly_in_blocks_are_left(tmp_path, monkeypatch):
    kind = save_tiny("llama", tmp_path / "source", intermediate_size=192)
    assert check_conversion(kind, tmp_path, "block", monkeypatch) == 8


@pytest.mark.parametrize("model_type", REFUSED)
def test_an_architecture_is_refused(model_type, tmp_path):
    save_tiny(model_type, tmp_path / "source")
    run = quantize(tmp_path / "source", tmp_path / "out", "--format", "block")
    assert run.returncode == 1 and REFUSED[model_type] in run.stderr


@pytest.mark.parametrize("form", SUFFIXES)
@pytest.mark.parametrize("model_type", CLASSES if os.environ.get("MESHCAST_ALL_MODELS") else [])
def test_whatever_is_accepted_loads(model_type, form, tmp_path, monkeypatch):
    try:
        kind = save_tiny(model_type, tmp_path / "source")
        plan = quantize(tmp_path / "source", tmp_path / "out", "--format", form, "--dry-run")
        if plan.returncode == 0:
            load(kind, tmp_path / "source")
    except Exception as fault:
        pytest.skip(f"{model_type} has no tiny form: {type(fault).__name__}")
    if plan.returncode == 1:
        pytest.skip(f"{model_type} is refused: {plan.stderr.split(': ', 2)[-1]}")
    assert check_conversion(kind, tmp_path, form, monkeypatch) > 0


def perplexity(folder, **options):
    ids = AutoTokenizer.from_pretrained(folder)(PAGE, return_tensors="pt").input_ids
    with torch.no_grad():
        return load(AutoModelForCausalLM, folder, **options)[0](ids, labels=ids).loss.exp().item()


def test_smollm2_per_channel(tmp_path, monkeypatch):
    files = ["model.safetensors", "*.json", "merges.txt"]
    source = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M", allow_patterns=files))
    (tmp_path / "source").symlink_to(source)
    assert check_conversion(AutoModelForCausalLM, tmp_path, "channel", monkeypatch) == 30 * 7
    before, after = perplexity(source), perplexity(tmp_path / "out", **widening())
    # Unless told to widen the weights, compressed-tensors rounds the activations to float8 as well.
    both = perplexity(tmp_path / "out")
    print(f"\nperplexity: {before:.2f}, float8 weights {after:.2f}, and activations {both:.2f}")
    assert after != before and abs(after / before - 1) < 0.03
    assert both != after and abs(both / before - 1) < 0.05
