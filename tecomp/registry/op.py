"""An op: a signature, a shape function, kernels and a gradient rule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tecomp.driver.jit import JitFunction
from tecomp.errors import ArgumentError, DefinitionError, ShapeError, public, user_location
from tecomp.ir import dtypes, graph
from tecomp.lang.expr import Expr, as_expr, describe
from tecomp.lang.promotion import rank
from tecomp.lang.stages import as_function
from tecomp.lang.tensor import Tensor, wrap, wrap_all
from tecomp.ops.operands import as_tensor, is_array, is_scalar, stage, view_array
from tecomp.ops.sizes import Needs, show
from tecomp.registry.context import InferenceContext, run_shape_function
from tecomp.registry.signature import Signature, Slot, dtype_list
from tecomp.registry.specialization import Specialization
from tecomp.registry.unknowns import PartialShape
from tecomp.runtime.ndarray import as_device


class OpCall(NamedTuple):
    """One use of an op, as its gradient rule sees it."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attrs: Mapping[str, Any]


class _Kernel(NamedTuple):
    types: dict[str, tuple[str, ...]]  # a type that it does not name may be any dtype
    function: Callable[..., Any]

    def __str__(self) -> str:
        return ", ".join(["cpu", *[f"{name}={' or '.join(choices)}" for name, choices in self.types.items()]])


class Op:
    """What `register_op` gives. Call it on arrays to run it, or on tensors to join their graph.

    >>> tecomp.get_op("MatMul")(np.eye(2), np.array([[1.0, 2.0]]), transpose_b=True)
    array([[1.],
           [2.]])
    """

    def __init__(self, signature: Signature, shape_fn: Callable[[InferenceContext], Any] | None = None) -> None:
        self.signature, self.name = signature, signature.name
        self.shape_fn = None if shape_fn is None else as_function(shape_fn, f"the shape_fn of {self.name}")
        self.rule: Callable[..., Any] | None = None
        self.is_builtin = False
        self._kernels: list[_Kernel] = []
        self._traces: JitFunction | None = None  # made at the first call after each new kernel
        # By these, `grad` and `to_torch` take an op for a jit function.
        self.__name__, self.__signature__, self.static = self.name, signature.parameters(), tuple(signature.attrs)

    def __repr__(self) -> str:
        return f"<op {self.signature}>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_traces": None}

    def refuse_if_builtin(self) -> None:
        if self.is_builtin:
            raise DefinitionError(f"{self.name} is built in, so it cannot be changed; register an op of another name")

    @public
    def kernel(self, device: Any = "cpu", **types: Any) -> Any:
        """A decorator for the function of tensors that computes the op, for the dtypes listed or else for all.

        Where two kernels fit, the one that names more types is used, and of those the later one.

        >>> half = tecomp.register_op("Half", inputs=["x: T"], outputs=["y: T"], types={"T": ["int64", "float64"]})
        >>> @half.kernel(device="cpu", T="int64")
        ... def _(x):
        ...     return x >> 1
        >>> half(np.array([7]))
        array([3])
        """
        if callable(device):
            return self.kernel(**types)(device)
        self.refuse_if_builtin()
        as_device(device)
        listed = {name: self._listed(name, choices) for name, choices in types.items()}

        @public
        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            kernel = _Kernel(listed, as_function(function, f"a kernel of {self.name}"))
            self._kernels = [kernel, *[other for other in self._kernels if other.types != listed]]
            self._traces = None
            return function

        return register

    def _listed(self, name: str, choices: Any) -> tuple[str, ...]:
        if name not in next(self.signature.choices()):
            raise DefinitionError(f"no input of {self.signature} has the type {name}")
        listed = dtype_list(choices, f"{name} for a kernel of {self.name}")
        for dtype in listed:
            self.signature.choose(Slot(name, name), dtype, {}, DefinitionError)
        return listed

    def _kernel_for(self, chosen: Mapping[str, str]) -> _Kernel | None:
        fitting = [k for k in self._kernels if all(chosen[name] in choices for name, choices in k.types.items())]
        return max(fitting, key=lambda kernel: len(kernel.types), default=None)

    def input_dtypes(self) -> list[list[str]]:
        """For each choice of types that has a kernel, the dtypes of the inputs."""
        if not self._kernels:
            raise ArgumentError(f"{self.name} has no kernel yet; add one with its `kernel` decorator")
        choices = filter(self._kernel_for, self.signature.choices())
        return [[chosen.get(slot.type, slot.type) for slot in self.signature.inputs] for chosen in choices]

    @public
    def specialize(self, /, ranks: Sequence[int], **attrs: Any) -> Specialization:
        """The op for inputs of these ranks and for these attributes, as `export_op_library` takes it.

        >>> tecomp.get_op("MatMul").specialize(ranks=[2, 2], transpose_a=True).attrs
        {'transpose_a': True, 'transpose_b': False}
        """
        return Specialization.of(self, ranks, self.signature.complete(attrs))

    def _jitted(self) -> JitFunction:
        def call(*args: Any, **kwargs: Any) -> Any:
            arguments = dict(self.__signature__.bind(*args, **kwargs).arguments)
            inputs = [arguments.pop(slot.name) for slot in self.signature.inputs]
            return wrap_all(self.join(inputs, self.signature.complete(arguments)))

        vars(call).update(__signature__=self.__signature__)
        call.__name__ = self.name
        return JitFunction(call, self.static)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        traces = self._traces = self._traces or self._jitted()
        try:
            return traces(*args, **kwargs)
        except ShapeError as error:
            raise self._in_numbers(error, args, kwargs) from None

    def _in_numbers(self, error: ShapeError, args: Sequence[Any], attrs: Mapping[str, Any]) -> ShapeError:
        """A trace has symbolic sizes. The shape function says more with those of the arrays."""
        if self.shape_fn and len(args) == len(self.signature.inputs) and all(map(is_array, args)):
            shapes = [view_array(array).shape for array in args]
            try:
                public(run_shape_function)(self.shape_fn, self.signature, shapes, self.signature.complete(attrs))
            except ShapeError as plainer:
                return ShapeError(*plainer.args)
        return error

    def join(self, operands: Sequence[Any], attrs: Mapping[str, Any]) -> graph.OpCall:
        """The op as a stage of the graph of `operands`. `attrs` is complete."""
        signature, chosen = self.signature, dict[str, str]()
        inputs = self._tensors(operands, chosen)
        shapes: list[PartialShape] = [None] * len(signature.outputs)
        needs = Needs(self.name)
        if self.shape_fn:
            shapes, needs.requirements = run_shape_function(self.shape_fn, signature, [x.shape for x in inputs], attrs)
        kernel = self._kernel_for(chosen)
        if kernel is None:
            wanted = _Kernel({name: (dtype,) for name, dtype in chosen.items()}, self)
            listed = "; ".join([f"({kernel})" for kernel in reversed(self._kernels)]) or "none"
            raise ArgumentError(f"{self.name} has no kernel for ({wanted}); its kernels are: {listed}")
        role = f"the kernel of {self.name}"
        results = _one_each(kernel.function(*inputs, **attrs), signature.outputs, role)
        for slot, result, shape in zip(signature.outputs, results, shapes, strict=True):
            if result is None:
                raise DefinitionError(f"{role} gave None for {slot.name}")
            signature.choose(slot, result.dtype, chosen, DefinitionError)
            if shape is not None:
                message = f"its kernel gives {slot.name} the shape {show(result.shape)}, but its shape function {shape}"
                needs.that(len(shape) == result.ndim, message)
                for size, expected in zip(result.shape, shape, strict=True):
                    needs.equal(size, size if expected is None else expected, message)
        arguments, nodes = [x.node for x in inputs], [result.node for result in results if result is not None]
        return graph.OpCall(self.name, arguments, nodes, self, attrs, user_location(), needs.requirements)

    def _tensors(self, operands: Sequence[Any], chosen: dict[str, str]) -> list[Tensor]:
        """A Python number takes the dtype that the other inputs have chosen."""
        tensors = {}
        for slot, x in sorted(zip(self.signature.inputs, operands, strict=True), key=lambda pair: _is_weak(pair[1])):
            if not (isinstance(x, Tensor) or is_scalar(x)):
                raise ArgumentError(
                    f"{self.signature}: {slot.name} must be a tensor or an array, but got {describe(x)}"
                )
            tensors[slot] = _number(as_expr(x), self.signature.allowed(slot, chosen)) if _is_weak(x) else as_tensor(x)
            self.signature.choose(slot, tensors[slot].dtype, chosen)
        return [tensors[slot] for slot in self.signature.inputs]

    @property
    def pullback(self) -> Callable[..., list[graph.Tensor | None]] | None:
        """The registered gradient, as `autodiff` calls it."""
        return self.rule and functools.partial(self._pull_back, self.rule)

    def _pull_back(
        self, rule: Callable[..., Any], node: graph.OpCall, heads: Sequence[graph.Tensor]
    ) -> list[graph.Tensor | None]:
        call = OpCall(tuple(map(wrap, node.arguments)), tuple(map(wrap, node.outputs)), dict(node.attrs))
        role = f"the gradient of {self.name}"
        gradients = _one_each(rule(call, *map(wrap, heads)), self.signature.inputs, role)
        triples = zip(self.signature.inputs, call.inputs, gradients, strict=True)
        return [None if found is None else _fitted(found, x, slot.name, role) for slot, x, found in triples]


