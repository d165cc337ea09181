"""A change of scale that moves the entropy limit but not the likelihood.

Multiply each latent and each learned parameter by its own power of c. The observed nodes keep their
distribution if every factor's arguments then scale as its node does. Those conditions are linear
in the powers.
"""

from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

import sympy as sp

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
    unknowns = {variable.name: sp.Dummy() for variable in movable}
    conditions = _conditions(graph.factors, unknowns)
    (solution,) = sp.linsolve(conditions, *unknowns.values()) if conditions else [unknowns.values()]
    solved = dict(zip(movable, solution, strict=True))
    for free in (unknowns[v.name] for v in movable if solved[v] == unknowns[v.name]):
        found = {v: power.coeff(free) for v, power in solved.items() if power.has(free)}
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


def _conditions(factors: Iterable[Factor], unknowns: dict[str, sp.Symbol]) -> list[sp.Expr]:
    """What must be zero for each argument to grow by the power of c that its node asks for."""
    zeros: list[sp.Expr] = []

    @cache
    def degree(expr: sp.Basic) -> sp.Expr:
        if isinstance(expr, Variable):
            return unknowns.get(expr.name, sp.S.Zero)  # a previous step has its chain's name
        if isinstance(expr, Entry | Tensor | Total | Maximum | sp.Abs):
            return degree(expr.args[0])
        if isinstance(expr, Inverse):
            return -degree(expr.body)
        if expr.is_Pow and expr.exp.is_Rational:
            return expr.exp * degree(expr.base)
        parts = [degree(arg) for arg in expr.args if arg != 0]
        if expr.is_Mul:
            return sp.Add(*parts)
        common = parts[0] if expr.is_Add or isinstance(expr, sp.Max | sp.Min) else sp.S.Zero
        zeros.extend(part - common for part in parts)
        return common

    for factor in factors:
        family, own = factor.family, degree(factor.node)
        wanted = {family.location: own}
        if family.spread is None:
            zeros.append(own)
        else:
            wanted[family.spread[0]] = family.spread[1] * own
        for name, argument in factor.arguments.items():
            if (argument.body if isinstance(argument, Tensor) else argument) != 0:
                zeros.append(degree(argument) - wanted.get(name, 0))
    return [zero for zero in dict.fromkeys(zeros) if zero != 0]
