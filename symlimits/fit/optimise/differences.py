"""Newton's method for a function that gives only its gradient, such as F.

The Hessian comes from differences of the gradient. Each measurement is taken along the directions
that the last one whitened, so curvatures that differ by many decades are resolved in a few rounds.
"""

from collections.abc import Iterator

import numpy as np

from .quasi_newton import MEMORY, Function, Memory, line_search

_DIFFERENCE = 1e-3  # in whitened units
_RESOLVED = 1e-3  # the least curvature that one measurement can tell from 0
_FLATTEST = 1e6  # the longest whitened direction, in the units of the scales
_LONGEST_STEP = 2.0  # in a logarithm
_LONGEST_DIFFERENCE = 0.01  # of the longest step
_LEAST_STEPS = 8  # after each Hessian


class DifferenceNewton:
    """`scales` has a rough root of each curvature, and `logarithmic` marks the logarithms.

    `decrement` is the root of twice the gain that the last step was promised.
    """

    def __init__(self, function: Function, scales: np.ndarray, logarithmic: np.ndarray) -> None:
        self._function, self._logarithmic = function, logarithmic
        self._scales = np.maximum(scales, 1e-150)[:, None]
        self._basis = np.eye(len(scales)) / self._scales
        self.decrement, self.is_crawling = np.inf, False
        self._reach = _LONGEST_STEP  # of any other coordinate. It grows while long steps succeed

    def ascend(self, x: np.ndarray, negligible: float, crawl: float) -> Iterator[np.ndarray]:
        """Each better point, until the gain that is promised or found is `negligible`.

        It `is_crawling`, and ends, once several steps together gain no more than `crawl`.
        """
        value, gradient = self._function(x)
        values = [value]
        while np.isfinite(value) and self._whiten(x, gradient):
            memory, before = Memory(maxlen=MEMORY), value
            for _ in range(max(_LEAST_STEPS, len(x))):
                step = memory.direction(gradient, lambda slope: self._basis @ (slope @ self._basis))
                self.decrement = float(np.sqrt(abs(step @ gradient)))
                step /= max(1.0, self._sizes(step[:, None])[0])
                found = line_search(self._function, x, value, gradient, step, backtracks=6)
                if found is None:
                    break
                step, value, new_gradient = found
                memory.add(step, gradient, new_gradient)
                x, gradient = x + step, new_gradient
                lengths = np.abs(step * self._scales[:, 0])[~self._logarithmic]
                self._reach = max(self._reach, 4 * lengths.max(initial=0))
                yield x
                if self.decrement**2 < 1e-2 * negligible:
                    return
                values.append(value)
                if len(values) > _LEAST_STEPS and value - values[-1 - _LEAST_STEPS] < crawl:
                    self.is_crawling = True
                    return
            if value - before <= negligible:
                return

    def _sizes(self, moves: np.ndarray) -> np.ndarray:
        """Of each column, relative to the longest step that is allowed."""
        limits = np.where(self._logarithmic[:, None], _LONGEST_STEP, self._reach / self._scales)
        return np.abs(moves / limits).max(0)

    def _whiten(self, x: np.ndarray, gradient: np.ndarray) -> bool:
        """False if the function has no value beside x. Negative curvature counts by its size."""
        basis, changes = self._basis, []
        lengths = np.minimum(_DIFFERENCE, _LONGEST_DIFFERENCE / self._sizes(basis))
        for direction, length in zip(basis.T, lengths, strict=True):
            value, moved = self._function(x + length * direction)
            if not (np.isfinite(value) and np.isfinite(moved).all()):
                return False
            changes.append((gradient - moved) / length)
        # Of the two measurements of an entry, that with the longer difference is the less noisy.
        trust = (lengths * np.linalg.norm(basis * self._scales, axis=0))[:, None] ** 2
        weighted = trust * (np.array(changes) @ basis)
        curvatures, turn = np.linalg.eigh((weighted + weighted.T) / (trust + trust.T))
        basis = basis @ turn / np.sqrt(np.maximum(np.abs(curvatures), _RESOLVED))
        directions, sizes, _ = np.linalg.svd(basis * self._scales)
        self._basis = directions * np.minimum(sizes, _FLATTEST) / self._scales
        return True
