"""Laplace sparse coding with a Gaussian q, against the inverses that such a q cannot avoid."""

import numpy as np

import symlimits as sl

from .harness import Row, race

D = H = 64
N, SWEEPS = 10_000, 6


def _laplace():
    rng = np.random.default_rng(0)
    net = sl.models.sparse_coding()
    truth = {"W": rng.standard_normal((D, H)) / 8, "sigma2": 0.1, "gamma": 1.0}
    data = net.sample(N, truth, rng=rng)["y"]
    start = {**truth, "W": truth["W"] + rng.standard_normal((D, H)) / 80}
    gram = truth["W"].T @ truth["W"] / truth["sigma2"]
    precisions = gram + rng.uniform(size=(N // 10, H, 1)) * np.eye(H)

    def fit(iterations, accelerate):
        # With tol=0, an iteration is one sweep and one M-step.
        options = {"tol": 0, "max_iter": iterations, "accelerate": accelerate, "progress": False}
        return lambda: net.fit(data, init=start, **options)

    def inverses():
        for _ in range(10):
            np.linalg.inv(precisions)

    runners = fit(0, False), fit(SWEEPS, False), fit(SWEEPS, True), inverses
    (first, plain, expanded, peer), _ = race(*runners, repeats=2)
    name, against = f"Laplace sparse coding, D = H = {H}, N = 1e4", "one inverse per point"
    yield Row(f"{name}, per sweep", against, (plain - first) / SWEEPS, peer, 1 / 3)
    yield Row("the same, with expansion", against, (expanded - first) / SWEEPS, peer, None)


WORKLOADS = {"laplace": _laplace}
