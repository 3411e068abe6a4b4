"""How large a definition may be. Past a limit comes a quick `DefinitionError` or `ScheduleError`."""

MAX_RANK = 32
MAX_DEPTH = 4_000  # nested operations in one formula
MAX_NODES = 1_000_000  # distinct operations in one formula
MAX_STAGES = 20_000
MAX_REDUCTION_NESTING = 16
MAX_UNROLLED = 4_096  # copies of a loop body that `unroll` may make in one stage
