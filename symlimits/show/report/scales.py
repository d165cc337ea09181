"""A change of scale that moves the entropy limit but not the likelihood.

Multiply each latent and each learned parameter by its own power of c. The observed nodes keep their
distribution if every factor's arguments then scale as its node does. Those conditions are linear
in the powers.
"""

from collections.abc import Collection
from typing import NamedTuple

import sympy as sp
from sympy.polys.matrices import DomainMatrix

from ...expressions import Entry, Inverse, Maximum, Param, Tensor, Total, Variable
from ...graph import Factor, Graph

_SCALABLE = ("real", "positive", "nonnegative", "spd")


class FreeScale(NamedTuple):
    """Each variable takes a power of c. The entropies then grow by `entries` times log c."""

    powers: dict[Variable, sp.Rational]
    entries: sp.Expr


def free_scale(graph: Graph, learned: Collection[Param]) -> FreeScale | None:
    """One such change, if there is any."""
    movable = [v for v in (*learned, *graph.latents[::-1]) if v.domain in _SCALABLE]
    movable = [variable for variable in movable if not graph.priors_on(variable)]
    if not any(variable.random for variable in movable):
        return None
    degrees = _Degrees({variable.name: sp.Dummy() for variable in movable})
    for factor in graph.factors:
        degrees.keep(factor)
    column = {unknown: n for n, unknown in enumerate(degrees.unknowns.values())}
    rows = {
        n: {column[unknown]: sp.QQ(c.p, c.q) for unknown, c in zero.as_coefficients_dict().items()}
        for n, zero in enumerate(zero for zero in degrees.zeros if zero != 0)
    }
    system = DomainMatrix(rows, (len(rows) + 1, len(column)), sp.QQ)
    for solution in system.nullspace().to_Matrix().tolist():
        found = {v: power for v, power in zip(movable, solution, strict=True) if power != 0}
        latents = [node for node in graph.latents if node in found]
        unit = found[latents[0]] if latents else 1
        powers = {v: found[v] / unit for v in (*latents, *found)}
        sizes = (
            powers[node] * sp.Mul(*node.shape) * factor.count
            for node in latents
            for factor in graph.factors_of(node)
        )
        if (entries := sp.expand(sp.Add(*sizes))) != 0:
            return FreeScale(powers, sp.factor_terms(entries))
    return None


class _Degrees:
    """The power of c by which an expression grows, and what must be zero for it to have one."""

    def __init__(self, unknowns: dict[str, sp.Symbol]) -> None:
        self.unknowns = unknowns
        self.zeros: dict[sp.Expr, None] = {}
        self._known: dict[sp.Basic, sp.Expr] = {}

    def keep(self, factor: Factor) -> None:
        family, own = factor.family, self.of(factor.node)
        wanted = {family.location: own}
        if family.spread is None:
            self.zeros[own] = None
        else:
            wanted[family.spread[0]] = family.spread[1] * own
        for name, argument in factor.arguments.items():
            if (argument.body if isinstance(argument, Tensor) else argument) != 0:
                self.zeros[self.of(argument) - wanted.get(name, 0)] = None

    def of(self, expr: sp.Basic) -> sp.Expr:
        if expr not in self._known:
            self._known[expr] = self._degree(expr)
        return self._known[expr]

    def _degree(self, expr: sp.Basic) -> sp.Expr:
        if isinstance(expr, Variable):
            return self.unknowns.get(expr.name, sp.S.Zero)  # a previous step has its chain's name
        if isinstance(expr, Entry | Tensor | Total | Maximum | sp.Abs):
            return self.of(expr.args[0])
        if isinstance(expr, Inverse):
            return -self.of(expr.body)
        if expr.is_Pow and expr.exp.is_Rational:
            return expr.exp * self.of(expr.base)
        parts = [self.of(arg) for arg in expr.args if arg != 0]
        if expr.is_Mul:
            return sp.Add(*parts)
        common = parts[0] if expr.is_Add or isinstance(expr, sp.Max | sp.Min) else sp.S.Zero
        self.zeros.update(dict.fromkeys(part - common for part in parts))
        return common
