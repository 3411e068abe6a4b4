"""The candidates for a contraction, and the changes to its formula that come before them."""

from __future__ import annotations

from tecomp.auto import estimates
from tecomp.auto.budgets import BRIEF_STEPS
from tecomp.auto.contractions.dots import Dots
from tecomp.auto.contractions.planes import Planes, plane_of
from tecomp.auto.contractions.sides import TILE_ROWS, Contraction, in_panels, orientations, panel_width
from tecomp.auto.contractions.tiles import Tiles, fitted
from tecomp.auto.contractions.tiling import DEPTH
from tecomp.auto.machine import MEMORY_PASS, TASK
from tecomp.auto.reductions import SHARING_ROWS, shares_loads
from tecomp.auto.stage_loops import StageLoops
from tecomp.ir import dtypes, make
from tecomp.ir.expr import Var
from tecomp.ir.traverse import reads
from tecomp.schedule.pairing import byte_factors, can_pair
from tecomp.schedule.symmetry import is_symmetric

_ROOMY = 8  # tiles along each side, past which edges and packing count for nothing
_FEW_ROWS = 2 * TILE_ROWS  # which seldom repay any packing
_SMALL_OUTPUT = 4 * TASK  # elements that are too few to share among threads
_MIRRORED_WORK = 8 * MEMORY_PASS  # instructions for one output, below which mirroring it costs more than computing it
_CHUNK = 2 * DEPTH  # steps of such a contraction in one task

Choice = Tiles | Planes | Dots


def choose(loops: StageLoops, found: Contraction) -> Choice:
    has_panels = in_panels(loops, found)
    candidates: list[Choice] = []
    for each in [found] if has_panels else orientations(loops):
        is_across = not loops.output.is_contiguous(each.columns[-1])
        candidates += _across_the_output(loops, each) if is_across and not has_panels else _tilings(loops, each)
        candidates += _dots(loops, each)
    distinct = [each for at, each in enumerate(candidates) if each not in candidates[:at]]
    return estimates.quickest(loops, distinct, _contenders(loops, found, distinct))


