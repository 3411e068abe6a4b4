"""NumPy's functions and array methods that have a formula, and which of them give views."""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tecomp.frontends.python import indexing, numbers, ufuncs
from tecomp.frontends.python.arrays import Array, attribute, method
from tecomp.frontends.python.capture import current
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.operands import (
    Fresh,
    NoFormula,
    Viewed,
    Written,
    converted,
    fixed,
    operand_of,
    size_of,
    spread,
    tensor_of,
)
from tecomp.frontends.python.trees import map_leaves
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops import creation, einstein, elementwise, joining, products, shapes
from tecomp.ops.methods import FUNCTIONS, REDUCTIONS

Rule = Callable[..., Any]

# Parameters that decide the form of the graph, and those that are sizes, by the names that NumPy and `ops` give them.
FIXED_PARAMETERS = frozenset("axis axes axis1 axis2 keepdims decimals mode dtype optimize".split())
_SIZES = frozenset("shape shift reps pad_width k".split())
_SEQUENCES = frozenset("arrays operands".split())
_MATH = "exp expm1 log log1p log2 log10 sqrt sin cos tan asin acos atan atan2 sinh cosh tanh erf".split()
_signature = functools.cache(inspect.signature)


def bind(function: Callable[..., Any], args: Any, options: dict[str, Any]) -> inspect.BoundArguments:
    try:
        return _signature(function).bind(*args, **options)
    except TypeError as error:
        raise NoFormula(f"has no formula for these arguments: {error}") from None


def _argument(name: str, value: Any) -> Any:
    if name in FIXED_PARAMETERS:
        return fixed(value)
    if name in _SIZES:
        return size_of(value)
    if name in _SEQUENCES:
        return tuple([item if isinstance(item, str) else tensor_of(item) for item in value])
    if name == "constant_values":
        return map_leaves(operand_of, value)
    return value if isinstance(value, str | None) else operand_of(value)


def _by_operator(function: Callable[..., Tensor], keeps_rank_0: bool = False) -> Rule:
    """The rule of a function that `ops` has under the same name."""

    def rule(*args: Any, out: Any = None, order: Any = "C", **options: Any) -> Any:
        if order != "C":
            raise NoFormula(f"has no formula with order={order!r}")
        bound = bind(function, args, {name: x for name, x in options.items() if name != "dtype" or x is not None})
        bound.arguments.update({name: _argument(name, value) for name, value in bound.arguments.items()})
        result = function(*bound.args, **bound.kwargs)
        if out is None:
            return Fresh(result) if keeps_rank_0 else result
        if ufuncs.writable(out).dtype.name != result.dtype or out.ndim != result.ndim:
            raise NoFormula(f"has a formula only for an out= of rank {result.ndim} and dtype {result.dtype}")
        return ufuncs.stored(result, out)

    return rule


def as_array(value: Any) -> Array:
    """`np.asarray(value)`, or the scalar that `value` is."""
    found = value if isinstance(value, Array) else current().python.call_numpy(np.asarray, [value], {})
    assert isinstance(found, Array)
    return found


def _view(function: Callable[..., Tensor], **how: bool) -> Rule:
    def rule(a: Any, *args: Any, **options: Any) -> Any:
        array = as_array(a)
        bound = bind(function, (None, *args), options)
        rest = {name: _argument(name, value) for name, value in list(bound.arguments.items())[1:]}
        select = functools.partial(function, **rest)
        return select(array.tensor) if array.is_scalar else Viewed(array, select, **how)

    return rule


def _in_order(order: Any) -> bool:
    """Whether it is Fortran's."""
    if order not in ("C", "F", None):
        raise NoFormula(f"has no formula with order={order!r}, which depends on the strides")
    return bool(order == "F")


def _reshaped(a: Any, shape: Any, order: Any = "C") -> Tensor:
    if not _in_order(order):
        return shapes.reshape(a, shape)
    return shapes.transpose(
        shapes.reshape(shapes.transpose(a), shape[::-1] if isinstance(shape, tuple | list) else shape)
    )


