"""Sample from any density by inverting its distribution function."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import SymlimitsError
from ...lowering.runtime.quadrature import float_numbers, integrate_ray
from .density import Density
from .measure import distance, in_floats, rays
from .standard import Standard

_ROWS, _DRAWS = 512, 16_384
_MOST_COUNTS = 2**24


def quantiles(
    density: Density, standard: Standard, levels: np.ndarray, values: Sequence[Any]
) -> Any:
    """The quantiles at `levels`. The parameters' values broadcast against them."""
    values = [np.asarray(value, float) for value in values]
    shape = np.broadcast_shapes(levels.shape, *(value.shape for value in values))
    levels = np.broadcast_to(levels, shape).ravel()
    # One table serves all draws that differ in location and scale only.
    shapes = np.broadcast_arrays(
        *(values[density.params.index(p)] for p in standard.density.params)
    )
    table = np.stack([column.ravel() for column in shapes], axis=1) if shapes else np.empty((1, 0))
    distinct, rows = np.unique(table, axis=0, return_inverse=True)
    rows = np.broadcast_to(rows.reshape(shapes[0].shape if shapes else ()), shape).ravel()
    invert = _invert_sum if density.support.discrete else _invert_integral
    u = np.empty(len(levels))
    with np.errstate(all="ignore"):
        for at in range(0, len(distinct), _ROWS):
            mine = (rows >= at) & (rows < at + _ROWS)
            u[mine] = invert(
                standard.density, distinct[at : at + _ROWS], rows[mine] - at, levels[mine]
            )
    location, scale = (
        in_floats(e, density.params)(*values) for e in (standard.location, standard.scale)
    )
    x = location + scale * u.reshape(shape)
    return (x + np.pi) % (2 * np.pi) - np.pi if density.support.periodic else x


def _invert_integral(density: Density, points: Any, rows: Any, levels: Any) -> Any:
    numbers, values, zero = float_numbers(), list(points.T), np.zeros(len(points))
    pieces = rays(density)
    log_ps = [in_floats(ray.log_p, [distance(), *density.params]) for ray in pieces]
    tables = []
    for index, ray in enumerate(pieces):
        length = in_floats(ray.length, density.params)(*values) + zero
        (row, start, stop, mass, _), _ = integrate_ray(log_ps[index], length, values, numbers)
        # On the real line the ray that runs left comes first; in an interval it comes last.
        rank = ray.direction if ray.length.is_infinite else -ray.direction
        tables.append(
            [
                row,
                0 * row + rank,
                ray.direction * (start + stop),
                0 * row + index,
                start,
                stop,
                mass,
            ]
        )
    row, side, place, *rest = (np.concatenate(column) for column in zip(*tables, strict=True))
    order = np.lexsort((place, side, row))
    row, piece, start, stop, mass = (column[order] for column in (row, *rest))
    totals = np.bincount(row, mass, minlength=len(points))
    _require(abs(totals - 1) < 1e-6, density, points)
    reached = np.cumsum(mass)
    targets = (np.cumsum(totals) - totals)[rows] + levels * totals[rows]
    first, after = (np.searchsorted(row, rows, side=end) for end in ("left", "right"))
    panel = np.clip(np.searchsorted(reached, targets), first, after - 1)
    beyond = np.clip(reached[panel] - targets, 0, mass[panel])
    x = np.empty(len(levels))
    for index, ray in enumerate(pieces):
        origin = in_floats(ray.start, density.params)(*values) + zero
        draws = np.flatnonzero(piece[panel] == index)
        for chunk in np.array_split(draws, 1 + len(draws) // _DRAWS):
            at, args = panel[chunk], [v[rows[chunk], None] for v in values]
            need = mass[at] - beyond[chunk] if ray.direction > 0 else beyond[chunk]
            u = _solve(log_ps[index], args, start[at], stop[at], mass[at], need)
            x[chunk] = origin[rows[chunk]] + ray.direction * np.exp(u)
    return x


def _solve(log_p: Any, args: list[Any], start: Any, stop: Any, mass: Any, need: Any) -> Any:
    """The log distance in each panel that has mass `need` below it: Newton's method, bracketed."""
    nodes, weights = np.polynomial.legendre.leggauss(8)
    nodes = np.append((nodes + 1) / 2, 1)
    low, high = start.copy(), stop.copy()
    u = start + (stop - start) * np.nan_to_num(need / mass)
    live = np.arange(len(u))
    for _ in range(50):
        width = u[live] - start[live]
        at = start[live, None] + width[:, None] * nodes
        p = np.nan_to_num(np.exp(at + log_p(np.exp(at), *(a[live] for a in args))), posinf=0)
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


def _invert_sum(density: Density, points: Any, rows: Any, levels: Any) -> Any:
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


def _require(fine: Any, density: Density, points: Any) -> None:
    if not np.all(fine):
        point = points[np.argmin(fine)]
        at = ", ".join(f"{p.name} = {v:g}" for p, v in zip(density.params, point, strict=True))
        raise SymlimitsError(
            f"Cannot sample from this density{at and ' at '}{at}: its mass is not 1 there, or is "
            "out of reach. Give `family` a sampler of your own, as `sample=`."
        )
