"""Makes one function of many that differ only in constants, which become its parameters.

A Python loop over `x[i] * i` or `x[i : i + 8]` gives a function for each `i`. Only offsets and coefficients are
replaced, never a stride, a divisor or an exponent, and a constant that the whole family shares stays.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace

from tecomp.ir import dtypes
from tecomp.ir.expr import Call, Const, Expr, Read, Var
from tecomp.ir.function import Function
from tecomp.ir.graph import Compute, Placeholder
from tecomp.ir.program import FunctionCall
from tecomp.ir.traverse import rewrite_all
from tecomp.transforms.copying import Copier

_MANY = 6  # distinct functions; fewer are each compiled for their own constants
_LARGEST = 2**31  # a parameter that is not `unbounded` must be far from overflow
_REPLACED_IN = {
    dtypes.INDEX: ("add", "sub", "min", "max", "eq", "ne", "lt", "le"),
    "float32": ("add", "sub", "mul"),
    "float64": ("add", "sub", "mul"),
}


def merge_families(calls: Sequence[FunctionCall]) -> list[FunctionCall]:
    candidates = [call for call in calls if _is_plain(call.function)] if len(calls) >= _MANY else []
    distinct = {call.function.key: call for call in candidates}
    families: defaultdict[str, dict[str, list[Expr]]] = defaultdict(dict)  # the constants of each member, by its key
    for key, call in distinct.items() if len(distinct) >= _MANY else ():
        general = _generalized(call, ())
        families[general.function.key][key] = list(general.values[len(call.values) :])
    common: dict[str, set[Expr]] = {}
    for family in [family for family in families.values() if len(family) >= _MANY]:
        same = {values[0] for values in zip(*family.values(), strict=True) if len(set(values)) == 1}
        common |= dict.fromkeys(family, same)
    if not common:
        return list(calls)
    return [_generalized(call, common[call.function.key]) if call.function.key in common else call for call in calls]


def _is_plain(function: Function) -> bool:
    """Whether no plan to write in place can depend on its offsets."""
    return all(isinstance(op, Compute | Placeholder) for op in function.operations)


def _generalized(call: FunctionCall, kept: Container[Expr]) -> FunctionCall:
    """The preconditions go, since each speaks of the old constants."""
    function, copier = call.function, _ParameterCopier(kept)
    arrays = copier.copy(function.arrays)
    variables = (*function.variables, *copier.names.values())
    return replace(
        call,
        function=replace(function, arrays=arrays, variables=variables, preconditions=()),
        values=(*call.values, *copier.names),
        sites=tuple([call.sites[site - 1] for site in copier.sites]),
        origins={new: call.origins[old] for new, old in copier.origins.items() if old in call.origins},
    )


class _ParameterCopier(Copier):
    def __init__(self, kept: Container[Expr]) -> None:
        super().__init__()
        self._kept = kept
        self.names: dict[Expr, Var] = {}

    def resolved(self, roots: Sequence[Expr]) -> tuple[Expr, ...]:
        return rewrite_all(roots, self._with_names)

    def _with_names(self, old: Expr, new: Expr) -> Expr:
        if isinstance(new, Read) or (isinstance(new, Call) and new.op in _REPLACED_IN.get(new.args[0].dtype, ())):
            return new.with_args(list(map(self._named, new.args)))
        return new

    def _named(self, node: Expr) -> Expr:
        if not isinstance(node, Const) or node in self._kept:
            return node
        if node.dtype == dtypes.INDEX and not 1 < abs(node.value) < _LARGEST:  # 0 and 1 decide too many conditions
            return node
        return self.names.get(node) or self.names.setdefault(node, Var("constant", node.dtype))
