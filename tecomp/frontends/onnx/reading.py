"""From a file to a `ModelProto`, and from its tensors and types to NumPy's."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tecomp.errors import ArgumentError, DefinitionError, LibraryError
from tecomp.ir import dtypes

Array: TypeAlias = "np.ndarray[Any, Any]"

_CODES: dict[str, int] = {dtype: onnx.helper.np_dtype_to_tensor_dtype(dtypes.to_numpy(dtype)) for dtype in dtypes.ALL}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


def read_model(source: Any) -> onnx.ModelProto:
    """The model at a path, in bytes or in a proto. The onnx package refuses external data outside its folder."""
    try:
        if isinstance(source, onnx.ModelProto):
            model = onnx.ModelProto()
            model.CopyFrom(source)  # later calls translate it again, so the caller's changes must not reach it
        elif isinstance(source, bytes | bytearray | memoryview):
            model = onnx.load_model_from_string(bytes(source))
        elif isinstance(source, str | os.PathLike):
            model = onnx.load_model(os.fspath(source), format="protobuf")
        else:
            raise ArgumentError(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    except (OSError, ValueError, DecodeError, onnx.checker.ValidationError) as error:
        raise LibraryError(f"the ONNX model cannot be read: {error}") from None
    if not model.graph.output or not model.opset_import:
        raise LibraryError("this is not a whole ONNX model: it has no outputs, or names no opset")
    return model


def dtype_of(code: int) -> str:
    if code in _DTYPES:
        return _DTYPES[code]
    if not code or code not in onnx.TensorProto.DataType.values():
        raise LibraryError(f"the model names the element type {code}, which ONNX does not have")
    raise DefinitionError(f"the type {onnx.TensorProto.DataType.Name(code).lower()} is not supported")


def code_of(dtype: str) -> int:
    return _CODES[dtype]


def declared_dtype(value: onnx.ValueInfoProto) -> str:
    kind = value.type.WhichOneof("value")
    if kind is None:
        raise LibraryError(f"the model gives no type for {value.name!r}")
    if kind != "tensor_type":
        raise DefinitionError(f"{kind.removesuffix('_type')} values are not supported, only tensors")
    return dtype_of(value.type.tensor_type.elem_type)


def declared_shape(value: onnx.ValueInfoProto) -> list[int | str | None] | None:
    """A number, a name or None for each axis; None if even the rank is open."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param.strip("?") or None
        for size in value.type.tensor_type.shape.dim
    ]


def array_of(tensor: onnx.TensorProto) -> Array:
    dtype_of(tensor.data_type)
    if onnx.external_data_helper.uses_external_data(tensor):
        raise LibraryError(f"the data of {tensor.name!r} is in another file, so load the model by its path")
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a size is negative")
        array: Array = onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise LibraryError(f"the tensor {tensor.name!r} is damaged: {error}") from None
    return array


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    """As Python's value, with text decoded."""
    try:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == onnx.AttributeProto.STRINGS:
            return [item.decode() for item in value]
        return value.decode() if isinstance(value, bytes) else value
    except ValueError as error:
        raise LibraryError(f"the attribute {attribute.name!r} is damaged: {error}") from None
