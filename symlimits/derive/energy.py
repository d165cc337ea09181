"""The inner energy Q, and the entropies averaged under q."""

from collections.abc import Iterable
from functools import lru_cache

import sympy as sp

from ..expressions import Expect, Total, is_random, map_children, separate
from ..families.finite import LOG_ZERO
from ..graph import Case, Factor


def averaged(factor: Factor, case: Case, integrand: sp.Expr) -> sp.Expr:
    """The mean of one case of a factor, over the data and q, for one occurrence.

    No posterior has mass on an impossible outcome, so such a term is 0 log 0 = 0.
    """
    terms = (t for t in sp.Add.make_args(integrand) if abs(t.as_coeff_Mul()[0]) < -LOG_ZERO)
    return sp.Add(*(Total(Expect(case.weight * t, factor.scope), *case.indices) for t in terms))


def counted(factor: Factor, once: sp.Expr) -> sp.Expr:
    """A quantity of one occurrence, times the number of occurrences in a data point."""
    return sp.Add(*(sp.Mul(factor.count, term) for term in sp.Add.make_args(once)))


@lru_cache(maxsize=8192)
def energy_once(factor: Factor) -> sp.Expr:
    """⟨log p(node | parents)⟩, for one occurrence."""
    density = factor.family.log_density
    return sp.Add(*(averaged(factor, c, density(c.x, *c.arguments)) for c in factor.cases))


def energy(factor: Factor) -> sp.Expr:
    return counted(factor, energy_once(factor))


def inner_energy(factors: Iterable[Factor]) -> sp.Expr:
    """Q = ⟨log p(y, z | θ)⟩, or the part of it that these factors give."""
    return sp.Add(*map(energy, factors))


@lru_cache(maxsize=8192)
def expected_entropy(factor: Factor) -> sp.Expr:
    """⟨H(node | parents)⟩."""
    if not is_random(factor.entropy):
        return counted(factor, factor.entropy)
    entropy = factor.family.entropy
    cases = (averaged(factor, case, entropy(*case.arguments)) for case in factor.cases)
    return counted(factor, sp.Add(*cases))


def normal_form(expr: sp.Expr) -> sp.Expr:
    """Σ coefficient(θ) · ⟨statistic⟩: every parameter that can leave an expectation does."""
    if isinstance(expr, Expect):
        terms = separate(expr.body, is_random)
        return sp.Add(*(Total(t.outer * Expect(t.inner, expr.scope), *t.indices) for t in terms))
    return map_children(expr, normal_form) if expr.has(Expect) else expr
