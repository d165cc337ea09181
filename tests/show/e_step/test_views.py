import numpy as np
import pytest
from scipy import special, stats

import symlimits as sl

RNG = np.random.default_rng(0)
Y, MU, W = RNG.normal(size=4), RNG.normal(size=(3, 4)), RNG.normal(size=(4, 2))
VARIANCES, LAM = RNG.uniform(0.5, 2, (3, 4)), np.array([0.2, 0.3, 0.5])
SIZES = {"K": 3, "D": 4, "H": 2}
K, D, H = sl.dims("K D H")


def label():
    return sl.latent("c", sl.Categorical(sl.param("lam", K, "simplex")))


def test_responsibilities_and_their_gap():
    step = sl.models.gmm().e_step()
    values = {"y": Y, "mu": MU, "sigma2": VARIANCES, "lam": LAM, **SIZES}
    log_joint = np.log(LAM) + stats.norm.logpdf(Y, MU, VARIANCES**0.5).sum(1)
    assert step.meaning == "responsibilities"
    assert sl.to_numpy(step.expr)(**values) == pytest.approx(special.softmax(log_joint))
    for q in (np.array([0.6, 0.1, 0.3]), np.array([0.0, 0.5, 0.5])):
        elbo = q @ log_joint + stats.entropy(q)
        gap = sl.to_numpy(step.gap)(q=q, **values)
        assert gap == pytest.approx(special.logsumexp(log_joint) - elbo)
    assert "r_n = softmax(Λ_n)" in repr(step.steps)
    assert "KL(" in repr(step.gap)


def test_responsibilities_far_from_every_component_but_an_empty_one():
    mu = np.array([[0.0], [100], [101]])
    values = {"y": [0.0], "mu": mu, "sigma2": np.ones((3, 1)), "lam": [0, 0.5, 0.5], "D": 1}
    assert sl.to_numpy(sl.models.gmm().e_step())(**values) == pytest.approx([0, 1, 0])


def test_a_mixture_of_any_family_with_a_gate():
    x = sl.input("x", H)
    c = sl.latent("c", sl.Categorical(logits=sl.param("G", (K, H)) @ x))
    net = sl.Network(sl.observed("y", sl.Poisson(sl.param("rate", (K, D), "positive")[c])))
    counts, x = np.array([0, 3, 1, 7]), np.array([0.3, -1])
    log_joint = W[:3] @ x + stats.poisson.logpmf(counts, VARIANCES).sum(1)
    found = sl.to_numpy(net.e_step())(y=counts, x=x, G=W[:3], rate=VARIANCES, **SIZES)
    assert found == pytest.approx(special.softmax(log_joint))


def test_a_mixture_on_one_bit():
    z = sl.latent("z", sl.Bernoulli(sl.param("q", domain="unit")))
    step = sl.Network(sl.observed("y", sl.Laplace(2 * z, 1 + z))).e_step()
    joint = np.array([0.7, 0.3]) * stats.laplace.pdf(0.4, [0, 2], [1, 2])
    assert sl.to_numpy(step)(y=0.4, q=0.3) == pytest.approx(joint / joint.sum())


def test_a_gaussian_posterior_by_conditioning_the_joint():
    step = sl.models.factor_analysis().e_step()
    values = {"y": Y, "W": W, "mu": MU[0], "sigma2": VARIANCES[0], **SIZES}
    evidence = stats.multivariate_normal(MU[0], W @ W.T + np.diag(VARIANCES[0]))
    gain = W.T @ np.linalg.inv(evidence.cov)
    assert sl.to_numpy(step.expr)(**values) == pytest.approx(gain @ (Y - MU[0]))
    precision = sl.to_numpy(step.precision)(**values)
    assert np.linalg.inv(precision) == pytest.approx(np.eye(2) - gain @ W)
    q = stats.multivariate_normal([0.3, -0.2], [[0.5, 0.1], [0.1, 0.8]])
    arms = np.sqrt(2) * np.linalg.cholesky(q.cov).T
    z = q.mean + np.vstack([arms, -arms])  # exact for a quadratic
    log_joint = stats.norm.logpdf(Y, z @ W.T + MU[0], VARIANCES[0] ** 0.5).sum(1)
    elbo = np.mean(log_joint + stats.norm.logpdf(z).sum(1)) + q.entropy()
    gap = sl.to_numpy(step.gap.expr)(q_mean=q.mean, q_cov=q.cov, **values)
    assert gap == pytest.approx(evidence.logpdf(Y) - elbo)


