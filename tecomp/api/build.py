"""`build`: from formulas to a kernel."""

from __future__ import annotations

from typing import Any

from tecomp.api.kernel import Kernel
from tecomp.api.loop_program import LoopProgram, definition_of
from tecomp.errors import public
from tecomp.storage.definition import DEFAULT_NAME, Definition


@public
def build(
    what: Any, args: Any = None, target: str | None = "llvm", name: str | None = None, *, auto: bool = True
) -> Kernel:
    """Compile an argument list, a `te.create_prim_func` result, or a schedule with its `args`.

    The arguments are placeholders, computed tensors (the outputs) and variables, in any order. `target` is `"llvm"`
    for this CPU, or names another with `-mcpu=` and `-mtriple=`. With `auto=False` the loops run as written.
    `name` defaults to the one given to `lower`, if any.

    >>> m, n = te.var("m"), te.var("n")
    >>> A = te.placeholder((m, n), "int32")
    >>> j = te.reduce_axis((0, n))
    >>> row_sums = tecomp.build([A, te.compute((m,), lambda i: te.sum(A[i, j], axis=j))])
    >>> row_sums(np.array([[1, 2, 3], [4, 5, 6]], "int32"))
    array([ 6, 15], dtype=int32)
    """
    arguments, script = definition_of(what, args)
    if name is None:
        name = what._name if isinstance(what, LoopProgram) else DEFAULT_NAME
    return Kernel(Definition(arguments, script, bool(auto), "llvm" if target is None else target, name))
