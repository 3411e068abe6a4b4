"""Arrays that may or may not share memory, depending on the way that a run took through its branches and loops.

Each such array is traced as a copy, which is right until one is written while another can still be seen. The function
is then traced again, with those branches and loops exact.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from tecomp.frontends.python import layouts
from tecomp.frontends.python.capture import current, refusal, retrace
from tecomp.frontends.python.memory import Memory
from tecomp.frontends.python.steps import Step
from tecomp.lang.tensor import Tensor


def merged(memory: Memory, sources: frozenset[Memory], site: Hashable) -> Memory:
    """Note that `memory` stands for one of `sources`, by the choice of `site`."""
    memory.sources, memory.site = sources - {memory}, site
    for source in memory.sources:
        source.is_a_source = True
        current().merged.add(memory)
    return memory


def rivals(memory: Memory, also_seen: Iterable[Memory] = ()) -> list[Memory]:
    """The others that it may be, and that something can still see."""
    capture = current()
    if not capture.merged:
        return []
    seen = {*also_seen, *[array.window.root_memory for array in list(capture.arrays.values())]}
    candidates = memory.origins.union([other for other in capture.merged if other.origins & memory.origins])
    return [other for other in candidates if other is not memory and (other.source is not None or other in seen)]


def require_own(memory: Memory, also_seen: Iterable[Memory] = ()) -> None:
    """Before something that would show whether two arrays are one."""
    if others := rivals(memory, also_seen):
        exact = current().options.exact
        sites = {origin.site for each in (memory, *others) for origin in each.origins if origin.site} - exact
        if not sites:
            raise refusal("a branch or a loop decides whether this array shares memory with another; write to a copy")
        raise retrace(exact=exact | sites)


def unknown_layout(tensor: Tensor) -> Step:
    if tensor.ndim > 1:
        raise refusal("whether a reshape is a view depends on strides, which a branch or a loop decides here; copy it")
    return layouts.in_order(tensor)
