"""Random element formulas, as Python source.

A size is the text of an expression, so two sizes are known to be equal when their texts are. Most accesses are in
bounds by construction; the rest are left to chance, and the oracle says which calls must then be refused.
"""

import random
import re
from typing import NamedTuple

SIZES = ("m", "n", "k", "p")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPE_WEIGHTS = {
    "float32": 40, "float64": 12, "float16": 4, "bfloat16": 3, "complex64": 2, "complex128": 1, "bool": 3,
    **dict.fromkeys(INTEGERS, 2), "int32": 10, "int64": 5,
}  # fmt: skip
_MATH = "exp expm1 log log1p log2 log10 sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh sigmoid erf".split()
_INTEGER_BINARY = [
    *(f"({{}} {op} {{}})" for op in "+ + - * * // % & | ^ << >>".split()),
    *(f"te.{name}({{}}, {{}})" for name in "minimum maximum truncdiv truncmod".split()),
]
_BINARY = {
    "bool": ["({} & {})", "({} | {})", "({} ^ {})"],
    "integer": _INTEGER_BINARY,
    "float": [
        *(f"({{}} {op} {{}})" for op in "+ + + + - - * * * * / / // %".split()),
        *(f"te.{name}({{}}, {{}})" for name in "minimum maximum maximum power atan2 fmod".split()),
    ],
    "complex": [f"({{}} {op} {{}})" for op in "+ - * * /".split()],
}
_UNARY = {
    "bool": ["(~{})"],
    "integer": ["(-{})", "(~{})", "te.abs({})", "te.sign({})", "({} ** 2)"],
    "float": [
        *("(-{})", "te.abs({})", "({} ** 2)", "te.exp({})", "te.tanh({})") * 4,
        *(f"te.{name}({{}})" for name in [*_MATH, "sign", "floor", "ceil", "trunc", "round"]),
    ],
    "complex": ["(-{})", "te.conj({})", "te.exp({})"],
}
_LITERALS = {
    "bool": ["True", "False"],
    "integer": ["0", "1", "2", "3", "7", "100"],
    "float": ["0", "1", "2", "-1", "0.5", "-0.25", "0.1", "3.0"],
    "complex": ["1", "0.5", "2j", "(1 - 1j)"],
}


def kind_of(dtype):
    return "integer" if dtype in INTEGERS else re.sub(r"^b(?=f)|\d", "", dtype)


def listing(items):
    """The text of a tuple."""
    items = list(items)
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


class Axis(NamedTuple):
    """A name whose values lie in [0, extent)."""

    name: str
    extent: str


class Tensor(NamedTuple):
    name: str
    shape: tuple
    dtype: str

    def at(self, subscripts):
        return f"{self.name}[{', '.join(subscripts) or '()'}]"


