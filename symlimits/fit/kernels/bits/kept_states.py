"""Each point's best states of many bits: the search for better ones, and sums over them.

A state is packed into 64-bit words, so the states kept have the shape (points, states, words).
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

# (points, their states (parents, points, bits)) -> the log joint after each single flip
Neighbours = Callable[[np.ndarray, np.ndarray], np.ndarray]

_BRANCHES = 2


def unpacked(words: np.ndarray, count: int) -> np.ndarray:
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
    """Whether each state equals an earlier one of its point. A clash of hashes only loses one."""
    keys = states[..., 0]
    for word in range(1, states.shape[-1]):
        keys = (keys ^ (keys >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
        keys = (keys ^ (keys >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93) + states[..., word]
    order = np.argsort(keys, axis=1, kind="stable") + keys.shape[1] * np.arange(len(keys))[:, None]
    ordered, repeated = keys.take(order), np.zeros(keys.size, dtype=bool)
    repeated[order[:, 1:]] = ordered[:, 1:] == ordered[:, :-1]
    return repeated.reshape(keys.shape)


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
    """The few bits in which each state differs from its point's first."""

    def __init__(self, kept: np.ndarray, bits: int) -> None:
        self.shape, self.first = kept.shape[:2], unpacked(kept[:, 0], bits).astype(float)
        differing = unpacked(kept ^ kept[:, :1], bits).view(bool)
        self.state, self.bit = np.divmod(np.flatnonzero(differing), bits)
        self.place = self.state // kept.shape[1] * bits + self.bit  # in an array (points, bits)
        self.sign = 1 - 2 * self.first.take(self.place)

    def _pairs(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each two flips of a state: the state, their place in the coupling, and their sign."""
        left, apart = np.flatnonzero(self.state[1:] == self.state[:-1]), 1
        while len(left):
            right = left + apart
            places = self.bit[left] * self.first.shape[1] + self.bit[right]
            yield self.state[left], places, self.sign[left] * self.sign[right]
            left, apart = left[:-1][np.diff(left) == 1], apart + 1

    def gains(self, fields: np.ndarray, coupling: np.ndarray) -> np.ndarray:
        """fields·z + z'Jz/2 of each state, less that of the first."""
        single = flip_gains(self.first, fields, coupling).take(self.place)
        gains = _sums(self.state, single, self.shape)
        for state, places, sign in self._pairs():
            gains += _sums(state, sign * coupling.take(places), self.shape)
        return gains

    def moments(
        self, probs: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each point's means, and the sum of the points' covariances under `weights`."""
        weighted = shift = _sums(self.place, probs.take(self.state) * self.sign, self.first.shape)
        if weights is not None:
            probs, weighted = probs * weights[:, None], shift * weights[:, None]
        upper = np.zeros(2 * shift.shape[1:])
        for state, places, sign in self._pairs():
            upper += _sums(places, sign * probs.take(state), upper.shape)
        second = upper + upper.T + np.diag(np.abs(weighted).sum(0))
        return self.first + shift, second - weighted.T @ shift


def _sums(places: np.ndarray, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.bincount(places, values, shape[0] * shape[1]).reshape(shape).astype(float, copy=False)


def flip_gains(states: np.ndarray, fields: np.ndarray, coupling: np.ndarray) -> np.ndarray:
    """The change in fields·z + z'Jz/2 from flipping each bit."""
    gains = (states.reshape(-1, len(coupling)) @ coupling).reshape(states.shape)
    gains += fields
    np.negative(gains, out=gains, where=states > 0)
    gains += np.diagonal(coupling) / 2
    return gains
