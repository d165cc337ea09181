"""A function of one variable as a table of polynomials, for when it is called at many nodes."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

_REACH, _PANELS_PER_UNIT, _DEGREE = 32, 8, 6
_TOLERANCE = 2e-12
_CHECKS = np.array([0.001, 0.4, 0.999])


class Tabulated:
    """Outside the table, and on any panel that fails its check, the function itself is called."""

    def __init__(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self._function = function

    @cached_property
    def _table(self) -> np.ndarray:
        """Coefficients by falling power and panel. The outer two panels stand for the outside."""
        nodes = (1 + np.polynomial.chebyshev.chebpts1(_DEGREE + 1)) / 2
        starts = np.arange(-_REACH * _PANELS_PER_UNIT, _REACH * _PANELS_PER_UNIT)
        u = (starts + np.append(nodes, _CHECKS)[:, None]) / _PANELS_PER_UNIT
        values, wanted = np.split(self._function(u) + 0 * u, [len(nodes)])
        table = np.linalg.solve(np.vander(nodes), values)
        error = np.abs(np.vander(_CHECKS, len(nodes)) @ table - wanted).max(0)
        table[:, ~(error <= _TOLERANCE * np.abs(values).max(0))] = np.nan
        return np.pad(table, [(0, 0), (1, 1)], constant_values=np.nan)

    def __call__(self, u: np.ndarray) -> np.ndarray:
        within = u * _PANELS_PER_UNIT
        whole = np.floor(within)
        within -= whole
        panel = np.clip(whole + (_REACH * _PANELS_PER_UNIT + 1), 0, 2**30).astype(np.intp)
        result = self._table[0].take(panel, mode="clip")
        for coefficients in self._table[1:]:
            result *= within
            result += coefficients.take(panel, mode="clip")
        if (outside := np.isnan(result)).any():
            result[outside] = self._function(u[outside])
        return result
