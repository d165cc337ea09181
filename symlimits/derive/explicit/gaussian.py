"""The mean of an expression over Gaussian nodes: in closed form, or at reparametrised draws."""

from collections.abc import Mapping
from functools import partial

import sympy as sp

from ...expressions import (
    Entry,
    Formula,
    Shape,
    Total,
    Variable,
    deltas,
    entry_of,
    fresh,
    put_in,
    shape_of,
)
from ...graph.gaussian_form import GaussianForm
from ..expectations.gaussian_integrals import GaussianIntegral, U
from ..expectations.integral_rule import over_gaussians
from ..expectations.rules import NoClosedMean, covariance, mean_slot

_HIGHEST_DEGREE = 8


class Cholesky(Formula):
    """The lower triangular factor of a matrix. It is read through `Entry`."""

    states, domain = None, "real"

    @property
    def axes(self) -> Shape:
        return shape_of(self.args[0])


def draw(q: GaussianForm, noise: Variable, *at: sp.Expr) -> sp.Expr:
    """Writes an entry of a draw from q, in terms of standard normal noise."""
    if q.is_diagonal:
        return Entry(q.mean, *at) + sp.sqrt(Entry(q.spread, *at)) * Entry(noise, *at)
    column = fresh(noise.axes[0])
    root = Entry(Cholesky(q.spread), *at, column)
    return Entry(q.mean, *at) + Total(root * Entry(noise, column), column)


def in_arguments(expr: sp.Expr, qs: Mapping[Variable, GaussianForm]) -> sp.Expr:
    """E[expr], in each node's mean and spread. Raises `NoClosedMean`."""
    mean = over_gaussians(expr, ([node] for node in qs))
    for node, q in qs.items():
        slot = mean_slot(node)
        spread = partial(_diagonal, q.spread) if q.is_diagonal else q.spread
        mean = put_in(mean, {covariance(slot, slot): spread, slot: q.mean})
    return mean


def _diagonal(variances: sp.Expr, *at: sp.Expr) -> sp.Expr:
    left, right = at[: len(at) // 2], at[len(at) // 2 :]
    return deltas(left, right) * entry_of(variances, left)


def closed_integral(integral: GaussianIntegral) -> sp.Expr:
    """Raises `NoClosedMean` unless the integrand is a polynomial on either side of its kink."""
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
