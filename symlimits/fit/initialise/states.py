"""A first guess at the states of categorical latents, from features with one row for each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..kernels.discrete_chain.forward_backward import forward_backward
from ..kernels.patterns import clusters, profiles

_OWN_TOPIC = 0.6  # the share of a point's rows that take the point's own state
_ROUNDS, _CLUSTERINGS = 5, 5
_UNLIKELY = 1e-4  # stands in for an impossible move, while the states are only being matched


class Chain(NamedTuple):
    """The probabilities of the first state (K), and those of the moves (K from, K to)."""

    first: np.ndarray
    moves: np.ndarray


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
    features: np.ndarray, lengths: np.ndarray, chain: Chain, rng: np.random.Generator
) -> np.ndarray:
    """A path that these probabilities allow. Clusters alone would take the states in any order."""
    # Only the zeros count: the rest are mostly a guess too, and would dictate how long states last.
    first, moves = (np.where(table > 1e-9, 0, -np.inf) for table in chain)
    best, highest = np.zeros(len(features), dtype=int), -np.inf
    for states in _labellings(features, lengths, chain, rng):
        probs = np.eye(len(moves))[states]
        for _ in range(_ROUNDS):  # EM for spherical clusters, with the chain held
            centres = _centres(features, probs)
            squares = np.sum(features**2, 1)[:, None] - 2 * features @ centres.T
            squares = np.maximum(squares + np.sum(centres**2, 1), 0)
            variance = np.vdot(probs, squares) / features.size + 1e-12
            emissions = -(squares.T / variance + features.shape[1] * np.log(variance)) / 2
            posterior = forward_backward(first, moves, emissions, lengths)
            probs = posterior.probs.T
        if (evidence := posterior.log_evidence.sum()) > highest:
            best, highest = probs.argmax(1), evidence
    return best


def _labellings(
    features: np.ndarray, lengths: np.ndarray, chain: Chain, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Equal stretches of time, and clusters that heed time more or less, named in their order."""
    count, starts = len(chain.moves), np.cumsum(lengths) - lengths
    time = (np.arange(len(features)) - np.repeat(starts, lengths)) / np.repeat(lengths, lengths)
    spread = np.sqrt(np.mean(np.sum(features**2, 1))) + 1e-300
    reached = [chain.first]
    for _ in range(count):
        reached.append(reached[-1] + reached[-1] @ chain.moves)
    order = np.lexsort([-reached[-1], np.sum(np.array(reached) == 0, 0)])
    yield order[(time * count).astype(int)]
    for weight in (0, 0, 1, 3):
        states = clusters(np.c_[features, weight * spread * (time - 0.5)], count, rng, True)
        when = _centres(time[:, None], np.eye(count)[states])[:, 0]
        states = order[np.argsort(np.argsort(when))][states]
        yield states
        if not weight:
            yield _matched(states, starts, chain, rng)


def _matched(
    states: np.ndarray, starts: np.ndarray, chain: Chain, rng: np.random.Generator
) -> np.ndarray:
    """The states, renamed so that their path is likely. A state of its own precedes each start."""
    from scipy.optimize import quadratic_assignment

    count, before = len(chain.moves), np.roll(states, 1)
    before[starts] = count
    pairs = np.histogram2d(before, states, np.arange(count + 2))[0]
    logs = np.log(np.pad(np.vstack([chain.moves, chain.first]), [(0, 0), (0, 1)]) + _UNLIKELY)
    options = {"maximize": True, "partial_match": [[count, count]], "P0": "randomized", "rng": rng}
    tries = (quadratic_assignment(pairs, logs, options=options) for _ in range(_CLUSTERINGS))
    return max(tries, key=lambda found: found.fun).col_ind[states]


def _centres(features: np.ndarray, members: np.ndarray) -> np.ndarray:
    return members.T @ features / np.maximum(members.sum(0), 1e-12)[:, None]
