"""tecomp: write a tensor's element formula once, and run it at every size."""

from tecomp import ops, te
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
    "ops",
    "te",
]
