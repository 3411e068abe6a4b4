"""From a script back to a schedule."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tecomp.arith.facts import Facts
from tecomp.errors import ScheduleError
from tecomp.ir.script import SIGNATURES, Script, Step
from tecomp.schedule import restaging
from tecomp.schedule.carrying import carry
from tecomp.schedule.pairing import group_bytes, pair_terms
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Place, Stage
from tecomp.schedule.symmetry import mirror

_RESTAGING: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        restaging.cache_read, restaging.cache_write, restaging.rfactor, restaging.absorb, restaging.lift_reductions,
        restaging.cache_totals, mirror, pair_terms, group_bytes, carry,
    )
}  # fmt: skip


def replay(script: Script, facts: Facts | None = None) -> Schedule:
    schedule = Schedule(script.roots, facts)
    for step in script.steps:
        perform(schedule, step.directive, *decode(schedule, step))
    return schedule


def perform(schedule: Schedule, directive: str, stage: Stage, arguments: list[Any]) -> Any:
    if directive in _RESTAGING:
        return _RESTAGING[directive](schedule, stage, *arguments)
    return getattr(stage, directive)(*arguments)


def decode(schedule: Schedule, step: Step) -> tuple[Stage, list[Any]]:
    """The stage and the arguments of a step, which may have come from a file."""

    def number(value: Any) -> int:
        if type(value) is not int:
            raise TypeError(value)
        return value

    def argument(kind: str, value: Any, stage: Stage) -> Any:
        match kind:
            case "axis":
                return dict(enumerate(stage.known_axes))[number(value)]
            case "stage":
                return schedule.stages[number(value)]
            case "place":
                host, axis = value
                return Place(host := argument("stage", host, stage), argument("axis", axis, host))
            case "axes" | "stages":
                return [argument("axis" if kind == "axes" else "stage", each, stage) for each in value]
        return number(value)

    try:
        stage = schedule.stages[step.stage]
        pairs = zip(SIGNATURES[step.directive], step.arguments, strict=True)
        return stage, [argument(kind, value, stage) for kind, value in pairs]
    except (KeyError, TypeError, ValueError):
        raise ScheduleError(f"the directive {tuple(step)} does not fit these tensors") from None
