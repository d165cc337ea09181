"""Gaussian mixtures and factor analysis, against scikit-learn."""

import tracemalloc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import FactorAnalysis
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from threadpoolctl import ThreadpoolController

import symlimits as sl

from .harness import Row, agreement, race, whole_fit

ITERATIONS = 20


class Clusters(NamedTuple):
    """`spacing` is the spread of the means, in the clusters' standard deviations."""

    N: int
    D: int
    K: int
    spacing: float


# Where clusters overlap, no weight is small enough to skip.
APART, OVERLAPPING = Clusters(100_000, 16, 16, 2.0), Clusters(80_000, 15, 14, 0.5)


def _clusters(clusters: Clusters, covariance: str) -> tuple[np.ndarray, dict]:
    (n, D, K, spacing), rng = clusters, np.random.default_rng(0)
    means = spacing * rng.normal(size=(K, D))
    data = means[rng.integers(K, size=n)] + rng.normal(size=(n, D))
    spread = {"sigma2": np.ones((K, D))} if covariance == "diag" else {"Sigma": [np.eye(D)] * K}
    return data, {"lam": np.full(K, 1 / K), "mu": means + rng.normal(size=(K, D)), **spread}


def _against_scikit_learn(covariance: str, goal: float, clusters: Clusters) -> Row:
    (data, start), (N, D, K, _) = _clusters(clusters, covariance), clusters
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
    kind = "apart" if clusters == APART else "overlapping"
    name = f"GMM, {covariance}, {kind}, N = {N:,}, D = {D}, K = {K}, per iteration"
    check = agreement(fit.log_likelihood, peer.score(data))
    return Row(name, "scikit-learn", ours / ITERATIONS, theirs / ITERATIONS, goal, check)


def _variational() -> Row:
    """Each side starts in its own way, so an iteration is the difference between two fits."""
    (data, _), (N, D, K, _), net = _clusters(APART, "full"), APART, sl.models.bayesian_gmm()
    priors = {"alpha0": 1 / K, "beta0": 1.0, "nu0": D + 1.0, "m0": np.zeros(D), "W0": np.eye(D)}

    def ours(count: int) -> object:
        return net.fit(
            data, dims={"K": K}, fixed=priors, max_iter=count, tol=0, rng=0, progress=False
        )

    def theirs(count: int) -> object:
        return BayesianGaussianMixture(
            n_components=K,
            weight_concentration_prior_type="dirichlet_distribution",
            weight_concentration_prior=priors["alpha0"],
            mean_precision_prior=priors["beta0"],
            mean_prior=priors["m0"],
            degrees_of_freedom_prior=priors["nu0"],
            covariance_prior=np.linalg.inv(priors["W0"]),
            init_params="random_from_data",
            max_iter=count,
            tol=0,
            random_state=0,
        ).fit(data)

    ours(1)
    runs = (partial(side, count) for side in (ours, theirs) for count in (2, 12))
    (short, long, peer_short, peer_long), _ = race(*runs, repeats=6)
    name = f"variational GMM, full, N = {N:,}, D = {D}, K = {K}, per iteration"
    return Row(name, "scikit-learn", (long - short) / 10, (peer_long - peer_short) / 10, 6)


def _factor_analysis() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    data = rng.normal(size=(50_000, 10)) @ rng.normal(size=(10, 100))
    data += rng.normal(size=data.shape) * rng.uniform(0.5, 2, 100)
    net, peer = sl.models.factor_analysis(), FactorAnalysis(10, random_state=0)
    yield from whole_fit(
        "factor analysis, N = 5e4, D = 100, H = 10",
        lambda: net.fit(data, dims={"H": 10}, rng=0, progress=False),
        ("scikit-learn", lambda: peer.fit(data)),
        40,
        lambda fit, _: agreement(fit.log_likelihood, peer.score(data), 1e-6),
    )


def _scaling() -> Iterator[Row]:
    (data, start), net = _clusters(APART._replace(N=1_000_000), "diag"), sl.models.gmm()

    net.fit(data[:1000], init=start, max_iter=0, tol=0)  # which loads every BLAS that a fit uses
    libraries = ThreadpoolController()

    def run(points: np.ndarray, threads: int = 1) -> float:
        with libraries.limit(limits=threads):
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
    check = agreement(shared, alone, 0)
    yield Row("the same, 2 threads", "itself on 1 thread", parallel, large, None, check)
    yield Row("what the machine allows: `np.exp` on 2 threads", "itself on 1 thread", *bare, None)


WORKLOADS = {
    "diag": partial(_against_scikit_learn, "diag", 3, APART),
    "full": partial(_against_scikit_learn, "full", 6, APART),
    "diag_overlapping": partial(_against_scikit_learn, "diag", 2.5, OVERLAPPING),
    "full_overlapping": partial(_against_scikit_learn, "full", 5.4, OVERLAPPING),
    "variational": _variational,
    "factor_analysis": _factor_analysis,
    "scaling": _scaling,
}
