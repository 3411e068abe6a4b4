"""Pretrained models from ONNX files and through `torch.compile`, against ONNX Runtime and eager PyTorch.

python -m benchmarks.models FOLDER [--only NAME,...] [--routes onnx,torch]
"""

import argparse
import contextlib
import functools
import importlib
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import one_from_child, resident_bytes, timed
from benchmarks.report import figure, machine, table
from benchmarks.turns import Contestant, take_turns

# A model's place on Hugging Face, its class in Transformers, its input, and the shapes of that.
MODELS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", "input_ids", "2x64 1x16 1x128 16x64"),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM", "input_ids", "2x32 1x4 1x256"),
    "resnet-50": ("microsoft/resnet-50", "AutoModelForImageClassification", "pixel_values", "4x3x224x224 1x3x224x224"),
    "vit": (
        "google/vit-base-patch16-224",
        "AutoModelForImageClassification",
        "pixel_values",
        "2x3x224x224 1x3x224x224",
    ),
    "wav2vec2": ("facebook/wav2vec2-base-960h", "AutoModelForCTC", "input_values", "2x16000 1x48000"),
    "dinov2": ("facebook/dinov2-small", "AutoModel", "pixel_values", "2x3x224x224 1x3x224x224"),
}
PEERS = {"onnx": "onnxruntime", "torch": "eager"}
TOLERANCE = 1e-4  # of the norm of PyTorch's result


def _shapes(name):
    return MODELS[name][3].split()


def _feed(name, shape):
    """The last rows of a batch of tokens end in padding."""
    key, sizes, rng = MODELS[name][2], tuple(map(int, shape.split("x"))), np.random.default_rng(0)
    if key != "input_ids":
        return {key: rng.standard_normal(sizes, "float32")}
    lengths = np.linspace(sizes[1], 0.75 * sizes[1], sizes[0])[:, None]
    return {key: rng.integers(1000, 20000, sizes), "attention_mask": (np.arange(sizes[1]) < lengths).astype("int64")}


def _module(name):
    """It takes a feed's arrays in order, and gives the model's first output."""
    import torch
    import transformers

    place, kind, _, _ = MODELS[name]
    net = torch.nn.Module()
    net.inner = getattr(transformers, kind).from_pretrained(place)
    net.inner.config.use_cache = False
    keys = list(_feed(name, _shapes(name)[0]))
    net.forward = lambda *inputs: net.inner(**dict(zip(keys, inputs, strict=True)))[0]
    torch.set_grad_enabled(False)
    return net.eval()


def export(folder, name):
    import torch

    net, feeds = _module(name), {shape: _feed(name, shape) for shape in _shapes(name)}
    inputs = {shape: tuple(map(torch.from_numpy, feed.values())) for shape, feed in feeds.items()}
    keys, example = list(feeds[_shapes(name)[0]]), inputs[_shapes(name)[0]]
    axes = dict.fromkeys(keys, {0: "batch", 1: "length"} if example[0].ndim == 2 else {0: "batch"})
    path = Path(folder, f"{name}.onnx")
    torch.onnx.export(net, example, path, input_names=keys, dynamic_axes=axes, opset_version=18, dynamo=False)
    np.savez(path.with_suffix(".npz"), **{shape: net(*each).numpy() for shape, each in inputs.items()})
    yield True


@functools.cache
def _loaded(folder, name, contestant):
    """A function from a feed to a result, and the time to make it from a file or a module, without imports."""
    if contestant in ("onnx", "onnxruntime"):
        library = importlib.import_module("tecomp.onnx" if contestant == "onnx" else contestant)
        load = library.load if contestant == "onnx" else library.InferenceSession
        seconds, model = timed(lambda: load(f"{folder}/{name}.onnx"))
        return lambda feed: model.run(None, feed)[0], seconds
    import torch

    import tecomp

    net = _module(name)
    if contestant == "torch":
        net = torch.compile(net, backend=tecomp.torch_backend(freeze=True), dynamic=True)
    return lambda feed: net(*map(torch.from_numpy, feed.values())).numpy(), 0


