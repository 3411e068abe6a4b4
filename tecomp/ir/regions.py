"""Makes loops, branches and bindings. A body is a function: the stages made while it runs become a region."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tecomp.errors import DefinitionError, Location
from tecomp.ir.control import Bind, Branch, Control, Loop, Region, variables_needed
from tecomp.ir.expr import Expr, Read, Var, next_serial
from tecomp.ir.graph import Compute, OpCall, Operation, Placeholder, Rewriting, Scan, Tensor, operations
from tecomp.ir.printer import format_shape
from tecomp.ir.traverse import rewrite_all

Body = Callable[..., Sequence[Tensor]]


def loop_of(
    index: Var,
    span: tuple[Expr, Expr, int],
    body: Body,
    inits: Sequence[Tensor],
    location: Location | None,
    flag: int | None = None,
) -> list[Tensor]:
    """`for index in range(*span): inits = body(*inits)`. What the body leaves as it is, is not carried."""
    age, states = next_serial(), list(map(stand_in, inits))
    results = with_sizes_bound(body(*states), age)
    _check_alike(states, results, "a loop carries {}, but its body gives {}")
    changed = [k for k, state in enumerate(states) if results[k] is not state]
    if not changed:
        return list(inits)
    changed += [] if flag is None or flag in changed else [flag]
    results = [results[k] for k in changed]
    inputs = list(dict.fromkeys([*[states[k] for k in changed], *_made_since(age, results)[1]]))
    init_of = dict(zip(states, inits, strict=True))
    arguments, flag = [init_of.get(x, x) for x in inputs], None if flag is None else changed.index(flag)
    op = Loop("loop", arguments, region_of(inputs, results), index, *span, flag, location)
    return _in_place_of(inits, changed, op)


def branch_of(
    condition: Expr,
    flag: Tensor | None,
    then: Body,
    otherwise: Body,
    location: Location | None,
    since: int | None = None,
) -> list[Tensor]:
    age = since or next_serial()
    firsts, seconds = [with_sizes_bound(arm(), age) for arm in (then, otherwise)]
    _check_alike(firsts, seconds, "one arm of a branch gives {}, but the other gives {}")
    differing = [k for k, first in enumerate(firsts) if first is not seconds[k] or _is_made_since(first, age)]
    if not differing:
        return firsts
    arms = [[results[k] for k in differing] for results in (firsts, seconds)]
    inputs = list(dict.fromkeys([*filter(None, [flag]), *_made_since(age, [*arms[0], *arms[1]])[1]]))
    regions, shapes = [region_of(inputs, results) for results in arms], [result.shape for result in arms[0]]
    op = Branch("branch", inputs, regions, shapes, condition, 0 if flag else None, location)
    return _in_place_of(firsts, differing, op)


def bind_of(variable: Var, source: Tensor, results: Sequence[Tensor], age: int) -> list[Tensor]:
    """The same tensors, with the stages made since `age` in a region where `variable` has the value of `source`."""
    positions = [k for k, result in enumerate(results) if _is_made_since(result, age)]
    inside = [results[k] for k in positions]
    if not inside:
        return list(results)
    for result in [result for result in inside if any(variable in size.free for size in result.shape)]:
        raise DefinitionError(
            f"data decides the shape of {result.op.label}, {format_shape(result.shape)}, "
            "so it cannot leave a loop, a branch or a kernel; write it into an array of a fixed size"
        )
    inputs = list(dict.fromkeys([source, *_made_since(age, inside)[1]]))
    op = Bind("bind", inputs, region_of(inputs, inside), [x.shape for x in inside], variable, source.op.location)
    return _in_place_of(results, positions, op)


def measured(name: str, value: Expr, nonnegative: bool, location: Location | None) -> Var:
    """A variable for an int64 that may depend on data. `with_sizes_bound` gives it that value."""
    return Var(name, nonnegative=nonnegative, source=Compute(name, (), (), [value], location).outputs[0])


def with_sizes_bound(results: Sequence[Tensor], age: int) -> list[Tensor]:
    """Each `measured` variable that is younger than `age` gets a region, which holds all that was made after it."""
    while True:
        ops = _made_since(age, results)[0]
        used = variables_needed([*ops, *[cell for op in ops if isinstance(op, Scan) for cell in op.cell]])
        var = max([var for var in used if var.source and var.serial > age], key=lambda var: var.serial, default=None)
        if var is None or var.source is None:
            return list(results)
        results = bind_of(var, var.source, results, var.serial)


def _in_place_of(tensors: Sequence[Tensor], positions: Sequence[int], op: Control) -> list[Tensor]:
    """The operation's outputs go to these positions, and take the names there."""
    result = list(tensors)
    for position, output in zip(positions, op.outputs, strict=True):
        output.name, result[position] = tensors[position].name, output
    return result