def _reshape(a: Any, shape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    array, sizes = as_array(a), map_leaves(_asked_size, size_of(shape))
    if copy is False:
        raise NoFormula("has no formula with copy=False")
    select = functools.partial(_reshaped, shape=sizes, order=order)
    if array.is_scalar:
        return select(array.tensor)
    return Fresh(select(array.tensor)) if copy else Viewed(array, select, unsure=True)


def _asked_size(size: Any) -> Any:
    """A formula that may be -1 is told apart by a guard."""
    if isinstance(size, int | np.integer) or not size.node.args or not any(x.role == "number" for x in size.node.free):
        return size
    number = numbers.from_formula(size.node)
    return size if number.step is None else numbers.formula(numbers.fitted(number, 0, numbers.GREATEST))


def _raveled(x: Tensor, order: Any) -> Tensor:
    return shapes.ravel(shapes.transpose(x) if x.ndim > 1 and _in_order(order) else x)


def _ravel(a: Any, order: Any = "C") -> Any:
    array, select = as_array(a), functools.partial(_raveled, order=order)
    return select(array.tensor) if array.is_scalar else Viewed(array, select, unsure=True)


def _gathering(rule: Rule, default: Any) -> Rule:
    """`x.reshape(2, 3)` is `x.reshape((2, 3))`."""
    return lambda x, *items, **options: rule(x, items[0] if len(items) == 1 else items or default, **options)


def _itself(x: Tensor) -> Tensor:
    return x


def _array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: Any = False, ndmin: Any = 0
) -> Any:
    kept = isinstance(object, Array) and not object.is_scalar and not copy and (dtype is None or object.dtype == dtype)
    added = tuple(range(fixed(ndmin) - tensor_of(object).ndim)) if ndmin else ()
    select = functools.partial(shapes.expand_dims, axis=added) if added else _itself
    if kept:
        sure = order in ("K", "A", None)
        return object if sure and not added else Viewed(object, select, unsure=not sure)
    if copy is False:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return Fresh(select(tensor_of(object) if dtype is None else converted(object, dtypes.canonical(dtype))))


def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return _array(a, dtype, copy=copy, order=order)


def _astype(
    x: Array, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: Any = True, copy: Any = True
) -> Any:
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(
            f"Cannot cast array data from {x.dtype!r} to {np.dtype(dtype)!r} according to the rule {casting!r}"
        )
    return elementwise.astype(x.tensor, dtype) if x.is_scalar else _array(x, dtype, copy=copy or None, order=order)


def _part(name: str) -> Rule:
    def rule(val: Any) -> Any:
        if isinstance(val, Number):
            return getattr(val, name)
        array, select = as_array(val), getattr(elementwise, name)
        if array.is_scalar:
            return select(array.tensor)
        if array.dtype.kind == "c":
            return Viewed(array, select)
        return array if name == "real" else Viewed(array, select, readonly=True)

    return rule


def _unchanged_if(kinds: str, rule: Rule) -> Rule:
    """For a function that may give the array itself when its dtype leaves nothing to do."""

    def checked(a: Any, *args: Any, **options: Any) -> Any:
        result = rule(a, *args, **options)
        if isinstance(a, Array) and not a.is_scalar and a.dtype.kind in kinds and result is a.tensor:
            return Viewed(a, _itself, unsure=True)
        return result

    return checked


def _conjugate(x: Array) -> Any:
    return ufuncs.apply(np.conjugate, x) if x.dtype.kind == "c" else x


def _einsum(*operands: Any, **options: Any) -> Any:
    """With one operand and no sum, NumPy gives a view."""
    result = _by_operator(einstein.einsum)(*operands, **options)
    if len(operands) == 2 and isinstance(operands[1], Array) and isinstance(result, Tensor) and result.ndim:
        return Viewed(operands[1], functools.partial(einstein.einsum, operands[0]), unsure=True)
    return result


