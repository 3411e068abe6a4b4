"""A call of NumPy, or of a library like it, while tracing. It runs in one of three places.

On constants it runs now, once. On the call's arrays it becomes a formula. On Python's numbers, and on captured arrays
if it has no formula, it becomes a step that Python runs at each call.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecomp.errors import BoundsError, ShapeError, TecompError
from tecomp.frontends.python import functions, libraries, library_stages, masks, numbers, outside, writes
from tecomp.frontends.python.arrays import Array, method
from tecomp.frontends.python.capture import at_line, current, noted, refusal, suspended
from tecomp.frontends.python.flow.choices import Choice
from tecomp.frontends.python.memory import Memory, View, constant_view, evaluated, fresh, restated, stand_in
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.operands import Fresh, NoFormula, Viewed, Written
from tecomp.frontends.python.steps import Step, as_step, calling, value_of
from tecomp.frontends.python.trees import assemble, flatten, map_leaves, unflatten
from tecomp.frontends.python.watched import Mode, Watched, subject_of
from tecomp.ir import make
from tecomp.lang import scope
from tecomp.lang.expr import Expr, Symbolic, is_indexed
from tecomp.lang.tensor import Tensor
from tecomp.lang.tensor import wrap as wrap_tensor

_CONVERSIONS = (int, float, complex, round, math.floor, math.ceil, math.trunc, operator.index, method("item"))


class _Call:
    def __init__(self, function: Any, args: Sequence[Any], options: dict[str, Any]) -> None:
        self.function = function
        self.args, self.options = outside.for_library((tuple(args), options))
        self.leaves, self._structure = flatten((self.args, self.options))
        self._steps: list[Any] | None = None

    @property
    def name(self) -> str:
        return libraries.name_of(self.function.value if type(self.function) is Step else self.function)

    def with_leaves(self, leaves: Sequence[Any]) -> tuple[Any, Any]:
        """The arguments and the options. A container that does not change is the caller's own."""
        if all(map(operator.is_, leaves, self.leaves)):
            return self.args, self.options
        args, options = unflatten(self._structure, leaves)
        return args, options

    def note_operands(self) -> list[Any]:
        """What the operands hold is taken before a rule writes to any."""
        if self._steps is None:
            self._steps = list(map(_step_of, self.leaves))
        return self._steps

    def step(self, replaced: Any = None, by: Step | None = None) -> Step:
        """The same call on real values."""
        steps = [
            by if leaf is replaced and by else step
            for leaf, step in zip(self.leaves, self.note_operands(), strict=True)
        ]
        return calling(self.function, *self.with_leaves(steps))

    def on_copies(self) -> Step:
        steps = list(zip(self.leaves, self.note_operands(), strict=True))
        twins = {id(x): Step(_twin, step, x.window.is_readonly) for x, step in steps if isinstance(x, Array)}
        leaves = [twins.get(id(x), step) for x, step in steps]
        return calling(self.function, *self.with_leaves(leaves))


def _twin(value: Any, readonly: bool) -> Any:
    return _read_only(value) if readonly else value.copy()


def _step_of(leaf: Any) -> Any:
    if isinstance(leaf, Array):
        return leaf.window.step
    if isinstance(leaf, Number) and leaf.step is not None:
        return leaf.step
    if isinstance(leaf, Expr):
        return Step(numbers.weak_kind(leaf), 1).marked(data=True)
    if isinstance(leaf, Tensor):
        return stand_in(leaf)
    if isinstance(leaf, Watched):
        return subject_of(leaf).step or subject_of(leaf).target
    return np.array(leaf, order="K") if isinstance(leaf, np.ndarray) else leaf


def traced(tensor: Tensor, is_scalar: bool = False) -> Array:
    """The result of `te` or of `ops`."""
    return Array(fresh(_pinned(tensor), stand_in(tensor)), is_scalar)


def untraced(value: Any) -> Any:
    """A leaf as `te` and `ops` take it."""
    if isinstance(value, Array):
        known = value.window.known
        return value.tensor if known is None else known.copy()
    return numbers.formula(value)