def _is_weak(value: Any) -> bool:
    return is_scalar(value) and as_expr(value).weak


def _number(value: Expr, allowed: Sequence[str]) -> Tensor:
    """In its own dtype if that is allowed, else in the first that is of its kind or a wider one."""
    fitting = [dtype for dtype in (value.dtype, *allowed) if dtype in allowed and rank(dtype) >= rank(value.dtype)]
    return stage("scalar", (), lambda: value.astype(fitting[0] if fitting else value.dtype))


def _one_each(result: Any, slots: Sequence[Slot], role: str) -> list[Tensor | None]:
    items = list(result) if isinstance(result, tuple | list) else [result]
    if len(items) != len(slots):
        names = ", ".join([slot.name for slot in slots])
        raise DefinitionError(f"{role} must give one tensor for each of ({names}), but gave {len(items)}")
    for slot, item in zip(slots, items, strict=True):
        if not (isinstance(item, Tensor | None) or is_array(item) or is_scalar(item)):
            raise DefinitionError(f"{role} must give a tensor for {slot.name}, but gave {describe(item)}")
    return [None if item is None else as_tensor(item) for item in items]


def _fitted(gradient: Tensor, x: Tensor, name: str, role: str) -> graph.Tensor | None:
    """`gradient` under the check that it has the shape of `x`."""
    if dtypes.kind(x.dtype) not in "fc":
        return None
    if dtypes.is_complex(gradient.dtype) and not dtypes.is_complex(x.dtype):
        raise DefinitionError(f"{role} gives a {gradient.dtype} tensor for {name}, which is {x.dtype}")
    needs = Needs(role)
    message = f"{name} has shape {show(x.shape)}, but {role} gives it the shape {show(gradient.shape)}"
    needs.equal_shapes(gradient.shape, x.shape, message)
    return (stage(gradient.name, x.shape, lambda *i: gradient(*i), needs) if needs.requirements else gradient).node
