"""Reductions: the built-in ones, and the user's own."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tecomp.errors import DefinitionError, public
from tecomp.ir import dtypes, limits, make
from tecomp.ir import expr as ir
from tecomp.ir.printer import format_expr
from tecomp.ir.reducers import builtin_reducer
from tecomp.ir.traverse import rewrite, substitute_all, walk
from tecomp.lang import scope
from tecomp.lang.expr import Expr, ReduceAxis, apply, describe, dispatch, index_node, value_of, wrap_axis
from tecomp.lang.promotion import Value, common_dtype, operand, rank, result, stored, truth
from tecomp.lang.stages import as_function, as_name, parameter_names

_WIDENED = {"bool": "int64", "int8": "int64", "int16": "int64", "uint8": "uint64", "uint16": "uint64"}


@public
def reduce_axis(dom: Any, name: str = "r") -> ReduceAxis:
    """An index over `dom = (lo, hi)`, without `hi`. The bounds may depend on other indices and on data.

    >>> te.reduce_axis((1, te.var("n")), name="k").dom
    AxisRange(min=1, extent=n - 1)
    """
    name = as_name(name)
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise DefinitionError(f"the range of {name} must be a pair (lo, hi), but got {describe(dom)}")
    start, stop = [index_node(bound, f"a bound of {name}") for bound in dom]
    return wrap_axis(ReduceAxis, ir.Range(scope.loop_variable(name), start, stop))


def _ranges(name: str, axis: Any) -> list[ir.Range]:
    axes = axis if isinstance(axis, tuple | list) else [axis]
    for item in axes:
        if not isinstance(item, ReduceAxis):
            raise DefinitionError(
                f"the axis of {name} must come from te.reduce_axis, but got {describe(item)}; "
                "tecomp.ops reduces whole tensors along numbered axes"
            )
    ranges: list[ir.Range] = [item._range for item in axes]
    if len({span.var for span in ranges}) < len(ranges):
        raise DefinitionError(f"{name} is given an axis twice: {list(axes)}")
    for place, span in enumerate(ranges):
        if not (span.start.free | span.stop.free).isdisjoint([later.var for later in ranges[place:]]):
            return sorted(ranges, key=lambda span: span.var.serial)  # a bound can use only an older axis
    return ranges or [ir.Range(scope.loop_variable("r"), ir.ZERO, ir.ONE)]


def _condition(where: Any) -> ir.Expr:
    return ir.TRUE if where is None else truth(value_of(where))


def _reduce(
    reducer: ir.Reducer, sources: Sequence[ir.Expr], ranges: Sequence[ir.Range], where: ir.Expr, init: Sequence[ir.Expr]
) -> ir.Reduce:
    node = ir.Reduce(reducer, sources, ranges, where, init)
    nesting: dict[ir.Expr, int] = {}
    for part in walk(node, enter=lambda part: not part.pure):
        nesting[part] = isinstance(part, ir.Reduce) + builtins.max([0, *[nesting.get(arg, 0) for arg in part.args]])
    if nesting[node] > limits.MAX_REDUCTION_NESTING:
        raise DefinitionError(
            f"this formula nests more than {limits.MAX_REDUCTION_NESTING} reductions, which is the limit; "
            "split it into several computes"
        )
    return _unshadowed(node) if nesting[node] > 1 else node


def _unshadowed(outer: ir.Reduce) -> ir.Reduce:
    """Give an inner reduction over one of `outer`'s axes an index of its own, so that no later pass confuses them."""
    taken = {span.var for span in outer.ranges}

    @functools.cache
    def renamed(node: ir.Reduce) -> ir.Reduce:
        fresh: dict[ir.Var, ir.Expr] = {}
        ranges = []
        for var, start, stop in node.ranges:
            ranges.append(ir.Range(scope.loop_variable(var.name), *substitute_all([start, stop], fresh)))
            fresh[var] = ranges[-1].var
        *sources, where = substitute_all([*node.sources, node.where], fresh)
        return ir.Reduce(node.reducer, sources, ranges, where, node.init)

    def rule(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Reduce) and not taken.isdisjoint([span.var for span in node.ranges]):
            return renamed(node.value(0)).value(node.index)
        return node

    rebuilt = outer.with_args([rewrite(arg, rule, enter=lambda node: not node.pure) for arg in outer.args])
    assert isinstance(rebuilt, ir.Reduce)
    return rebuilt