class Formulas:
    """A program that grows line by line, and the formulas that can be written over its tensors."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.tensors, self.below = [], [], {}
        self.domains = []  # the extents of each loop nest and each input, which bound the sizes that are affordable
        self.counts = {}
        self.dtype = self.any_dtype()
        self.risk = self.pick([0, 0, 0, 0.15])  # how often an access is left unprotected

    def pick(self, choices):
        if isinstance(choices, dict):
            return self.random.choices(list(choices), list(choices.values()))[0]
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def name(self, prefix):
        self.counts[prefix] = self.counts.get(prefix, -1) + 1
        return f"{prefix}{self.counts[prefix]}"

    def any_dtype(self):
        return self.pick(DTYPE_WEIGHTS)

    def usual_dtype(self):
        return self.dtype if self.chance(0.85) else self.any_dtype()

    def size(self):
        a, b = self.random.sample(SIZES, 2)
        constant = str(self.pick([1, 2, 3, 3, 4, 5, 8, 16, 17, 33, 64]))
        sliced = f"te.if_then_else(shift < 0, te.max({a} + shift, 0), te.min({a}, 7 * shift))"  # as in `x[:count]`
        formulas = {f"({a} + 1)": 2, f"(2 * {a})": 1, f"({a} // 2)": 1, f"({a} * {b})": 1, sliced: 1}
        return self.pick({a: 40, constant: 10, **formulas})

    def shape(self):
        return tuple(self.size() for _ in range(self.pick({0: 1, 1: 8, 2: 14, 3: 5, 4: 2})))

    def placeholder(self, shape, dtype, prefix="A"):
        tensor = Tensor(self.name(prefix), tuple(shape), dtype)
        self.lines.append(f'{tensor.name} = te.placeholder({listing(shape)}, "{dtype}", name="{tensor.name}")')
        self.domains.append(tensor.shape)
        return tensor

    def input(self, shape, dtype):
        self.tensors.append(self.placeholder(shape, dtype))
        return self.tensors[-1]

    def reduce_axis(self, extent, low="0", high=None):
        axis = Axis(self.name("r"), extent)
        self.lines.append(f'{axis.name} = te.reduce_axis(({low}, {high or extent}), name="{axis.name}")')
        return axis

    def index_from_data(self, scope, size):
        axes = self.shuffled(scope)[: self.pick([1, 1, 2])]
        tensor = self.placeholder([axis.extent for axis in axes], self.pick(["int32", "int64", "uint8", "int16"]), "I")
        self.below[tensor.name] = size
        return tensor.at([axis.name for axis in axes])

    def subscript(self, scope, size, guards):
        """A subscript into `size`. It may add conditions to `guards`, under which it is in bounds."""
        if not scope or self.chance(0.03):
            return self.pick(["0", "-1", f"{size} - 1", f"{size} // 2"])
        if self.chance(0.05):
            return self.index_from_data(scope, size)
        fitting = [axis for axis in scope if axis.extent == size]
        i, j, c = self.pick(fitting or scope).name, self.pick(scope).name, self.pick([1, 1, 2, 3])
        if fitting and self.chance(0.8):
            return self.pick({i: 20, f"{size} - 1 - {i}": 2, f"{i} // {c + 1}": 1, f"{i} - {i} % {c + 1}": 1})
        loose = self.pick([i, f"{i} + {c}", f"{i} - {c}", f"{c + 1} * {i}", f"{i} + {j}", f"{i} - {j}", f"{i} + shift"])
        if self.chance(0.15):
            loose = self.pick([f"{i} * {j}", f"{i} * step", f"({loose}) // step", f"2 * ({i} % 3)", f"{i} ^ 1"])
        if self.chance(self.risk):
            return loose
        if self.chance(0.5):
            return self.pick([f"({loose}) % {size}", f"te.max(te.min({loose}, {size} - 1), 0)"])
        guards += [(f"({loose}) >= 0", f"({loose}) < 0"), (f"({loose}) < {size}", f"({loose}) >= {size}")]
        return loose

    def guard(self, guards, value, otherwise):
        """`value` where all `guards` hold. Each is a condition and its negation."""
        if not guards:
            return value
        inside, outside = (", ".join(side) for side in zip(*guards, strict=True))
        if self.chance(0.6):
            return f"te.if_then_else(te.all({inside}), {value}, {otherwise})"
        return f"te.if_then_else(te.any({outside}), {otherwise}, {value})"

    def read(self, tensor, scope):
        guards, subscripts, unused = [], [], list(scope)
        for size in tensor.shape:
            fitting = [axis for axis in unused if axis.extent == size]
            if fitting and self.chance(0.75):
                unused.remove(fitting[0])
                subscripts.append(fitting[0].name)
            else:
                subscripts.append(self.subscript(scope, size, guards))
        return self.guard(guards, tensor.at(subscripts), self.literal(tensor.dtype))

    def read_new(self, axes, dtype):
        """An element of a new input that is made to fit `axes`, in their order or not, and often with a twist."""
        axes = self.shuffled(axes) if self.chance(0.3) else list(axes)
        if axes and self.chance(0.25):
            at = self.random.randrange(len(axes))
            (i, a), (j, b), c = axes[at], axes[at - 1], self.pick([2, 2, 3, 4])
            if at and self.chance(0.4):
                axes[at - 1 : at + 1] = [
                    Axis(*self.pick([(f"{j} * {a} + {i}", f"({b} * {a})"), (f"{j} + {i}", f"({b} + {a})")]))
                ]
            else:
                last = self.random.randrange(c)
                twists = [
                    (f"{c} * {i} + {last}", f"({c} * {a})"),
                    (f"{c} * {i}", f"te.max({c} * {a} - {c - 1}, 0)"),
                    (f"{i} + {c}", f"({a} + {c})"),
                    (f"{i} // {c}", f"(({a} + {c - 1}) // {c})"),
                    (f"{a} - 1 - {i}", a),
                ]
                axes[at] = Axis(*self.pick(twists))
        tensor = self.input([axis.extent for axis in axes], dtype if self.chance(0.9) else self.any_dtype())
        return self.cast(tensor.at([axis.name for axis in axes]), tensor.dtype, dtype)

    def cast(self, text, source, dtype):
        return text if source == dtype else f'{text}.astype("{dtype}")'

    def literal(self, dtype):
        return self.pick(_LITERALS[kind_of(dtype)])

    def element(self, scope, dtype):
        if self.chance(0.08):
            scalar = self.pick([*(axis.name for axis in scope), self.pick(SIZES), "shift", "scale"])
            return self.cast(self.pick([scalar, scalar, f"({scalar} % 3)", f"({scalar} - 2)"]), None, dtype)
        if self.tensors and self.chance(0.6):
            tensor = self.pick(self.tensors[-3:] if self.chance(0.7) else self.tensors)
            return self.cast(self.read(tensor, scope), tensor.dtype, dtype)
        return self.read_new([axis for axis in scope if self.chance(0.8)], dtype)

    def condition(self, scope, depth=1):
        compare = self.pick(["<", "<=", ">", ">=", "==", "!="])
        if depth and self.chance(0.25):
            return f"te.{self.pick(['all', 'any'])}({self.condition(scope, 0)}, {self.condition(scope, depth - 1)})"
        if scope and self.chance(0.5):
            i, j = self.pick(scope), self.pick(scope)
            left = self.pick([i.name, i.name, f"{i.name} % {self.pick([2, 3])}", f"{i.name} + {j.name}"])
            return f"({left} {compare} {self.pick([j.name, '1', '2', '9', f'{i.extent} - 1', f'{i.extent} // 2'])})"
        dtype = self.usual_dtype()
        if kind_of(dtype) in ("bool", "complex"):
            return self.element(scope, "bool")
        if kind_of(dtype) == "float" and self.chance(0.15):
            return f"te.{self.pick(['isnan', 'isinf', 'isfinite'])}({self.element(scope, dtype)})"
        return f"({self.element(scope, dtype)} {compare} {self.operand(scope, dtype, 0)})"

    def operand(self, scope, dtype, depth):
        return self.literal(dtype) if self.chance(0.3) else self.value(scope, dtype, depth)

    def around(self, core, scope, dtype, depth):
        """A formula of `dtype` that holds `core`, which has that dtype too."""
        kind = kind_of(dtype)
        for level in range(depth):
            match self.pick({"binary": 10, "unary": 4, "select": 3, "detour": 1, "reduce": len(scope) < 4}):
                case "binary":
                    core = self.pick(_BINARY[kind]).format(*self.shuffled([core, self.operand(scope, dtype, level)]))
                case "unary":
                    core = self.pick(_UNARY[kind]).format(core)
                case "select":
                    arms = ", ".join(self.shuffled([core, self.operand(scope, dtype, level)]))
                    core = f"te.if_then_else({self.condition(scope)}, {arms})"
                case "detour":
                    other = self.any_dtype()
                    core = self.cast(self.around(self.cast(core, dtype, other), scope, other, 1), other, dtype)
                case "reduce":
                    axis = self.reduce_axis(self.size())
                    term = self.value([*scope, axis], dtype, self.pick([0, 1]))
                    core = self.pick(_BINARY[kind][:3]).format(core, self.reduce(term, scope, [axis], dtype))
        return core

    def value(self, scope, dtype, depth):
        return self.around(self.element(scope, dtype), scope, dtype, depth)

    def reduce(self, term, scope, axes, dtype, reducer=None):
        """A reduction of `term` over `axes`. The result has `dtype`, like `term`."""
        self.domains.append([axis.extent for axis in [*scope, *axes]])
        kind, names = kind_of(dtype), ", ".join(axis.name for axis in axes)
        ordered = kind != "complex"
        reducer = reducer or self.pick({
            "te.sum": 14, "te.prod": 1, "te.max": 4 * ordered, "te.min": 2 * ordered, "parity": kind == "integer",
            "te.argmax": 2 * ordered * (len(axes) == 1), "te.argmin": ordered * (len(axes) == 1),
        })  # fmt: skip
        if reducer == "parity":
            reducer = self.name("parity")
            self.lines.append(f"{reducer} = te.comm_reducer(lambda x, y: x ^ y, lambda dtype: te.const(0, dtype))")
        options = f", where={self.condition([*scope, *axes])}" if self.chance(0.12) else ""
        if self.chance(0.06) and "arg" not in reducer:
            options += f", init={self.operand(scope, dtype, 0)}"
        text = f"{reducer}({term}, axis={names if len(axes) == 1 else f'[{names}]'}{options})"
        widened = reducer in ("te.sum", "te.prod") and dtype in ("bool", "int8", "int16", "uint8", "uint16")
        return self.cast(text, None if widened or "arg" in reducer else dtype, dtype)
