"""The graph of stages as inline SVG: rows of boxes from the inputs down, with a frame around each fused group."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tecomp.display.equations import sources
from tecomp.display.markup import ACCENT, FILL, MONOSPACE, escape
from tecomp.ir import graph
from tecomp.ir.graph import Operation
from tecomp.ir.printer import format_shape

MOST_STAGES = 40  # the last ones; a larger drawing tells nothing more
_LONGEST_LABEL = 34  # characters
# In pixels.
_CHARACTER, _BOX_HEIGHT, _PADDING, _LANE, _GAP, _ROW_GAP, _MARGIN, _FRAME_LABEL = 7.3, 38, 10, 4, 14, 34, 12, 44


class _Band(NamedTuple):
    """Rows that hold one group's stages, and no others."""

    rows: list[list[Operation]]
    fused: bool


class _Place(NamedTuple):
    centre: float
    width: float


def _producers(op: Operation, among: Sequence[Operation]) -> list[Operation]:
    return [source for source in dict.fromkeys([tensor.op for tensor in sources(op)]) if source in among]


def _rows(ops: Sequence[Operation]) -> list[list[Operation]]:
    """`ops` come producers first. Each lies just above the first row that reads it."""
    heights = dict.fromkeys(ops, 0)
    for op in reversed(ops):
        for source in _producers(op, ops):
            heights[source] = max(heights[source], heights[op] + 1)
    return [[op for op in ops if heights[op] == height] for height in range(max(heights.values(), default=-1), -1, -1)]


def _bands(ops: Sequence[Operation], groups: Sequence[Sequence[Operation]]) -> list[_Band]:
    """A stage that several groups compute is drawn in the first."""
    bands, left = [], list(ops)
    for group in (*groups, ()):
        members = [op for op in left if op in group and not isinstance(op, graph.Placeholder)]
        needed = set(members if group else left)
        for op in reversed(left):
            if op in needed:
                needed.update(_producers(op, left))
        # What a member reads may itself read a member, if it was inlined; it is then part of the group too.
        for op in left:
            if op in needed and op not in members and _producers(op, members):
                members.append(op)
        before = [op for op in left if op in needed and op not in members]
        bands += [_Band(_rows(before), False), _Band(_rows([op for op in left if op in members]), len(members) > 1)]
        left = [op for op in left if op not in needed]
    return [band for band in bands if band.rows]


def _labels(op: Operation) -> tuple[str, str]:
    first = op.outputs[0]
    return op.name, f"{first.dtype} {format_shape(first.shape)}"


