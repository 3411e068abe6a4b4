"""The loops of a reduction on a GPU. Each thread keeps totals for the data axes inside the first reduce axis."""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.ir import make
from tecomp.ir.expr import Checked, Expr, Read, Reduce
from tecomp.ir.loops import Block, Combine, guarded
from tecomp.ir.traverse import replace, walk
from tecomp.lowering.accumulators import accumulators
from tecomp.lowering.gpu.panels import make_shared_panel
from tecomp.lowering.nest import Cells, Nest
from tecomp.lowering.packing import Panel, wrap_with_fills
from tecomp.lowering.reduction_steps import step
from tecomp.lowering.totals import Totals


def thread_reduction(nest: Nest, output: Cells) -> Block:
    return _ThreadTotals(nest, output).build()


class _ThreadTotals(Totals):
    def build(self) -> Block:
        nest, reducer = self.nest, self._in_loops(self.outermost)
        start = next(at for at, leaf in enumerate(nest.leaves) if nest.reduces(leaf))
        data = [leaf for leaf in nest.leaves[start:] if not nest.reduces(leaf)]
        shared = [leaf for leaf in nest.stage.bound_leaves if nest.reduces(leaf)]
        if shared and data:
            raise nest.stage.fail(f"threads share {shared[0].name}, so {data[0].name} must lie outside the reduce axes")
        for leaf in [leaf for leaf in data if nest.constant_capacity(leaf) is None]:
            raise nest.stage.fail(f"{leaf.name} lies inside a reduce axis, so it needs a constant length; split it")
        cells, allocations = accumulators(nest, data, reducer)
        panels = [make_shared_panel(nest, operand, at) for operand, at in self._packed().items()]
        elements: dict[Expr, Expr] = {panel.operand: panel.element for panel in panels}
        parts = [nest.domain.at(replace(part, elements)) for part in (*self.reduction.sources, self.reduction.where)]
        sources = [make.cast(part, like.dtype) for part, like in zip(parts, reducer.identities, strict=False)]
        loops = nest.loops(nest.leaves[start:], start)
        if _may_overrun(panels, parts):
            loops = [nest.whole([loop.leaf])[0] if loop.leaf in data else loop for loop in loops]
        update = wrap_with_fills(
            nest, panels, loops, guarded(parts[-1], cells.store(step(reducer, cells.load(), sources)))
        )
        body = (
            *allocations,
            *nest.wrap(nest.whole(data), cells.store(reducer.identities)),
            *update,
            *[Combine(nest.kinds[leaf], cells.buffers, reducer) for leaf in shared],
            *nest.wrap(nest.loops(data, start), self._finish(cells.load())),
        )
        return wrap_with_fills(nest, panels, nest.loops(nest.leaves[:start], 0), body)


def _may_overrun(panels: Sequence[Panel], parts: Sequence[Expr]) -> bool:
    """Whether a tile can be computed past the stage's edge, with no test, since it reads nothing but its panels."""
    reads = any(isinstance(node, Read | Checked | Reduce) for node in walk(*parts))
    return bool(panels) and not reads
