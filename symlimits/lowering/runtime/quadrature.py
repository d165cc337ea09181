"""Adaptive quadrature of a batch of densities at once, in floats or in mpmath numbers.

A density is cut into rays that start at the ends of its support, or at 0. Each is integrated over
the log of the distance from its start, where power laws at either end decay exponentially.
These functions need only numpy and scipy, since their text is copied into exported modules.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np


def clenshaw_curtis(n: int, cos_pi: Any, one: Any) -> tuple[Any, Any]:
    """Nodes and weights on [0, 1]. The ends are nodes, so no kink can hide beside one."""
    k = np.arange(n + 1)
    j = np.arange(1, n // 2 + 1)
    cosines = cos_pi(one * np.arange(2 * n) / n)
    factors = one * np.where(j == n // 2, 1, 2) / (4 * j**2 - 1)
    weights = (1 - cosines[np.outer(k, 2 * j) % (2 * n)] @ factors) / n
    return (1 - cosines[k]) / 2, weights * np.where(k % n == 0, 0.5, 1.0)


def first_panels(log_mass: Any, top: Any) -> Any:
    """Edges from -700 to `top` for each row, closer together around the two highest peaks."""
    rows = np.arange(len(top))[:, None]
    grid = np.sinh(np.linspace(np.arcsinh(-700.0), np.arcsinh(top), 65, axis=1))
    heights = log_mass(grid, rows).astype(float)
    padded = np.pad(heights, ((0, 0), (1, 1)), constant_values=-np.inf)
    peaks = np.where((heights >= padded[:, :-2]) & (heights >= padded[:, 2:]), heights, -np.inf)
    edges = [grid]
    for peak in np.argsort(-peaks, axis=1)[:, :2].T:
        around = np.clip(peak[:, None] + [-1, 0, 1], 0, 64)
        span, level = grid[rows, around], heights[rows, around]
        sharp = np.isfinite(peaks[rows[:, 0], peak])
        for _ in range(24):
            sharp &= level[:, 1] - level.min(axis=1) > 30
            if not sharp.any():
                break
            finer = np.linspace(span[:, 0], span[:, 2], 9, axis=1)
            values = log_mass(finer, rows).astype(float)
            around = np.clip(values.argmax(axis=1)[:, None] + [-1, 0, 1], 0, 8)
            span = np.where(sharp[:, None], finer[rows, around], span)
            level = values[rows, around]
            edges.append(span)
    return np.sort(np.concatenate(edges, axis=1), axis=1)


def integrate_ray(log_p: Any, length: Any, values: Any, numbers: Any, weight: Any = None) -> Any:
    """Panels (row, start, stop, mass, entropy) in log distance, and each row's error."""
    nodes, weights, coarse = numbers.rules
    exp, tolerance = numbers.exp, numbers.tolerance
    reach = 700 if weight is None else numbers.count_reach
    top = np.minimum(numbers.log(length), reach + nodes[0])

    def log_mass(u: Any, rows: Any) -> Any:
        value = u + log_p(exp(u), *(v[rows] for v in values))
        return np.where(value < np.inf, value, -np.inf)

    edges = first_panels(log_mass, top.astype(float))
    edges = np.where(edges < edges[:, -1:], edges + nodes[0], top[:, None])
    rows = np.arange(len(top))[:, None] + np.zeros(edges.shape[1], int)
    heights = log_mass(edges, rows).astype(float)
    # What lies beyond the first edge, and beyond the last on an endless ray, is left out.
    error = 1e4 * (np.exp(heights[:, 0]) + np.where(top < reach, 0, np.exp(heights[:, -1])))
    error[~(top > -700)] = np.inf
    live = np.maximum(heights[:, :-1], heights[:, 1:]) > np.log(tolerance) - 25
    live &= edges[:, :-1] < edges[:, 1:]
    row, start, stop = rows[:, 1:][live], edges[:, :-1][live], edges[:, 1:][live]
    panels = []
    for depth in range(100):
        width = stop - start
        u = start[:, None] + width[:, None] * nodes
        value = log_mass(u, row[:, None])
        mass = exp(value) if weight is None else exp(value) * weight(exp(u))
        entropy = mass * np.where(mass > 0, u - value, 0)
        sums = [f @ weights * width for f in (mass, entropy)]
        rough = [f[:, ::2] @ coarse * width for f in (mass, entropy)]
        doubt = (abs(sums[0] - rough[0]) + abs(sums[1] - rough[1])).astype(float)
        # Rounding noise never converges: give up on a row once its panels multiply.
        crowded = np.bincount(row, minlength=len(top))[row] > 200
        done = ~(doubt > tolerance) | crowded | (depth == 99)
        np.add.at(error, row[done], doubt[done])
        panels.append([column[done] for column in (row, start, stop, *sums)])
        if done.all():
            break
        row, start, stop = row[~done], start[~done], stop[~done]
        middle = (start + stop) / 2
        row, start, stop = np.tile(row, 2), np.append(start, middle), np.append(middle, stop)
    return [np.concatenate(column) for column in zip(*panels, strict=True)], error