def _where(condition: Any, *choices: Any) -> Any:
    if len(choices) != 2:
        raise NoFormula("gives a shape that depends on data when it has one argument")
    dtype = elementwise.where(*map(operand_of, (condition, *choices))).dtype
    if dtypes.is_integer(dtype):
        choices = tuple([numbers.fitted(x, *dtypes.integer_range(dtype)) for x in choices])
    return Fresh(elementwise.where(*map(operand_of, (condition, *choices))))


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Fresh:
    value = tensor_of(fill_value) if dtype is None else converted(fill_value, dtypes.canonical(dtype))
    return Fresh(shapes.broadcast_to(value, size_of(shape)))


def _filled(value: int) -> Rule:
    return lambda shape, dtype=None, order="C": _full(shape, value, float if dtype is None else dtype)


def _full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None
) -> Fresh:
    like = tensor_of(a)
    return _full(like.shape if shape is None else shape, fill_value, like.dtype if dtype is None else dtype)


def _filled_like(value: int) -> Rule:
    return lambda a, *args, **options: _full_like(a, value, *args, **options)


def _arange(*bounds: Any, **options: Any) -> Tensor:
    if any(isinstance(x, Array) and x.dtype.kind != "i" for x in (*bounds, *options.values())):
        raise NoFormula("has no formula for bounds that are arrays")
    bound = bind(creation.arange, bounds, options)
    bound.arguments.update({name: size_of(x) for name, x in bound.arguments.items()})
    return creation.arange(*bound.args, **bound.kwargs)


