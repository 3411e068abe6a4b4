"""The scheduler's limits that no machine sets: on rounding errors, and on the time that compiling takes."""

# A float32 accumulator takes about this many terms before its error nears 1e-5, and so does a total of such blocks.
BLOCK_TERMS = 128
POSITION_BLOCK = 1 << 20  # steps within which positions are counted in 32 bits

MOST_NODES = 600  # inlined into one stage; LLVM's time grows faster than the length of a loop's body
MOST_SITES = 64  # at which one stage is inlined, or elements of a row that are written out
MOST_REPEATS = 4  # times that inlining may write a formula out again
MOST_DIVISIONS = 8  # in the subscripts of one read; each reshape nests some, and proofs slow with their depth
MOST_STAGES = 32  # fused into one nest
UNROLLED_COST = 108  # instructions for all the terms of one vector, if they are to be written out
UNROLLED_STEPS = 7  # of a window's row; each adds a whole tile of code

# Each of these sizes gets a variant of its own.
USUAL_WINDOWS = (3, 1, 5, 7, 2)
USUAL_ROWS = (3, 2, 4, 1)
USUAL_STEPS = (1, 2, 3, 4, -1)
MARGIN = 0.95  # another candidate must beat the first by more than estimates err, to be worth a variant
BRIEF_STEPS = 256  # of a tile, which take about as long as the call; no choice then repays its variant
