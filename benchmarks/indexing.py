"""Parameters and shared latents that an input indexes, with hundreds or thousands of levels.

Time and memory must grow with the rows plus the levels, and not with their product.
"""

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

import symlimits as sl

from .harness import Row, first_fit, sympy_ms

J, K = sl.dims("J K")
PATIENCE = 3  # a fit is stopped at so many times its goal


class Case(NamedTuple):
    """`wanted` has the true value of some parameters, and how far an estimate may lie from it."""

    title: str
    observed: Any
    data: dict[str, np.ndarray]
    dims: dict[str, int]
    wanted: dict[str, tuple[Any, float]]


def _effect(name: str, levels: Any) -> Any:
    """A random intercept for each level of the input `name`, with the variance v_`name`."""
    prior = sl.Normal(0, var=sl.param(f"v_{name}", domain="positive"))
    effects = sl.latent(f"u_{name}", prior, shape=levels, shared=True)
    return effects[sl.input(name, categories=levels)]


def fixed_levels() -> Case:
    rng, g = np.random.default_rng(0), np.arange(20_000) % 200
    x = rng.normal(size=len(g))
    y = rng.poisson(np.exp(3 + 0.3 * rng.normal(size=200)[g] + 0.1 * x))
    log_rate = sl.param("b") * sl.input("x") + sl.param("a", J)[sl.input("g", categories=J)]
    title, data = "Poisson regression, 20,000 rows, 200 levels", {"y": y, "g": g, "x": x}
    return Case(title, sl.Poisson(sl.exp(log_rate)), data, {"J": 200}, {"b": (0.1, 0.01)})


def logistic_intercepts() -> Case:
    rng, g = np.random.default_rng(0), np.arange(10_000) % 1000
    data = {"y": rng.random(len(g)) < expit(rng.normal(size=1000)[g]), "g": g}
    observed = sl.Bernoulli(logits=sl.param("m") + _effect("g", K))
    title = "shared logistic intercepts, 10,000 rows, 1,000 levels"
    return Case(title, observed, data, {"K": 1000}, {"v_g": (1, 0.15)})


def crossed_logistic() -> Case:
    """The estimates are compared with the variances of the effects that were drawn."""
    rng, (person, item) = np.random.default_rng(0), np.divmod(np.arange(316 * 24), 24)
    x, beta = rng.normal(size=(len(item), 6)), np.array([0.2, 0.1, 0.3, -1, -2, -1])
    abilities, easiness = 1.3 * rng.normal(size=316), 0.5 * rng.normal(size=24)
    y = rng.random(len(x)) < expit(x @ beta + abilities[person] + easiness[item])
    logits = sl.input("x", 6) @ sl.param("beta", 6) + _effect("person", K) + _effect("item", J)
    data = {"y": y, "x": x, "person": person, "item": item}
    wanted = {
        "beta": (beta, 0.15),
        "v_person": (np.mean(abilities**2), 0.35),
        "v_item": (np.mean(easiness**2), 0.1),
    }
    title = "crossed logistic effects, 316 x 24 levels, 6 inputs"
    return Case(title, sl.Bernoulli(logits=logits), data, {"K": 316, "J": 24}, wanted)


def crossed_gaussian() -> Case:
    rng = np.random.default_rng(0)
    a, b = rng.integers(3000, size=70_000), rng.integers(1000, size=70_000)
    y = 0.3 * rng.normal(size=3000)[a] + 0.5 * rng.normal(size=1000)[b] + rng.normal(size=len(a))
    mean = sl.param("m") + _effect("a", K) + _effect("b", J)
    observed = sl.Normal(mean, var=sl.param("s", domain="positive"))
    wanted = {"v_a": (0.09, 0.03), "v_b": (0.25, 0.03), "s": (1, 0.03)}
    title = "crossed Gaussian effects, 70,000 rows, 3,000 x 1,000 levels"
    return Case(title, observed, {"a": a, "b": b, "y": y}, {"K": 3000, "J": 1000}, wanted)


def _job(make: Callable[[], Case], traced: bool) -> Callable[[], tuple[dict, float]]:
    """It gives the estimates and, if it is `traced`, the peak memory in MB."""
    case = make()
    net = sl.Network(sl.observed("y", case.observed))

    def run() -> tuple[dict, float]:
        if traced:
            tracemalloc.start()
        fit = net.fit(case.data, dims=case.dims, rng=0, progress=False)
        return dict(fit.params), tracemalloc.get_traced_memory()[1] / 1e6

    return run


def _row(make: Callable[[], Case], imports: float, megabytes: float) -> Row:
    """Tracing slows a fit, so a second one measures the memory."""
    case, limit = make(), PATIENCE * imports * sympy_ms()
    ours = first_fit(partial(_job, make, False), limit)
    traced = ours if ours.failure else first_fit(partial(_job, make, True), 3 * limit)
    check, sound = traced.failure, False
    if not traced.failure:
        params, peak = traced.result
        worst = max(np.abs(params[n] - true).max() / far for n, (true, far) in case.wanted.items())
        check = f"peak {peak:.0f} MB of {megabytes}, error {worst:.0%} of that allowed"
        sound = peak < megabytes and worst <= 1
    title = f"{case.title}, first fit"
    return Row(title, "`import sympy`", ours.ms, sympy_ms(), 1 / imports, check, sound)


WORKLOADS = {
    "fixed_levels": partial(_row, fixed_levels, 15, 200),
    "logistic_intercepts": partial(_row, logistic_intercepts, 15, 300),
    "crossed_logistic": partial(_row, crossed_logistic, 15, 500),
    "crossed_gaussian": partial(_row, crossed_gaussian, 50, 1000),
}
