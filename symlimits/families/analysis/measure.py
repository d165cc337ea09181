"""A density's mass and entropy as numbers."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ...expressions.budget import within_budget
from ...expressions.precision import mp, working_digits
from ...lowering.runtime import quadrature
from .density import Density
from .evaluate import bounded_exp, in_floats, in_mpmath

MOST_TERMS = 4096
DISTANCE, _COUNTER = sp.Dummy("d", positive=True), sp.Dummy("k", nonnegative=True)

Compiler = Callable[[sp.Expr, Sequence[sp.Symbol]], object]


class Ray(NamedTuple):
    """The points start + direction * DISTANCE, with the log density as a function of DISTANCE."""

    start: sp.Expr
    direction: int
    length: sp.Expr
    log_p: sp.Expr


class Measure(NamedTuple):
    """Each field has an entry for each row of parameter values, or is one number in mpmath."""

    mass: Any
    entropy: Any
    error: Any


@lru_cache(256)
def rays(density: Density) -> tuple[Ray, ...]:
    """Cuts the support into rays from its ends, or from 0, and lists them from left to right.

    Substituting symbolically keeps 1 - x exact near x = 1.
    """
    low, high = density.support.low, density.support.high
    starts = [(end, way) for end, way in ((low, 1), (high, -1)) if not end.is_infinite]
    return tuple(
        Ray(end, way, (high - low) / 2, density.log_p.xreplace({density.x: end + way * DISTANCE}))
        for end, way in starts or [(sp.S.Zero, -1), (sp.S.Zero, 1)]
    )


def terms(density: Density) -> int | None:
    """How many terms of a series to add one by one, or None if its tail can be integrated."""
    low, high, x = density.support.low, density.support.high, density.x
    if high.is_finite:
        return int(high - low) + 1
    kinks = any(part.has(x) for part in density.log_p.atoms(sp.Abs, sp.Max, sp.Min, sp.sign))
    for test in density.log_p.atoms(sp.core.relational.Relational):
        early = test.lhs == x and test.rhs.is_number and test.rhs < low + 10
        kinks = kinks or (test.has(x) and not early)
    return MOST_TERMS if kinks else None


def totals(density: Density, compiler: Compiler) -> tuple[Callable, tuple]:
    """The function that adds this density up, and its first arguments."""
    params = density.params
    if density.support.discrete:
        log_p = density.log_p.xreplace({density.x: density.support.low + _COUNTER})
        return quadrature.series_totals, (compiler(log_p, [_COUNTER, *params]), terms(density))
    own = [
        (compiler(r.log_p, [DISTANCE, *params]), compiler(r.length, params)) for r in rays(density)
    ]
    return quadrature.integral_totals, (own,)


def measure(density: Density, points: np.ndarray) -> Measure:
    """Integrates in floats, for each row of `points`: (rows, parameters)."""
    return _measure(density, list(points.T), in_floats, quadrature.float_numbers())


def measure_precisely(density: Density, point: Sequence, digits: int) -> Measure:
    """Integrates in mpmath, at one value of the parameters."""
    # Large parameters and large counts cancel, and cost as many digits as they have.
    constants = [abs(number.p) // number.q for number in density.log_p.atoms(sp.Rational)]
    size = max((abs(mp.mag(value)) for value in (*point, *constants) if value), default=0)
    with working_digits(digits + 8 + size // 3 + 50 * density.support.discrete):
        functions = mp.cospi, bounded_exp, mp.log, lambda x: mp.erfc(x) if x > -20 else mp.mpf(2)
        cos_pi, exp, log, erfc = (np.frompyfunc(function, 1, 1) for function in functions)
        n = 32 * (1 + digits // 25)
        fine, coarse = (quadrature.clenshaw_curtis(k, cos_pi, mp.mpf(1)) for k in (n, n // 2))
        numbers = SimpleNamespace(exp=exp, log=log, erfc=erfc, rules=(*fine, coarse[1]))
        numbers.tolerance, numbers.count_reach = 10.0**-digits, 100
        found = _measure(density, [np.array([mp.mpf(v)]) for v in point], in_mpmath, numbers)
        return Measure(float(found.mass[0]), found.entropy[0], found.error[0])


def measure_within_budget(density: Density, point: Sequence, digits: int) -> Measure | None:
    """Is `measure_precisely`, but gives None if that takes too long."""
    return within_budget(lambda: measure_precisely(density, point, digits), 2_000_000)


def _measure(
    density: Density, values: list, compiler: Compiler, numbers: SimpleNamespace
) -> Measure:
    add_up, parts = totals(density, compiler)
    with np.errstate(all="ignore"):
        mass, entropy, error = add_up(*parts, values, numbers)
        # A normaliser typed as a float leaves the mass a rounding error away from 1.
        divisor = np.where(mass > 0, mass, 1)
        return Measure(mass, entropy / divisor + numbers.log(divisor), error)
