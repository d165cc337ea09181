"""Models without a fast form, each beside the numpy loop that its inventor would write.

A loop uses the same family of q as the default fit. Both sides report an error against the truth
that the data was drawn from.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

import symlimits as sl

from .harness import Row, first_fit, race, sympy_ms

D, H, J, K, U = sl.dims("D H J K U")
OPTIONS = {"rng": 0, "progress": False}
SWEEPS = 5  # over the entries of q, in each E-step of a loop
PATIENCE = 3  # a fit is stopped at so many times its goal


class Workload(NamedTuple):
    """Each side runs to convergence, and returns its error."""

    title: str
    fit: Callable[[], float]
    loop: Callable[[], float]


def _positive(name: str, shape: tuple = ()) -> object:
    return sl.param(name, shape, "positive")


def _fixed_point(update: Callable[..., tuple], *params: object) -> tuple:
    """Repeats the update until each parameter moves by at most 1e-5 of its largest entry."""
    for _ in range(2000):
        before, params = params, update(*params)
        pairs = zip(params, before, strict=True)
        if all(np.max(np.abs(new - old)) <= 1e-5 * np.max(np.abs(new)) for new, old in pairs):
            break
    return params


def _angle_error(truth: np.ndarray, found: np.ndarray) -> float:
    """One less the median cosine between a true column and the column found nearest to it."""
    lengths = np.outer(np.linalg.norm(truth, axis=0), np.linalg.norm(found, axis=0))
    return float(1 - np.median(np.max(np.abs(truth.T @ found) / lengths, axis=1)))


def _dictionary_fit(net: sl.Network, y: np.ndarray, truth: np.ndarray) -> float:
    return _angle_error(truth, net.fit(y, dims={"H": truth.shape[1]}, **OPTIONS).params["W"])


def _regress(y: np.ndarray, codes: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, float]:
    """The M-step of y ~ N(W code, s), from the codes' means (H, N) and summed variances (H,)."""
    W = np.linalg.solve(codes @ codes.T + np.diag(variances), codes @ y).T
    squares = np.sum((y - codes.T @ W.T) ** 2) + np.sum(W**2 * variances)
    return W, squares / y.size


def spike_and_slab() -> Workload:
    rng, (count, columns, size) = np.random.default_rng(0), (5000, 40, 24)
    gate = sl.latent("on", sl.Bernoulli(sl.param("p", domain="unit")), shape=H)
    slab = sl.latent("z", sl.Normal(0, var=1), shape=H)
    mean = sl.param("W", (D, H)) @ (gate * slab)
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=_positive("s"))))
    truth = rng.normal(size=(columns, size))
    y = net.sample(count, {"W": truth, "p": 0.1, "s": 0.05}, rng=rng)["y"]

    def loop() -> float:
        gates, slabs, codes = np.zeros((3, size, count))

        def update(W: np.ndarray, p: float, s: float) -> tuple:
            overlaps, projections = W.T @ W, W.T @ y.T
            slab_var = s / (s + overlaps.diagonal())
            for h in np.tile(np.arange(size), SWEEPS):
                residual = projections[h] - overlaps[h] @ codes + overlaps[h, h] * codes[h]
                slabs[h] = slab_var[h] / s * residual
                log_bayes_factor = (np.log(slab_var[h]) + slabs[h] ** 2 / slab_var[h]) / 2
                gates[h] = special.expit(special.logit(p) + log_bayes_factor)
                codes[h] = gates[h] * slabs[h]
            variances = np.sum(gates * (slabs**2 + slab_var[:, None]) - codes**2, axis=1)
            W, s = _regress(y, codes, variances)
            return W, gates.mean(), s

        start = np.random.default_rng(0).normal(size=truth.shape)
        return _angle_error(truth, _fixed_point(update, start, 0.1, y.var())[0])

    title = "spike and slab, N = 5,000, D = 40, H = 24"
    return Workload(title, partial(_dictionary_fit, net, y, truth), loop)


