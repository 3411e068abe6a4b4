"""Op libraries: registered ops, with their shape checks and gradients, in a file that holds no Python."""

from __future__ import annotations

import keyword
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tecomp.arith.evaluate import evaluate
from tecomp.autodiff.rebuild import rebuild
from tecomp.errors import ArgumentError, DefinitionError, GradientError, LibraryError, ShapeError, public
from tecomp.ir import graph
from tecomp.ir.expr import Expr, Var
from tecomp.ir.traverse import substitute
from tecomp.lang.tensor import Tensor, wrap
from tecomp.ops.sizes import Needs
from tecomp.registry.definition import OpCall, OpDefinition
from tecomp.registry.op import Op
from tecomp.registry.signature import parse_signature
from tecomp.registry.specialization import Specialization
from tecomp.runtime.files import as_path, read_file, write_files
from tecomp.storage import op_library
from tecomp.storage.fields import expect, loading
from tecomp.storage.op_library import OpForm, StoredOp


class OpLibrary:
    """Its attributes are the ops of a file, and nothing else."""

    def __init__(self, ops: Mapping[str, Op]) -> None:
        vars(self).update(ops)

    def __getattr__(self, name: str) -> Op:
        raise _NoSuchOp(f"this library has no op {name!r}; it has {', '.join(vars(self))}")

    def __repr__(self) -> str:
        return f"OpLibrary({', '.join(vars(self))})"


class _NoSuchOp(LibraryError, AttributeError):
    """An `AttributeError` too, as `hasattr` and IPython expect."""


@public
def export_op_library(path: str | os.PathLike[str], specializations: Iterable[Specialization]) -> None:
    """Write ops to a file, each for the ranks and attributes that `op.specialize` names and for all its dtypes.

    The file holds their formulas, shape checks and gradients. It needs no toolchain, and loads on any CPU.

    >>> square = tecomp.register_op("Square", inputs=["x: float32"], outputs=["y: float32"])
    >>> _ = square.kernel(device="cpu")(lambda x: x * x)
    >>> tecomp.export_op_library("ops.tar", [square.specialize(ranks=[1]), square.specialize(ranks=[2])])
    >>> tecomp.load_op_library("ops.tar")
    OpLibrary(square)
    """
    file = as_path(path)
    items = list(specializations) if isinstance(specializations, Iterable) else [None]
    if not items or not all(isinstance(item, Specialization) for item in items):
        raise ArgumentError("export_op_library takes a list of one or more results of op.specialize(ranks=[…])")
    ops: dict[OpDefinition, StoredOp] = {}
    for item in items:
        signature = item._op.signature
        stored = StoredOp(signature.name, signature.inputs, signature.outputs, signature.types, signature.attrs, [])
        ops.setdefault(item._op, stored).forms.extend(item._forms())
    names = [_attribute(op.name) for op in ops.values()]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise DefinitionError(f"two different ops would both be the library's attribute {repeated[0]!r}")
    write_files({file: op_library.dumps(list(ops.values()))})


@public
def load_op_library(path: str | os.PathLike[str]) -> OpLibrary:
    """The ops in a file that `export_op_library` wrote, as snake_case attributes. Nothing is registered globally.

    Load only files that you would trust as native code.

    >>> cube = tecomp.register_op("ToTheThird", inputs=["x: float64"], outputs=["y: float64"])
    >>> _ = cube.kernel(device="cpu")(lambda x: x * x * x)
    >>> tecomp.export_op_library("ops.tar", [cube.specialize(ranks=[1])])
    >>> library = tecomp.load_op_library("ops.tar")
    >>> tecomp.grad(lambda x: library.to_the_third(x).sum())(np.array([1.0, 2.0]))
    array([ 3., 12.])
    """
    data = read_file(path)
    with loading(os.fspath(path)):
        stored = op_library.loads(data)
        ops = {_attribute(op.name): _Loaded(op).op() for op in stored}
        expect(len(ops) == len(stored), "two of its ops have one name")
    return OpLibrary(ops)


