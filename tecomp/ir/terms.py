"""Operators over expressions, for numerical formulas in which every rounding counts.

They are for the passes after scheduling, where a product fuses with a sum only if `fma` says so. Nothing is folded
or reordered. A Python number takes the dtype of the term beside it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tecomp.ir.expr import Call, Cast, Const, Expr, Reinterpret, Select


class Format(NamedTuple):
    """How a float dtype lays out its bits."""

    unsigned: str  # the integer dtype of the same width
    width: int
    fraction: int  # the number of bits after the point
    bias: int

    @property
    def epsilon(self) -> float:
        return 2.0**-self.fraction

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def sign_bit(self) -> int:
        return 1 << self.width - 1


FORMATS = {
    "float16": Format("uint16", 16, 10, 15),
    "bfloat16": Format("uint16", 16, 7, 127),
    "float32": Format("uint32", 32, 23, 127),
    "float64": Format("uint64", 64, 52, 1023),
}


def _operator(op: str, swapped: bool = False) -> Callable[[Term, Term | float], Term]:
    return lambda self, other: call(op, other, self) if swapped else call(op, self, other)


@dataclass(frozen=True, eq=False)
class Term:
    node: Expr

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__ = __rmul__ = _operator("mul")
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    equals, differs = _operator("eq"), _operator("ne")

    def __neg__(self) -> Term:
        return call("neg", self)

    def __abs__(self) -> Term:
        return call("abs", self)

    def __invert__(self) -> Term:
        return call("not", self)

    @property
    def dtype(self) -> str:
        return self.node.dtype

    @property
    def format(self) -> Format:
        return FORMATS[self.dtype]

    @property
    def bits(self) -> Term:
        return self.view(self.format.unsigned)

    @property
    def sign_bit(self) -> Term:
        """A float's bits with all but the sign cleared."""
        return self.bits & self.format.sign_bit

    @property
    def signed(self) -> Term:
        """Whether a float's sign bit is set, as it is in -0.0."""
        return self.sign_bit.differs(0)

    def view(self, dtype: str) -> Term:
        return Term(Reinterpret(self.node, dtype))

    def astype(self, dtype: str) -> Term:
        return self if dtype == self.dtype else Term(Cast(self.node, dtype))

    def constant(self, value: float) -> Term:
        """`value`, in this term's dtype."""
        return Term(Const(value, self.dtype))

    def flipped(self, sign_bit: Term) -> Term:
        """A float, negated where `sign_bit` is set."""
        return (self.bits ^ sign_bit).view(self.dtype)


Operand = Term | float


def _nodes(*operands: Operand) -> list[Expr]:
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Term))
    return [operand.node if isinstance(operand, Term) else Const(operand, dtype) for operand in operands]


def call(op: str, *operands: Operand) -> Term:
    return Term(Call(op, *_nodes(*operands)))


def where(condition: Term, then: Operand, otherwise: Operand) -> Term:
    """Evaluates both branches, as a call evaluates all its operands."""
    return Term(Select(condition.node, *_nodes(then, otherwise), eager=True))


def fma(a: Operand, b: Operand, c: Operand) -> Term:
    """`a * b + c`, rounded once on a target that has the instruction."""
    return call("fma", a, b, c)


def copysign(size: Term, sign: Term) -> Term:
    return abs(size).flipped(sign.sign_bit)
