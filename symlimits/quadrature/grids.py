"""Many integrals over ℝᵈ at once, each on a grid that finds its integrand and checks its own error.

The rule is the trapezoid rule after a sinh map, which converges geometrically for a smooth
integrand and reaches far into heavy tails. Every other node alone gives the error.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

LogIntegrand = Callable[[np.ndarray], np.ndarray]  # from nodes (J, ..., d) to values (J, ...)

# By dimension: the first step, the first reach, and the relative error that is aimed at.
_STEPS, _REACHES = (0.0, 0.5, 0.6, 0.7), (0.0, 8.0, 6.0, 5.3)
TOLERANCES = (0.0, 1e-11, 1e-8, 1e-6)
_CORE = 3.0  # standard deviations within which the nodes are about evenly spaced
_FINER, _FARTHER, _FARTHEST = 1.5, 1.2, 90.0
_MOST_MOVES, _MOST_NODES = 60, (0, 2**12, 2**15, 2**16)
_ROUGH, _HASTY_MOVES = 1e-4, 5
POSSIBLE = -1e100  # a logarithm below this stands for an impossible value


class Grid(NamedTuple):
    """The nodes of each integral are centre + root · u, for the rule's standard nodes u.

    A grid has one such part for each mode. Along an axis of size 1, integrals have one grid in
    common.
    """

    centre: np.ndarray  # (parts, ..., d)
    root: np.ndarray  # (parts, ..., d, d)
    step: float
    reach: float

    @classmethod
    def standard(cls, batch: tuple[int, ...], d: int) -> "Grid":
        root = np.broadcast_to(np.eye(d), (1, *batch, d, d))
        return cls(np.zeros((1, *batch, d)), root, _STEPS[d], _REACHES[d])


class Rule(NamedTuple):
    nodes: np.ndarray  # (J, d)
    log_widths: np.ndarray
    spacings: np.ndarray  # (J, d): to the neighbouring nodes
    coarse: np.ndarray  # 2ᵈ at the nodes of the rule with twice the step, and else 0
    rim: np.ndarray  # 1 at the outermost nodes


class Integrals(NamedTuple):
    """Arrays have the nodes on their first axis. `error` is relative, for each integral."""

    log_terms: np.ndarray  # of the integrand times the width
    log_widths: np.ndarray
    grid: Grid
    error: np.ndarray


@lru_cache(maxsize=64)
def _rule(d: int, step: float, reach: float) -> Rule:
    steps = np.arange(-round(reach / step), round(reach / step) + 1)
    places = np.stack(np.meshgrid(*[steps] * d, indexing="ij"), -1).reshape(-1, d)
    radii = np.linalg.norm(places, axis=1)
    places, radii = places[radii <= steps[-1]], radii[radii <= steps[-1]]
    spacings = step * np.cosh(places * step / _CORE)
    return Rule(
        _CORE * np.sinh(places * step / _CORE),
        np.log(spacings).sum(1),
        spacings,
        2.0**d * (places % 2 == 0).all(1),
        1.0 * (radii > steps[-1] - 1),
    )


def first_nodes(d: int) -> int:
    """How many nodes each integral has at least."""
    return len(_rule(d, _STEPS[d], _REACHES[d]).nodes) if d else 1


def spacing_at(places: np.ndarray, grid: Grid) -> np.ndarray:
    """Between the nodes along each axis, at places in standard units. Infinite beyond them."""
    inside = np.linalg.norm(np.arcsinh(places / _CORE), axis=-1) * _CORE < grid.reach - 1
    return np.where(inside[..., None], grid.step * np.hypot(1, places / _CORE), np.inf)


def _log_shares_of_parts(grid: Grid, nodes: np.ndarray) -> np.ndarray | float:
    """A smooth partition of unity: each part integrates the share of the integrand near it."""
    if len(grid.centre) == 1:
        return 0.0

    def distance(centre: np.ndarray, root: np.ndarray) -> np.ndarray:
        """A part's claim on a node falls with the sixth power of this."""
        standard = np.einsum("...ij,...j->...i", np.linalg.inv(_CORE * root), nodes - centre)
        squares = np.einsum("...i,...i->...", standard, standard)
        return (1 + squares) * np.cbrt(np.linalg.det(root))

    own = distance(grid.centre, grid.root)
    ratios = (own / other for other in map(distance, grid.centre, grid.root))
    return -np.log(sum(np.square(ratio * ratio * ratio) for ratio in ratios))


