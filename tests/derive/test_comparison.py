"""Formulas as a reader would type them from a paper, against the derived ones."""

import numpy as np
import pytest
import sympy as sp

import symlimits as sl

D, H, K, T, M, N = sl.dims("D H K T M N")
E = sl.expect


def symbols(net, names):
    return [(net.params | net.nodes)[name] for name in names.split()]


def outer(a, b):
    return a[:, None] * b


def assert_equal(a, b):
    found = sl.compare(a, b)
    assert found.equal is True and found.difference == 0 and found.witness is None, found


def assert_different(a, b):
    """The witness's own arguments give its values, and the difference is that between them."""
    found = sl.compare(a, b)
    assert found.equal is False and "Not equal" in str(found)
    witness = found.witness
    given = {**witness.params, **witness.dims, **witness.statistics}
    for side, value in zip((a, b), witness.values, strict=True):
        np.testing.assert_allclose(sl.to_numpy(side)(**given), value)
    assert not np.allclose(*witness.values)
    return found


def test_the_misprints_of_equations_29_and_30():
    net = sl.models.sparse_coding()
    z, gamma = symbols(net, "z gamma")
    norm = E(sl.sum(sl.abs(z)))
    found = assert_different(norm, net.m_step()["gamma"])
    assert_equal(found.difference, norm * (1 - 1 / H))
    assert_equal(norm / H, net.m_step()["gamma"])
    assert_different(-H * norm / gamma + H, net.gap()["z"])
    assert_equal(-norm / gamma + H, net.gap()["z"])


@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_the_textbook_updates_of_a_mixture(covariance):
    net = sl.models.gmm(covariance=covariance)
    (z, y, mu), steps = symbols(net, "z y mu"), net.m_step()
    r = sl.one_hot(z)
    assert_equal(E(r), steps["lam"])
    assert_equal(E(outer(r, y)) / E(r)[:, None], steps["mu"])
    assert_different(E(outer(r, y)), steps["mu"])
    if covariance == "full":
        scatter = (y - mu)[:, :, None] * (y - mu)[:, None, :]
        assert_equal(E(r[:, None, None] * scatter) / E(r)[:, None, None], steps["Sigma"])
        return
    assert_equal(E(r[:, None] * (y - mu[z]) ** 2) / E(r)[:, None], steps["sigma2"])
    raw = E(outer(r, y**2)) / E(r)[:, None]
    assert_equal(raw - 2 * mu * steps["mu"].expr + mu**2, steps["sigma2"])
    assert_different(raw - mu**2, steps["sigma2"])  # right only once the mean has converged


def test_the_textbook_updates_of_factor_analysis():
    net = sl.models.factor_analysis()
    (z, y, W, mu), steps = symbols(net, "z y W mu"), net.m_step()
    new = E(outer(y - mu, z)) @ sl.inv(E(outer(z, z)))
    assert_equal(new, steps["W"])
    covariance = E(outer(z - E(z), z - E(z)))
    assert_equal(E(outer(y - mu, z)) @ sl.inv(covariance + outer(E(z), E(z))), steps["W"])
    assert_different(E(outer(y - mu, z)) @ sl.inv(covariance), steps["W"])
    assert_equal(E(y) - W @ E(z), steps["mu"])
    residual = y - mu - W @ z
    assert_equal(sl.diag(E(outer(residual, residual))), steps["sigma2"])
    short = sl.diag(E(outer(y - mu, y - mu)) - new @ E(outer(z, y - mu)))
    assert_equal(short, steps["sigma2"].expr.subs(W, new))


def test_the_arguments_of_q():
    net = sl.models.ppca()
    (y, W, mu, s), q = symbols(net, "y W mu sigma2"), net.e_step()["z"].arguments
    inverse = sl.inv(W.T @ W + s * sl.eye(H))
    assert_equal(inverse @ W.T @ (y - mu), q["mean"])
    assert_equal(s * inverse, q["cov"])
    assert_different(inverse, q["cov"])
    woodbury = W.T @ sl.inv(W @ W.T + s * sl.eye(D)) @ (y - mu)
    assert sl.compare(woodbury, q["mean"]).equal is not False

    net = sl.models.gmm()
    y, lam, mu, s = symbols(net, "y lam mu sigma2")
    joint = lam * sl.exp(-sl.sum((y - mu) ** 2 / s, 1) / 2) / sl.sqrt(sl.prod(2 * sp.pi * s, 1))
    assert_equal(joint / sl.sum(joint), net.e_step()["z"].arguments["p"])


def test_plates_chains_and_shared_nodes():
    net = sl.models.lda()
    z, alpha = symbols(net, "z alpha")
    assert_equal(alpha + M * E(sl.one_hot(z)), net.e_step()["theta"].arguments["concentration"])
    net = sl.models.lds()
    z, a, V, Sigma, Lambda = symbols(net, "z a V Sigma Lambda")
    assert_equal(E(z, steps="first"), net.m_step()["r"])
    lagged = E(outer(z - a, z.previous)) @ sl.inv(E(outer(z.previous, z.previous)))
    assert_equal(lagged, net.m_step()["A"])
    assert sl.compare(E(z), net.m_step()["r"]).equal is not True
    first, step, noise = (sl.logdet(2 * sp.pi * sp.E * S) / 2 for S in (V, Sigma, Lambda))
    assert_equal(-first - (T - 1) * step - T * noise, net.limit())
    assert_different(-first - T * step - T * noise, net.limit())
    w, x = sl.latent("w", sl.Normal(0, var=1), shared=True), sl.input("x")
    assert sl.compare(E(w * x), E(w) * E(x)).equal is not False  # the data cannot vary with w


def test_numbers_that_agree_are_no_proof():
    a = sl.param("a")
    assert sl.compare(a + 1e-12 * sl.tanh(a), a).equal is None


def test_inv_and_logdet_take_any_square_matrices():
    A, values = sl.param("A", (K, D, D)), np.random.default_rng(0).normal(size=(2, 3, 3))
    np.testing.assert_allclose(sl.to_numpy(sl.inv(A))(A=values), np.linalg.inv(values))
    np.testing.assert_allclose(sl.to_numpy(sl.logdet(A))(A=values), np.linalg.slogdet(values)[1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: sl.compare(net.m_step(), 0), "Pick one"),
        (lambda net: sl.compare("W", net.limit()), "cannot be part"),
        (lambda net: sl.compare(net.params["W"].T, net.m_step()["W"]), "shapes do not match"),
        (lambda net: sl.compare(sl.param("sigma2"), net.limit()), "different things by 'sigma2'"),
        (lambda net: sl.inv(net.params["W"]), "square"),
        (lambda net: E(net.nodes["z"], steps="all"), "later"),
        (lambda net: sl.observed("v", sl.Normal(E(net.nodes["z"]), var=1)), "'v'.*results only"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        call(sl.models.ppca())
