"""`te.thread_axis`: TVM's names for a GPU's blocks and threads."""

from __future__ import annotations

from typing import Any, NamedTuple

from tecomp.errors import ScheduleError, public
from tecomp.ir.loops import GPU_AXES

_TAGS = (*GPU_AXES, "vthread", "cthread")


class _ThreadNumber:
    """Only for TVM's `set_store_predicate(axis.var.equal(0))`, which asks for what happens anyway."""

    def equal(self, number: int) -> bool:
        return True


class ThreadAxis(NamedTuple):
    thread_tag: Any
    var: _ThreadNumber = _ThreadNumber()


@public
def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> ThreadAxis:
    """What `bind` takes: `"blockIdx.x"` to `"threadIdx.z"`, or `"vthread"`. Its extent is that of the bound axis.

    >>> te.thread_axis("threadIdx.x").thread_tag
    'threadIdx.x'
    """
    chosen = dom if isinstance(dom, str) else tag
    if chosen not in _TAGS:
        raise ScheduleError(f"there is no thread axis {chosen!r}; choose from {', '.join(_TAGS)}")
    return ThreadAxis(chosen)
