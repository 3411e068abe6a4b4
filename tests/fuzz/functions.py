"""Random Python functions of NumPy arrays, as scripts that compare `jit(f)` with `f`.

A function grows by statements. Each is tried in all the planned calls, and kept if the plain function takes it and
every value stays exact, so that no comparison in it depends on rounding. Only the last call may raise.
"""

import functools
import itertools
import random
import re
import sys
import warnings

import numpy as np

from tecomp.frontends.python.trees import flatten
from tests.fuzz.statements import Writer
from tests.fuzz.twins import PLAIN_ERRORS
from tests.support.guard import LAYOUTS

HEADER = """import numpy as np
from tests.fuzz.twins import Twins, data, positions, window

class Box:
    def scaled(self, x):
        return x * self.k

def shifted(x):
    return x + gain

def bump(x, by=1):
    x += by

def closure(level):
    def change(new):
        nonlocal level
        level = new
    return lambda x: x - level, change

box, rng, (lowered, set_level) = Box(), np.random.default_rng(0), closure(1)
"""
DTYPES = [*["float64"] * 8, *["float32"] * 3, *["int64"] * 3, "int32", "int8", "uint8", "uint16", "bool", "complex128"]
SHAPES = ["(n,)", "(n,)", "(n,)", "(m,)", "(m, n)", "(m, n)", "(n, n)", "(n, n)", "(n, m)", "(m, n, 2)", "(m, 1)", "()"]
SIZES = [2, 3, 3, 4, 4, 4, 5, 5, 6, 7, 9, 19]
NUMBERS = {
    "int": [0, 1, 1, 2, 2, 3, -1, -2],
    "float": [0.5, 2.0, -1.5, 0.25, 3.0, 0.0],
    "scalar": ["np.float32(1.5)", "np.float64(-0.5)", "np.int8(3)", "np.int64(2)", "np.uint8(1)", "True"],
}
CAPTURED = [
    "gain = {float}", "gain = {int}", "box.k = {int}", "box.k = {float}", "settings['rate'] = {float}",
    "set_level({int})", "table += 1", "table = data((8,), 'float64', {seed})", "weights[0] = weights[0] * 2",
    "box.w = box.w[::-1]",
]  # fmt: skip
EXACT_BITS = {4: 10, 8: 22}  # by the size of a float: few enough that a sum of products is exact too


class Plan:
    """The parameters, and the statements that prepare each call."""

    def __init__(self, rng):
        self.rng, usual = rng, rng.choice(DTYPES)
        self.arrays = {
            name: (rng.choice(SHAPES), usual if rng.random() < 0.7 else rng.choice(DTYPES))
            for name in "abc"[: rng.choice([1, 2, 2, 3])]
        }
        self.numbers = {name: rng.choice(list(NUMBERS)) for name in "ks"[: rng.randrange(3)]}
        self.indexed = rng.random() < 0.3
        self.parameters = [*self.arrays, *self.numbers, *["idx"] * self.indexed]
        first = "gain, box.k, total, settings = 2, 3, 0.5, {'rate': 0.5}; table = data((8,), 'float64', 5); "
        first += f"weights = [data((3,), 'float64', 6)]; box.w = data((), {usual!r}, 7).reshape(1); "
        usual, other = rng.random(), rng.random()
        self.setups = [first + self._call(usual), *map(self._call, rng.sample([usual, other], 2))]

    def _call(self, layouts):
        """Calls with the same `layouts` have the same strides and overlaps."""
        rng, like = self.rng, random.Random(layouts)
        m, n = [rng.choice(SIZES) if rng.random() < 0.96 else rng.randrange(2) for _ in "mn"]
        numbers = {kind: rng.choice(values) for kind, values in NUMBERS.items()}
        changes = rng.sample(CAPTURED, rng.randrange(3))
        lines = [f"m, n = {m}, {n}", *[text.format(**numbers, seed=rng.randrange(99)) for text in changes]]
        shared = next(iter(self.arrays.values()))[1] if like.random() < 0.25 else None
        lines.append(f"pool = data(({6 * max(m, n) ** 2 + 9},), {shared or 'int8'!r}, {rng.randrange(99)})")
        for name, (shape, dtype) in self.arrays.items():
            if name != "a" and self.arrays["a"] == (shape, dtype) and like.random() < 0.2:
                value = like.choice(
                    ["a", "a", "a[::-1]" if shape != "()" else "a", "a.T" if shape == "(n, n)" else "a"]
                )
            elif dtype == shared:
                value = f"window(pool, {shape}, {like.randrange(4)}, {like.choice([1, 1, 1, 2])})"
            else:
                value = f"data({shape}, {dtype!r}, {rng.randrange(99)}, {like.choice(['C'] * 7 + [*LAYOUTS])!r})"
            lines.append(f"{name} = {value}")
        if self.arrays["a"] == ("(n,)", "float64") and n <= 8 and like.random() < 0.3:
            lines.append("a = table[:n]")
        lines += [f"{name} = {rng.choice(NUMBERS[kind])}" for name, kind in self.numbers.items()]
        lines += [f"idx = positions({rng.choice([2, 3, 5])}, min(m, n), {rng.randrange(99)})"] * self.indexed
        return "; ".join([*lines, f"args = ({', '.join(self.parameters)},)"])


