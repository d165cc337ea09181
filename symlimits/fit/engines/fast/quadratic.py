"""The gradient and Hessian of a log density in some of its nodes, as one vector and matrix."""

from functools import lru_cache

import numpy as np

from ....derive.expectations.rules import in_canonical_order
from ....derive.posterior.derivatives import Derivatives, derivatives
from ....derive.posterior.kinds import varying_in_hessian
from ....expressions import Variable
from ....graph import Factor
from ....lowering import Compiled, Values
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
        self._first = Compiled([sums[node,] for node in self._nodes])
        self._second = Compiled([sums[pair] for pair in self.pairs])
        self.varying = varying_in_hessian(factors, unknowns)

    def gradient(self, stack: Stack, values: Values) -> np.ndarray:
        """(states, points, H), at the values of the unknowns. At 0 it is the linear term."""
        return stack.vector(self._nodes, self._first(values))

    def precision(self, stack: Stack, values: Values) -> np.ndarray:
        """(states, points, H, H). The leading axes of both may have the length 1."""
        return stack.matrix(self.pairs, self._second(values))


quadratic = lru_cache(maxsize=128)(Quadratic)
