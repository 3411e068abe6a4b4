"""Each kind of value's views. Their classes reach them through `tecomp.notebook`."""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.api.kernel import Kernel
from tecomp.api.loop_program import LoopProgram
from tecomp.api.profile import Profile, Row
from tecomp.api.timing import Timing, duration, figure
from tecomp.display import equations, latex, stage_graph
from tecomp.display.markup import (
    ACCENT,
    FAINT,
    FILL,
    card,
    code,
    escape,
    faint,
    folded,
    grid,
    highlighted,
    listed,
    section,
    tag,
)
from tecomp.driver.explanation import Explanation
from tecomp.ir import graph
from tecomp.ir.expr import Var
from tecomp.ir.printer import format_shape
from tecomp.lang.tensor import Operation, Tensor
from tecomp.schedule.handles import Schedule
from tecomp.storage.definition import DEFAULT_NAME

_SUMMARY_LINES = 8  # shown of a list that is more than twice as long; the others are folded away


def _lines(lines: list[str]) -> str:
    if len(lines) <= 2 * _SUMMARY_LINES:
        return listed(lines)
    return listed(lines[:_SUMMARY_LINES]) + folded(
        f"{len(lines) - _SUMMARY_LINES} more lines", listed(lines[_SUMMARY_LINES:])
    )


def _notes(notes: Sequence[str]) -> str:
    return section("Notes", _lines(list(notes))) if notes else ""


def explanation_html(explanation: Explanation) -> str:
    return kernel_html(explanation._kernel, explanation._notes)


def profile_html(profile: Profile) -> str:
    total = profile.seconds

    def cells(row: Row) -> list[str]:
        width = f"width:{100 * row.seconds / (total or 1):.1f}%;min-width:1px;height:100%;background:{ACCENT}"
        bar = tag("div", tag("div", "", width), f"width:110px;height:9px;background:{FILL}")
        sources = "".join([tag("div", code(line), f"font-size:12px;{FAINT}") for line in row._sources()])
        return [bar, *[figure_cell(escape(cell)) for cell in row._cells(total)], code(row.name) + sources]

    def figure_cell(markup: str) -> str:
        return tag("div", markup, "text-align:right;white-space:nowrap")

    headings = ["", *[figure_cell(faint(heading)) for heading in profile._HEADINGS], faint("group")]
    return card(
        tag("div", f"{tag('b', code(profile.name))} {faint(profile._headline())}", "font-size:15px;margin-bottom:6px"),
        grid([headings, *map(cells, profile._shown())]),
        _notes(profile.notes),
    )


def kernel_html(kernel: Kernel, notes: Sequence[str] = ()) -> str:
    contract, listing = kernel._contract, kernel._listing

    def row(arg: graph.Tensor | Var) -> list[str]:
        if isinstance(arg, Var):
            return [faint("scalar"), code(arg.name), code(arg.dtype), ""]
        role = "output" if arg in contract.outputs else "input" if arg in contract.args else "hidden input"
        return [faint(role), code(arg.name), code(arg.dtype), code(format_shape(arg.shape))]

    kind = "" if contract.name == DEFAULT_NAME else " " + faint("kernel")
    return card(
        tag("div", tag("b", code(contract.name)) + kind, "font-size:15px;margin-bottom:6px"),
        grid([row(arg) for arg in (*contract.args, *contract.hidden)]),
        _notes([*kernel._notes, *notes]),
        section("Checks", _lines(kernel._checks())),
        section("Plan for large, contiguous arrays", _lines(listing.explanation().splitlines())),
        section("Stages", stage_graph.as_svg(contract.results, listing.groups())),
        folded("Loops", highlighted(listing.loops())),
    )


def timing_html(timing: Timing) -> str:
    repeats = len(timing.results)
    spread = f"{duration(timing.min)} to {duration(timing.max)} in {repeats} repeats" if repeats > 1 else "1 repeat"
    columns = [(duration(timing.median), f"median; {spread}")]
    if (speed := timing.gflop_per_s) and timing.gb_per_s:
        columns.append((f"{figure(speed)} GFLOP/s", f"{figure(speed / timing.gb_per_s)} FLOP a byte"))
    columns.append((f"{figure(timing.gb_per_s)} GB/s", "arguments and outputs"))
    figures = [tag("b", escape(value), "font-size:17px") for value, _ in columns]
    return card(grid([figures, [faint(note) for _, note in columns]]))


def tensor_latex(tensor: Tensor) -> str:
    return latex.as_latex(tensor.node)


def tensor_text(tensor: Tensor) -> str:
    return equations.as_text(tensor.node)


def operation_html(op: Operation) -> str:
    return stage_graph.as_svg(op.node.outputs)


def operation_text(op: Operation) -> str:
    return stage_graph.as_text(op.node.outputs)


def source_html(source: Schedule | LoopProgram) -> str:
    return highlighted(str(source))


def kernel_text(kernel: Kernel) -> str:
    return kernel.explain()
