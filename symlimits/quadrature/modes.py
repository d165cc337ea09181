"""The search for modes that a grid has missed. Its own error estimate cannot see them.

A narrow mode holds no mass at the nodes of a coarse lattice, but its basin still shows there as a
local maximum of the logarithm. So a lattice that reaches very far is scanned, and each of its
local maxima is climbed.
"""

import numpy as np

from .grids import POSSIBLE, TOLERANCES, Grid, LogIntegrand, first_nodes, spacing_at

# By dimension: the lattice along one axis, in a grid's standard units, and the most modes kept.
_LATTICES = {
    1: 10 * np.sinh(np.interp(np.arange(-190, 191), [-190, -100, 100, 190], [-28, -5, 5, 28])),
    2: 2 * np.sinh(0.4 * np.arange(-20, 21)),
    3: 2 * np.sinh(0.6 * np.arange(-7, 8)),
}
_EVEN = np.linspace(-1, 1, 1001)
_MOST_MODES = {1: 24, 2: 6, 3: 4}
_MOST_CLIMBS, _FAR_BELOW = 80, 1000
_APART = 2.0  # widths between two modes that are told apart


def around_all_modes(
    log_integrand: LogIntegrand, grid: Grid, stride: int = 1
) -> tuple[Grid | None, np.ndarray]:
    """A grid with a part at each mode that holds mass, or None if this one covers them all.

    Also gives each integral's share of mass in the modes that were too many to keep. A costly
    integrand may ask for a coarser lattice, with a `stride`.
    """
    d = grid.centre.shape[-1]

    def at(points: np.ndarray) -> np.ndarray:
        """At points (J, ..., d) in the standard units of the first part, a few at a time."""
        nodes = grid.centre[0] + (grid.root[0] @ points[..., None])[..., 0]
        pieces = np.array_split(nodes, 1 + len(nodes) // (2 * first_nodes(d)))
        return np.concatenate([log_integrand(piece) for piece in pieces])

    most, origin = _MOST_MODES[d], np.zeros([1] * (grid.centre.ndim - 2) + [d])
    if not (climbs := _scanned(at, _LATTICES[d][:: stride if d == 1 else 1], origin, origin + 1)):
        return None, np.zeros(())
    centres, widths, shares = _distinct(*climbs)
    if d == 1 and np.any(shares[2:] > TOLERANCES[d]):  # it may be periodic, with more in between
        massive = np.where(shares[..., None] > TOLERANCES[d], centres, centres[0])
        low, high = massive.min(0), massive.max(0)
        more = _scanned(at, _EVEN[::stride], (low + high) / 2, high - low + widths[0])
        centres, widths, shares = _distinct(
            *map(np.concatenate, zip(climbs, more or climbs, strict=True))
        )
    lost = shares[most:].sum(0)
    massive = shares[:most] > TOLERANCES[d] / 10
    kept = massive[: max(1, massive.sum(0).max()), ..., None]
    centres, widths = (np.where(kept, a[: len(kept)], a[0]) for a in (centres, widths))
    centres = grid.centre[0] + (grid.root[0] @ centres[..., None])[..., 0]
    found = Grid.standard((), d)._replace(centre=centres, root=grid.root[0] * widths[..., None, :])
    return None if (_is_covered(found, grid) | ~kept[..., 0]).all() else found, lost


def _scanned(
    at: LogIntegrand, axis: np.ndarray, origin: np.ndarray, scale: np.ndarray
) -> list[np.ndarray]:
    """`_climbed` from the lattice's highest local maxima. Empty if no integral has several."""
    d = origin.shape[-1]
    places = np.indices([len(axis)] * d).reshape(d, -1).T
    heights = at(origin + scale * axis[places].reshape(-1, *[1] * (origin.ndim - 1), d))
    peaks = _local_maxima(heights, [len(axis)] * d)
    if (count := min(peaks.sum(0).max(), 2 * _MOST_MODES[d])) < 2:
        return []
    order = np.argsort(np.where(peaks, -heights, np.inf), 0)[:count]
    chosen = places[np.where(np.take_along_axis(peaks, order, 0), order, order[0])]
    return _climbed(at, origin + scale * axis[chosen], scale * np.gradient(axis)[chosen] / 2)


def _local_maxima(heights: np.ndarray, lattice: list[int]) -> np.ndarray:
    """Which of the heights (lattice points, ...) are above all their neighbours'.

    One that lies far below the highest, yet falls off gently, hides no mass. It is left out.
    """
    from scipy.ndimage import maximum_filter, minimum_filter

    laid_out = heights.reshape(*lattice, -1)
    highest, lowest = (
        extreme(laid_out, (*[3] * len(lattice), 1), mode="nearest").reshape(heights.shape)
        for extreme in (maximum_filter, minimum_filter)
    )
    may_count = heights + 4 * (heights - lowest) > heights.max(0) - _FAR_BELOW
    return (heights == highest) & (heights > POSSIBLE) & may_count


def _climbed(at: LogIntegrand, points: np.ndarray, steps: np.ndarray) -> list[np.ndarray]:
    """A pattern search from the points (modes, ..., d): the modes, their widths and their heights.

    It ends where a step along any axis loses no more than it would at one standard deviation.
    """
    d = points.shape[-1]
    moves = np.vstack([np.zeros(d), np.eye(d), -np.eye(d)]).reshape(-1, *[1] * (points.ndim - 1), d)
    for _ in range(_MOST_CLIMBS):
        trials = points + moves * steps
        heights = at(trials.reshape(-1, *points.shape[1:])).reshape(trials.shape[:-1])
        heights = np.maximum(heights, POSSIBLE)
        best = heights.argmax(0)[None, ..., None]
        drops = np.moveaxis(heights[0] - (heights[1 : d + 1] + heights[d + 1 :]) / 2, 0, -1)
        if not (best.any() or (drops > 0.5).any()):
            break
        points = np.take_along_axis(trials, best, 0)[0]
        steps = steps * np.where((best[0] == 0) & (drops > 0.5), 0.4, 1 + 0.2 * (best[0] > 0))
    return [points, steps / np.sqrt(2 * np.clip(drops, 1e-3, 1)), heights[0]]


def _distinct(centres: np.ndarray, widths: np.ndarray, tops: np.ndarray) -> list[np.ndarray]:
    """The modes in the order of their shares of the mass. One that was found again has none."""
    masses = tops + np.log(widths).sum(-1)
    for n in range(1, len(masses)):
        near = np.abs(centres[:n] - centres[n]) <= _APART * np.minimum(widths[:n], widths[n])
        masses[n] = np.where(near.all(-1).any(0), -np.inf, masses[n])
    shares = np.exp(masses - masses.max(0)) * (tops > POSSIBLE)
    order = np.argsort(-shares, 0, kind="stable")
    arrays = [np.take_along_axis(a, order[..., None], 0) for a in (centres, widths)]
    return [*arrays, np.take_along_axis(shares, order, 0) / np.maximum(shares.sum(0), 1.0)]


def _is_covered(modes: Grid, grid: Grid) -> np.ndarray:
    """Whether some part of the grid has nodes at each mode that are no wider apart than it is."""
    inverse = np.linalg.inv(grid.root)[:, None]
    places = (inverse @ (modes.centre - grid.centre[:, None])[..., None])[..., 0]
    widths = np.linalg.norm(inverse @ modes.root, axis=-1)
    return (spacing_at(places, grid) <= 1.5 * widths).all(-1).any(0)
