"""The real arrays of a call, as placeholders."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecomp.frontends.python.capture import current
from tecomp.frontends.python.memory import Memory, View
from tecomp.frontends.python.steps import Step
from tecomp.ir import dtypes
from tecomp.ir.expr import Var
from tecomp.lang import te
from tecomp.lang.expr import wrap
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import as_tensor, is_array, view_array

PLURAL = 2  # stands for every size but 0 and 1
SUPPORTED = ", ".join(dtypes.ALL)
_ANY_PLURAL = -1
# What a subclass of ndarray may define, and still compute as an ndarray does.
_HARMLESS = frozenset(
    "__module__ __doc__ __dict__ __weakref__ __new__ __init__ __array_finalize__ __array_wrap__ __array_priority__ "
    "__repr__ __str__ __reduce__ __firstlineno__ __static_attributes__".split()
)


def acts_as_ndarray(kind: type) -> bool:
    """Whether its instances compute as NumPy's own arrays do. Those of `np.matrix` and masked arrays do not."""
    if kind is np.ndarray:
        return True
    own = [base for base in kind.__mro__ if base not in (np.ndarray, np.memmap, np.recarray, object)]
    return not any(hasattr(np.ndarray, name) and name not in _HARMLESS for base in own for name in vars(base))


def real_array(value: Any) -> np.ndarray[Any, Any]:
    return np.asarray(view_array(value))


def new_input(given: Step, name: str, *, symbolic: bool, data: bool) -> View:
    """With `symbolic`, sizes of 2 or more are variables. With `data`, only the kernel may read its elements."""
    capture, source = current(), Step(real_array, given)
    array = source.value
    if capture.options.joins:
        memory = Memory(as_tensor(array), source)
        memory.obstacle = "the function was called on tensors, whose graph changes no array"
        return View(memory)
    sizes = tuple([_ANY_PLURAL if symbolic and size >= PLURAL else size for size in array.shape])
    shape = [_size(given, name, axis) if size == _ANY_PLURAL else size for axis, size in enumerate(sizes)]
    if not given.drawn:
        capture.kernel_guards.append(Step(_is_like, given, array.dtype.name, sizes))
    memory = Memory(te.placeholder(shape, array.dtype.name, name=name), source.marked(data=data), source)
    capture.inputs.append(view := View(memory))
    memory.given = view.given = given
    return view


def new_scalar(given: Step, name: str) -> Tensor:
    tensor = te.placeholder((), given.value.dtype.name, name=name)
    current().scalars[tensor] = given
    return tensor


def is_supported(dtype: np.dtype[Any]) -> bool:
    return dtype.name in dtypes.ALL


def _size(given: Step, name: str, axis: int) -> Any:
    variable = Var(f"{name}.shape[{axis}]", nonnegative=True, role="plural")
    current().variables[variable] = Step(operator.getitem, Step(getattr, given, "shape"), axis)
    return wrap(variable)


def _is_like(value: Any, dtype: str, sizes: Sequence[int]) -> bool:
    if not (acts_as_ndarray(type(value)) if isinstance(value, np.ndarray) else is_array(value)):
        return False
    array = view_array(value)
    if array.dtype.name != dtype or array.ndim != len(sizes):
        return False
    return all(
        size >= PLURAL if known == _ANY_PLURAL else size == known
        for size, known in zip(array.shape, sizes, strict=True)
    )