def prepare(folder, name, contestant, shape):
    (run, loading), feed = _loaded(folder, name, contestant), _feed(name, shape)
    first, result = timed(lambda: run(feed))
    peak, expected = resident_bytes(peak=True), np.load(f"{folder}/{name}.npz")[shape]
    if result.shape != expected.shape or not np.linalg.norm(result - expected) <= TOLERANCE * np.linalg.norm(expected):
        raise AssertionError("its result is not PyTorch's")
    time.sleep(0.1)  # for the threads of NumPy's BLAS to fall asleep
    return lambda: run(feed), {"loading": loading, "first": first, "peak": peak}


def start(folder, name, contestant):
    figures = prepare(folder, name, contestant, _shapes(name)[0])[1]
    yield figures["loading"] + figures["first"], figures["peak"] / 1e6


def _start_row(folder, name):
    with tempfile.TemporaryDirectory() as cache:
        cached = {"TECOMP_CACHE": "1", "TECOMP_CACHE_DIR": cache}
        (cold, peak), (warm, _) = [one_from_child(start, folder, name, "onnx", env=cached) for _ in range(2)]
    theirs, their_peak = one_from_child(start, folder, name, "onnxruntime", env={})
    return [name, cold, warm, theirs, peak, their_peak]


def _race(folder, name, contestants, seconds):
    """For each shape, the figures of each contestant."""
    with contextlib.ExitStack() as stack:
        children = {who: stack.enter_context(Contestant(prepare)) for who in contestants}
        for shape in _shapes(name):
            entries = {who: (child, folder, name, who, shape) for who, child in children.items()}
            yield shape, take_turns(entries, 4, seconds)


def _options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=lambda text: str(Path(text).resolve()), help="where the ONNX files are kept")
    parser.add_argument("--only", default=",".join(MODELS), help="names of models, with commas between them")
    parser.add_argument("--routes", default="onnx,torch", help="each is raced with its peer")
    parser.add_argument("--seconds", type=float, default=1, help="for the warm calls of one contestant at one shape")
    options = parser.parse_args()
    options.names, options.routes = options.only.split(","), options.routes.split(",")
    if unknown := {*options.names} - {*MODELS} | {*options.routes} - {*PEERS}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    return options


def main():
    options = _options()
    folder, routes, peers = options.folder, options.routes, [PEERS[route] for route in options.routes]
    Path(folder).mkdir(parents=True, exist_ok=True)
    rows, firsts, gains = [], [], {route: [] for route in routes}
    for name in options.names:
        if not Path(folder, f"{name}.npz").exists():
            one_from_child(export, folder, name)
        for shape, found in _race(folder, name, [*routes, *peers], options.seconds):
            runs = {who: each["run"] * 1e3 for who, each in found.items()}
            ratios = {route: min(runs[peer] for peer in peers) / runs[route] for route in routes if route in runs}
            rows.append([f"{name} {shape}", *map(runs.get, [*routes, *peers]), *map(ratios.get, routes)])
            firsts.append([rows[-1][0], *[found[x]["first"] - found[x]["run"] if x in found else None for x in routes]])
            for route, ratio in ratios.items():
                gains[route].append(ratio)
    heads = ["Time (ms)", *routes, *peers, *[f"Speed-up, {route}" for route in routes]]
    print(machine(), table(heads, rows), table(["Compiling (s)", *routes], firsts), sep="\n\n", end="\n\n")
    for route, each in gains.items():
        print(f"{route}: geometric mean {figure(statistics.geometric_mean(each))}, least {figure(min(each))}.")
    if "onnx" in routes:
        heads = ["First result (s)", "cold", "warm", "onnxruntime", "Peak MB", "onnxruntime's"]
        print("\n" + table(heads, [_start_row(folder, name) for name in options.names]))


if __name__ == "__main__":
    from benchmarks import models  # a child process finds its function by the name of its module

    models.main()
