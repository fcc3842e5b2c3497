"""SmolLM2-135M-Instruct with FP8 weights, on three workers. client.py says how to run it.

Each worker holds a third of every matrix: one key-value head with its three query heads, a third
of the MLP, and a third of the output layer. Built-in ops multiply and add up; NumPy does the rest.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import meshcast
from meshcast import Context

Array = np.ndarray[Any, Any]

LAYERS, HEAD, ROPE_THETA, EPS, END = 30, 64, 100_000, 1e-5, 2  # from the model's config.json
MAX_TOKENS = 2048  # prompt and answer; attention's memory grows with the square of a prompt
CHAT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
    "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)

llm = meshcast.Actor("llm")
tokenizer = Tokenizer.from_file("model/tokenizer.json")
gains: dict[str, Array] = {}


@llm.op
def load(ctx: Context) -> None:
    """Makes this worker's pieces of the weights resident, as FP8 with a scale for each row."""

    def read(name: str, **args: Any) -> Any:
        return ctx.run("load", path=".", name=f"model.{name}.weight", **args)

    def keep(out: str, axis: int, *names: str) -> None:
        pieces = [read(name, split={"axis": axis, "over": "tp"}) for name in names]
        ctx.run("to_float8_dynamic", x=np.concatenate(pieces), block=[1, 0], out=out)

    for i in range(LAYERS):
        keep(f"qkv{i}", 0, *(f"layers.{i}.self_attn.{part}_proj" for part in "qkv"))
        keep(f"o{i}", 1, f"layers.{i}.self_attn.o_proj")
        keep(f"gate_up{i}", 0, f"layers.{i}.mlp.gate_proj", f"layers.{i}.mlp.up_proj")
        keep(f"down{i}", 1, f"layers.{i}.mlp.down_proj")
        gains[f"qkv{i}"] = meshcast.to_float32(read(f"layers.{i}.input_layernorm"))
        gains[f"gate_up{i}"] = meshcast.to_float32(read(f"layers.{i}.post_attention_layernorm"))
    keep("logits", 0, "embed_tokens")
    gains["logits"] = meshcast.to_float32(read("norm"))
    read("embed_tokens", out="embeddings")


def expand(ctx: Context, x: Array, weight: str) -> Any:
    """RMSNorm, and then this worker's outputs of a layer."""
    x = x * gains[weight] / np.sqrt((x * x).mean(axis=-1, keepdims=True) + EPS)
    return ctx.run("linear", x=x, weight=weight)


def contract(ctx: Context, x: Array, weight: str) -> Any:
    """A layer whose inputs are spread over the workers. Each gets the whole output."""
    return ctx.run("all_reduce", x=ctx.run("linear", x=x, weight=weight), over="tp")


def forward(ctx: Context, tokens: list[int], start: int, cache: Array) -> int:
    """The likeliest token after these. `cache` has the keys and values of the `start` before."""
    end = start + len(tokens)
    positions = np.arange(start, end)[:, None]
    angles = positions * ROPE_THETA ** (np.arange(0, HEAD, 2) / -HEAD)
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    future = np.where(np.arange(end) > positions, -np.inf, 0).astype(np.float32)

    x = meshcast.to_float32(ctx.run("take", x="embeddings", indices=tokens))
    for i, (keys, values) in enumerate(cache):
        heads = expand(ctx, x, f"qkv{i}").reshape(len(x), 5, HEAD).swapaxes(0, 1)  # q, q, q, k, v
        low, high = heads[:4, :, : HEAD // 2], heads[:4, :, HEAD // 2 :]
        rotated = np.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)
        keys[start:end], values[start:end] = rotated[3], heads[4]
        scores = rotated[:3] @ keys[:end].T / HEAD**0.5 + future
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        attended = weights @ values[:end] / weights.sum(axis=-1, keepdims=True)
        x += contract(ctx, np.hstack(attended), f"o{i}")
        gate, up = np.hsplit(expand(ctx, x, f"gate_up{i}"), 2)
        x += contract(ctx, ctx.run("silu", x=gate) * up, f"down{i}")
    best = ctx.run("topk", x=expand(ctx, x[-1], "logits"), k=1, over="tp")
    return int(best["indices"][0])


@llm.op(collective=True)
def generate(ctx: Context, prompt: str, max_tokens: int = 100) -> Iterator[dict[str, Any]]:
    """Answers the prompt greedily. The first worker gives each token as {id, text}."""
    tokens, start = tokenizer.encode(CHAT.format(prompt)).ids, 0
    if ctx.shape.get("tp") != 3:
        raise meshcast.Error("bad_argument", "select all three workers along tp")
    if not 0 <= max_tokens <= (room := MAX_TOKENS - len(tokens)):
        raise meshcast.Error("bad_argument", f"max_tokens: the prompt leaves {max(room, 0)}")
    cache = np.empty((LAYERS, 2, len(tokens) + max_tokens, HEAD), np.float32)
    decoder = DecodeStream()
    for _ in range(max_tokens):
        token = forward(ctx, tokens, start, cache)
        if token == END:
            return
        if ctx.coords["tp"] == 0:
            yield {"id": token, "text": decoder.step(tokenizer, token) or ""}
        tokens, start = [token], start + len(tokens)


meshcast.serve(llm)
