"""The machine that the scheduler plans for: what each kind of step costs on a core, beside what `Target` says.

`scripts/fit_machine.py` fits the costs to the measured times of all candidates. Each size of a block, a tile or a task
is derived from one of the properties here, or is in `budgets.py`. The properties hold for common cores, within a factor
of two, and were set by hand.
"""

from __future__ import annotations

from typing import NamedTuple

from tecomp.target import LINE_BYTES, Target

CHAINS = 4  # independent sums that keep an adder busy
OVERLAP = 300  # instructions that a core has in flight
LOOP_WORK = 10  # instructions in a loop's step, beside which the loop's own still count
SHORT_FORMULA = 24  # instructions whose temporaries leave registers for several totals
MEMORY_PASS = 48  # instructions that take as long as storing a vector to memory and loading it again
STREAMS = 8  # rows that the prefetcher follows side by side
STREAM_RUN = 2048  # neighbouring elements over which it reaches its full speed
NEAR_LINES = 512  # that the first cache holds
NEAR_ELEMENTS = 1 << 16  # that stay in the second cache while other data passes through it
FAR_ELEMENTS = 1 << 22  # that stay in the last
TASK = 4096  # cheap elements that repay handing a task to a thread
TASKS = 32  # that keep all threads evenly busy


class Cycles(NamedTuple):
    """The defaults were fitted with AVX2, on Zen 3."""

    instruction: float = 0.35  # of vector arithmetic, among others that do not wait for it
    latency: float = 3  # of one that waits for the last
    load: float = 0.45  # from the first cache
    far_load: float = 2.7  # more, for a vector from beyond it
    scattered_load: float = 0.75  # more, for one of many rows that lie there
    far_row: float = 5  # to start on a row that lies there
    crowded: float = 0.5  # for each total of a tile that must share the registers with masks
    rolled: float = 1.4  # for each step of a window that is not written out
    masked_load: float = 1.5  # more, for a vector that an edge may cut
    spaced_load: float = 0.7  # more, for each whole vector that a load with spaced lanes spans
    split_load: float = 2.5  # more again, if each is as long as a line, and so lies in two
    gather: float = 1.5  # for each lane that is loaded alone
    far_gather: float = 0.4  # more, if each is in a line of its own
    store: float = 1.2
    masked_store: float = 16  # more, where the CPU has no quick instruction for it
    scatter: float = 1.8  # for each lane that is stored alone
    shuffle: float = 1
    lane_sum: float = 3  # to combine the lanes of a vector
    step: float = 0.6  # of a loop
    loop: float = 5  # to enter and leave one
    tile: float = 23  # to find a tile's place, and clear its registers
    spill: float = 6  # for each vector of a tile that leaves through memory
    division: float = 14  # of a subscript
    row_division: float = 8  # of one that nothing waits for
    task: float = 25
    buffer: float = 120  # to allocate a panel


# Fitted on Zen 5.
_WITH_AVX512 = Cycles(
    instruction=0.4, latency=3.4, load=0.51, far_load=4.6, scattered_load=0.54, far_row=3.9, crowded=0.28, rolled=1.9,
    masked_load=0.57, spaced_load=0.5, split_load=2.4, gather=1.8, far_gather=0.3, store=1, masked_store=2.8,
    scatter=1.8, shuffle=1.3, lane_sum=5.1, step=0.72, loop=4, tile=14, spill=4.9, division=22, row_division=9.6,
    task=26,
)  # fmt: skip


def cycles_of(target: Target) -> Cycles:
    if target.vector_bytes == LINE_BYTES:
        return _WITH_AVX512
    cost = Cycles()
    return cost._replace(masked_store=2 * cost.store) if target.quick_masked_stores else cost


def strip(target: Target, lanes: int) -> int:
    """How many running totals stay in the first cache while rows stream past them."""
    return target.l1_bytes // 4 // target.vector_bytes * lanes
