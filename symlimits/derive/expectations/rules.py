"""Rules that write E_q[f] in the arrays that an engine holds."""

import itertools
from dataclasses import dataclass
from functools import lru_cache

import sympy as sp

from ...errors import SymlimitsError
from ...expressions import (
    Entry,
    Expect,
    RandomSlot,
    Total,
    Variable,
    canonical_order,
    degree,
    derivative,
    fresh_indices,
    map_children,
    variables,
)
from ...lowering.statistics import is_random_matrix


class NoClosedMean(SymlimitsError):
    """A rule cannot write this expectation. The message goes on from the name of what holds it."""


class MayBeUndefined(NoClosedMean):
    """The function may have no value somewhere under q, so draws would not serve either."""


@dataclass(frozen=True)
class ExpectationRule:
    """The arrays are values of the nodes: states, samples or data."""

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        """E_q[expr] for one state and point, in terms of the posterior's arrays."""
        return expr


@lru_cache(maxsize=8192)
def resolved(expr: sp.Expr, rule: ExpectationRule) -> sp.Expr:
    """`expr`, with each ⟨·⟩ a plain weighted mean of the arrays that q is held in."""

    def of_sum(total: sp.Expr) -> sp.Expr:
        """A trace with a random matrix can have a closed mean where its terms have none."""
        indices, body = total.open()
        means = [factor for factor in sp.Mul.make_args(body) if isinstance(factor, Expect)]
        if len(means) != 1 or (body / means[0]).has(Expect):
            return Total(resolved(body, rule), *indices)
        whole = Total(body / means[0] * means[0].body, *indices)
        return Expect(rule.mean_of(whole), means[0].scope)

    def visit(part: sp.Expr) -> sp.Expr:
        if isinstance(part, Expect):
            return Expect(rule.mean_of(part.body), part.scope)
        if not part.has(Expect):
            return part
        if isinstance(part, Total) and any(map(is_random_matrix, variables(part))):
            return of_sum(part)
        return map_children(part, visit)

    return visit(expr)


@lru_cache(maxsize=4096)
def stand_in(role: str, variable: Variable) -> RandomSlot:
    """An array like the variable, such as its value under q. A categorical one stays one-hot."""
    domain = {"own": variable.domain, "seen": "binary"}.get(role, "real")
    name = f"{role} {variable.key}"
    return RandomSlot(name, variable.axes, domain, identity=variable._signature)


def mean_slot(variable: Variable) -> RandomSlot:
    """The slot for a variable's mean under q. It is real, so its square does not simplify."""
    return stand_in("mean", variable)


@lru_cache(maxsize=4096)
def covariance(left: Variable, right: Variable) -> RandomSlot:
    """The slot for Cov_q(left, right). An engine fills it for the pair in canonical order."""
    return RandomSlot(f"cov {left.key} {right.key}", left.axes + right.axes)


def in_canonical_order(*pair: Variable) -> list[Variable]:
    return sorted(pair, key=canonical_order)


@dataclass(frozen=True)
class GaussianRule(ExpectationRule):
    """The arrays of the `uncertain` nodes are means, and `covariance` slots go with them.

    Up to degree 2 this holds for any q with those moments, Gaussian or not.
    """

    uncertain: frozenset[Variable]

    @lru_cache(maxsize=8192)  # noqa: B019 - a rule is a small value
    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        if self.is_affine(expr):
            return expr
        if expr.is_Add:
            return sp.Add(*map(self.mean_of, expr.args))
        certain, factors = sp.sift(sp.Mul.make_args(expr), self._is_certain, binary=True)
        return sp.Mul(*certain) * self._mean_of_product(factors)

    def _is_certain(self, expr: sp.Expr) -> bool:
        return self.uncertain.isdisjoint(variables(expr))

    def _mean_of_product(self, factors: list[sp.Expr]) -> sp.Expr:
        for position, factor in enumerate(factors):
            base, power = factor.as_base_exp()
            if not (power.is_Integer and power > 0):
                continue
            rest = sp.Mul(*factors[:position], base ** (power - 1), *factors[position + 1 :])
            if not self.is_affine(base):
                if isinstance(base, Total):
                    indices, body = base.open()
                    return Total(self.mean_of(body * rest), *indices)
                if base.is_Add:
                    return sp.Add(*(self.mean_of(term * rest) for term in base.args))
            elif all(self.is_affine(f.as_base_exp()[0]) or f.is_Function for f in factors):
                return base * self.mean_of(rest) + self.covariance_of(base, rest)
        return self.mean_of_nonlinear(sp.Mul(*factors))

    def covariance_of(self, affine: sp.Expr, other: sp.Expr) -> sp.Expr:
        """Stein's lemma: Cov(a, f) = Σ ∂a/∂u Cov(u, v) ∂E[f]/∂v.

        The derivative is taken after the mean, which keeps the share of a kink.
        """
        terms, mean = [], self.mean_of(other)
        sides = [in_canonical_order(*variables(e) & self.uncertain) for e in (affine, other)]
        for u, v in itertools.product(*sides):
            i, j = fresh_indices(u.axes), fresh_indices(v.axes)
            in_order = in_canonical_order(u, v) == [u, v]
            entry = Entry(covariance(u, v), *i, *j) if in_order else Entry(covariance(v, u), *j, *i)
            terms.append(Total(derivative(affine, u, i) * derivative(mean, v, j) * entry, *i, *j))
        return sp.Add(*terms)

    def mean_of_nonlinear(self, expr: sp.Expr) -> sp.Expr:
        raise NoClosedMean("is no polynomial in the latents")

    def is_affine(self, expr: sp.Expr) -> bool:
        return degree(expr, self.uncertain) <= 1