def call_numpy(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    call = _Call(function, args, options)
    leaves = call.leaves
    if any(type(x) is Choice for x in leaves):
        return current().python.on_cases(function, call.args, call.options)
    if not any(map(_varies, leaves)):
        return _now(call)
    if any(map(_is_index, leaves)) or (scope.in_formula() and not any(isinstance(x, Watched) for x in leaves)):
        args, options = call.with_leaves([x.tensor if isinstance(x, Array) and x.ndim else untraced(x) for x in leaves])
        return function(*args, **options)
    rule = functions.rule_for(function)
    reason = "has no formula"
    if rule and not _is_scalar_work(call):
        if any(map(outside.is_foreign_array, leaves)):
            return call_numpy(function, *call.with_leaves(list(map(outside.foreign_array, leaves))))
        try:
            call.note_operands()
            if any(isinstance(x, Watched) for x in leaves):
                raise NoFormula(f"has no formula for {outside.describe_first(leaves)}")
            functions.bind(rule, call.args, call.options)
            shortcut = None if call.options else masks.in_place(function, call.args)
            return _result(call, rule(*call.args, **call.options) if shortcut is None else shortcut)
        except NoFormula as missing:
            reason = str(missing)
        except (TecompError, TypeError, ValueError, IndexError, OverflowError) as error:
            _blame(call, error)
            raise
    return _in_python(call, reason)


def _blame(call: _Call, error: Exception) -> None:
    """The function may catch the error, which is right only if NumPy raises it too."""
    capture = current()
    if isinstance(error, ShapeError | BoundsError) or error is capture.refused:
        return
    try:
        if capture.regions or not isinstance(error, TecompError):
            evaluated(call.on_copies())
    except Exception as own:
        if capture.regions:
            raise own from None  # that of the calls that come here
        if isinstance(own, type(error)):
            return capture.cannot_repeat(f"{call.name} raised {type(error).__name__}")
    if isinstance(error, TecompError):
        raise noted(error)
    raise refusal(f"{call.name} cannot take these arguments under jit: {error}") from error


def _varies(leaf: Any) -> bool:
    if isinstance(leaf, Watched):
        return subject_of(leaf).is_opaque
    return leaf.window.known is None if isinstance(leaf, Array) else isinstance(leaf, Symbolic)


def _is_index(leaf: Any) -> bool:
    return not isinstance(leaf, Number) and is_indexed(leaf)


def _is_scalar_work(call: _Call) -> bool:
    """Python does that itself, with its own rules."""
    if (
        functions.ufunc_of(call.function) is None
        and call.function not in _CONVERSIONS
        and (not isinstance(call.function, type) or call.function is np.ndarray)
    ):
        return False
    if any(isinstance(x, tuple | list) for x in call.args):
        return False
    scalars = [x.on_host if isinstance(x, Array) else x.step is not None if isinstance(x, Number) else False
               for x in call.leaves if isinstance(x, Symbolic | np.ndarray)]  # fmt: skip
    return all(scalars) and not any(map(outside.is_foreign_array, call.leaves))


def _now(call: _Call) -> Any:
    operands = {id(x.window.known): x for x in call.leaves if isinstance(x, Array)}
    args, options = call.with_leaves([x.window.known if isinstance(x, Array) else x for x in call.leaves])
    arrays = [] if call.function is operator.getitem else list(operands.values())
    watched = [
        (x, now, now.copy())
        for x in arrays
        if _needs_traced_writes(x.window.root_memory)
        if (now := x.window.known) is not None
    ]
    for array in arrays:
        array.window.root_memory.version += 1
    result = call.function(*args, **options)
    changed = [(x, now, old) for x, now, old in watched if now.tobytes() != old.tobytes()]
    if not changed:
        return map_leaves(lambda x: operands[id(x)] if id(x) in operands else constant(x), result)
    for _, now, old in changed:
        np.copyto(now, old)
    for root in {array.window.lineage[0] for array, _, _ in changed}:
        writes.make_traced(root)
    return call_numpy(call.function, call.args, call.options)


def _needs_traced_writes(memory: Memory) -> bool:
    """Whether a write to this constant may not happen, or may happen many times, or may reach another array."""
    regions = current().regions
    return memory.is_a_source or (bool(regions) and memory.born < regions[-1].age)


def constant(value: Any) -> Any:
    """A leaf that the function made from constants."""
    return Array(constant_view(value)) if type(value) is np.ndarray else value


def _result(call: _Call, result: Any) -> Any:
    if isinstance(result, Written):
        target = result.target
        writes.write(target.window, result.change, lambda real: call.step(target, real), result.combine)
        return target if result.returned else None
    if isinstance(result, Viewed):
        base, select = result.base, result.select
        view = View().attach(base.window, select, _replay(call, base))
        view.readonly |= result.readonly
        if (pinned := _pinned(view.tensor)) is not view.tensor:
            view.attach(base.window, lambda x: restated(select(x), pinned.shape), view.replay)
        if result.unsure:
            view.may_be_copy()
        current().made.append(view.tensor.node)
        array = Array(view)
        array.taken_by = (base, call.args[1]) if call.function is operator.getitem else None
        return array
    return _new_arrays(result, call.step())


def _new_arrays(result: Any, step: Step) -> Any:
    if isinstance(result, Fresh) or (isinstance(result, Tensor) and not isinstance(result, Array)):
        tensor = result.tensor if isinstance(result, Fresh) else wrap_tensor(result.node)
        current().made.append(masks.in_place_of(tensor).node)
        return Array(fresh(_pinned(tensor), step), not tensor.ndim and not isinstance(result, Fresh))
    if isinstance(result, tuple | list):
        items = [_new_arrays(item, Step(operator.getitem, step, at)) for at, item in enumerate(result)]
        return assemble(type(result), None, *items)
    return result


def _replay(call: _Call, base: Array) -> Any:
    """It holds steps alone, so that a view does not keep the array alive that it was taken from."""
    places = [leaf is base for leaf in call.leaves]
    function, structure, steps = call.function, call._structure, call.note_operands()

    def replay(real: Step) -> Step:
        return calling(
            function, *unflatten(structure, [real if own else x for own, x in zip(places, steps, strict=True)])
        )

    return replay


def _pinned(tensor: Tensor) -> Tensor:
    capture, shape = current(), list(tensor.shape)
    for axis, size in enumerate(tensor.node.shape):
        if size.args or getattr(size, "role", "") == "number":
            capture.size_formulas[size] = None
            if capture.options.pins_ones and (step := capture.step_of(make.eq(size, 1))) and capture.fix(step):
                shape[axis] = 1
    return restated(tensor, shape) if capture.options.pins_ones else tensor


def call_in_python(function: Any, args: Sequence[Any], options: dict[str, Any], has_effect: bool) -> Any:
    """`function` may be a step. With `has_effect` it runs exactly once a call, after the guards."""
    call = _Call(function, args, options)
    return _in_python(call, "has no formula", has_effect)


def _in_python(call: _Call, reason: str, has_effect: bool = False) -> Any:
    capture, arrays = current(), [x for x in call.leaves if isinstance(x, Array)]
    step = _guarding_operands(call)
    if has_effect and (step.data or capture.regions or isinstance(capture.status["turn"], Number)):
        raise refusal(
            f"{call.name} must run in Python, in order, so it cannot depend on data or be in a compiled loop or "
            "branch; call it before those, or outside the jit function"
        )
    target = None if has_effect else library_stages.target_of(call.function, call.args, call.options)
    if step.data or isinstance(target, Array):
        return _in_library(call, reason, target)
    if has_effect:
        step.drawn = True
        if len(capture.effects) < len(capture.options.drawn):
            earlier = capture.options.drawn[len(capture.effects)]
            with suspended():
                is_same = step.repeats(earlier)
            if not is_same:
                raise refusal(f"{call.name} was first traced with other arguments; call it outside the function")
            step.preset(earlier.value)
        capture.effects.append(step)
    elif any(array.ndim and array.window.known is None for array in arrays) and call.function not in _CONVERSIONS:
        capture.note_python_stage(f"{call.name} {reason}, so it runs in Python at each call")
    try:
        with suspended():
            value = step.value
    except Exception as error:
        if isinstance(error, ValueError) and "read-only" in str(error) and arrays:
            raise refusal(f"{call.name} changes an array in place, and {reason}; assign its result instead") from None
        capture.cannot_repeat(f"{call.name} raised {type(error).__name__}")
        raise
    varies = any(isinstance(x, Number) for x in call.leaves)
    result = outside.adopt(step, call.name, Mode.SIZED_RESULT if varies else Mode.RESULT)
    _forbid_hidden_aliases(call, flatten(value)[0], flatten(result)[0], arrays)
    return result


def call_in_library(function: Any, args: Sequence[Any], options: dict[str, Any], reason: str) -> Any:
    """As a stage of the kernel, whatever its operands are."""
    return _in_library(_Call(function, args, options), reason, None)


def _in_library(call: _Call, reason: str, target: Any) -> Any:
    capture = current()
    operands = list({id(x): x for x in call.leaves if isinstance(x, Array | Number) and _varies(x)}.values())
    is_on_indices = operands and all(isinstance(x, Number) and x.node.pure for x in operands)
    if library_stages.sees_memory(call.function, call.options) or (is_on_indices and capture.can_unroll):
        raise refusal(f"{call.name} {reason}, and cannot run in NumPy on a copy; call it outside the jit function")
    if target is not None and not any(target is x for x in operands):
        raise refusal(f"{call.name} {reason}, and cannot write to this array; assign its result instead")
    function, structure = call.function, call._structure
    if type(function) is Step:  # a method
        capture.require(Step(operator.is_, as_step(function.operands[0]), value_of(function.operands[0])))
        function = function.value
    places = {id(x): at for at, x in enumerate(operands)}
    parts = [(places[id(x)], None) if id(x) in places else (None, _real(x)) for x in call.leaves]

    def run(*values: Any) -> Any:
        args, options = unflatten(structure, [real if at is None else values[at] for at, real in parts])
        return function(*args, **options)

    result = library_stages.staged(run, operands, target, call.name)
    capture.note_python_stage(f"{call.name} {reason}, so it runs in Python at each call")
    if target is None:
        return result
    target[...] = result[0]
    return target if result[1] is ... else result[1]


def _real(leaf: Any) -> Any:
    """An operand that is the same at each call."""
    if isinstance(leaf, Watched):
        target, step = subject_of(leaf)[:2]
        if step is not None:
            current().require(Step(operator.is_, step, target))
        elif not outside.is_code(target):
            raise refusal(f"a {type(target).__name__} that the function made cannot be given to a library")
        return target
    if current().is_own_function(leaf):
        raise refusal("a function that is defined under jit cannot be given to a library; define it outside")
    return untraced(leaf)


def _guarding_operands(call: _Call) -> Step:
    """The step, on arrays that it cannot change."""
    steps = zip(call.leaves, call.note_operands(), strict=True)
    leaves = [Step(_read_only, step) if isinstance(x, Array) and not x.is_scalar else step for x, step in steps]
    return calling(call.function, *call.with_leaves(leaves))


def _read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view


def _forbid_hidden_aliases(call: _Call, values: list[Any], results: list[Any], operands: list[Array]) -> None:
    """A result that is a view of an operand is another input here, so neither would see a write to the other."""
    for value in [value for value in values if isinstance(value, np.ndarray)]:
        for operand in [x for x in operands if np.may_share_memory(value, evaluated(x.window.step))]:
            for array in [operand, *[x for x in results if isinstance(x, Array)]]:
                array.window.root_memory.obstacle = f"{at_line(call.name)} made a view of it that tecomp cannot follow"
