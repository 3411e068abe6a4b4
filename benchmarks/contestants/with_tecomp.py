"""tecomp, from the `te` formula."""

import functools

import tecomp
from benchmarks import formulas


def prepare(work, arrays, output, target="llvm"):
    return functools.partial(tecomp.build(getattr(formulas, work.kind)(tecomp.te, work.dtype), target=target), *arrays)