def _copy_to(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> Written:
    target, weak = ufuncs.writable(dst), numbers.is_number(src)
    source = np.result_type(numbers.weak_kind(src)(), target.dtype) if weak else dtypes.to_numpy(tensor_of(src).dtype)
    if not np.can_cast(source, target.dtype, casting):
        raise TypeError(f"Cannot cast array data from {source!r} to {target.dtype!r} according to the rule {casting!r}")
    return ufuncs.stored(converted(src, target.dtype.name), target, where)._replace(returned=False)


def _fill(x: Array, value: Any) -> Written:
    new = converted(value, ufuncs.writable(x).dtype.name)
    if new.ndim:
        raise ValueError("setting an array element with a sequence.")
    return Written(x, lambda old: (old, spread(new, old.shape, "fill")))


def _item(x: Array, *position: Any) -> Any:
    if not x.window.step.data:
        raise NoFormula("runs in Python")
    key = position[0] if len(position) == 1 else position
    element = (
        (x[key] if isinstance(key, tuple) else x.ravel()[key]).tensor if position else shapes.reshape(x.tensor, ())
    )
    if element.dtype == "uint64":
        current().check(element > numbers.GREATEST, OverflowError, "a Python integer from data needs more than 64 bits")
    return Number(element().astype(numbers.DTYPES[numbers.weak_kind(element())]).node, None)


def _to_python(function: Callable[..., Any]) -> Rule:
    """`float(x)` and its kin."""

    def rule(x: Array, *digits: Any) -> Any:
        if x.ndim and function in (math.floor, math.ceil, math.trunc, round):  # tensors took these before arrays did
            return function(x.tensor, *digits)
        if digits:
            return np.round(x, *digits)
        if x.ndim:
            raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
        return numbers.operate(function, _item(x))

    return rule


def _from_math(name: str) -> Rule:
    def rule(*args: Any) -> Number:
        values = [numbers.formula(_to_python(float)(x) if isinstance(x, Array) else x) * 1.0 for x in args]
        result = getattr(te, name)(*values)
        invalid = te.all(*[te.isfinite(x) for x in values], ~te.isfinite(result))
        current().check(tensor_of(invalid), ValueError, f"math.{name} has no finite value here")
        return Number(result.node, None)

    return rule


def _on_samples(function: Callable[..., Any]) -> Rule:
    """For a function that looks only at types."""

    def sample(x: Any) -> Any:
        if isinstance(x, Array):
            return x.dtype.type(0) if x.is_scalar else np.zeros((1,) * x.ndim, x.dtype)
        return x.kind() if isinstance(x, Number) else x

    return lambda *args, **options: function(*map_leaves(sample, args), **options)


def _scalar_type(kind: type) -> Rule:
    return lambda x: converted(x, dtypes.canonical(kind))


_same_names = {getattr(np, name): _by_operator(function) for name, function in FUNCTIONS.items()}
_transpose, _squeeze, _swapaxes = _view(shapes.transpose), _view(shapes.squeeze), _view(shapes.swapaxes)
_round = _unchanged_if("iu", _same_names[np.round])

RULES: dict[Any, Rule] = {
    **_same_names,
    **{method(name): _same_names[getattr(np, name)] for name in f"{REDUCTIONS} clip take dot".split()},
    **{function: functools.partial(ufuncs.by_operator, function) for function in ufuncs.OPERATORS | ufuncs.IN_PLACE},
    **{function: _to_python(function) for function in (int, float, complex, round, math.floor, math.ceil, math.trunc)},
    **{kind: _scalar_type(kind) for kind in set(np.sctypeDict.values()) if np.dtype(kind).name in dtypes.ALL},
    **{
        f: _on_samples(f)
        for f in (np.isscalar, np.result_type, np.iscomplexobj, np.isrealobj, np.iterable, np.can_cast)
    },
    **{getattr(math, name): _from_math(name) for name in _MATH},
    operator.getitem: indexing.get,
    operator.setitem: indexing.assign,
    np.matmul: functools.partial(ufuncs.apply, np.matmul),
    np.transpose: _transpose,
    attribute("T"): _transpose,
    method("transpose"): _gathering(_transpose, None),
    np.squeeze: _squeeze,
    method("squeeze"): _squeeze,
    np.swapaxes: _swapaxes,
    method("swapaxes"): _swapaxes,
    np.expand_dims: _view(shapes.expand_dims),
    np.flip: _view(joining.flip),
    np.broadcast_to: lambda array, shape: _view(shapes.broadcast_to, readonly=True)(array, shape),
    np.reshape: _reshape,
    method("reshape"): _gathering(_reshape, ()),
    np.ravel: _ravel,
    method("ravel"): _ravel,
    method("flatten"): lambda x, order="C": _raveled(x.tensor, order),
    **{key: _part(name) for name in ("real", "imag") for key in (getattr(np, name), attribute(name))},
    method("conj"): _conjugate,
    method("conjugate"): _conjugate,
    np.round: _round,
    np.around: _round,
    method("round"): _round,
    np.einsum: _einsum,
    np.where: _where,
    np.tensordot: _by_operator(products.tensordot, keeps_rank_0=True),
    np.array: _array,
    np.asarray: _asarray,
    np.asanyarray: _asarray,
    np.ascontiguousarray: lambda a, dtype=None: _array(a, dtype, copy=None, order="C", ndmin=1),
    np.asfortranarray: lambda a, dtype=None: _array(a, dtype, copy=None, order="F", ndmin=1),
    np.copy: lambda a, order="K": Fresh(tensor_of(a)),
    method("copy"): lambda x, order="C": x.tensor if x.is_scalar else Fresh(x.tensor),
    np.astype: lambda x, dtype, copy=True: _astype(x, dtype, copy=copy),
    method("astype"): _astype,
    method("view"): lambda x: Viewed(x, _itself),
    method("item"): _item,
    np.full: _full,
    np.full_like: _full_like,
    **{getattr(np, name): _filled(name == "ones") for name in ("zeros", "ones", "empty")},
    **{getattr(np, f"{name}_like"): _filled_like(name == "ones") for name in ("zeros", "ones", "empty")},
    np.arange: _arange,
    np.copyto: _copy_to,
    method("fill"): _fill,
    np.shape: lambda a: as_array(a).shape,
    np.ndim: lambda a: as_array(a).ndim,
    np.size: lambda a, axis=None: as_array(a).size if axis is None else as_array(a).shape[fixed(axis)],
}


def ufunc_of(function: Any) -> np.ufunc | None:
    """The ufunc that it is, or that it calls as an operator."""
    if isinstance(function, np.ufunc):
        return function
    return ufuncs.OPERATORS.get(function) if isinstance(function, Hashable) else None


def rule_for(function: Any) -> Rule | None:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return functools.partial(indexing.at, owner) if function.__name__ == "at" else None
    if isinstance(function, np.ufunc):
        return functools.partial(ufuncs.apply, function)
    return RULES.get(function) if isinstance(function, Hashable) else None
