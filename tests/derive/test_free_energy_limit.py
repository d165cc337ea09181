"""F̄ against F at converged fits to data of another model, as exported and as it is written."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symlimits as sl
from symlimits.expressions import Expect, variables
from symlimits.lowering import COUNT, WEIGHTS, evaluate

rng = np.random.default_rng(0)
REAL = rng.exponential(size=(80, 2)) @ rng.normal(size=(2, 4)) + rng.uniform(-1, 1, (80, 4))
REAL += 6 * (rng.random((80, 1)) < 0.4)
WORDS = rng.binomial(5, rng.beta(0.5, 0.5, (30, 1)), (30, 12))


def converged(net, data, posterior, fixed=None, **dims):
    """The fit, and its F̄. The export of that must give the fit's F."""
    fit = net.fit(data, dims=dims, fixed=fixed, posterior=posterior, rng=0, tol=1e-8)
    limit = net.free_energy_limit(posterior=posterior, stationary=True, fixed=list(fixed or ()))
    found = sl.to_numpy(limit)(**fit.params, **fit.dims, **fit.statistics)
    assert found == pytest.approx(fit.free_energy, abs=1e-6)
    return fit, limit


def as_written(limit, fit, **arguments):
    """Each argument has its rows on a first axis, and ⟨·⟩ is the mean over those."""
    total = 0
    for term in sp.Add.make_args(limit.args[0]):
        given = {v: arguments[v.name] for v in variables(term) if v.name in arguments}
        rows = max((len(x) for v, x in given.items() if v.random), default=1)
        values = {v.key: x for v, x in given.items()} | {
            WEIGHTS.key: np.ones(rows),
            COUNT.key: rows,
        }
        total += evaluate(term, fit.params | fit.dims | values)
    return total


@pytest.mark.parametrize("model", [sl.models.ppca, sl.models.factor_analysis])
@pytest.mark.parametrize("posterior", ["exact", "gaussian"])
def test_a_linear_gaussian_likelihood_is_in_the_parameters_alone(model, posterior):
    net = model()
    fit = net.fit(REAL, dims={"H": 1}, tol=1e-9)
    limit = net.free_energy_limit(posterior=posterior, stationary=True)
    W, noise = fit.params["W"], fit.params["sigma2"] * np.eye(4)
    wanted = stats.multivariate_normal(REAL.mean(0), W @ W.T + noise).logpdf(REAL).mean()
    assert sl.to_numpy(limit)(**fit.params, **fit.dims) == pytest.approx(wanted)
    assert not limit.has(Expect)


def test_the_likelihood_of_ppca_is_that_of_the_literature():
    net = sl.models.ppca()
    (D, H), W, s = sl.dims("D H"), net.params["W"], net.params["sigma2"]
    typed = -sl.logdet(sl.eye(H) + W.T @ W / s) / 2 - D * sl.log(2 * sp.pi * sp.E * s) / 2
    assert sl.compare(typed, net.free_energy_limit(posterior="exact", stationary=True)).equal


def test_a_mixture():
    fit, limit = converged(sl.models.gmm(), REAL, "exact", K=2)
    probs = fit.posterior(REAL)["z"].probs
    assert as_written(limit, fit, p_z=probs) == pytest.approx(fit.log_likelihood)
    plain = sl.to_numpy(fit.network.free_energy_limit(posterior="exact"))
    assert plain(**fit.params, **fit.dims, **fit.statistics) == pytest.approx(fit.log_likelihood)


def test_a_gamma_q_and_a_prior():
    D = sl.dims("D")
    w = sl.param("w", D, "positive", prior=sl.Gamma(3, rate=2))
    u = sl.latent(
        "u", sl.Gamma(sl.param("a", domain="positive"), rate=sl.param("b", (), "positive"))
    )
    net, y = sl.Network(sl.observed("y", sl.Exponential(rate=w * u))), REAL**2
    fit, limit = converged(net, y, "auto")
    a, b = np.full(80, fit.params["a"] + 4), fit.params["b"] + y @ fit.params["w"]
    assert as_written(limit, fit, a_u=a, b_u=b) == pytest.approx(fit.free_energy)


