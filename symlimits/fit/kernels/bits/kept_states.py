"""Each point's best states of many bits: the search for better ones, and sums over them.

A state is packed into 64-bit words, so the states kept have the shape (points, states, words).
"""

import itertools
from collections.abc import Callable

import numpy as np

from ..time_blocks import first_steps

# (points, their states (parents, points, bits)) -> the log joint after each single flip
Neighbours = Callable[[np.ndarray, np.ndarray], np.ndarray]

_BRANCHES = 2


def unpacked(words: np.ndarray, count: int) -> np.ndarray:
    """The first `count` bits (..., count) of packed states (..., words), as 0 and 1."""
    octets = np.ascontiguousarray(words, dtype="<u8").view(np.uint8)
    return np.unpackbits(octets, axis=-1, count=count, bitorder="little")


def first_states(points: int, states: int, bits: int) -> np.ndarray:
    """Those with the fewest bits on."""
    masks = _single_bits(bits)
    sets = (
        list(on) for size in range(bits + 1) for on in itertools.combinations(range(bits), size)
    )
    return np.tile([masks[on].sum(0) for on in itertools.islice(sets, states)], (points, 1, 1))


def _single_bits(bits: int) -> np.ndarray:
    masks, at = np.zeros((bits, -(-bits // 64)), dtype=np.uint64), np.arange(bits)
    masks[at, at // 64] = np.uint64(1) << (at % 64).astype(np.uint64)
    return masks


def _largest(scores: np.ndarray, count: int) -> np.ndarray:
    """For each row, where its largest entries are, as indices into the flat array."""
    count = min(count, scores.shape[1])
    columns = np.argpartition(scores, -count, axis=1)[:, -count:]
    return columns + scores.shape[1] * np.arange(len(scores))[:, None]


def _proposals(
    best: np.ndarray, points: np.ndarray, barred: np.ndarray, wanted: int, neighbours: Neighbours
) -> tuple[np.ndarray, np.ndarray]:
    """The best states one flip from `best`, or from the most promising of its own neighbours.

    Some of those have a bit switched off at any cost: that is how one cause replaces another.
    """
    bits, bars = barred.shape[1], np.nonzero(barred)
    masks, state = _single_bits(bits), unpacked(best, bits)
    (near,) = neighbours(points, state[None])
    near[bars] = -np.inf
    sides = (np.where(state == on, near, -np.inf) for on in (0, 1))
    branches = np.hstack([_largest(side, _BRANCHES) % bits for side in sides])
    parents = np.concatenate([best[:, None], best[:, None] ^ masks[branches]], axis=1)
    further = neighbours(points, unpacked(parents[:, 1:].swapaxes(0, 1), bits))
    further[:, bars[0], bars[1]] = -np.inf
    scores = np.hstack([near, *further])
    chosen = _largest(scores, wanted)
    states = parents.reshape(-1, masks.shape[1]).take(chosen // bits, 0)
    return states ^ masks.take(chosen % bits, 0), scores.take(chosen)


def _repeats(states: np.ndarray) -> np.ndarray:
    """Whether each state equals an earlier one of its point, as (points, states)."""
    order = np.lexsort(states.transpose(2, 0, 1))
    order += states.shape[1] * np.arange(len(states))[:, None]
    ordered, repeated = states.reshape(order.size, -1).T.take(order, 1), np.zeros(order.size, bool)
    repeated[order[:, 1:]] = np.all(ordered[..., 1:] == ordered[..., :-1], axis=0)
    return repeated.reshape(order.shape)


def search(
    kept: np.ndarray,
    scores: np.ndarray,
    bits: int,
    neighbours: Neighbours,
    points: np.ndarray,
    afresh: np.ndarray,
    otherwise: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Better states and their log joints: for these points, with the best one first.

    Each point climbs from its best state or, where `afresh` says so, from all bits off. With
    `otherwise` those first climb without the bits of their best state, to find a rival to it.

    `scores` (N, states) has the log joints of `kept`, `points` (n,) the indices of those to search,
    and `afresh` is a mask (n,).
    """
    kept, scores, count = kept.copy(), scores.copy(), kept.shape[1]
    at, height = kept[points, scores[points].argmax(1)], scores[points].max(1)
    barred = unpacked(at, bits).view(bool) & (afresh & otherwise)[:, None]
    at[afresh], height[afresh] = 0, -np.inf
    for _ in range(2 * bits):
        if not len(points):
            break
        states, values = _proposals(at, points, barred, count + 4 * _BRANCHES, neighbours)
        top = np.arange(len(points)), values.argmax(1)
        rising = (values[top] > height) & np.any(states[top] != at, axis=1)
        at[rising], height[rising] = states[top][rising], values[top][rising]
        going = rising | barred.any(1)
        at, height, barred = at[going], height[going], (barred & rising[:, None])[going]
        states, values = np.hstack([kept[points], states]), np.hstack([scores[points], values])
        values[_repeats(states)] = -np.inf
        order = np.argsort(-values, axis=1, kind="stable")[:, :count]
        order += values.shape[1] * np.arange(len(points))[:, None]
        kept[points] = states.reshape(-1, kept.shape[2]).take(order, 0)
        scores[points] = values.take(order)
        points = points[going]
    return kept, scores


class Flips:
    """Each state as its point's `first` (points, bits), plus a few flips of ±1.

    A quadratic form then needs only a state's flips, and the pairs of them.
    """

    def __init__(self, kept: np.ndarray, bits: int) -> None:
        self._shape, self.first = kept.shape[:2], unpacked(kept[:, 0], bits).astype(float)
        differing = unpacked(kept ^ kept[:, :1], bits).view(bool)
        self._state, bit = np.divmod(np.flatnonzero(differing), bits)
        self._place = self._state // kept.shape[1] * bits + bit  # in an array (points, bits)
        self._sign = 1 - 2 * self.first.take(self._place)
        # Each flip is paired with those that follow it in its state.
        flips = np.arange(len(bit))
        later = np.bincount(self._state).cumsum()[self._state] - flips - 1
        left = np.repeat(flips, later)
        right = np.arange(len(left)) + (flips + 1 - first_steps(later))[left]
        signs = self._sign[left] * self._sign[right]
        self._pairs = self._state[left], bit[left] * bits + bit[right], signs

    def gains(self, fields: np.ndarray, coupling: np.ndarray) -> np.ndarray:
        """fields·z + z'Jz/2 of each state (points, states), less that of the first."""
        slopes, (state, entry, sign) = fields + self.first @ coupling, self._pairs
        single = ((1 - 2 * self.first) * slopes + np.diagonal(coupling) / 2).take(self._place)
        paired = _sums(state, sign * coupling.take(entry), self._shape)
        return _sums(self._state, single, self._shape) + paired

    def moments(
        self, probs: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each point's means, and the sum of the points' covariances under `weights`."""
        scale, (state, entry, sign) = 1.0 if weights is None else weights[:, None], self._pairs
        shift = _sums(self._place, probs.take(self._state) * self._sign, self.first.shape)
        upper = _sums(entry, sign * (probs * scale).take(state), 2 * shift.shape[1:])
        second = upper + upper.T + np.diag(np.abs(shift * scale).sum(0))
        return self.first + shift, second - (shift * scale).T @ shift


def _sums(places: np.ndarray, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.bincount(places, values, shape[0] * shape[1]).reshape(shape).astype(float, copy=False)


def coupled_neighbours(
    at_zero: np.ndarray, fields: np.ndarray, J: np.ndarray, points: np.ndarray, parents: np.ndarray
) -> np.ndarray:
    """The `Neighbours` of the log joint at_zero (N,) + fields (N, bits) · z + z'Jz/2."""
    states, fields = parents.astype(float), fields[points]
    slopes = (states.reshape(-1, len(J)) @ J).reshape(states.shape)
    slopes += fields
    heights = at_zero[points] + np.einsum("pnj,pnj->pn", states, fields + slopes) / 2
    np.negative(slopes, out=slopes, where=states > 0)
    slopes += np.diagonal(J) / 2
    return np.add(slopes, heights[..., None], out=slopes)