def _is_exact(value):
    if isinstance(value, tuple | list | dict):
        return all(map(_is_exact, value.values() if isinstance(value, dict) else value))
    array = np.asarray(value)
    if array.dtype.kind not in "fc":
        return array.dtype.kind in "biuU" and array.size < 9999
    bits = EXACT_BITS.get(array.real.itemsize, 0) + 30 * (type(value) is float)
    scaled = np.stack([array.real, array.imag]).astype(float) * 8
    return array.size < 9999 and bool(np.all((scaled == np.round(scaled)) & (abs(scaled) < 2**bits)))


def _may_depend_on_hardware(lines, values):
    """NumPy leaves it open what a float becomes in an integer dtype that cannot hold it."""
    arrays = [np.asarray(leaf) for leaf in flatten(values)[0]]
    narrow = [x for x in arrays if x.dtype.kind in "iu" and x.itemsize < 4]
    floats, text = [x for x in arrays if x.dtype.kind == "f"], "".join(lines)
    if "astype(np.uint" in text and any(np.any(x < 0) for x in floats):
        return True
    if not narrow or not re.search(r"\] \S*= |fill|astype|\.at\(", text):
        return False
    return any(np.any(abs(x) > 127) for x in [*narrow, *floats])


_compiled = functools.cache(lambda text: compile(text, "<setup>", "exec"))


def _definition(plan, lines):
    return "\n    ".join([f"def f({', '.join(plan.parameters)}):", "global total", *"\n".join(lines).split("\n")])


def _watched(scope, lines):
    """Call `f`. Its values must be fit after each line of a block, and at the end."""
    steps = itertools.count()

    def check(frame, event, result):
        if frame.f_code is not scope["f"].__code__:
            return None
        is_nested = event == "line" and frame.f_lineno > last_start
        if is_nested or event == "return":
            values = [dict(frame.f_locals), [scope[name] for name in ("table", "total", "weights")], scope["box"].w]
            if next(steps) > 150 or not _is_exact(values) or _may_depend_on_hardware(lines, [values, result]):
                raise ArithmeticError
        return check

    last_start = 2 + sum([line.count("\n") + 1 for line in lines[:-1]]) + 1
    sys.settrace(check)
    try:
        return scope["f"](*scope["args"])
    finally:
        sys.settrace(None)


def _tried(plan, lines, may_fail=False):
    """The variables of each call after `lines`. None if a call is unfit."""
    scope, found = {}, []
    exec(_compiled(HEADER), scope)
    try:
        exec(_definition(plan, [*lines, "return locals()"]), scope)
    except (SyntaxError, SyntaxWarning):
        return None
    for setup in plan.setups:
        exec(_compiled(setup), scope)
        try:
            found.append(_watched(scope, lines))
        except PLAIN_ERRORS:
            return found if may_fail and len(found) == len(plan.setups) - 1 else None
        except (AttributeError, ArithmeticError, NameError, Warning):
            return None
    return found


def random_function(seed, blocks=False):
    rng = random.Random(seed)
    plan, lines = Plan(rng), []
    with np.errstate(all="raise"), warnings.catch_warnings(action="error"):
        while (calls := _tried(plan, ["pass"])) is None:
            plan = Plan(rng)
        wanted, may_fail = rng.randint(2, 7), rng.random() < 0.05
        for _ in range(60):
            line = Writer(rng, calls[0], f"v{len(lines)}").statement(blocks)
            if (found := _tried(plan, [*lines, line], may_fail)) is not None:
                calls = found
                lines.append(line)
            if len(lines) == wanted:
                break
        endings = [Writer(rng, calls[0], "").ending() for _ in range(9)]
        lines.append(next((line for line in endings if _tried(plan, [*lines, line], may_fail)), "return a"))
    definition = _definition(plan, lines).replace("return locals()", "return a")
    checks = "".join([f"trial.check({setup!r})\n" for setup in plan.setups])
    return f"{HEADER}\n{definition}\n\ntrial = Twins()\n{checks}"


def random_loops(seed):
    """A function in which more than a third of the statements are loops and branches."""
    return random_function(seed, blocks=True)
