"""Find the location and the scale of a density, by proof."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import sympy as sp

from ...errors import SymlimitsError
from ...expressions.budget import within_budget
from .checks import trial_points
from .density import Density
from .evaluate import in_floats


class Standard(NamedTuple):
    """x = location + scale u, where u has `density`, which holds the shape parameters only.

    It is the original density with the other parameters at `values`.
    """

    density: Density
    location: sp.Expr
    scale: sp.Expr
    values: dict[sp.Symbol, sp.Expr]


class _Claim(NamedTuple):
    """It says that (x - shift) / stretch is distributed as x is with the parameters at `values`."""

    shift: sp.Expr
    stretch: sp.Expr
    values: dict[sp.Symbol, sp.Expr]


def standardise(density: Density) -> Standard:
    """Removes every parameter that provably only moves or stretches the density."""
    found = Standard(_at(density, {}), sp.S.Zero, sp.S.One, {})
    while not density.support.discrete and (
        proved := within_budget(partial(_prove, found.density))
    ):
        shift, stretch, values = proved
        location, scale = found.location + found.scale * shift, found.scale * stretch
        found = Standard(_at(found.density, values), location, scale, found.values | values)
    return found


def _prove(density: Density) -> _Claim | None:
    return next((claim for claim in _claims(density) if _holds(density, claim)), None)


def _claims(density: Density) -> Iterator[_Claim]:
    """Lists the usual ways in which a parameter may be a location or a scale."""
    zero, one = sp.S.Zero, sp.S.One
    low, high = density.support.low, density.support.high
    if low.is_Symbol and high.is_Symbol:
        start = zero if not low.is_positive else one
        yield _Claim(low - start * (high - low), high - low, {low: start, high: start + 1})
    for param in density.params:
        origin = one if param.is_positive else zero
        for sign in (1, -1):
            yield _Claim(sign * (param - origin), one, {param: origin})
        # A location may enter as 2 a or as log(a): try whatever is subtracted from x.
        for total in sorted(density.log_p.atoms(sp.Add), key=sp.default_sort_key):
            slope = total.coeff(density.x)
            offset = total - slope * density.x
            if slope.is_Rational and slope and offset.free_symbols == {param}:
                shift = (offset.xreplace({param: origin}) - offset) / slope
                yield _Claim(shift, one, {param: origin})
    if not density.support.periodic:
        for power in (one, -one, one / 2, -one / 2):
            for param in density.params:
                if param.is_positive:
                    yield _Claim(zero, param**power, {param: one})
                else:
                    yield _Claim(zero, sp.exp(power * param), {param: zero})


def _holds(density: Density, claim: _Claim) -> bool:
    """Whether sympy proves the claim: the ends of the support must match, and the densities."""
    x, support = density.x, density.support
    # The value 1 is outside the domain of a probability, and so is any proof that uses it.
    if any(density.domains[density.params.index(p)] == "unit" for p in claim.values):
        return False
    target = _at(density, claim.values)
    if target.log_p.has(sp.nan, sp.zoo, sp.I) or not claim.shift.is_finite:
        return False
    if support.periodic:
        if not _is_zero(density.log_p.xreplace({x: x + 2 * sp.pi}) - density.log_p):
            return False
    else:
        for end, goal in ((support.low, target.support.low), (support.high, target.support.high)):
            if not end.is_infinite and not _is_zero(end - claim.shift - claim.stretch * goal):
                return False
    u = sp.Dummy(positive=True) if target.support.low.is_nonnegative else sp.Dummy(real=True)
    moved = density.log_p.xreplace({x: claim.shift + claim.stretch * u}) + sp.log(claim.stretch)
    difference = moved - target.log_p.xreplace({x: u})
    if _is_refuted(difference, u, density):
        return False
    difference = _cancel_inside(difference, claim.stretch)
    within = replace(density, x=u, support=target.support)
    return _is_zero(within.split_logs(difference))


def _is_refuted(difference: sp.Expr, u: sp.Symbol, density: Density) -> bool:
    """Numbers dismiss most claims at once, which leaves the budget for proving the others."""
    points = trial_points(density)
    try:
        function = in_floats(difference, [u, *density.params])
    except SymlimitsError:  # sympy brought in a function such as re
        return False
    with np.errstate(all="ignore"):
        values = function(np.array([[0.6], [1.4]]), *points.T)
    return bool(len(points) and np.mean(np.isfinite(values) & (abs(values) > 1e-3)) > 0.25)


def _cancel_inside(expr: sp.Expr, stretch: sp.Expr) -> sp.Expr:
    """Pull common factors out of the arguments of functions and powers, and out of conditions."""

    def tidy(part: sp.Basic) -> sp.Basic:
        if part.is_Relational:
            factors = sp.Mul.make_args(sp.factor(part.lhs - part.rhs))
            return part.func(sp.Mul(*(f for f in factors if not f.is_positive and f != stretch)), 0)
        if part.is_Pow:
            return sp.expand_power_base(sp.factor(part.base) ** part.exp, deep=False)
        if isinstance(part, sp.Piecewise):
            return part
        return part.func(*(sp.factor(arg) for arg in part.args))

    kinds = sp.core.relational.Relational, sp.Pow, sp.Function, sp.Max, sp.Min
    return expr.replace(lambda part: isinstance(part, kinds) and bool(part.free_symbols), tidy)


def _is_zero(expr: sp.Expr) -> bool:
    if isinstance(expr := sp.piecewise_fold(expr), sp.Piecewise):
        return all(_is_zero(value) for value, _ in expr.args)
    return bool(expr == 0 or sp.expand(expr) == 0)


def _at(density: Density, values: dict[sp.Symbol, sp.Expr]) -> Density:
    """The density with some parameters at these values, and without those that it no longer has."""
    old = density.support
    log_p = density.log_p.xreplace(values)
    support = old._replace(low=old.low.xreplace(values), high=old.high.xreplace(values))
    used = log_p.free_symbols | support.low.free_symbols | support.high.free_symbols
    kept = {p: d for p, d in zip(density.params, density.domains, strict=True) if p in used}
    return Density(log_p, density.x, support, tuple(kept), tuple(kept.values()))
