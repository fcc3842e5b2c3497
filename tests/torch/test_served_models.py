"""examples/embeddings and examples/llm, against the libraries that their models come with."""

import shutil
import subprocess
import sys
from concurrent.futures import wait

import numpy as np
import pytest
import torch
from harness import PATIENCE_S, ROOT, Broker
from huggingface_hub import snapshot_download
from python_mesh import ENV
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

import meshcast

EXAMPLES = ROOT / "examples"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANY = {"select": "?", "mode": "first"}
RAIN, FRANCE = "What is rain?", "What is the capital of France?"


def serve(example, folder):
    shutil.copy(EXAMPLES / example / "worker.py", folder)
    return Broker(folder, (EXAMPLES / example / "mesh.yaml").read_text(), ENV)


def run_client(example, *args):
    command = [sys.executable, EXAMPLES / example / "client.py", *args]
    return subprocess.check_output(command, env=ENV, text=True, timeout=PATIENCE_S)


def test_embeddings_equal_the_librarys(tmp_path):
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    texts = ["", "naïve 猫", "long " * 1000, *(ROOT / "README.md").read_text().splitlines()[:40]]
    with serve("embeddings", tmp_path) as broker, meshcast.Client(broker.endpoint) as client:
        futures = [
            client.submit("minilm.embed", {"text": text}, timings=True, **ANY)
            for text in [*texts[:20], 7, *texts[20:]]
        ]
        wait(futures)
        assert futures.pop(20).exception().code == "bad_argument"
        broker.client().fails("bad_argument", "a string", "minilm.embed", {"text": ["a"]})
        assert "Pasta" in run_client("embeddings", broker.endpoint).splitlines()[0]
    vectors, times = zip(*(future.result() for future in futures), strict=True)
    assert max(time.batch for time in times) > 1
    difference = abs(np.array(vectors) - model.encode(texts, batch_size=1)).max()
    print(f"\nembeddings differ by at most {difference:.1e}")
    assert difference < 1e-5


@pytest.fixture(scope="module")
def smollm():
    return snapshot_download(
        SMOLLM, allow_patterns=["model.safetensors", "config.json", "tokenizer*.json"]
    )


@pytest.fixture(scope="module")
def llm(smollm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("llm")
    shutil.copytree(smollm, folder / "model")
    with serve("llm", folder) as broker:
        yield broker


def stream(client, prompt, **args):
    parts = client.stream("llm.generate", {"prompt": prompt, **args})
    return (part.result for part in parts if part.partial)


def through_float8(weight):
    scale = (448 / weight.abs().amax(dim=1, keepdim=True).double()).float()
    return (weight * scale).to(torch.float8_e4m3fn).float() / scale


@pytest.fixture(scope="module")
def models(smollm):
    """transformers' float32 model, and the same with its weights rounded as the example's are."""
    exact, rounded = (
        AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32).requires_grad_(False)
        for _ in range(2)
    )
    for name, layer in rounded.named_modules():
        if isinstance(layer, torch.nn.Linear):
            pieces = layer.weight.chunk(3 if name.endswith(("o_proj", "down_proj")) else 1, dim=1)
            layer.weight = torch.nn.Parameter(torch.hstack([*map(through_float8, pieces)]), False)
    return exact, rounded


@pytest.mark.parametrize("prompt", [RAIN, FRANCE, "Count from one to ten."])
def test_tokens_are_float32s_until_float8_tips_a_close_call(llm, smollm, models, prompt):
    with meshcast.Client(llm.endpoint) as client:
        parts = list(stream(client, prompt, max_tokens=32))
    tokenizer, ids = AutoTokenizer.from_pretrained(smollm), [part["id"] for part in parts]
    assert "".join(part["text"] for part in parts) == tokenizer.decode(ids)
    ids += [tokenizer.eos_token_id] * (len(ids) < 32)

    # A model's greedy answer is ours for as long as each of our tokens is its likeliest.
    chat = [{"role": "user", "content": prompt}]
    given = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    tokens = torch.tensor([given + ids[:-1]])
    exact, rounded = (model(tokens).logits[0, -len(ids) :] for model in models)
    assert (rounded.amax(dim=1) - rounded[range(len(ids)), ids]).max() < 1e-3  # but for ties
    differing = [i for i, token in enumerate(ids) if exact[i].argmax() != token]
    print(f"\n{tokenizer.decode(ids)!r}: {len(differing)} of {len(ids)} are not float32's choice")
    assert prompt != RAIN or not differing
    for i in differing[:1]:
        theirs, error = exact[i].argmax(), rounded[i] - exact[i]
        margin = exact[i, theirs] - exact[i, ids[i]]
        print(
            f"token {i + 1} is {tokenizer.decode(ids[i])!r}, not {tokenizer.decode(theirs)!r}, "
            f"which float32 puts {margin:.3f} ahead; FP8 moves those logits by "
            f"{error[ids[i]]:+.3f} and {error[theirs]:+.3f}, and all with a deviation of "
            f"{error.std():.3f}"
        )
        assert margin < 3 * error.std()


def test_a_cancel_or_a_bad_request_leaves_the_same_workers_serving(llm):
    plain = llm.client()
    pids = [worker["pid"] for worker in plain.workers()]
    with meshcast.Client(llm.endpoint) as client:
        wanted = list(stream(client, "Tell a long story.", max_tokens=3))
        for count in 1, 2, 3:
            parts = client.stream("llm.generate", {"prompt": "Tell a long story."})
            assert [next(parts).result for _ in range(count)] == wanted[:count]
            parts.close()
    plain.fails("bad_argument", "leaves 0", "llm.generate", {"prompt": "word " * 3000})
    plain.fails("bad_argument", "all three", "llm.generate", {"prompt": "Hi"}, select="tp=0:2")
    printed = run_client("llm", FRANCE, llm.endpoint)
    print(f"\n{printed}")
    assert "Paris" in printed
    assert [worker["pid"] for worker in plain.workers()] == pids
    assert "Traceback" not in llm.log()
