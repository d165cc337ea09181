"""A first guess at the states of categorical latents, from features with one row for each."""

import itertools
from collections.abc import Iterator

import numpy as np

from ..kernels.discrete_chain.forward_backward import forward_backward
from ..kernels.patterns import clusters, profiles

_OWN_TOPIC = 0.6  # the share of a point's rows that take the point's own state
_ROUNDS, _BINS, _CLUSTERINGS = 5, 100, 5
_UNLIKELY = 1e-4  # stands in for an impossible move, while the states are only being matched


def of_entries(
    features: np.ndarray, entries: int, count: int, rng: np.random.Generator, settle: bool
) -> np.ndarray:
    """Each entry of an array clusters what the entries before it leave unexplained."""
    states = []
    for _ in range(entries):
        states.append(clusters(features, count, rng, settle))
        features = features - _centres(features, np.eye(count)[states[-1]])[states[-1]]
    return np.stack(states, 1)


def of_topics(
    symbols: np.ndarray, lengths: np.ndarray, count: int, rng: np.random.Generator, settle: bool
) -> np.ndarray:
    """A single symbol says little, so rows lean towards the cluster of their whole point.

    A missing symbol is -1.
    """
    points = profiles(symbols, lengths, count, rng)

    def unexplained(states: np.ndarray) -> float:
        return np.sum((points - _centres(points, np.eye(count)[states])[states]) ** 2)

    # EM cannot part two topics that start as one, so the best of several clusterings is taken.
    tries = (clusters(points, count, rng, settle) for _ in range(_CLUSTERINGS if settle else 1))
    own = np.repeat(min(tries, key=unexplained), lengths)
    return np.where(rng.random(len(own)) < _OWN_TOPIC, own, rng.integers(count, size=len(own)))


def of_chain(
    features: np.ndarray,
    lengths: np.ndarray,
    first: np.ndarray,
    moves: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """A path that these probabilities allow. Clusters alone would take the states in any order."""
    # Only the zeros count: the rest are mostly a guess too, and would dictate how long states last.
    chain = [np.where(table > 1e-9, 0, -np.inf) for table in (first, moves)]
    best, highest = np.zeros(len(features), dtype=int), -np.inf
    for states in _labellings(features, lengths, first, moves, rng):
        probs = np.eye(len(moves))[states]
        for _ in range(_ROUNDS):  # EM for spherical clusters, with the chain held
            centres = _centres(features, probs)
            squares = np.sum(features**2, 1)[:, None] - 2 * features @ centres.T
            squares = np.maximum(squares + np.sum(centres**2, 1), 0)
            variance = np.vdot(probs, squares) / features.size + 1e-12
            emissions = -(squares.T / variance + features.shape[1] * np.log(variance)) / 2
            posterior = forward_backward(chain[0], chain[1], emissions, lengths)
            probs = posterior.probs.T
        if (evidence := posterior.log_evidence.sum()) > highest:
            best, highest = probs.argmax(1), evidence
    return best


def _labellings(
    features: np.ndarray,
    lengths: np.ndarray,
    first: np.ndarray,
    moves: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Stretches of time, and clusters that heed time more or less, named in their order."""
    count, starts = len(moves), np.cumsum(lengths) - lengths
    time = (np.arange(len(features)) - np.repeat(starts, lengths)) / np.repeat(lengths, lengths)
    spread = np.sqrt(np.mean(np.sum(features**2, 1))) + 1e-300
    reached = [first]
    for _ in range(count):
        reached.append(reached[-1] + reached[-1] @ moves)
    order = np.lexsort([-reached[-1], np.sum(np.array(reached) == 0, 0)])
    yield order[_segments(features, time, count)]
    for weight in (0, 0, 1, 3):
        states = clusters(np.c_[features, weight * spread * (time - 0.5)], count, rng, True)
        when = _centres(time[:, None], np.eye(count)[states])[:, 0]
        states = order[np.argsort(np.argsort(when))][states]
        yield states
        if not weight:
            yield _matched(states, starts, first, moves)


def _segments(features: np.ndarray, time: np.ndarray, count: int) -> np.ndarray:
    """The best cut of [0, 1) into stretches with one mean each, by dynamic programming."""
    bins = (time * _BINS).astype(int)
    sums = np.zeros((_BINS + 1, features.shape[1]))
    np.add.at(sums, bins + 1, features)
    sums, sizes = sums.cumsum(0), np.bincount(bins + 1, minlength=_BINS + 1).cumsum()
    spans = sizes - sizes[:, None]  # [start, end]
    explained = np.sum((sums - sums[:, None]) ** 2, 2) / np.maximum(spans, 1)
    explained[spans <= 0] = -np.inf
    best, starts, cuts = explained[0], [], [_BINS]
    for _ in range(count - 1):
        starts.append(np.argmax(best[:, None] + explained, 0))
        best = np.max(best[:, None] + explained, 0)
    for start in reversed(starts):
        cuts.insert(0, start[cuts[0]])
    return np.searchsorted(cuts, bins, side="right")


def _matched(
    states: np.ndarray, starts: np.ndarray, first: np.ndarray, moves: np.ndarray
) -> np.ndarray:
    """The states renamed, a few at a time, for as long as that makes their path likelier."""
    count = len(moves)
    later = np.setdiff1d(np.arange(len(states)), starts)
    pairs = np.bincount(states[later - 1] * count + states[later], minlength=count**2)
    opening = np.bincount(states[starts], minlength=count)
    log_first, log_moves = np.log(first + _UNLIKELY), np.log(moves + _UNLIKELY)

    def score(names: np.ndarray) -> float:
        return opening @ log_first[names] + pairs @ log_moves[np.ix_(names, names)].ravel()

    def neighbours(names: np.ndarray) -> Iterator[np.ndarray]:
        yield names
        for a, b in itertools.combinations(range(count), 2):
            yield np.where(names == a, b, np.where(names == b, a, names))
            yield np.where((a <= names) & (names <= b), a + b - names, names)

    names = np.arange(count)
    for _ in range(count):
        if (better := max(neighbours(names), key=score)) is names:
            break
        names = better
    return names[states]


def _centres(features: np.ndarray, members: np.ndarray) -> np.ndarray:
    return members.T @ features / np.maximum(members.sum(0), 1e-12)[:, None]
