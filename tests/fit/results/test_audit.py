import numpy as np
import pytest
from scipy import optimize, special, stats

import symlimits as sl

PPCA, SPARSE, GMM = sl.models.ppca(), sl.models.sparse_coding(), sl.models.gmm()


def worst(audit):
    return max(audit.moves, key=audit.moves.get)


def assert_catches_each_error(net, data, params):
    assert net.audit(data, params).stationary
    for name, value in params.items():
        wrong = value.copy()
        wrong.flat[np.argmax(np.abs(value))] *= 1.001
        if name == "lam":
            wrong /= wrong.sum()
        audit = net.audit(data, {**params, name: wrong})
        assert not audit.stationary
        assert audit.moves[name] > 1e-5
        assert f"\n{name}[" in repr(audit)


def test_scikit_learns_mixture():
    mixture = pytest.importorskip("sklearn.mixture")
    rng = np.random.default_rng(0)
    data = rng.normal(size=(400, 2)) + np.array([[0, 0], [4, 1], [1, 5]])[rng.integers(3, size=400)]
    theirs = mixture.GaussianMixture(
        3, covariance_type="diag", reg_covar=0, tol=1e-14, max_iter=2000, random_state=0
    ).fit(data)
    params = {"lam": theirs.weights_, "mu": theirs.means_, "sigma2": theirs.covariances_}
    assert GMM.audit(data, params).log_likelihood == pytest.approx(theirs.score(data), rel=1e-10)
    assert_catches_each_error(GMM, data, params)


def test_scikit_learns_factor_analysis():
    decomposition = pytest.importorskip("sklearn.decomposition")
    rng = np.random.default_rng(1)
    data = 3 + rng.normal(size=(500, 2)) @ rng.normal(size=(2, 8)) + rng.normal(size=(500, 8))
    theirs = decomposition.FactorAnalysis(2, tol=1e-12, max_iter=5000, svd_method="lapack")
    theirs.fit(data)
    params = {"W": theirs.components_.T, "mu": theirs.mean_, "sigma2": theirs.noise_variance_}
    assert_catches_each_error(sl.models.factor_analysis(), data, params)


def ppca_posterior(data, W, mu, sigma2):
    cov = np.linalg.inv(W.T @ W / sigma2 + np.eye(W.shape[1]))
    return (data - mu) @ W @ cov / sigma2, cov


@pytest.fixture(scope="module")
def linear():
    rng = np.random.default_rng(2)
    params = {"W": rng.normal(size=(5, 2)), "mu": rng.normal(size=5), "sigma2": 0.5}
    return PPCA.sample(200, params, rng=rng)["y"], params


def test_a_variance_that_leaves_out_the_posterior_covariance(linear):
    data, params = linear
    W, mu, sigma2 = params["W"], data.mean(0), 0.5
    for _ in range(2000):
        means, cov = ppca_posterior(data, W, mu, sigma2)
        W = (data - mu).T @ means @ np.linalg.inv(means.T @ means + len(data) * cov)
        sigma2 = np.mean((data - mu - means @ W.T) ** 2)
    right = sigma2 + np.trace(W @ cov @ W.T) / 5
    params = {"W": W, "mu": mu, "sigma2": sigma2}
    for posterior in ("auto", {"z": sl.MultivariateNormal(means, cov)}):
        audit = PPCA.audit(data, params, posterior=posterior)
        assert [name for name, move in audit.moves.items() if move > 1e-5] == ["sigma2"]
        assert audit.updates["sigma2"] == pytest.approx(right, rel=1e-6)
        assert audit.standard_errors is None


