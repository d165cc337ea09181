"""What a whole exported algorithm needs besides formulas: reading data, and passing messages."""

import itertools
import math

import numpy as np

from .for_numpy import Array
from .shared import logsumexp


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
    return {**rows, "<point>": point, "<before>": rows_before(point)}


def rows_before(point: Array) -> Array:
    """For each row, the one before it in the same data point, or -1."""
    order, before = np.argsort(point, kind="stable"), np.full(len(point), -1)
    before[order[1:]] = np.where(np.diff(point[order]) == 0, order[:-1], -1)
    return before


def sum_by(index: Array, values: Array, *sizes: int) -> Array:
    """Entry i is the sum of the rows whose index is i."""
    total = np.zeros((*sizes, *np.shape(values)[1:]))
    np.add.at(total, index, values)
    return total


def joint_states(*nodes: tuple[int, int, list[int], bool]) -> Array:
    """All joint values of some nodes, with a first axis for the states.

    A node is given as (first value, number of values, shape, whether it is held one-hot).
    """
    ranges = [range(count) for _, count, shape, _ in nodes for _ in range(math.prod(shape))]
    table, found = np.array(list(itertools.product(*ranges))), []
    for first, count, shape, one_hot in nodes:
        part, table = np.split(table, [math.prod(shape)], axis=1)
        part = part.reshape(-1, *shape)
        found.append(np.eye(count)[part] if one_hot else part + float(first))
    return found if found[1:] else found[0]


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
    forward, backward = np.array(log_weights, float), np.zeros(np.shape(log_weights))
    for t, move in zip(later, log_moves, strict=True):
        forward[t] += logsumexp(forward[before[t]][..., None, :] + move.mT)
        forward[t] -= logsumexp(forward[t])[..., None]
    for t, move in zip(later[::-1], log_moves[::-1], strict=True):
        message = logsumexp(move + (log_weights[t] + backward[t])[..., None, :])
        backward[before[t]] = message - logsumexp(message)[..., None]
    onward = log_weights[later] + backward[later]
    pairs = forward[before[later]][..., None] + log_moves + onward[..., None, :]
    flat = pairs.reshape(*pairs.shape[:-2], pairs.shape[-1] ** 2)
    return softmax(forward + backward), softmax(flat).reshape(pairs.shape)


def gaussian_moments(linear: Array, precision: Array) -> tuple[Array, Array]:
    """The mean and covariance of q(x) ~ exp(linear x - x precision x / 2)."""
    cov = np.linalg.inv(precision)
    return (cov @ linear[..., None])[..., 0], cov


def smooth(linear: Array, precision: Array, coupling: Array, before: Array) -> tuple[Array, ...]:
    """Kalman smoothing in information form: the means, covariances and Cov(x, previous x).

    log q is the sum over rows of linear x - x precision x / 2 - x coupling (previous x).
    """
    later = np.flatnonzero(before >= 0)
    linear, precision = np.array(linear, float), np.array(precision, float)
    gains = np.empty(np.shape(coupling))
    for n, t in enumerate(later):  # integrate each step out, from the first to the last
        gains[n] = -np.linalg.solve(precision[before[t]], coupling[n].mT)
        precision[t] += coupling[n] @ gains[n]
        linear[t] += (linear[before[t]][..., None, :] @ gains[n])[..., 0, :]
    mean, cov = gaussian_moments(linear, precision)
    for t, gain in zip(later[::-1], gains[::-1], strict=True):
        mean[before[t]] += (gain @ mean[t][..., None])[..., 0]
        cov[before[t]] += gain @ cov[t] @ gain.mT
    return mean, cov, cov[later] @ gains.mT


def from_blocks(blocks: dict[Array, Array], shapes: Array, rows: Array, symmetric: bool) -> Array:
    """A vector or matrix over all entries of arrays with these shapes. Other blocks are 0."""
    ends = np.cumsum([0, *map(math.prod, shapes)])
    whole = np.zeros([*rows, *(ends[-1] for _ in next(iter(blocks)))])
    for key, block in blocks.items():
        place: Array = (..., *(slice(ends[i], ends[i + 1]) for i in key))
        whole[place] = np.reshape(block, whole[place].shape)
    return np.triu(whole) + np.triu(whole, 1).mT if symmetric else whole


def block_of(whole: Array, key: tuple[int, ...], shapes: Array) -> Array:
    """The block of a vector or matrix that belongs to the arrays at the positions in `key`."""
    ends = np.cumsum([0, *map(math.prod, shapes)])
    block = whole[(..., *(slice(ends[i], ends[i + 1]) for i in key))]
    return block.reshape([*whole.shape[: -len(key)], *(size for i in key for size in shapes[i])])