def integrate(
    log_integrand: LogIntegrand,
    grid: Grid,
    smooth: bool,
    room: float,
    cheap: float = math.inf,
) -> Integrals:
    """The last call of `log_integrand` is with the final nodes.

    The grids get finer until each error is within the tolerance, or they have `room` nodes. They
    pass `cheap` nodes only while the mean error is rough. With no `room` at all, they only
    move a few times.
    """
    d = grid.centre.shape[-1]
    most_moves = _MOST_MOVES if room else _HASTY_MOVES
    for move in range(most_moves + 1):
        rule = _rule(d, grid.step, grid.reach)
        nodes = grid.centre + np.moveaxis(grid.root @ rule.nodes.T, -1, 0)
        volume = np.log(np.diagonal(grid.root, axis1=-2, axis2=-1)).sum(-1)
        log_widths = rule.log_widths.reshape(-1, *[1] * volume.ndim) + volume
        log_widths = log_widths + _log_shares_of_parts(grid, nodes)
        found = log_integrand(nodes.reshape(-1, *nodes.shape[2:]))
        log_terms = found.reshape(*nodes.shape[:2], *found.shape[1:]) + log_widths
        top = log_terms.max(0)
        possible = top > POSSIBLE
        weights = possible * np.exp(top - np.maximum(top.max(0), POSSIBLE))  # of the parts
        shares = np.exp(np.where(possible, log_terms - top, 0.0))
        shares /= shares.sum(0)
        change = np.abs(np.tensordot(rule.coarse, shares, 1) - 1)
        tail = np.tensordot(rule.rim, shares, 1) * weights
        error = (change**2 if smooth else change) * weights + tail
        # A grid that is good enough stays, so that F does not jitter as a fit converges.
        poor = error > TOLERANCES[d]
        if not poor.any() or move == most_moves:
            break
        if (moved := _recentred(grid, rule, shares, poor)) is None:
            coarse = (error - tail).max() > TOLERANCES[d] / 2
            short = tail.max() > TOLERANCES[d] / 2 and grid.reach < _FARTHEST
            moved = grid._replace(
                step=grid.step / _FINER**coarse, reach=grid.reach * _FARTHER**short
            )
            count = len(found) * (moved.reach / grid.reach * grid.step / moved.step) ** d
            most = min(room, _MOST_NODES[d], cheap if error.mean() < _ROUGH else math.inf)
            if not (coarse or short) or count > most:
                break
        grid = moved
    flat = (a.reshape(len(found), *a.shape[2:]) for a in (log_terms, log_widths))
    return Integrals(next(flat), next(flat), grid, error.sum(0))


def _recentred(grid: Grid, rule: Rule, shares: np.ndarray, poor: np.ndarray) -> Grid | None:
    """The grids at the mean and covariance of their integrands. None if they are there already."""
    d = rule.nodes.shape[1]
    common = tuple(n for n, size in enumerate(grid.centre.shape[:-1]) if size == 1)
    poor = np.asarray(poor.any(common, keepdims=True))
    shares = shares.mean(tuple(n + 1 for n in common), keepdims=True)
    # Those of the integrand's square, whose tails are light enough to have any.
    squares = np.moveaxis(shares, 0, -1) ** 2 * np.exp(-rule.log_widths)
    squares /= squares.sum(-1, keepdims=True)
    mean = squares @ rule.nodes
    products = (rule.nodes[:, :, None] * rule.nodes[:, None, :]).reshape(-1, d * d)
    cov = 2 * ((squares @ products).reshape(*mean.shape, d) - mean[..., None] * mean[..., None, :])
    # An integrand that one node holds may lie anywhere in that node's cell.
    cell = squares @ rule.spacings**2 * (0.15 * shares.max(0) ** 2)[..., None] + 1e-6
    cov += cell[..., None] * np.eye(d)
    spreads = np.linalg.eigvalsh(cov)
    off = (np.abs(mean).max(-1) > 0.5) | (spreads[..., 0] < 0.5) | (spreads[..., -1] > 2)
    if not (off & poor).any():
        return None
    root = np.linalg.cholesky(cov)
    centre = grid.centre + (grid.root @ (mean * off[..., None])[..., None])[..., 0]
    root = np.where(off[..., None, None], grid.root @ root, grid.root)
    return grid._replace(centre=centre, root=root)


def log_normal_density(x: np.ndarray) -> np.ndarray:
    return -(x**2 + math.log(2 * math.pi)) / 2
