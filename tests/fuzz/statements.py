"""The statements of random functions. They need not be valid: the plain function judges each."""

import string

import numpy as np

# A name in braces is a method of `Writer`. Those with a digit, as in {array1}, have one text in all their places.
VIEWS = [
    "{array}[{key}]", "{array}[{key}]", "{array}[{key}]", "{array}[{slice}]", "{array}.T", "{array}.reshape(-1)",
    "{array}.ravel()", "{array1}.reshape({array1}.shape[::-1])", "{array}[..., None]", "np.flip({array}, {axis})",
    "np.swapaxes({array}, 0, -1)", "{array}.squeeze()", "np.asarray({array})", "{array}.real", "{array}.imag",
    "{array}.astype({wide}, copy=False)", "np.ascontiguousarray({array})", "{array1}.reshape(len({array1}), -1)",
    "{array}.view()", "np.expand_dims({array}, {axis})", "{array}",
]  # fmt: skip
VALUES = [
    *["{operand} {operator} {operand}"] * 5, *["{array} {operator} {number}"] * 3, "{number} {operator} {array}",
    "{mask}", "-{array}", "abs({array})", "{array} / 2", "{array} ** 2", "{array}.copy()", "{array}.astype({dtype})",
    "np.{ufunc}({operand}, {operand})", "np.where({mask}, {operand}, {operand})", "{array}.{reduction}()",
    "{array}.{reduction}({axis})", "{array}.{reduction}(axis={axis}, keepdims=True)", "np.cumsum({array}, {axis})",
    "{array} @ {array}", "np.outer({array}, {array})", "{array}[{indices}]", "{array}[..., {indices}]",
    "np.concatenate([{array}, {array}])", "np.stack([{array}, {array}], {axis})", "np.roll({array}, {integer})",
    "np.zeros({array}.shape, {dtype})", "np.ones_like({array})", "np.full({size}, {number})", "np.arange({size})",
    "np.zeros(({size}, {size}))", "np.array([{number}, {number}, {number}])", "np.array([1.0, 2.0, 3.0])",
    "np.clip({array}, -1, {number})", "{array}.flatten()", "shifted({operand})", "box.scaled({operand})",
    "lowered({operand})", "rng.integers(0, 4, {array}.shape)", "rng.permutation({array})", "table[:{size}] * 2",
    "{array} / 4 if {array1}.dtype == {dtype} else {array1}", "{number} if isinstance({operand}, {kind}) else {number}",
    "{array1} if {array1}.ndim > 1 else {array1}[None]", "{number} {operator} {number}", "{number} / 2",
    "{{1: 10.0, 2: 0.5}}.get({integer}, 3)", "{number} + 1700000000.25", "float({array}.sum())", "2 ** {integer}",
    "{operand} if {test} else {operand}", "{element}",
    "{array1}[{array1} {comparison} {number}]", "{array}[{mask}].sum()",
    "max({element}, {number})", "{array}[: int({element})]", "len(f'{{{integer}}}')",
    "min({number}, {number})", "int({number})", "{integer} * 5000000000 // 7",
]  # fmt: skip
WRITES = [
    *["{array}[{key}] = {operand}"] * 3, *["{array}[{key}] {operator}= {operand}"] * 3, "{array}[{key}] = {number}",
    *["{variable} {operator}= {operand}"] * 3, "{array1}[{slice}] = {array1}[{slice}]", "{array}[...] = {value}",
    "{array1}[1:] {operator}= {array1}[:-1]", "{array1}[:] = {array1}[::-1]", "{array}[{indices}] = {operand}",
    "{array}[{indices}] {operator}= {operand}", "np.{ufunc}.at({array}, {indices}, {operand})",
    "{array1}[{array1} {comparison} {number}] = {number}", "{array}[{mask}] {operator}= {number}",
    "{array}[{mask1}] = {array}[{mask1}] * 2", "np.{ufunc}({operand}, {operand}, out={array})",
    "np.{ufunc}({array}, {number}, out={array}, where={mask})", "np.copyto({array}, {operand})",
    "{array}.fill({number})", "bump({array})", "bump({view}, {number})", "({view})[...] = {number}",
    "{array1}[0], {array1}[-1] = {array1}[-1], {array1}[0]", "{variable1}, {variable2} = {variable2}, {variable1}",
    *["{element} {operator}= {number}", "{element} = {element} {operator} {number}"] * 2,
    "box.w = box.w + {number}", "total = total + {number}", "rng.shuffle({array})",
]  # fmt: skip
BLOCKS = [
    *["for {index} in range({trips}):\n{trip}"] * 5, "for row in {array}:\n{trip}", *["if {test}:\n{body}"] * 3,
    "for {index}, row in enumerate({array}):\n{trip}", "for {index} in range({trips}):\n{trip}\nelse:\n{body}",
    *["if {test}:\n{body}\nelse:\n{body}"] * 2, "if {test}:\n{body}\nelif {test}:\n{body}",
    "{index1} = 0\nwhile {index1} < {size} and {test}:\n    {index1} += 1\n{trip}",
]  # fmt: skip
REBINDINGS = [
    "{variable1} = {variable1} {operator} {operand}", "{variable1} = {variable1} {operator} {operand}",
    "{variable} = {value}", "{variable} = {view}", "{variable} {operator}= {number}", "{variable} = {number}",
]  # fmt: skip
TESTS = [
    *["{element} {comparison} {number}"] * 4, *["{integer} {comparison} {integer}"] * 3, "{mask}.any()", "{size} > 3",
    "{array}.sum() {comparison} {number}", "{test} and {test}", "{test} or {test}", "not {test}", "{number}",
    "{number} < {element} < {number}",
]  # fmt: skip
ENDINGS = ["{array} / 3", "np.exp({array} / 64)", "np.sqrt(abs({array}))", "{array}.mean()", "{number} / 7", "{value}"]
CHOICES = {
    "operator": "+ + + + - - - * * * // % & |",
    "comparison": "< > <= >= == !=",
    "ufunc": "add add subtract multiply maximum minimum",
    "reduction": "sum sum sum max min any argmax",
    "axis": "0 0 -1 1",
    "dtype": "np.float64 'float32' np.int64 np.uint8 float bool",
    "wide": "np.float64 'float32' np.int64",
    "kind": "np.ndarray int float np.floating np.generic",
    "slice": ": 1: :-1 ::2 ::-1 1:-1 :2 2: 1::2 -2:",
}


