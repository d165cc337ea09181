"""One-hot data held as its indices, so that a fit's cost does not grow with points times states."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..errors import SymlimitsError

_MOST_DENSE_ENTRIES = 2**29
_PROJECTED_ENTRIES = 2**19


class OneHot(NDArrayOperatorsMixin):
    """An array that is `values` at the index `states` along one axis, and 0 elsewhere.

    The two have one shape, with length 1 on that `axis`, which is negative.
    Choosing rows, products, `xlogy` and `contract` keep this form. All else gets the dense array,
    so code that does not know this class is still right.
    """

    def __init__(self, states: np.ndarray, values: np.ndarray, axis: int, length: int) -> None:
        self.states, self.values = states, values
        self.axis, self.length, self.ndim = axis, length, self.states.ndim
        shape = list(self.states.shape)
        shape[axis] = length
        self.shape = tuple(shape)

    @classmethod
    def of(cls, states: np.ndarray, length: int) -> "OneHot":
        """With a new last axis."""
        indices = states.astype(np.intp)[..., None]
        return cls(indices, np.broadcast_to(1.0, indices.shape), -1, length)

    def gathered(self, dense: Any) -> np.ndarray:
        """The entries of an array that meet this one's `values`."""
        dense = np.asarray(dense)
        if dense.ndim < -self.axis or dense.shape[self.axis] == 1:
            return dense
        ndim = max(dense.ndim, self.ndim)
        dense, states = (a[(None,) * (ndim - a.ndim)] for a in (dense, self.states))
        return np.take_along_axis(dense, states, self.axis)

    def with_values(self, values: np.ndarray) -> "OneHot":
        states, values = np.broadcast_arrays(self.states, values)
        return OneHot(states, values, self.axis, self.length)

    def projected(self, rng: np.random.Generator) -> np.ndarray:
        """A few random directions in the place of the last axis. They keep distances, roughly."""
        width = np.clip(_PROJECTED_ENTRIES // self.states.size, 2, 64)
        return self.values * rng.standard_normal((self.length, width))[self.states[..., 0]]

    def _each(self, change: Callable[[np.ndarray], np.ndarray], added: int = 0) -> "OneHot":
        return OneHot(change(self.states), change(self.values), self.axis - added, self.length)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if (entries := self.states.size * self.length) > _MOST_DENSE_ENTRIES:
            raise SymlimitsError(
                f"This needs an array over all rows and all {self.length:,} states of a "
                f"categorical variable, with {entries:,} entries. Pass fewer rows at a time."
            )
        dense = np.zeros(self.shape, dtype or float)
        np.put_along_axis(dense, self.states, self.values, self.axis)
        return dense

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options:
            others = [operand for operand in inputs if operand is not self]
            if ufunc is np.negative:
                return self.with_values(-self.values)
            scaled = ufunc is np.multiply or (ufunc is np.divide and inputs[0] is self)
            if scaled and len(others) == 1:
                return self.with_values(ufunc(self.values, self.gathered(others[0])))
        dense = (np.asarray(x) if isinstance(x, OneHot) else x for x in inputs)
        return getattr(ufunc, method)(*dense, **options)

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        if keys[0] is Ellipsis:  # compiled code adds axes among the last ones
            if all(k is None or (isinstance(k, slice) and k == slice(None)) for k in keys[1:]):
                kept = [position for position, k in enumerate(keys[1:]) if k is not None]
                after = keys[1:][kept[self.axis] :] if len(kept) >= -self.axis else keys[1:]
                return self._each(lambda a: a[key], sum(k is None for k in after))
        elif all(k is not Ellipsis for k in keys):
            used = sum(np.ndim(k) if np.asarray(k).dtype == bool else k is not None for k in keys)
            if used <= self.ndim + self.axis:
                return self._each(lambda a: a[key])
        return np.asarray(self)[key]

    def take(self, indices: Any, axis: Any = None, **options: Any) -> Any:
        if axis == 0 and self.ndim + self.axis and options.get("out") is None:
            return self._each(lambda a: a.take(indices, 0))
        return np.asarray(self).take(indices, axis, **options)

    def repeat(self, repeats: Any, axis: Any = None) -> Any:
        if axis == 0:
            return self.take(np.arange(len(self)).repeat(repeats), 0)
        return np.asarray(self).repeat(repeats, axis)

    @property
    def size(self) -> int:
        return self.states.size * self.length

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)


def states_of(array: Any) -> np.ndarray:
    """Where the 1 lies along the last axis, whether the array is dense or held as indices."""
    return array.states[..., 0] if isinstance(array, OneHot) else array.argmax(-1)
