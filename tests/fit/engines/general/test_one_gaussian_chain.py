"""The Gaussian q of whole sequences, against the Kalman smoother and a dense Gaussian."""

import pickle

import numpy as np
import pytest
from scipy import linalg, stats

import symlimits as sl
from symlimits.fit import setup
from symlimits.fit.problem import Problem
from tests.support import assert_monotone

pytestmark = pytest.mark.filterwarnings("error::symlimits.ConvergenceWarning")

LAPLACE = sl.models.lds(noise="laplace")
A, C = np.array([[0.8, 0.3], [-0.2, 0.7]]), np.random.default_rng(0).standard_normal((4, 2))
SHARED = {
    "r": np.array([1.0, -1.0]),
    "V": np.array([[1.0, 0.3], [0.3, 2.0]]),
    "A": A,
    "a": np.array([0.1, 0.0]),
    "Sigma": np.array([[0.5, -0.1], [-0.1, 0.3]]),
    "C": C,
    "c": np.arange(4.0),
}


def test_it_is_exact_for_gaussian_noise():
    net, params = sl.models.lds(), {**SHARED, "Lambda": np.eye(4) + 0.2}
    data = [np.random.default_rng(n).standard_normal((n, 4)) for n in (5, 1, 12, 2)]
    exact, ours = (net.audit(data, params, posterior=kind) for kind in ("exact", "gaussian"))
    assert (ours.free_energy, ours.Q) == pytest.approx((exact.log_likelihood, exact.Q), abs=1e-7)
    for name, update in exact.updates.items():
        np.testing.assert_allclose(ours.updates[name], update, atol=1e-7)


def test_a_chain_with_a_latent_of_each_step_is_exact_too():
    z = sl.chain("z", sl.Normal(1, var=1), lambda last: sl.Normal(last / 2, var=0.3), sl.dims("T"))
    u = sl.latent("u", sl.Normal(z * C[0], var=sl.param("s", domain="positive")))
    net = sl.Network(sl.observed("y", sl.Normal(C @ u + z, var=1)))
    data = np.random.default_rng(0).standard_normal((3, 6, 4))
    exact, ours = (net.audit(data, {"s": 0.4}, posterior=kind) for kind in ("exact", "gaussian"))
    assert (ours.free_energy, ours.Q) == pytest.approx((exact.log_likelihood, exact.Q), abs=1e-7)


def test_laplace_noise_against_one_dense_gaussian():
    length, b = 5, 0.6
    y = 2 * np.random.default_rng(1).standard_normal((length, 4))
    y[2, 1:] = np.nan
    noise = np.eye(2 * length) - np.kron(np.eye(length, k=-1), A)
    prior = noise.T @ linalg.inv(linalg.block_diag(SHARED["V"], *[SHARED["Sigma"]] * 4)) @ noise
    centre = np.linalg.solve(noise, np.concatenate([SHARED["r"], *[SHARED["a"]] * 4]))
    seen = ~np.isnan(y.ravel())
    rows, target = np.kron(np.eye(length), C)[seen], (y - SHARED["c"]).ravel()[seen]
    mean, precision = centre, prior
    for _ in range(400):
        cov = np.linalg.inv(precision)
        error, spread = target - rows @ mean, np.sqrt(np.diag(rows @ cov @ rows.T))
        sign, density = 2 * stats.norm.cdf(error / spread) - 1, stats.norm.pdf(error, 0, spread)
        mean = mean + 0.1 * cov @ (rows.T @ sign / b - prior @ (mean - centre))
        precision = 0.8 * precision + 0.2 * (prior + rows.T * (2 * density / b) @ rows)
    distance = (mean - centre) @ prior @ (mean - centre) + np.vdot(prior, cov) - 2 * length
    divergence = (distance - np.linalg.slogdet(prior @ cov)[1]) / 2
    absolute = stats.foldnorm.mean(np.abs(error) / spread, scale=spread)

    fit = LAPLACE.fit(y, fixed={**SHARED, "b": b})
    q = fit.posterior(y)["z"]
    assert fit.free_energy == pytest.approx(-np.sum(absolute / b + np.log(2 * b)) - divergence)
    np.testing.assert_allclose(q.mean.ravel(), mean, atol=1e-5)
    np.testing.assert_allclose(q.var.ravel(), np.diag(cov), atol=1e-5)


def test_laplace_noise_reaches_its_limit_on_other_data():
    truth = {**SHARED, "Lambda": 0.3 * np.eye(4)}
    data = sl.models.lds().sample(20, truth, dims={"T": 15}, rng=0)["y"]
    fit = LAPLACE.fit(data, dims={"H": 2}, rng=0)
    assert fit.engine == "gaussian_markov" and fit.converged and fit.limit_holds
    assert abs(fit.Q - fit.Q_bar) < 2e-4
    assert fit.score(data) == pytest.approx(fit.free_energy, abs=1e-7)
    assert_monotone(fit)


def test_engine_context_and_state_pickle():
    data = np.random.default_rng(0).standard_normal((2, 5, 4))
    setting, params = setup.at_params(LAPLACE._graph, data, {**SHARED, "b": 1.0}, frozenset())
    estimate, chunk = Problem(setting, "gaussian").e_step(params), setting.summary.sample
    parts = estimate.problem.engine, estimate.context, estimate.states[0]
    first, second = (e.infer(chunk, c, s) for e, c, s in (parts, pickle.loads(pickle.dumps(parts))))
    assert first.free_energy == second.free_energy
