"""A value whose type, or whose very identity, only the run decides, as after `x = 0 if done else a[i]`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

from tecomp.errors import public
from tecomp.frontends.python import reports
from tecomp.frontends.python.capture import Traced, asked_by_tecomp, current, refusal
from tecomp.frontends.python.trees import assemble
from tecomp.lang.expr import Expr

Cases: TypeAlias = Sequence[tuple[Expr, Any]]  # just one of the conditions holds, so the last need not be tested


class Missing:
    """What a variable holds in place of a value."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


UNBOUND = Missing("a variable is read before it is assigned")
NOTHING = Missing("")  # the result of a function that has not returned yet, which nothing reads


def _operator(function: Callable[..., Any], reflected: bool = False) -> Any:
    def method(self: Choice, *others: Any) -> Any:
        return current().python.on_cases(function, (*others, self) if reflected else (self, *others), {})

    return public(method)


def _operators(name: str) -> tuple[Any, Any, Any]:
    plain = getattr(operator, f"__{name}__")
    return _operator(plain), _operator(plain, reflected=True), _operator(getattr(operator, f"__i{name}__"))


class Choice(Traced):
    """Each operation on it is a branch with an arm for each case.

    If they are all numbers, `widest` may be one of them that always holds the value, converted to its own dtype.
    """

    __slots__ = ("cases", "widest")

    def __init__(self, cases: Cases, widest: Any = None) -> None:
        self.cases, self.widest = cases, widest

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("mul")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __truediv__, __rtruediv__, __itruediv__ = _operators("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floordiv")
    __mod__, __rmod__, __imod__ = _operators("mod")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __lshift__, __rlshift__, __ilshift__ = _operators("lshift")
    __rshift__, __rrshift__, __irshift__ = _operators("rshift")
    __and__, __rand__, __iand__ = _operators("and")
    __or__, __ror__, __ior__ = _operators("or")
    __xor__, __rxor__, __ixor__ = _operators("xor")
    __lt__, __le__, __gt__, __ge__ = map(_operator, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__, __neg__ = _operator(operator.eq), _operator(operator.ne), _operator(operator.neg)
    __pos__, __abs__, __invert__ = _operator(operator.pos), _operator(operator.abs), _operator(operator.invert)
    __floor__, __ceil__, __trunc__ = _operator(math.floor), _operator(math.ceil), _operator(math.trunc)
    __getitem__, __setitem__ = _operator(operator.getitem), _operator(operator.setitem)
    __round__ = _operator(round)

    @public
    def __call__(self, *args: Any, **options: Any) -> Any:
        return current().python.on_cases(operator.call, (self, *args), options)

    @public
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if all(callable(getattr(current().python.plain_type(value), name, None)) for _, value in self.cases):
            return lambda *args, **options: current().python.on_cases(_method, (self, name, *args), options)
        return current().python.on_cases(getattr, (self, name), {})

    @public
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return current().python.on_cases(ufunc if method == "__call__" else getattr(ufunc, method), inputs, options)

    @public
    def __array_function__(self, function: Any, types: Any, args: Any, options: dict[str, Any]) -> Any:
        return current().python.on_cases(function, args, options)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Choice if asked_by_tecomp() else self._refuse()

    @property
    def plain_type(self) -> type:
        self._refuse()

    @public
    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        kinds = dict.fromkeys([current().python.plain_type(value).__name__ for _, value in self.cases])
        raise refusal(
            f"Python needs this value, but a branch or a loop on data decides which {' or '.join(kinds)} it is; "
            "move this use into the branch"
        )

    __bool__ = __index__ = __int__ = __float__ = __len__ = __iter__ = __hash__ = __array__ = __contains__ = _refuse

    def __repr__(self) -> str:
        return "<one of several values>" if asked_by_tecomp() or reports.is_reporting() else self._refuse()

    def __format__(self, spec: str) -> str:
        return "<one of several values>" if reports.is_reporting() else self._refuse()


def _method(owner: Any, name: str, /, *args: Any, **options: Any) -> Any:
    return current().python.call(getattr(owner, name), args, options)


def chosen(cases: Cases, widest: Any = None) -> Any:
    """Tuples of one form give a tuple of choices."""
    first = cases[0][1]
    if all(value is first for _, value in cases):
        return first
    if issubclass(type(first), tuple) and all(type(x) is type(first) and len(x) == len(first) for _, x in cases):
        columns = [[(condition, value[at]) for condition, value in cases] for at in range(len(first))]
        return assemble(type(first), None, *map(chosen, columns))
    return Choice(cases, widest)


def narrowed(value: Any, facts: dict[Any, bool] | None = None) -> Any:
    """Without the cases that the branches around rule out."""
    if type(value) is not Choice:
        return value
    facts = current().assumed if facts is None else facts
    possible = [case for case in value.cases if facts.get(case[0].node, True)]
    cases = [case for case in possible if case[0].node in facts] or possible or value.cases[:1]
    return value if len(cases) == len(value.cases) else chosen(cases, value.widest)
