"""The derived E-steps on more data, and with one huge group among small ones."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import symlimits as sl
from symlimits.fit.problem import Problem

from .gallery import network
from .harness import Row, race

ITERATIONS = 3
Data = Callable[[int], dict[str, Any]]  # the arguments of `fit`, for so many points or groups


class Case(NamedTuple):
    q: str
    net: Callable[[], Any]
    data: Data
    size: int
    large: int  # so many, and three times as many, fill whole chunks and the sample of a start


def _factors(count: int, **options: Any) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(3, 12))
    data = rng.standard_t(5, (count, 3)) @ weights + rng.normal(size=(count, 12))
    return {"data": data, **options}


def _sequences(count: int) -> dict[str, Any]:
    data = _factors(20 * count)["data"].reshape(count, 20, -1)
    return {"data": data, "dims": {"K": 2, "H": 3}}


def _long(lengths: np.ndarray, binary: bool = False) -> dict[str, Any]:
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(len(lengths)), lengths)
    x = np.c_[np.ones(len(groups)), rng.normal(size=len(groups))]
    y = np.vecdot(x, rng.normal(size=(len(lengths), 2))[groups]) + rng.normal(size=len(x))
    return {"data": {"x": x, "y": y > 0 if binary else y}, "groups": groups}


def _groups(count: int, binary: bool = False) -> dict[str, Any]:
    return _long(np.full(count, 10), binary)


def _documents(lengths: np.ndarray) -> dict[str, Any]:
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(len(lengths)), lengths)
    words = 50 * rng.integers(10, size=len(lengths))[groups] + rng.integers(50, size=len(groups))
    fixed = {"alpha": np.full(10, 0.1), "eta": np.full(500, 0.1)}
    return {"data": words, "groups": groups, "fixed": fixed}


def _logistic_intercepts() -> Any:
    b = sl.latent("b", sl.Normal(0, var=sl.param("v", domain="positive")))
    logits = sl.input("x", 2, repeat=sl.dims("M")) @ sl.param("w", 2) + b
    return sl.Network(sl.observed("y", sl.Bernoulli(logits=logits)))


_PRIORS = {"alpha0": 1.0, "beta0": 1.0, "nu0": 13.0, "m0": np.zeros(12), "W0": np.eye(12)}
CASES = {
    "robust p-PCA": Case(
        "elimination",
        partial(network, "robust_ppca"),
        partial(_factors, dims={"H": 3}),
        20_000,
        1_000_000,
    ),
    "logistic random intercepts": Case(
        "quadrature", _logistic_intercepts, partial(_groups, binary=True), 1000, 30_000
    ),
    "random slopes": Case(
        "moments of the rows", partial(network, "random_slopes"), _groups, 10_000, 300_000
    ),
    "spike and slab": Case(
        "mean field",
        partial(network, "spike_and_slab"),
        partial(_factors, dims={"H": 24}),
        50,
        87_000,
    ),
    "switching LDS": Case("two chains", partial(network, "switching_lds"), _sequences, 40, 4000),
    "Bayesian PCA": Case(
        "shared",
        partial(network, "bayesian_pca"),
        partial(_factors, dims={"H": 3}),
        10_000,
        500_000,
    ),
    "variational GMM": Case(
        "shared mixture",
        sl.models.bayesian_gmm,
        partial(_factors, dims={"K": 5}, fixed=_PRIORS),
        20_000,
        500_000,
    ),
    "LDA": Case(
        "admixture", sl.models.lda, lambda count: _documents(np.full(count, 50)), 2000, 50_000
    ),
}


def _fit(net: Any, arguments: dict[str, Any]) -> Callable[[], Any]:
    return partial(net.fit, **arguments, max_iter=ITERATIONS, tol=0, rng=0, progress=False)


def _arrays_in(held: Any) -> Iterator[np.ndarray]:
    if isinstance(held, np.ndarray):
        yield held.base if isinstance(held.base, np.ndarray) else held
    elif isinstance(held, dict | list | tuple):
        for part in held.values() if isinstance(held, dict) else held:
            yield from _arrays_in(part)


def _peak_and_state(run: Callable[[], Any]) -> tuple[float, float]:
    """In MB. The state is the old and the new q of the last E-step, and the groups' lengths.

    No public call gives it.
    """
    e_step, states = Problem.e_step, []

    def listening(problem: Problem, params: Any, old: Any = None, *rest: Any) -> Any:
        estimate = e_step(problem, params, old, *rest)
        held = _arrays_in([old, estimate.states, problem.dataset.lengths])
        states.append(sum({id(array): array.nbytes for array in held}.values()))
        return estimate

    with mock.patch.object(Problem, "e_step", listening):
        tracemalloc.start()
        run()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak / 2**20, states[-1] / 2**20


def _memory() -> Iterator[Row]:
    """These rows have MB in the place of ms."""
    for name, (_, declare, data, size, large) in CASES.items():
        net = declare()
        _fit(net, data(size))()
        runs = (partial(_fit(net, data(count)), max_iter=1) for count in (large, 3 * large))
        (once, state), (thrice, larger) = map(_peak_and_state, runs)
        workload = f"MB beyond q: {name}, N = {3 * large:,} (peak {thrice:.0f}, state {larger:.0f})"
        peer = f"itself at N = {large:,} (peak {once:.0f}, state {state:.0f})"
        yield Row(workload, peer, thrice - larger, once - state, 0.8)


def _tenfold() -> Iterator[Row]:
    for name, (q, declare, data, size, _) in CASES.items():
        net = declare()
        small, large = (_fit(net, data(count)) for count in (size, 10 * size))
        small()
        (once, tenfold), _ = race(small, large, repeats=2)
        workload = f"{name} ({q}), N = {10 * size:,}"
        peer = f"itself at N = {size:,}, times 12"
        yield Row(workload, peer, tenfold, 12 * once, 1)


def _one_huge_group() -> Iterator[Row]:
    even, uneven = np.full(2000, 10), np.r_[np.full(2000, 5), 10_000]
    for name, data in [
        ("random slopes", _long),
        ("logistic random intercepts", partial(_long, binary=True)),
        ("LDA", _documents),
    ]:
        net = CASES[name].net()
        runs = _fit(net, data(uneven)), _fit(net, data(even))
        runs[0]()
        (ours, theirs), _ = race(*runs, repeats=3)
        workload = f"{name}, one group of 10,000 rows among 2,000 of 5"
        yield Row(workload, "itself on 2,000 groups of 10", ours, theirs, 1 / 2)


WORKLOADS = {"tenfold": _tenfold, "huge_group": _one_huge_group, "memory": _memory}
