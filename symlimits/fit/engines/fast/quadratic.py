"""The gradient and Hessian of a log density in some of its nodes, as one vector and matrix."""

from functools import lru_cache

import numpy as np
import sympy as sp

from ....derive.expectations.rules import in_canonical_order
from ....derive.posterior.derivatives import Derivatives, derivatives
from ....derive.posterior.kinds import varying_in_hessian
from ....expressions import Variable
from ....graph import Factor
from ....lowering import Values, compiled
from ..stack import Stack


class Quadratic:
    """The gradient and the negative Hessian of some factors' log density, which is quadratic.

    Each is compiled as a whole, so that its parts share work. `pairs` lists the unknowns that meet
    in a factor, and `varying` the random variables that keep the Hessian from being one matrix.
    """

    def __init__(self, factors: tuple[Factor, ...], unknowns: frozenset[Variable]) -> None:
        sums: Derivatives = {}
        for factor in factors:
            found = derivatives(factor.log_density, tuple(in_canonical_order(*unknowns)))
            sums.update({key: sums[key] + a if key in sums else a for key, a in found.items()})
        self._nodes = [key[0] for key in sums if len(key) == 1]
        self.pairs = [key for key in sums if len(key) == 2]
        self._value = sp.Add(*(factor.log_density for factor in factors))
        self._first, self._second = [sums[v,] for v in self._nodes], [sums[p] for p in self.pairs]
        self.varying = varying_in_hessian(factors, unknowns)

    def gradient(self, stack: Stack, values: Values) -> np.ndarray:
        """(states, points, H), at the values of the unknowns. At 0 it is the linear term."""
        return stack.vector(self._nodes, compiled(*self._first)(values))

    def precision(self, stack: Stack, values: Values) -> np.ndarray:
        """(states, points, H, H). The leading axes of both may have the length 1."""
        return stack.matrix(self.pairs, compiled(*self._second)(values))

    def expansion(self, stack: Stack, values: Values) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log density, the gradient and the precision, in less time than one by one."""
        value, *arrays = compiled(self._value, *self._first, *self._second)(values)
        first, second = arrays[: len(self._nodes)], arrays[len(self._nodes) :]
        return value, stack.vector(self._nodes, first), stack.matrix(self.pairs, second)


quadratic = lru_cache(maxsize=128)(Quadratic)
