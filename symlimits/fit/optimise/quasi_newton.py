"""L-BFGS ascent that keeps its memory between calls, and never goes down.

Successive M-steps maximise nearly the same function, so the curvature that one has learned saves
the next most of its passes over the data. scipy's optimisers start afresh each time.
"""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

Function = Callable[[np.ndarray], tuple[float, np.ndarray]]

LONGEST_STEP = 4.0
_STEEPEST = 1e6
MEMORY, _BACKTRACKS = 20, 25


class Memory(deque[tuple[np.ndarray, np.ndarray, float]]):
    """The last steps, each with the fall of the gradient over it, and their product."""

    def add(self, step: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
        if (curvature := step @ (before - after)) > 1e-10 * (step @ before):
            self.append((step, before - after, curvature))

    def direction(
        self, gradient: np.ndarray, solve: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """The two-loop recursion. `solve` applies the first guess at the inverse curvature."""
        direction, weights = gradient.copy(), []
        for step, change, curvature in reversed(self):
            weights.append(step @ direction / curvature)
            direction -= weights[-1] * change
        direction = solve(direction)
        for (step, change, curvature), weight in zip(self, reversed(weights), strict=True):
            direction += (weight - change @ direction / curvature) * step
        return direction


class QuasiNewton:
    def __init__(self) -> None:
        self._memory = Memory(maxlen=MEMORY)

    def ascend(
        self, function: Function, x: np.ndarray, scales: np.ndarray
    ) -> Iterator[tuple[np.ndarray, float]]:
        """Each better point, and the step to it in natural units. It ends when none is found."""
        scales = np.maximum(scales, 1e-150)
        value, gradient = function(x)
        reach, stretch = LONGEST_STEP, 1.0
        while np.isfinite(value) and np.isfinite(gradient).all() and gradient.any():
            step = self._direction(gradient, scales) * stretch
            step *= min(1.0, reach / np.abs(step * scales).max())
            found = line_search(function, x, value, gradient, step)
            if found is None and not self._memory:
                return
            if found is None:
                self._memory.clear()
                continue
            step, value, new_gradient = found
            self._memory.add(step, gradient, new_gradient)
            # On a straight slope no curvature says how far to go.
            straight = abs(step @ (gradient - new_gradient)) < 1e-3 * (step @ gradient)
            stretch = 4 * stretch if straight else 1.0
            length = float(np.abs(step * scales).max())
            x, gradient, reach = x + step, new_gradient, max(LONGEST_STEP, 4 * length)
            yield x, length

    def _direction(self, gradient: np.ndarray, scales: np.ndarray) -> np.ndarray:
        size = 1.0
        if self._memory:
            _, change, curvature = self._memory[-1]
            size = curvature / np.sum((change / scales) ** 2)
        return self._memory.direction(gradient, lambda vector: vector / scales**2 * size)


def line_search(
    function: Function,
    x: np.ndarray,
    value: float,
    gradient: np.ndarray,
    step: np.ndarray,
    noise: float = 0.0,
    backtracks: int = _BACKTRACKS,
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """A step that gains, with the value and gradient after it. `noise` is the values' error."""
    rounding = 4e-15 * (1 + abs(value))
    for _ in range(backtracks):
        promised = gradient @ step
        if not promised > 0 or np.array_equal(x + step, x):
            return None
        new_value, new_gradient = function(x + step)
        gain = new_value - value
        # Near the top the gain is lost in rounding, but the gradient still tells.
        flatter = gain >= -rounding - noise and abs(new_gradient @ step) <= 0.9 * promised
        # A step may gain overall, and yet end so deep in a barrier that none leads out again.
        usable = np.isfinite(new_gradient).all() and new_gradient @ step > -_STEEPEST * promised
        if usable and (gain > max(1e-4 * promised, rounding) or flatter):
            return step, new_value, new_gradient
        if promised < rounding and new_gradient @ step > 0:
            return None
        parabola = promised / (2 * (promised - gain)) if gain < promised else 0.0
        step = step * np.clip(np.nan_to_num(parabola), 0.1, 0.5)
    return None