def test_a_scalar_gaussian_latent():
    z = sl.latent("z", sl.Normal(sl.param("m"), var=2))
    step = sl.Network(sl.observed("y", sl.Normal(z, var=1))).e_step()
    assert float(step.precision) == 1.5
    assert sl.to_numpy(step)(y=3.0, m=1.0) == pytest.approx((3 + 1 / 2) / 1.5)


def test_a_mixture_of_factor_analysers_integrates_the_factors_out():
    c, z = label(), sl.latent("z", sl.Normal(0, var=1), shape=H)
    mean = sl.param("W", (K, D, H))[c] @ z + sl.param("mu", (K, D))[c]
    step = sl.Network(sl.observed("y", sl.Normal(mean, var=sl.param("v", D, "positive")))).e_step()
    loadings = np.random.default_rng(1).normal(size=(3, 4, 2))
    covs = loadings @ loadings.mT + np.diag(VARIANCES[0])
    joint = LAM * [stats.multivariate_normal.pdf(Y, *pair) for pair in zip(MU, covs, strict=True)]
    found = sl.to_numpy(step)(y=Y, W=loadings, mu=MU, v=VARIANCES[0], lam=LAM, **SIZES)
    assert found == pytest.approx(joint / joint.sum())
    assert repr(step)


def test_the_mean_field_update_by_enumeration():
    step = sl.models.binary_sparse_coding().e_step(posterior="mean_field")
    phi = np.array([0.3, 0.8])
    log_joint = np.empty((2, 2))
    for z in np.ndindex(2, 2):
        prior = stats.bernoulli.logpmf(z, 0.2).sum()
        log_joint[z] = prior + stats.norm.logpdf(Y, W @ z, 2).sum()
    logits = [
        np.diff(log_joint @ [1 - phi[1], phi[1]]),
        np.diff([1 - phi[0], phi[0]] @ log_joint),
    ]
    found = sl.to_numpy(step)(y=Y, W=W, sigma2=4.0, lam=0.2, phi=phi, **SIZES)
    assert found == pytest.approx(special.expit(logits).ravel())


def test_a_kink_or_a_bounded_support_is_not_taken_for_a_gaussian():
    step = sl.models.sparse_coding().e_step()
    assert (step.meaning, step.precision) == ("log joint", None)
    z = np.array([0.5, -1.0])
    truth = stats.laplace.logpdf(z, 0, 2).sum() + stats.norm.logpdf(Y, W @ z).sum()
    assert sl.to_numpy(step)(y=Y, z=z, W=W, gamma=2.0, sigma2=1.0, **SIZES) == pytest.approx(truth)
    flat = sl.Network(sl.observed("y", sl.Normal(sl.latent("z", sl.Uniform(-1, 1)), var=1)))
    assert flat.e_step().meaning == "log joint"


@pytest.mark.parametrize(
    ("name", "posterior"),
    [("lds", "auto"), ("hmm", "exact"), ("mca", "truncated"), ("sigmoid_belief_net", "mean_field")],
)
def test_other_structures_print(name, posterior):
    step = getattr(sl.models, name)().e_step(posterior=posterior)
    assert "The log joint is" in repr(step.steps)
    assert step._repr_markdown_()
    assert sl.latex(step)


def test_what_cannot_be_done_is_named():
    with pytest.raises(sl.SymlimitsError, match="choose from"):
        sl.models.gmm().e_step(posterior="best")
    with pytest.raises(sl.SymlimitsError, match="'z'"):
        sl.models.gmm().e_step(posterior="gaussian")
    with pytest.raises(sl.SymlimitsError, match="chain"):
        sl.to_numpy(sl.models.hmm().e_step())
