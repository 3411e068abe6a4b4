"""All that a kernel asks of a call, and all that its code may therefore assume."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tecomp.arith.evaluate import evaluate
from tecomp.arith.polynomial import Poly
from tecomp.contract.accesses import Accesses, Sites
from tecomp.contract.arguments import check_list, hidden_inputs, updated_arrays, variables_of, with_cells
from tecomp.contract.binding import Binding, Checks
from tecomp.contract.messages import Values
from tecomp.contract.regions import Body, Regions
from tecomp.contract.size_checks import SizeChecks, byte_counts, facts_of
from tecomp.contract.solving import SizeEquation, solve
from tecomp.errors import deep_stack
from tecomp.ir import graph
from tecomp.ir.expr import TRUE, Var
from tecomp.ir.graph import Placeholder, Tensor, copy_of


class Contract:
    """Each of `updates` is an input, and the tensor whose values a call leaves in that input's array."""

    def __init__(self, args: Sequence[Tensor | Var], name: str, updates: Sequence[tuple[Tensor, Tensor]]) -> None:
        check_list(args, name, bool(updates))
        self.updates = updated_arrays(updates, args, name)
        returned = {result: copy_of(result, result.name).outputs[0] for result in self.updates.values()}
        args = [returned.get(arg, arg) if isinstance(arg, Tensor) else arg for arg in args]
        self.name, self.args = name, tuple(args)
        tensors = tuple([arg for arg in args if isinstance(arg, Tensor)])
        self.scalars = tuple([arg for arg in args if isinstance(arg, Var)])
        self.inputs = tuple([tensor for tensor in tensors if isinstance(tensor.op, Placeholder)])
        self.outputs = tuple([tensor for tensor in tensors if not isinstance(tensor.op, Placeholder)])
        self.results = (*self.outputs, *self.updates.values())
        self.operations = graph.operations([*self.results, *self.updates])
        self.hidden = hidden_inputs(self.operations, args, name)
        self.arrays = (*tensors, *self.hidden)  # all that a call reads or fills
        self._given = given = (*self.inputs, *self.hidden)
        stages = with_cells([op for op in self.operations if not isinstance(op, Placeholder)])
        self.variables = variables_of(args, [*[tensor.op for tensor in given], *stages], name)
        self.keywords = self._keywords()

        self._sizes = sizes = SizeChecks()
        input_checks = [check for var in self.variables for check in sizes.of_variable(var)]
        input_checks += [check for tensor in given for check in sizes.of_operation(tensor.op)]
        stage_checks = [check for op in stages for check in sizes.of_operation(op)]
        stage_checks += [check for pair in self.updates.items() for check in sizes.of_update(*pair)]
        self.conditions = tuple(sizes.conditions)  # they hold once a call has passed the checks
        self.facts = facts_of(self.conditions, frozenset(self.variables) - _lengths(self.arrays))
        self.sites: Sites = {}
        self._accesses = accesses = Accesses(self.operations, self.facts, sizes.faults, self.sites)
        self.body = Body(name, self.arrays, self.updates, self.variables, self.conditions, self.facts, accesses.checked)
        self._regions = regions = Regions(self.body, self.operations, self.sites)
        self.inner_variables = tuple(regions.variables)  # those that loops and data give their values
        stage_checks += regions.checks()
        memory = byte_counts([tensor for op in stages for tensor in op.outputs], given, self.outputs)
        self._checks = Checks(input_checks, stage_checks, accesses.searches, list(memory))
        self._bindings: dict[tuple[bool, tuple[Var, ...]], Binding] = {}

    def _keywords(self) -> Mapping[str, Var]:
        """The variables that a call may name. A shared name goes to the one variable that needs it, if any."""
        equations = [SizeEquation(t, axis, Var("size")) for t in self._given for axis in range(len(t.shape))]
        solved = {var for var, solution in solve(equations, self.scalars).items() if solution.found is TRUE}
        needy = [var for var in self.variables if var not in solved and var not in self.scalars]
        return {**_uniquely_named(needy), **_uniquely_named(self.variables)}

    def binding(self, with_outputs: bool, named: Iterable[Var] = ()) -> Binding:
        given = tuple(dict.fromkeys([*self.scalars, *named]))
        if (with_outputs, given) not in self._bindings:
            tensors = self.arrays if with_outputs else self._given
            with deep_stack:
                binding = Binding(self.name, tensors, given, self.variables, self.keywords, self._checks)
            self._bindings.setdefault((with_outputs, given), binding)
        return self._bindings[with_outputs, given]

    def bind(self, shapes: Mapping[Tensor, Sequence[int]], scalars: Values) -> dict[Var, Any]:
        """Every variable's value, or the error that refuses the call. `shapes` has all of the outputs or none."""
        named = [var for var in self.variables if var in scalars]
        return self.binding(all(output in shapes for output in self.outputs), named).bind(shapes, scalars)

    def shape(self, tensor: Tensor, values: Values) -> tuple[int, ...]:
        with deep_stack:
            return tuple([evaluate(size, values) for size in tensor.shape])

    def describe(self) -> list[str]:
        """The checks that remain, besides those of the arrays' own shapes and those for overflow."""
        with deep_stack:
            return [*self._sizes.describe(), *self._accesses.describe(), *self._regions.described]


def _lengths(arrays: Sequence[Tensor]) -> set[Var]:
    """The variables that some array's length keeps far from overflow."""
    sizes = [Poly.of(size) for tensor in arrays for size in tensor.shape]
    return {var for size in sizes if len(size.free) == 1 for var in size.free if size.linear_in(var)}


def _uniquely_named(variables: Sequence[Var]) -> dict[str, Var]:
    counts = Counter([var.name for var in variables])
    return {var.name: var for var in variables if counts[var.name] == 1}


def derive_contract(args: Sequence[Tensor | Var], name: str, updates: Sequence[tuple[Tensor, Tensor]] = ()) -> Contract:
    """Raises the error of an argument list that makes no sense, or of constant sizes that no call could meet."""
    with deep_stack:
        return Contract(args, name, updates)
