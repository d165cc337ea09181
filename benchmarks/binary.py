"""One EM iteration with many binary latents, beside the least that a dense E-step must do.

A yardstick that is mostly `exp` has no goal, since numpy vectorises that only with AVX-512.
"""

from collections.abc import Callable

import numpy as np

import symlimits as sl

from .harness import Row, agreement, race

NET = sl.models.binary_sparse_coding()
POINTS = 10_000


def _data(columns: int, causes: int, lam: float) -> tuple[np.ndarray, dict]:
    rng = np.random.default_rng(0)
    params = {"W": rng.standard_normal((columns, causes)), "sigma2": 1.0, "lam": lam}
    return NET.sample(POINTS, params, rng=rng)["y"], params


def _fit(data: np.ndarray, params: dict, posterior: str, iterations: int) -> Callable[[], float]:
    """Its reading of the data and its first E-step count against it. Gives F at `params`."""

    def run() -> float:
        options = {"max_iter": iterations, "tol": 0, "progress": False}
        return NET.fit(data, init=params, posterior=posterior, **options).history["free_energy"][0]

    return run


def _constant(data: np.ndarray, params: dict) -> float:
    """The mean log joint with all bits off."""
    sigma2, (columns, causes) = params["sigma2"], params["W"].shape
    noise = columns * np.log(2 * np.pi * sigma2) + np.mean(np.sum(data**2, 1)) / sigma2
    return causes * np.log1p(-params["lam"]) - noise / 2


def _exact() -> Row:
    (data, params), iterations = _data(25, 10, 0.2), 40
    states = 1.0 * (np.arange(1024)[:, None] >> np.arange(10) & 1)
    means, odds = states @ params["W"].T, np.log(params["lam"] / (1 - params["lam"]))
    table = np.vstack([means.T, odds * states.sum(1) - np.sum(means**2, 1) / 2])
    features, joint = np.hstack([data, np.ones((POINTS, 1))]), np.empty((POINTS, 1024))

    def dense() -> np.ndarray:
        return np.exp(np.matmul(features, table, out=joint), out=joint)

    (ours, theirs), (found, _) = race(_fit(data, params, "exact", iterations), dense)
    check = agreement(found, np.log(joint.sum(1)).mean() + _constant(data, params))
    workload = "binary sparse coding, exact, N = 1e4, D = 25, H = 10"
    return Row(workload, "one N x 1024 product and `exp`", ours / iterations, theirs, None, check)


def _truncated() -> Row:
    """The baseline is given 32 states for each point, as dense bits, and only scores them.

    It forms W z for all of them by matrix products, and takes `exp` of their log joints, in blocks
    that fit the cache. It does not search for states, gather statistics or update parameters.
    """
    (data, params), iterations = _data(64, 100, 0.03), 40
    kept = 1.0 * (np.random.default_rng(1).random((POINTS, 32, 100), dtype=np.float32) < 0.04)
    weights, odds = params["W"].T.copy(), np.full(100, np.log(0.03 / 0.97))

    def dense() -> None:
        for start in range(0, POINTS, 50):
            states = kept[start : start + 50].reshape(-1, 100)
            residuals = (states @ weights).reshape(50, 32, 64)
            residuals -= data[start : start + 50, None]
            np.exp(states @ odds - np.einsum("nsd,nsd->ns", residuals, residuals).ravel() / 2)

    (ours, theirs), _ = race(_fit(data, params, "truncated", iterations), dense, repeats=2)
    workload = "binary sparse coding, truncated, N = 1e4, D = 64, H = 100"
    peer = "one product W z and `exp` over 32 given states a point"
    return Row(workload, peer, ours / iterations, theirs, 1 / 3)


def _mean_field() -> Row:
    """An iteration is the difference between a fit of some, and one of none."""
    N, D, H, iterations = 1000, 64, 20, 10
    rng, net = np.random.default_rng(0), sl.models.sigmoid_belief_net()
    params = {"a": np.full(H, -1.0), "B": rng.standard_normal((D, H)), "c": np.zeros(D)}
    data, logits = net.sample(N, params, rng=rng)["y"], rng.standard_normal((N, D, H))

    def fit(max_iter: int) -> Callable[[], object]:
        options = {"posterior": "mean_field", "max_iter": max_iter, "tol": 0, "progress": False}
        return lambda: net.fit(data, init=params, **options)

    fit(0)()
    (first, ours, theirs), _ = race(
        fit(0), fit(iterations), lambda: [np.log1p(np.exp(logits)) for _ in range(10)], repeats=3
    )
    workload = "sigmoid belief net, mean field, N = 1,000, D = 64, H = 20, per iteration"
    peer = "one `log1p(exp(·))` over N x D x H"
    return Row(workload, peer, (ours - first) / iterations, theirs / 10, None)


WORKLOADS = {"exact": _exact, "truncated": _truncated, "mean_field": _mean_field}
