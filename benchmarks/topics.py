"""Latent Dirichlet allocation, against scikit-learn's batch mode with the same priors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation

import symlimits as sl

from .harness import Row, whole_fit

N, LENGTH, V, K = 2000, 100, 2000, 20
SEEDS = 3


def _lda() -> Iterator[Row]:
    rng, net = np.random.default_rng(0), sl.models.lda()
    shares = rng.dirichlet(np.full(K, 0.1), N) @ rng.dirichlet(np.full(V, 0.05), K)
    table = sparse.csr_array(rng.multinomial(LENGTH, shares))
    priors = {"alpha": 1 / K, "eta": 1 / K}

    def ours(seed: int = 0) -> Any:
        options = {"dims": {"K": K}, "max_iter": 40, "tol": 0, "progress": False}
        return net.fit(sl.counts(table), fixed=priors, rng=seed, **options)

    def theirs(seed: int = 0) -> Any:
        return LatentDirichletAllocation(K, max_iter=20, random_state=seed).fit(table)

    def check(fit: Any, peer: Any) -> str:
        """The two reach other local optima, so their median bounds are compared."""
        mine = [run.free_energy for run in (fit, *map(ours, range(1, SEEDS)))]
        others = [run.score(table) / N for run in (peer, *map(theirs, range(1, SEEDS)))]
        return f"bound {np.median(mine):.1f}, the peer's {np.median(others):.1f}"

    workload = f"LDA, {N:,} documents of {LENGTH} words, V = {V:,}, K = {K}, 40 iterations"
    yield from whole_fit(workload, ours, ("scikit-learn, 20 iterations", theirs), 5, check, 2)


WORKLOADS = {"lda": _lda}
