"""The normal form of int64 expressions: a polynomial whose unknowns, the atoms, are every other kind of node."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

from tecomp.ir.expr import Call, Const, Expr, Var
from tecomp.ir.traverse import walk

Monomial = tuple[Expr, ...]

_RING = ("add", "sub", "mul", "neg")
_MOST_TERMS = 256  # a larger product stays an atom: expanding powers of sums takes exponential time
_MOST_DEGREE = 64
_LONGEST_CHAIN = 16
_LIMIT = 2**63


def rank(atom: Expr) -> Any:
    """A sort key that depends on structure and on the order in which variables were made, and on nothing else."""
    if atom.rank is None:
        for node in walk(atom, enter=lambda node: node.rank is None):
            if node.rank is None:
                label = node.op if isinstance(node, Call) else repr(node.value) if isinstance(node, Const) else ""
                latest = max([var.serial for var in node.free], default=0)
                node.rank = (latest, node.depth, label, [arg.rank[:3] for arg in node.args], id(node))
    return atom.rank


class Poly:
    """Immutable. `terms` maps each monomial, a sorted tuple of atoms, to its non-zero coefficient."""

    __slots__ = ("_expr", "_free", "_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = 0
        self._free: frozenset[Var] | None = None
        self._expr: weakref.ref[Expr] | None = None

    @staticmethod
    def of(value: Expr | Poly | int) -> Poly:
        if isinstance(value, Expr):
            result: Poly = value.normal_form or _normal_form(value)
            return result
        return value if isinstance(value, Poly) else Poly({(): value} if value else {})

    @staticmethod
    def atom(node: Expr) -> Poly:
        return Poly({(node,): 1})

    def __add__(self, other: Poly | Expr | int) -> Poly:
        return self._plus(other, 1)

    def __sub__(self, other: Poly | Expr | int) -> Poly:
        return self._plus(other, -1)

    def _plus(self, other: Poly | Expr | int, sign: int) -> Poly:
        added = (other if isinstance(other, Poly) else Poly.of(other)).terms
        if not added:
            return self
        terms = self.terms.copy()
        for monomial, coefficient in added.items():
            if total := terms.get(monomial, 0) + sign * coefficient:
                terms[monomial] = total
            else:
                del terms[monomial]
        return Poly(terms)

    def __neg__(self) -> Poly:
        return self * -1

    def __mul__(self, other: Poly | Expr | int) -> Poly:
        if isinstance(other, int):
            return Poly({monomial: c * other for monomial, c in self.terms.items()} if other else {})
        other = Poly.of(other)
        for one, factor in ((self, other.terms), (other, self.terms)):
            if len(factor) == 1 and () in factor:
                return one if factor[()] == 1 else one * factor[()]
        terms: dict[Monomial, int] = {}
        for right, b in other.terms.items():
            for left, a in self.terms.items():
                monomial = tuple(sorted(left + right, key=rank)) if left and right else left or right
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Poly({monomial: c for monomial, c in terms.items() if c})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    @property
    def constant(self) -> int | None:
        """Its value, if it has no atoms."""
        return self.terms.get(()) if len(self.terms) == 1 else None if self.terms else 0

    @property
    def varying(self) -> Poly:
        """Without its constant term."""
        if () not in self.terms:
            return self
        terms = self.terms.copy()
        del terms[()]
        return Poly(terms)

    @property
    def free(self) -> frozenset[Var]:
        if self._free is None:
            self._free = frozenset().union(*[atom.free for monomial in self.terms for atom in monomial])
        return self._free

    @property
    def pure(self) -> bool:
        return False not in [atom.pure for monomial in self.terms for atom in monomial]

    @property
    def fits(self) -> bool:
        """Whether int64 holds every coefficient."""
        coefficients = self.terms.values()
        return not coefficients or (min(coefficients) >= -_LIMIT and max(coefficients) < _LIMIT)

    def atoms(self) -> Iterator[Expr]:
        return iter({atom: None for monomial in self.terms for atom in monomial})

    def factor_out(self, atom: Expr) -> tuple[Poly, Poly]:
        """(coefficient, rest) with `self == coefficient * atom + rest`. The coefficient may hold `atom` again."""
        coefficient, rest = {}, {}
        for monomial, c in self.terms.items():
            if atom in monomial:
                at = monomial.index(atom)
                coefficient[monomial[:at] + monomial[at + 1 :]] = c
            else:
                rest[monomial] = c
        return Poly(coefficient), Poly(rest)

    def linear_in(self, var: Var) -> tuple[Poly, Poly] | None:
        """(coefficient, rest), both free of `var`, or None if there are no such two."""
        coefficient, rest = self.factor_out(var)
        for monomial in (*coefficient.terms, *rest.terms):
            for atom in monomial:
                if var in atom.free:
                    return None
        return coefficient, rest

    def slope(self, var: Var) -> int | None:
        """What each step of `var` adds, if that is one number."""
        linear = self.linear_in(var)
        return linear[0].constant if linear else None

    def divide(self, divisor: Poly) -> tuple[Poly, Poly]:
        """(quotient, remainder) with `self == quotient * divisor + remainder`, taking out what divides evenly."""
        lead = max(divisor.terms, key=lambda monomial: (len(monomial), [rank(atom) for atom in monomial]))
        scale = divisor.terms[lead]
        part = self
        for atom in lead:
            part = part.factor_out(atom)[0]
        quotient = Poly({monomial: c // scale for monomial, c in part.terms.items() if c % scale == 0})
        remainder = self - quotient * divisor
        return (quotient, remainder) if len(remainder.terms) <= len(self.terms) else (Poly({}), self)

    def to_expr(self) -> Expr:
        """Added terms first, then subtracted ones, each in the order of their variables; the constant last."""
        result = self._expr() if self._expr else None
        if result is None:
            result = self._written()
            self._expr = weakref.ref(result)
            if result.normal_form is None and self.fits:
                result.normal_form = self
        return result

    def _written(self) -> Expr:
        terms = sorted(self.terms.items(), key=_term_order)
        if terms and terms[0][1] < 0 < terms[-1][1]:
            terms.insert(0, terms.pop())
        return _sum(terms) if terms else Const(0)


def _sum(terms: list[tuple[Monomial, int]]) -> Expr:
    """A long sum is a tree, since each node of a chain would list all the variables before it."""
    if len(terms) > _LONGEST_CHAIN:
        half = 1 << (len(terms) - 1).bit_length() - 1  # so that sums which begin alike share their subtrees
        if all(-_LIMIT < c < 0 for _, c in terms[half:]):
            return Call("sub", _sum(terms[:half]), _sum([(monomial, -c) for monomial, c in terms[half:]]))
        return Call("add", _sum(terms[:half]), _sum(terms[half:]))
    result = _product(*terms[0])
    for monomial, c in terms[1:]:
        negative = -_LIMIT < c < 0
        result = Call("sub" if negative else "add", result, _product(monomial, -c if negative else c))
    return result


def _product(monomial: Monomial, coefficient: int) -> Expr:
    if not monomial:
        return Const(coefficient)
    product = monomial[-1]
    for atom in monomial[-2::-1]:
        product = Call("mul", product, atom)
    return product if coefficient == 1 else Call("mul", product, Const(coefficient))


def _term_order(term: tuple[Monomial, int]) -> Any:
    monomial, coefficient = term
    return (not monomial, coefficient < 0, list(map(rank, reversed(monomial))))


def is_ring_operation(node: Expr) -> bool:
    return isinstance(node, Call) and node.op in _RING


def _normal_form(root: Expr) -> Any:
    pending = [root]
    while pending:
        node = pending[-1]
        if node.normal_form is None:
            if type(node) is Call and node.op in _RING:
                pending += [arg for arg in node.args if arg.normal_form is None]
            if pending[-1] is not node:
                continue
            node.normal_form = _expand(node)
        pending.pop()
    return root.normal_form


def _expand(node: Expr) -> Poly:
    if isinstance(node, Const):
        return Poly.of(int(node.value))
    if isinstance(node, Call) and node.op in _RING:
        return apply_ring(node.op, [arg.normal_form for arg in node.args]) or Poly.atom(node)
    return Poly.atom(node)


def apply_ring(op: str, operands: list[Poly]) -> Poly | None:
    """add, sub, mul or neg; None if the result is too large to be of use."""
    a, b = operands[0], operands[-1]
    if op == "mul" and (len(a.terms) > _MOST_TERMS or b.constant is None):
        degree = max(map(len, a.terms), default=0) + max(map(len, b.terms), default=0)
        if len(a.terms) * len(b.terms) > _MOST_TERMS or degree > _MOST_DEGREE:
            return None
    result = -a if op == "neg" else a + b if op == "add" else a - b if op == "sub" else a * b
    return result if result.fits else None
