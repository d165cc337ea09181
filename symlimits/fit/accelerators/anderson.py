"""Anderson acceleration of the EM map."""

from collections import deque
from typing import Any

import numpy as np

from ..optimise.bijectors import Coordinates
from ..problem import Estimate
from .base import Accelerator, Refit, Step

_PLAIN_STEPS = 12  # these choose the optimum, unless their path is straight before that
_FIRST_RECORDED, _RECORDED = 4, 4
_STRAIGHT, _STEADY = 0.995, 0.03  # the cosine between two steps, and the change in their rate
_MEMORY, _LONGEST_JUMP = 12, 2.0


class Anderson(Accelerator):
    """It extrapolates the parameters in `coordinates`, and `refit` sets any others to match."""

    def __init__(self, coordinates: Coordinates, refit: Refit) -> None:
        self._coordinates, self._refit = coordinates, refit
        self._images: deque[np.ndarray] = deque(maxlen=_MEMORY)
        self._residuals: deque[np.ndarray] = deque(maxlen=_MEMORY)
        self._expected, self._calls, self._trust, self._failures, self._rest = 0, 0, 1.0, 0, 0

    def propose(self, step: Step) -> Estimate | None:
        if step.number != self._expected:  # others took the steps since, so the memory is stale
            self._images.clear()
            self._residuals.clear()
            self._calls = 0
        self._expected = step.number + 1
        if (further := self._extrapolated(step)) is None:
            return None
        if (estimate := step.attempt(further, self._refit)) is None:
            self.judge(False)
        return estimate

    def _extrapolated(self, step: Step) -> dict[str, Any] | None:
        old, new = step.current.params, step.plain.params
        self._calls += 1
        if self._calls < _FIRST_RECORDED:
            return None
        image = self._coordinates.encode(new)
        self._images.append(image)
        self._residuals.append(image - self._coordinates.encode(old))
        self._rest -= 1
        if self._calls <= _PLAIN_STEPS and len(self._images) > _RECORDED:
            self._images.popleft()
            self._residuals.popleft()
        if self._rest >= 0 or len(self._images) < 3:
            return None
        scales = self._coordinates.scales(new, step.curvatures)
        residuals = np.array(self._residuals) * scales
        if self._calls < _PLAIN_STEPS and not _is_closing_in(residuals[-3:]):
            return None
        self._calls = max(self._calls, _PLAIN_STEPS)
        changes = np.diff(residuals, axis=0)
        norms = np.linalg.norm(changes, axis=1) + 1e-300
        changes /= norms[:, None]
        gram = changes @ changes.T + 1e-10 * np.eye(len(changes))
        jump = (
            -np.linalg.solve(gram, changes @ residuals[-1]) / norms @ np.diff(self._images, axis=0)
        )
        if not np.isfinite(jump).all() or not jump.any():
            return None
        if (jump * scales) @ residuals[-1] < 0:  # it points back at a saddle that EM is leaving
            jump = -jump
        longest = np.abs(jump * scales).max() + 1e-300
        return self._coordinates.decode(
            image + jump * self._trust * min(1, _LONGEST_JUMP / longest)
        )

    def judge(self, accepted: bool) -> None:
        self._trust = min(1.0, self._trust * 2) if accepted else max(self._trust / 4, 1 / 64)
        self._failures = 0 if accepted else self._failures + 1
        self._rest = min(self._failures, 8) if self._failures > 1 else 0


def _is_closing_in(steps: np.ndarray) -> bool:
    """Whether three steps shrink along one line at one rate: only one slow direction is left.

    On the way to the edge of a domain the rate keeps falling, and haste there can stall EM.
    """
    lengths = np.linalg.norm(steps, axis=1)
    straight = np.vecdot(steps[1:], steps[:-1]) > _STRAIGHT * lengths[1:] * lengths[:-1]
    before, rate = 1 - lengths[1:] / lengths[:-1]
    return bool(straight.all() and abs(rate - before) < _STEADY * rate)