def test_a_scale_update_without_one_over_h():
    rng = np.random.default_rng(3)
    means, std = rng.laplace(size=(80, 3)), rng.uniform(0.1, 0.5, (80, 3))
    data = means @ rng.normal(size=(3, 4)) + rng.normal(size=(80, 4))
    norm = stats.foldnorm.mean(np.abs(means) / std, scale=std).sum(1).mean()
    W = data.T @ means @ np.linalg.inv(means.T @ means + np.diag(np.sum(std**2, 0)))
    sigma2 = np.mean((data - means @ W.T) ** 2 + std**2 @ (W**2).T)
    q = {"z": sl.Normal(means, std=std)}
    audit = SPARSE.audit(data, {"W": W, "sigma2": sigma2, "gamma": norm}, posterior=q)
    assert [name for name, move in audit.moves.items() if move > 1e-5] == ["gamma"]
    assert audit.updates["gamma"] == pytest.approx(norm / 3, rel=1e-9)
    assert audit.gaps["z"] == pytest.approx(3 - 1)
    assert "gamma" in repr(audit)
    assert SPARSE.audit(data, {**audit.params, "gamma": norm / 3}, posterior=q).stationary


def test_the_exact_posterior_as_the_users_own_gives_the_likelihood(linear):
    data, params = linear
    W, mu, sigma2 = params.values()
    q = sl.MultivariateNormal(*ppca_posterior(data, **params))
    audit = PPCA.audit(data, params, posterior={"z": q})
    truth = stats.multivariate_normal(mu, W @ W.T + sigma2 * np.eye(5)).logpdf(data).mean()
    assert audit.free_energy == pytest.approx(truth, rel=1e-12)
    assert audit.log_likelihood is None


def test_samples_give_q_and_its_error_but_no_free_energy(linear):
    data, params = linear
    W, mu, sigma2 = params.values()
    samples = np.random.default_rng(0).normal(size=(64, 200, 2))
    audit = PPCA.audit(data, params, posterior={"z": samples})
    each = stats.norm.logpdf(data, samples @ W.T + mu, sigma2**0.5).sum(-1)
    each = (each + stats.norm.logpdf(samples).sum(-1)).mean(1)
    assert pytest.approx(each.mean(), rel=1e-12) == audit.Q
    assert audit.standard_errors["Q"] == pytest.approx(stats.sem(each), rel=0.5)
    assert audit.updates["sigma2"] == pytest.approx(np.mean((data - samples @ W.T - mu) ** 2))
    assert audit.free_energy is None
    assert "not known from samples" in repr(audit)
    assert "no standard error" in repr(PPCA.audit(data, params, posterior={"z": samples[:1]}))


def test_a_product_of_three_families_against_enumeration():
    K, H, D = sl.dims("K H D")
    c = sl.latent("c", sl.Categorical(sl.param("lam", K, "simplex")))
    s = sl.latent("s", sl.Bernoulli(sl.param("p", domain="unit")), shape=H)
    z = sl.latent("z", sl.Normal(0, var=1), shape=H)
    mean = sl.param("W", (D, H)) @ (s * z) + sl.param("mu", (K, D))[c]
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=sl.param("v", K, "positive")[c])))
    rng = np.random.default_rng(4)
    W, mu, v, lam = rng.normal(size=(4, 2)), rng.normal(size=(3, 4)), [1, 2, 3], [0.2, 0.3, 0.5]
    data, logits = rng.normal(size=(7, 4)), rng.normal(size=(7, 3))
    on, means, r = rng.random((7, 2)), rng.normal(size=(7, 2)), special.softmax(logits, axis=1)
    q = {"c": sl.Categorical(logits=logits), "s": sl.Bernoulli(on), "z": sl.Normal(means, var=0.3)}
    audit = net.audit(data, {"W": W, "mu": mu, "v": v, "lam": lam, "p": 0.4}, posterior=q)
    energy = stats.norm.logpdf(means).sum(1) - 0.3
    for k, *bits in np.ndindex(3, 2, 2):
        log_p = stats.norm.logpdf(data, means * bits @ W.T + mu[k], np.sqrt(v[k])).sum(1)
        log_p += np.log(lam[k]) + stats.bernoulli.logpmf(bits, 0.4).sum()
        log_p -= 0.3 * np.sum((W * bits) ** 2) / (2 * v[k])
        energy += r[:, k] * stats.bernoulli.pmf(bits, on).prod(1) * log_p
    entropy = stats.entropy(r, axis=1) + stats.bernoulli.entropy(on).sum(1)
    entropy += 2 * stats.norm.entropy(scale=0.3**0.5)
    assert audit.standard_errors is None
    assert audit.free_energy == pytest.approx(np.mean(energy + entropy), rel=1e-12)


