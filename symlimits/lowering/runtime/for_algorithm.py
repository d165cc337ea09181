"""What a whole exported algorithm needs besides formulas: reading data, and passing messages."""

import itertools
import math

import numpy as np

from .for_numpy import Array
from .shared import logdet, logsumexp


def complete(values: Array, ndim: int) -> Array:
    if np.ndim(values) != ndim or not np.isfinite(values := np.asarray(values, float)).all():
        raise ValueError(f"This data needs {ndim} axes, rows first, and no missing entry.")
    return values


def labels(values: Array, ndim: int, count: int) -> Array:
    """The states of a categorical variable, as ints."""
    if not np.isin(values := complete(values, ndim), np.arange(count)).all():
        raise ValueError(f"Categorical data must hold the ints from 0 to {count - 1}.")
    return values.astype(int)


def in_rows(data: Array, groups: Array, ranks: dict[str, int]) -> dict[str, Array]:
    """Lay the repeated nodes out in rows. `ranks` has the number of axes of one row of each.

    The result also has the data point of each row, and the row before it in that point, or -1.
    """
    if "<point>" in data:
        return data
    rows, owners = {name: data[name] for name in data}, groups
    for name, rank in ranks.items() if groups is None else ():
        parts = data[name] if isinstance(data[name], list | tuple) else np.asarray(data[name])
        parts = parts if np.ndim(parts[0]) > rank else [parts]
        rows[name] = np.concatenate(parts)
        owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    if any(len(rows[name]) != len(owners) for name in ranks):
        raise ValueError(f"{', '.join(ranks)} and the groups must have the same number of rows.")
    _, first, point = np.unique(owners, return_index=True, return_inverse=True)
    point = np.argsort(np.argsort(first))[point]  # in order of first appearance
    for name in rows.keys() - ranks.keys():
        if len(rows[name]) == len(point) > len(first):  # a value of a point, given in each row
            rows[name] = np.asarray(rows[name])[np.sort(first)]
    order, before = np.argsort(point, kind="stable"), np.full(len(point), -1)
    before[order[1:]] = np.where(np.diff(point[order]) == 0, order[:-1], -1)
    return {**rows, "<point>": point, "<before>": before}


def sum_by(index: Array, values: Array, size: int) -> Array:
    """Entry i is the sum of the rows whose index is i."""
    total = np.zeros((size, *np.shape(values)[1:]))
    np.add.at(total, index, values)
    return total


def joint_states(*nodes: tuple[int, tuple[int, ...]]) -> list[Array]:
    """All joint values of some nodes, each given as (values of one entry, shape)."""
    ranges = [range(count) for count, shape in nodes for _ in range(math.prod(shape))]
    table = np.array(list(itertools.product(*ranges)))
    parts = np.split(table, np.cumsum([math.prod(shape) for _, shape in nodes])[:-1], axis=1)
    return [part.reshape(-1, *shape) for part, (_, shape) in zip(parts, nodes, strict=True)]


def xlogy(x: Array, y: Array) -> Array:
    """x log y, with 0 log 0 = 0."""
    return x * np.log(np.where((x == 0) & (y == 0), 1.0, y))


def softmax(x: Array) -> Array:
    """Over the last axis."""
    weights = np.exp(x - np.max(x, -1, keepdims=True))
    return weights / np.sum(weights, -1, keepdims=True)


def forward_backward(log_weights: Array, log_moves: Array, before: Array) -> tuple[Array, Array]:
    """q(state) for each row, and q(previous state, state) for each row that has a move."""
    later = np.flatnonzero(before >= 0)
    forward, backward = np.array(log_weights), np.array(log_weights)
    for t, move in zip(later, log_moves, strict=True):
        forward[t] += logsumexp(forward[before[t]][..., None, :] + move.mT)
        forward[t] -= logsumexp(forward[t])[..., None]
    ahead = np.zeros(forward.shape)
    for t, move in zip(later[::-1], log_moves[::-1], strict=True):
        message = logsumexp(move + backward[t][..., None, :])
        ahead[before[t]] = message - logsumexp(message)[..., None]
        backward[before[t]] += ahead[before[t]]
    pairs = forward[before[later]][..., None] + log_moves + backward[later][..., None, :]
    flat = pairs.reshape(*pairs.shape[:-2], pairs.shape[-1] ** 2)
    return softmax(forward + ahead), softmax(flat).reshape(pairs.shape)


