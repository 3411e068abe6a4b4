"""Training steps through `torch.compile` against eager PyTorch, and GPT-2's generation against Transformers'.

python -m benchmarks.steps
"""

import numpy as np
import torch
from torch import nn

import tecomp
from benchmarks.measure import check_close
from benchmarks.report import machine, table
from benchmarks.turns import Contestant, take_turns
from examples import gpt2

PROMPT, NEW_TOKENS = [464, 1266, 835, 284, 787, 257, 1430, 5443, 318], 40


def _cnn():
    widths = [(3, 32), (32, 64), (64, 128)]
    blocks = [[nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.GELU(), nn.AvgPool2d(2)] for a, b in widths]
    net = nn.Sequential(*[layer for block in blocks for layer in block], nn.Flatten(), nn.Linear(2048, 10))
    return net, torch.randn(32, 3, 32, 32)


def _transformer():
    layers = [nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True) for _ in range(2)]
    return nn.Sequential(nn.Embedding(1000, 128), *layers, nn.Flatten(), nn.Linear(8192, 10)), torch.randint(
        1000, (16, 64)
    )


def training(name, ours):
    torch.manual_seed(0)
    net, x = {"cnn": _cnn, "transformer": _transformer}[name]()
    labels = torch.randint(10, (len(x),))

    def loss(x):
        return nn.functional.cross_entropy(net(x), labels)

    def gradients(function):
        return torch.autograd.grad(function(x), list(net.parameters()))

    function = torch.compile(loss, backend=tecomp.torch_backend(strict=True)) if ours else loss
    got, expected = [torch.cat([each.ravel() for each in gradients(f)]) for f in (function, loss)]
    check_close(got, expected.numpy())
    return lambda: gradients(function), {"steps": 1}


def generation(name, ours):
    if ours:
        config, weights, _ = gpt2.load()
        generate = gpt2.compiled(config, weights)
        ids, logits = zip(*generate(PROMPT, NEW_TOKENS), strict=True)
        check_close(
            np.stack(logits), gpt2.logits_with_numpy(np.array([*PROMPT, *ids[:-1]]), config, weights)[-len(ids) :]
        )
        return lambda: list(generate(PROMPT, NEW_TOKENS)), {"steps": NEW_TOKENS}
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(gpt2.MODEL)
    options = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "do_sample": False, "pad_token_id": 0}
    return lambda: model.generate(torch.tensor([PROMPT]), **options), {"steps": NEW_TOKENS}


def main():
    rows = []
    for prepare, name in ((training, "cnn"), (training, "transformer"), (generation, "distilgpt2")):
        with Contestant(prepare) as mine, Contestant(prepare) as peer:
            found = take_turns({"tecomp": (mine, name, True), "torch": (peer, name, False)}, 4, 2)
        ours, theirs = [1e3 * found[who]["run"] / found[who]["steps"] for who in ("tecomp", "torch")]
        rows.append([f"{prepare.__name__}, {name}", ours, theirs, theirs / ours])
    print(machine(), table(["Step or token (ms)", "tecomp", "PyTorch", "Speed-up"], rows), sep="\n\n")


if __name__ == "__main__":
    from benchmarks import steps  # a child process finds its function by the name of its module

    steps.main()
