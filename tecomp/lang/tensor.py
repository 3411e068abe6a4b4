"""The user's tensor and its operation: views of the graph's nodes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from tecomp.errors import DefinitionError, public
from tecomp.ir import expr as ir
from tecomp.ir import graph, make
from tecomp.ir.printer import format_shape
from tecomp.lang import scope
from tecomp.lang.expr import (
    Axis,
    Expr,
    ReduceAxis,
    View,
    Whole,
    describe,
    index_node,
    is_indexed,
    value_of,
    whole_tensor_methods,
    wrap_axis,
    wrap_size,
)
from tecomp.lang.promotion import Value
from tecomp.lazy import lazy
from tecomp.notebook import rich_view, text_view


def _method(name: str, example: str = "", shape: str = "(2, 3)") -> Callable[..., Any]:
    """`example` is a list of arguments, and `shape` that of the result on a tensor of shape (2, 3)."""

    def method(self: Tensor, /, *args: Any, **options: Any) -> Any:
        return self._call_method(name, args, options)

    method.__name__, method.__qualname__ = name, f"Tensor.{name}"
    method.__doc__ = f"As NumPy's `ndarray.{name}`.\n\n>>> te.placeholder((2, 3)).{name}({example}).shape\n{shape}\n"
    return public(method)


def _property(name: str) -> Any:
    return property(_method(name), doc=f"As NumPy's `ndarray.{name}`.")


class Tensor(Whole):
    """An input or a computed tensor. It has no values until a kernel that is built from it runs.

    Inside a formula, `A[i, j]`, `A[i][j]` and `A(i, j)` read an element. Outside, indexing and operators give tensors.

    >>> te.placeholder((te.var("n"), 3), name="A")
    Tensor(A: float32 (n, 3))
    """

    sum, prod, mean, var, std = (_method(name, "axis=0", "(3,)") for name in "sum prod mean var std".split())
    min, max, argmin, argmax = (_method(name, "axis=0", "(3,)") for name in "min max argmin argmax".split())
    any, all = _method("any", "axis=0", "(3,)"), _method("all", "axis=0", "(3,)")
    round, conj, copy, squeeze = map(_method, "round conj copy squeeze".split())
    astype, clip, cumsum = _method("astype", '"int8"'), _method("clip", "0, 1"), _method("cumsum", "axis=1")
    reshape, take = _method("reshape", "3, 2", "(3, 2)"), _method("take", "[2, 0], axis=1", "(2, 2)")
    ravel, flatten = _method("ravel", "", "(6,)"), _method("flatten", "", "(6,)")
    transpose, swapaxes = _method("transpose", "", "(3, 2)"), _method("swapaxes", "0, 1", "(3, 2)")
    T, real, imag, size = map(_property, "T real imag size".split())

    _repr_latex_, _repr_pretty_ = rich_view("tensor_latex"), text_view("tensor_text")

    def __init__(self, node: graph.Tensor) -> None:
        self.node = node

    @property
    def shape(self) -> tuple[Any, ...]:
        """Python integers where the sizes are constant, and expressions elsewhere."""
        return tuple([wrap_size(size) for size in self.node.shape])

    @property
    def ndim(self) -> int:
        return len(self.node.shape)

    @property
    def dtype(self) -> str:
        return self.node.dtype

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def op(self) -> Operation:
        return wrap_op(self.node.op)

    @public
    def __call__(self, *indices: Any) -> Expr:
        return Expr(Value(ir.Read(self.node, subscripts(self.name, self.node.shape, indices))))

    @public
    def __getitem__(self, key: Any) -> Any:
        indices = key if isinstance(key, tuple) else (key,)
        if any(map(is_indexed, indices)) or (scope.in_formula() and not any(map(_selects_many, indices))):
            return _Subscripted(self, indices)
        return whole_tensor_methods().subscript(self, key)

    @public
    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise DefinitionError(f"{self.name} cannot be changed; define another tensor with te.compute or ops.where")

    def _sole_element(self) -> Expr:
        if self.ndim:
            raise DefinitionError(
                f"{self.name} is a whole tensor of shape {format_shape(self.node.shape)}, where one value is needed; "
                "index it, or use the functions of tecomp.ops"
            )
        return self()

    @public
    def __eq__(self, other: object) -> Any:
        return _Comparison("eq", self, other) if isinstance(other, Tensor) else super().__eq__(other)

    @public
    def __ne__(self, other: object) -> Any:
        return _Comparison("ne", self, other) if isinstance(other, Tensor) else super().__ne__(other)

    __hash__ = object.__hash__

    @public
    def __bool__(self) -> bool:
        raise DefinitionError(
            f"{self.name} is symbolic, so Python cannot branch on it: use te.if_then_else or ops.where for `if`, "
            "te.all and te.any or & and | for `and` and `or`, and te.maximum and te.minimum for `max` and `min`"
        )

    def _number(self, use: str) -> NoReturn:
        raise DefinitionError(f"{self.name} is symbolic, so it cannot be {use}; build a kernel and call it for values")

    @public
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        self._number("a NumPy array")

    @public
    def __len__(self) -> int:
        length = make.constant(self.node.shape[0]) if self.ndim else None
        if length is None:
            raise DefinitionError(f"{self.name} has no constant length: its shape is {format_shape(self.node.shape)}")
        return length

    @public
    def __iter__(self) -> NoReturn:
        raise DefinitionError(f"{self.name} is symbolic, so it cannot be iterated; index it, or use te.reduce_axis")

    def __repr__(self) -> str:
        return f"Tensor({self.name}: {self.dtype} {format_shape(self.node.shape)})"

    def _call_method(self, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
        return whole_tensor_methods().call_method(name, (self, *args), options)

    @public
    def __matmul__(self, other: Any) -> Any:
        return whole_tensor_methods().matmul(self, other)

    @public
    def __rmatmul__(self, other: Any) -> Any:
        return whole_tensor_methods().matmul(other, self)

    @public
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return whole_tensor_methods().array_ufunc(ufunc, method, inputs, options)

    @public
    def __array_function__(self, function: Any, types: Any, args: Any, options: dict[str, Any]) -> Any:
        return whole_tensor_methods().array_function(function, types, args, options)


class _Comparison(Tensor):
    """`==` or `!=` of two tensors. Containers ask it of any two, so the stage is made only when it is used."""

    def __init__(self, op: str, left: Tensor, right: Tensor) -> None:
        self._op, self._left, self._right = op, left, right

    @lazy
    def node(self) -> graph.Tensor:
        node: graph.Tensor = public(whole_tensor_methods().operate)(self._op, self._left, self._right).node
        _tensors[id(node)] = self
        return node

    def __bool__(self) -> bool:
        return (self._left is self._right) == (self._op == "eq")


class _Subscripted(Expr):
    """`A[i]`, which takes further indices as in `A[i][j]`. While some are missing, any other use is an error."""

    __slots__ = ("_indices", "_tensor")

    def __init__(self, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        partial = len(indices) < tensor.ndim
        value = _wrong_count(tensor.name, tensor.ndim, len(indices)) if partial else value_of(tensor(*indices))
        super().__init__(value)
        self._tensor, self._indices = tensor, indices

    @public
    def __getitem__(self, key: Any) -> Expr:
        return _Subscripted(self._tensor, self._indices + (key if isinstance(key, tuple) else (key,)))


def _selects_many(index: Any) -> bool:
    if isinstance(index, Tensor | np.ndarray):
        return index.ndim > 0
    return index is None or index is Ellipsis or isinstance(index, slice | list)


def _wrong_count(name: str, rank: int, count: int) -> str:
    return f"{name} has rank {rank}, but is given {count} {'index' if count == 1 else 'indices'}"


def subscripts(name: str, shape: graph.Shape, indices: Sequence[Any]) -> list[ir.Expr]:
    """The position of one element. A negative literal counts from the end."""
    if len(indices) != len(shape):
        raise DefinitionError(_wrong_count(name, len(shape), len(indices)))
    nodes = [index_node(index, f"an index of {name}") for index in indices]
    for axis, index in enumerate(indices):
        if isinstance(index, int | np.integer) and index < 0:
            nodes[axis] = make.sub(shape[axis], min(-int(index), 2**63 - 1))
    return nodes


class Operation(View):
    """What makes a tensor, and the loops that a schedule can name.

    >>> te.compute((4, 8), lambda row, column: row + column).op.axis
    [row, column]
    """

    _repr_html_, _repr_pretty_ = rich_view("operation_html"), text_view("operation_text")

    def __init__(self, node: graph.Operation) -> None:
        self.node = node

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def tag(self) -> str:
        return self.node.tag if isinstance(self.node, graph.Compute) else ""

    @property
    def axis(self) -> list[Axis]:
        if not isinstance(self.node, graph.Compute):
            return []
        spans = zip(self.node.axes, self.node.shape, strict=True)
        return [wrap_axis(Axis, ir.Range(var, ir.ZERO, size)) for var, size in spans]

    @property
    def reduce_axis(self) -> list[ReduceAxis]:
        reduction = graph.main_reduction(self.node)
        return [wrap_axis(ReduceAxis, span) for span in reduction.ranges] if reduction else []

    @property
    def body(self) -> list[Expr]:
        """The formula of each output, if `te.compute` made it."""
        return [Expr(Value(body)) for body in self.node.bodies] if isinstance(self.node, graph.Compute) else []

    @property
    def input_tensors(self) -> list[Tensor]:
        return list(map(wrap, self.node.arguments if isinstance(self.node, graph.OpCall) else self.node.inputs))

    @property
    def num_outputs(self) -> int:
        return len(self.node.outputs)

    @public
    def output(self, index: int) -> Tensor:
        if not isinstance(index, int) or not 0 <= index < self.num_outputs:
            raise DefinitionError(f"{self.name} has outputs 0 to {self.num_outputs - 1}, but not {index!r}")
        return wrap(self.node.outputs[index])

    def __repr__(self) -> str:
        return f"{type(self.node).__name__}({self.name})"


# By id: a wrapper keeps its node alive.
_tensors: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
_operations: weakref.WeakValueDictionary[int, Operation] = weakref.WeakValueDictionary()


def wrap(node: graph.Tensor) -> Tensor:
    """The one wrapper of `node`."""
    return _tensors.setdefault(id(node), Tensor(node))


def wrap_op(node: graph.Operation) -> Operation:
    """The one wrapper of `node`."""
    return _operations.setdefault(id(node), Operation(node))


def wrap_all(op: graph.Operation) -> Any:
    """The tensor of `op`, or a tuple if it has several."""
    return wrap(op.outputs[0]) if len(op.outputs) == 1 else tuple(map(wrap, op.outputs))


def tensor_nodes(tensors: Any, role: str) -> list[graph.Tensor]:
    """The nodes of one tensor, or of a list of them."""
    items = tensors if isinstance(tensors, list | tuple) else [tensors]
    for item in items:
        if not isinstance(item, Tensor):
            raise DefinitionError(f"{role} must be a tensor or a list of tensors, but got {describe(item)}")
    return [item.node for item in items]
