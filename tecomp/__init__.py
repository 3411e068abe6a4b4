"""tecomp: write a tensor's element formula once, and run it at every size."""

from tecomp import nd, ops, te
from tecomp.errors import (
    ArgumentError,
    BoundsError,
    DefinitionError,
    GradientError,
    LibraryError,
    ScheduleError,
    ShapeError,
    TecompError,
)
from tecomp.runtime.pool import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "BoundsError",
    "DefinitionError",
    "GradientError",
    "LibraryError",
    "ScheduleError",
    "ShapeError",
    "TecompError",
    "get_num_threads",
    "nd",
    "ops",
    "set_num_threads",
    "te",
]
