"""The one door to the integer analyses: proofs, simplification and bounds, under what is known."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Self

from tecomp.arith.knowledge import Knowledge
from tecomp.arith.polynomial import Poly, apply_ring, is_ring_operation
from tecomp.ir import make
from tecomp.ir.expr import Call, Checked, Expr, Select, Var
from tecomp.ir.traverse import substitute, walk

_DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")


class Facts(Knowledge):
    """All answers are about index arithmetic: they assume no overflow and no zero divisor."""

    def __init__(self) -> None:
        super().__init__()
        self.aliases: dict[Var, Expr] = {}

    def _forget(self) -> None:
        super()._forget()
        self._normal: dict[Expr, Poly] = {}

    def with_aliases(self, aliases: Mapping[Var, Expr]) -> Self:
        """Each variable equals its expression, which replaces it from here on. They must form no cycle."""
        new = self._fork()
        new.aliases = dict(self.aliases)
        for var, value in aliases.items():
            value = substitute(value, new.aliases)
            new.aliases = {old: substitute(meaning, {var: value}) for old, meaning in new.aliases.items()}
            new.aliases[var] = value
        for gap in self._assumed:
            if not gap.free.isdisjoint(aliases):
                new._learn(Poly.of(substitute(gap.to_expr(), new.aliases)))
        return new

    def simplify(self, value: Expr | Poly) -> Expr:
        value = value.to_expr() if isinstance(value, Poly) else value
        return value if not value.args and value not in self.aliases else self.normal(value).to_expr()

    def normal(self, value: Expr) -> Poly:
        """The simplest polynomial found for an int64 expression."""
        done = self._normal
        if value not in done:
            for node in walk(value, enter=lambda node: node not in done and _is_arithmetic(node)):
                if node not in done:
                    done[node] = self._reduce(node)
        return done[value]

    def _reduce(self, node: Expr) -> Poly:
        if isinstance(node, Var) and node in self.aliases:
            return self.normal(self.aliases[node])
        if isinstance(node, Select):
            return Poly.of(make.select(node.args[0], self.simplify(node.args[1]), self.simplify(node.args[2])))
        if not isinstance(node, Call) or not _is_arithmetic(node):
            return Poly.of(node)
        operands = [self._normal[arg] for arg in node.args]
        a, b = operands[0], operands[-1]
        result: Poly | None
        if is_ring_operation(node):
            result = apply_ring(node.op, operands)
            result = result and self._recombine(result)
        elif node.op in ("min", "max"):
            result = self._extreme(node.op, a, b)
        elif node.op.startswith("trunc") and not (self.nonnegative(a) and self.nonnegative(b)):
            result = None
        else:
            result = self._divide(a, b)[node.op.endswith("mod")]
        if result is None or not result.fits:
            return Poly.atom(node.with_args([operand.to_expr() for operand in operands]))
        return result

    def _extreme(self, op: str, a: Poly, b: Poly) -> Poly:
        for low, high in ((a, b), (b, a)):
            if self.nonnegative(high - low):
                return low if op == "min" else high
        for nested, other in ((a, b), (b, a)):
            # min(min(x, y), z) with z <= x is min(y, z)
            if isinstance(inner := nested.to_expr(), Call) and inner.op == op:
                for x, y in (inner.args, inner.args[::-1]):
                    if self.nonnegative((other - x) * (-1 if op == "min" else 1)):
                        return self._extreme(op, Poly.of(y), other)
        if a.constant is not None:
            a, b = b, a
        return Poly.atom(Call(op, a.to_expr(), b.to_expr()))

    def _divide(self, value: Poly, divisor: Poly) -> tuple[Poly, Poly]:
        """Floor division and modulo."""
        if not divisor.terms:
            return divisor, divisor
        quotient, rest = value.divide(divisor)
        constant = divisor.constant
        if constant is not None:
            whole = rest.terms.get((), 0) // constant
            quotient, rest = quotient + whole, rest - whole * constant
        if rest.constant is not None and (constant is not None or not rest.terms):
            return quotient, rest
        if not self.nonnegative(divisor):
            return quotient + _opaque("floordiv", rest, divisor), _opaque("floormod", rest, divisor)
        for carry in (0, 1) if constant is not None else (0,):
            low = rest - divisor * carry
            if self.nonnegative(low) and self.nonnegative(divisor - low - 1):
                return quotient + carry, low
        for factor in _factors(rest, divisor):
            # (a * f + b) // (d * f) is a // d, if 0 <= b < f
            (high, low), (smaller, left) = rest.divide(factor), divisor.divide(factor)
            if high.terms and not left.terms and self.nonnegative(low) and self.nonnegative(factor - low - 1):
                inner_quotient, inner_rest = self._divide(high, smaller)
                return quotient + inner_quotient, inner_rest * factor + low
        return quotient + self._quotient(rest, divisor), _opaque("floormod", _without_modulo(rest, divisor), divisor)

    def _quotient(self, value: Poly, divisor: Poly) -> Poly:
        """(x // a + y) // d is (x + y * a) // (a * d), for positive a and d."""
        for monomial, coefficient in value.terms.items():
            match monomial:
                case (Call("floordiv", (x, a)) as atom,) if coefficient == 1 and self.nonnegative(Poly.of(a)):
                    numerator, denominator = (value - atom) * a + x, divisor * a
                    # A product of divisors that could overflow is kept only for the sake of reshapes, where it
                    # counts elements.
                    if numerator.fits and denominator.fits and (len(value.terms) == 1 or Poly.of(a).constant):
                        return _opaque("floordiv", numerator, denominator)
        return _opaque("floordiv", value, divisor)

    def _recombine(self, value: Poly) -> Poly:
        """(x // d) * d + x % d is x."""
        for atom in value.atoms():
            if isinstance(atom, Call) and atom.op == "floormod":
                numerator, divisor = map(Poly.of, atom.args)
                coefficient, rest = value.factor_out(atom)
                if not any(isinstance(other, Call) and other.op in _DIVISIONS for other in rest.atoms()):
                    continue
                multiple = coefficient * divisor * self._divide(numerator, divisor)[0]
                if multiple.terms and all(rest.terms.get(key) == c for key, c in multiple.terms.items()):
                    return self._recombine(rest - multiple + coefficient * numerator)
        return value

    def bounds(self, value: Expr, variables: Collection[Var]) -> tuple[Expr | None, Expr | None]:
        """Inclusive bounds in which `variables` and memory play no part, or None where none is found."""
        return self.bound(value, variables, upper=False), self.bound(value, variables, upper=True)

    def bound(self, value: Expr, variables: Collection[Var], upper: bool) -> Expr | None:
        found = self._bound(self.normal(value), frozenset(variables), upper)
        return None if found is None or not found.fits else self.simplify(found)

    def greatest(self, value: Expr) -> int | None:
        """A constant upper bound."""
        found = self.bound(value, value.free.union(*[low.free | high.free for low, high in self.ranges.values()]), True)
        return None if found is None else make.constant(found)

    def _bound(self, value: Poly, variables: frozenset[Var], upper: bool) -> Poly | None:
        varying = [atom for atom in value.atoms() if not atom.pure or not atom.free.isdisjoint(variables)]
        if not varying:
            return value
        atom = self.innermost(varying)
        coefficient, rest = value.factor_out(atom)

        def at(point: Poly | Expr | None) -> Poly | None:
            return None if point is None else self._bound(coefficient * point + rest, variables, upper)

        rising = self.nonnegative(coefficient)
        monotone = rising or self.nonnegative(-coefficient)
        match atom:
            case Select():
                return self._either(at(self.normal(atom.args[1])), at(self.normal(atom.args[2])), upper, True)
            case Call("min" | "max" as op, (a, b)):
                return self._either(at(a), at(b), upper, not monotone or (op == "max") == (rising == upper))
        if monotone:
            return at(self._atom_bound(atom, variables, rising == upper))
        if atom in coefficient.atoms():
            return None
        ends = [at(self._atom_bound(atom, variables, side)) for side in (False, True)]
        return self._either(ends[0], ends[1], upper, True)

    def _either(self, a: Poly | None, b: Poly | None, upper: bool, both: bool) -> Poly | None:
        """The looser of two bounds if `both` must hold, else the tighter."""
        if a is None or b is None:
            return None if both else a or b
        return self._extreme("max" if upper == both else "min", a, b)

    def _atom_bound(self, atom: Expr, variables: frozenset[Var], upper: bool) -> Poly | None:
        match atom:
            case Var() if atom in self.ranges:
                return self.ranges[atom][upper]
            case Var():
                return Poly.of(0) if not upper and self.nonnegative(Poly.of(atom)) else None
            case Call("floordiv" | "floormod" as op, (a, b)) if self.nonnegative(divisor := Poly.of(b)):
                if op == "floormod":
                    return divisor - 1 if upper else Poly.of(0)
                if b.pure and b.free.isdisjoint(variables):
                    numerator = self._bound(Poly.of(a), variables, upper)
                    return numerator and self._divide(numerator, divisor)[0]
            case Checked():
                return self._bound(Poly.of(atom.args[0]), variables, upper)
        return None


def _is_arithmetic(node: Expr) -> bool:
    return is_ring_operation(node) or (isinstance(node, Call) and node.op in ("min", "max", *_DIVISIONS))


def _opaque(op: str, value: Poly, divisor: Poly) -> Poly:
    return Poly.of(make.binary(op, value.to_expr(), divisor.to_expr()))


def _factors(value: Poly, divisor: Poly) -> list[Poly]:
    """Proper factors of a one-term divisor that some terms of `value` may share."""
    if len(divisor.terms) != 1:
        return []
    ((monomial, scale),) = divisor.terms.items()
    numbers = {math.gcd(c, scale) for key, c in value.terms.items() if key} - {1}
    atoms = [Poly.atom(atom) for atom in monomial if isinstance(atom, Var) and atom.nonnegative]
    return [factor for factor in (*map(Poly.of, sorted(numbers, reverse=True)), *atoms) if factor != divisor]


def _without_modulo(value: Poly, divisor: Poly) -> Poly:
    """Modulo d, c * (x % e) is c * x whenever d divides c * e. Used for c = 1 alone, which cannot overflow."""
    for monomial, coefficient in value.terms.items():
        match monomial:
            case (Call("floormod", (x, e)),) if (
                coefficient == 1 and len(value.terms) == 1 and not Poly.of(e).divide(divisor)[1].terms
            ):
                return Poly.of(x)
    return value
