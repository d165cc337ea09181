"""Quick ways to find structure in centred features (points, columns).

Scores, causes and bits come back as (points, `count`), or with fewer columns where it says so.
"""

import numpy as np


def principal_components(features: np.ndarray, count: int) -> tuple[np.ndarray, bool]:
    """Up to `count` scores of unit variance, and whether they leave anything unexplained."""
    wide = features.shape[1] > len(features)
    variances, vectors = np.linalg.eigh(features @ features.T if wide else features.T @ features)
    rank = int(np.sum(variances > 1e-12 * variances[-1]))
    vectors = vectors[:, ::-1][:, : min(count, rank)]
    scores = vectors if wide else features @ vectors
    signs = np.sign(vectors.T @ np.sqrt(np.arange(1, len(vectors) + 1)))  # eigh's are arbitrary
    return scores * np.where(signs, signs, 1) / np.sqrt(np.mean(scores**2, 0)), rank > count


def profiles(
    symbols: np.ndarray, lengths: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """For each point a unit vector, along the `count` main directions of its counts of symbols.

    The counts are scaled as in correspondence analysis, so that frequent symbols do not take over.
    A symbol of -1 is left out.
    """
    from scipy.sparse import csr_array

    seen, symbols = symbols >= 0, np.maximum(symbols, 0)
    totals = np.bincount(symbols, seen)
    totals += totals.mean() / 10 + 1e-9  # a symbol that occurs once is no direction
    entries = seen / np.sqrt(totals[symbols] * np.repeat(lengths, lengths))
    table = csr_array((entries, symbols, np.append(0, np.cumsum(lengths))))
    basis = rng.standard_normal((len(lengths), count + 5))
    for _ in range(4):  # subspace iteration (Halko, Martinsson & Tropp 2011)
        basis = np.linalg.qr(table @ (table.T @ basis))[0]
    along = table.T @ basis
    variances, vectors = np.linalg.eigh(along.T @ along)
    points = basis @ vectors[:, -count:][:, variances[-count:] >= 1e-12 * variances[-1]]
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-300)


def _seeds(features: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++ (Arthur & Vassilvitskii 2007)."""
    norms = np.sum(features**2, 1)
    chosen: list[int] = []
    nearest = np.full(len(features), np.inf)
    for _ in range(count):
        weights = nearest if 0 < nearest.sum() < np.inf else np.ones(len(features))
        tried = rng.choice(len(features), 3 if chosen else 1, p=weights / weights.sum())
        distances = norms[tried, None] + norms - 2 * features[tried] @ features.T
        options = np.clip(distances, 0, nearest)
        best = options.sum(1).argmin()
        chosen.append(tried[best])
        nearest = options[best]
    return features[chosen]


def clusters(
    features: np.ndarray, count: int, rng: np.random.Generator, settle: bool
) -> np.ndarray:
    """Each point's cluster (points,), by k-means if it may `settle`, or else its nearest seed."""
    centres, labels = _seeds(features, count, rng), np.zeros(len(features), dtype=int)
    for _ in range(20 if settle else 1):
        before, labels = labels, np.argmax(features @ centres.T - np.sum(centres**2, 1) / 2, 1)
        if np.mean(before != labels) < 2e-3:
            break
        members = np.eye(count)[labels]
        sizes = members.sum(0)[:, None]
        centres = np.where(sizes > 0, members.T @ features / np.maximum(sizes, 1), centres)
    return labels


def resemblances(features: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each bit is on, more or less, for the points that resemble an exemplar of its own."""
    likeness = features @ _seeds(features, count, rng).T
    likeness /= likeness.std(0) + 1e-300
    likeness += rng.standard_normal(likeness.shape)
    return 1.0 * (likeness > np.quantile(likeness, 1 - np.clip(2 / count, 0.05, 0.4), axis=0))


def _along_tails(features: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The points along up to `count` directions in which the whitened data is most skewed."""
    if not features.any():
        return np.empty((len(features), 0))
    scores, _ = principal_components(features, count)
    directions = scores[rng.integers(len(scores), size=min(10 * count, 300))].T
    for _ in range(12):  # the tensor power method, from many of the points
        unit = directions / (np.linalg.norm(directions, axis=0) + 1e-300)
        along = scores @ unit
        powers = along * along
        directions = scores.T @ powers
    chosen: list[int] = []
    for candidate in np.argsort(-np.mean(powers * along, 0)):
        if len(chosen) < count and np.all(np.abs(unit[:, candidate] @ unit[:, chosen]) < 0.6):
            chosen.append(candidate)
    return along[:, chosen]


def independent_causes(features: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` scores of unit variance, each with its longer tail on the positive side.

    As many as the data has directions come from FastICA (Hyvärinen 1999).
    """
    scores = features @ _seeds(features, count, rng).T
    scores /= scores.std(0) + 1e-300
    scores = (scores + rng.standard_normal(scores.shape)) / np.sqrt(2)
    if not features.any():
        return scores
    white, _ = principal_components(features, count)
    directions = rng.standard_normal((white.shape[1],) * 2)
    for _ in range(50):
        left, _, right = np.linalg.svd(directions)
        along = white @ (rotation := left @ right)
        slopes = np.tanh(along)
        directions = white.T @ slopes - np.sum(1 - slopes**2, 0) * rotation
    scores[:, : white.shape[1]] = along * np.where(np.sum(along**3, 0) < 0, -1, 1)
    return scores


def skewed_causes(features: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` bits. A cause that is mostly off skews the data along its own direction."""
    along = _along_tails(features, count, rng)
    on = along > 0.5
    for _ in range(5):  # two-means, on each direction
        high, low = (np.sum(along * side, 0) / np.maximum(side.sum(0), 1) for side in (on, ~on))
        on = along > (high + low) / 2
    return 1.0 * (on ^ (rng.random(on.shape) < 0.02))