def nonnegative_sources() -> Workload:
    rng, (count, columns, size) = np.random.default_rng(0), (2000, 12, 5)
    z = sl.latent("z", sl.Exponential(rate=1), shape=H)
    net = sl.Network(sl.observed("y", sl.Normal(sl.param("W", (D, H)) @ z, var=_positive("s"))))
    truth = rng.normal(size=(columns, size))
    y = net.sample(count, {"W": truth, "s": 0.1}, rng=rng)["y"]

    def loop() -> float:
        codes, variances = np.ones((2, size, count))

        def update(W: np.ndarray, s: float) -> tuple:
            """Each entry's q is a normal, cut off at 0."""
            overlaps, projections = W.T @ W, W.T @ y.T
            widths = np.sqrt(s / overlaps.diagonal())
            for h in np.tile(np.arange(size), SWEEPS):
                residual = projections[h] - overlaps[h] @ codes + overlaps[h, h] * codes[h]
                score = (residual - s) / (overlaps[h, h] * widths[h])
                hazard = np.sqrt(2 / np.pi) / special.erfcx(-score / np.sqrt(2))
                codes[h] = widths[h] * (score + hazard)
                variances[h] = widths[h] ** 2 * (1 - hazard * (score + hazard))
            return _regress(y, codes, variances.sum(axis=1))

        start = np.random.default_rng(0).normal(size=truth.shape)
        return _angle_error(truth, _fixed_point(update, start, y.var())[0])

    title = "nonnegative sources, N = 2,000, D = 12, H = 5"
    return Workload(title, partial(_dictionary_fit, net, y, truth), loop)


def gamma_poisson() -> Workload:
    rng, (count, columns, size) = np.random.default_rng(0), (1000, 100, 10)
    z = sl.latent("z", sl.Gamma(0.5, rate=1), shape=H)
    net = sl.Network(sl.observed("y", sl.Poisson(_positive("W", (D, H)) @ z)))
    truth = rng.gamma(0.3, 4, size=(columns, size))
    y = net.sample(count, {"W": truth}, rng=rng)["y"]

    def loop() -> float:
        shapes = np.ones((count, size))

        def update(W: np.ndarray) -> tuple:
            """Each entry's q is a Gamma, and a count is shared out among its causes."""
            rates = 1 + W.sum(axis=0)
            for _ in range(SWEEPS):
                typical = np.exp(special.digamma(shapes)) / rates
                surprise = y / (typical @ W.T + 1e-300)
                shapes[:] = 0.5 + typical * (surprise @ W)
            return (W * (surprise.T @ typical) * rates / shapes.sum(axis=0) + 1e-100,)

        start = np.random.default_rng(0).gamma(2, size=truth.shape)
        return _angle_error(truth, _fixed_point(update, start)[0])

    title = "Gamma-Poisson, N = 1,000, D = 100, H = 10"
    return Workload(title, partial(_dictionary_fit, net, y, truth), loop)


def ratings() -> Workload:
    rng, (count, users, items, rank) = np.random.default_rng(0), (100_000, 2000, 1000, 5)
    A = sl.latent("A", sl.Normal(0, var=_positive("v")), shape=(U, H), shared=True)
    B = sl.latent("B", sl.Normal(0, var=1), shape=(J, H), shared=True)
    mean = A[sl.input("user", categories=U)] @ B[sl.input("item", categories=J)]
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=_positive("s"))))
    user, item = rng.integers(users, size=count), rng.integers(items, size=count)
    y = np.vecdot(rng.normal(size=(users, rank))[user], rng.normal(size=(items, rank))[item])
    y += 0.5 * rng.normal(size=count)

    def fit() -> float:
        data, dims = {"user": user, "item": item, "y": y}, {"U": users, "J": items, "H": rank}
        return abs(net.fit(data, dims=dims, **OPTIONS).params["s"] - 0.25)

    def loop() -> float:
        pairs = sparse.csr_array((np.ones(count), (user, item)))
        totals = sparse.csr_array((y, (user, item)))

        def moments(means: np.ndarray, covs: np.ndarray | float) -> list[np.ndarray]:
            """The means, and each row's second moment as a vector."""
            return [means, (covs + means[:, :, None] * means[:, None]).reshape(len(means), -1)]

        def side(shifts: np.ndarray, squares: np.ndarray, prior: float, s: float) -> list:
            covs = np.linalg.inv(np.eye(rank) / prior + squares.reshape(-1, rank, rank) / s)
            return moments(np.einsum("nij,nj->ni", covs, shifts) / s, covs)

        of_items = moments(np.random.default_rng(0).normal(size=(items, rank)), 0.0)

        def update(v: float, s: float) -> tuple:
            a, a_squares = side(totals @ of_items[0], pairs @ of_items[1], v, s)
            b, b_squares = of_items[:] = side(totals.T @ a, pairs.T @ a_squares, 1.0, s)
            loss = y @ y - 2 * np.vdot(a, totals @ b) + np.vdot(a_squares, pairs @ b_squares)
            return a_squares[:, :: rank + 1].mean(), loss / count

        return abs(_fixed_point(update, 1.0, y.var())[1] - 0.25)

    return Workload("matrix factorisation, 100,000 ratings, 2,000 x 1,000, rank 5", fit, loop)


