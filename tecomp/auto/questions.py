"""Questions about sizes, whose answers choose a variant of the kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

from tecomp.arith.evaluate import evaluator
from tecomp.arith.facts import Facts
from tecomp.auto.amounts import Amount, smaller
from tecomp.ir import make
from tecomp.ir.expr import Const, Expr, Var
from tecomp.schedule.formula import stage_facts
from tecomp.schedule.stage import Stage

Decide = Callable[[Expr, bool], bool]  # a condition on the parameters, and the answer for large arrays

_TYPICAL = 1024  # stands for each size where no call gives one
_UNBOUNDED = 1 << 24  # stands for the steps of a range that has no known bound


class SizeQuestions:
    def __init__(self, facts: Facts, decide: Decide) -> None:
        self._facts, self._decide = facts, decide
        self._answers: dict[Expr, bool] = {}

    def at_most(self, size: Expr, limit: int, default: bool = False) -> bool:
        size = self._facts.simplify(size)
        if (known := make.constant(size)) is not None:
            return known <= limit
        return self._ask(make.le(size, limit), default)

    def pin(self, size: Var, values: Iterable[int]) -> int | None:
        """Which of these the size is. As no default says so, the plan may rely on it."""
        return next((value for value in values if self._ask(make.eq(size, value), default=False)), None)

    def few_and_long(self, count: Expr, few: int, length: Expr, long: int, default: bool = False) -> bool:
        """One question, so that the two sizes together make two variants."""
        count, length = self._facts.simplify(count), self._facts.simplify(length)
        tests = [make.le(count, few), make.le(long, length)]
        if any(make.constant(test) == 0 for test in tests):
            return False
        return self._ask(make.all_of(tests), default)

    def least(self, amounts: Sequence[Amount]) -> int:
        """The position of the least. By default it is the one that is least at large sizes."""
        best = functools.reduce(smaller, amounts)
        typical = evaluator(dict.fromkeys(best.expr.free, _TYPICAL))
        *others, last = order = sorted(range(len(amounts)), key=lambda at: typical(amounts[at].expr))
        for at in others:
            wins = amounts[at].at_most(best)
            if wins not in self._answers:
                self._answers[wins] = self._decide(wins, at == order[0]) if wins.free else bool(typical(wins))
            if self._answers[wins]:
                return at
        return last

    def simplified(self, size: Expr) -> Expr:
        return self._facts.simplify(size)

    def _ask(self, condition: Expr, default: bool) -> bool:
        if condition not in self._answers:
            known = self._facts.prove(condition)
            sure = known or self._facts.prove(condition, False)
            self._answers[condition] = known if sure else self._decide(condition, default)
        return self._answers[condition]

    def of_reduction(self, stage: Stage) -> list[Expr]:
        """The extent of each reduce axis, or a stand-in for one that varies."""
        sizes, facts = [], stage_facts(self._facts, stage)
        for _, start, stop in stage.spans:
            size = self._facts.simplify(make.sub(stop, start))
            if not size.pure or not size.free.isdisjoint(stage.roots_of):
                most = facts.greatest(size)
                size = Const(_UNBOUNDED if most is None else most)
            sizes.append(size)
        return sizes


def constant_product(sizes: Iterable[Expr]) -> int | None:
    product = 1
    for size in sizes:
        if (known := make.constant(size)) is None:
            return None
        product *= known
    return product
