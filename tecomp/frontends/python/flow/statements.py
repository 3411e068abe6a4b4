"""`if`, `for` and `while`. Each runs in Python if it can and is short, and is recorded otherwise.

A loop that cannot be recorded, as when it indexes a list, is unrolled in a new trace if its length allows.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tecomp.errors import TecompError
from tecomp.frontends.python import numbers
from tecomp.frontends.python.arrays import MOST_UNROLLED
from tecomp.frontends.python.capture import active, current, refusal, retrace
from tecomp.frontends.python.flow import branches, iterables
from tecomp.frontends.python.flow.choices import NOTHING, UNBOUND, Choice, Missing, chosen, narrowed
from tecomp.frontends.python.flow.conditions import not_, truth
from tecomp.frontends.python.flow.iterables import Counted
from tecomp.frontends.python.flow.loops import Loop
from tecomp.frontends.python.flow.state import Site, site_of, variables_of
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.steps import Step
from tecomp.lang import scope
from tecomp.ops import control

Part = Callable[..., Any]

_SHORT = 8  # trips of a constant loop, with those of the unrolled ones around it, that are better unrolled
_LONGEST_CONSTANT = 20_000  # as many as a kernel has stages


def load(value: Any) -> Any:
    """A variable that a recorded branch or loop may have assigned."""
    if type(value) is Choice:
        value = narrowed(value)
    for condition, each in value.cases if type(value) is Choice else [(None, value)]:
        if (each is UNBOUND or each is NOTHING) and condition is not None:
            current().python.fail(each is UNBOUND and condition, UnboundLocalError(UNBOUND.reason))
            return load(chosen([case for case in value.cases if case[1] is not each], value.widest))
        if type(each) is Missing and each.reason:
            raise UnboundLocalError(each.reason) if each is UNBOUND else refusal(each.reason)
    return value


def if_(flag: Any, then: Part, otherwise: Part, variables: Sequence[Part]) -> None:
    if type(flag) is bool:
        (then if flag else otherwise)()
    else:
        branches.branch(flag.formula, then, otherwise, site_of([then, otherwise], variables))


@contextlib.contextmanager
def catching() -> Iterator[None]:
    """Around the body of a `try`, whose handlers cannot see an error that the kernel finds."""
    capture = active()
    with contextlib.ExitStack() as stack:
        if capture is not None:
            stack.callback(setattr, capture, "is_catching", capture.is_catching)
            capture.is_catching = True
        yield


def _goes_on(stop: Part | None) -> Any:
    return True if stop is None else not_(truth(stop()))


@contextlib.contextmanager
def _recording(site: Site, can_unroll: bool, is_brief: bool = True) -> Iterator[None]:
    """A refusal inside has the loop unrolled, and so has one that comes later if it `is_brief`."""
    capture = current()
    can_unroll = can_unroll and site.key not in capture.options.unrolled
    before, capture.can_unroll = capture.can_unroll, can_unroll
    try:
        yield
        if isinstance(capture.refused, TecompError):
            raise capture.refused
    except TecompError:
        if not can_unroll:
            raise
        raise retrace(unrolled=capture.options.unrolled | {site.key}) from None
    capture.can_unroll = before
    if can_unroll and is_brief:
        capture.unrollable.add(site.key)


def for_(iterable: Any, body: Part, variables: Sequence[Part], stop: Part | None) -> None:
    capture = active()
    if type(iterable) is Choice:
        site = site_of([body], variables)
        branches.on_each_case(iterable, lambda: for_(narrowed(iterable), body, variables, stop), site)
        return
    steps = iterables.counted(iterable) if capture and not scope.in_formula() else None
    if capture is None or steps is None:
        return _unroll(iterables.plain(iterable), body, variables, stop)
    is_constant = all(type(bound) is int for bound in steps.bounds)
    known: list[Any] = [bound.step if isinstance(bound, Number) else bound for bound in steps.bounds]
    trips = None if any(x is None for x in known) else len(range(*[getattr(x, "value", x) for x in known]))
    can_unroll = trips is not None and trips <= (_LONGEST_CONSTANT if is_constant else MOST_UNROLLED)
    is_short = is_constant and trips is not None and (trips < 2 or trips * capture.copies <= _SHORT)
    if is_short or (can_unroll and (capture.options.unrolls or body.__code__ in capture.options.unrolled)):
        capture.copies *= max(trips or 1, 1)
        try:
            return _unroll(steps.plain(), body, variables, stop)
        finally:
            capture.copies //= max(trips or 1, 1)
    if trips is None or is_constant or capture.fix(Step(bool, Step(range, *known))):
        with _recording(site := site_of([body], variables), can_unroll, (trips or 0) <= 4 * MOST_UNROLLED):
            _record(steps, site, body, stop, surely_runs=trips is not None or steps.bounds.stop is None)


def _record(steps: Counted, site: Site, body: Part, stop: Part | None, surely_runs: bool) -> None:
    def trip(index: Number) -> Any:
        body(steps.item(index))
        return _goes_on(stop)

    bounds = [x if x is None else control.size_from(numbers.formula(x)) for x in steps.bounds]
    Loop(site, trip).run(bounds, True if stop or steps.bounds.stop is None else None, surely_runs)


def _unroll(items: Any, body: Part, variables: Sequence[Part], stop: Part | None) -> None:
    """Once data may have ended the loop, each further trip is a branch."""
    flag: Any = True
    doubtful = 0
    for item in items:
        if flag is True:
            body(item)
        elif (doubtful := doubtful + 1) > MOST_UNROLLED or _is_named(items):
            raise refusal("data ends this loop, so it must run over a range, an array or a short list")
        else:
            site = site_of([body], variables)
            site = site._replace(dead=[place for place in site.dead if stop and place not in variables_of(stop)])
            branches.branch(flag.formula, functools.partial(body, item), lambda: None, site)
        if (flag := _goes_on(stop)) is False:
            break


def _is_named(items: Any) -> bool:
    """Whether it is an iterator of which later code may take the rest."""
    return isinstance(items, Iterator) and type(items) not in (zip, enumerate, reversed, type(reversed([])))


def while_(test: Part, body: Part, variables: Sequence[Part], stop: Part | None) -> None:
    capture, flag = active(), test()

    def trip(index: Any) -> Any:
        body()
        going = _goes_on(stop)
        if type(going) is bool:
            return going and test()
        site = site_of([test, body], variables)
        return branches.branch(going.formula, test, lambda: False, site._replace(dead=()))

    if capture is None or scope.in_formula() or capture.options.unrolls or body.__code__ in capture.options.unrolled:
        most = capture and len(capture.guards) + 8 * MOST_UNROLLED
        while flag is True and (capture is None or len(capture.guards) <= (most or 0)):
            flag = trip(None)
    if flag is not False:
        with _recording(site := site_of([body, test], variables), can_unroll=flag is True):
            Loop(site, trip).run([0, None, 1], flag, surely_runs=flag is True)