def integral_totals(rays: Any, values: Any, numbers: Any, weight: Any = None) -> Any:
    """Mass, entropy and error by row, over rays given as (log density, length) functions."""
    zero = np.full(len(values[0]) if values else 1, numbers.rules[0][0])
    mass, entropy, error = zero.copy(), zero.copy(), np.zeros(len(zero))
    for log_p, length in rays:
        panels, doubt = integrate_ray(log_p, length(*values) + zero, values, numbers, weight)
        np.add.at(mass, panels[0], panels[3])
        np.add.at(entropy, panels[0], panels[4])
        error += doubt
    return mass, entropy, error


def series_totals(log_p: Any, terms: int | None, values: Any, numbers: Any) -> Any:
    """Mass, entropy and error by row, over the counts 0, 1, ...: `terms` of them, or all.

    A smooth step of width 6 splits an endless sum into its first terms and an integral. By
    Poisson's summation formula that errs by about exp(-36 pi^2), if the density is smooth.
    """
    zero = np.full((len(values[0]) if values else 1, 1), numbers.rules[0][0])
    k = np.arange(terms or 160) + zero
    logs = log_p(k, *(v[:, None] for v in values)) + 0 * k
    p = numbers.exp(logs) * (1 if terms else numbers.erfc((k[0] - 80) / 6) / 2)
    mass, entropy = p.sum(axis=1), -(p * np.where(p > 0, logs, 0)).sum(axis=1)
    if terms:
        return mass, entropy, np.zeros(len(zero))
    ray = (log_p, lambda *_: np.inf)
    tail = integral_totals([ray], values, numbers, lambda d: numbers.erfc((80 - d) / 6) / 2)
    return mass + tail[0], entropy + tail[1], tail[2]


def float_numbers() -> Any:
    """The arithmetic for floats."""
    from scipy.special import erfc

    fine, coarse = (clenshaw_curtis(n, lambda t: np.cos(np.pi * t), 1.0) for n in (32, 16))
    # Counts stop at e^30, where differences of log-gamma functions turn into rounding noise.
    return SimpleNamespace(
        exp=np.exp, log=np.log, erfc=erfc, rules=(*fine, coarse[1]), tolerance=1e-13, count_reach=30
    )


def distinct_rows(values: Any) -> Any:
    """Lists the distinct values of parameters as (rows, parameters), and each entry's row."""
    table = np.stack(np.broadcast_arrays(0.0, *values), -1)  # the 0 gives a row without parameters
    distinct, rows = np.unique(table.reshape(-1, table.shape[-1]), axis=0, return_inverse=True)
    return distinct[:, 1:], rows.reshape(table.shape[:-1])


def at_each_entry(function: Any, *values: Any) -> Any:
    """Applies a function of (rows, parameters) to arrays of parameters, once for equal entries."""
    distinct, rows = distinct_rows(values)
    result = np.empty(len(distinct))
    with np.errstate(all="ignore"):
        for at in range(0, len(distinct), 256):
            result[at : at + 256] = function(distinct[at : at + 256])
    return result[rows]


def quadrature_entropy(totals: Any, parts: Any, *values: Any) -> Any:
    """The entropy at each entry of the parameters: NaN where the mass is not found to be 1."""

    def at_rows(points: Any) -> Any:
        mass, entropy, error = totals(*parts, list(points.T), float_numbers())
        sure = (abs(mass - 1) < 1e-7) & (error < 1e-7)
        return np.where(sure, entropy / mass + np.log(mass), np.nan)

    return at_each_entry(at_rows, *values)