def test_draws_where_moments_do_not_suffice():
    rng = np.random.default_rng(5)
    a, B, c = rng.normal(size=2), rng.normal(size=(4, 2)), rng.normal(size=4)
    data, on = 1.0 * (rng.random((30, 4)) < 0.5), rng.random((30, 2))
    audit = sl.models.sigmoid_belief_net().audit(
        data, {"a": a, "B": B, "c": c}, fixed="B", posterior={"z": sl.Bernoulli(on)}
    )
    energy = sum(
        stats.bernoulli.pmf(z, on).prod(1)
        * (
            stats.bernoulli.logpmf(z, special.expit(a)).sum()
            + stats.bernoulli.logpmf(data, special.expit(B @ z + c)).sum(1)
        )
        for z in np.ndindex(2, 2)
    )
    assert abs(audit.Q - energy.mean()) < 4 * audit.standard_errors["Q"] < 0.02


@pytest.mark.parametrize("lengths", [(4, 4), (3, 5), (6,)])
def test_a_chain_under_samples_and_under_a_product_over_steps(lengths):
    rng = np.random.default_rng(6)
    data = [rng.normal(size=(n, 1)) for n in lengths]
    probs = [rng.dirichlet([1, 1], n) for n in lengths]
    lam, A, mu = np.array([0.3, 0.7]), np.array([[0.9, 0.1], [0.4, 0.6]]), np.array([[-1.0], [1]])
    params = {"lam": lam, "A": A, "mu": mu, "sigma2": np.ones((2, 1))}

    def energy(y, p):
        moves = np.sum(p[:-1] @ np.log(A) * p[1:])
        return p[0] @ np.log(lam) + moves + np.sum(p * stats.norm.logpdf(y, mu.T))

    net = sl.models.hmm()
    audit = net.audit(data, params, posterior={"z": sl.Categorical(probs)})
    assert pytest.approx(np.mean(list(map(energy, data, probs)))) == audit.Q
    paths = [rng.integers(2, size=(3, n)) for n in lengths]
    truth = [energy(y, np.eye(2)[z]) for y, own in zip(data, paths, strict=True) for z in own]
    given = paths if len(set(lengths)) > 1 else np.stack(paths, 1)
    assert pytest.approx(np.mean(truth)) == net.audit(data, params, posterior={"z": given}).Q


def trained_vae(data, width=3):
    """One latent and a tanh layer, with the ELBO by Gauss-Hermite quadrature, and L-BFGS."""
    (N, D), (nodes, weights) = data.shape, np.polynomial.hermite_e.hermegauss(30)
    weights, cuts = weights / weights.sum(), np.cumsum([N, N, width, width, D * width, D])

    def loss(x):
        m, log_s, w, b, V, c, (log_v,) = np.split(x, cuts)
        V, s, v = V.reshape(width, D), np.exp(log_s), np.exp(log_v)
        z = m + s * nodes[:, None]
        hidden = np.tanh(z[..., None] * w + b)
        error = hidden @ V + c - data
        d_out = weights[:, None, None] * error / v
        d_in = d_out @ V.T * (1 - hidden**2)
        d_z, squares = d_in @ w, np.sum(d_out * error)
        value = (squares + N * D * np.log(2 * np.pi * v) + np.sum(m**2 + s**2 - 1)) / 2
        slopes = [d_z.sum(0) + m, nodes @ d_z * s + s**2 - 1, np.einsum("sn,snh->h", z, d_in)]
        slopes += [d_in.sum((0, 1)), np.einsum("snh,snd->hd", hidden, d_out), d_out.sum((0, 1))]
        return value - log_s.sum(), np.hstack([*map(np.ravel, slopes), (N * D - squares) / 2])

    start = np.r_[
        data[:, 0], -np.ones(N), np.random.default_rng(0).normal(size=cuts[-1] - 2 * N), 0
    ]
    options = {"maxiter": 700, "ftol": 0, "gtol": 1e-6, "maxcor": 30}
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    m, log_s, w, b, V, c, (log_v,) = np.split(found.x, cuts)

    def decoder(z):
        return np.tanh(z * w + b) @ V.reshape(width, D) + c

    return m[:, None], np.exp(log_s)[:, None], decoder, np.exp(log_v), -found.fun / N


