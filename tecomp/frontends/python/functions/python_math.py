"""The functions of Python's `math`, on numbers that come from an array's data."""

from __future__ import annotations

import math
from typing import Any

from tecomp.frontends.python import numbers
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import current
from tecomp.frontends.python.functions.rules import (
    Rule,
    call,
)
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.operands import (
    tensor_of,
)
from tecomp.lang import te

_MATH = "exp expm1 log log1p log2 log10 sqrt sin cos tan asin acos atan atan2 sinh cosh tanh erf".split()


def _from_math(name: str) -> Rule:
    def rule(*args: Any) -> Number:
        values = [numbers.formula(call(float, x) if isinstance(x, Array) else x) * 1.0 for x in args]
        result = getattr(te, name)(*values)
        invalid = te.all(*[te.isfinite(x) for x in values], ~te.isfinite(result))
        current().check(tensor_of(invalid), ValueError, f"math.{name} has no finite value here")
        return Number(result.node, None)

    return rule


RULES: dict[Any, Rule] = {getattr(math, name): _from_math(name) for name in _MATH}
