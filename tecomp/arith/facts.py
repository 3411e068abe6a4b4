"""The one door to the integer analyses: proofs, simplification and bounds, under what is known."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Self

from tecomp.arith.conditions import DIVISIONS, divisors, is_index_operation
from tecomp.arith.knowledge import Knowledge
from tecomp.arith.polynomial import Poly, apply_ring, is_ring_operation
from tecomp.ir import make
from tecomp.ir.expr import Call, Checked, Expr, Select, Var
from tecomp.ir.traverse import substitute, walk

_SMALL = 2**32
_DEEPEST = 16  # levels of a size that is simplified; in a chain of stages, each size holds all those before it
_BOUND_STEPS = 400  # for one bound: each min, max or select doubles the cases


class Facts(Knowledge):
    """All answers are about index arithmetic: they assume no overflow and no zero divisor."""

    def __init__(self) -> None:
        super().__init__()
        self.aliases: dict[Var, Expr] = {}
        self.unbounded: frozenset[Var] = frozenset()  # the parameters that may have any value: see `sealing`

    def _forget(self) -> None:
        super()._forget()
        self._normal: dict[Expr, Poly] = {}

    def with_aliases(self, aliases: Mapping[Var, Expr]) -> Self:
        """Each variable equals its expression, which replaces it from here on. They must form no cycle."""
        new = self._fork()
        new.aliases = dict(self.aliases)
        for var, value in aliases.items():
            value = substitute(value, new.aliases)
            for old in [old for old, meaning in new.aliases.items() if var in meaning.free]:
                new.aliases[old] = substitute(new.aliases[old], {var: value})
            new.aliases[var] = value
        known = [value - floor for value, floor in self._floors.items()]
        for slack in (*known, *[Poly.atom(var) for var in aliases if var.nonnegative]):
            if slack.fits and not slack.free.isdisjoint(aliases):
                new._learn(Poly.of(substitute(slack.to_expr(), new.aliases)))
        new._forget()
        return new

    def simplify(self, value: Expr | Poly) -> Expr:
        value = value.to_expr() if isinstance(value, Poly) else value
        return value if not value.args and value not in self.aliases else self.normal(value).to_expr()

    def normal(self, value: Expr) -> Poly:
        """The simplest polynomial found for an int64 expression."""
        done = self._normal
        if value not in done:
            for node in walk(value, enter=self._needs_operands):
                if node not in done:
                    done[node] = self._reduce(node)
        return done[value]

    def _needs_operands(self, node: Expr) -> bool:
        if node in self._normal or not isinstance(node, Call) or not is_index_operation(node):
            return False
        # A polynomial in plain variables is already as simple as it gets, and the node remembers it.
        if all(isinstance(atom, Var) and atom not in self.aliases for atom in Poly.of(node).atoms()):
            self._normal[node] = Poly.of(node)
            return False
        if node.depth > _DEEPEST and node.pure and not is_ring_operation(node) and node.free.isdisjoint(self.ranges):
            self._normal[node] = Poly.atom(substitute(node, self.aliases))
            return False
        return True

    def _reduce(self, node: Expr) -> Poly:
        if isinstance(node, Var) and node in self.aliases:
            return self.normal(self.aliases[node])
        if isinstance(node, Select):
            return Poly.of(make.select(node.args[0], self.simplify(node.args[1]), self.simplify(node.args[2])))
        if not isinstance(node, Call) or not is_index_operation(node):
            return Poly.of(node)
        operands = [self._normal[arg] for arg in node.args]
        a, b = operands[0], operands[-1]
        result: Poly | None
        if is_ring_operation(node):
            result = apply_ring(node.op, operands)
            result = result and self._recombine(result)
        elif node.op in ("min", "max"):
            result = self._extreme(node.op, a, b)
        elif node.op in DIVISIONS:
            floors = node.op.startswith("floor") or (self.nonnegative(a) and self.nonnegative(b))
            result = self._divide(a, b)[node.op.endswith("mod")] if floors else None
        elif node.op == "abs":
            result = next((side for side in (a, -a) if self.nonnegative(side)), None)
        else:
            result = self._bitwise(node.op, a, b)
        if result is None or not result.fits:
            return Poly.atom(node.with_args([operand.to_expr() for operand in operands]))
        return result

    def _bitwise(self, op: str, a: Poly, b: Poly) -> Poly | None:
        """Shifts and masks are products, quotients and remainders."""
        if op == "and" and a.constant is not None:
            a, b = b, a
        number = b.constant
        if number is None or number < 0:
            return None
        if op in ("shl", "shr") and number < 63:
            return a * 2**number if op == "shl" else self._divide(a, Poly.of(2**number))[0]
        if op == "and" and number < 2**62 and number & (number + 1) == 0:
            return self._divide(a, b + 1)[1]
        return None

    def _extreme(self, op: str, a: Poly, b: Poly) -> Poly:
        for low, high in ((a, b), (b, a)):
            if self.nonnegative(high - low):
                return low if op == "min" else high
        for nested, other in ((a, b), (b, a)):
            # min(min(x, y) + c, z) with z <= x + c is min(y + c, z), if y + c cannot overflow.
            offset = nested.terms.get((), 0)
            if isinstance(inner := nested.varying.to_expr(), Call) and inner.op == op and abs(offset) < _SMALL:
                for x, y in (inner.args, inner.args[::-1]):
                    if self.nonnegative((other - x - offset) * (-1 if op == "min" else 1)):
                        moved = Poly.of(y) + offset
                        if not offset or self.nonnegative(moved + _SMALL if offset < 0 else -moved + _SMALL):
                            return self._extreme(op, moved, other)
        if a.constant is not None:
            a, b = b, a
        return Poly.atom(Call(op, a.to_expr(), b.to_expr()))

    def _divide(self, value: Poly, divisor: Poly) -> tuple[Poly, Poly]:
        """Floor division and modulo. Neither divides anything that could overflow where `value` does not."""
        if not divisor.terms:
            return divisor, divisor
        quotient, rest = _split(value, divisor)
        constant = divisor.constant
        if rest.constant is not None and (constant is not None or not rest.terms):
            return quotient, rest
        positive = self.nonnegative(divisor)
        for carry in (0, 1) if constant else (0, -1) if rest.terms.get((), 0) < 0 else (0,):
            low = rest - divisor * carry
            if positive and self.nonnegative(low) and self.nonnegative(divisor - low - 1):
                return quotient + carry, low
        quotient, rest = self._harmless_split(value, divisor)
        if not positive:
            return quotient + _opaque("floordiv", rest, divisor), _opaque("floormod", rest, divisor)
        for factor in _factors(rest, divisor):
            # (a * f + b) // (d * f) is a // d, if 0 <= b < f
            (high, low), (smaller, left) = _split(rest, factor), divisor.divide(factor)
            if high.terms and not left.terms and self.nonnegative(low) and self.nonnegative(factor - low - 1):
                inner_quotient, inner_rest = self._divide(high, smaller)
                return quotient + inner_quotient, inner_rest * factor + low
        if rounded := self._rounded_twice(rest, divisor):
            return quotient + rounded, _opaque("floormod", rest, divisor)
        merged = self._merged(rest, divisor) if len(rest.terms) == 1 else None
        if merged is None or merged[1].constant is None:
            merged = rest, divisor
        return quotient + _opaque("floordiv", *merged), _opaque("floormod", _without_modulo(rest, divisor), divisor)

    def _harmless_split(self, value: Poly, divisor: Poly) -> tuple[Poly, Poly]:
        """`Poly.divide`, taking out only what leaves a remainder between `value` and something that fits."""
        quotient, rest = value.varying.divide(divisor)
        lone = [(len(key), c) for key, c in rest.terms.items()] == [(1, 1)]
        number = value.terms.get((), 0)
        kept = rest.terms.items() <= value.terms.items()
        fits = not rest.terms or (lone and not (number and quotient.terms))
        if not fits and not (kept and self.nonnegative(rest) and self.nonnegative(value.varying - rest)):
            return Poly.of(0), value
        whole = make.INTEGER_OPS["truncdiv"](number, divisor.constant or 0) if lone or number > 0 else 0
        return quotient + whole, rest + number - divisor * whole

    def _merged(self, value: Poly, divisor: Poly) -> tuple[Poly, Poly] | None:
        """(x // a + y) // d is (x + y * a) // (a * d), for positive a and d."""
        for monomial, coefficient in value.terms.items():
            match monomial:
                case (Call("floordiv", (x, a)) as atom,) if coefficient == 1 and self.nonnegative(Poly.of(a)):
                    numerator, denominator = (value - atom) * a + x, divisor * a
                    if numerator.fits and denominator.fits:
                        return numerator, denominator
        return None

    def _rounded_twice(self, value: Poly, divisor: Poly) -> Poly | None:
        """(x // a + c) // d as one division, for constants. It divides less than x, which therefore cannot overflow."""
        merged = self._merged(value, divisor) if len(value.terms) == 2 and () in value.terms else None
        if merged is None or not 0 < (step := merged[1].constant or 0) <= _SMALL**2 // 8:
            return None
        (atom,) = value.atoms()
        shift = (merged[0] - atom.args[0]).constant
        if shift is None or not self.nonnegative(Poly.of(atom.args[0]) + _SMALL**2 // 8):
            return None
        whole = -(-shift // step)
        return _opaque("floordiv", merged[0] - whole * step, merged[1]) + whole

    def _recombine(self, value: Poly) -> Poly:
        """(x // d) * d + x % d is x."""
        for atom in value.atoms():
            if isinstance(atom, Call) and atom.op == "floormod":
                numerator, divisor = map(Poly.of, atom.args)
                coefficient, rest = value.factor_out(atom)
                if not any(isinstance(other, Call) and other.op in DIVISIONS for other in rest.atoms()):
                    continue
                merged = self._merged(numerator, divisor) if self.nonnegative(divisor) else None
                for division in filter(None, ((numerator, divisor), merged)):
                    multiple = coefficient * divisor * self._divide(*division)[0]
                    if multiple.terms and all(rest.terms.get(key) == c for key, c in multiple.terms.items()):
                        return self._recombine(rest - multiple + coefficient * numerator)
        return value

    def bounds(self, value: Expr, variables: Collection[Var]) -> tuple[Expr | None, Expr | None]:
        """Inclusive bounds in which `variables` and memory play no part, or None where none is found."""
        return self.bound(value, variables, upper=False), self.bound(value, variables, upper=True)

    def bound(self, value: Expr | Poly, variables: Collection[Var], upper: bool) -> Expr | None:
        poly = value if isinstance(value, Poly) else self.normal(value)
        found = _Bounder(self, frozenset(variables)).bound(poly, upper)
        return None if found is None else self.simplify(found)

    def greatest(self, value: Expr) -> int | None:
        """A constant upper bound."""
        variables = self.normal(value).free.union(*[low.free | high.free for low, high in self.ranges.values()])
        found = self.bound(value, variables, True)
        return None if found is None else make.constant(found)


class _Bounder:
    """Puts bounds in place of the atoms that hold `variables` or touch memory, the innermost first."""

    def __init__(self, facts: Facts, variables: frozenset[Var]) -> None:
        self.facts, self.variables, self.steps = facts, variables, _BOUND_STEPS

    def _varies(self, node: Expr) -> bool:
        return not node.pure or not node.free.isdisjoint(self.variables)

    def bound(self, value: Poly, upper: bool) -> Poly | None:
        facts, varying = self.facts, [atom for atom in value.atoms() if self._varies(atom)]
        if not varying:
            return value if value.fits else None
        self.steps -= 1
        if self.steps < 0:
            return None
        atom = facts.innermost(varying)
        coefficient, rest = value.factor_out(atom)

        def at(point: Poly | Expr | None) -> Poly | None:
            return None if point is None else self.bound(coefficient * point + rest, upper)

        rising = facts.nonnegative(coefficient)
        monotone = rising or facts.nonnegative(-coefficient)
        match atom:
            case Select():
                # Both arms enter the bound, so neither may rely on the condition to keep a divisor from zero.
                if not all(facts.nonzero(facts.normal(divisor)) for divisor in divisors(atom)):
                    return None
                return self._either(at(facts.normal(atom.args[1])), at(facts.normal(atom.args[2])), upper)
            case Call("min" | "max" as op, (a, b)):
                return self._either(at(a), at(b), upper, not monotone or (op == "max") == (rising == upper))
            case Call("abs", (a,)) if not monotone or rising == upper:
                return self._either(at(a), at(-Poly.of(a)), upper)
        if monotone:
            return at(self._atom_bound(atom, rising == upper))
        if atom in coefficient.atoms():
            return None
        return self._either(at(self._atom_bound(atom, False)), at(self._atom_bound(atom, True)), upper)

    def _either(self, a: Poly | None, b: Poly | None, upper: bool, both: bool = True) -> Poly | None:
        """The looser of two bounds if `both` must hold, else the tighter."""
        if a is None or b is None:
            return None if both else a or b
        return self.facts._extreme("max" if upper == both else "min", a, b)

    def _atom_bound(self, atom: Expr, upper: bool) -> Poly | None:
        facts = self.facts
        match atom:
            case Var() if atom in facts.ranges:
                return facts.ranges[atom][upper]
            case Call("floormod", (_, b)):
                if facts.nonnegative(divisor := Poly.of(b)):
                    return divisor - 1 if upper else Poly.of(0)
                end = divisor - 1 if upper else divisor + 1
                return self._either(end, Poly.of(0), upper) if end.fits else None
            case Call("floordiv", (a, b)) if not self._varies(b):
                rising = facts.nonnegative(divisor := Poly.of(b))
                ends = [self.bound(Poly.of(a), side) for side in ((upper,) if rising else (False, True))]
                quotients = [end and facts._divide(end, divisor)[0] for end in ends]
                quotients = [quotient if quotient and quotient.fits else None for quotient in quotients]
                return self._either(quotients[0], quotients[-1], upper)
            case Call("floordiv", (a, b)) if facts.nonnegative(Poly.of(a)) and facts.nonnegative(Poly.of(b)):
                return Poly.of(a if upper else 0)
            case Checked():
                return self.bound(facts.normal(atom.args[0]), upper)
        return Poly.of(0) if not upper and facts.nonnegative(Poly.of(atom)) else None


def _opaque(op: str, value: Poly, divisor: Poly) -> Poly:
    return Poly.of(make.binary(op, value.to_expr(), divisor.to_expr()))


def _split(value: Poly, divisor: Poly) -> tuple[Poly, Poly]:
    """`Poly.divide`, with the constant term reduced by a constant divisor too."""
    quotient, rest = value.divide(divisor)
    whole = rest.terms.get((), 0) // divisor.constant if divisor.constant else 0
    return quotient + whole, rest - divisor * whole


def _factors(value: Poly, divisor: Poly) -> list[Poly]:
    """Proper factors of a one-term divisor that some terms of `value` may share."""
    if len(divisor.terms) != 1:
        return []
    ((monomial, scale),) = divisor.terms.items()
    numbers = {math.gcd(c, scale) for key, c in value.terms.items() if key} - {1}
    atoms = [Poly.atom(atom) for atom in monomial if any(atom in key for key in value.terms)]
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
