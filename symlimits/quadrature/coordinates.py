"""A node's values as functions of coordinates that range over the whole real line."""

from typing import NamedTuple

import numpy as np

from .grids import log_normal_density

_LARGEST = 300.0  # of a logarithm, so that squares stay finite


class Mapped(NamedTuple):
    """The values, and the logarithm of the map's Jacobian in each entry."""

    values: np.ndarray
    log_jacobian: np.ndarray


class IntervalMap(NamedTuple):
    """Each entry lies between two ends, which may be infinite.

    Where they are equal the entry is known. Its coordinate then gets a standard normal density in
    the place of the Jacobian, so that it integrates to 1 and drops out.
    """

    low: np.ndarray
    high: np.ndarray

    def __call__(self, x: np.ndarray) -> Mapped:
        return Mapped(*self._by_kind(x, False))

    def pull_back(self, x: np.ndarray, gradient: np.ndarray, jacobian_weight: float) -> np.ndarray:
        """The gradient in x, from that in the values, plus a multiple of the log Jacobian's."""
        of_values, of_jacobian = self._by_kind(x, True)
        return np.where(of_values == 0, 0.0, gradient * of_values) + jacobian_weight * of_jacobian

    def _by_kind(self, x: np.ndarray, slopes: bool) -> list[np.ndarray]:
        """The values and the log Jacobian, or the `slopes` of those two."""
        low, high = self
        if not low.any() and np.all(high == np.inf) and -_LARGEST < x.min() <= x.max() < _LARGEST:
            return [*np.broadcast_arrays(np.exp(x), 1.0 if slopes else x, low, high)[:2]]
        above, below, known = np.isfinite(low), np.isfinite(high), low == high
        found: list = [1.0, 0.0] if slopes else [x, 0.0]

        def put(chosen: np.ndarray, *arrays: np.ndarray | float) -> None:
            pairs = zip(arrays, found, strict=True)
            found[:] = (
                arrays if chosen.all() else [np.where(chosen, new, old) for new, old in pairs]
            )

        if (one_end := above != below).any():
            distance = np.exp(np.clip(x, -_LARGEST, _LARGEST)) * np.where(above, 1.0, -1.0)
            if slopes:
                put(one_end, distance, 1.0)
            else:  # what is clipped must gain no mass
                put(one_end, np.where(above, low, high) + distance, np.minimum(x, 2 * _LARGEST - x))
        if (between := above & below & ~known).any():
            width, near = high - low, np.exp(-np.minimum(np.abs(x), _LARGEST))
            share = near / (1 + near)  # of the width, from the nearer end
            if slopes:
                put(between, width * share * (1 - share), np.sign(x) * (2 * share - 1))
            else:
                values = np.where(x > 0, high - width * share, low + width * share)
                # No value may round to an end, since a density can have a pole there.
                values = np.clip(values, np.nextafter(low, high), np.nextafter(high, low))
                put(between, values, np.log(width) - np.abs(x) - 2 * np.log(1 + near))
        if known.any():
            put(known, *((0.0, -x) if slopes else (low, log_normal_density(x))))
        return [*np.broadcast_arrays(*found, x, low, high)[:2]]


class SimplexMap(NamedTuple):
    """The softmax along the last axis. The mean of x is spare, and gets a normal density."""

    def __call__(self, x: np.ndarray) -> Mapped:
        logs = x - x.max(-1, keepdims=True)
        logs -= np.log(np.exp(logs).sum(-1, keepdims=True))
        spare = log_normal_density(x.mean(-1, keepdims=True)) / x.shape[-1]
        return Mapped(np.exp(np.maximum(logs, -_LARGEST)), logs + spare)

    def pull_back(self, x: np.ndarray, gradient: np.ndarray, jacobian_weight: float) -> np.ndarray:
        values, size = self(x).values, x.shape[-1]
        through = values * (gradient - np.sum(values * gradient, -1, keepdims=True))
        return through + jacobian_weight * (1 - size * values - x.mean(-1, keepdims=True) / size)
