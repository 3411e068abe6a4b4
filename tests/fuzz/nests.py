"""Random nests of scalar loops, as people write them for Numba. Many can become axes or be shared by threads."""

import random

from tests.fuzz.functions import HEADER

ELEMENTS = [*["a[i, j]", "b[i, j]"] * 4, "u[i]", "v[j]", "a[i, j - 1]", "b[i - 1, j]", "a[0, j]", "b[i, 0]", "u[i - 1]"]
ROWS = ["u[i]", "u[i]", "a[i, 0]", "b[i, -1]", "a[i].sum()", "b[i, :i].sum()", "u[0]", "v[idx[i]]"]
TOTALS = ["s", "t", "count"]
TRIPS = ["n", "n", "1, n", "min(i, n)", "n - 1, -1, -1", "idx[i]", "i % 2, n, 2"]


class Nest:
    def __init__(self, rng):
        self.rng = rng

    def element(self, inner):
        return self.rng.choice(ELEMENTS if inner else ROWS)

    def value(self, inner):
        first, second = self.element(inner), self.rng.choice([self.element(inner)] * 6 + ["1", "i", "own", *TOTALS])
        return self.rng.choice([first, f"{first} + {second}", f"{first} - {second}", f"max({first}, {second})"])

    def test(self, inner):
        on_data = f"{self.element(inner)} {self.rng.choice(['<', '>', '=='])} {self.rng.choice('012')}"
        return self.rng.choice([on_data, on_data, on_data, "i > 0", "i % 2", "j + 1 < n" if inner else "flag"])

    def statement(self, inner, depth):
        rng, value = self.rng, self.value(inner)
        target = rng.choice([x for x in (ELEMENTS if inner else ROWS) if "sum" not in x])
        if depth < 3 and rng.random() < 0.25:
            otherwise = ["else:", *self.block(inner, depth)] * (rng.random() < 0.3)
            return [f"if {self.test(inner)}:", *self.block(inner, depth), *otherwise]
        if not inner and rng.random() < 0.5:
            stop = [f"    if {self.test(True)}: break"] * (rng.random() < 0.15)
            return [f"for j in range({rng.choice(TRIPS)}):", *self.block(True, depth), *stop]
        writes = [f"{target} = {value}", f"{target} += {value}"] * 2
        totals = [
            f"s += {value}",
            f"t = t - ({value})",
            f"own += {value}",
            "count += 1",
            f"flag = {rng.random() < 0.7}",
        ]
        return [rng.choice([*writes, *totals, rng.choice(["s = 0", f"t = max(t, {value})", "flag = not flag"])])]

    def block(self, inner, depth):
        count = self.rng.choice([1, 1, 2, 3])
        return [f"    {line}" for _ in range(count) for line in self.statement(inner, depth + 1)]


def random_nest(seed):
    """Its values are small whole numbers, so no order of additions changes them."""
    rng = random.Random(seed)
    start = f"s, t, count, flag = {rng.choice(['0', '0.0'])}, {rng.choice(['1.0', 'u[0]'])}, 0, False"
    outer = f"for i in range({rng.choice(['m', 'm', '1, m', 'm - 1, -1, -1'])}):"
    lines = ["m, n = a.shape", start, outer, "    own = 0.0", *Nest(rng).block(False, 0), "return s, t, count, flag"]
    checks = []
    for m, n in [(rng.randint(3, 5), rng.randint(2, 4)), (rng.randint(1, 3), rng.randint(1, 3))]:
        shapes = {"a": (m, n), "b": (m, n), "u": m, "v": n}
        setup = [f"g = np.random.default_rng({seed})", f"idx = g.integers(0, {n}, {m})"]
        setup += [f"{name} = g.integers(-2, 4, {shape}).astype(float)" for name, shape in shapes.items()]
        checks.append(f"trial.check({'; '.join([*setup, 'args = a, b, u, v, idx'])!r})\n")
    definition = "\n    ".join(["def f(a, b, u, v, idx):", *lines])
    return f"{HEADER}\n{definition}\n\ntrial = Twins()\n{''.join(checks)}"
