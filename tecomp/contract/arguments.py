"""Checks that an argument list makes sense, and finds the variables that a kernel depends on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tecomp.contract.size_checks import sizes_of
from tecomp.errors import DefinitionError
from tecomp.ir import dtypes, limits
from tecomp.ir.control import Control
from tecomp.ir.expr import Expr, Reduce, Var
from tecomp.ir.graph import Operation, Placeholder, Scan, Tensor, copy_of
from tecomp.ir.traverse import walk
from tecomp.lang.scope import free_loop_variables


def check_list(args: Sequence[Tensor | Var], name: str, has_updates: bool) -> None:
    if not isinstance(name, str):
        raise DefinitionError(f"a kernel's name must be a string, not {type(name).__name__}")
    seen: set[Tensor | Var] = set()
    for position, arg in enumerate(args):
        if not isinstance(arg, Tensor | Var):
            raise DefinitionError(f"{name}: argument {position} must be a tensor or a variable")
        if arg in seen:
            raise DefinitionError(f"{name}: {arg.name} is in the argument list twice")
        if isinstance(arg, Var) and free_loop_variables([arg]):
            raise DefinitionError(f"{name}: {arg.name} is a loop index, so it cannot be an argument")
        seen.add(arg)
    if not has_updates and all(isinstance(arg, Var) or isinstance(arg.op, Placeholder) for arg in args):
        raise DefinitionError(f"{name}: the argument list has no computed tensor, so there is nothing to compute")


def updated_arrays(
    updates: Sequence[tuple[Tensor, Tensor]], args: Sequence[Tensor | Var], name: str
) -> dict[Tensor, Tensor]:
    """For each input that a call changes, a computed tensor of its own with the new values."""
    results: dict[Tensor, Tensor] = {}
    taken, listed = set(), set(args)
    for array, result in updates:
        if not isinstance(array.op, Placeholder) or (array not in listed and array.op.array is None):
            raise DefinitionError(f"{name}: {array.op.label} is not an input, so it cannot be updated")
        if array in results:
            raise DefinitionError(f"{name}: {array.op.label} is updated twice")
        if (result.dtype, len(result.shape)) != (array.dtype, len(array.shape)):
            raise DefinitionError(f"{name}: {result.op.label} needs the dtype and rank of {array.name} to update it")
        if isinstance(result.op, Placeholder) or result in taken:
            (result,) = copy_of(result, f"{array.name}.new").outputs
        results[array] = result
        taken.add(result)
    return results


def with_cells(operations: Sequence[Operation]) -> list[Operation]:
    """The operations, each scan after its states and the operations of its steps."""
    every: list[Operation] = []
    for op in operations:
        every += [*[state.op for state in op.states], *op.cell, op] if isinstance(op, Scan) else [op]
    if len(every) > limits.MAX_STAGES:
        raise DefinitionError(f"the kernel has {len(every)} stages, and the limit is {limits.MAX_STAGES}")
    return list(dict.fromkeys(every))


def hidden_inputs(operations: Sequence[Operation], args: Sequence[Tensor | Var], name: str) -> tuple[Tensor, ...]:
    """The placeholders tied to arrays. Every other one must be an argument."""
    states = {state: op for op in operations if isinstance(op, Scan) for state in op.states}
    listed, hidden = set(args), []
    for op in operations:
        tensor = op.outputs[0]
        if tensor in states:
            raise DefinitionError(
                f"{name}: {op.label} is the state of {states[tensor].label}, but {_reader(operations, tensor).label} "
                "reads it from outside that scan; read the scan's result instead"
            )
        if isinstance(op, Placeholder) and tensor not in listed:
            if op.array is None:
                reader = _reader(operations, tensor).label
                raise DefinitionError(f"{name}: {reader} reads {op.label}, which is not in the argument list")
            hidden.append(tensor)
    for state, scan in states.items():
        if state in listed:
            raise DefinitionError(f"{name}: {state.name} is the state of {scan.label}, so it cannot be an argument")
    return tuple(hidden)


def _reader(operations: Sequence[Operation], tensor: Tensor) -> Operation:
    return next(op for op in operations if tensor in op.inputs)


def variables_of(args: Sequence[Tensor | Var], operations: Sequence[Operation], name: str) -> tuple[Var, ...]:
    """In order of first appearance, which a stored definition keeps."""
    found = dict.fromkeys([arg for arg in args if isinstance(arg, Var)])
    for op in operations:
        roots = [*[size for _, _, size in sizes_of(op)], *[each.condition for each in op.requires], *op.expressions()]
        roots += op.captured if isinstance(op, Control) else ()
        new = {var for root in roots for var in root.free if var not in found and var not in op.axes}
        if new:
            found.update(dict.fromkeys([var for var in _appearances(roots) if var in new]))
    for var in found:
        assert var.source is None, f"nothing binds {var.name}, which data decides"
        if dtypes.is_complex(var.dtype):
            raise DefinitionError(f"{name}: the variable {var.name} is complex; use a placeholder of shape ()")
    return tuple(found)


def _appearances(roots: Sequence[Expr]) -> Iterator[Var]:
    for node in walk(*roots):
        if isinstance(node, Var):
            yield node
        elif isinstance(node, Reduce):
            yield from _appearances([*node.reducer.results, *node.reducer.identities])
