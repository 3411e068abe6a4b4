"""DistilGPT-2 in `ops`, checked and timed against the same model in plain NumPy.

    pip install ".[gpt2]"
    python examples/gpt2.py

The first run downloads 350 MB of weights from Hugging Face.
"""

import importlib
import json
import time
from pathlib import Path

import numpy as np

import tecomp
from tecomp import ops

MODEL = "distilbert/distilgpt2"
LENGTHS = (16, 5, 64, 200, 512)
TOLERANCE = 1e-3


def load():
    """The model's settings, and its weights by name."""
    download = importlib.import_module("huggingface_hub").hf_hub_download
    config = json.loads(Path(download(MODEL, "config.json")).read_text())
    stored = importlib.import_module("safetensors.numpy").load_file(download(MODEL, "model.safetensors"))
    return config, {name.removeprefix("transformer."): array for name, array in stored.items()}


def logits_with_ops(ids, config, weights):
    """The weights are hidden inputs, so their sizes are constants and only the number of tokens varies."""
    tokens, width, heads = ids.shape[0], config["n_embd"], config["n_head"]

    def dense(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x, name):
        return ops.nn.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"], config["layer_norm_epsilon"])

    x = ops.take(weights["wte.weight"], ids, axis=0) + ops.asarray(weights["wpe.weight"])[:tokens]
    for layer in (f"h.{number}" for number in range(config["n_layer"])):
        qkv = dense(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn").reshape(tokens, 3, heads, -1)
        q, k, v = (qkv[:, part].swapaxes(0, 1) for part in range(3))
        mixed = ops.nn.attention(q, k, v, causal=True).swapaxes(0, 1).reshape(tokens, width)
        x = x + dense(mixed, f"{layer}.attn.c_proj")
        hidden = ops.nn.gelu(dense(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc"), approximate="tanh")
        x = x + dense(hidden, f"{layer}.mlp.c_proj")
    return ops.matmul(norm(x, "ln_f"), weights["wte.weight"], transpose_b=True)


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


def milliseconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return 1000 * (time.perf_counter() - start)


def compare(config, weights, lengths):
    """Print a row for each length, and exit with an error if the logits differ or the model is traced again."""
    traces = []

    @tecomp.jit
    def forward(ids):
        traces.append(ids)
        return logits_with_ops(ids, config, weights)

    print("tokens  largest difference  first call ms  tecomp ms  NumPy ms  traces")
    for length in lengths:
        ids = np.random.default_rng(length).integers(config["vocab_size"], size=length)
        first = milliseconds(forward, ids)
        ours = min(milliseconds(forward, ids) for _ in range(3))
        theirs = min(milliseconds(logits_with_numpy, ids, config, weights) for _ in range(3))
        difference = np.abs(forward(ids) - logits_with_numpy(ids, config, weights)).max()
        print(f"{length:6}  {difference:18.1e}  {first:13.0f}  {ours:9.1f}  {theirs:8.1f}  {len(traces):6}")
        if not difference <= TOLERANCE or len(traces) != 1:
            raise SystemExit(f"expected one trace, and logits within {TOLERANCE}")


if __name__ == "__main__":
    compare(*load(), LENGTHS)
