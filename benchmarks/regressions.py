"""Regressions, mixed models and item response, each as a whole fit from its own start."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, logsumexp

import symlimits as sl

from .harness import Row, agreement, whole_fit

D, M, P = sl.dims("D M P")


def _poisson() -> Iterator[Row]:
    import statsmodels.api as sm

    rng = np.random.default_rng(0)
    x = np.c_[np.ones(100_000), rng.standard_normal((100_000, 19))]
    y = rng.poisson(np.exp(x @ np.r_[1, 0.15 * rng.standard_normal(19)]))
    net = sl.Network(sl.observed("y", sl.Poisson(sl.exp(sl.input("x", P) @ sl.param("beta", P)))))
    yield from whole_fit(
        "Poisson regression, 100,000 x 20",
        lambda: net.fit({"x": x, "y": y}, rng=0, progress=False),
        ("statsmodels", lambda: sm.GLM(y, x, family=sm.families.Poisson()).fit()),
        2,
        lambda fit, peer: agreement(fit.log_likelihood * len(y), peer.llf),
    )


def _random_slopes() -> Iterator[Row]:
    import statsmodels.api as sm

    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(2000), rng.integers(2, 30, 2000))
    x = np.c_[np.ones(len(groups)), rng.standard_normal((len(groups), 4))]
    effects = rng.multivariate_normal([0, 0], [[1, 0.2], [0.2, 0.5]], 2000)
    y = x @ rng.standard_normal(5) + np.vecdot(x[:, :2], effects[groups])
    y += rng.standard_normal(len(y))

    b = sl.latent("b", sl.MultivariateNormal(np.zeros(2), sl.param("G", (2, 2), "spd")))
    mean = sl.input("x", P, repeat=M) @ sl.param("beta", P) + sl.input("u", 2, repeat=M) @ b
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=sl.param("s", domain="positive"))))
    yield from whole_fit(
        "random intercept and slope, 2,000 groups of 2 to 29 rows, 5 inputs",
        lambda: net.fit({"x": x, "u": x[:, :2], "y": y}, groups=groups, rng=0, progress=False),
        ("statsmodels", lambda: sm.MixedLM(y, x, groups, exog_re=x[:, :2]).fit(reml=False)),
        50,
        lambda fit, peer: agreement(fit.log_likelihood * 2000, peer.llf, 1e-6),
        repeats=2,
    )


def _item_response() -> Iterator[Row]:
    import girth

    rng = np.random.default_rng(0)
    logits = rng.normal(size=30) + rng.uniform(0.5, 2, 30) * rng.standard_normal((20_000, 1))
    y = (rng.random(logits.shape) < expit(logits)).astype(int)
    z = sl.latent("z", sl.Normal(0, var=1))
    net = sl.Network(sl.observed("y", sl.Bernoulli(logits=sl.param("a", D) + sl.param("b", D) * z)))

    def check(fit: Any, peer: dict) -> str:
        """girth gives no likelihood, so that of its estimates is taken on a fine grid."""
        nodes = np.linspace(-8, 8, 161)[:, None]
        logits = peer["Discrimination"] * (nodes - peer["Difficulty"])
        joint = y @ logits.T + (log_expit(-logits).sum(1) - nodes[:, 0] ** 2 / 2)
        theirs = logsumexp(joint, 1).mean() + np.log(0.1 / np.sqrt(2 * np.pi))
        return agreement(fit.log_likelihood, theirs, 1e-4)

    yield from whole_fit(
        "two-parameter item response, 20,000 x 30",
        lambda: net.fit(y, rng=0, progress=False),
        ("girth", lambda: girth.twopl_mml(y.T)),
        15,
        check,
        repeats=2,
    )


WORKLOADS = {"poisson": _poisson, "random_slopes": _random_slopes, "item_response": _item_response}
