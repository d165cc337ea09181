"""Find the location and the scale of a density, by proof."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import sympy as sp

from ...errors import SymlimitsError
from ...expressions.budget import within_budget
from .checks import trial_points
from .density import Density, Interval
from .logs import split_logs
from .measure import in_floats


@dataclass(frozen=True)
class Standard:
    """x = location + scale u, where u has `density`, which holds the shape parameters only.

    It is the original density with the other parameters at `values`.
    """

    density: Density
    location: sp.Expr
    scale: sp.Expr
    values: dict[sp.Symbol, sp.Expr]


@dataclass(frozen=True)
class _Move:
    """A claim: (x - shift) / stretch is distributed as x is with the parameters at `values`."""

    shift: sp.Expr
    stretch: sp.Expr
    values: dict[sp.Symbol, sp.Expr]


def standardise(density: Density) -> Standard:
    """Remove every parameter that provably only moves or stretches the density."""
    found = Standard(_at(density, {}), sp.S.Zero, sp.S.One, {})
    while not density.support.discrete and (step := within_budget(partial(_step, found))):
        found = step
    return found


def _step(found: Standard) -> Standard | None:
    for move in _moves(found.density):
        if _holds(found.density, move):
            return Standard(
                _at(found.density, move.values),
                found.location + found.scale * move.shift,
                found.scale * move.stretch,
                found.values | move.values,
            )
    return None


def _moves(density: Density) -> Iterator[_Move]:
    zero, one = sp.S.Zero, sp.S.One
    low, high = density.support.low, density.support.high
    if low.is_Symbol and high.is_Symbol:
        start = zero if not low.is_positive else one
        yield _Move(low - start * (high - low), high - low, {low: start, high: start + 1})
    for param in density.params:
        origin = one if param.is_positive else zero
        for sign in (1, -1):
            yield _Move(sign * (param - origin), one, {param: origin})
        # A location may enter as 2 a or as log(a): try whatever is subtracted from x.
        for total in sorted(density.log_p.atoms(sp.Add), key=sp.default_sort_key):
            slope = total.coeff(density.x)
            offset = total - slope * density.x
            if slope.is_Rational and slope and offset.free_symbols == {param}:
                shift = (offset.xreplace({param: origin}) - offset) / slope
                yield _Move(shift, one, {param: origin})
    if not density.support.periodic:
        for power in (one, -one, one / 2, -one / 2):
            for param in density.params:
                if param.is_positive:
                    yield _Move(zero, param**power, {param: one})
                else:
                    yield _Move(zero, sp.exp(power * param), {param: zero})


def _holds(density: Density, move: _Move) -> bool:
    x, support = density.x, density.support
    # The value 1 is outside the domain of a probability, and so is any proof that uses it.
    if any(density.domains[density.params.index(p)] == "unit" for p in move.values):
        return False
    target = _at(density, move.values)
    if target.log_p.has(sp.nan, sp.zoo, sp.I) or not move.shift.is_finite:
        return False
    if support.periodic:
        if not _is_zero(density.log_p.xreplace({x: x + 2 * sp.pi}) - density.log_p):
            return False
    else:
        for end, goal in ((support.low, target.support.low), (support.high, target.support.high)):
            if not end.is_infinite and not _is_zero(end - move.shift - move.stretch * goal):
                return False
    u = sp.Dummy(positive=True) if target.support.low.is_nonnegative else sp.Dummy(real=True)
    moved = density.log_p.xreplace({x: move.shift + move.stretch * u}) + sp.log(move.stretch)
    difference = moved - target.log_p.xreplace({x: u})
    if _is_refuted(difference, u, density):
        return False
    difference = _cancel_inside(difference, move.stretch)
    within = replace(density, x=u, support=target.support)
    return _is_zero(split_logs(difference, within))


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

    return expr.replace(
        lambda part: (
            bool(part.free_symbols)
            and (
                part.is_Relational or part.is_Pow or isinstance(part, sp.Function | sp.Max | sp.Min)
            )
        ),
        tidy,
    )


def _is_zero(expr: sp.Expr) -> bool:
    if expr.has(sp.Piecewise):
        folded = sp.piecewise_fold(expr)
        if isinstance(folded, sp.Piecewise):
            return all(_is_zero(value) for value, _ in folded.args)
        expr = folded
    return bool(expr == 0 or sp.expand(expr) == 0)


def _at(density: Density, values: dict[sp.Symbol, sp.Expr]) -> Density:
    old = density.support
    log_p = density.log_p.xreplace(values)
    support = Interval(
        old.low.xreplace(values), old.high.xreplace(values), old.discrete, old.periodic
    )
    used = log_p.free_symbols | support.low.free_symbols | support.high.free_symbols
    kept = {p: d for p, d in zip(density.params, density.domains, strict=True) if p in used}
    return Density(log_p, density.x, support, tuple(kept), tuple(kept.values()))
