"""tecomp: write a tensor's element formula once, and run it at every size."""

from tecomp import nd, ops, te
from tecomp.compat import TVMError, context, cpu, device, tir, topi
from tecomp.driver.build import build
from tecomp.driver.jit import jit
from tecomp.driver.kernel import Kernel
from tecomp.driver.loop_program import auto_schedule, lower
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
    "Kernel",
    "LibraryError",
    "ScheduleError",
    "ShapeError",
    "TVMError",
    "TecompError",
    "auto_schedule",
    "build",
    "context",
    "cpu",
    "device",
    "get_num_threads",
    "jit",
    "lower",
    "nd",
    "ops",
    "set_num_threads",
    "te",
    "tir",
    "topi",
]
