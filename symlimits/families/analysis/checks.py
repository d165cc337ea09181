"""Check a density's mass, and any formula for its entropy, by quadrature."""

from collections.abc import Mapping

import numpy as np
import sympy as sp

from ...errors import SymlimitsError
from ...expressions.precision import mp, working_digits
from .density import Density
from .evaluate import in_floats, in_mpmath
from .measure import Measure, measure, measure_within_budget, rays

_TOLERANCE = 1e-8
_VALUES = {
    "real": (0.7, -1.3, 2.1, -0.4, 0.15, 3.7, -2.9, 1.6, -5.5, 6.5, -0.8, 0.35),
    "positive": (1.7, 0.6, 3.2, 0.85, 2.4, 7.5, 1.15, 0.3, 4.6, 13.0, 0.45, 31.0),
    "unit": (0.3, 0.65, 0.15, 0.85, 0.45, 0.05, 0.55, 0.95, 0.25, 0.75, 0.4, 0.6),
}
_ROUNDS = 3


Entropies = list[tuple[np.ndarray, float]]  # by quadrature, each after its parameter values


def trial_points(density: Density) -> np.ndarray:
    """Gives fixed parameter values at which the support is not empty: (rows, parameters)."""
    rng = np.random.default_rng(0)
    columns = [
        np.concatenate([rng.permutation(_VALUES[domain]) for _ in range(_ROUNDS)])
        for domain in density.domains
    ]
    if columns:
        columns[0][:12] = _VALUES[density.domains[0]]
    points = np.array(list(dict.fromkeys(zip(*columns, strict=True))) or [()])
    low, high, discrete, _ = density.support
    with np.errstate(all="ignore"):
        width = in_floats(high - low, density.params)(*points.T)
    return points[np.broadcast_to(width >= 0 if discrete else width > 0, len(points))]


def check_mass(density: Density, others: Mapping[sp.Symbol, sp.Expr]) -> Entropies:
    """Refuse a density whose mass is not 1. `others` are the values of parameters it has shed."""
    points = trial_points(density)
    if not len(points):
        raise SymlimitsError("The support is empty: its lower end is never below its upper end.")
    _check_real(density, points, others)
    found = measure(density, points)
    sure = _is_sure(found)
    entropies = np.array(found.entropy)
    # A slow tail at a few points is no fault, if the mass there is 1 within its error.
    excused = (abs(found.mass - 1) < np.minimum(found.error, 0.01)) & (sure.mean() >= 0.5)
    # Floats may be what failed, so only mpmath refuses. It is slow: the clearest failures go first.
    doubtful = np.flatnonzero(~sure & ~excused)
    for row in sorted(doubtful, key=lambda row: not found.error[row] < _TOLERANCE)[:2]:
        again = measure_within_budget(density, points[row], 11)
        again = again or Measure(*(column[row] for column in found))
        at = density.place(points[row], others)
        if not again.error < _TOLERANCE * max(1, again.mass):
            raise SymlimitsError(
                f"The density's mass could not be computed{at}: it is infinite, or the tails are "
                "too heavy, or the density is too rough. Check `support` and `domains`."
            )
        if not abs(again.mass - 1) < _TOLERANCE:
            raise SymlimitsError(
                f"The density's mass is {float(again.mass):.9g}, not 1{at and ','}{at}. "
                "Check its normalising constant, `support` and `domains`."
            )
        sure[row], entropies[row] = True, float(again.entropy)
    return list(zip(points[sure], entropies[sure], strict=True))


def _is_sure(found: Measure) -> np.ndarray:
    return (abs(found.mass - 1) < _TOLERANCE) & (found.error < _TOLERANCE)


def check_entropy(given: sp.Expr, density: Density, standard: Density, scale: sp.Expr) -> None:
    """Refuses a wrong entropy. Every parameter varies, so that a wrong scale or location shows."""
    points, shapes = trial_points(density), list(map(density.params.index, standard.params))
    found = measure(standard, points[:, shapes])
    entropies = found.entropy + np.log(in_floats(scale, density.params)(*points.T))
    entropies = np.broadcast_to(np.where(_is_sure(found), entropies, np.nan), len(points))
    if not (sure := ~np.isnan(entropies)).any():
        raise SymlimitsError("The given entropy could not be checked: quadrature did not converge.")
    if fault := disagreement(given, density, list(zip(points[sure], entropies[sure], strict=True))):
        raise SymlimitsError(f"The given entropy is wrong: {fault}.")


def _check_real(density: Density, points: np.ndarray, others: Mapping[sp.Symbol, sp.Expr]) -> None:
    """Quadrature skips values that are not numbers, so a negative density must be caught here."""
    log_p = in_floats(density.log_p, [density.x, *density.params])
    precise = in_mpmath(density.log_p, [density.x, *density.params])
    for point in points[:12]:
        places = []
        for ray in rays(density):
            start, length = (in_floats(e, density.params)(*point) for e in (ray.start, ray.length))
            steps = np.arange(12.0) if density.support.discrete else np.geomspace(0.011, 97, 24)
            steps = np.append(steps, [] if density.support.discrete else length * 0.9)
            places += list(start + ray.direction * steps[np.isfinite(steps) & (steps <= length)])
        with working_digits(15), np.errstate(all="ignore"):
            broken = np.broadcast_to(np.isnan(log_p(np.array(places), *point)), len(places))
            for x in np.array(places)[broken][:3]:
                if mp.isnan(precise(*map(mp.mpf, (x, *point)))):
                    at = density.place(point, {density.x: sp.Float(x), **others})
                    raise SymlimitsError(
                        f"The log density is not a real number{at}. Check `support` and `domains`."
                    )


def disagreement(entropy: sp.Expr, density: Density, entropies: Entropies) -> str | None:
    """Where a formula differs from the entropy by quadrature, in words; None if nowhere."""
    formula = in_mpmath(entropy, density.params)
    for point, expected in entropies:
        with working_digits(30), np.errstate(all="ignore"):
            value = formula(*map(mp.mpf, point))
            error = float(abs(value - expected))
        if not error < 10 * _TOLERANCE * max(1, abs(expected)):
            at = density.place(point, {})
            return f"it is {mp.nstr(value, 9)}{at}, where quadrature gives {expected:.9g}"
    return None