def block_model() -> Workload:
    rng, vertices = np.random.default_rng(0), 600
    z = sl.latent("z", sl.Categorical(sl.param("lam", K, "simplex")), shape=J, shared=True)
    ends = z[sl.input("i", categories=J)], z[sl.input("j", categories=J)]
    net = sl.Network(sl.observed("y", sl.Bernoulli(sl.param("B", (K, K), "unit")[ends])))
    community, (i, j) = rng.integers(3, size=vertices), np.triu_indices(vertices, 1)
    y = 1 * (rng.random(len(i)) < np.where(community[i] == community[j], 0.3, 0.1))
    # Both sides are told that links are likelier within a community.
    start = {"lam": np.full(3, 1 / 3), "B": 0.14 + 0.1 * np.eye(3)}

    def error(B: np.ndarray) -> float:
        return np.abs(np.sort(B.ravel()) - np.repeat([0.1, 0.3], [6, 3])).max()

    def fit() -> float:
        data = {"i": i, "j": j, "y": y}
        return error(net.fit(data, dims={"J": vertices}, init=start, **OPTIONS).params["B"])

    def loop() -> float:
        def rows_by_vertex(end: np.ndarray) -> list[np.ndarray]:
            stops = np.bincount(end, minlength=vertices).cumsum()
            return np.split(np.argsort(end, kind="stable"), stops[:-1])

        as_first, as_second, outcomes = rows_by_vertex(i), rows_by_vertex(j), np.eye(2)[y]
        q = np.random.default_rng(0).dirichlet(np.ones(3), vertices)

        def update(lam: np.ndarray, B: np.ndarray) -> tuple:
            log_probs = np.log([1 - B, B])
            for vertex, (first, second) in enumerate(zip(as_first, as_second, strict=True)):
                onward = np.einsum("ykl,yl->k", log_probs, outcomes[first].T @ q[j[first]])
                back = np.einsum("ylk,yl->k", log_probs, outcomes[second].T @ q[i[second]])
                q[vertex] = special.softmax(np.log(lam) + onward + back)
            return q.mean(axis=0), (q[i].T * y) @ q[j] / (q[i].T @ q[j])

        return error(_fixed_point(update, start["lam"], start["B"])[1])

    return Workload("stochastic block model, all pairs of 600 vertices, K = 3", fit, loop)


def tobit() -> Workload:
    rng, (count, size) = np.random.default_rng(0), (50_000, 10)
    x, truth = np.c_[np.ones(count), rng.normal(size=(count, size - 1))], rng.normal(size=size)
    y = np.maximum(x @ truth + rng.normal(size=count), 0)
    mean = sl.input("x", size) @ sl.param("beta", size)
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=_positive("s"))))

    def fit() -> float:
        data = {"x": x, "y": sl.interval(np.where(y > 0, y, -np.inf), y)}
        return np.abs(net.fit(data, **OPTIONS).params["beta"] - truth).max()

    def loop() -> float:
        cut = y == 0

        def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
            """The negative mean log-likelihood in β and log σ, and its gradient."""
            sigma = np.exp(theta[-1])
            scores = (y - x @ theta[:-1]) / sigma
            terms, slopes = -(scores**2) / 2 - theta[-1], -scores
            terms[cut] = special.log_ndtr(scores[cut])
            slopes[cut] = np.exp(-(scores[cut] ** 2) / 2 - terms[cut]) / np.sqrt(2 * np.pi)
            gradient = np.append(slopes @ x / sigma, slopes @ scores + np.sum(~cut))
            return -terms.mean(), gradient / count

        found = optimize.minimize(loss, np.zeros(size + 1), jac=True)
        return np.abs(found.x[:-1] - truth).max()

    return Workload("Tobit regression, 50,000 x 10", fit, loop)


def _our_side(workload: Callable[[], Workload]) -> Callable[[], float]:
    return workload().fit


def _row(workload: Callable[[], Workload], peer: str, times: float, imports: float) -> Row:
    """The goal is so many `times` the loop's time, plus so many `imports` of sympy."""
    title, _, loop = workload()
    (theirs,), (their_error,) = race(loop, repeats=1)
    allowed = times * theirs + imports * sympy_ms()
    ours = first_fit(partial(_our_side, workload), max(PATIENCE * allowed, 20 * sympy_ms()))
    check = ours.failure or f"error {ours.result:.4f}, the peer's {their_error:.4f}"
    sound = not ours.failure and ours.result <= 2 * their_error + 0.01
    return Row(f"{title}, first fit", peer, ours.ms, theirs, theirs / allowed, check, sound)


WORKLOADS = {
    workload.__name__: partial(_row, workload, "a numpy loop", 2, 5)
    for workload in (spike_and_slab, nonnegative_sources, gamma_poisson, ratings, block_model)
} | {"tobit": partial(_row, tobit, "`scipy.optimize` with the gradient", 3, 0)}
