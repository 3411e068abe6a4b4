"""The candidates for a contraction, and the changes to its formula that come before them."""

from __future__ import annotations

from collections.abc import Iterator

from tecomp.auto import estimates
from tecomp.auto.contractions.dots import Dots
from tecomp.auto.contractions.planes import Planes, plane_of
from tecomp.auto.contractions.sides import Contraction, in_panels, orientations, panel_width
from tecomp.auto.contractions.tiles import DEPTH, Tiles, fitted
from tecomp.auto.reductions import SHARING_ROWS, shares_loads
from tecomp.auto.stage_loops import StageLoops
from tecomp.ir import make
from tecomp.ir.expr import Var
from tecomp.schedule.pairing import can_pair
from tecomp.schedule.symmetry import is_symmetric

_ROOMY = 8  # tiles along each side, past which edges and packing count for nothing
_FEW_ROWS = 12  # up to here, packing costs more than pairing saves
_SMALL_OUTPUT = 128 * 128  # elements that are too few to share among threads
_MIRRORED_WORK = 384  # instructions for one output, below which mirroring it costs more than computing it
_CHUNK = 1024  # steps of such a contraction in one task

Choice = Tiles | Planes | Dots


def choose(loops: StageLoops, found: Contraction) -> Choice:
    width, has_panels = panel_width(loops.target, loops.lanes), in_panels(loops, found)
    sides = make.minimum(loops.volume(found.rows), loops.volume(found.columns))
    is_roomy = loops.output.is_contiguous(found.columns[-1]) and not loops.sizes.at_most(
        sides, (2 if has_panels else _ROOMY) * width - 1
    )
    candidates: list[Choice] = []
    for each in [found] if has_panels else orientations(loops):
        for tiles in _tilings(loops, each):
            plane = plane_of(loops, each) if tiles.rows > 2 else []
            candidates += [tiles, *[Planes(tiles, plane)] * bool(plane)]
        candidates += _dots(loops, each) if not loops.halos else ()
    distinct = [each for at, each in enumerate(candidates) if each not in candidates[:at]]
    return estimates.quickest(loops, distinct, is_roomy or bool(loops.stage.triangle))


def _tilings(loops: StageLoops, found: Contraction) -> Iterator[Tiles]:
    usual = panel_width(loops.target, 1)
    if in_panels(loops, found):
        vectors = min(usual, -(-(make.constant(loops.volume(found.columns)) or 1) // loops.lanes))
        yield from [fitted(loops, found, rows, vectors, packs=False) for rows in (6 if vectors > 1 else 8, 4)]
        return
    shapes = [(6, usual), (4, max(usual, 3)), (8, 1), *[(8, 2)] * (usual > 2)]
    if not loops.output.is_contiguous(found.columns[-1]):
        del shapes[1]
    yield from [fitted(loops, found, rows, vectors, packs=True) for rows, vectors in shapes]
    if all(read.is_nearby(found.columns[-1]) for read in found.column_reads):
        yield from [fitted(loops, found, rows, vectors, packs=False) for rows, vectors in (*shapes, (2, 4))]


def _dots(loops: StageLoops, found: Contraction) -> list[Dots]:
    wide, term = found.row_reads[0], found.term
    axis = next((axis for axis in reversed(loops.reducing) if wide.is_contiguous(axis)), None)
    if axis is None or not shares_loads(loops) or wide.is_window(found.rows, loops.reducing):
        return []
    most = (loops.target.registers - 2 - term.spare) // ((SHARING_ROWS + 1) * term.weight)  # a mask needs one too
    return [Dots(found, axis, columns) for columns in (1, 2, 4) if columns <= max(most, 1)]


def chunk_for_threads(loops: StageLoops) -> int | None:
    """The steps in each part of the reduction, if there are too few outputs to share among threads."""
    outputs, depth = loops.volume(loops.axes), loops.volume(loops.reducing)
    few = not loops.range_variables and loops.sizes.few_and_long(outputs, _SMALL_OUTPUT, depth, 4 * _CHUNK)
    return _CHUNK if few else None


def is_worth_mirroring(loops: StageLoops, found: Contraction) -> bool:
    """Whether it is symmetric, and half of its work outweighs a pass over its result."""
    stage, reduction = loops.stage, loops.formula.reduction
    if stage.triangle or stage.stepped or loops.halos or len(found.rows) > 1 or len(found.columns) > 1 or not reduction:
        return False
    if not is_symmetric(loops.context.schedule, stage, reduction, found.rows[0], found.columns[0]):
        return False
    side, work = loops.volume(found.rows), make.mul(loops.volume(loops.reducing), loops.cost)
    is_narrow = loops.sizes.at_most(side, _ROOMY * panel_width(loops.target, loops.lanes) - 1)
    return not is_narrow and not loops.sizes.at_most(work, _MIRRORED_WORK)


def axis_to_pair(loops: StageLoops, found: Contraction) -> Var | None:
    """The reduce axis to take two steps at a time, if the factors are narrow integers and enough rows repay it."""
    reduction, sizes = loops.formula.reduction, loops.sizes
    plain = [axis for axis in loops.reducing if not any(read.is_window(found.rows, [axis]) for read in found.row_reads)]
    axis = max(plain, key=lambda axis: make.constant(loops.size[axis]) or DEPTH, default=None)
    if not (loops.target.pairs_terms and reduction and axis and can_pair(loops.context.schedule, reduction, axis)):
        return None
    is_small = sizes.at_most(loops.size[axis], 3) or sizes.at_most(loops.volume(found.rows), _FEW_ROWS)
    return None if is_small or sizes.at_most(loops.volume(found.columns), loops.lanes // 2) else axis
