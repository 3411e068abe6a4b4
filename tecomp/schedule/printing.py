"""A script as the Python that gives it."""

from __future__ import annotations

from typing import Any

from tecomp.ir.expr import Var
from tecomp.ir.loops import GPU_AXES
from tecomp.ir.printer import Names
from tecomp.ir.script import EXPERIMENTAL, Script
from tecomp.schedule.replay import decode, perform
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Place, Stage

# What follows `s[T].`, where it is not the directive's name and its arguments in order.
_CALLS = {
    "split": "split({}, factor={})",
    "split_parts": "split({}, nparts={})",
    "block": "block({}, most={}, multiple={})",
    "spread": "spread({}, most={}, multiple={}, least={}, among=[{}])",
    "share": 'set_scope("shared")',
    "pack": "pack(shared={}, at={})",
}


def format_script(script: Script) -> str:
    """The text needs `te` and the tensors under their names, and leaves the schedule in `s`."""
    return _Writer(script).text()


class _Writer:
    def __init__(self, script: Script) -> None:
        self.script, self.schedule = script, Schedule(script.roots)
        self.names = Names(reserved=["s", "te"])
        self.lines: list[str] = []
        self.named: set[Var] = set()
        self.parts = {part: scan for scan in self.schedule.stages.values() for part in scan.parts}
        for tensor in (*script.roots, *self.schedule.producers):
            self.names(tensor)

    def text(self) -> str:
        ops = ", ".join([f"{self.names(root)}.op" for root in self.script.roots if root.index == 0])
        self.lines.append(f"s = te.create_schedule([{ops}])")
        for step in self.script.steps:
            stage, arguments = decode(self.schedule, step)
            call = self._call(step.directive, stage, arguments)
            result = perform(self.schedule, step.directive, stage, arguments)
            made = list(result) if isinstance(result, tuple | list) else [result] if result else []
            self.named.update([each for each in made if isinstance(each, Var)])
            targets = ", ".join([self.names(each if isinstance(each, Var) else each.outputs[0]) for each in made])
            if isinstance(result, list):
                targets = f"[{targets}]"
            elif isinstance(result, Stage) and len(result.outputs) > 1:
                targets += ", *_"
            self.lines.append(f"{targets} = {call}" if made else call)
        return "\n".join(self.lines)

    def _call(self, directive: str, stage: Stage, arguments: list[Any]) -> str:
        match directive, arguments:
            case "cache_read", [index, readers]:
                listed = ", ".join([self.names(reader.outputs[0]) for reader in readers])
                return f's.cache_read({self.names(stage.outputs[index])}, "local", [{listed}])'
            case "cache_write", _:
                return f's.cache_write({self._key(stage)}, "local")'
            case "bind", [axis, number]:
                return f's[{self._key(stage)}].bind({self._axis(stage, axis)}, te.thread_axis("{GPU_AXES[number]}"))'
            case "rfactor", [axis, position]:
                return f"s.rfactor({self._key(stage)}, {self._axis(stage, axis)}, factor_axis={position})"
        texts = [self._argument(stage, value) for value in arguments]
        call = _CALLS[directive].format(*texts) if directive in _CALLS else f"{directive}({', '.join(texts)})"
        return f"s[{self._key(stage)}].{'experimental.' * (directive in EXPERIMENTAL)}{call}"

    def _key(self, stage: Stage) -> str:
        if stage in self.parts:
            scan = self.parts[stage]
            return f"s[{self._key(scan)}].experimental.parts[{scan.parts.index(stage)}]"
        return self.names(stage.outputs[0])

    def _argument(self, stage: Stage, value: Any) -> str:
        match value:
            case Var():
                return self._axis(stage, value)
            case Stage():
                return self._key(value)
            case Place(host, axis):
                return f"s[{self._key(host)}], {self._axis(host, axis)}"
            case list():
                return ", ".join([self._argument(stage, each) for each in value])
        return str(value)

    def _axis(self, stage: Stage, axis: Var) -> str:
        if axis not in self.named:
            field, axes = ("axis", stage.axes) if axis in stage.axes else ("reduce_axis", [s.var for s in stage.spans])
            self.lines.append(f"[{', '.join(map(self.names, axes))}] = s[{self._key(stage)}].op.{field}")
            self.named.update(axes)
        return self.names(axis)
