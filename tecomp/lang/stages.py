"""Variables, inputs, and the stages that one formula or one function defines."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tecomp.errors import DefinitionError, ShapeError, public, user_location
from tecomp.ir import dtypes, graph, limits, make
from tecomp.ir import expr as ir
from tecomp.ir.printer import format_expr, format_shape
from tecomp.ir.traverse import walk
from tecomp.lang import expr, scope
from tecomp.lang.expr import Axis, Expr, describe, index_node, index_value, value_of, wrap_axis
from tecomp.lang.promotion import cast, stored
from tecomp.lang.tensor import Tensor, subscripts, tensor_nodes, wrap

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def as_name(name: Any) -> str:
    if not isinstance(name, str):
        raise DefinitionError(f"a name must be a string, but got {describe(name)}")
    return str(name)


def as_function(function: Any, role: str) -> Callable[..., Any]:
    if not callable(function):
        raise DefinitionError(f"{role} must be a function, but got {describe(function)}")
    found: Callable[..., Any] = function
    return found


def _known_at_the_call(node: ir.Expr, role: str) -> ir.Expr:
    if not node.pure or scope.free_loop_variables([node]):
        source = "a loop index" if node.pure else "a tensor's elements or a reduction"
        raise DefinitionError(f"{role} may use only variables and numbers, but `{format_expr(node)}` uses {source}")
    return node


def as_shape(shape: Any, name: str) -> graph.Shape:
    """A tuple or list of sizes, or one size alone. Classic programs write `(N / 32, K)`, so a whole float is one."""
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    sizes = [int(size) if isinstance(size, float) and size.is_integer() else size for size in sizes]
    if len(sizes) > limits.MAX_RANK:
        raise DefinitionError(f"{name} has rank {len(sizes)}, but the limit is {limits.MAX_RANK}")
    role = f"a size of {name}"
    nodes = tuple([_known_at_the_call(index_node(size, role), role) for size in sizes])
    for axis, node in enumerate(nodes):
        if (make.constant(node) or 0) < 0:
            raise ShapeError(f"{name} has shape {format_shape(nodes)}, whose size on axis {axis} is negative")
    return nodes


def _requirement(condition: Any, name: str) -> graph.Requirement:
    if isinstance(condition, graph.Requirement):
        return condition
    node = index_value(condition).node
    if node.dtype != "bool":
        raise DefinitionError(f"{name} requires `{condition}`, which is {node.dtype} and not a condition")
    return graph.Requirement(_known_at_the_call(node, f"what {name} requires"))


def parameter_names(function: Any, count: int, role: str, purpose: str) -> list[str]:
    """The names under which `function` takes `count` arguments, which it must be able to."""
    try:
        signature = inspect.signature(as_function(function, role))
    except ValueError:  # some built-in functions do not tell
        return [f"i{place}" for place in range(count)]
    try:
        signature.bind(*range(count))
    except TypeError:
        wanted = "1 argument" if count == 1 else f"{count} arguments"
        raise DefinitionError(f"{role} must take {wanted}, {purpose}, but takes {signature}") from None
    names = [parameter.name for parameter in signature.parameters.values() if parameter.kind in _POSITIONAL]
    return names[:count] + [f"i{place}" for place in range(len(names), count)]


def _axes(formula: Any, shape: graph.Shape, role: str) -> list[Axis]:
    names = parameter_names(formula, len(shape), role, "one for each axis")
    return [
        wrap_axis(Axis, ir.Range(scope.loop_variable(name), ir.ZERO, size))
        for name, size in zip(names, shape, strict=True)
    ]


def _check_formulas(name: str, nodes: Sequence[ir.Expr], axes: Sequence[ir.Var]) -> None:
    for stray in scope.free_loop_variables(nodes):
        if stray not in axes:
            raise DefinitionError(
                f"{name} uses the index {stray.name}, which is not one of its own and which no reduction around it "
                f"runs over; reduce with te.sum(..., axis={stray.name}), or make it an axis of {name}"
            )
    if len(walk(*nodes)) > limits.MAX_NODES:
        raise DefinitionError(
            f"{name} has more than {limits.MAX_NODES} operations, which is the limit; "
            "use a reduction, or split it into several computes"
        )


def _element(value: Any, role: str) -> ir.Expr:
    if value is None:
        raise DefinitionError(f"{role} returned None; it must return the element's value")
    return stored(value_of(value))


@public
def var(name: str = "v", dtype: Any = "int64") -> Expr:
    """A size or a scalar parameter. Two variables of one name are still two variables.

    >>> te.placeholder((2 * te.var("n"),)).shape
    (2 * n,)
    """
    return expr.wrap(ir.Var(as_name(name), dtypes.canonical(dtype)))


@public
def size_var(name: str = "size", dtype: Any = "int64") -> Expr:
    """An integer variable that is never negative.

    >>> te.size_var("n") + 1
    n + 1
    """
    dtype = dtypes.canonical(dtype)
    if not dtypes.is_integer(dtype):
        raise DefinitionError(f"a size_var is an integer, not {dtype}; use te.var")
    return expr.wrap(ir.Var(as_name(name), dtype, nonnegative=True))


@public
def placeholder(shape: Any, dtype: Any = "float32", name: str = "placeholder") -> Tensor:
    """An input. `shape` holds integers and formulas of variables; `()` is rank 0.

    >>> te.placeholder((te.var("n"), 3), np.int8, name="A")
    Tensor(A: int8 (n, 3))
    """
    name, dtype = as_name(name), dtypes.canonical("float32" if dtype is None else dtype)
    return wrap(graph.Placeholder(name, as_shape(shape, name), dtype, user_location()).outputs[0])


@public
def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Any = None,
    *,
    requires: Any = (),
) -> Any:
    """The tensor whose element at each position is `fcompute(*position)`. A tuple of values gives a tuple of tensors.

    `requires` holds conditions on sizes, which every call checks. `attrs` is TVM's dict of hints, and changes nothing.

    >>> A = te.placeholder((3, 4), name="A")
    >>> te.compute((4, 3), lambda i, j: A[j, i], name="B")
    Tensor(B: float32 (4, 3))
    """
    name, tag = as_name(name), as_name(tag)
    if not isinstance(attrs, Mapping | None):
        raise DefinitionError(f"the attrs of {name} must be a dict, but got {describe(attrs)}")
    sizes, role = as_shape(shape, name), f"the formula of {name}"
    several = isinstance(requires, tuple | list) and not isinstance(requires, graph.Requirement)
    requirements = [_requirement(condition, name) for condition in (requires if several else [requires])]
    axes = _axes(fcompute, sizes, role)
    values = scope.trace(fcompute, axes)
    bodies = [_element(value, role) for value in (values if isinstance(values, tuple | list) else [values])]
    if not bodies:
        raise DefinitionError(f"{role} returned no values")
    variables = [axis._range.var for axis in axes]
    _check_formulas(name, bodies, variables)
    requirements = [requirement for requirement in requirements if requirement.condition is not ir.TRUE]
    outputs = graph.Compute(name, sizes, variables, bodies, user_location(), requirements, tag).outputs
    return tuple(map(wrap, outputs)) if isinstance(values, tuple | list) else wrap(outputs[0])


@public
def scatter_add(
    shape: Any, domain: Any, index: Callable[..., Any], value: Callable[..., Any], name: str = "scatter_add"
) -> Tensor:
    """Zeros of `shape`, then `out[index(*i)] += value(*i)` for every position `i` in the shape `domain`.

    >>> ids = te.placeholder((100,), "int32")
    >>> te.scatter_add((10,), ids.shape, lambda i: ids[i], lambda i: 1, name="histogram")
    Tensor(histogram: int64 (10,))
    """
    name = as_name(name)
    return wrap(trace_scatter(name, as_shape(shape, name), domain, index, value).outputs[0])


def trace_scatter(
    name: str,
    base: graph.Tensor | graph.Shape,
    domain: Any,
    index: Callable[..., Any],
    value: Callable[..., Any],
    combine: str = "add",
    *,
    distinct: bool = False,
    where: Callable[..., Any] | None = None,
    requires: Sequence[graph.Requirement] = (),
) -> graph.Scatter:
    """The operation whose formulas are what these functions give on symbolic indices."""
    extents = as_shape(domain, f"the domain of {name}")
    axes = _axes(index, extents, f"the index of {name}")
    parameter_names(value, len(axes), f"the value of {name}", "one for each axis")
    position, sizes = scope.trace(index, axes), base.shape if isinstance(base, graph.Tensor) else base
    indices = subscripts(name, sizes, position if isinstance(position, tuple | list) else [position])
    term = _element(scope.trace(value, axes), f"the value of {name}")
    kept = cast(_element(scope.trace(where, axes), f"the condition of {name}"), "bool") if where else ir.TRUE
    variables = [axis._range.var for axis in axes]
    _check_formulas(name, [kept, *indices, term], variables)
    requires = [requirement for requirement in requires if requirement.condition is not ir.TRUE]
    return graph.Scatter(
        name, base, extents, variables, indices, term, kept, user_location(), combine, distinct, requires
    )


@public
def callback(
    shape: Any, inputs: Any, function: Callable[..., Any], dtype: Any = None, name: str = "callback"
) -> Tensor:
    """A stage that Python computes, as `function(*input_arrays)`. Each call checks the result's shape and dtype.

    `dtype` defaults to that of the inputs if they have just one, and else to float32.

    >>> A = te.placeholder((te.var("n"),))
    >>> te.callback(A.shape, [A], np.sort, name="sorted")
    Tensor(sorted: float32 (n,))
    """
    name = as_name(name)
    sources = tensor_nodes(inputs, f"the inputs of {name}")
    if dtype is None:
        dtype = sources[0].dtype if len({source.dtype for source in sources}) == 1 else "float32"
    function = as_function(function, f"the function of {name}")
    op = graph.Callback(name, as_shape(shape, name), dtypes.canonical(dtype), sources, function, user_location())
    return wrap(op.outputs[0])
