"""Latent Dirichlet allocation, against scikit-learn's batch mode with the same priors."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import sparse

import symlimits as sl

from .harness import Row, first_fit, race

N, LENGTH, V, K = 2000, 100, 2000, 20
ITERATIONS, PEER_ITERATIONS = 40, 20


def _corpus() -> sparse.csr_array:
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.full(K, 0.1), N) @ rng.dirichlet(np.full(V, 0.05), K)
    return sparse.csr_array(rng.multinomial(LENGTH, shares))


def _job(**options: float) -> Callable[[], np.ndarray]:
    """It gives the bound for one document at each iteration."""
    net, counts, priors = sl.models.lda(), sl.counts(_corpus()), {"alpha": 1 / K, "eta": 1 / K}
    fit = partial(net.fit, counts, dims={"K": K}, fixed=priors, rng=0, progress=False, **options)
    return lambda: fit().history["free_energy"]


def _lda() -> Iterator[Row]:
    from sklearn.decomposition import LatentDirichletAllocation

    table, peer = _corpus(), LatentDirichletAllocation(K, max_iter=PEER_ITERATIONS, random_state=0)
    (theirs,), _ = race(lambda: peer.fit(table), repeats=2)
    their_bound = peer.score(table) / N

    def row(workload: str, ms: float, bounds: np.ndarray | None, goal: float) -> Row:
        bound = np.nan if bounds is None else bounds[-1]
        check = f"bound {bound:.1f}, the peer's {their_bound:.1f}"
        name = f"scikit-learn, {PEER_ITERATIONS} iterations"
        return Row(workload, name, ms, theirs, goal, check, bound >= their_bound)

    whole = first_fit(partial(_job, max_iter=ITERATIONS), 3 * theirs)
    corpus = f"LDA, {N:,} documents of {LENGTH} words, V = {V:,}, K = {K}"
    yield row(f"{corpus}, {ITERATIONS} iterations, first fit", whole.ms, whole.result, 3)
    if whole.result is not None:
        enough = int(np.argmax(whole.result >= their_bound))
        short = first_fit(partial(_job, max_iter=enough), 3 * theirs)
        yield row(f"the same, to the peer's bound in {enough} iterations", *short[:2], 5)
    (plain,), (bounds,) = race(_job(max_iter=ITERATIONS, tol=0), repeats=3)
    yield row(f"the same, {ITERATIONS} iterations with `tol=0`, a later fit", plain, bounds, 5)


WORKLOADS = {"lda": _lda}
