"""`Kernel`: a compiled definition, as the user holds it."""

from __future__ import annotations

import functools
import inspect
import keyword
import math
import numbers
import os
from collections.abc import Callable
from typing import Any

from tecomp import progress
from tecomp.api.constants import folded
from tecomp.api.device_kernels import for_device
from tecomp.api.machine import Machine
from tecomp.api.profile import Profile, profile
from tecomp.api.timing import Timing, time_calls
from tecomp.arith.evaluate import evaluate
from tecomp.calls.arguments import parameters
from tecomp.calls.caller import Caller
from tecomp.calls.gpu_caller import GpuCaller
from tecomp.compiler.listing import Listing
from tecomp.contract import Contract, counts, derive_contract
from tecomp.errors import ArgumentError, LibraryError, Location, deep_stack, public
from tecomp.ir.expr import Var
from tecomp.ir.printer import Printer
from tecomp.lazy import lazy
from tecomp.notebook import rich_view, text_view
from tecomp.runtime.device import as_device
from tecomp.runtime.llvm import assembly
from tecomp.storage import kernels
from tecomp.storage.definition import Definition
from tecomp.storage.export.library import export_library
from tecomp.target import parse_target
from tecomp.transforms.axes.nests import sequential_loops
from tecomp.transforms.pipeline import improve_graph
from tecomp.transforms.pruning import prune_outputs


class Kernel:
    """A definition that can be called on arrays of any size. `tecomp.build` makes one.

    Given every argument, it fills the outputs. Given all but the outputs, it returns new ones. A variable that the
    arrays do not determine is given by name. Machine code is made by the first call that needs it.

    >>> n = te.var("n")
    >>> A = te.placeholder((n,), name="A")
    >>> double = tecomp.build([A, te.compute((n,), lambda i: 2 * A[i], name="B")], name="double")
    >>> double
    <tecomp.Kernel double(A: float32[n]) -> B: float32[n]>
    >>> double(np.array([1, 2], "float32"))
    array([2., 4.], dtype=float32)
    """

    __module__ = "tecomp"
    # With the native entry itself in the `__call__` slot, a call runs no Python code.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    _repr_html_, _repr_pretty_ = rich_view("kernel_html"), text_view("kernel_text")

    def __init__(self, definition: Definition, *, fold: bool = True) -> None:
        self._target = parse_target(definition.target)
        definition = for_device(definition, "cuda" if self._target.gpu else "cpu")
        if fold:
            definition = folded(definition, self._target, functools.partial(Kernel, fold=False))
        self._definition = definition
        with progress.step(f"checking the bounds of {definition.name}"):
            self._contract = _contract_of(definition)
        self._caller = (GpuCaller if self._target.gpu else Caller)(definition, self._contract, self._target)
        if definition.script is not None and definition.script.steps:
            self._caller.executable.check_schedule()
        self.__call__ = self._caller.executable.entry.function(self._caller.call)
        self._attempt = self._caller.attempt  # gives NotImplemented where `__call__` would turn to Python
        self.__name__ = definition.name
        self.__doc__ = _manual(self._contract)
        self.__signature__ = _signature(self._contract)

    @property
    def entry_name(self) -> str:
        """The name given to `build`.

        >>> A = te.placeholder((4,))
        >>> tecomp.build([A, A + 1], name="increment").entry_name
        'increment'
        """
        return self._definition.name

    @public
    def get_source(self, kind: str = "ll") -> str:
        """The code for large, contiguous arrays: as `"loops"`, as LLVM IR (`"ll"`) or as assembly (`"asm"`).

        A GPU's assembly is `"ptx"` too.

        >>> A = te.placeholder((te.var("n"),))
        >>> "fadd" in tecomp.build([A, A + 1]).get_source()
        True
        """
        if kind not in ("loops", "ll", "asm", *["ptx"] * bool(self._target.gpu)):
            raise ArgumentError(f'a kernel\'s source is "loops", "ll" or "asm", and a GPU\'s "ptx", not {kind!r}')
        if kind == "loops":
            return self._listing.loops()
        source = self._listing.llvm()
        return source if kind == "ll" else assembly(source, self._target.device)

    @public
    def explain(self) -> str:
        """What the compiler does for large, contiguous arrays, and which checks remain.

        >>> A = te.placeholder((te.var("n"),))
        >>> "vector" in tecomp.build([A, A + 1]).explain()
        True
        """
        checks = [f"  {check}" for check in self._checks()]
        return "\n".join([_headline(self._contract), self._listing.explanation(), "checks:", *checks, *self._notes])

    @public
    def profile(self, /, *args: Any, **named: Any) -> Profile:
        """The time of each compiled group in a call with these arguments. It changes none of them.

        >>> A = te.placeholder((te.var("n"),))
        >>> [group.calls for group in tecomp.build([A, A + 1]).profile(np.ones(1000, "float32")).groups]
        [1]
        """
        return profile(self.entry_name, self._caller.prober(*args, **named), self._notes, _MACHINE)

    @lazy
    def _notes(self) -> list[str]:
        with deep_stack:
            loops = sequential_loops(prune_outputs(self._definition.tensors))
            shared = {loop.location for loop in self._caller.executable.program.shared_loops}
            states = ("is sequential", "is sequential" if self._target.gpu else "has threads but no vectors")
            reasons: dict[Location | None, str] = {}
            for loop, why in loops:  # a gradient makes several loops of one line
                reasons.setdefault(loop.location, why)
            return [f"{at}: this loop {states[at in shared]}, since {why}" for at, why in reasons.items()]

    @lazy
    def _listing(self) -> Listing:
        return Listing(self._caller.executable.program, self._target)

    def _checks(self) -> list[str]:
        return ["the arrays' dtypes, shapes and overlap", *self._contract.describe()]

    @public
    def time_evaluator(
        self,
        func_name: str | None = None,
        dev: object = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        *,
        ctx: object = None,
    ) -> Callable[..., Timing]:
        """A function that takes the kernel's arguments and times it: one call to warm up, then `repeat` x `number`.

        `number` grows until a repeat lasts `min_repeat_ms`. The result has `results`, `mean`, `median`, `std`, `min`
        and `max` in seconds per call, `gflop_per_s` and `gb_per_s`, and prints as a summary.

        >>> A = te.placeholder((te.var("n"),))
        >>> timing = tecomp.build([A, A + 1]).time_evaluator(repeat=3)(np.ones(1000, "float32"))
        >>> len(timing.results), timing.min <= timing.median <= timing.max
        (3, True)
        """
        if func_name not in (None, self.entry_name):
            raise LibraryError(f"this kernel's function is {self.entry_name!r}, not {func_name!r}")
        as_device(dev), as_device(ctx)
        if not all(isinstance(count, numbers.Integral) and count >= 1 for count in (number, repeat)):
            raise ArgumentError(f"number and repeat must be integers of 1 or more, not {number!r} and {repeat!r}")
        if not isinstance(min_repeat_ms, numbers.Real) or not math.isfinite(min_repeat_ms):
            raise ArgumentError(f"min_repeat_ms must be a finite number, not {min_repeat_ms!r}")

        @public
        def evaluator(*args: Any, **named: Any) -> Timing:
            call = functools.partial(self.__call__, *args, **named)
            call()
            values, size = self._caller.measure(*args, **named)
            flops = counts.flops(self._contract)
            results = time_calls(
                call, number, repeat, min_repeat_ms / 1000, lambda: self._caller.finish(*args, **named)
            )
            return Timing(results, None if flops is None else evaluate(flops, values), size)

        return evaluator

    @public
    def export_library(self, path: str | os.PathLike[str]) -> None:
        """Write the kernel to a `.so` file, with a C header beside it, or to a `.tar`. `load_module` reads either.

        >>> import tempfile
        >>> A = te.placeholder((2,))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     tecomp.build([A, A + 1]).export_library(f"{folder}/increment.tar")
        ...     tecomp.load_module(f"{folder}/increment.tar")(np.zeros(2, "float32"))
        array([1., 1.], dtype=float32)
        """
        export_library(self._definition, self._contract, path)

    def __repr__(self) -> str:
        return f"<tecomp.Kernel {_headline(self._contract)}>"

    def __copy__(self) -> Kernel:
        return self

    def __deepcopy__(self, memo: object) -> Kernel:
        return self

    @public
    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel._restore, (kernels.dumps(self._definition),)

    @classmethod
    def _restore(cls, data: bytes) -> Kernel:
        """Stored pickles name this method."""
        return kernels.restore(data, cls)