def _accumulator(value: Value, dtype: str, role: str) -> ir.Expr:
    """`value` in the dtype in which a reduction of `dtype` values runs."""
    number = value.node.value if isinstance(value.node, ir.Const) else None
    whole_number = dtypes.is_integer(dtype) and isinstance(number, float) and number.is_integer()
    if rank(value.dtype) > rank(dtype) and not whole_number and number not in (0, 1):
        raise DefinitionError(
            f"{role} is `{format_expr(value.node)}`, a {value.dtype}, but the reduction is over {dtype} values; "
            "cast with astype"
        )
    return operand(value, dtype)


def _builtin(kind: str, expr: Any, axis: Any, where: Any, init: Any) -> Expr:
    ranges = _ranges(kind, axis)
    positional = kind.startswith("arg")
    if positional and isinstance(axis, tuple | list) and len(axis) != 1:
        raise DefinitionError(f"{kind} takes one axis, but got {len(axis)}")
    condition = _condition(where)

    def operation(source: Value, *first: Value) -> Value:
        dtype = common_dtype(source, *first) if source.weak else source.dtype
        if kind in ("sum", "prod"):
            dtype = _WIDENED.get(dtype, dtype)
        else:
            source = source._replace(unrounded=None)  # it picks one of the values that a comparison would see
        reducer = builtin_reducer(kind, dtypes.working(dtype))
        sources = [operand(source, dtype)]
        start = [_accumulator(value, dtype, f"the init of {kind}") for value in first]
        if not positional:
            weak = all(value.weak for value in (source, *first))
            return result(_reduce(reducer, sources, ranges, condition, start), dtype, weak)
        var, low, _ = ranges[0]
        start += reducer.identities[1:] if start else []
        position = _reduce(reducer, [*sources, make.sub(var, low)], ranges, condition, start).value(1)
        return Value(position if low is ir.ZERO else make.select(make.lt(position, 0), -1, make.add(position, low)))

    return apply(operation, expr, *([] if init is None else [init]))