def staying(*tables: Array) -> Array:
    """0 for the pairs of states in which each table has one value, and else -inf."""
    rows = np.hstack([table.reshape(len(table), -1) for table in tables])
    return np.where((rows[:, None] == rows).all(-1), 0.0, -np.inf)


def gaussian_moments(linear: Array, precision: Array) -> tuple[Array, Array]:
    """The mean and covariance of q(x) ~ exp(linear x - x precision x / 2)."""
    cov = np.linalg.inv(precision)
    return (cov @ linear[..., None])[..., 0], cov


def smooth(linear: Array, precision: Array, coupling: Array, before: Array) -> tuple[Array, ...]:
    """Kalman smoothing in information form: the means, covariances and Cov(x, previous x).

    log q is the sum over rows of linear x - x precision x / 2 - x coupling (previous x).
    """
    later = np.flatnonzero(before >= 0)
    linear, precision = np.array(linear), np.array(precision)
    gains = np.empty(np.shape(coupling))
    for n, t in enumerate(later):  # integrate each step out, from the first to the last
        gains[n] = -np.linalg.solve(precision[before[t]], coupling[n].T)
        precision[t] += coupling[n] @ gains[n]
        linear[t] += linear[before[t]] @ gains[n]
    mean, cov = gaussian_moments(linear, precision)
    for t, gain in zip(later[::-1], gains[::-1], strict=True):
        mean[before[t]] += gain @ mean[t]
        cov[before[t]] += gain @ cov[t] @ gain.T
    return mean, cov, cov[later] @ gains.mT


def gaussian_entropy(cov: Array) -> Array:
    return np.sum(logdet(2 * math.pi * math.e * cov)) / 2


def chain_entropy(cov: Array, cross: Array, before: Array) -> Array:
    """Of the first steps, and of each later one given the step before."""
    later = before >= 0
    explained = cross @ np.linalg.solve(cov[before[later]], cross.mT)
    return gaussian_entropy(cov[~later]) + gaussian_entropy(cov[later] - explained)


def starting_values(layout: dict[str, Array], given: Array) -> tuple[dict[str, Array], set[str]]:
    """Arrays for `layout`, which has the (domain, shape) of each, and the names of those given.

    `given` holds arrays by name, or by node an object with probs, mean, var or cov.
    """
    rng, found = np.random.default_rng(0), dict(given or {})
    for node, marginal in list(found.items()):
        for part in ("probs", "mean", "var", "cov"):
            name, value = f"{node}_{part}", getattr(marginal, part, None)
            if name in layout and isinstance(value, list | np.ndarray):
                value = np.concatenate(value) if isinstance(value, list) else value
                if value.size == math.prod(layout[name][1]):
                    found[name] = value
    if found and found.keys().isdisjoint(layout):
        raise ValueError(f"q holds none of {', '.join(layout)}.")
    q = {}
    for name, (domain, shape) in layout.items():
        if name in found:
            q[name] = np.array(found[name], dtype=float).reshape(shape)
        elif domain in ("simplex", "pairs"):
            weights = rng.exponential(size=shape)
            q[name] = weights / weights.sum(-1 if domain == "simplex" else (-2, -1), keepdims=True)
        elif domain in ("unit", "real"):
            q[name] = rng.random(shape) if domain == "unit" else rng.normal(size=shape)
        else:
            value = np.eye(shape[-1]) if domain == "spd" else domain == "positive"
            q[name] = np.zeros(shape) + value
    return q, found.keys() & layout.keys()
