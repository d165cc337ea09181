"""The mean of an expression over Gaussian nodes: in closed form, or at reparametrised draws."""

from collections.abc import Mapping
from typing import NamedTuple

import sympy as sp

from ...expressions import (
    Entry,
    Formula,
    Shape,
    Total,
    Variable,
    deltas,
    fresh,
    put_in,
    replace_parts,
    shape_of,
)
from ..expectations.gaussian_integrals import GaussianIntegral, U
from ..expectations.integral_rule import over_gaussians
from ..expectations.rules import NoClosedMean, covariance, mean_slot

_HIGHEST_DEGREE = 8


class GaussianArguments(NamedTuple):
    """`spread` is a covariance matrix, or the variance of each entry. `noise` is N(0, 1)."""

    mean: Variable
    spread: Variable
    noise: Variable

    @property
    def is_diagonal(self) -> bool:
        return self.spread.axes == self.mean.axes

    def covariance(self, *at: sp.Expr) -> sp.Expr:
        left, right = at[: len(at) // 2], at[len(at) // 2 :]
        if self.is_diagonal:
            return deltas(left, right) * Entry(self.spread, *left)
        return Entry(self.spread, *at)

    def draw(self, *at: sp.Expr) -> sp.Expr:
        if self.is_diagonal:
            shift = sp.sqrt(Entry(self.spread, *at)) * Entry(self.noise, *at)
        else:
            column = fresh(self.mean.axes[0])
            root = Entry(Cholesky(self.spread), *at, column)
            shift = Total(root * Entry(self.noise, column), column)
        return Entry(self.mean, *at) + shift


class Cholesky(Formula):
    """The lower triangular factor of a matrix. It is read through `Entry`."""

    states, domain = None, "real"

    @property
    def axes(self) -> Shape:
        return shape_of(self.args[0])


def at_draws(expr: sp.Expr, qs: Mapping[Variable, GaussianArguments]) -> sp.Expr:
    return put_in(expr, {node: q.draw for node, q in qs.items()})


def in_arguments(expr: sp.Expr, qs: Mapping[Variable, GaussianArguments]) -> sp.Expr:
    """The mean of `expr` in each q's own mean and spread. Raises `NoClosedMean`."""
    mean = over_gaussians(expr, ([node] for node in qs))
    for node, q in qs.items():
        slot = mean_slot(node)
        mean = put_in(mean, {covariance(slot, slot): q.covariance, slot: q.mean})
    return replace_parts(mean, GaussianIntegral, _closed)


def _closed(integral: GaussianIntegral) -> sp.Expr:
    profile, order, *arguments = integral.args
    m, v = sp.Dummy("m", real=True), sp.Dummy("v", positive=True)
    value = sp.expand(sp.diff(_piecewise_polynomial(profile.expr, m, v), m, order), power_exp=False)
    return value.xreplace(dict(zip((m, v, *profile.symbols[1:]), arguments, strict=True)))


def _piecewise_polynomial(g: sp.Expr, m: sp.Expr, v: sp.Expr) -> sp.Expr:
    """E g(u) for u ~ N(m, v), if g is a polynomial on either side of 0."""
    t, total = sp.Dummy("t", positive=True), sp.S.Zero
    for sign in (1, -1):
        side = g.xreplace({U: sign * t})
        if not side.is_polynomial(t) or sp.degree(side, t) > _HIGHEST_DEGREE:
            shown = g.xreplace({U: sp.Symbol("u")})
            raise NoClosedMean(f"needs the mean of {shown} for a normal u")
        # E[tᵏ; t > 0] for t = ±u, by partial integration.
        mass = (1 + sign * sp.erf(m / sp.sqrt(2 * v))) / 2
        moments = [mass, sign * m * mass + sp.sqrt(v / (2 * sp.pi)) * sp.exp(-(m**2) / (2 * v))]
        coefficients = sp.Poly(side, t).all_coeffs()[::-1]
        for k in range(2, len(coefficients)):
            moments.append(sign * m * moments[-1] + (k - 1) * v * moments[-2])
        total += sp.Add(*(c * moment for c, moment in zip(coefficients, moments, strict=False)))
    return total
