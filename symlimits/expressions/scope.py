"""Where in a data point a factor occurs, and so what its mean ⟨·⟩ runs over."""

from enum import StrEnum
from typing import Any

import numpy as np


class Scope(StrEnum):
    """The values are the words that exported statistics end in, so they must stay."""

    POINT = "point"  # once in each data point
    FIRST = "first"  # at the first step of a chain
    NEXT = "next"  # at each later step
    STEP = "step"  # at every step of a chain, or in every row of a plate
    SHARED = "shared"  # once in all the data, so that each of N points has 1/N of it

    def occurrences(self, length: Any) -> Any:
        """How often it occurs in a data point of this length: a dim, a number or an array.

        What is shared counts as 1 here, since every data point sees it.
        """
        if self is Scope.STEP:
            return length
        return length - 1 if self is Scope.NEXT else length**0

    def rows(self, lengths: np.ndarray) -> np.ndarray:
        """The steps that its mean runs over, in sequences that lie end to end.

        A data point as a whole is represented by its first step.
        """
        first = np.cumsum(lengths) - lengths
        if self in (Scope.POINT, Scope.FIRST, Scope.SHARED):
            return first
        chosen = np.ones(lengths.sum(), dtype=bool)
        chosen[first] = self is Scope.STEP
        return np.flatnonzero(chosen)
