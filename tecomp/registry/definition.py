"""What an op is made of: a signature, a shape function, kernels and a gradient rule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tecomp.errors import ArgumentError, DefinitionError, user_location
from tecomp.ir import dtypes, graph
from tecomp.lang.expr import Expr, as_expr, describe
from tecomp.lang.promotion import rank
from tecomp.lang.stages import as_function
from tecomp.lang.tensor import Tensor, wrap
from tecomp.ops.operands import as_tensor, is_array, is_scalar, stage
from tecomp.ops.sizes import Needs, show
from tecomp.registry.context import InferenceContext, run_shape_function
from tecomp.registry.signature import Signature, Slot, dtype_list
from tecomp.registry.unknowns import PartialShape


@dataclass(frozen=True, eq=False)
class OpCall:
    """One use of an op, as its gradient rule sees it."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attrs: Mapping[str, Any]


class _Kernel(NamedTuple):
    types: dict[str, tuple[str, ...]]  # a type that it does not name may be any dtype
    function: Callable[..., Any]
    device: str = "cpu"


class OpDefinition:
    """Users hold it only through an `Op`."""

    def __init__(self, signature: Signature, shape_fn: Callable[[InferenceContext], Any] | None = None) -> None:
        self.signature, self.name = signature, signature.name
        self.shape_fn = None if shape_fn is None else as_function(shape_fn, f"the shape_fn of {self.name}")
        self.rule: Callable[..., Any] | None = None
        self.is_builtin = False
        self._kernels: list[_Kernel] = []

    def refuse_if_builtin(self) -> None:
        if self.is_builtin:
            raise DefinitionError(f"{self.name} is built in, so it cannot be changed; register an op of another name")

    def add_kernel(self, function: Callable[..., Any], types: dict[str, tuple[str, ...]], device: str = "cpu") -> None:
        """It replaces a kernel for the very same types and device."""
        kernel = _Kernel(types, as_function(function, f"a kernel of {self.name}"), device)
        self._kernels = [kernel, *[other for other in self._kernels if (other.types, other.device) != (types, device)]]

    def kernel_dtypes(self, name: str, choices: Any) -> tuple[str, ...]:
        """The dtypes that `kernel(name=choices)` stands for."""
        if name not in next(self.signature.choices()):
            raise DefinitionError(f"no input of {self.signature} has the type {name}")
        listed = dtype_list(choices, f"{name} for a kernel of {self.name}")
        for dtype in listed:
            self.signature.choose(Slot(name, name), dtype, {}, DefinitionError)
        return listed

    def _kernel_for(self, chosen: Mapping[str, str], device: str | None = "cpu") -> _Kernel | None:
        """A GPU takes the CPU's if it has none. With no device, any will do, and the CPU's is first."""
        fitting = [k for k in self._kernels if all(chosen[name] in choices for name, choices in k.types.items())]
        fitting = [kernel for kernel in fitting if device != "cpu" or kernel.device == "cpu"]
        return max(fitting, key=lambda kernel: (kernel.device == (device or "cpu"), len(kernel.types)), default=None)

    def differs_on(self, node: graph.OpCall, device: str) -> bool:
        """Whether the device has another kernel for it than the one that `join` takes."""
        if all(kernel.device == "cpu" for kernel in self._kernels):
            return False
        self._tensors(list(map(wrap, node.arguments)), chosen := dict[str, str]())
        return self._kernel_for(chosen, device) is not self._kernel_for(chosen, None)

    def rejoin(self, node: graph.OpCall, device: str) -> graph.OpCall:
        """The same use of the op, with the device's kernel."""
        new = self.join(list(map(wrap, node.arguments)), node.attrs, device)
        needs = Needs(self.name)
        for old, result in zip(node.outputs, new.outputs, strict=True):
            needs.that(old.dtype == result.dtype, f"its kernels give {old.dtype} and {result.dtype}")
            needs.equal_shapes(wrap(old).shape, wrap(result).shape, "its kernels' shapes")
        new.requires = (*node.requires, *new.requires, *needs.requirements)
        return new

    def input_dtypes(self) -> list[list[str]]:
        """For each choice of types that has a kernel, the dtypes of the inputs."""
        if not self._kernels:
            raise ArgumentError(f"{self.name} has no kernel yet; add one with its `kernel` decorator")
        choices = filter(self._kernel_for, self.signature.choices())
        return [[chosen.get(slot.type, slot.type) for slot in self.signature.inputs] for chosen in choices]

    def join(self, operands: Sequence[Any], attrs: Mapping[str, Any], device: str | None = None) -> graph.OpCall:
        """The op as a stage of the graph of `operands`. `attrs` is complete."""
        signature, chosen = self.signature, dict[str, str]()
        inputs = self._tensors(operands, chosen)
        shapes: list[PartialShape] = [None] * len(signature.outputs)
        needs = Needs(self.name)
        if self.shape_fn:
            shapes, needs.requirements = run_shape_function(self.shape_fn, signature, [x.shape for x in inputs], attrs)
        kernel = self._kernel_for(chosen, device)
        if kernel is None:
            wanted = _label({name: (dtype,) for name, dtype in chosen.items()}, device or "cpu")
            listed = "; ".join([_label(kernel.types, kernel.device) for kernel in reversed(self._kernels)]) or "none"
            raise ArgumentError(f"{self.name} has no kernel for {wanted}; its kernels are: {listed}")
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


def _label(types: Mapping[str, Sequence[str]], device: str) -> str:
    parts = [device, *[f"{name}={' or '.join(choices)}" for name, choices in types.items()]]
    return f"({', '.join(parts)})"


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
