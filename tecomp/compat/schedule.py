"""`te.schedule`, where TVM keeps the passes over a whole schedule."""

from tecomp.schedule.handles import AutoInlineInjective

__all__ = ["AutoInlineInjective"]
