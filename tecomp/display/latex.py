"""Equations typeset in LaTeX, with only the commands that MathJax and KaTeX share.

A formula is shown as it was written. SymPy would reorder it, and fold `x - x`, which is not 0 for every float.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from tecomp.arith.polynomial import is_ring_operation
from tecomp.display.equations import Application, Equation, definition
from tecomp.ir import dtypes, make
from tecomp.ir.expr import FALSE, TRUE, Call, Cast, Const, Expr, Read, Reduce, Select, Var
from tecomp.ir.graph import Tensor
from tecomp.ir.printer import format_expr
from tecomp.ir.traverse import reads, walk

# How tightly each form binds. A big operator such as a sum takes in the product on its right.
_OR, _AND, _RELATION, _BITS, _SUM, _BIG, _PRODUCT, _POWER, _ATOM = range(1, 10)
_INFIX = {
    "eq": ("=", _RELATION), "ne": (r"\ne", _RELATION), "lt": (r"\lt", _RELATION), "le": (r"\le", _RELATION),
    "and": (r"\mathbin{\&}", _BITS), "or": (r"\mathbin{|}", _BITS), "xor": (r"\oplus", _BITS),
    "shl": (r"\ll", _BITS), "shr": (r"\gg", _BITS),
}  # fmt: skip
# `#0` and `#1` are the operands, which need no brackets here.
_ENCLOSED = {
    "div": (r"\frac{#0}{#1}", _POWER), "floordiv": (r"\left\lfloor \frac{#0}{#1} \right\rfloor", _ATOM),
    "sqrt": (r"\sqrt{#0}", _POWER), "rsqrt": (r"\frac{1}{\sqrt{#0}}", _POWER), "abs": (r"\left| #0 \right|", _ATOM),
    "floor": (r"\left\lfloor #0 \right\rfloor", _ATOM), "ceil": (r"\left\lceil #0 \right\rceil", _ATOM),
    "conj": (r"\overline{#0}", _POWER),
}  # fmt: skip
_BIG_OPERATORS = {"sum": r"\sum", "prod": r"\prod"}
_GREEK = frozenset(
    "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega".split()
)
_ESCAPES = {
    **{char: "\\" + char for char in "_%&#${} "},
    "\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", "<": r"{\lt}", ">": r"{\gt}", "'": r"\prime ",
}  # fmt: skip
_LONGEST = 1_500  # characters of one subformula, past which it is shown as dots
_LONGEST_NAME = 60


def escape(name: str) -> str:
    """Any name, upright, for math mode: renderers disagree on escapes inside `\\text`."""

    def character(char: str) -> str:
        if char in _ESCAPES:
            return _ESCAPES[char]
        return "?" if not char.isprintable() else char if char.isascii() else rf"\text{{{char}}}"

    dots = r"\ldots" if len(name) > _LONGEST_NAME else ""
    return rf"\mathrm{{{''.join(map(character, name[:_LONGEST_NAME]))}{dots}}}"


def _symbol(name: str) -> str:
    if name in _GREEK:
        return "\\" + name
    if numbered := re.fullmatch(r"([A-Za-z])([0-9]{1,3})?", name):
        return numbered[1] + (f"_{{{numbered[2]}}}" if numbered[2] else "")
    return escape(name)


def _number(node: Const) -> tuple[str, int]:
    value = node.value
    if isinstance(value, bool | complex):
        return escape(format_expr(node)), _ATOM
    if math.isnan(value):
        return r"\mathrm{NaN}", _ATOM
    digits, _, exponent = format_expr(node).replace("inf", r"\infty").partition("e")
    digits = digits.removesuffix(".0")
    level = _SUM if digits.startswith("-") else _PRODUCT if exponent else _ATOM
    if exponent:
        digits = ("" if digits == "1" else rf"{digits} \cdot ") + f"10^{{{int(exponent)}}}"
    return digits, level


def _brackets(text: str) -> str:
    return rf"\left({text}\right)"


class _Typesetter:
    """For one equation."""

    def __init__(self, primes: Mapping[Var | Tensor, int], subscripts: bool) -> None:
        self._primes, self._subscripts = primes, subscripts
        self._done: dict[Expr, tuple[str, int]] = {}

    def name(self, thing: Var | Tensor) -> str:
        count = self._primes[thing]
        return f"{{{_symbol(thing.name)}}}" + ("'" * count if count <= 3 else f"^{{({count})}}")

    def formula(self, root: Expr, least: int = 0) -> str:
        """`root`, in brackets if it binds less tightly than `least`."""
        if root not in self._done:
            for node in walk(root, enter=lambda node: node not in self._done):
                text, level = self._done.get(node) or self._node(node)
                self._done[node] = (text, level) if len(text) <= _LONGEST else (r"\cdots", _ATOM)
        text, level = self._done[root]
        return text if level >= least else _brackets(text)

    def _listed(self, nodes: tuple[Expr, ...]) -> str:
        return ", ".join(map(self.formula, nodes))

    def _applied(self, function: str, nodes: tuple[Expr, ...]) -> tuple[str, int]:
        return rf"{escape(function)}\mathopen{{}}{_brackets(self._listed(nodes))}", _ATOM

    def _node(self, node: Expr) -> tuple[str, int]:
        match node:
            case Var():
                return self.name(node), _POWER if self._primes[node] else _ATOM
            case Const():
                return _number(node)
            case Read():
                name, indices = self.name(node.tensor), self._listed(node.args)
                if node.args:
                    name += f"_{{{indices}}}" if self._subscripts else rf"\mathopen{{}}\left[{indices}\right]"
                return name, _POWER if self._primes[node.tensor] else _ATOM
            case Cast(args=(arg,)):
                return self._done[arg] if _is_promotion(node) else self._applied(node.dtype, (arg,))
            case Select():
                return self._select(node)
            case Reduce():
                return self._reduction(node)
        assert isinstance(node, Call)
        return self._call(node)

    def _call(self, node: Call) -> tuple[str, int]:
        at, a, b = self.formula, node.args[0], node.args[-1]
        match node.op:
            case "add" | "sub":
                return f"{at(a, _SUM)} {'+' if node.op == 'add' else '-'} {at(b, _BIG)}", _SUM
            case "mul" if a is b:
                return f"{at(a, _ATOM)}^{{2}}", _POWER
            case "mul":
                right = at(b, _PRODUCT)
                starts_with_number = right[0].isdigit() or (right.startswith(r"\frac") and isinstance(a, Const))
                named = r"\mathrm" in at(a) or r"\mathrm" in right
                return at(a, _PRODUCT) + (r" \cdot " if starts_with_number or named else r" \, ") + right, _PRODUCT
            case "floormod":
                return rf"{at(a, _POWER)} \bmod {at(b, _POWER)}", _BITS
            case "neg":
                return f"-{at(a, _BIG)}", _SUM
            case "not":
                return rf"\lnot {at(a, _POWER)}", _PRODUCT
            case "power":
                return f"{at(a, _ATOM)}^{{{at(b)}}}", _POWER
            case "and" | "or" if node.dtype == "bool":
                return self._junction(node.op == "and", a, b)
            case op if op in _INFIX:
                symbol, level = _INFIX[op]
                least = _BITS if level == _RELATION else _POWER
                return f"{at(a, least)} {symbol} {at(b, least)}", level
            case op if op in _ENCLOSED:
                form, level = _ENCLOSED[op]
                return re.sub(r"#(\d)", lambda place: at(node.args[int(place[1])]), form), level
        return self._applied(node.op, node.args)

    def _junction(self, both: bool, a: Expr, b: Expr) -> tuple[str, int]:
        symbol, level = (r"\land", _AND) if both else (r"\lor", _OR)
        return rf"{self.formula(a, level)} \;{symbol}\; {self.formula(b, level)}", level

    def _select(self, node: Select) -> tuple[str, int]:
        condition, then, otherwise = node.args
        if otherwise is FALSE or then is TRUE:
            return self._junction(otherwise is FALSE, condition, then if otherwise is FALSE else otherwise)
        rows: list[str] = []
        rest: Expr = node
        while isinstance(rest, Select) and len(rows) < 8:
            rows.append(rf"{self.formula(rest.args[1])} & \text{{if }} {self.formula(rest.args[0])}")
            rest = rest.args[2]
        rows.append(rf"{self.formula(rest)} & \text{{otherwise}}")
        return r"\begin{cases} " + r" \\ ".join(rows) + r" \end{cases}", 0

    def _reduction(self, node: Reduce) -> tuple[str, int]:
        reducer, operators = node.reducer, []
        if reducer.kind in _BIG_OPERATORS:
            symbol = _BIG_OPERATORS[reducer.kind]
        else:
            symbol = rf"\mathop{{{escape(reducer.name)}}}\limits"
        for span in node.ranges:
            below = f"{self.name(span.var)} = {self.formula(span.start)}"
            if span is node.ranges[-1] and node.where is not TRUE:
                below = rf"\substack{{{below} \\ {self.formula(node.where)}}}"
            operators.append(f"{symbol}_{{{below}}}^{{{self.formula(_last(span.stop))}}}")
        shown = node.sources if reducer.kind == "custom" else node.sources[:1]
        term = self.formula(shown[0], _BIG) if len(shown) == 1 else _brackets(self._listed(shown))
        text = (" " if reducer.kind in _BIG_OPERATORS else r" \, ").join([*operators, term])
        if len(shown) > 1:
            return f"{_brackets(text)}_{{{node.index}}}", _ATOM
        if node.init and reducer.kind == "sum":
            return f"{self.formula(node.init[0], _SUM)} + {text}", _SUM
        return (rf"{text}, \text{{ from }} {self.formula(node.init[0])}", 0) if node.init else (text, _BIG)


def _last(stop: Expr) -> Expr:
    """`stop - 1`, which for a range that ends at `i + 1` is `i`."""
    match stop:
        case Call("add", (base, Const(value=offset))) if offset > 0:
            return make.add(base, offset - 1)
    return make.sub(stop, 1)


def _is_promotion(node: Cast) -> bool:
    """Such a cast only makes operands meet, and would clutter the formula."""
    (arg,) = node.args
    if dtypes.kind(node.dtype) not in "fc":
        return node.dtype == dtypes.INDEX and dtypes.is_integer(arg.dtype)
    return arg.pure or not dtypes.is_float(arg.dtype) or dtypes.itemsize(node.dtype) > dtypes.itemsize(arg.dtype)


def _fits_subscripts(equation: Equation) -> bool:
    """Small type holds sums and products, but not fractions or further reads."""
    if not isinstance(equation.value, Expr):
        return True
    indices = walk(*[index for read in reads(equation.value) for index in read.args])
    return all(isinstance(node, Var | Const | Cast) or is_ring_operation(node) for node in indices)


def _row(equation: Equation, typesetter: _Typesetter) -> str:
    tensor, indices, value = equation
    sizes = ", ".join(map(typesetter.formula, tensor.shape)) + ("{,}" if len(tensor.shape) == 1 else "")
    kind = rf"{escape(tensor.dtype)} \; {_brackets(sizes)}"
    if value is None:
        return rf"{typesetter.name(tensor)} &: {kind}"
    if isinstance(value, Application):
        left = typesetter.name(tensor)
        right = escape(value.function) + f"({', '.join(map(typesetter.name, value.arguments))})"
    else:
        left, right = typesetter.formula(Read(tensor, indices)), typesetter.formula(value)
    return rf"{left} &= {right} && \quad {kind}"


def as_latex(tensor: Tensor) -> str:
    equations, complete, primes = definition(tensor)
    subscripts = all(map(_fits_subscripts, equations))
    rows = [] if complete else [r"& \;\; \vdots"]
    rows += [_row(equation, _Typesetter(own, subscripts)) for equation, own in zip(equations, primes, strict=True)]
    return r"$\displaystyle \begin{aligned} " + r" \\[4pt] ".join(rows) + r" \end{aligned}$"