def _shortened(op: Operation) -> list[str]:
    return [text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…" for text in _labels(op)]


def _places(rows: Sequence[Sequence[Operation]], ops: Sequence[Operation]) -> list[dict[Operation, _Place]]:
    """Where each row has its boxes, and the lanes of the edges that pass it. Each lies under what it comes from."""
    last_read = {source: number for number, row in enumerate(rows) for op in row for source in _producers(op, ops)}
    places: list[dict[Operation, _Place]] = []
    for number, row in enumerate(rows):
        above = places[-1] if places else {}
        widths: dict[Operation, float] = {op: _LANE for op in above if last_read.get(op, 0) > number}
        wanted = {op: above[op].centre for op in widths}
        for op in row:
            widths[op] = max(map(len, _shortened(op))) * _CHARACTER + 2 * _PADDING
            wanted[op] = statistics.fmean([above[source].centre for source in _producers(op, ops)] or [float("inf")])
        x = -(sum(widths.values()) + _GAP * (len(widths) - 1)) / 2
        places.append({})
        for op in sorted(widths, key=wanted.__getitem__):
            places[-1][op] = _Place(x + widths[op] / 2, widths[op])
            x += widths[op] + _GAP
    return places


def _top(row: int) -> float:
    return _MARGIN + row * (_BOX_HEIGHT + _ROW_GAP)


def _curve(x0: float, x1: float, row: int) -> str:
    """From the bottom of the row above to the top of `row`."""
    y0, y1 = _top(row) - _ROW_GAP, _top(row)
    return (
        f"M{x0:.0f} {y0}C{x0:.0f} {y0 + _ROW_GAP * 0.6:.0f} {x1:.0f} {y0 + _ROW_GAP * 0.2:.0f} {x1:.0f} {y1 - 6}V{y1}"
    )


def _edges(
    rows: Sequence[Sequence[Operation]], places: Sequence[dict[Operation, _Place]], ops: Sequence[Operation]
) -> Iterator[str]:
    for number in range(1, len(rows)):
        above = places[number - 1]
        for op, (centre, width) in places[number].items():
            if op not in rows[number]:
                yield f'<path d="{_curve(above[op].centre, centre, number)}v{_BOX_HEIGHT}"/>'
                continue
            starts = sorted([above[source].centre for source in _producers(op, ops)])
            for place, start in enumerate(starts):
                end = centre + width * ((place + 1) / (len(starts) + 1) - 0.5)
                yield f'<path d="{_curve(start, end, number)}m-3.5 -6l3.5 6l3.5 -6"/>'


def _box(op: Operation, place: _Place, row: int) -> str:
    (name, kind), y, (centre, width) = _shortened(op), _top(row), place
    look = 'fill="none" stroke-dasharray="4 3"' if isinstance(op, graph.Placeholder) else f'fill="{FILL}"'
    return (
        f"<g><title>{escape(': '.join([op.label, _labels(op)[1]]))}</title>"
        f'<rect x="{centre - width / 2:.0f}" y="{y}" width="{width:.0f}" height="{_BOX_HEIGHT}" rx="6" {look} '
        'stroke="currentColor" stroke-opacity="0.55"/>'
        f'<text x="{centre:.0f}" y="{y + 16}" font-weight="600">{escape(name)}</text>'
        f'<text x="{centre:.0f}" y="{y + 30}" font-size="11" opacity="0.72">{escape(kind)}</text></g>'
    )


def _frames(bands: Sequence[_Band], left: float, width: float) -> Iterator[str]:
    row = 0
    for band in bands:
        if band.fused:
            y, height = _top(row) - 9, _top(row + len(band.rows)) - _top(row) - _ROW_GAP + 18
            yield (
                f'<rect x="{left + 1:.0f}" y="{y}" width="{width - 2:.0f}" height="{height}" rx="9" fill="{ACCENT}" '
                f'fill-opacity="0.1" stroke="{ACCENT}"/>'
                f'<text x="{left + 9:.0f}" y="{y + 16}" text-anchor="start" font-size="11" fill="{ACCENT}">fused</text>'
            )
        row += len(band.rows)


def _stages(outputs: Sequence[graph.Tensor]) -> tuple[list[Operation], int]:
    """Those that are shown, and how many are not."""
    ops = graph.operations(outputs, sources)
    return ops[-MOST_STAGES:], max(len(ops) - MOST_STAGES, 0)


def as_svg(outputs: Sequence[graph.Tensor], groups: Sequence[Sequence[Operation]] = ()) -> str:
    """`groups` are the stages that each loop nest computes, in the order in which the nests run."""
    ops, hidden = _stages(outputs)
    bands = _bands(ops, groups)
    rows = [row for band in bands for row in band.rows]
    places = _places(rows, ops)
    note = f"and {hidden} earlier stages" if hidden else ""
    reach = max(len(note) * _CHARACTER / 2, *[x + width / 2 for row in places for x, width in row.values()]) + _MARGIN
    left = -reach - (_FRAME_LABEL if any(band.fused for band in bands) else 0)
    top = -2 * _MARGIN if hidden else 0
    width, height = reach - left, _top(len(rows)) - _ROW_GAP + _MARGIN - top
    return "".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="The graph of stages" width="{width:.0f}" ',
            f'height="{height}" viewBox="{left:.0f} {top} {width:.0f} {height}" fill="currentColor" font-size="12" ',
            f'text-anchor="middle" style="{MONOSPACE};max-width:100%;height:auto" ',
            'class="mathjax_ignore tex2jax_ignore">',  # else Jupyter typesets a name with dollar signs
            f'<text y="-4" opacity="0.72">{note}</text>' if note else "",
            *_frames(bands, left, width),
            '<g fill="none" stroke="currentColor" stroke-width="1.2" opacity="0.6">',
            *_edges(rows, places, ops),
            "</g>",
            *[_box(op, places[number][op], number) for number, row in enumerate(rows) for op in row],
            "</svg>",
        ]
    )


def as_text(outputs: Sequence[graph.Tensor]) -> str:
    ops, hidden = _stages(outputs)
    lines = [f"... {hidden} earlier stages"] if hidden else []
    for op in ops:
        names = ", ".join([tensor.name for tensor in sources(op)])
        lines.append(": ".join(_labels(op)) + (f" <- {names}" if names else ""))
    return "\n".join(lines)
