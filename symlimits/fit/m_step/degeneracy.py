"""Why the end of an ascent may not be the one maximum: it lies at infinity, or on a flat ridge."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np

from ...expressions import LogSumExp, Param, entries_of
from ...graph import Factor
from ..diagnostics import Diagnostic, Kind, named
from ..optimise.whitening import HessianProducts, Whitening, curvature_in, whiten
from .surface import Space, Surface

_COLLAPSES = (3e-2, 3e-3, 3e-4, 3e-5)  # of the curvature halfway to the origin
_SHORT = 1e-3
_INVOLVED = 1e-3  # of a direction's largest entry, in natural units
_HUGE = np.log(1e5)  # a positive parameter counts as on its way to infinity only beyond this


def diagnose(surface: Surface, x: np.ndarray, layouts: list[np.ndarray]) -> list[Diagnostic]:
    space = surface.space
    parts = [whiten(places, len(x), surface.hessian(x)) for places in layouts]
    infinite = _at_a_limit(space, x, parts)
    if not _is_a_parabola(surface, x, parts):
        infinite |= _receding(surface, x, layouts)
    if infinite.any():
        return no_finite_maximum(space.coordinates.split(infinite))
    if not space.group.has_regressors:
        return []
    names = named(space.coordinates.split(_unidentified(surface, x, parts)))
    message = (
        f"The data does not identify {names}: other values fit exactly as well, since the "
        "design is rank-deficient. Drop a column that the others determine, such as one "
        "dummy beside an intercept, or give an entry in fixed."
    )
    return [Diagnostic(Kind.NOT_IDENTIFIED, message)] if names else []


def by_gradients(surface: Surface, x: np.ndarray, layouts: list[np.ndarray]) -> list[Diagnostic]:
    """Without a Hessian: the blocks in which Q rises from the origin to x, and on beyond it."""
    space, infinite = surface.space, np.zeros(len(x), dtype=bool)
    way = np.where(space.logarithmic, 0.0, x)
    near, far = (np.append(surface(space.clip(x + t * way))[1] * way, 0) for t in (-0.9, 3))
    for places in layouts:
        rows = places[(near[places].sum(1) > _SHORT) & (far[places].sum(1) > -1e-12)]
        infinite[rows[rows >= 0]] = True
    return no_finite_maximum(space.coordinates.split(infinite & (way != 0)))


def no_finite_maximum(infinite: Mapping[str, np.ndarray]) -> list[Diagnostic]:
    """The diagnostic that names these entries, if there are any."""
    message = (
        "The likelihood has no finite maximum: it keeps rising on the way to infinity in "
        f"{named(infinite)}. The values found only show where the fit stopped. Look for "
        "outcomes that the parents separate perfectly or that never occur, or give the entries "
        "in fixed."
    )
    return [Diagnostic(Kind.NO_FINITE_MAXIMUM, message)] if named(infinite) else []


def _at_a_limit(space: Space, x: np.ndarray, parts: list[Whitening]) -> np.ndarray:
    """Coefficients at an end of their range that no finite parameter reaches, as exp(a) at 0."""
    units = np.sum([part.scatter(np.linalg.norm(part.basis, axis=2)) for part in parts], 0)
    at, slack = space.coordinates.decode(x), space.coordinates.split(1e-7 * units)
    return space.coordinates.joined(
        name in space.coefficients and space.coefficients[name].is_limit(at[name], slack[name])
        for name in at
    )


def _is_a_parabola(surface: Surface, x: np.ndarray, parts: list[Whitening]) -> bool:
    """Whether Q bends as its Hessian says over a short step, which rules out a top at infinity.

    Where the curvature has died away, a short whitened step is a long way.
    """
    if any(part.null.any() for part in parts) or _huge(surface.space, x).any():
        return False
    rng, step, expected = np.random.default_rng(0), np.zeros_like(x), 0.0
    for part in parts:
        moves = rng.choice([-_SHORT, _SHORT], (*part.basis.shape[:2], 1))
        step += part.scatter((part.basis @ moves)[..., 0])
        expected += _SHORT**2 * np.count_nonzero(part.places >= 0)
    fall = 2 * surface(x)[0] - surface(x + step)[0] - surface(x - step)[0]
    return bool(abs(fall - expected) < 0.02 * expected)


def _huge(space: Space, x: np.ndarray) -> np.ndarray:
    positive = space.coordinates.joined(p.domain == "positive" for p in space.group.params)
    return positive & space.logarithmic & (x > _HUGE)


def _receding(surface: Surface, x: np.ndarray, layouts: list[np.ndarray]) -> np.ndarray:
    """The entries of a direction in which Q never falls again.

    On the way to a maximum at infinity, the curvature dies away in some directions. The part of x
    in those is the way that the fit has come, and Q must hold up further along it.
    """
    space, value = surface.space, surface(x)[0]
    half, nothing = space.clip(x / 2), np.zeros(len(x), dtype=bool)
    if not np.isfinite(surface(half)[0]):
        return nothing
    parts = [whiten(places, len(x), surface.hessian(half)) for places in layouts]
    slack = 1e-9 + 1e-15 * max(part.cancellation(x) for part in parts)
    for way, sizes in _ways_out(surface, x, parts):
        involved = sizes > _INVOLVED * sizes.max()
        # Towards 0 a positive parameter only nears the edge of its domain.
        involved &= ~space.logarithmic | ((way > 0) & _huge(space, x))
        if not involved.any():
            continue
        further, allowed = 4 * way, slack
        if (longest := np.abs(further * space.logarithmic).max()) > 1:
            further, allowed = further / longest, 1e-5  # huge arguments round badly
        holds_up = all(surface(x + t * further)[0] >= value - allowed for t in (0.25, 1))
        if holds_up and not surface(x - way)[0] >= value - 100 * allowed:
            return involved
    return nothing


def _ways_out(surface: Surface, x: np.ndarray, parts: list[Whitening]) -> Iterator[tuple]:
    """The part of x where the curvature has collapsed, and its entries' sizes in natural units."""
    space, ways, scales = surface.space, np.zeros((len(_COLLAPSES), len(x))), np.zeros(len(x))
    # The curvature in a huge shape parameter is lost in rounding, so those are tried as they are.
    huge = _huge(space, x)
    for name in space.coordinates.bijectors:
        way = x * huge * space.coordinates.joined(n == name for n in space.coordinates.bijectors)
        if way.any():
            yield way, way
    for part in parts:
        curvature = curvature_in(part.basis, part.places, len(x), surface.hessian(x))
        ratios, turn = np.linalg.eigh(curvature)
        basis, own = part.basis @ turn, part.scales[..., None]
        shares = np.linalg.pinv(basis * own, rtol=1e-15) @ (part.gather(x)[..., None] * own)
        collapsed = np.abs(ratios)[..., None] < _COLLAPSES
        ways += part.scatter((basis @ (shares * collapsed)).transpose(2, 0, 1))
        scales += part.scatter(part.scales)
    for way in ways:
        if (sizes := np.abs(way) * scales).max() > 1e-6:
            yield way, sizes