@public
def sum(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Expr:
    """The sum of `expr` over one reduce axis or a list of them, at the points where `where` holds, added to `init`.

    >>> A, k = te.placeholder((8,), name="A"), te.reduce_axis((0, 8), name="k")
    >>> te.sum(A[k], axis=k, where=k < 2)
    sum(A[k] for k in range(8) if k < 2)
    """
    return _builtin("sum", expr, axis, where, init)


@public
def prod(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Expr:
    """The product of `expr`, with the arguments of `sum`.

    >>> k = te.reduce_axis((1, 6), name="k")
    >>> te.prod(k, axis=k)
    prod(k for k in range(1, 6))
    """
    return _builtin("prod", expr, axis, where, init)


def _extreme(kind: str, expr: Any, rest: Sequence[Any], options: dict[str, Any]) -> Any:
    given = {name: value for name, value in options.items() if value is not None}
    if rest and not given and not isinstance(rest[0], ReduceAxis | tuple | list):
        return functools.reduce(functools.partial(dispatch, kind), rest, expr)
    positional = dict(zip(options, rest, strict=False))
    if len(rest) > len(options) or given.keys() & positional.keys():
        raise DefinitionError(f"{kind} takes either (expr, axis, where=None, init=None) or values to compare")
    return _builtin(kind, expr, **options | positional)


@public
def min(expr: Any, *rest: Any, axis: Any = None, where: Any = None, init: Any = None) -> Any:
    """The least value of `expr`, with the arguments of `sum`; or `min(a, b)`, the lesser of two. NaN propagates.

    >>> te.min(te.var("n"), 8)
    min(n, 8)
    """
    return _extreme("min", expr, rest, {"axis": axis, "where": where, "init": init})


@public
def max(expr: Any, *rest: Any, axis: Any = None, where: Any = None, init: Any = None) -> Any:
    """The greatest value of `expr`, with the arguments of `sum`; or `max(a, b)`, the greater of two. NaN propagates.

    >>> A, k = te.placeholder((8,), name="A"), te.reduce_axis((0, 8), name="k")
    >>> te.max(A[k], axis=k)
    max(A[k] for k in range(8))
    """
    return _extreme("max", expr, rest, {"axis": axis, "where": where, "init": init})


@public
def argmin(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Expr:
    """The value of `axis` at the first NaN of `expr`, or else at its first minimum; -1 if there is no point.

    With `init`, only values that are at most `init` count.

    >>> A, k = te.placeholder((8,)), te.reduce_axis((0, 8))
    >>> te.argmin(A[k], axis=k).dtype
    'int64'
    """
    return _builtin("argmin", expr, axis, where, init)


@public
def argmax(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Expr:
    """The value of `axis` at the first NaN of `expr`, or else at its first maximum; -1 if there is no point.

    With `init`, only values that are at least `init` count.

    >>> A, k = te.placeholder((8,)), te.reduce_axis((0, 8))
    >>> te.argmax(A[k], axis=k).dtype
    'int64'
    """
    return _builtin("argmax", expr, axis, where, init)


def _accumulators(values: Any, types: Sequence[str], role: str) -> tuple[ir.Expr, ...]:
    items = values if isinstance(values, tuple | list) else [values]
    if len(items) != len(types):
        raise DefinitionError(f"{role} has {len(items)} values, but the reduction has {len(types)}")
    return tuple([_accumulator(value_of(item), dtype, role) for item, dtype in zip(items, types, strict=True)])


def _custom_reducer(name: str, fcombine: Any, fidentity: Any, types: Sequence[str], several: bool) -> ir.Reducer:
    sides = [
        tuple([scope.loop_variable(f"{side}{place}" if several else side, dtypes.working(dtype))
               for place, dtype in enumerate(types)])
        for side in parameter_names(fcombine, 2, f"the fcombine of {name}", "the two things to combine")
    ]  # fmt: skip
    operands = [tuple([Expr(Value(var)) for var in side]) for side in sides]
    combined = scope.trace(fcombine, operands if several else [side[0] for side in operands])
    results = _accumulators(combined, types, f"the result of {name}")
    parameter_names(fidentity, len(types), f"the fidentity of {name}", "the dtype of each value")
    identities = _accumulators(scope.trace(fidentity, types), types, f"the identity of {name}")
    for node in (*results, *identities):
        if not node.pure:
            raise DefinitionError(f"{name} may not read tensors or hold reductions, but has `{format_expr(node)}`")
    return ir.Reducer("custom", name, sides[0], sides[1], results, identities)


@public
def comm_reducer(
    fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """A reduction, called like `sum`, from a commutative and associative `fcombine(a, b)` and `fidentity(dtype)`.

    On a tuple of values, `a` and `b` are tuples, and `fidentity` takes each value's dtype.

    >>> xor = te.comm_reducer(lambda a, b: a ^ b, lambda dtype: te.const(0, dtype), name="xor")
    >>> A, k = te.placeholder((8,), "uint8", name="A"), te.reduce_axis((0, 8), name="k")
    >>> xor(A[k], axis=k)
    xor(A[k] for k in range(8))
    """
    name = as_name(name)
    as_function(fcombine, f"the fcombine of {name}")
    as_function(fidentity, f"the fidentity of {name}")

    @public
    def reduction(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Any:
        several = isinstance(expr, tuple | list)
        values = [value_of(item) for item in (expr if several else [expr])]
        if not values:
            raise DefinitionError(f"{name} is given no values to reduce")
        types = [stored(value).dtype for value in values]
        node = _reduce(
            _custom_reducer(name, fcombine, fidentity, types, several),
            [operand(value, dtype) for value, dtype in zip(values, types, strict=True)],
            _ranges(name, axis),
            _condition(where),
            () if init is None else _accumulators(init, types, f"the init of {name}"),
        )
        results = tuple([Expr(result(node.value(place), dtype, False)) for place, dtype in enumerate(types)])
        return results if several else results[0]

    reduction.__name__ = reduction.__qualname__ = name
    return reduction
