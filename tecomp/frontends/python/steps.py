"""Steps: what Python does around the kernel at each call.

A step reads an argument or a global, does arithmetic on Python numbers, draws random numbers, or tests a guard. Making
one costs nothing. It runs while tracing only if its value is asked for, and at later calls only if something needs it.
"""

from __future__ import annotations

import functools
import keyword
import operator
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tecomp.frontends.python.trees import Structure, assemble, flatten
from tecomp.ir.graph import producers_first


class _Unset:
    """No argument has this type."""


_UNSET = _Unset()


class Step:
    """`function(*operands)`. An operand that is a step stands for its value, and any other for itself."""

    __slots__ = ("_value", "data", "drawn", "function", "operands")

    def __init__(self, function: Callable[..., Any], *operands: Any, value: Any = _UNSET) -> None:
        self.function, self.operands, self._value = function, operands, value
        self.data = self.drawn = False
        for operand in self.sources:
            self.data |= operand.data  # it needs the elements of an array argument, which only the kernel may read
            self.drawn |= operand.drawn  # it follows from a step with a side effect, which must run exactly once

    @property
    def sources(self) -> list[Step]:
        return [operand for operand in self.operands if type(operand) is Step]

    @property
    def value(self) -> Any:
        """At the call that is being traced."""
        if self._value is _UNSET:
            for step in producers_first([self], lambda step: step.sources if step._value is _UNSET else ()):
                if step._value is _UNSET:
                    step._value = step.function(*map(value_of, step.operands))
        return self._value

    def repeats(self, other: Step) -> bool:
        """Whether it is the same call, on equal operands."""
        mine, theirs = [flatten([x.function, *map(value_of, x.operands)]) for x in (self, other)]
        return mine[1] == theirs[1] and identical(mine[0], theirs[0])

    def preset(self, value: Any) -> None:
        self._value = value

    @property
    def has_run(self) -> bool:
        return self._value is not _UNSET

    def become(self, other: Step) -> None:
        self.function, self.operands = itself, (other,)

    def marked(self, *, data: bool) -> Step:
        """The same value, known to depend on an argument's elements or known not to."""
        step = Step(itself, self)
        step.data = data
        return step


def value_of(operand: Any) -> Any:
    return operand.value if type(operand) is Step else operand


def itself(value: Any) -> Any:
    return value


def parameter(value: Any) -> Step:
    """An argument of the call."""
    return Step(itself, value=value)


def as_step(operand: Any) -> Step:
    return operand if type(operand) is Step else Step(itself, operand)


def gathered(tree: Any) -> Step:
    """A step that builds the containers of `tree` anew, around the values of the steps in it."""
    leaves, structure = flatten(tree)
    rest = iter(leaves)

    def build(part: Structure) -> Any:
        if part is None:
            return next(rest)
        kind, keys, children = part
        items = [build(child) for child in children]
        return Step(_tuple, *items) if kind is tuple else Step(assemble, kind, keys, *items)

    return as_step(build(structure))


def calling(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Step:
    """A call whose function may be a step, and whose arguments may hold steps."""
    operands = [x if type(x) is Step or flatten(x)[1] is None else gathered(x) for x in (*args, *options.values())]
    if not options and type(function) is not Step:
        return Step(function, *operands)
    return Step(_call, function, tuple(options), *operands)


def _tuple(*items: Any) -> tuple[Any, ...]:
    return items


def _call(function: Any, names: tuple[str, ...], *operands: Any) -> Any:
    count = len(operands) - len(names)
    return function(*operands[:count], **dict(zip(names, operands[count:], strict=True)))


def has_type(value: Any, kind: type) -> bool:
    return type(value) is kind


def is_settled(step: Step) -> bool:
    """Whether it has one value at all calls: it only takes apart or compares constants that cannot change."""
    if not (step.operands and step.function in _PLAIN_LOOKS and all(map(is_settled, step.sources))):
        return False
    if step.function in (itself, operator.is_, has_type):
        return True
    first, *others = map(value_of, step.operands)
    if step.function is getattr:
        return others[0] in _FIXED_PARTS.get(type(first), ())
    return type(first) is (int if step.function is operator.eq else tuple) and all(type(x) is int for x in others)


_PLAIN_LOOKS = (itself, operator.is_, has_type, getattr, len, operator.getitem, operator.eq)
_FIXED_PARTS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    types.MethodType: ("__func__", "__self__"),
}


def lacks(container: Any, key: Any) -> bool:
    return key not in container


def within(value: Any, low: Any, high: Any) -> bool:
    return bool(low <= value <= high)


