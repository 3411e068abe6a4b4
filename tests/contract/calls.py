"""Asks a contract about a call, with no kernel: in Python, and by interpreting the statements that it compiles."""

import math

from tecomp.arith.evaluate import evaluate
from tecomp.contract import Refusal, derive_contract
from tecomp.errors import deep_stack
from tecomp.ir.loops import Fail, For, If, Let


def node(thing):
    return getattr(thing, "node", thing)


def contract_of(*args):
    return derive_contract([node(arg) for arg in args], "f")


def _run(block, values):
    for stmt in block:
        status = 0
        match stmt:
            case Let():
                values[stmt.var] = evaluate(stmt.value, values)
            case If():
                status = _run(stmt.then if evaluate(stmt.condition, values) else stmt.otherwise, values)
            case Fail():
                status = stmt.site
            case For():
                start = evaluate(stmt.start, values)
                steps = range(start, start + evaluate(stmt.extent, values))
                status = next(filter(None, (_run(stmt.body, {**values, stmt.var: step}) for step in steps)), 0)
        if status:
            return status
    return 0


class Call:
    """`shapes` are those of the tensors in order, with or without the outputs. Scalars go by name."""

    def __init__(self, contract, *shapes, **scalars):
        tensors = [arg for arg in contract.args if arg not in contract.scalars]
        self.contract, self.with_outputs = contract, len(shapes) == len(tensors)
        self.shapes = dict(zip(tensors if self.with_outputs else contract.inputs, shapes, strict=True))
        self.scalars = {contract.keywords[name]: value for name, value in scalars.items()}

    def status(self, search=False):
        """0 if the compiled checks accept the call."""
        binding = self.contract.binding(self.with_outputs, self.scalars)
        self.values = dict(self.scalars)
        for tensor, sizes in binding.sizes.items():
            self.values.update(zip(sizes, self.shapes[tensor], strict=True))
        with deep_stack:
            return _run(binding.statements(math.inf if search else 0), self.values)


def bind(contract, *shapes, **scalars):
    """Each variable's value, by name. The compiled checks must agree, or leave the call undecided."""
    call = Call(contract, *shapes, **scalars)
    try:
        values = contract.bind(call.shapes, call.scalars)
    except Exception as error:
        if all(len(shape) == len(tensor.shape) for tensor, shape in call.shapes.items()):
            status = call.status()
            assert status == Refusal.UNDECIDED or type(Refusal(status).error("")) is type(error)
        raise
    assert call.status() in (0, Refusal.UNDECIDED)
    assert {var: call.values[var] for var in contract.variables} == values
    return {var.name: value for var, value in values.items()}
