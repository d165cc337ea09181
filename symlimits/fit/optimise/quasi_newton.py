"""L-BFGS ascent that keeps its memory between calls, and never goes down.

Successive M-steps maximise nearly the same function, so the curvature that one has learned saves
the next most of its passes over the data. scipy's optimisers start afresh each time.
"""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

Function = Callable[[np.ndarray], tuple[float, np.ndarray]]

_MEMORY, _BACKTRACKS, _LONGEST_STEP = 20, 25, 4.0


class QuasiNewton:
    def __init__(self) -> None:
        self._pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)

    def ascend(
        self, objective: Function, x: np.ndarray, scales: np.ndarray
    ) -> Iterator[tuple[np.ndarray, float]]:
        """Each better point, and the step to it in natural units. It ends when none is found."""
        scales = np.maximum(scales, 1e-150)
        value, slope = objective(x)
        reach = _LONGEST_STEP
        while np.isfinite(value) and np.isfinite(slope).all() and slope.any():
            step = self._direction(slope, scales)
            step *= min(1.0, reach / np.abs(step * scales).max())
            found = _line_search(objective, x, value, slope, step)
            if found is None and not self._pairs:
                return
            if found is None:
                self._pairs.clear()
                continue
            step, value, new_slope = found
            change = slope - new_slope
            if (bend := step @ change) > 1e-10 * (step @ slope):
                self._pairs.append((step, change, bend))
            length = float(np.abs(step * scales).max())
            x, slope, reach = x + step, new_slope, max(_LONGEST_STEP, 4 * length)
            yield x, length

    def _direction(self, slope: np.ndarray, scales: np.ndarray) -> np.ndarray:
        direction, weights = slope.copy(), []
        for step, change, bend in reversed(self._pairs):
            weights.append(step @ direction / bend)
            direction -= weights[-1] * change
        direction /= scales**2
        if self._pairs:
            _, change, bend = self._pairs[-1]
            direction *= bend / np.sum((change / scales) ** 2)
        for (step, change, bend), weight in zip(self._pairs, reversed(weights), strict=True):
            direction += (weight - change @ direction / bend) * step
        return direction


def _line_search(
    objective: Function, x: np.ndarray, value: float, slope: np.ndarray, step: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray] | None:
    rounding = 4e-15 * (1 + abs(value))
    for _ in range(_BACKTRACKS):
        promised = slope @ step
        if not promised > 0 or np.array_equal(x + step, x):
            return None
        new_value, new_slope = objective(x + step)
        gain = new_value - value
        # Near the top the gain is lost in rounding, but the slope still tells.
        flatter = gain >= -rounding and abs(new_slope @ step) <= 0.9 * promised
        if np.isfinite(new_slope).all() and (gain > max(1e-4 * promised, rounding) or flatter):
            return step, new_value, new_slope
        if promised < rounding and new_slope @ step > 0:
            return None
        parabola = promised / (2 * (promised - gain)) if gain < promised else 0.0
        step = step * np.clip(np.nan_to_num(parabola), 0.1, 0.5)
    return None
