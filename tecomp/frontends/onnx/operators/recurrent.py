"""RNN, GRU and LSTM: a cell for each, in one scan for each direction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from tecomp import ops
from tecomp.errors import DefinitionError
from tecomp.frontends.onnx.node import Node
from tecomp.frontends.onnx.operators.reductions import widened
from tecomp.frontends.onnx.recurrence import recurrence, row
from tecomp.frontends.onnx.table import operator
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import stage
from tecomp.ops.sizes import Needs, Size

Activation = Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Activation] = {"sigmoid": ops.sigmoid, "tanh": ops.tanh, "relu": ops.nn.relu}


class _Cell(NamedTuple):
    """One direction's parameters, with an entry for each gate. Its methods take the gates' inputs and the states."""

    weights: list[Tensor]
    biases: list[Tensor]
    peepholes: list[Tensor]
    activations: list[Activation]
    clip: float | None
    variant: bool  # a GRU's linear_before_reset, an LSTM's input_forget

    def recurrent(self, gate: int, h: Tensor) -> Any:
        return ops.matmul(h, self.weights[gate], transpose_b=True) + self.biases[gate]

    def activated(self, which: int, x: Tensor) -> Any:
        return self.activations[which](x if self.clip is None else ops.clip(x, -self.clip, self.clip))

    def rnn(self, x: list[Tensor], h: Tensor) -> list[Tensor]:
        return [self.activated(0, x[0] + self.recurrent(0, h))]

    def gru(self, x: list[Tensor], h: Tensor) -> list[Tensor]:
        update, reset = [self.activated(0, x[gate] + self.recurrent(gate, h)) for gate in (0, 1)]
        memory = reset * self.recurrent(2, h) if self.variant else self.recurrent(2, reset * h)
        return [(1 - update) * self.activated(1, x[2] + memory) + update * h]

    def lstm(self, x: list[Tensor], h: Tensor, c: Tensor) -> list[Tensor]:
        def gate(number: int, cell: Tensor) -> Any:
            total = x[number] + self.recurrent(number, h)
            return self.activated(0, total + self.peepholes[number] * cell if self.peepholes else total)

        admit = gate(0, c)
        c = (1 - admit if self.variant else gate(2, c)) * c + admit * self.activated(1, x[3] + self.recurrent(3, h))
        return [gate(1, c) * self.activations[2](c), c]


# The cell, the number of gates, the number of states, and the default activations.
_KINDS: dict[str, tuple[Callable[..., list[Tensor]], int, int, list[str]]] = {
    "RNN": (_Cell.rnn, 1, 1, ["Tanh"]),
    "GRU": (_Cell.gru, 3, 1, ["Sigmoid", "Tanh"]),
    "LSTM": (_Cell.lstm, 4, 2, ["Sigmoid", "Tanh", "Tanh"]),
}


def _shaped(node: Node, x: Tensor | None, shape: Sequence[Size], dtype: str) -> Tensor:
    """An input that must have `shape`, or zeros for one left out."""
    if x is None:
        return ops.zeros(shape, dtype)
    needs = Needs(node.name)
    needs.equal_shapes(x.shape, shape, f"{x.name} has the wrong shape")
    return ops.astype(stage(x.name, shape, x, needs), dtype)


def _gates(x: Tensor, direction: int, count: int, hidden: Size) -> list[Tensor]:
    def gate(number: int) -> Tensor:
        return stage(x.name, (hidden, *x.shape[2:]), lambda j, *k: x(direction, number * hidden + j, *k))

    return [*map(gate, range(count))]


def _sweep(
    node: Node, cell: _Cell, inputs: list[Tensor], initial: list[Tensor], lengths: Tensor | None, backward: bool
) -> list[Tensor]:
    """Each step's output, then the last states. Past a sequence's length, its states stay and its output is 0."""
    steps = inputs[0].shape[0]

    def step(number: Tensor, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        time = ops.subtract(steps - 1, number) if backward else number
        rows = [row(ops.flip(x, 0) if backward else x, number) for x in inputs]
        following = _KINDS[node.name][0](cell, rows, *states)
        if lengths is None:
            return following, following[:1]
        active = ops.expand_dims(time < lengths, 1)
        return [ops.where(active, *pair) for pair in zip(following, states, strict=True)], [
            ops.where(active, following[0], 0)
        ]

    last, (outputs,) = recurrence(node.name, steps, initial, step, node.holds)
    if lengths is not None:  # ONNX does not say what an empty sequence gives; this is ONNX Runtime's choice
        last = [ops.where(ops.expand_dims(lengths > 0, 1), state, 0) for state in last]
    return [ops.flip(outputs, 0) if backward else outputs, *last]


@operator("RNN GRU LSTM")
def recurrent(
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    first_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    _, gates, states, defaults = _KINDS[node.name]
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    ways, names = len(backwards), [name.lower() for name in activations or defaults * len(backwards)]
    if unknown := set(names) - set(_ACTIVATIONS):
        raise DefinitionError(f"the activations {', '.join(sorted(unknown))} are not supported")
    node.check(
        x.ndim == r.ndim == 3 and len(names) >= ways * len(defaults), "a rank or a count of activations is wrong"
    )

    def time_first(tensor: Tensor) -> Tensor:
        return ops.swapaxes(tensor, 0, 1) if layout else tensor

    x, hidden = widened(time_first(x)), hidden_size or r.shape[2]
    batch, dtype = x.shape[1], x.dtype
    w, r = [_shaped(node, m, (ways, gates * hidden, width), dtype) for m, width in ((w, x.shape[2]), (r, hidden))]
    bias = _shaped(node, bias, (ways, 2 * gates * hidden), dtype)
    firsts = [
        _shaped(node, s if s is None else time_first(s), (ways, batch, hidden), dtype) for s in (first_h, first_c)
    ]
    lengths = lengths if lengths is None else _shaped(node, lengths, (batch,), "int64")
    sweeps = []
    for way, backward in enumerate(backwards):
        offsets = _gates(bias, way, 2 * gates, hidden)
        pairs = zip(_gates(w, way, gates, hidden), offsets[:gates], strict=True)
        inputs = [ops.matmul(x, weights, transpose_b=True) + offset for weights, offset in pairs]
        cell = _Cell(
            _gates(r, way, gates, hidden),
            offsets[gates:],
            [] if peepholes is None else _gates(_shaped(node, peepholes, (ways, 3 * hidden), dtype), way, 3, hidden),
            [_ACTIVATIONS[name] for name in names[way * len(defaults) :]],
            clip,
            bool(input_forget or linear_before_reset),
        )
        sweeps.append(_sweep(node, cell, inputs, [first[way] for first in firsts[:states]], lengths, backward))
    outputs, *lasts = zip(*sweeps, strict=True)
    y = ops.stack(outputs, 1)
    return [ops.transpose(y, (2, 0, 1, 3)) if layout else y, *[time_first(ops.stack(last)) for last in lasts]]
