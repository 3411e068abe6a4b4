"""The scalar functions that later versions of TVM moved from `te` to `tir`."""

from tecomp.lang.te import all, any, const, if_then_else

Select = if_then_else

__all__ = ["Select", "all", "any", "const", "if_then_else"]
