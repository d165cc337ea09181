"""Sample from any density by inverting its distribution function."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ...errors import SymlimitsError
from ...lowering.runtime.quadrature import distinct_rows, float_numbers, integrate_ray
from . import Analysis
from .density import Density
from .evaluate import in_floats
from .measure import DISTANCE, rays

_ROWS, _DRAWS = 512, 16_384
_MOST_COUNTS = 2**24


def draws(analysis: Analysis, rng: np.random.Generator, size: tuple, *values: NDArray) -> NDArray:
    """Takes the quantiles at uniform levels. The parameters' values broadcast against `size`."""
    (density, standard, *_), levels = analysis, np.asarray(rng.random(size))
    levels, *arrays = np.broadcast_arrays(levels, *(np.asarray(x, float) for x in values))
    # One table serves all draws that differ in location and scale only.
    points, rows = distinct_rows([values[density.params.index(p)] for p in standard.density.params])
    invert = _invert_sum if density.support.discrete else _invert_integral
    u, rows = np.empty(levels.shape), np.broadcast_to(rows, levels.shape)
    with np.errstate(all="ignore"):
        for at in range(0, len(points), _ROWS):
            mine = (rows >= at) & (rows < at + _ROWS)
            u[mine] = invert(standard.density, points[at:][:_ROWS], rows[mine] - at, levels[mine])
    location, scale = (in_floats(e, density.params) for e in (standard.location, standard.scale))
    x = location(*arrays) + scale(*arrays) * u
    return (x + np.pi) % (2 * np.pi) - np.pi if density.support.periodic else x


def _invert_integral(density: Density, points: NDArray, rows: NDArray, levels: NDArray) -> NDArray:
    """Finds the quantile at each level, where `rows` says which row of `points` it is for.

    Quadrature cuts each ray into panels of known mass. A level passes them from left to right.
    """
    values, zero, tables = list(points.T), np.zeros(len(points)), list[tuple]()
    for ray in rays(density):
        log_p = in_floats(ray.log_p, [DISTANCE, *density.params])
        origin, length = (in_floats(e, density.params)(*values) for e in (ray.start, ray.length))
        panels, _ = integrate_ray(log_p, length + zero, values, float_numbers())
        order = np.lexsort((ray.direction * panels[1], panels[0]))
        tables.append((ray.direction, log_p, origin + zero, *(column[order] for column in panels)))
    whole = sum((np.bincount(row, mass, len(points)) for *_, row, _, _, mass, _ in tables), zero)
    _require(abs(whole - 1) < 1e-6, density, points)
    x, left = np.zeros(len(levels)), levels * whole[rows]
    for direction, log_p, origin, row, start, stop, mass, _ in tables:
        totals, reached = np.bincount(row, mass, len(points)), np.cumsum(mass)
        here = np.flatnonzero((left >= 0) & (left < totals[rows]))
        for chunk in np.array_split(here, 1 + len(here) // _DRAWS):
            target = (np.cumsum(totals) - totals)[own := rows[chunk]] + left[chunk]
            first, after = (np.searchsorted(row, own, side=end) for end in ("left", "right"))
            at = np.clip(np.searchsorted(reached, target), first, after - 1)
            beyond = np.clip(reached[at] - target, 0, mass[at])
            need = mass[at] - beyond if direction > 0 else beyond
            u = _solve(log_p, points[own], start[at], stop[at], mass[at], need)
            x[chunk] = origin[own] + direction * np.exp(u)
        left = left - totals[rows]
    return x


def _solve(log_p: Callable, points: NDArray, *panels: NDArray) -> NDArray:
    """Finds the log distance in each panel with the mass `need` below it, by bracketed Newton."""
    start, stop, mass, need = panels
    nodes, weights = np.polynomial.legendre.leggauss(8)
    nodes = np.append((nodes + 1) / 2, 1)
    low, high = start.copy(), stop.copy()
    u = start + (stop - start) * np.nan_to_num(need / mass)
    live = np.arange(len(u))
    for _ in range(50):
        width = u[live] - start[live]
        at = start[live, None] + width[:, None] * nodes
        p = np.nan_to_num(np.exp(at + log_p(np.exp(at), *points[live].T[..., None])), posinf=0)
        excess = p[:, :-1] @ weights * width / 2 - need[live]
        far = abs(excess) > 1e-10 * mass[live]
        live, excess, slope = live[far], excess[far], p[far, -1]
        if not len(live):
            break
        high[live[excess > 0]], low[live[excess < 0]] = u[live[excess > 0]], u[live[excess < 0]]
        newton = u[live] - excess / slope
        inside = (newton > low[live]) & (newton < high[live])
        u[live] = np.where(inside, newton, (low[live] + high[live]) / 2)
    return u


def _invert_sum(density: Density, points: NDArray, rows: NDArray, levels: NDArray) -> NDArray:
    """Does the same for counts, by adding up ever longer blocks of their probabilities."""
    log_p = in_floats(density.log_p, [density.x, *density.params])
    low, high = int(density.support.low), float(density.support.high)
    x, left, live = np.zeros(len(levels)), levels.copy(), np.arange(len(levels))
    first, block = low, 64
    while len(live) and first <= high and first - low < _MOST_COUNTS:
        active, local = np.unique(rows[live], return_inverse=True)
        k = np.arange(first, min(first + block, high + 1), dtype=float)
        logs = log_p(k, *(v[active, None] for v in points.T)) + np.zeros((len(active), len(k)))
        reached = np.cumsum(np.exp(logs), axis=1)
        _require(reached[:, -1] < 1 + 1e-6, density, points[active])
        # Rows are set 2 apart, so that one search serves them all.
        flat = (reached + 2 * np.arange(len(active))[:, None]).ravel()
        position = np.searchsorted(flat, left[live] + 2 * local, side="right") - local * len(k)
        x[live] = first + np.minimum(position, len(k) - 1)
        left[live] -= reached[local, -1]
        live = live[position >= len(k)]
        first, block = first + len(k), min(2 * block, 2**21 // len(active))
    _require(left[live] < (1e-6 if first > high else 0), density, points[rows[live]])
    return x


def _require(fine: NDArray, density: Density, points: NDArray) -> None:
    if not np.all(fine):
        at = density.place(points[np.argmin(fine)], {})
        raise SymlimitsError(
            f"Cannot sample from this density{at}: its mass is not 1 there, or is "
            "out of reach. Give `family` a sampler of your own, as `sample=`."
        )