_MACHINE = Machine(Kernel)


def _contract_of(definition: Definition) -> Contract:
    if definition.auto and not definition.script:
        definition = definition.with_tensors(improve_graph(definition.tensors))
    return derive_contract(definition.args, definition.name, definition.updates)


def _headline(contract: Contract) -> str:
    printer = Printer()
    typed = {
        arg: f"{arg.name}: {arg.dtype}"
        + ("" if isinstance(arg, Var) else f"[{', '.join(map(printer.expr, arg.shape))}]")
        for arg in contract.args
    }
    inputs, outputs = [
        ", ".join(map(typed.__getitem__, args)) for args in (parameters(contract, False), contract.outputs)
    ]
    return f"{contract.name}({inputs}) -> {outputs if len(contract.outputs) == 1 else f'({outputs})'}"


def _manual(contract: Contract) -> str:
    """What `help(kernel)` shows."""
    some, every = [", ".join([arg.name for arg in parameters(contract, each)]) for each in (False, True)]
    outputs = ", ".join([tensor.name for tensor in contract.outputs])
    lines = [
        _headline(contract),
        "",
        f"{contract.name}({some}) returns {outputs} in new memory.",
        f"{contract.name}({every}) fills {outputs} and returns None.",
    ]
    if names := [name for name, var in contract.keywords.items() if var not in contract.scalars]:
        lines.append(f"Where the arrays do not determine it, give a variable by name: {', '.join(names)}.")
    return "\n".join(lines)


def _signature(contract: Contract) -> inspect.Signature:
    """The two forms of a call differ in length, which a signature can say only by `*args`."""
    kinds = inspect.Parameter
    names = [name for name in contract.keywords if name.isidentifier() and not keyword.iskeyword(name)]
    named = [kinds(name, kinds.KEYWORD_ONLY, default=...) for name in names if name != "args"]
    return inspect.Signature([kinds("args", kinds.VAR_POSITIONAL), *named])