def test_a_trained_vaes_elbo_is_three_entropies():
    rng = np.random.default_rng(7)
    t = rng.normal(size=60)
    data = np.c_[t, np.tanh(2 * t), np.abs(t)] + 0.2 * rng.normal(size=(60, 3))
    means, std, decoder, sigma2, elbo = trained_vae(data)
    D, H = sl.dims("D H")
    mean = sl.function("f", D)(sl.latent("z", sl.Normal(0, var=1), shape=H))
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=sl.param("sigma2", domain="positive"))))
    given = {"posterior": {"z": sl.Normal(means, std=std)}, "functions": {"f": decoder}}
    audit = net.audit(data, {"sigma2": sigma2}, **given)
    entropy, error = stats.norm.entropy, audit.standard_errors["free_energy"]
    three = entropy(scale=std).mean() - entropy() - 3 * entropy(scale=sigma2**0.5)
    assert elbo == pytest.approx(three, abs=2e-3)
    assert audit.Q_bar + audit.free_energy - audit.Q == pytest.approx(three, rel=1e-12)
    assert abs(audit.free_energy - elbo) < 4 * error < 0.01
    assert audit.gaps["z"] == pytest.approx(np.mean(1 - means**2 - std**2) / 2, abs=1e-12)
    assert audit.stationary
    assert "±" in repr(audit)
    assert net.audit(data, {"sigma2": sigma2}, **given).Q == audit.Q
    assert worst(wrong := net.audit(data, {"sigma2": 1.03 * sigma2}, **given)) == "sigma2"
    assert not wrong.stationary


@pytest.mark.parametrize(
    ("posterior", "message"),
    [
        ({}, "nothing for"),
        ({"y": np.zeros((1, 200, 5))}, "no latent"),
        (np.zeros((200, 2)), "dict by latent"),
        ({"z": np.zeros((200, 2))}, r"samples need \(S, N, 2\)"),
        ({"z": np.zeros((3, 1, 2))}, r"needs \(200, 2\)"),
        ({"z": np.full((3, 200, 2), np.nan)}, "finite"),
        ({"z": sl.Normal(np.zeros((199, 2)), var=1)}, r"needs \(200, 2\)"),
        ({"z": sl.Normal(np.zeros((200, 2)), std=-1)}, "std of the posterior of 'z' must be pos"),
        ({"z": sl.Bernoulli(0.5)}, "the node is real"),
    ],
)
def test_a_bad_posterior_is_named(linear, posterior, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        PPCA.audit(*linear, posterior=posterior)


@pytest.mark.parametrize("rows", [(), (3,)])
def test_the_exact_posterior_of_a_shared_latent_gives_the_evidence(rows):
    w = sl.latent("w", sl.Normal(0, var=2), shape=2, shared=True)
    x = sl.input("x", 2, repeat=sl.dims("M") if rows else None)
    net = sl.Network(sl.observed("y", sl.Normal(x @ w, var=sl.param("s", domain="positive"))))
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(12, 2)), rng.normal(size=12)
    data = {"x": x.reshape(-1, *rows, 2), "y": y.reshape(-1, *rows)}
    cov = np.linalg.inv(np.eye(2) / 2 + x.T @ x / 0.7)
    q = sl.MultivariateNormal(cov @ x.T @ y / 0.7, cov)
    evidence = stats.multivariate_normal(cov=2 * x @ x.T + 0.7 * np.eye(12)).logpdf(y)
    audit = net.audit(data, {"s": 0.7}, posterior={"w": q})
    assert audit.free_energy == pytest.approx(evidence / len(data["y"]), 1e-12)
    with pytest.raises(sl.SymlimitsError, match="the node is shared"):
        net.audit(data, {"s": 0.7}, posterior={"w": sl.Normal(x[: len(data["y"])], var=1)})