class Writer:
    """`variables` are those of one call, at the place where the statement goes. A new one is called `name`."""

    def __init__(self, rng, variables, name, depth=0, in_loop=False):
        self.rng, self.variables, self.name, self.depth, self.in_loop = rng, variables, name, depth, in_loop

    def _filled(self, *templates):
        template = self.rng.choice(templates)
        kept = {}

        def part(field):
            kind = field.rstrip(string.digits)
            text = self.rng.choice(CHOICES[kind].split()) if kind in CHOICES else getattr(self, kind)()
            return text if kind == field else kept.setdefault(field, text)

        return "".join(
            [text + (part(field) if field else "") for text, field, _, _ in string.Formatter().parse(template)]
        )

    def _named(self, accepts, *others):
        """Recent variables are likelier."""
        names = [name for name, value in self.variables.items() if accepts(value)]
        if not names or self.rng.random() < 0.08 * len(others) ** 0.5:
            return self._filled(*others)
        return self.rng.choices(names, range(2, len(names) + 2))[0]

    def variable(self):
        return self.rng.choice(list(self.variables))

    def array(self):
        return self._named(lambda x: isinstance(x, np.ndarray), "table", "weights[0]", "box.w")

    def number(self):
        if self.rng.random() < 0.4:
            return self._filled("1", "2", "3", "-1", "0.5", "2.0", "0", "gain", "box.k", "settings['rate']", "total")
        return self._named(np.isscalar, "1", "2", "1.5", "{size}", "{array}.sum()", "np.float32(2)", "rng.integers(3)")

    def integer(self):
        if self.in_loop and self.rng.random() < 0.6:
            return self.rng.choice("ij"[: self.depth]) + self.rng.choice(["", "", "", " - 1", " % 2"])
        return self._named(lambda x: isinstance(x, int | np.integer), *["0", "1", "-1", "2", "{size} - 1"] * 6)

    def size(self):
        return self._filled("len({array})", "{array}.shape[{axis}]", "{array}.shape[0]", "3")

    def operand(self):
        return self._filled("{array}", "{array}", "{array}", "{number}", "({view})")

    def mask(self):
        return self._filled("({array} {comparison} {number})", "({array} {comparison} {array})")

    def indices(self):
        return "idx" if "idx" in self.variables and self.rng.random() < 0.8 else self._filled("[1, 0, 1]", "[-1, 0]")

    def key(self):
        items = ["{slice}", "{slice}", "{slice}", "{integer}", "{integer}", "{integer}:", ":{integer}", "...", "None"]
        return ", ".join([self._filled(*items) for _ in range(self.rng.choice([1, 1, 2]))])

    def view(self):
        return self._filled(*VIEWS)

    def value(self):
        return self._filled(*VALUES)

    def trips(self):
        return self._filled("2", "{size}", "{size}", "1, {size}", "{size} - 1, -1, -1", "{integer}", "12")

    def element(self):
        name = self.array()
        rank = getattr(self.variables.get(name), "ndim", 1)
        return f"{name}[{', '.join([self.integer() for _ in range(rank)]) or '()'}]"

    def test(self):
        return self._filled(*TESTS)

    def index(self):
        return "ij"[self.depth]

    def trip(self):
        return self.body(in_loop=True)

    def body(self, in_loop=False):
        variables = {**self.variables, self.index(): 0} if in_loop else self.variables
        inner = Writer(self.rng, variables, self.name, self.depth + 1, in_loop or self.in_loop)
        lines = "\n".join([inner._inner_statement() for _ in range(self.rng.choice([1, 1, 2]))])
        return "\n".join(["    " + line for line in lines.split("\n")])

    def _inner_statement(self):
        chance = self.rng.random()
        if chance < 0.12:
            return self._filled(
                *["if {test}: break", "if {test}: continue"] * 2 * self.in_loop, "if {test}: return locals()"
            )
        return self._filled(*(REBINDINGS if chance < 0.4 else BLOCKS if chance < 0.6 and self.depth < 2 else WRITES))

    def statement(self, blocks):
        chance = self.rng.random() * (1 if blocks else 0.62)
        if chance < 0.3:
            return f"{self.name} = {self.view() if chance < 0.13 else self.value()}"
        return self._filled(*(WRITES if chance < 0.62 else BLOCKS))

    def ending(self):
        names = self.rng.sample(list(self.variables), min(len(self.variables), self.rng.randrange(3)))
        last = list(self.variables)[-1]
        return (
            f"return {', '.join(dict.fromkeys([last, *names, *[self._filled(*ENDINGS)] * (self.rng.random() < 0.4)]))},"
        )
