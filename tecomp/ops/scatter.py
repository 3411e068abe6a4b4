"""The one way to write into a tensor, on which assignments to slices and to gathered elements are built."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecomp.errors import DefinitionError
from tecomp.ir import dtypes, graph
from tecomp.lang.expr import Expr
from tecomp.lang.stages import trace_scatter
from tecomp.lang.tensor import Tensor, wrap
from tecomp.ops.sizes import Needs, Size


def scatter(
    base: Tensor,
    domain: Sequence[Size],
    index: Callable[..., Sequence[Any]],
    value: Callable[..., Expr],
    combine: str = "set",
    *,
    distinct: bool = False,
    where: Callable[..., Any] | None = None,
    needs: Needs | None = None,
) -> Tensor:
    """A new version of `base`, with `value(*i)` written at `index(*i)` for `i` in `domain`; see `graph.Scatter`."""
    dtype, name = base.node.dtype, needs.name if needs else "scatter"
    if dtypes.kind(dtype) not in graph.COMBINES.get(combine, ""):
        raise DefinitionError(f"{name}: elements of {dtype} cannot be combined by {combine!r}")
    requires = needs.requirements if needs else ()
    op = trace_scatter(
        name, base.node, tuple(domain), index, value, combine, distinct=distinct, where=where, requires=requires
    )
    if op.value.dtype != dtype:
        raise DefinitionError(f"{name}: the values are {op.value.dtype}, but {base.node.name} is {dtype}")
    return wrap(op.outputs[0])
