"""DistilGPT-2 continues a text, with a cache of keys and values that is written in place. Plain NumPy checks it.

    pip install ".[gpt2]"
    python examples/gpt2.py "Once upon a time"

The first run downloads 350 MB of weights from Hugging Face.
"""

import importlib
import json
import sys
import time
from pathlib import Path

import numpy as np

import tecomp
from tecomp import ops

MODEL = "distilbert/distilgpt2"
NEW_TOKENS = 40
TOLERANCE = 1e-3


def load():
    """The model's settings, its weights by name, and its tokenizer."""
    download = importlib.import_module("huggingface_hub").hf_hub_download
    config = json.loads(Path(download(MODEL, "config.json")).read_text())
    stored = importlib.import_module("safetensors.numpy").load_file(download(MODEL, "model.safetensors"))
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(download(MODEL, "tokenizer.json"))
    return config, {name.removeprefix("transformer."): array for name, array in stored.items()}, tokenizer


def logits_with_ops(ids, start, cache, config, weights):
    """For each of `ids`, which follow `start` earlier tokens. Their keys and values are written into `cache`."""
    tokens, width, heads = ids.shape[0], config["n_embd"], config["n_head"]
    end = start + tokens
    positions = start + np.arange(tokens)
    visible = np.arange(end)[None, :] <= positions[:, None]

    def dense(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x, name):
        return ops.nn.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"], config["layer_norm_epsilon"])

    x = ops.take(weights["wte.weight"], ids, axis=0) + ops.take(weights["wpe.weight"], positions, axis=0)
    for number, (keys, values) in enumerate(cache):
        layer = f"h.{number}"
        qkv = dense(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn").reshape(tokens, 3, heads, width // heads)
        q, keys[:, start:end], values[:, start:end] = (qkv[:, part].swapaxes(0, 1) for part in range(3))
        mixed = ops.nn.attention(q, keys[:, :end], values[:, :end], mask=visible)
        x = x + dense(mixed.swapaxes(0, 1).reshape(tokens, width), f"{layer}.attn.c_proj")
        hidden = ops.nn.gelu(dense(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc"), approximate="tanh")
        x = x + dense(hidden, f"{layer}.mlp.c_proj")
    return norm(x, "ln_f") @ weights["wte.weight"].T


def logits_with_numpy(ids, config, weights):
    tokens, width, heads = len(ids), config["n_embd"], config["n_head"]

    def dense(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + config["layer_norm_epsilon"])
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["wte.weight"][ids] + weights["wpe.weight"][:tokens]
    for layer in (f"h.{number}" for number in range(config["n_layer"])):
        qkv = dense(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn").reshape(tokens, 3, heads, -1)
        q, k, v = qkv.transpose(1, 2, 0, 3)
        scores = np.where(np.tri(tokens, dtype=bool), q @ k.mT * (width // heads) ** -0.5, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = (shares @ v / shares.sum(-1, keepdims=True)).swapaxes(0, 1).reshape(tokens, width)
        x = x + dense(mixed, f"{layer}.attn.c_proj")
        h = dense(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        hidden = 0.5 * h * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h * h * h)))
        x = x + dense(hidden, f"{layer}.mlp.c_proj")
    return norm(x, "ln_f") @ weights["wte.weight"].T


def compiled(config, weights):
    """A function from a prompt's ids and a count to the likeliest ids that follow, each with its logits."""
    constants = {name: tecomp.constant(array) for name, array in weights.items()}
    shape = (config["n_head"], len(weights["wpe.weight"]), config["n_embd"] // config["n_head"])
    cache = [(np.zeros(shape, "float32"), np.zeros(shape, "float32")) for _ in range(config["n_layer"])]

    @tecomp.jit(strict=True)
    def next_logits(ids, start):
        return logits_with_ops(ids, start, cache, config, constants)[-1]

    def generate(prompt, count):
        ids, start = np.array(prompt), 0
        for _ in range(count):
            logits = next_logits(ids, start)
            ids, start = logits.argmax(keepdims=True), start + len(ids)
            yield int(ids[0]), logits

    return generate


def continued(config, weights, prompt, count):
    """The new ids. Exits with an error if the logits differ from NumPy's."""
    generate = compiled(config, weights)
    for label in ("first run, with compilation", "second run"):
        began = time.perf_counter()
        ids, logits = zip(*generate(prompt, count), strict=True)
        print(f"{label}: {1000 * (time.perf_counter() - began) / count:.1f} ms a token")
    expected = logits_with_numpy(np.array([*prompt, *ids[:-1]]), config, weights)[-count:]
    difference = np.abs(np.stack(logits) - expected).max()
    print(f"largest difference from NumPy's logits: {difference:.1e}")
    if not difference <= TOLERANCE:
        raise SystemExit(f"expected logits within {TOLERANCE}")
    return list(ids)


def main(text="The best way to make a program faster is"):
    config, weights, tokenizer = load()
    prompt = tokenizer.encode(text).ids
    if not 0 < len(prompt) <= config["n_positions"] - NEW_TOKENS:
        raise SystemExit(f"the prompt must have 1 to {config['n_positions'] - NEW_TOKENS} tokens")
    print(text + tokenizer.decode(continued(config, weights, prompt, NEW_TOKENS)))


if __name__ == "__main__":
    main(*sys.argv[1:2])