def _contenders(loops: StageLoops, found: Contraction, candidates: list[Choice]) -> list[Choice]:
    """Those that can win, by whether each side is thin. An estimate lengthens the build and the guard."""
    width, sizes, usual = panel_width(loops.target, loops.lanes), loops.sizes, candidates[0]
    rows, columns = loops.volume(found.rows), loops.volume(found.columns)
    is_direct, roomy = loops.output.is_contiguous(found.columns[-1]), 2 if in_panels(loops, found) else _ROOMY
    if loops.stage.triangle or (is_direct and not sizes.at_most(make.minimum(rows, columns), roomy * width - 1)):
        return [usual]
    if in_panels(loops, found):
        return candidates
    own = [each for each in candidates[1:] if (each.tiles if isinstance(each, Planes) else each).found == found]
    tiles = [each for each in own if isinstance(each, Tiles)]
    shortest = next((each for each in tiles if each.vectors == 1 and not each.packs), None)  # to compile
    if shortest and loops.threads and _is_brief(loops, shortest):
        return [shortest]
    if sizes.at_most(columns, width):
        too_wide = [each for each in tiles if each.vectors * loops.lanes > width]
        return [each for each in candidates if each not in too_wide]
    if sizes.at_most(rows, _FEW_ROWS):
        in_place = [each for each in tiles if not each.packs and each.vectors > 1]
        return [usual, *in_place] if in_place else candidates
    if not _is_in_rows(found) and sizes.at_most(rows, width // 2):  # few rows repay no transposition of the columns
        return candidates
    tall = [each for each in tiles if each.packs or each.rows >= SHARING_ROWS]
    is_turned = all(read.is_contiguous(found.rows[-1]) for read in found.row_reads)  # so its rows would fill lanes
    turned = [each for each in candidates if isinstance(each, Tiles) and each.found != found][:is_turned]
    return [usual, *tall, *turned, *[each for each in own if isinstance(each, Planes)]]


def _is_brief(loops: StageLoops, tiles: Tiles) -> bool:
    """To start and finish a tile counts as a step for each of its rows."""
    batch, rows, columns = map(loops.volume, tiles.found[:3])
    counts = [batch, make.ceildiv(rows, tiles.rows), make.ceildiv(columns, tiles.vectors * loops.lanes)]
    return loops.sizes.at_most(make.product([*counts, make.add(loops.volume(loops.reducing), tiles.rows)]), BRIEF_STEPS)


def _tilings(loops: StageLoops, found: Contraction) -> list[Choice]:
    usual = panel_width(loops.target, 1)
    if in_panels(loops, found):
        vectors = min(usual, -(-(make.constant(loops.volume(found.columns)) or 1) // loops.lanes))
        tall, low = [fitted(loops, found, rows, vectors, packs=False) for rows in (TILE_ROWS if vectors > 2 else 8, 4)]
        return [tall, low, *[Planes(tall, plane) for plane in [plane_of(loops, found)] if plane]]
    common = [(TILE_ROWS, usual), (4, 3) if usual == 2 else (8, 2)]
    if found.has_window_columns(loops):
        packed, in_place = common[:1], [(4, max(usual, 3)), (8, 1), (2, 4)]
    else:
        packed, in_place = common, [*common, (4, max(usual, 3)), (8, 1), (2, 4)]
    if not _is_in_rows(found):
        packed, in_place = [*packed, (8, 1)], []
    return [
        fitted(loops, found, *shape, packs) for packs, shapes in ((True, packed), (False, in_place)) for shape in shapes
    ]


def _across_the_output(loops: StageLoops, found: Contraction) -> list[Choice]:
    """For lanes that are not neighbours in the output."""
    usual, plane = panel_width(loops.target, 1), plane_of(loops, found)
    tilings = [fitted(loops, found, *shape, packs=True) for shape in ((TILE_ROWS, usual), (8, 2), (8, 1))]
    turned = [fitted(loops, found, TILE_ROWS, usual, packs=False)] if _is_in_rows(found) else tilings
    return [*tilings, *[Planes(tiles, plane) for tiles in turned if plane]]


def _is_in_rows(found: Contraction) -> bool:
    """Whether the columns' side can be read in place."""
    return all(read.is_nearby(found.columns[-1]) for read in found.column_reads)


def _dots(loops: StageLoops, found: Contraction) -> list[Dots]:
    wide, term = found.row_reads[0], found.term
    axis = next((axis for axis in reversed(loops.reducing) if wide.is_contiguous(axis)), None)
    slides = found.has_window_columns(loops) or wide.is_window(found.rows, loops.reducing)
    if axis is None or slides or loops.halos or not shares_loads(loops):
        return []
    fits_two = 2 * (SHARING_ROWS + 1) * term.weight + term.spare + 2 <= loops.target.registers
    return [Dots(found, axis, 1 + fits_two)]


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
    """The reduce axis to take two steps at a time, if the factors are narrow and enough rows repay it."""
    reduction, sizes = loops.formula.reduction, loops.sizes
    plain = [axis for axis in loops.reducing if not any(read.is_window(found.rows, [axis]) for read in found.row_reads)]
    axis = max(plain, key=lambda axis: make.constant(loops.size[axis]) or DEPTH, default=None)
    if not (loops.target.pairs_terms and reduction and axis and can_pair(loops.context.schedule, reduction, axis)):
        return None
    if dtypes.is_float(reduction.dtype):  # its instruction needs both sides packed, which a thin one does not repay
        side = make.minimum(loops.volume(found.rows), loops.volume(found.columns))
        is_packed = loops.target.pairs_bfloat16 and not in_panels(loops, found)
        return axis if is_packed and not sizes.at_most(side, panel_width(loops.target, loops.lanes) - 1) else None
    is_small = sizes.at_most(loops.size[axis], 3) or sizes.at_most(loops.volume(found.rows), _FEW_ROWS)
    return None if is_small or sizes.at_most(loops.volume(found.columns), loops.lanes // 2) else axis


def takes_bytes(loops: StageLoops, axis: Var) -> bool:
    """Whether to take four steps of an `axis_to_pair` at a time. A sum that corrects for signs cannot read a halo."""
    reduction = loops.formula.reduction
    if not (loops.target.groups_bytes and reduction) or loops.stage.stepped:
        return False
    found = byte_factors(loops.context.schedule, reduction)
    guests = {tensor for guest in loops.halos for tensor in guest.outputs}
    reads_halo = found and found[2] and any(read.tensor in guests for read in reads(found[1]))
    return bool(found) and not reads_halo and not loops.sizes.at_most(loops.size[axis], 6)
