"""Anderson acceleration of the EM map."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from ..expectations.posterior import SharedQ
from ..optimise.bijectors import Coordinates
from ..problem import Estimate
from .base import Accelerator, Refit, Step

_PLAIN_STEPS = 12  # these choose the optimum, unless their path is straight before that
_FIRST_RECORDED, _RECORDED = 4, 4
_STRAIGHT, _STEADY = 0.995, 0.03  # the cosine between two steps, and the change in their rate
_MEMORY, _LONGEST_JUMP = 12, 2.0
_NOT_OF_Q = ("entropy", "step")  # arrays that an engine keeps beside q


def _blocks(shared: SharedQ | None) -> list[dict[str, np.ndarray]]:
    return (shared.arrays or []) if shared else []


class _SharedLayout(NamedTuple):
    """The arrays of the shared latents' q as one vector. Positive ones go by their logarithms."""

    places: list[tuple[int, str, tuple[int, ...], bool]]  # block, key, shape, and if it is positive

    @classmethod
    def of(cls, estimate: Estimate) -> "_SharedLayout":
        blocks = [] if estimate.is_exact else _blocks(estimate.shared)
        arrays = ((n, k, a) for n, q in enumerate(blocks) for k, a in q.items())
        return cls([(n, k, a.shape, bool(a.min() > 0)) for n, k, a in arrays if k not in _NOT_OF_Q])

    def encode(self, shared: SharedQ | None) -> tuple[np.ndarray, np.ndarray]:
        """The vector, and the scales of its entries."""
        parts, scales = [np.zeros(0)], [np.zeros(0)]
        for block, key, _, positive in self.places:
            array = _blocks(shared)[block][key].ravel()
            parts.append(np.log(array) if positive else array)
            size = 1.0 if positive else np.abs(array).max() or 1.0
            scales.append(np.full(len(array), 1 / size / np.sqrt(len(array))))
        return np.concatenate(parts), np.concatenate(scales)

    def decode(self, vector: np.ndarray, like: SharedQ | None) -> SharedQ:
        blocks = [dict(q) for q in _blocks(like)]
        for block, key, shape, positive in self.places:
            part, vector = np.split(vector, [math.prod(shape)])
            blocks[block][key] = (np.exp(part) if positive else part).reshape(shape)
            # With this entropy any update is better, so none of this q is kept.
            blocks[block]["entropy"] = np.full_like(blocks[block]["entropy"], -np.inf)
        return SharedQ(blocks)


class Anderson(Accelerator):
    """It extrapolates the parameters in `coordinates`, and `refit` sets any others to match.

    An approximate q of shared latents has slow directions of its own, so it is extrapolated too.
    """

    def __init__(self, coordinates: Coordinates, refit: Refit) -> None:
        self._coordinates, self._refit = coordinates, refit
        self._images: deque[np.ndarray] = deque(maxlen=_MEMORY)
        self._residuals: deque[np.ndarray] = deque(maxlen=_MEMORY)
        self._expected, self._calls, self._trust, self._failures, self._rest = 0, 0, 1.0, 0, 0
        self._layout = _SharedLayout([])
        self._last = self._plain_gain = 0.0  # F at the last call, and the last gain of plain EM
        self._has_jumped = self._pays = False
        self._fed = self._offered = np.zeros(0)  # the shared q that an E-step went on from

    def propose(self, step: Step) -> Estimate | None:
        layout = _SharedLayout.of(step.current)
        if step.number != self._expected or layout != self._layout:  # the memory is stale
            self._images.clear()
            self._residuals.clear()
            self._calls, self._layout = 0, layout
        self._expected, now = step.number + 1, step.current.free_energy
        self._plain_gain = self._plain_gain if self._has_jumped else now - self._last
        self._last, self._has_jumped = now, False
        if (further := self._extrapolated(step)) is None:
            return None
        own, self._offered = np.split(further, [len(further) - len(self._fed)])
        shared = layout.decode(self._offered, step.current.shared) if layout.places else None
        if (estimate := step.attempt(self._coordinates.decode(own), self._refit, shared)) is None:
            self.judge(False)
        else:  # with shared latents it takes two passes over the data, as two plain steps would
            self._pays = shared is None or estimate.free_energy - now > 1.5 * self._plain_gain
        return estimate

    def _extrapolated(self, step: Step) -> np.ndarray | None:
        old, new = step.current.params, step.plain.params
        self._calls += 1
        if self._calls < _FIRST_RECORDED - 1:
            return None
        fed, (self._fed, shared_scales) = self._fed, self._layout.encode(step.current.shared)
        if self._calls < _FIRST_RECORDED:
            return None
        image = np.append(self._coordinates.encode(new), self._fed)
        self._images.append(image)
        self._residuals.append(image - np.append(self._coordinates.encode(old), fed))
        self._rest -= 1
        if self._calls <= _PLAIN_STEPS and len(self._images) > _RECORDED:
            self._images.popleft()
            self._residuals.popleft()
        if self._rest >= 0 or len(self._images) < 3:
            return None
        scales = np.append(self._coordinates.scales(new, step.curvatures), shared_scales)
        residuals = np.array(self._residuals) * scales
        if self._calls < _PLAIN_STEPS and not _is_closing_in(residuals[-3:]):
            return None
        self._calls = max(self._calls, _PLAIN_STEPS)
        changes = np.diff(residuals, axis=0)
        norms = np.linalg.norm(changes, axis=1) + 1e-300
        changes /= norms[:, None]
        gram = changes @ changes.T + 1e-10 * np.eye(len(changes))
        mixture = -np.linalg.solve(gram, changes @ residuals[-1]) / norms
        jump = mixture @ np.diff(self._images, axis=0)
        if not np.isfinite(jump).all() or not jump.any():
            return None
        if (jump * scales) @ residuals[-1] < 0:  # it points back at a saddle that EM is leaving
            jump = -jump
        longest = np.abs(jump * scales).max() + 1e-300
        return image + jump * self._trust * min(1, _LONGEST_JUMP / longest)

    def judge(self, accepted: bool) -> None:
        self._fed = self._offered if accepted else self._fed
        self._trust = min(1.0, self._trust * 2) if accepted else max(self._trust / 4, 1 / 64)
        self._has_jumped = accepted
        self._failures = 0 if accepted and self._pays else self._failures + 1
        if self._layout.places:  # such a proposal takes two passes over the data
            self._rest = min(3 * self._failures, 8)
        else:
            self._rest = min(self._failures, 8) if self._failures > 1 else 0


def _is_closing_in(steps: np.ndarray) -> bool:
    """Whether three steps shrink along one line at one rate: only one slow direction is left.

    On the way to the edge of a domain the rate keeps falling, and haste there can stall EM.
    """
    lengths = np.linalg.norm(steps, axis=1)
    straight = np.vecdot(steps[1:], steps[:-1]) > _STRAIGHT * lengths[1:] * lengths[:-1]
    before, rate = 1 - lengths[1:] / lengths[:-1]
    return bool(straight.all() and abs(rate - before) < _STEADY * rate)
