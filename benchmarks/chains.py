"""One EM iteration of the LDS and the HMM, at the same parameters as each peer."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import symlimits as sl

from .harness import Row, agreement, one_core, race

LDS, HMM = sl.models.lds(), sl.models.hmm()
ITERATIONS = 40  # of one `fit`, whose reading of the data and last E-step count against it


def _fit(net: Any, data: np.ndarray, params: dict, iterations: int = ITERATIONS) -> Callable:
    """Gives the log-likelihood of all the data at `params`."""

    def run() -> float:
        fit = net.fit(data, init=params, max_iter=iterations, tol=0, progress=False)
        return fit.history["free_energy"][0] * len(data)

    return run


def _repeated(step: Callable) -> Callable:
    """As many steps as a `fit` takes. The best of some short turns would just be the luckiest."""
    return lambda: [step() for _ in range(ITERATIONS)][-1]


def _lds_data(count: int, length: int) -> tuple[np.ndarray, dict]:
    rng, D, H = np.random.default_rng(0), 10, 4
    params = {
        "r": np.zeros(H),
        "V": np.eye(H),
        "A": 0.95 * np.linalg.qr(rng.standard_normal((H, H)))[0],
        "a": np.zeros(H),
        "Sigma": 0.1 * np.eye(H),
        "C": rng.standard_normal((D, H)),
        "c": np.zeros(D),
        "Lambda": 0.5 * np.eye(D),
    }
    return LDS.sample(count, params, dims={"T": length}, rng=rng)["y"], params


def _one_long_lds() -> Iterator[Row]:
    from pykalman import KalmanFilter
    from statsmodels.tsa.statespace.kalman_smoother import (
        SMOOTHER_STATE,
        SMOOTHER_STATE_AUTOCOV,
        SMOOTHER_STATE_COV,
        KalmanSmoother,
    )

    longer, p = _lds_data(1, 50_000)
    data, H = longer[:, :5000], len(p["A"])
    smoother = KalmanSmoother(k_endog=data.shape[2], k_states=H)
    smoother.bind(np.ascontiguousarray(data[0]))
    smoother["design"], smoother["obs_cov"], smoother["selection"] = p["C"], p["Lambda"], np.eye(H)
    smoother["transition"], smoother["state_cov"] = p["A"], p["Sigma"]
    smoother.initialize_known(p["r"], p["V"])
    needed = SMOOTHER_STATE | SMOOTHER_STATE_COV | SMOOTHER_STATE_AUTOCOV

    def kalman_filter() -> Any:
        return KalmanFilter(p["A"], p["C"], p["Sigma"], p["Lambda"], p["a"], p["c"], p["r"], p["V"])

    times, (mine, smoothed, _) = race(
        _fit(LDS, data, p), _repeated(lambda: smoother.smooth(needed).llf), _fit(LDS, longer, p)
    )
    workload = "LDS per iteration, T = 5,000"
    ours, theirs, tenfold = (time / ITERATIONS for time in times)
    yield Row(workload, "statsmodels' smoother", ours, theirs, 10, agreement(mine, smoothed))
    (slow,), _ = race(lambda: kalman_filter().em(data[0], n_iter=1, em_vars="all"), repeats=1)
    check = agreement(mine, kalman_filter().loglikelihood(data[0]))
    yield Row(workload, "pykalman", ours, slow, 500, check)
    yield Row("the same, T = 50,000", "ours at T = 5,000", tenfold, ours, 1 / 12)


@one_core()
def _many_short_lds() -> Row:
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.linear_gaussian_ssm import LinearGaussianSSM

    data, p = _lds_data(200, 100)
    model, emissions = LinearGaussianSSM(len(p["A"]), data.shape[2]), jax.numpy.asarray(data)
    start, properties = model.initialize(
        jax.random.PRNGKey(0),
        initial_mean=p["r"],
        initial_covariance=p["V"],
        dynamics_weights=p["A"],
        dynamics_bias=p["a"],
        dynamics_covariance=p["Sigma"],
        emission_weights=p["C"],
        emission_bias=p["c"],
        emission_covariance=p["Lambda"],
    )

    @jax.jit  # its own `fit_em` would compile again on each call
    def iteration(params: Any, emissions: Any) -> Any:
        statistics, likelihoods = jax.vmap(functools.partial(model.e_step, params))(emissions)
        return model.m_step(params, properties, statistics, None)[0], likelihoods.sum()

    times, (mine, (_, likelihood)) = race(
        _fit(LDS, data, p), _repeated(lambda: jax.block_until_ready(iteration(start, emissions)))
    )
    ours, theirs = (time / ITERATIONS for time in times)
    check = agreement(mine, float(likelihood))
    return Row("LDS per iteration, 200 x 100", "dynamax", ours, theirs, 1.5, check)


def _hmm() -> Iterator[Row]:
    from hmmlearn.hmm import GaussianHMM

    rng, K, D, iterations = np.random.default_rng(0), 8, 4, 20
    p = {
        "lam": np.full(K, 1 / K),
        "A": 0.9 * np.eye(K) + 0.1 * rng.dirichlet(np.ones(K), K),
        "mu": 2 * rng.standard_normal((K, D)),
        "sigma2": np.ones((K, D)),
    }
    longer = HMM.sample(1000, p, dims={"T": 1000}, rng=rng)["y"].reshape(1, -1, D)
    data = longer[:, :100_000]

    def hmmlearn() -> float:
        model = GaussianHMM(
            K, "diag", n_iter=iterations, tol=-np.inf, init_params="", implementation="scaling"
        )
        model.startprob_, model.transmat_ = p["lam"], p["A"]
        model.means_, model.covars_ = p["mu"], p["sigma2"]
        return model.fit(data[0]).monitor_.history[0]

    times, (mine, likelihood, _) = race(
        _fit(HMM, data, p, iterations), hmmlearn, _fit(HMM, longer, p, iterations), repeats=6
    )
    ours, theirs, tenfold = (time / iterations for time in times)
    check = agreement(mine, likelihood)
    yield Row("HMM per iteration, T = 100,000", "hmmlearn's scaling", ours, theirs, 2, check)
    yield Row("the same, T = 1,000,000", "ours at T = 100,000", tenfold, ours, 1 / 12)


WORKLOADS = {"long_lds": _one_long_lds, "short_lds": _many_short_lds, "hmm": _hmm}