def _unidentified(surface: Surface, x: np.ndarray, parts: list[Whitening]) -> np.ndarray:
    """The entries that a flat direction moves."""
    found, scales, ways = np.zeros(len(x), dtype=bool), np.zeros(len(x)), list[np.ndarray]()
    for part in parts:
        informed = part.scales.any(1, keepdims=True)  # an empty row has a warning of its own
        scales += part.scatter(np.where(part.scales > 0, part.scales, 1) * informed)
        ways.extend(part.scatter(part.null.transpose(2, 0, 1)[part.null.any((0, 1))]))
    if len(parts) == 2:
        ways.extend(_flat_across(surface.hessian(x), *parts))
    for way in ways:
        found |= np.abs(_unshifted(surface.space, way)) * scales > _INVOLVED
    return found


def _flat_across(times: HessianProducts, rows: Whitening, shared: Whitening) -> np.ndarray:
    """Moves of the shared entries that the rows can undo, as the levels do for an intercept."""
    moves = shared.scatter(shared.basis.transpose(2, 0, 1))
    for move, product in zip(moves, times(moves), strict=True):
        move += rows.scatter((rows.basis @ rows.whitened(product)[..., None])[..., 0])
    # What curvature is left is the Schur complement, relative to that with the rows held.
    left, turn = np.linalg.eigh(-moves @ times(moves).T)
    return turn.T[np.abs(left) < 1e-11] @ moves


def _unshifted(space: Space, way: np.ndarray) -> np.ndarray:
    """The coordinates of a simplex can all shift at once, which moves no probability."""
    by_name = space.coordinates.split(way)
    for name in (p.name for p in space.group.params if p.domain == "simplex"):
        free = np.maximum(space.coordinates.bijectors[name].free.sum(-1, keepdims=True), 1)
        by_name[name] = by_name[name] - by_name[name].sum(-1, keepdims=True) / free
    return space.coordinates.joined(by_name.values())


def without_shifts(surface: Surface, x: np.ndarray, layouts: list[np.ndarray]) -> list[np.ndarray]:
    """The layouts, with the first entry held along each axis whose shift a softmax ignores.

    Such a direction is flat by design, and its rounding errors would blur the others.
    """
    space, rng = surface.space, np.random.default_rng(0)
    at, held = space.coordinates.split(x), space.coordinates.split(np.zeros(len(x), dtype=bool))
    for p in space.group.params:
        for axis in _softmax_axes(p, space.group.factors):
            free = space.coordinates.bijectors[p.name].free.all(axis, keepdims=True)
            size = np.abs(at[p.name]).max(axis, keepdims=True)
            shift = free * np.where(size > 0, size, 1) * rng.uniform(1, 2, size.shape)
            moved = space.coordinates.joined({**at, p.name: at[p.name] + shift}.values())
            if abs(surface(moved)[0] - surface(x)[0]) < 1e-7:
                np.moveaxis(held[p.name], axis, 0)[:1] |= np.moveaxis(free, axis, 0)
    chosen = np.flatnonzero(space.coordinates.joined(held.values()))
    return [np.where(np.isin(places, chosen), -1, places) for places in layouts]


@lru_cache(maxsize=256)
def _softmax_axes(parameter: Param, factors: tuple[Factor, ...]) -> set[int]:
    if parameter.domain != "real" or any(factor.node == parameter for factor in factors):
        return set()
    return {
        axis
        for factor in factors
        for normaliser in factor.log_density.atoms(LogSumExp)
        for use in entries_of(normaliser.body, parameter)
        for axis, index in enumerate(use.args[1:])
        if index in normaliser.bound
    }
