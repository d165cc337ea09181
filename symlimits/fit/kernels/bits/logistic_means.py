"""E softplus(η), E σ(η) and E η σ(η) for η = c + Bz with independent bits, at any number of bits.

softplus(η) = η/2 + log 2 + ∫₀^∞ (1 - cos ηt) / (t sinh πt) dt, so the means follow from η's
characteristic function, which is a product over the bits. The trapezoid rule converges
geometrically once 2π / step exceeds every |η|. The error is about 1e-9 at most.
"""

from collections.abc import Iterator

import numpy as np

_MARGIN, _LAST_NODE, _GROUP = 25.0, 7.4, 4
_FAINT = 2.4  # the weights fall like exp(-πt), so from this node on single precision is enough
_BLOCK_ENTRIES = 2**16  # of an array over points, units and nodes
_WIDEST_RANGE = 2e4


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
    means = np.zeros((offsets.shape[1], len(phi), 3))
    for units, t, step in _blocks(reach, len(phi)):
        # Against the real and the imaginary parts. η sin ηt is the slope in t of 1 - cos ηt,
        # so the third integral is taken by parts.
        kernel, weights = step / np.sinh(np.pi * t), np.zeros((len(t), 2, 3))
        weights[:, 0, 0], weights[:, 1, 1] = -kernel / t, kernel
        weights[:, 0, 2] = -kernel * np.pi / np.tanh(np.pi * t)
        sums = -weights[:, 0].sum(0)
        for nodes, waves in _waves(offsets[:, units], slopes[:, :, units], phi, tables, t, step):
            parts = waves.view(real := waves.real.dtype).reshape(len(phi) * len(units), -1)
            sums = sums + parts.dot(weights[nodes].reshape(-1, 3).astype(real))
        means[units] += sums.reshape(len(phi), -1, 3).swapaxes(0, 1)
    means[~(reach < _WIDEST_RANGE)] = np.nan
    half = (offsets + np.einsum("nj,jnu->nu", phi, slopes)) / 2
    return means.T + np.stack([half + np.log(2), np.full(half.shape, 0.5), half])


def _blocks(reach: np.ndarray, points: int) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Some units of like reach, some of their nodes, and the step between those."""
    left, room = np.argsort(-reach), max(1, _BLOCK_ENTRIES // points)
    left = left[reach[left] < _WIDEST_RANGE]
    while len(left):
        step = 2 * np.pi / (reach[left[0]] + _MARGIN)
        nodes = np.arange(step / 2, _LAST_NODE, step)
        units, left = np.split(left, [max(1, room // len(nodes))])
        for t in np.array_split(nodes, -(-len(nodes) // max(room, 16))):
            yield units, t, step


def _waves(
    offsets: np.ndarray,
    slopes: np.ndarray,
    phi: np.ndarray,
    tables: list[np.ndarray],
    t: np.ndarray,
    step: float,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some of the nodes, and the characteristic function with the axes (points, units, those).

    `tables` has the probabilities (groups, points, states), in double and in single precision.
    """

    def phases(angles: np.ndarray) -> np.ndarray:
        turns = np.repeat(np.exp(1j * step * angles)[..., None], len(t), -1)
        turns[..., 0] = np.exp(1j * t[0] * angles)
        return turns.cumprod(-1)

    of_offsets = phases(offsets)
    if slopes.shape[1] > 1:
        for on, slope in zip(phi.T[:, :, None, None], slopes, strict=True):
            of_offsets = of_offsets * (1 - on + on * phases(slope))
        yield np.arange(len(t)), of_offsets
        return
    of_bits = phases(_in_groups(slopes[:, 0]))
    for nodes, table in zip((t < _FAINT, t >= _FAINT), tables, strict=True):
        if not nodes.any():
            continue
        dtype = np.result_type(table, 1j)
        waves, turns = (a.compress(nodes, -1).astype(dtype) for a in (of_offsets, of_bits))
        of_states = _products(np.ones(_GROUP, dtype), turns).reshape(2**_GROUP, len(table), -1)
        for group, probs in enumerate(table):  # by a matrix product over the group's states
            factor = probs @ of_states[:, group].view(table.dtype)
            factor = factor.view(dtype).reshape(len(phi), *waves.shape[1:])
            waves = np.multiply(factor, waves, out=factor)
        yield nodes, waves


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