def normal_rule(size: int) -> tuple[Array, Array]:
    """Nodes and weights for means under a standard normal. Even steps serve kinks as well."""
    nodes = np.linspace(-8, 8, size)
    return nodes, softmax(-(nodes**2) / 2)


def draw(count: int, seed: int, mean: Array, cov: Array, *chain: Array) -> tuple[Array, Array]:
    """Fixed draws x of a Gaussian, with the axes (rows, count, entries), and their -grad log q(x).

    For a chain, `chain` is Cov(x, previous x) and the row before each row.
    """
    from scipy.stats import norm, qmc

    half = norm.ppf(qmc.Sobol(mean.shape[-1], seed=0).random(count // 2))
    table = np.vstack([half, -half])
    table = table @ np.linalg.inv(np.linalg.cholesky(table.T @ table / count)).T
    noise = table[np.random.default_rng(seed).random((*mean.shape[:-1], count)).argsort()]
    cov, later = np.array(cov), np.flatnonzero(chain[1] >= 0) if chain else np.arange(0)
    if chain:  # each step is drawn given the one before it
        cross, before = chain
        gains = np.linalg.solve(cov[before[later]], cross.mT)
        cov[later] -= cross @ gains
    root = np.linalg.cholesky(cov)
    offsets, scores = noise @ root.mT, noise @ np.linalg.inv(root)
    for n, t in enumerate(later):
        offsets[t] += offsets[before[t]] @ gains[n]
        scores[before[t]] -= scores[t] @ gains[n].T
    return mean[..., None, :] + offsets, scores


def ascend(objective: Array, mean: Array, precisions: list[Array], before: Array = None) -> Array:
    """One natural-gradient step towards the best Gaussian. Gives its moments and its precisions.

    `objective` maps the moments to a value for each independent row, the gradient in the mean, and
    the precisions to move towards. A row's step is halved until its value does not fall.
    """

    def moved(step: Array, gradient: Array, *targets: Array) -> tuple[Array, ...]:
        share = step[..., None, None]
        new = [p + share * (t - p) for p, t in zip(precisions, targets, strict=True)]
        linear = step[..., None] * gradient
        shift, *covs = (
            smooth(linear, new[0], new[1], before) if new[1:] else gaussian_moments(linear, *new)
        )
        return mean + shift, *covs, *new

    count = 1 + len(precisions)
    start, *slopes = objective(*moved(np.zeros(()), mean, *precisions)[:count])
    step = np.full(np.shape(start), 0.5)
    for _ in range(12):
        try:
            with np.errstate(all="ignore"):
                trial = moved(step, *slopes)
                fell = ~(objective(*trial[:count])[0] >= start - 1e-12 * np.abs(start))
        except np.linalg.LinAlgError:  # some precision is not positive definite
            fell = True
        if not np.any(fell):
            return trial
        step = np.where(fell, step / 2, step)
    return moved(np.where(fell, 0.0, step), *slopes)


def n_nodes(dimension: int) -> int:
    """The number of nodes of `quadrature`."""
    return (0, 201, 41, 19)[dimension] ** dimension


def quadrature(log_density: Array, batch: Array, shapes: Array, are_counts: Array) -> Array:
    """For each entry of a batch, nodes and widths such that a sum gives the density's integrals.

    It is the trapezoid rule in t, for x = centre + root sinh(t), moved to the density's own mean
    and covariance until those settle. A count takes the whole numbers in each cell together. The
    nodes come as one array (*batch, nodes, *shape) for each of the `shapes`. Last come the
    arrays that `log_density` gives at them, whose last is the logarithm itself.
    """
    is_count = np.repeat(are_counts, [math.prod(shape) for shape in shapes])
    size = len(is_count)
    t, step = np.linspace(-3.5, 3.5, round(n_nodes(size) ** (1 / size)), retstep=True)
    grid = np.array(list(itertools.product(t, repeat=size)))
    centre, root = np.zeros((*batch, 1, size)), np.tile(np.eye(size), (*batch, 1, 1))
    for _ in range(40):
        x, spread = centre + np.sinh(grid) @ root.mT, np.diagonal(root, 0, -2, -1)[..., None, :]
        cells = step * np.cosh(grid) * spread
        edges = (centre + np.sinh(grid + side) * spread for side in (-step / 2, step / 2))
        low, high = (np.ceil(np.maximum(edge, 0)) for edge in edges)
        x = np.where(is_count, np.maximum(low + high - 1, 0) / 2, x)
        widths = np.prod(np.where(is_count, high - low, cells), -1)
        with np.errstate(all="ignore"):
            logs = log_density(*(block_of(x, (i,), shapes) for i in range(len(shapes))))[-1]
            weights = softmax(np.where(np.isfinite(logs), logs + np.log(widths), -np.inf))
        shares = weights[..., None]
        cov = (shares * (x - centre)).mT @ (x - centre)  # about the old centre, so a far move grows
        cov += np.eye(size) * (np.sum(shares * cells**2, -2, keepdims=True) + is_count / 10)
        new_root = np.linalg.cholesky(cov * np.eye(size) if is_count.any() else cov)
        if np.abs(np.linalg.solve(root, new_root) - np.eye(size)).max() < 0.1:
            break
        centre, root = np.sum(shares * x, -2, keepdims=True), new_root
    best = np.take_along_axis(x, np.argmax(weights, -1)[..., None, None], -2)
    x = np.where(shares > 1e-40, x, best)  # far out, the density may have no value in floats
    nodes = [block_of(x, (i,), shapes) for i in range(len(shapes))]
    return *nodes, widths * (weights > 1e-40), *log_density(*nodes)


def unconstrained(value: Array, domain: str) -> Array:
    """Coordinates for a value in this domain, which `constrained` maps back."""
    if domain in ("real", "spd"):
        return np.linalg.cholesky(value) if domain == "spd" else value
    odds = value / np.maximum(1 - value, 1e-15) if domain == "unit" else value
    return np.log(np.maximum(odds, 1e-300))


def constrained(x: Array, domain: str) -> tuple[Array, Array]:
    """The value at these coordinates, and the map from a gradient in it to one in them."""
    if domain == "positive":
        return np.exp(x), lambda slope: slope * np.exp(x)
    if domain == "unit":
        p = 1 / (1 + np.exp(-np.clip(x, -30, 30)))
        return p, lambda slope: slope * p * (1 - p)
    if domain == "simplex":
        p = softmax(x)
        return p, lambda slope: p * (slope - np.sum(p * slope, -1, keepdims=True))
    return (x @ x.mT, lambda slope: (slope + slope.mT) @ x) if domain == "spd" else (x, np.asarray)


@np.errstate(all="ignore")  # a trial step may overflow, and is then rejected
def maximise(objective: Array, values: list[Array], domains: list[str]) -> Array:
    """Climbs from `values`. `objective` gives a number, and if it can the gradient in each."""
    from scipy.optimize import minimize

    shapes, has_gradient = list(map(np.shape, values)), len(objective(*values)) > 1

    def mapped(x: Array) -> list[tuple[Array, Array]]:
        return [constrained(block_of(x, (i,), shapes), own) for i, own in enumerate(domains)]

    def loss(x: Array) -> Array:
        trial, backs = zip(*mapped(x), strict=True)
        if not has_gradient:
            return -np.nan_to_num(objective(*trial)[0], nan=-1e300)
        value, *slopes = objective(*trial)
        slope = np.concatenate([np.ravel(back(s)) for back, s in zip(backs, slopes, strict=True)])
        return (-value, -slope) if np.isfinite(value + slope.sum()) else (1e10, 0 * x)

    start = np.concatenate([np.ravel(x) for x in map(unconstrained, values, domains)])
    method = "L-BFGS-B" if has_gradient else "Nelder-Mead"
    options = {"maxiter": 200}
    found = minimize(loss, start, jac=has_gradient, method=method, tol=1e-12, options=options)
    best = [value for value, _ in mapped(found.x)]
    return best if best[1:] else best[0]


def one_at_a_time(update: Array, q: dict[str, Array], name: str, first: int, rank: int) -> Array:
    """Takes one entry from each call of `update`. They lie along `rank` axes from `first`."""
    q = {key: np.array(array) for key, array in q.items()}
    for at in np.ndindex(q[name].shape[first : first + rank]):
        place = (slice(None),) * first + at
        for key, array in update(q).items():
            q[key][place] = array[place]
    return q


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
    q, at_zero = {}, ("cross", "coupling", "cov", "slope")
    for name, (domain, shape) in layout.items():
        if name in found:
            q[name] = np.array(found[name], dtype=float).reshape(shape)
        elif domain == "simplex":
            q[name] = rng.dirichlet(np.ones(shape[-1]), shape[:-1])
        elif domain == "unit" or (domain == "real" and not name.endswith(at_zero)):
            q[name] = rng.random(shape) if domain == "unit" else rng.normal(size=shape)
        else:
            value = np.eye(shape[-1]) if domain == "spd" else domain != "real"
            q[name] = np.zeros(shape) + value
    return q, found.keys() & layout.keys()
