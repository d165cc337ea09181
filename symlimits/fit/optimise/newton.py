"""Newton's method in whitened coordinates, within bounds.

No linear map of the coordinates changes its steps, or its measure of the distance to the top: the
Newton decrement, which is the length of the whitened gradient. A Hessian costs many gradients, so
one is kept, also from call to call, for as long as its steps do well.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from .quasi_newton import LONGEST_STEP, line_search
from .whitening import HessianProducts, Whitening, whiten

_EPSILON = float(np.finfo(float).eps)
_NEAR = 1e-6  # a decrement whose gain, half its square, is about to be lost in rounding
_FAR = 0.1
_TOUCHING = 1e-14  # of the largest entry
_FLAT_REACH = 100.0  # so much further a step may go along a flat direction, at the same cost
_SLOW = 0.3  # a step should leave less than this of the decrement
_PRODUCTS_PER_GRADIENT = 4  # of equal cost, as the products share most of their work


class CoordinateBounds(Protocol):
    """The bounds of each coordinate, and whether a long step in it would overflow."""

    low: np.ndarray
    high: np.ndarray
    logarithmic: np.ndarray


class SmoothFunction(Protocol):
    """A function to maximise."""

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]: ...

    def hessian(self, x: np.ndarray) -> HessianProducts: ...

    def usual_curvature(self) -> np.ndarray:
        """Of each coordinate, where no function of it has saturated. 0 if that is unknown."""


class StoppingRule(NamedTuple):
    """A call ends after `steps`, or at a decrement of `absolute` plus `relative` of its first."""

    steps: int = 60
    relative: float = 0.0
    absolute: float = 1e-10


class Ascent(NamedTuple):
    x: np.ndarray
    distance: float  # of the start from the top, beyond rounding
    stuck: bool  # the gradient promises a gain that Newton's steps do not find


class _Step(NamedTuple):
    move: np.ndarray
    decrement: float  # the largest of any block


class Newton:
    """`layouts` has the coordinates of each stack of diagonal blocks, as `Whitening.places`."""

    def __init__(
        self, box: CoordinateBounds, layouts: Sequence[np.ndarray], always_fresh: bool = False
    ) -> None:
        self._box, self._layouts = box, layouts
        width = sum(places.shape[1] for places in layouts)
        self._price = 0 if always_fresh else width / _PRODUCTS_PER_GRADIENT
        self._parts: list[Whitening] = []
        self._age = 0  # in steps
        self._measured_at = np.inf  # the decrement where the Hessian was measured
        self._indefinite, self._held = False, np.zeros(len(box.low), dtype=bool)
        self.cancellation = 0.0

    @property
    def noise(self) -> float:
        """The rounding error in a decrement, and roughly that in the function."""
        return _EPSILON * self.cancellation

    @property
    def is_singular(self) -> bool:
        return any(part.null.any() for part in self._parts)

    def forget(self) -> None:
        self._parts = []

    def ascend(self, surface: SmoothFunction, x: np.ndarray, effort: StoppingRule) -> Ascent:
        value, gradient = surface(x)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return Ascent(x, np.inf, True)
        # A Hessian from far away can understate the distance, so it must not call it small.
        step = self._step(x, gradient) if self._parts else None
        if step and (self._age > 8 * self._price + 8 or step.decrement < _FAR < self._measured_at):
            step = None
        distance, reach, moved = 0.0, LONGEST_STEP, False
        for _ in range(effort.steps):
            if self._held.any() and (self._held & ~self._at_bounds(x, gradient)).any():
                step = None
            if fresh := step is None:
                try:
                    step = self._measure(surface, x, gradient)
                except np.linalg.LinAlgError:
                    return Ascent(x, np.inf, True)
            assert step is not None
            distance = max(distance, step.decrement)
            if step.decrement <= self.noise + effort.absolute + effort.relative * distance:
                break
            move = self._limited(step.move, reach)
            found = line_search(surface, x, value, gradient, move, 4 * self.noise)
            following = None
            if found is not None:
                there = np.clip(x + found[0], self._box.low, self._box.high)
                following = self._step(there, found[2])
            slow = following is None or following.decrement > _SLOW * step.decrement
            near = step.decrement < _NEAR + 30 * self.noise
            if found is None or (slow and near):
                if not fresh:
                    step = None
                    continue
                if not near:
                    return Ascent(x, distance, True)
                distance *= moved  # rounding is all that is left, or a top at infinity
                break
            move, value, gradient = found
            reach = max(LONGEST_STEP, 4 * np.abs(move * self._box.logarithmic).max())
            x, moved, self._age = there, True, self._age + 1
            step = None if (slow or not self._price) and self._age >= self._price else following
        flat = (np.abs(part.gather(gradient)[:, None] @ part.null).max() for part in self._parts)
        return Ascent(x, max(distance - 4 * self.noise, 0), max(flat) > _NEAR + 30 * self.noise)

    def _measure(self, surface: SmoothFunction, x: np.ndarray, gradient: np.ndarray) -> _Step:
        times, usual = surface.hessian(x), surface.usual_curvature()
        # Upward curvature damps every step, though it may lie in entries that a bound holds.
        self._indefinite |= any(part.indefinite for part in self._parts)
        self._held = self._at_bounds(x, gradient) & self._indefinite
        layouts = (np.where(np.append(self._held, False)[p], -1, p) for p in self._layouts)
        self._parts = [whiten(places, len(x), times, usual) for places in layouts]
        self.cancellation = max(part.cancellation(x) for part in self._parts)
        step = self._step(x, gradient)
        self._age, self._measured_at = 0, step.decrement
        return step

    def _at_bounds(self, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The entries that the gradient presses against a bound."""
        reach = _TOUCHING * np.where(self._box.logarithmic, 1.0, np.abs(x).max())
        return np.where(gradient < 0, x - self._box.low, self._box.high - x) <= reach

    def _step(self, x: np.ndarray, gradient: np.ndarray) -> _Step:
        move, decrement = np.zeros_like(x), 0.0
        for part in self._parts:
            whitened = part.whitened(gradient)
            moves = (part.basis @ whitened[..., None])[..., 0]
            below = part.gather(self._box.low - x, -np.inf)
            above = part.gather(self._box.high - x, np.inf)
            for n in np.flatnonzero(np.any((moves < below) | (moves > above), 1)):
                # A flat direction changes nothing, but it may lead away from a bound.
                flat = part.null[n] * (part.scales[n, :, None] > 0)
                basis = np.hstack([part.basis[n], _FLAT_REACH * flat[:, flat.any(0)]])
                target = np.append(whitened[n], np.zeros(basis.shape[1] - whitened.shape[1]))
                nearest = _nearest_within(target, basis, below[n], above[n])
                whitened[n] = nearest[: whitened.shape[1]]
                moves[n] = np.clip(basis @ nearest, below[n], above[n])
            move += part.scatter(moves)
            decrement = max(decrement, float(np.linalg.norm(whitened, axis=1).max()))
        return _Step(move, decrement)

    def _limited(self, move: np.ndarray, reach: float) -> np.ndarray:
        """Each block's move, shortened until no logarithm changes by more than `reach`."""
        logs = np.abs(move * self._box.logarithmic)
        longest = sum(part.scatter(part.gather(logs).max(1, keepdims=True)) for part in self._parts)
        return move * (reach / np.maximum(longest, reach))


def _nearest_within(
    target: np.ndarray, basis: np.ndarray, below: np.ndarray, above: np.ndarray
) -> np.ndarray:
    """The y nearest to `target` with below ≤ basis·y ≤ above, which y = 0 satisfies.

    This is least distance programming, by nonnegative least squares (Lawson & Hanson 1974).
    """
    from scipy.optimize import lsq_linear

    normals, limits = np.vstack([basis, -basis]), np.concatenate([below, -above])
    lengths, unit = np.linalg.norm(normals, axis=1), np.linalg.norm(target)
    within_reach = limits > -2 * unit * lengths
    normals = normals[within_reach] / lengths[within_reach, None]
    excess = (limits[within_reach] / lengths[within_reach] - normals @ target) / unit
    system, last = np.vstack([normals.T, excess]), np.eye(len(target) + 1)[-1]
    residual = lsq_linear(system, last, (0, np.inf), "bvls", 1e-14, max_iter=100 * len(excess)).fun
    return target - unit * residual[:-1] / residual[-1]
