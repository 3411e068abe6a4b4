"""Random nests of loops, branches and writes on integer arrays, whose results and errors NumPy decides.

`python -m tests.control.random_programs FIRST LAST` checks a range of seeds.
"""

import contextlib
import random
import sys

import numpy as np

from tecomp import BoundsError
from tecomp.lowering import pipeline
from tests.control.programs import OnArrays, compiled
from tests.support import guard

ARRAYS = {"a": 2, "b": 2, "v": 1, "w": 1, "s": 0, "t": 0}  # by their ranks; every axis has the length n


class _Writer:
    """Writes a function of `f`, as those in `programs`. Every body takes and gives all the arrays."""

    def __init__(self, seed):
        self.rng, self.lines, self.count = random.Random(seed), [], 0
        # Plain nests of loops are the ones that may become axes.
        self.kinds = ("plain", "loop", "loop", *["plain", "branch", "size", "while"] * (seed % 2))
        self.most = 3 if seed % 2 else 2

    def pick(self, *options):
        return self.rng.choice(options)

    def index(self, indices):
        some = self.pick(*indices or ["1"])
        return self.pick(some, some, some, f"{some} - 1", f"n - 1 - {some}", f"{some} // 2", "0", "-1", "ids[1]")

    def part(self, indices):
        """Slices of one length."""
        some = self.pick(*indices or ["2"])
        return self.pick(
            [":", "::-1"], [":"], ["1:", ":-1"], [f":{some}"], [f"{some}:"], [f"{some} + 1:", f":-1 - {some}"]
        )

    def scalar(self, indices):
        row, column, part = self.index(indices), self.index(indices), self.part(indices)
        return self.pick(
            "s", "t", f"{self.pick('a', 'b')}[{row}, {column}]", f"{self.pick('v', 'w')}[{row}]",
            f"{self.vector(indices, part)}.sum()", f"({self.vector(indices, part)} @ {self.vector(indices, part)})",
        )  # fmt: skip

    def vector(self, indices, part):
        matrix, at, span = self.pick("a", "b"), self.pick(*indices or ["0"]), self.pick(*part)
        return self.pick(f"v[{span}]", f"w[{span}]", f"{matrix}[{at}, {span}]", f"{matrix}[{span}, {at}]")

    def statement(self, indices):
        matrix, vector, number = self.pick("a", "b"), self.pick("v", "w"), self.pick("s", "t")
        part, at, scalar = self.part(indices), self.pick(*indices or ["0"]), self.scalar(indices)
        cell = f"{at}, {self.pick(*indices or ['1'])}"
        values = f"{self.vector(indices, part)} + {self.pick(scalar, self.vector(indices, part))} * 3"
        return self.pick(
            f"{number} = {self.pick(f'{number} * 3 +', f'{number} -', f'1 + {number} +')} {scalar}",
            f"{vector} = f.put({vector}, {at}, {self.pick(f'{vector}[{at}] +', '')} {scalar})",
            f"{matrix} = f.put({matrix}, ({cell}), f.maximum({matrix}[{cell}], {scalar}))",
            f"{matrix} = f.put({matrix}, ({cell}), {scalar} - {self.scalar(indices)})",
            f"{vector} = f.put({vector}, np.s_[{self.pick(*part)}], {values})",
            f"{matrix} = f.put({matrix}, np.s_[{at}, {self.pick(*part)}], {values})",
            f"{matrix} = f.put({matrix}, np.s_[1:, :-1], {self.pick('a', 'b')}[:-1, 1:] + {scalar})",
            f"{matrix} = {matrix} + {self.pick('a.T', 'b', 'v', 'a @ b', scalar)}",
            f"{vector} = {self.pick(f'{matrix}[{at}]', f'{matrix} @ {vector}', f'{vector} - {scalar}', 'v', 'w')}",
            self.pick("a, b = b, a", "v, w = w, v + w", "s, t = t, s"),
        )

    def function(self, parameters, indices, depth, indent):
        self.count += 1
        name = f"body{self.count}"
        self.lines.append(f"{indent}def {name}({parameters}):")
        self.block(indices, depth - 1, indent + "    ")
        return name

    def block(self, indices, depth, indent):
        names = ", ".join(ARRAYS)
        for _ in range(self.rng.randint(1, self.most)):
            kind = self.pick(*self.kinds) if depth else "plain"
            new, some = f"i{self.count}_{len(self.lines)}", self.pick(*indices or ["1"])
            if kind == "loop":
                span = self.pick(
                    "0, n, 1", f"0, {some}, 1", f"{some}, n, 2", "n - 1, -1, -1", "ids[0], n, 1", "0, k, 1"
                )
                body = self.function(f"{new}, {names}", [*indices, new], depth, indent)
                self.lines.append(f"{indent}{names} = f.loop({span}, {body}, [{names}])")
            elif kind == "while":
                body = self.function(names, indices, depth, indent)
                test, step = "lambda left, *rest: left > 0", f"lambda left, *rest: (left - 1, *{body}(*rest))"
                self.lines.append(f"{indent}_, {names} = f.while_loop({test}, {step}, [s % 3, {names}])")
            elif kind == "branch":
                test = self.pick(f"k + {some} < n", f"k == {some}", f"{self.scalar(indices)} % 2 == 0")
                arms = [self.function(names, indices, depth, indent), self.pick("(lambda *x: x)", None)]
                arms = [f"lambda: {arm or self.function(names, indices, depth, indent)}({names})" for arm in arms]
                self.lines.append(f"{indent}{names} = f.branch({test}, {', '.join(arms)})")
            elif kind == "size":
                self.lines.append(f"{indent}{new} = f.size({self.scalar(indices)} % n)")
                indices = [*indices, new]
            else:
                self.lines.append(indent + self.statement(indices))
        self.lines.append(f"{indent}return {names}")


def source(seed):
    writer = _Writer(seed)
    writer.block([], 3, "    ")
    return "\n".join([f"def program(f, {', '.join(ARRAYS)}, ids, k):", "    n = a.shape[0]", *writer.lines])


def check_random_program(seed):
    scope, rng = {"np": np}, np.random.default_rng(seed)
    exec(source(seed), scope)
    kernel, written = None, seed % (len(ARRAYS) + 1)
    for n, k in ((3, 2), (9, 3), (2, 3)):
        arguments = [*[rng.integers(-9, 9, (n,) * rank) for rank in ARRAYS.values()], rng.integers(0, n, 2), k]
        arguments[:-1] = map(np.asarray, arguments[:-1])
        kernel = kernel or compiled(scope["program"], *arguments, in_place=written)
        layout = guard.LAYOUTS[seed % len(guard.LAYOUTS)] if n == 9 and seed % 3 == 0 else "C"
        given = [*[guard.guarded(x, "end", layout) for x in arguments[:-1]], k]
        try:
            with np.errstate(over="ignore"):
                expected = scope["program"](OnArrays, *arguments)
        except IndexError:  # the kernel may never need the element
            with contextlib.suppress(BoundsError):
                kernel(*given)
            continue
        returned = kernel(*given)
        returned = () if returned is None else returned if isinstance(returned, tuple) else (returned,)
        for got, wanted in zip([*given[:written], *returned], expected, strict=True):
            np.testing.assert_array_equal(got, wanted, source(seed))


if __name__ == "__main__":
    pipeline.VERIFY = True
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, end=" ", flush=True)
        check_random_program(seed)
