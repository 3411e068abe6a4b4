"""Each kind of value's views. Their classes reach them through `tecomp.notebook`."""

from __future__ import annotations

from tecomp.api.kernel import Kernel
from tecomp.api.loop_program import LoopProgram
from tecomp.api.timing import Timing, duration, figure
from tecomp.display import equations, latex, stage_graph
from tecomp.display.markup import card, code, escape, faint, folded, grid, highlighted, listed, section, tag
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


def kernel_html(kernel: Kernel) -> str:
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