def _attribute(name: str) -> str:
    snake = re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
    return f"{snake}_" if keyword.iskeyword(snake) else snake


class _Loaded:
    """The kernel and the gradient rule of a stored op: each copies a stored graph onto the tensors of a call."""

    def __init__(self, stored: StoredOp) -> None:
        self._stored = stored

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (op_library.dumps([self._stored]),)

    def op(self) -> Op:
        stored = self._stored
        inputs, outputs = ([f"{name}: {kind}" for name, kind in slots] for slots in (stored.inputs, stored.outputs))
        definition = OpDefinition(parse_signature(stored.name, inputs, outputs, stored.types, stored.attrs))
        definition.add_kernel(self._kernel, {})
        definition.rule = self._gradient
        return Op(definition)

    def _kernel(self, /, *inputs: Tensor, **attrs: Any) -> list[Tensor]:
        form = self._form(inputs, attrs)
        sizes = _sizes(form, inputs)
        for op in reversed(graph.operations(form.outputs)):  # constant sizes are refused now, as the op itself would
            for condition, message, error in op.requires:
                if not (settled := substitute(condition, sizes)).free:
                    Needs(self._stored.name).that(evaluate(settled, {}), message, error)
        return _copy(form.outputs, form.inputs, inputs, sizes)

    def _gradient(self, call: OpCall, *heads: Tensor) -> list[Tensor | None]:
        form = self._form(call.inputs, call.attrs)
        if form.gradients is None:
            raise GradientError(f"{self._stored.name} was exported with no gradient; register one on the loaded op")
        old, new = (*form.inputs, *form.outputs, *form.heads), (*call.inputs, *call.outputs, *heads)
        copies = iter(_copy([each for each in form.gradients if each], old, new, _sizes(form, call.inputs)))
        return [next(copies) if each else None for each in form.gradients]

    def _form(self, inputs: Sequence[Tensor], attrs: Mapping[str, Any]) -> OpForm:
        name, forms = self._stored.name, self._stored.forms
        wanted = op_library.encode_attrs(attrs)
        alike = [form for form in forms if op_library.encode_attrs(form.attrs) == wanted]
        if not alike:
            raise LibraryError(_absent(name, "attributes", dict(attrs), [form.attrs for form in forms]))
        ranks = [tensor.ndim for tensor in inputs]
        ranked = [form for form in alike if _ranks(form) == ranks]
        if not ranked:
            raise ShapeError(_absent(name, "input ranks", ranks, map(_ranks, alike)))
        types = [tensor.dtype for tensor in inputs]
        for form in ranked:
            if _dtypes(form) == types:
                return form
        raise ArgumentError(_absent(name, "input dtypes", types, map(_dtypes, ranked)))


def _unpickled(data: bytes) -> _Loaded:
    return _Loaded(op_library.loads(data)[0])


def _ranks(form: OpForm) -> list[int]:
    return [len(tensor.shape) for tensor in form.inputs]


def _dtypes(form: OpForm) -> list[str]:
    return [tensor.dtype for tensor in form.inputs]


def _absent(name: str, what: str, wanted: object, present: Iterable[object]) -> str:
    return f"{name} was exported for the {what} {' and '.join(dict.fromkeys(map(str, present)))}, not {wanted}"


def _sizes(form: OpForm, inputs: Sequence[Tensor]) -> dict[Var, Expr]:
    return {
        var: size
        for stored, given in zip(form.inputs, inputs, strict=True)
        for var, size in zip(stored.shape, given.node.shape, strict=True)
        if isinstance(var, Var)
    }


def _copy(
    results: Sequence[graph.Tensor], old: Sequence[graph.Tensor], new: Sequence[Tensor], sizes: Mapping[Var, Expr]
) -> list[Tensor]:
    tensors = {stored: given.node for stored, given in zip(old, new, strict=True)}
    return [wrap(tensor) for tensor in rebuild(results, tensors, sizes)]
