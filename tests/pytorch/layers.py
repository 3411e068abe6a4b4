"""The common layers of `torch.nn`, forward and backward: `python -m tests.pytorch.layers [PATTERN]` checks them all."""

import copy
import re
import sys

import torch
from torch import nn
from torch.nn import functional

import tecomp


def floats(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def labels(count, *shape):
    return torch.randint(count, shape, generator=torch.Generator().manual_seed(count))


class Function(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def each(*modules):
    """All on the same inputs, in one graph."""
    return Function(lambda *args: [part(*args[len(modules) :]) for part in args[: len(modules)]], *modules)


def step(net, inputs):
    """The results, the gradients of a weighted sum of them, and the buffers afterwards."""
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    results = [x for x in torch.utils._pytree.tree_leaves(net(*inputs)) if x is not None]
    losses = [(x * floats(*x.shape)).sum() for x in results if x.requires_grad]
    sources = [x for x in (*inputs, *net.parameters()) if x.requires_grad]
    gradients = torch.autograd.grad(sum(losses), sources, allow_unused=True) if losses else ()
    return results, gradients, list(net.buffers())


def agrees(net, *calls, dynamic=False, **options):
    """Compile once, and compare each call with PyTorch's."""
    torch.compiler.reset()
    backend = tecomp.torch_backend(**{"strict": True, **options})
    compiled = torch.compile(copy.deepcopy(net), backend=backend, dynamic=dynamic, fullgraph=True)
    for inputs in calls:
        got, expected = step(compiled, inputs), step(net, inputs)
        torch.testing.assert_close(got, expected, rtol=2e-4, atol=1e-4)


def images(rank):
    return lambda n: [floats(n, 4, *[n + 4, 9, 8][:rank])]


def rows(n):
    return [floats(n, 6)]


def sequences(n):
    return [floats(n, n + 2, 8)]


def windows(rank):
    def named(name, *args, **options):
        return getattr(nn, name.format(f"{rank}d"))(*args, **options)

    return {
        "conv": each(named("Conv{}", 4, 5, 3, padding=1), named("Conv{}", 4, 6, 2, stride=2, dilation=2, groups=2)),
        "depthwise conv": named("Conv{}", 4, 8, 3, groups=4, padding=1, padding_mode="reflect", bias=False),
        "transposed conv": named("ConvTranspose{}", 4, 6, 3, stride=2, padding=1, output_padding=1, groups=2),
        "max pool": each(named("MaxPool{}", 2), named("MaxPool{}", 3, 2, 1, ceil_mode=True, return_indices=True)),
        "average pool": each(
            named("AvgPool{}", 2),
            named("AvgPool{}", 3, 2, 1, ceil_mode=True),
            named("AvgPool{}", 3, 2, 1, count_include_pad=False),
        ),
        "adaptive pool": each(*[named(f"Adaptive{kind}Pool{{}}", size) for kind in ("Avg", "Max") for size in (1, 5)]),
        "batch norm": each(named("BatchNorm{}", 4), named("BatchNorm{}", 4).eval()),
        "other norms": each(named("InstanceNorm{}", 4, affine=True), nn.GroupNorm(2, 4)),
        "padding": each(named("ZeroPad{}", 1), named("ReplicationPad{}", 2), named("CircularPad{}", 1)),
        "upsampling": each(
            nn.Upsample(scale_factor=2), nn.Upsample(5, mode=["linear", "bilinear", "trilinear"][rank - 1])
        ),
    }


ACTIVATIONS = """ReLU ReLU6 LeakyReLU PReLU ELU SELU CELU GELU SiLU Mish Sigmoid LogSigmoid Tanh Softplus Softsign
    Hardtanh Hardswish Hardsigmoid Hardshrink Softshrink Tanhshrink GLU"""
LOSSES = "MSELoss L1Loss SmoothL1Loss HuberLoss BCEWithLogitsLoss PoissonNLLLoss CosineSimilarity"


def attend(x):
    q, k = x.unflatten(2, (4, 2)).transpose(1, 2), x.unflatten(2, (2, 2, 2))[..., 0].transpose(1, 2)
    mask = x[:, None, :, :1] > x[:, None, None, :, 1]
    return [
        functional.scaled_dot_product_attention(q, q.cos(), q, is_causal=True),
        functional.scaled_dot_product_attention(q, q, q.sin(), attn_mask=mask, scale=0.3),
        functional.scaled_dot_product_attention(q, k.contiguous(), k.sin().contiguous(), enable_gqa=True),
    ]


# For each, a module and a function from a size to its inputs.
LAYERS = {
    **{f"{name} {rank}d": (net, images(rank)) for rank in (1, 2, 3) for name, net in windows(rank).items()},
    "activations": (each(*[getattr(nn, name)() for name in ACTIVATIONS.split()], nn.GELU("tanh")), rows),
    "linear": (each(nn.Linear(6, 3), nn.Linear(6, 1, bias=False)), rows),
    "row norms": (each(nn.LayerNorm(8), nn.RMSNorm(8), nn.Softmax(1), nn.LogSoftmax(-1)), sequences),
    "losses": (each(*[getattr(nn, name)() for name in LOSSES.split()]), lambda n: [floats(n, 6), floats(6, n).T.cos()]),
    "losses of probabilities": (
        each(nn.BCELoss(), nn.KLDivLoss(reduction="sum"), nn.CrossEntropyLoss()),
        lambda n: [floats(n, 6).sigmoid(), floats(n, 6).softmax(1)],
    ),
    "losses of labels": (
        each(nn.CrossEntropyLoss(floats(6).abs(), ignore_index=2), nn.CrossEntropyLoss(label_smoothing=0.1)),
        lambda n: [floats(n, 6), labels(6, n)],
    ),
    "loss of images": (nn.CrossEntropyLoss(), lambda n: [floats(n, 6, 3, 4), labels(6, n, 3, 4)]),
    "embedding": (nn.Embedding(7, 5, padding_idx=3), lambda n: [labels(7, n, 9)]),
    "attention": (Function(attend), sequences),
    "multi-head attention": (
        Function(lambda part, x: part(x, x.sin(), x), nn.MultiheadAttention(8, 2, batch_first=True)),
        sequences,
    ),
    "transformer": (nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True), sequences),
    "recurrent cells": (each(nn.LSTMCell(6, 4), nn.GRUCell(6, 4), nn.RNNCell(6, 4)), rows),
    "rearranging": (each(nn.PixelShuffle(2), nn.Unfold(2), nn.Flatten(), nn.LocalResponseNorm(2)), images(2)),
}  # fmt: skip


def check(name, dynamic):
    net, inputs = LAYERS[name]
    agrees(net, *map(inputs, (3, 5) if dynamic else (3,)), dynamic=dynamic)


def main(pattern=""):
    failed = False
    for name in [name for name in LAYERS if re.search(pattern, name)]:
        try:
            check(name, dynamic=True)
        except Exception as error:
            failed = True
            print(f"{name}: {error!r}", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