def identical(a: Any, b: Any) -> bool:
    """Stricter than `==`, which takes 1, 1.0 and True for one value, and 0.0 and -0.0. NaN is identical to itself."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, np.ndarray | np.generic):
        return (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes()
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(identical, a, b))
    if isinstance(a, int | str | bytes):
        return bool(a == b)
    return repr(a) == repr(b) and (isinstance(a, float | complex) or bool(a == b))


_SHORT_TUPLE = 8  # items, such as axes or a dict's keys, that a script compares one by one
# Spelled out in a script, where a call would cost more than the work.
_SPELLINGS: dict[Any, str] = {
    itself: "{0}",
    has_type: "type({0}) is {1}",
    lacks: "{1} not in {0}",
    within: "{1} <= {0} <= {2}",
    identical: "{0} is {1} or identical({0}, {1})",
    operator.getitem: "{0}[{1}]",
    operator.is_: "{0} is {1}",
    operator.neg: "-{0}",
    **{
        getattr(operator, name): f"{{0}} {sign} {{1}}"
        for name, sign in zip(
            "add sub mul truediv floordiv mod eq ne lt le gt ge".split(), "+ - * / // % == != < <= > >=".split(),
            strict=True,
        )
    },
}  # fmt: skip


class Script:
    """Steps as the text of one Python function. It gives NotImplemented for a call that it does not serve."""

    def __init__(self, parameters: Sequence[Step], fallback: Callable[..., Any] | None = None) -> None:
        """With a `fallback` it takes any call, and passes on all but positional arguments of the traced types."""
        self._names = {step: f"a{place}" for place, step in enumerate(parameters)}
        self._constants: dict[str, Any] = {"identical": identical}
        self._lines = [f"def attempt({', '.join(self._names.values())}):"]
        self._indent = "    "
        self._decline = "return NotImplemented"
        if fallback:
            self._constants |= {"absent": _UNSET, "decline": functools.partial(_pass_on, fallback)}
            names = list(self._names.values())
            listed = [*[f"{name}=absent" for name in names], *["/"] * bool(names), "*more", "**named"]
            self._lines = [f"def attempt({', '.join(listed)}):"]
            self._decline = f"return decline([{', '.join([*names, '*more'])}], named)"
            tests = [f"type({name}) is not {self._name(type(step.value))}" for step, name in self._names.items()]
            self._add(f"if {' or '.join(['more', 'named', *tests])}: {self._decline}")

    def check(self, guards: Iterable[Step], then: Iterable[Step]) -> None:
        """Test the guards, and compute the steps in `then`. If any raises, the trace was made for another call."""
        self._lines += ["    while True:", "        try:"]  # left by `break`, so that a fallback runs outside the `try`
        self._indent = " " * 12
        for guard in guards:
            self.compute(guard.sources)
            self._add(f"if not ({self._names.get(guard) or self._spell(guard)}): break")
        self.compute(then)
        self._lines += ["            pass", "        except Exception:", "            break"]
        self._indent = " " * 8

    def compute(self, steps: Iterable[Step]) -> None:
        for step in producers_first(list(steps), lambda step: () if step in self._names else step.sources):
            if step in self._names:
                continue
            if step.function is itself:
                self._names[step] = self._name(step.operands[0])
            elif step.function in (getattr, operator.getitem) and step.has_run and is_settled(step):
                self._names[step] = self._name(step.value)
            else:
                self._add(f"v{len(self._names)} = {self._spell(step)}")
                self._names[step] = f"v{len(self._names)}"

    def attempt(self, step: Step, function: Callable[..., Any], may_decline: bool) -> None:
        """Compute `step` with another function, which may give NotImplemented."""
        self.compute(step.sources)
        self._add(f"found = {self._name(function)}({', '.join(map(self._name, step.operands))})")
        self._names[step] = "found"
        if may_decline:
            self._add("if found is NotImplemented: break")

    def finish(self, result: Step) -> Callable[..., Any]:
        self.compute([result])
        self._add(f"return {self._names[result]}")
        exec(compile("\n".join([*self._lines, f"    {self._decline}"]), __file__, "exec"), self._constants)
        function: Callable[..., Any] = self._constants.pop("attempt")
        return function

    def _add(self, line: str) -> None:
        self._lines.append(self._indent + line)

    def _name(self, operand: Any) -> str:
        if type(operand) is Step:
            return self._names[operand]
        name = f"c{len(self._constants)}"
        self._constants[name] = operand
        return name

    def _spell(self, step: Step) -> str:
        function, operands = step.function, step.operands
        if function is getattr and len(operands) == 2 and _is_plain_name(operands[1]):
            return f"{self._name(operands[0])}.{operands[1]}"
        names = [self._name(operand) for operand in operands]
        if function is _tuple:
            return f"({''.join([f'{name}, ' for name in names])})"
        if function is identical and type(known := operands[1]) is tuple and 0 < len(known) <= _SHORT_TUPLE:
            items = [f"{names[0]}[{at}] is {self._name(item)}" for at, item in enumerate(known)]
            same = " and ".join([f"type({names[0]}) is tuple", f"len({names[0]}) == {len(known)}", *items])
            return f"{same} or {_SPELLINGS[identical].format(*names)}"
        spelling = next((text for known, text in _SPELLINGS.items() if known is function), None)
        return spelling.format(*names) if spelling else f"{self._name(function)}({', '.join(names)})"


def _pass_on(function: Callable[..., Any], args: list[Any], named: dict[str, Any]) -> Any:
    return function(*[arg for arg in args if arg is not _UNSET], **named)


def _is_plain_name(name: Any) -> bool:
    return isinstance(name, str) and name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
