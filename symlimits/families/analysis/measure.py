"""A density's mass and entropy as numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from ...expressions.budget import within_budget
from ...expressions.precision import mp, working_digits
from ...lowering.runtime.quadrature import (
    clenshaw_curtis,
    float_numbers,
    integral_totals,
    series_totals,
)
from .density import Density
from .evaluate import compiled, floats, multiprecision

MOST_TERMS = 4096

Compiler = Callable[[sp.Expr, Sequence[sp.Symbol]], Any]


@dataclass(frozen=True)
class Ray:
    """The points start + direction * distance, with the log density as a function of distance."""

    start: sp.Expr
    direction: int
    length: sp.Expr
    log_p: sp.Expr


@dataclass(frozen=True)
class Measure:
    mass: Any
    entropy: Any
    error: Any


@cache
def distance() -> sp.Symbol:
    return sp.Dummy("d", positive=True)


@cache
def counter() -> sp.Symbol:
    return sp.Dummy("k", nonnegative=True)


@lru_cache(256)
def rays(density: Density) -> tuple[Ray, ...]:
    """Substituting symbolically keeps 1 - x exact near x = 1."""
    low, high = density.support.low, density.support.high
    if low.is_infinite and high.is_infinite:
        starts = [(sp.S.Zero, 1), (sp.S.Zero, -1)]
    else:
        starts = [(end, way) for end, way in ((low, 1), (high, -1)) if not end.is_infinite]
    length = (high - low) / 2
    return tuple(
        Ray(end, way, length, density.log_p.xreplace({density.x: end + way * distance()}))
        for end, way in starts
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


def totals(density: Density, compiler: Compiler) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """The function that adds this density up, and its first arguments."""
    symbols = [distance(), *density.params]
    if density.support.discrete:
        log_p = density.log_p.xreplace({density.x: density.support.low + counter()})
        return series_totals, (compiler(log_p, [counter(), *density.params]), terms(density))
    functions = [
        (compiler(r.log_p, symbols), compiler(r.length, symbols[1:])) for r in rays(density)
    ]
    return integral_totals, (functions,)


def in_floats(expr: sp.Expr, symbols: Sequence[sp.Symbol]) -> Callable[..., Any]:
    return compiled(expr, symbols, floats())


def in_mpmath(expr: sp.Expr, symbols: Sequence[sp.Symbol]) -> Callable[..., Any]:
    """A function of arrays of mpmath numbers, which gives NaN where `expr` is not real."""
    function = compiled(expr, symbols, multiprecision())

    def real(*args: Any) -> Any:
        try:
            value = mp.mpmathify(function(*args))
        except (ArithmeticError, ValueError, TypeError, mpmath.libmp.NoConvergence):
            return mp.nan
        return value.real if value.imag == 0 else mp.nan

    return np.frompyfunc(real, len(symbols), 1) if symbols else real


def measure(density: Density, points: np.ndarray) -> Measure:
    """In floats, for each row of parameter values."""
    return _measure(density, list(points.T), in_floats, float_numbers())


def measure_precisely(density: Density, point: Sequence[Any], digits: int) -> Measure:
    """In mpmath, at one point."""
    # Large parameters and large counts cancel, and cost as many digits as they have.
    constants = [abs(number.p) // number.q for number in density.log_p.atoms(sp.Rational)]
    size = max((abs(mp.mag(value)) for value in (*point, *constants) if value), default=0)
    with working_digits(digits + 8 + size // 3 + 50 * density.support.discrete):
        cos_pi, exp, log, erfc = (
            np.frompyfunc(function, 1, 1)
            for function in (mp.cospi, multiprecision()["exp"], mp.log, _erfc)
        )
        n = 32 * (1 + digits // 25)
        fine, coarse = (clenshaw_curtis(k, cos_pi, mp.mpf(1)) for k in (n, n // 2))
        numbers = SimpleNamespace(
            exp=exp,
            log=log,
            erfc=erfc,
            rules=(*fine, coarse[1]),
            tolerance=10.0**-digits,
            count_reach=100,
        )
        found = _measure(density, [np.array([mp.mpf(v)]) for v in point], in_mpmath, numbers)
        return Measure(float(found.mass[0]), found.entropy[0], found.error[0])


def measure_within_budget(density: Density, point: Sequence[Any], digits: int) -> Measure | None:
    return within_budget(lambda: measure_precisely(density, point, digits), 2_000_000)


def _erfc(x: Any) -> Any:
    return mp.erfc(x) if x > -20 else mp.mpf(2)


def _measure(density: Density, values: list[Any], compiler: Compiler, numbers: Any) -> Measure:
    add_up, parts = totals(density, compiler)
    with np.errstate(all="ignore"):
        mass, entropy, error = add_up(*parts, values, numbers)
        # A normaliser typed as a float leaves the mass a rounding error away from 1.
        divisor = np.where(mass > 0, mass, 1)
        return Measure(mass, entropy / divisor + numbers.log(divisor), error)
