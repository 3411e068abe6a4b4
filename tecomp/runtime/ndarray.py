"""`NDArray`: a dtype, a shape and an aligned buffer of its own."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecomp.errors import ArgumentError, DefinitionError, ShapeError, public
from tecomp.ir import dtypes
from tecomp.ir.limits import MAX_RANK
from tecomp.ops.dlpack import CUDA, to_dlpack
from tecomp.runtime.arrays import Array, aligned_empty, as_array
from tecomp.runtime.cuda import arrays as gpu_arrays
from tecomp.runtime.cuda.gpu import gpu
from tecomp.runtime.device import CPU, Device, as_device


class NDArray:
    """A dtype, a shape and a 64-byte-aligned, row-major buffer. `nd.array` and `nd.empty` make one.

    >>> a = tecomp.nd.array(np.array([[1, 2], [3, 4]], "int32"))
    >>> a.shape, a.dtype
    ((2, 2), 'int32')
    >>> print(a)
    [[1 2]
     [3 4]]
    """

    __module__ = "tecomp.nd"
    __slots__ = ("__weakref__", "_array")  # the native entry reads `_array`, so it is never replaced or handed out

    def __init__(self, shape: int | Sequence[int], dtype: Any = "float32") -> None:
        self._array = aligned_empty(_as_shape(shape), dtypes.to_numpy(_as_dtype(dtype)))

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis.

        >>> tecomp.nd.empty((2, 3)).shape
        (2, 3)
        """
        return tuple(self._array.shape)

    @property
    def dtype(self) -> str:
        """The name of the element type.

        >>> tecomp.nd.empty((2, 3)).dtype
        'float32'
        """
        return self._array.dtype.name

    @property
    def device(self) -> Device:
        """Where it lives.

        >>> tecomp.nd.empty((2, 3)).device
        cpu(0)
        """
        return CPU

    def numpy(self) -> Array:
        """A copy, as a NumPy array. `asnumpy` is the same.

        >>> tecomp.nd.array([1, 2]).numpy()
        array([1, 2])
        """
        return self._array.copy()

    asnumpy = numpy

    @public
    def copyfrom(self, source: Any) -> NDArray:
        """Take the values of an array of the same shape, converted to this dtype, and return this array.

        >>> print(tecomp.nd.empty((2,)).copyfrom(np.array([1, 2])))
        [1. 2.]
        """
        values = _as_values(source)
        if values.shape != self.shape:
            raise ShapeError(f"cannot copy an array of shape {values.shape} into one of shape {self.shape}")
        self._fill(values)
        return self

    def _fill(self, values: Array) -> None:
        self._array[...] = values

    @property
    def _on_cpu(self) -> Array:
        return self._array

    @public
    def copyto(self, target: NDArray | Device) -> NDArray:
        """Copy into another `NDArray`, or into a new one on a device, and return that.

        >>> print(tecomp.nd.array([1, 2]).copyto(tecomp.nd.empty((2,), "int64")))
        [1 2]
        """
        if isinstance(target, Device):
            return array(self, target)
        if not isinstance(target, NDArray):
            raise ArgumentError(f"copyto takes an NDArray or a device, not {type(target).__name__}")
        return target.copyfrom(self)

    def flat(self) -> Array:
        """A view of all the elements along one axis.

        >>> tecomp.nd.array([[1, 2], [3, 4]]).flat()
        array([1, 2, 3, 4])
        """
        return self._on_cpu.reshape(-1)

    @public
    def scalar(self) -> Array:
        """A view of an array of rank 0.

        >>> tecomp.nd.array(7).scalar()
        array(7)
        """
        return self._view("scalar", 0)

    @public
    def vec(self) -> Array:
        """A view of an array of rank 1.

        >>> a = tecomp.nd.array([1, 2])
        >>> a.vec()[0] = 5
        >>> print(a)
        [5 2]
        """
        return self._view("vec", 1)

    @public
    def matrix(self) -> Array:
        """A view of an array of rank 2.

        >>> tecomp.nd.array([[1, 2]]).matrix()
        array([[1, 2]])
        """
        return self._view("matrix", 2)

    @public
    def shaped(self, shape: int | Sequence[int]) -> Array:
        """A view with another shape and the same number of elements.

        >>> tecomp.nd.array([1, 2, 3, 4]).shaped((2, 2)).shape
        (2, 2)
        """
        sizes = _as_shape(shape)
        if math.prod(sizes) != self._array.size:
            raise ShapeError(f"an array of shape {self.shape} has {self._array.size} elements, unlike shape {sizes}")
        return self._on_cpu.reshape(sizes)

    def _view(self, name: str, rank: int) -> Array:
        if self._array.ndim != rank:
            raise ShapeError(f"{name}() views an array of rank {rank}, but this one has shape {self.shape}")
        return self._on_cpu.view()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._on_cpu.view(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return to_dlpack(self._array, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return array, (self.numpy(),)

    def __repr__(self) -> str:
        return f"<tecomp.nd.NDArray shape={self.shape}, {CPU}>\n{self._array!r}"

    def __str__(self) -> str:
        return str(self._array)


class GpuNDArray(NDArray):
    """One on a GPU. Its `_array` is only an outline, and the native entry takes no subclass."""

    __slots__ = ("_remote",)

    def __init__(self, remote: gpu_arrays.GpuArray) -> None:
        self._remote, self._array = remote, remote.outline

    @property
    def device(self) -> Device:
        return Device("cuda", self._remote.gpu.number)

    @public
    def numpy(self) -> Array:
        return self._remote.download()

    asnumpy = numpy

    def _fill(self, values: Array) -> None:
        self._remote.upload(values)

    @property
    def _on_cpu(self) -> Array:
        raise ArgumentError("NumPy cannot view an array that is on a GPU; numpy() gives a copy")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._on_cpu if copy is False else self.numpy(), dtype, copy=None)

    def __dlpack__(self, **options: Any) -> Any:
        return self._remote.export(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self._remote.gpu.number

    def __reduce__(self) -> tuple[Any, ...]:
        return array, (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"<tecomp.nd.NDArray shape={self.shape}, {self.device}>\n{self.numpy()!r}"

    def __str__(self) -> str:
        return str(self.numpy())


def on_gpu(value: Any) -> gpu_arrays.GpuArray | None:
    """Any library's array on a GPU; None for anything else."""
    if isinstance(value, GpuNDArray):
        return value._remote
    return gpu_arrays.borrowed(value) if gpu_arrays.is_on_gpu(value) else None


@public
def array(x: Any, device: object = None, ctx: object = None) -> NDArray:
    """A copy of an array, a nested list or a number. `ctx` is the older name of `device`.

    >>> tecomp.nd.array(np.ones(2, "float32"))
    <tecomp.nd.NDArray shape=(2,), cpu(0)>
    array([1., 1.], dtype=float32)
    """
    values = _as_values(x)
    return empty(values.shape, values.dtype, device, ctx).copyfrom(values)


@public
def empty(shape: int | Sequence[int], dtype: Any = "float32", device: object = None, ctx: object = None) -> NDArray:
    """An array whose values are not set.

    >>> tecomp.nd.empty((2, 3), "int8").numpy().nbytes
    6
    """
    place = max(as_device(device), as_device(ctx), key=lambda each: each != CPU)
    if place == CPU:
        return NDArray(shape, dtype)
    return GpuNDArray(gpu_arrays.empty(gpu(place.number), _as_shape(shape), dtypes.to_numpy(_as_dtype(dtype))))


array.__module__ = empty.__module__ = "tecomp.nd"  # pickles name them


def _as_values(source: Any) -> Array:
    values = remote.download() if (remote := on_gpu(source)) else as_array(source)
    if values is None:
        try:
            values = np.asarray(source)
        except ValueError as error:
            raise ShapeError(f"a nested list is not an array: {error}") from None
    _as_dtype(values.dtype)
    return values


def _as_dtype(dtype: Any) -> str:
    try:
        return dtypes.canonical(dtype)
    except DefinitionError as error:
        raise ArgumentError(str(error)) from None


def _as_shape(shape: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)
    except TypeError:
        raise ArgumentError(f"an array's shape must be integers, not {shape!r}") from None
    if min(sizes, default=0) < 0 or len(sizes) > MAX_RANK:
        raise ShapeError(f"an array has at most {MAX_RANK} sizes, none negative, unlike shape {sizes}")
    return sizes
