"""E softplus(η), E σ(η) and E η σ(η) for η = c + Bz with independent bits, at any number of bits.

softplus(η) = η/2 + log 2 + ∫₀^∞ (1 - cos ηt) / (t sinh πt) dt, so the means follow from η's
characteristic function, which is a product over the bits. By Poisson's summation formula, the
midpoint rule with the step 2π/P lacks Σₖ 2 (-1)ᵏ (1 - cosh kη) / (k (exp(kP) + 1)), where P exceeds
every |η|. The first terms are values at the poles t = ±ik, and adding them halves the number of
nodes. The error is about 1e-9 at most.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_LAST_NODE, _GROUP = 7.4, 4
_FAINT = 2.4  # the weights fall like exp(-πt), so from this node on single precision is enough
_POLES, _DIGITS = np.array([1.0, -1.0, 2.0, -2.0]), 25.0  # the terms left out are below exp(-25)
_NUDGE = 1e-20  # a complex step: it puts the slope of E exp(kη) into the imaginary part
_BLOCK_ENTRIES, _FEWEST_COLUMNS = 2**15, 300  # of an array over points, and units times nodes
_WIDEST_RANGE, _RANGE_OF_POLES = 2e4, 100


class _Nodes(NamedTuple):
    """The characteristic function is taken at t = -ik for each of the `poles`, and then at `t`."""

    poles: np.ndarray
    t: np.ndarray
    step: float

    def phases(self, angles: np.ndarray) -> np.ndarray:
        """exp(it · angle), along a new last axis."""
        turns = np.repeat(np.exp(1j * self.step * angles)[..., None], len(self.t), -1)
        turns[..., 0] = np.exp(1j * self.t[0] * angles)
        at_poles = np.exp(angles[..., None] * self.poles) * (1 + 1j * _NUDGE * angles[..., None])
        return np.concatenate([at_poles, turns.cumprod(-1)], -1)

    def weights(self) -> np.ndarray:
        """(nodes, 2, 3): in each mean, of the real part less 1 and of the imaginary part."""
        k, t, weights = self.poles, self.t, np.zeros((len(self.poles) + len(self.t), 2, 3))
        of_poles, of_nodes = np.split(weights, [len(k)])
        period, kernel = 2 * np.pi / self.step, self.step / np.sinh(np.pi * t)
        residue = -np.cos(np.pi * k) * np.sign(k) / (np.exp(period * abs(k)) + 1)
        of_poles[:, 0, 0], of_poles[:, 0, 1] = residue / k, residue
        of_nodes[:, 0, 0], of_nodes[:, 1, 1] = -kernel / t, kernel
        # η sin ηt is the slope in t of 1 - cos ηt, so the third integral is taken by parts.
        # Its poles are then double, and each has two terms.
        of_nodes[:, 0, 2] = -kernel * np.pi / np.tanh(np.pi * t)
        of_poles[:, 1, 2] = residue / _NUDGE
        of_poles[:, 0, 2] = -residue * np.sign(k) * period / (1 + np.exp(-period * abs(k)))
        return weights


def mean_logits(offsets: np.ndarray, slopes: np.ndarray, phi: np.ndarray) -> np.ndarray:
    shift = phi @ slopes[:, 0] if slopes.shape[1] == 1 else np.einsum("nj,jnu->nu", phi, slopes)
    return offsets + shift


def logistic_means(offsets: np.ndarray, slopes: np.ndarray, phi: np.ndarray) -> np.ndarray:
    """(3, points, units), for offsets (n, units) and slopes (bits, n, units), where n may be 1."""
    if phi.shape[1] <= 8 and len(offsets) == slopes.shape[1] == 1:
        states = np.arange(2 ** len(slopes))[:, None] >> np.arange(len(slopes)) & 1
        logits = offsets + states @ slopes[:, 0]
        softplus = np.logaddexp(0, logits)
        sigmoid = np.exp(logits - softplus)
        return _products(1 - phi.T, phi.T).T @ np.stack([softplus, sigmoid, logits * sigmoid])
    reach = np.max(np.abs(offsets + slopes.sum(0) / 2) + np.abs(slopes).sum(0) / 2, 0)
    on = _in_groups(phi.T)
    probs = _products(1 - on, on).transpose(1, 2, 0)
    tables = [probs.copy(), np.where(probs > 1e-15, probs, 0).astype(np.float32, order="C")]
    means = np.zeros((3, len(phi), offsets.shape[1]))
    for units, nodes in _blocks(reach, len(phi)):
        own, weights = (offsets[:, units], slopes[:, :, units]), nodes.weights()
        sums = np.zeros((len(phi), len(units), 3))
        for points, some, waves in (
            _by_bit(*own, phi, nodes) if slopes.shape[1] > 1 else _by_group(*own, tables, nodes)
        ):
            parts = waves.view(real := waves.real.dtype).reshape(-1, 2 * waves.shape[2])
            found = parts.dot(weights[some].reshape(-1, 3).astype(real))
            sums[points] += found.reshape(-1, len(units), 3)
        means[:, :, units] += (sums - weights[:, 0].sum(0)).transpose(2, 0, 1)
    means[..., ~(reach < _WIDEST_RANGE)] = np.nan
    means[::2] += mean_logits(offsets, slopes, phi) / 2
    means[:2] += [[[np.log(2)]], [[0.5]]]
    return means


def _blocks(reach: np.ndarray, points: int) -> Iterator[tuple[np.ndarray, _Nodes]]:
    """Some units of like reach, and some of their nodes."""
    left, room = np.argsort(-reach), max(_FEWEST_COLUMNS, _BLOCK_ENTRIES // points)
    left = left[reach[left] < _WIDEST_RANGE]
    while len(left):
        poles = _POLES if reach[left[0]] < _RANGE_OF_POLES else _POLES[:0]
        step = 2 * np.pi / (reach[left[0]] + _DIGITS / (1 + len(poles) / 2))
        nodes = np.arange(step / 2, _LAST_NODE, step)
        units, left = np.split(left, [max(1, room // len(nodes))])
        for n, t in enumerate(np.array_split(nodes, -(-len(nodes) // room))):
            yield units, _Nodes(poles[:0] if n else poles, t, step)


Waves = Iterator[tuple[slice, slice, np.ndarray]]  # some points, some nodes, (points, units, nodes)


def _some_points(count: int, columns: int) -> Iterator[slice]:
    size = max(1, _BLOCK_ENTRIES // columns)
    return (slice(start, start + size) for start in range(0, count, size))


def _by_bit(offsets: np.ndarray, slopes: np.ndarray, phi: np.ndarray, nodes: _Nodes) -> Waves:
    """The characteristic function, where each point has slopes of its own."""
    for points in _some_points(len(phi), offsets.shape[1] * len(nodes.t)):
        waves = nodes.phases(offsets[points] if len(offsets) > 1 else offsets)
        for on, slope in zip(phi[points].T[:, :, None, None], slopes[:, points], strict=True):
            waves = waves * (1 - on + on * nodes.phases(slope))
        yield points, slice(None), waves


def _by_group(offsets: np.ndarray, slopes: np.ndarray, tables: list, nodes: _Nodes) -> Waves:
    """The same for common slopes: each group of bits takes a matrix product over its states.

    `tables` has the probabilities (groups, points, states), in double and in single precision.
    """
    of_bits = nodes.phases(_in_groups(slopes[:, 0]))
    of_states = _products(np.ones(_GROUP), of_bits).swapaxes(0, 1)
    if len(offsets) == 1:
        of_states[0] *= nodes.phases(offsets)
    faint = len(nodes.poles) + np.searchsorted(nodes.t, _FAINT)
    for some, table in zip((slice(faint), slice(faint, None)), tables, strict=True):
        own = of_states[..., some].astype(np.result_type(table, 1j), order="C")
        columns = own.reshape(*own.shape[:2], -1).view(table.dtype)
        for points in _some_points(table.shape[1], own[0, 0].size) if own.size else ():
            factors = (
                probs[points] @ of_group for probs, of_group in zip(table, columns, strict=True)
            )
            waves = next(factors).view(own.dtype)
            for factor in factors:
                waves *= factor.view(own.dtype)
            waves = waves.reshape(-1, *own.shape[2:])
            if len(offsets) > 1:
                waves *= nodes.phases(offsets[points])[..., some]
            yield points, some, waves


def _in_groups(by_bit: np.ndarray) -> np.ndarray:
    """(bits of a group, groups, ...). Zeros fill the gaps, as bits that are never on."""
    filling = np.zeros((-len(by_bit) % _GROUP, *by_bit.shape[1:]))
    return np.concatenate([by_bit, filling]).reshape(_GROUP, -1, *by_bit.shape[1:])


def _products(off: np.ndarray, on: np.ndarray) -> np.ndarray:
    """For each joint state of the bits on the first axis, the product of their factors."""
    found = np.ones((2 ** len(on), *on.shape[1:]), on.dtype)
    for n in range(len(on)):
        np.multiply(found[: 2**n], on[n], out=found[2**n : 2 ** (n + 1)])
        found[: 2**n] *= off[n]
    return found