def test_the_bound_of_lda_is_in_log_normalisers():
    fixed = {"alpha": np.array([0.5, 0.7]), "eta": np.full(6, 0.3)}
    fit, limit = converged(sl.models.lda(), WORDS, "auto", fixed)
    p = np.reshape(fit.posterior(WORDS)["z"].probs, (30, 12, 2))
    topics = fixed["eta"] + np.einsum("nmk,nmv->kv", p, np.eye(6)[WORDS])
    q = {"p_z": p.reshape(-1, 2), "a_theta": fixed["alpha"] + p.sum(1), "a_topics": topics}
    assert as_written(limit, fit, **q) == pytest.approx(fit.free_energy, abs=1e-5)
    assert "ψ" not in str(limit) and "digamma" not in str(limit)


def test_lda_has_a_stationary_limit():
    net = sl.models.lda()
    fit = net.fit(WORDS, dims={"K": 2, "V": 6}, rng=0, tol=1e-8)
    limit = sl.to_numpy(net.limit(stationary=True, posterior="auto"))
    assert limit(**fit.params, **fit.dims, **fit.statistics) == pytest.approx(fit.Q, abs=1e-4)


def test_the_bound_of_the_variational_mixture_is_bishops():
    fixed = {"alpha0": 1.5, "beta0": 0.2, "nu0": 6.0, "m0": np.ones(4), "W0": np.eye(4) / 3}
    fit, limit = converged(sl.models.bayesian_gmm(), REAL, "auto", fixed, K=2)
    r = fit.posterior(REAL)["z"].probs
    counts, sums = r.sum(0), 0.2 + r.T @ REAL
    scatter = 3 * np.eye(4) + 0.2 + np.einsum("nk,ni,nj->kij", r, REAL, REAL)
    scatter -= np.einsum("ki,kj,k->kij", sums, sums, 1 / (0.2 + counts))
    q = {"a_lam": 1.5 + counts, "nu_Lambda": 6 + counts, "S_Lambda": np.linalg.inv(scatter)}
    assert as_written(limit, fit, p_z=r, z=r, **q) == pytest.approx(fit.free_energy, abs=1e-6)


def test_normal_means_collapse():
    means = sl.latent("mu", sl.Normal(1, var=9), shape=2, shared=True)
    z, y = sl.latent("z", sl.Categorical(sl.param("lam", 2, "simplex"))), REAL[:, 0]
    fit, limit = converged(sl.Network(sl.observed("y", sl.Normal(means[z], var=2))), y, "auto")
    q = {"p_z": fit.posterior(y)["z"].probs, "m_mu": fit.shared["mu"].mean, "y": y}
    found = as_written(limit, fit, v_mu=fit.shared["mu"].var, z=q["p_z"], **q)
    assert found == pytest.approx(fit.free_energy, abs=1e-6)


def test_without_latents_it_is_the_limit():
    net = sl.Network(sl.observed("y", sl.Normal(0, var=sl.param("s", domain="positive"))))
    assert net.free_energy_limit(posterior="auto", stationary=True) == net.limit()


def test_a_q_without_named_arguments():
    _, limit = converged(sl.models.hmm(), REAL.reshape(8, 10, 4), "auto", K=2)
    assert r"\log q(z_{1:T})" in sl.latex(limit)


def test_the_report_states_it():
    assert "F = -D/2 log(2πeσ²) - 1/2 log|" in str(sl.models.ppca().report())
    assert "log(Γ(a_{θ,nk}))" in str(sl.models.lda().report()).split("the ELBO is")[-1]


def test_refusals():
    with pytest.raises(sl.SymlimitsError, match="'z' is discrete"):
        sl.models.gmm().free_energy_limit()
    with pytest.raises(sl.SymlimitsError, match="stationary=True"):
        sl.models.ppca().free_energy_limit(fixed=["W"])
    with pytest.raises(sl.NoEntropyLimit):
        sl.models.sparse_coding(prior="cauchy").free_energy_limit(stationary=True)
