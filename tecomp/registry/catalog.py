"""The ops that have been registered, by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tecomp.errors import DefinitionError, LibraryError, public
from tecomp.lang.expr import describe
from tecomp.lang.stages import as_function
from tecomp.registry.context import InferenceContext
from tecomp.registry.definition import OpDefinition
from tecomp.registry.matmul import matmul_op
from tecomp.registry.op import Op
from tecomp.registry.signature import parse_signature

_ops: dict[str, Op] = {op.name: op for op in [matmul_op()]}


@public
def register_op(
    name: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    types: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
    shape_fn: Callable[[InferenceContext], Any] | None = None,
) -> Op:
    """Declare an op, to which `op.kernel` then gives a body. It replaces any earlier op of this name.

    Each input and output is `"name: type"`, the type being a dtype or a key of `types`, which lists its dtypes.
    `attrs` holds each attribute's default, or its Python type if it is required. With no `shape_fn`, the kernel
    decides the shapes.

    >>> scale = tecomp.register_op("Scale", inputs=["x: float64"], outputs=["y: float64"], attrs={"by": 2.0})
    >>> @scale.kernel()
    ... def _(x, *, by):
    ...     return x * by
    >>> scale(np.array([1.0, 2.0]), by=3.0)
    array([3., 6.])
    """
    op = Op(OpDefinition(parse_signature(name, inputs, outputs, types, attrs), shape_fn))
    if op.name in _ops:
        _ops[op.name]._definition.refuse_if_builtin()
    _ops[op.name] = op
    return op


@public
def get_op(name: str) -> Op:
    """The op that was last registered under `name`, or a built-in one.

    >>> tecomp.get_op("MatMul")
    <op MatMul(a: T, b: T, transpose_a=False, transpose_b=False) -> product: T>
    """
    if not isinstance(name, str) or name not in _ops:
        raise LibraryError(f"no op is called {name!r}; there are {', '.join(sorted(_ops))}")
    return _ops[name]


@public
def register_gradient(op: Op | str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator for the gradient of an op, given by name or as itself. It wins over the kernel's own derivative.

    The function takes a `call` with `inputs`, `outputs` and `attrs`, and then the cotangent of each output. It gives
    a tensor for each input, or None for no gradient.

    >>> snap = tecomp.register_op("Snap", inputs=["x: float64"], outputs=["y: float64"])
    >>> _ = snap.kernel()(ops.round)
    >>> @tecomp.register_gradient("Snap")
    ... def _(call, grad):
    ...     return [grad]
    >>> tecomp.grad(lambda x: snap(x).sum())(np.array([0.2, 1.7]))
    array([1., 1.])
    """
    found = get_op(op) if isinstance(op, str) else op
    if not isinstance(found, Op):
        raise DefinitionError(f"register_gradient takes an op or its name, but got {describe(op)}")
    found._definition.refuse_if_builtin()

    @public
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        found._definition.rule = as_function(function, f"the gradient of {found.name}")
        return function

    return register