def _check_alike(firsts: Sequence[Tensor], seconds: Sequence[Tensor], message: str) -> None:
    if len(firsts) != len(seconds):
        raise DefinitionError(message.format(f"{len(firsts)} tensors", len(seconds)))
    for pair in zip(firsts, seconds, strict=True):
        if len({(tensor.dtype, len(tensor.shape)) for tensor in pair}) > 1:
            raise DefinitionError(message.format(*[f"{x.dtype} of shape {format_shape(x.shape)}" for x in pair]))


def _sources(op: Operation) -> tuple[Tensor, ...]:
    """A registered op keeps its arguments, for its gradient."""
    return (*op.arguments, *op.inputs) if isinstance(op, OpCall) else op.inputs


def _is_made_since(tensor: Tensor, age: int) -> bool:
    """An input counts as older than everything."""
    return tensor.op.serial > age and not isinstance(tensor.op, Placeholder)


def _made_since(age: int, results: Sequence[Tensor]) -> tuple[list[Operation], list[Tensor]]:
    """The operations younger than `age` that `results` need, and the older tensors at which they stop."""

    def is_young(tensor: Tensor) -> bool:
        return _is_made_since(tensor, age)

    ops = operations(filter(is_young, results), lambda op: filter(is_young, _sources(op)))
    reached = [*[tensor for op in ops for tensor in _sources(op)], *results]
    return ops, [tensor for tensor in dict.fromkeys(reached) if not is_young(tensor)]


def stand_in(tensor: Tensor) -> Tensor:
    return Placeholder(tensor.name, tensor.shape, tensor.dtype, tensor.op.location).outputs[0]


def copied(op: Operation, copies: Mapping[Tensor, Tensor]) -> Operation:
    """The same operation, with its requirements, on the copies of those of its operands that have any."""

    def tensors(originals: Sequence[Tensor]) -> list[Tensor]:
        return [copies.get(tensor, tensor) for tensor in originals]

    def node(old: Expr, new: Expr) -> Expr:
        return Read(copies.get(new.tensor, new.tensor), new.args) if isinstance(new, Read) else new

    new: Operation
    if isinstance(op, OpCall):
        new = OpCall(op.name, tensors(op.arguments), tensors(op.results), op.definition, op.attrs, op.location)
    else:
        formulas = rewrite_all(op.expressions(), node, enter=lambda each: not each.pure)
        new = op.rebuilt(Rewriting(formulas, lambda shape: shape, tensors))
    new.requires = op.requires
    for output, original in zip(new.outputs, op.outputs, strict=True):
        output.name = original.name
    return new


def transplanted(results: Sequence[Tensor], replacements: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """Copies of `results` and of all that they need, which read each replacement in place of its key."""
    copies = dict(replacements)

    def missing(op: Operation) -> list[Tensor]:
        return [x for x in (op.operands() if isinstance(op, Scan) else _sources(op)) if x not in copies]

    for op in operations([result for result in results if result not in copies], missing):
        for old, new in zip(op.outputs, copied(op, copies).outputs, strict=True):
            copies.setdefault(old, new)
    return [copies[result] for result in results]


def map_controls(roots: Sequence[Tensor], change: Callable[[Control], Sequence[Tensor]]) -> list[Tensor]:
    """The graph with what `change` gives in place of the outputs of each loop, branch and binding outside regions."""
    copies: dict[Tensor, Tensor] = {}
    for op in operations(roots, lambda op: op.operands()):
        new = op if copies.keys().isdisjoint(op.operands()) else copied(op, copies)
        outputs = change(new) if isinstance(new, Control) else new.outputs
        copies.update({old: output for old, output in zip(op.outputs, outputs, strict=True) if output is not old})
    return [copies.get(root, root) for root in roots]


def map_regions(op: Control, change: Callable[[Sequence[Tensor]], Sequence[Tensor]]) -> Control:
    """The operation with `change` applied to the results of each of its regions."""
    new = copied(op, {})
    assert isinstance(new, Control)
    new.regions = tuple([Region(region.parameters, tuple(change(region.results))) for region in op.regions])
    return new


def region_of(inputs: Sequence[Tensor], results: Sequence[Tensor]) -> Region:
    """A copy of the graph between `inputs` and `results`."""
    parameters = tuple(map(stand_in, inputs))
    return Region(parameters, tuple(transplanted(results, dict(zip(inputs, parameters, strict=True)))))
