"""Gaussian mixtures and factor analysis, against scikit-learn."""

import time
import tracemalloc
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from sklearn.decomposition import FactorAnalysis
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import symlimits as sl

from .harness import Row, agreement, race

D = K = 16
ITERATIONS = 20
APART, OVERLAPPING = 2.0, 0.5  # the spread of the clusters' means, in their standard deviations


def rows() -> Iterator[Row]:
    warnings.filterwarnings("ignore", module="sklearn")
    yield _against_scikit_learn("diag", 3)
    yield _against_scikit_learn("full", 6)
    # Where clusters overlap, no weight is small enough to skip.
    yield _against_scikit_learn("diag", 3, OVERLAPPING)
    yield _against_scikit_learn("full", 6, OVERLAPPING)
    yield from _factor_analysis()
    yield from _scaling()


def _clusters(n: int, covariance: str, spacing: float = APART) -> tuple[np.ndarray, dict]:
    rng = np.random.default_rng(0)
    means = spacing * rng.normal(size=(K, D))
    data = means[rng.integers(K, size=n)] + rng.normal(size=(n, D))
    spread = {"sigma2": np.ones((K, D))} if covariance == "diag" else {"Sigma": [np.eye(D)] * K}
    return data, {"lam": np.full(K, 1 / K), "mu": means + rng.normal(size=(K, D)), **spread}


def _against_scikit_learn(covariance: str, goal: float, spacing: float = APART) -> Row:
    data, start = _clusters(100_000, covariance, spacing)
    net = sl.models.gmm(covariance=covariance)
    weights, means, unit = start.values()
    peer = GaussianMixture(K, covariance_type=covariance, tol=0, max_iter=ITERATIONS, reg_covar=0)
    peer.set_params(weights_init=weights, means_init=means, precisions_init=np.array(unit))
    peer.set_params(init_params="random_from_data")
    (ours, theirs), (fit, _) = race(
        lambda: net.fit(data, init=start, max_iter=ITERATIONS, tol=0, progress=False),
        lambda: peer.fit(data),
        repeats=6,
    )
    sizes = "N = 1e5, D = K = 16, per iteration" if spacing == APART else "overlapping clusters"
    name = f"GMM, {covariance}, {sizes}"
    check = agreement(fit.log_likelihood, peer.score(data))
    return Row(name, "scikit-learn", ours / ITERATIONS, theirs / ITERATIONS, goal, check)


def _factor_analysis() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    data = rng.normal(size=(50_000, 10)) @ rng.normal(size=(10, 100))
    data += rng.normal(size=data.shape) * rng.uniform(0.5, 2, 100)
    net, peer = sl.models.factor_analysis(), FactorAnalysis(10, random_state=0)
    begun = time.perf_counter()
    net.fit(data, dims={"H": 10}, rng=0)
    first = 1000 * (time.perf_counter() - begun)
    (ours, theirs), (fit, _) = race(
        lambda: net.fit(data, dims={"H": 10}, rng=0), lambda: peer.fit(data), repeats=6
    )
    name = "factor analysis, N = 5e4, D = 100, H = 10"
    check = agreement(fit.log_likelihood, peer.score(data), 1e-6)
    yield Row(f"{name}, whole fit", "scikit-learn", ours, theirs, 40, check)
    yield Row("the same, the network's first fit", "scikit-learn", first, theirs, None, check)


def _scaling() -> Iterator[Row]:
    (data, start), net = _clusters(1_000_000, "diag"), sl.models.gmm()

    def run(points: np.ndarray, threads: int = 1) -> float:
        with threadpool_limits(threads):
            return net.fit(points, init=start, max_iter=4, tol=0, progress=False).log_likelihood

    def exps(threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda part: np.exp(part).sum(), np.split(data, 50) * 4))

    (small, large, parallel, *bare), (_, alone, shared, *_) = race(
        lambda: run(data[:100_000]),
        lambda: run(data),
        lambda: run(data, 2),
        lambda: exps(2),
        lambda: exps(1),
    )
    peaks = []
    for points in (data[:100_000], data):
        tracemalloc.start()
        run(points)
        peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()
    name = f"GMM, diag, N = 1e6, 4 iterations (peak {peaks[1]:.1f} MB)"
    yield Row(name, f"itself at N = 1e5 ({peaks[0]:.1f} MB), times 12", large, 12 * small, 1)
    yield Row(
        "the same, 2 threads",
        "itself on 1 thread",
        parallel,
        large,
        1.6,
        agreement(shared, alone, 0),
    )
    yield Row("what the machine allows: `np.exp` on 2 threads", "itself on 1 thread", *bare, None)
