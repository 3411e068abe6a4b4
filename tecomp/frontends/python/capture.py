"""One run of a function on traced values, and all that it assumed and did along the way."""

from __future__ import annotations

import contextlib
import operator
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from tecomp.arith.evaluate import apply
from tecomp.errors import DefinitionError, Location, public, user_location
from tecomp.frontends.python.steps import Step, as_step, identical, is_settled
from tecomp.ir import expr as ir
from tecomp.ir import graph
from tecomp.ir.make import INTEGER_OPS
from tecomp.ir.traverse import walk
from tecomp.lang.tensor import Tensor

if TYPE_CHECKING:
    from tecomp.frontends.python.arrays import Array
    from tecomp.frontends.python.memory import Memory, Region, View
    from tecomp.frontends.python.places import Places
    from tecomp.frontends.python.scopes import Scopes
    from tecomp.frontends.python.watched import Watched

E = TypeVar("E", bound=BaseException)
NO_FAILURE = 2**31

_active: ContextVar[Capture | None] = ContextVar("capture", default=None)


@dataclass
class History:
    """What the traces of one function have taught."""

    numbers: dict[Hashable, Any] = field(default_factory=dict)  # the first value read at each place
    changing: set[Hashable] = field(default_factory=set)  # places whose numbers are therefore run-time values


class Options(NamedTuple):
    """`joins` says that the arguments are tensors, so the result is part of their graph, and there is no call to guard.

    The others each cost a guard, so they are turned on only for a call that turned out to need them.
    """

    joins: bool = False
    unrolls: bool = False  # loops of a known length are written out, so that a schedule can name their stages
    strict: bool = False
    on_gpu: bool = False
    pins_ones: bool = False  # a size that is a formula, and is 1 in this call, is a constant, and so broadcasts
    unifies: bool = False  # an array that is reached twice is one object
    settles_early: bool = False  # which arrays share memory is found out before each branch and loop
    exact: frozenset[Hashable] = frozenset()  # the branches and loops that keep arrays apart; see `flow.forms`
    unrolled: frozenset[Hashable] = frozenset()  # the loops that cannot be recorded
    drawn: tuple[Step, ...] = ()  # what an abandoned trace of this call has already drawn


class Retrace(BaseException):
    """The function must be traced again, with these options."""

    def __init__(self, options: Options) -> None:
        self.options = options


class Traced:
    """A value that stands for a NumPy array or scalar."""

    __slots__ = ()

    @property
    def plain_type(self) -> type:
        return np.ndarray


