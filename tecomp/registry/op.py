"""An op, as the user holds it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tecomp.driver.jit import JitFunction
from tecomp.errors import ShapeError, public
from tecomp.lang.tensor import wrap_all
from tecomp.ops.operands import is_array, view_array
from tecomp.registry.context import run_shape_function
from tecomp.registry.definition import OpDefinition
from tecomp.registry.specialization import Specialization
from tecomp.runtime.device import as_device


class Op:
    """What `register_op` gives. Call it on arrays to run it, or on tensors to join their graph.

    >>> tecomp.get_op("MatMul")(np.eye(2), np.array([[1.0, 2.0]]), transpose_b=True)
    array([[1.],
           [2.]])
    """

    def __init__(self, definition: OpDefinition) -> None:
        self._definition, self._signature = definition, definition.signature
        self._traces: JitFunction | None = None  # made at the first call after each new kernel
        # By these, `grad` and `to_torch` take an op for a jit function.
        self.__name__, self.__signature__ = definition.name, self._signature.parameters()
        self._static_parameters = tuple(self._signature.attrs)

    @property
    def name(self) -> str:
        """The name given to `register_op`."""
        return self._definition.name

    def __repr__(self) -> str:
        return f"<op {self._signature}>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_traces": None}

    @public
    def kernel(self, device: Any = "cpu", **types: Any) -> Any:
        """A decorator for the function of tensors that computes the op, for the dtypes listed or else for all.

        Where two kernels fit, the one that names more types is used, and of those the later one. On a GPU, one
        with `device="gpu"` goes before the CPU's.

        >>> half = tecomp.register_op("Half", inputs=["x: T"], outputs=["y: T"], types={"T": ["int64", "float64"]})
        >>> @half.kernel(device="cpu", T="int64")
        ... def _(x):
        ...     return x >> 1
        >>> half(np.array([7]))
        array([3])
        """
        if callable(device):
            return self.kernel(**types)(device)
        self._definition.refuse_if_builtin()
        kind = as_device(device).kind
        listed = {name: self._definition.kernel_dtypes(name, choices) for name, choices in types.items()}

        @public
        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            self._definition.add_kernel(function, listed, kind)
            self._traces = None
            return function

        return register

    @public
    def specialize(self, /, ranks: Sequence[int], **attrs: Any) -> Specialization:
        """The op for inputs of these ranks and for these attributes, as `export_op_library` takes it.

        >>> tecomp.get_op("MatMul").specialize(ranks=[2, 2], transpose_a=True)
        MatMul.specialize(ranks=[2, 2], transpose_a=True, transpose_b=False)
        """
        return Specialization(self._definition, ranks, self._signature.complete(attrs))

    def _jitted(self) -> JitFunction:
        def call(*args: Any, **kwargs: Any) -> Any:
            arguments = dict(self.__signature__.bind(*args, **kwargs).arguments)
            inputs = [arguments.pop(slot.name) for slot in self._signature.inputs]
            return wrap_all(self._definition.join(inputs, self._signature.complete(arguments)))

        vars(call).update(__signature__=self.__signature__)
        call.__name__ = self.name
        return JitFunction(call, self._static_parameters)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        traces = self._traces = self._traces or self._jitted()
        try:
            return traces(*args, **kwargs)
        except ShapeError as error:
            raise self._in_numbers(error, args, kwargs) from None

    def _in_numbers(self, error: ShapeError, args: Sequence[Any], attrs: Mapping[str, Any]) -> ShapeError:
        """A trace has symbolic sizes. The shape function says more with those of the arrays."""
        shape_fn = self._definition.shape_fn
        if shape_fn and len(args) == len(self._signature.inputs) and all(map(is_array, args)):
            shapes = [view_array(array).shape for array in args]
            try:
                public(run_shape_function)(shape_fn, self._signature, shapes, self._signature.complete(attrs))
            except ShapeError as plainer:
                return ShapeError(*plainer.args)
        return error
