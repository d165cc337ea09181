"""E g(u) for u ~ N(mean, var), and its derivatives by the mean."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

Integrand = Callable[..., Any]  # g(u, *extras), elementwise
Rule = Callable[[int, np.ndarray, np.ndarray, float], tuple[np.ndarray, np.ndarray, np.ndarray]]

_BLOCK = 2**14  # entries times nodes, so that the work stays in the cache
_LOG_STEP, _LAST_LOG, _LINEAR_BELOW = 0.5, 3.5, 1e-7
_REACHES = 8.5, 37.0  # in standard deviations; the second is for a g that grows exponentially
_AGREEMENT = 1e-8  # between successive rules. The finer one's error is about its square

(_FEW, _OF_FEW), (_MORE, _OF_MORE) = map(np.polynomial.hermite_e.hermegauss, (9, 12))
_HERMITE_NODES = np.append(_FEW, _MORE)
_HERMITE_WEIGHTS = np.block([[_OF_FEW, 0 * _OF_MORE], [0 * _OF_FEW, _OF_MORE]]) / math.tau**0.5


def smooth_abs(top: int, mean: Any, var: Any) -> list[np.ndarray]:
    """For g = |u|: the derivatives of order 0 to `top`, which is at least 2."""
    from scipy.special import erf

    spread = np.sqrt(np.maximum(var, 1e-300))
    x = mean / spread
    slope = erf(x * math.sqrt(0.5))
    bell = np.exp(np.maximum(-0.5 * x * x, -600)) * math.sqrt(2 / math.pi)
    orders = [spread * bell + mean * slope, slope, bell / spread]
    for k in range(top - 2):
        orders.append(-(x * orders[-1] + k * orders[-2] / spread) / spread)
    return orders


def smooth_log1p_square(top: int, mean: Any, var: Any) -> list[np.ndarray]:
    """For g = log(1 + u²) = ∫ e⁻ᵗ (1 - exp(-t u²)) d log t, by the trapezoid rule in log t.

    The integrand's mean is closed, and as smooth for a wide q as for a narrow one.
    """
    mean, var = np.broadcast_arrays(mean, var)
    m, v = mean.reshape(-1, 1), np.maximum(var, 0).reshape(-1, 1)
    square = m * m + v
    largest = np.max(square, where=square < 1e200, initial=0)
    t = np.exp(np.arange(_LAST_LOG, math.log(_LINEAR_BELOW / (1 + largest)), -_LOG_STEP))
    weights = _LOG_STEP * np.exp(-t)
    orders = np.empty((top + 1, len(m)))
    for rows in _blocks(len(m), len(t)):
        widening = v[rows] * (2 * t)
        rate = (-2 * t) / (1 + widening)
        exponent = np.maximum(0.5 * (rate * m[rows] ** 2 - np.log1p(widening)), -300)
        orders[0, rows] = np.expm1(exponent) @ weights
        before, term = 0.0, np.exp(exponent)
        for k in range(top):
            before, term = term, rate * (m[rows] * term + k * before)
            orders[k + 1, rows] = term @ weights
    # Below the last node the integrand is t (m² + v), so the rest is a geometric series.
    rest = _LOG_STEP * t[-1] / math.expm1(_LOG_STEP)
    orders[:3] -= rest * np.array([square[:, 0], 2 * m[:, 0], np.full(len(m), 2.0)])
    return list(-orders.reshape(top + 1, *mean.shape))


def smooth_by_quadrature(
    order: int, derivative: Integrand, kinked: Integrand | None, mean: Any, var: Any, *extras: Any
) -> np.ndarray:
    """For any g, given its `derivative` of this order. `kinked` is g itself, if it breaks at 0.

    Each entry is refined until two rules agree. One for which none do is NaN.
    """
    arrays = np.broadcast_arrays(mean, np.sqrt(np.maximum(var, 1e-300)), *extras)
    m, s, *others = (array.ravel() for array in arrays)
    result = np.full(len(m), np.nan)
    # Most q are narrow, and then two short Gauss-Hermite rules agree.
    narrow = np.flatnonzero((s < 1) & ((np.abs(m) > _REACHES[0] * s) | (kinked is None)))
    for rows in (narrow[block] for block in _blocks(len(narrow), len(_HERMITE_NODES))):
        u = m[rows] + s[rows] * _HERMITE_NODES[:, None]
        terms = np.broadcast_to(derivative(u, *(array[rows] for array in others)), u.shape)
        rough, fine = _HERMITE_WEIGHTS @ terms
        agree = np.abs(fine - rough) <= _AGREEMENT * (_HERMITE_WEIGHTS[1] @ np.abs(terms))
        result[rows] = np.where(agree & terms.any(0), fine, np.nan)
    for reach in _REACHES if np.isnan(result).any() else ():
        broken = (np.abs(m) < reach * s) & (kinked is not None)
        # Even nodes could step over what happens near 0, unless they are less than 1 apart.
        attempts: list[tuple[Any, Rule, int, Any, int]] = [
            (~broken & ((s < 3) | (np.abs(m) > reach * s)), _even, 4, derivative, 0),
            (~broken, _split, 7, derivative, 0),
            (broken, _split, 7, kinked, order),
        ]
        for suited, rule, levels, g, degree in attempts:
            left = np.flatnonzero(suited & np.isnan(result) & np.isfinite(m + s))
            for rows in (left[block] for block in _blocks(len(left), 32)):
                summands = partial(_terms, rule, reach, g, degree)
                result[rows] = _refined(summands, levels, [a[rows, None] for a in (m, s, *others)])
    return result.reshape(arrays[0].shape)


def _blocks(count: int, width: int) -> list[slice]:
    size = max(1, _BLOCK // width)
    return [slice(start, start + size) for start in range(0, count, size)]


def _terms(rule: Rule, reach: float, g: Integrand, degree: int, level: int, *own: Any) -> Any:
    """The summands. Hermite weights differentiate the density in the place of g."""
    m, s, *extras = own
    u, x, widths = rule(level, m, s, reach)
    weights = widths * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    if degree:
        weights = weights * np.polynomial.hermite_e.hermeval(x, [0] * degree + [1]) / s**degree
    return np.broadcast_to(weights * g(u, *extras), u.shape), np.abs(x) > reach - 1


def _refined(terms: Callable[..., Any], levels: int, own: Sequence[np.ndarray]) -> np.ndarray:
    """Halve the step of a trapezoid rule, which keeps its nodes."""
    result, rows = np.full(len(own[0]), np.nan), np.arange(len(own[0]))
    total = size = np.zeros(len(rows))
    for level in range(levels):
        new, outer = terms(level, *(array[rows] for array in own))
        before, total, new = total, total / 2 + new.sum(1), np.abs(new)
        size = size / 2 + new.sum(1)
        if level:
            allowed = _AGREEMENT * size + 1e-30
            done = np.abs(total - before) <= allowed
            whole = done & (np.sum(new * outer, 1) <= 1e-2 * allowed + 1e-15)
            result[rows[whole]] = total[whole]
            going = ~done & np.isfinite(total)
            rows, total, size = rows[going], total[going], size[going]
            if not len(rows):
                break
    return result


@lru_cache(maxsize=64)
def _new_nodes(level: int, step: float, end: float) -> tuple[np.ndarray, float]:
    """The multiples of step / 2^level up to ±end that no earlier level has, and that step."""
    step /= 2**level
    multiples = np.arange(-int(end / step), int(end / step) + 1)
    return step * (multiples[multiples % 2 == 1] if level else multiples), step


def _even(level: int, m: np.ndarray, s: np.ndarray, reach: float) -> tuple[Any, Any, Any]:
    """Nodes u, the same in standard units, and their widths in those."""
    x, step = _new_nodes(level, 0.8, reach)
    return m + s * x, x, step


def _split(level: int, m: np.ndarray, s: np.ndarray, reach: float) -> tuple[Any, Any, Any]:
    """A tanh-sinh rule on either side of 0, whose nodes crowd there at every scale."""
    t, step = _new_nodes(level, 0.1, 3.3)
    part = 1 / (1 + np.exp(-math.pi * np.sinh(t)))
    widths = step * math.pi * np.cosh(t) * part * part[::-1]
    cut = np.clip(-m / s, -reach, reach)
    sides = -reach - cut, reach - cut
    offsets = np.hstack([side * part for side in sides])
    start = np.where(np.abs(cut) < reach, 0.0, m + s * cut)
    return start + s * offsets, cut + offsets, np.hstack([np.abs(side) * widths for side in sides])