class Inlined:
    """A function of ours that takes traced values as they are, and so becomes part of its caller's trace."""

    _is_transform = True  # it rebuilds the graph of the function that it calls

    def _inline(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        raise NotImplementedError


class Interpreter(Protocol):
    """What traced and watched values hand their operations to."""

    def call_numpy(self, function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any: ...
    def call(self, function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any: ...
    def callee(self, function: Any) -> Any: ...
    def on_cases(self, function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any: ...
    def plain_type(self, value: Any) -> type: ...
    def fail(self, condition: Any, error: Exception) -> None: ...
    def get_attribute(self, owner: Any, name: str) -> Any: ...
    def call_special(self, owner: Any, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any: ...


class Capture:
    def __init__(self, history: History, options: Options, python: Interpreter, places: Places, scopes: Scopes) -> None:
        self.history, self.options, self.python, self.places, self.scopes = history, options, python, places, scopes
        self.parameters: list[Step] = []
        self.guards: list[Step] = []  # each must be true
        self.kernel_guards: list[Step] = []  # those that a kernel's native entry makes by itself
        self.expectations: list[Step] = []  # on what was drawn, when it is too late to trace again
        self.effects: list[Step] = []  # in order
        self.handovers: list[Step] = []  # give stages that run in Python what they need of this call
        self.made: list[graph.Tensor] = []  # by the running body
        self.requirements: list[graph.Requirement] = []  # of those that nothing uses
        self.errors: list[Exception] = []  # that data may cause
        self.status: dict[str, Any] = {"failure": NO_FAILURE, "turn": 0}  # see `failures` and `draws`
        self.variables: dict[ir.Var, Step] = {}
        self.arguments: set[ir.Var] = set()  # those of them that are numbers passed to the function
        self.inputs: list[View] = []  # the arrays of the call
        self.retired: list[tuple[Memory, Step]] = []  # inputs that became views of another, and what they are given
        self.scalars: dict[Tensor, Step] = {}  # NumPy's, as inputs of rank 0
        self.array_objects: dict[int, tuple[Array, Step]] = {}  # by the id of the real one
        self.watched: dict[int, Watched] = {}  # likewise
        self.arrays: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self.constants: dict[int, View] = {}  # arrays made while tracing, by the id of what owns their memory
        self.formulas: dict[Hashable, Any] = {}  # what is known of tensors, and is so made only once
        self.writes = self.epoch = 0
        self.regions: list[Region] = []  # the recorded branches and loops around the running code, the innermost last
        self.assumed: dict[ir.Expr, bool] = {}  # their conditions
        self.ranges: dict[ir.Var, Sequence[ir.Expr]] = {}  # the ends of each loop's index
        self.merged: weakref.WeakSet[Memory] = weakref.WeakSet()  # see `sharing`
        self.unrollable: set[Hashable] = set()  # the recorded loops that could have been unrolled
        self.copies = 1  # that the unrolled loops around make of the running code
        self.is_catching = self.can_unroll = False
        self.python_stages: list[str] = []
        self.reporting: types.FrameType | None = None  # the user's frame, while it makes the arguments of `print`
        self.refused: BaseException | None = None
        self.unrepeatable = ""  # why no guard can tell whether another call would do the same
        self.compares_identity = self.repeats_an_array = False
        self.size_formulas: dict[ir.Expr, None] = {}  # of results; one that is 1 in a call would broadcast
        self._steps: dict[ir.Expr, Any] = {}
        self._required: set[Hashable] = set()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def require(self, guard: Step) -> None:
        if guard.drawn:
            self.cannot_repeat("Python needs a value that is new at each call")
        elif not is_settled(guard):
            self.guards.append(guard)

    def require_once(self, key: Hashable, guard: Step) -> None:
        if key not in self._required:
            self._required.add(key)
            self.require(guard)

    def expect(self, guard: Step) -> None:
        """For a guard that fails only when a number is out of all usual range."""
        (self.expectations if guard.drawn else self.guards).append(guard)

    def is_own_function(self, value: Any) -> bool:
        """Whether the traced code defined it, so that it already sees what that code does."""
        return type(value) is types.FunctionType and getattr(value.__globals__, "capture", None) is self

    def note_python_stage(self, what: str) -> None:
        if self.options.strict:
            raise refusal(f"{what}, which strict=True forbids; compute it outside the function")
        self.python_stages.append(at_line(what))

    def fix(self, step: Step) -> Any:
        """The step's value, which every call that uses this trace must share."""
        with suspended():
            value = step.value
        self.require(Step(operator.is_ if isinstance(value, bool | None) else identical, step, value))
        return value

    def cannot_repeat(self, reason: str) -> None:
        self.unrepeatable = self.unrepeatable or at_line(reason)

    def check(self, failed: Any, error: type[Exception], message: str) -> None:
        """If `failed` holds, the call raises `error(message)`. It is a bool: Python's, a formula or a tensor."""
        self.python.fail(failed, error(at_line(message)))

    def forget_views(self) -> None:
        """A view that a body reads must be taken inside it, or it would be stored."""
        self.writes, self.epoch = self.writes + 1, self.epoch + 1

    def step_of(self, root: ir.Expr) -> Step | None:
        """How Python computes a formula of sizes and numbers, with integers of any width. None if it cannot."""
        if not root.pure or not root.free <= self.variables.keys():
            return None
        for node in walk(root, enter=lambda node: node not in self._steps):
            if node not in self._steps:
                self._steps[node] = self._step(node, [self._steps[arg] for arg in node.args])
        return as_step(self._steps[root])

    def _step(self, node: ir.Expr, operands: list[Any]) -> Any:
        match node:
            case ir.Const():
                return node.value
            case ir.Var():
                return self.variables[node]
            case ir.Select():
                return Step(_choose, *operands)
            case ir.Call("add" | "sub" | "mul" | "min" | "max" as op) if node.dtype == "int64":
                return Step(INTEGER_OPS[op], *operands)
        return Step(_apply, node, *operands)


def _choose(condition: Any, then: Any, otherwise: Any) -> Any:
    return then if condition else otherwise


def _apply(node: ir.Expr, *operands: Any) -> Any:
    return apply(node, list(operands), wrap=False)


def active() -> Capture | None:
    return _active.get()


def current() -> Capture:
    if (capture := _active.get()) is None:
        raise stale()
    return capture


def stale() -> DefinitionError:
    return refusal(
        "this value was made while a jit function was traced, and has no meaning outside that trace or in another "
        "thread; return it from the function instead"
    )


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """For code that runs on real values."""
    token = _active.set(None)
    try:
        yield
    finally:
        _active.reset(token)


def at_line(message: str) -> str:
    location: Location | None = user_location()
    return f"{location}: {message}" if location else message


def refusal(message: str) -> DefinitionError:
    return noted(DefinitionError(at_line(message)))


def retrace(**changes: Any) -> Retrace:
    return noted(Retrace(current().options._replace(**changes)))


def noted(error: E) -> E:
    """An error that the plain function would not meet. It ends the trace even if the function catches it."""
    if (capture := _active.get()) is not None:
        capture.refused = error if isinstance(error, Retrace) else capture.refused or error
    return error


def as_user(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Make a call that the user's code asked for."""
    return function(*args, **options)


def asked_by_tecomp() -> bool:
    """Whether our code called the caller. It sees a traced value as it is; other code sees what that stands for."""
    frame = sys._getframe(2)
    if frame.f_code is _PUBLIC_ENTRY and frame.f_back:
        frame = frame.f_back
    return frame.f_code is not as_user.__code__ and bool(frame.f_globals.get("__name__", "").startswith("tecomp."))


_PUBLIC_ENTRY = public(as_user).__code__
