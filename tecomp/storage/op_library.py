"""Ops as bytes: each with its signature, and one traced graph for every choice of ranks, dtypes and attributes."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tecomp.errors import DefinitionError, LibraryError
from tecomp.ir import dtypes
from tecomp.ir.expr import Var
from tecomp.ir.graph import Placeholder, Tensor
from tecomp.storage import archive
from tecomp.storage.decode import Decoder, floats
from tecomp.storage.encode import Encoder, number
from tecomp.storage.fields import expect, record, row, typed, word

_TYPES = {kind.__name__: kind for kind in (bool, int, float, str, tuple, list, object)}


class OpForm(NamedTuple):
    attrs: Mapping[str, Any]
    inputs: tuple[Tensor, ...]  # placeholders, each size of which is a variable of its own
    outputs: tuple[Tensor, ...]
    heads: tuple[Tensor, ...]  # a placeholder for the cotangent of each output
    gradients: tuple[Tensor | None, ...] | None  # for each input; None if the op has no gradient


class StoredOp(NamedTuple):
    name: str
    inputs: Sequence[tuple[str, str]]  # a name, and a dtype or a key of `types`
    outputs: Sequence[tuple[str, str]]
    types: Mapping[str, Sequence[str]]
    attrs: Mapping[str, Any]  # a default, or the Python type of a required attribute
    forms: list[OpForm]


def dumps(ops: Sequence[StoredOp]) -> bytes:
    encoder, entries = Encoder(), []
    for op in ops:
        entries.append(
            {
                "name": op.name,
                "inputs": [list(slot) for slot in op.inputs],
                "outputs": [list(slot) for slot in op.outputs],
                "types": {name: list(choices) for name, choices in op.types.items()},
                "attrs": encode_attrs(op.attrs),
                "forms": [_encode_form(form, encoder) for form in op.forms],
            }
        )
    encoder.check_storable("the op library")
    return archive.pack(archive.OP_LIBRARY, {"ops": entries, "graph": encoder.entries()}, encoder.arrays)


def loads(data: bytes) -> list[StoredOp]:
    document, arrays = archive.unpack(archive.OP_LIBRARY, data)
    ops, graph = record(document, "ops", "graph")
    decoder = Decoder(graph, arrays)
    return [_decode_op(op, decoder) for op in typed(ops, list)]


def encode_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Two values have equal codes only if no kernel could tell them apart: 0.0 is not -0.0, nor is 1 `True`."""
    return {name: _encode_value(value, name) for name, value in attrs.items()}


def _encode_value(value: Any, name: str) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return ["bool", bool(value)]
    if isinstance(value, numbers.Integral):
        return ["int", int(value)]
    if isinstance(value, float | np.floating):
        return ["float", number(float(value))]
    if isinstance(value, tuple | list):
        return ["tuple", [_encode_value(item, name) for item in value]]
    if isinstance(value, type) and value in _TYPES.values():
        return ["required", value.__name__]
    raise DefinitionError(
        f"an op library cannot hold the attribute {name}={value!r:.60}; it holds None, bools, ints, floats, strings, "
        "and tuples of those"
    )


def _decode_value(code: Any) -> Any:
    match code:
        case None | str():
            return code
        case ["bool", value]:
            return typed(value, bool)
        case ["int", value]:
            return typed(value, int)
        case ["float", value]:
            return floats(value, 1)[0]
        case ["tuple", items]:
            return tuple([_decode_value(item) for item in typed(items, list)])
        case ["required", kind]:
            return _TYPES[word(kind, _TYPES)]
    raise LibraryError("an attribute has an unknown form")


def _decode_attrs(codes: Any) -> dict[str, Any]:
    return {name: _decode_value(code) for name, code in typed(codes, dict).items()}


def _encode_form(form: OpForm, encoder: Encoder) -> dict[str, Any]:
    return {
        "attrs": encode_attrs(form.attrs),
        "inputs": encoder.add(form.inputs),
        "outputs": encoder.add(form.outputs),
        "heads": encoder.add(form.heads),
        "gradients": form.gradients and [each and encoder.add([each])[0] for each in form.gradients],
    }


def _decode_op(entry: Any, decoder: Decoder) -> StoredOp:
    name, inputs, outputs, types, attrs, forms = record(entry, "name", "inputs", "outputs", "types", "attrs", "forms")
    choices = {key: [word(dtype, dtypes.ALL) for dtype in typed(row, list)] for key, row in typed(types, dict).items()}
    op = StoredOp(typed(name, str), _slots(inputs), _slots(outputs), choices, _decode_attrs(attrs), [])
    op.forms.extend([_decode_form(form, op, decoder) for form in typed(forms, list)])
    return op


def _slots(slots: Any) -> list[tuple[str, str]]:
    return [(typed(name, str), typed(kind, str)) for name, kind in [row(slot, 2) for slot in typed(slots, list)]]


def _decode_form(entry: Any, op: StoredOp, decoder: Decoder) -> OpForm:
    attrs, inputs, outputs, heads, gradients = record(entry, "attrs", "inputs", "outputs", "heads", "gradients")
    form = OpForm(
        _decode_attrs(attrs),
        decoder.all(row(inputs, len(op.inputs)), Tensor),
        decoder.all(row(outputs, len(op.outputs)), Tensor),
        decoder.all(row(heads, len(op.outputs)), Tensor),
        None
        if gradients is None
        else tuple([None if each is None else decoder.get(each, Tensor) for each in row(gradients, len(op.inputs))]),
    )
    sizes = [size for tensor in form.inputs for size in tensor.shape]
    expect(all(isinstance(size, Var) for size in sizes) and len(set(sizes)) == len(sizes), "an input is not generic")
    expect(all(isinstance(tensor.op, Placeholder) for tensor in form.inputs + form.heads), "an input is computed")
    return form
