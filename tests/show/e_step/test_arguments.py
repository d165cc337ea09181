"""Each kind of `e_step()[node].arguments`, against scipy, brute force and `fit.posterior`."""

import warnings

import numpy as np
import pytest
import sympy as sp
from scipy import special, stats

import symlimits as sl
from symlimits.lowering import in_statistics, statistics_in

K, D, H = sl.dims("K D H")
RNG = np.random.default_rng(0)
Y, MU, W = RNG.normal(size=3), RNG.normal(size=3), RNG.normal(size=(3, 2))
SIZES = {"D": 3, "H": 2, "K": 2}


def positive(name, shape=()):
    return sl.param(name, shape, "positive")


def arguments(q, family, **values):
    assert q.family == family
    return {name: sl.to_numpy(array)(**values, **SIZES) for name, array in q.arguments.items()}


def held(net, data, params, **options):
    """A fit that learns nothing, so that only its E-step runs."""
    dims = {name: size for name, size in SIZES.items() if name in net.dims}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sl.ConvergenceWarning)
        return net.fit(data, fixed=params, dims=dims, rng=0, **{"max_iter": 1, **options})


def assert_proportional(log_density, log_joint, points):
    assert np.ptp([log_density(x) - log_joint(x) for x in points]) < 1e-9


def scale():
    return sl.latent("u", sl.Gamma(positive("nu") / 2, rate=positive("nu") / 2))


def test_the_scale_of_a_student_t():
    u, S = scale(), W @ W.T + np.eye(3)
    y = sl.MultivariateNormal(sl.param("mu", D), sl.param("S", (D, D), "spd") / u)
    net, params = sl.Network(sl.observed("y", y)), {"nu": 5.0, "mu": MU, "S": S}
    distance = (Y - MU) @ np.linalg.solve(S, Y - MU)
    found = arguments(net.e_step()[u], "Gamma", y=Y, **params)
    assert found == pytest.approx({"concentration": 4, "rate": (5 + distance) / 2})
    fitted = held(net, Y[None], params).posterior(Y[None])["u"]
    assert fitted.mean == pytest.approx([found["concentration"] / found["rate"]])
    assert sl.to_numpy(net.e_step()["u"])(y=Y, **params, **SIZES) == pytest.approx(found)


def test_a_label_a_scale_and_a_gaussian_multiply_to_the_posterior():
    c, u = sl.latent("c", sl.Categorical(sl.param("lam", K, "simplex"))), scale()
    z = sl.latent("z", sl.Normal(0, var=1 / u), shape=H)
    mean = sl.param("W", (D, H)) @ z + sl.param("mu", (K, D))[c]
    step = sl.Network(sl.observed("y", sl.Normal(mean, var=positive("s") / u))).e_step()
    mu, lam = np.stack([MU, -MU]), np.array([0.3, 0.7])
    values = {"y": Y, "W": W, "mu": mu, "lam": lam, "s": 0.5, "nu": 3.0}
    p = arguments(step["c"], "Categorical", **values)["p"]
    joint = lam * [stats.multivariate_t.pdf(Y, m, W @ W.T + np.eye(3) / 2, 3) for m in mu]
    assert p == pytest.approx(joint / joint.sum())
    for k, u, z in [(0, 0.4, [0.1, -1]), (1, 2.0, [0.5, 0.2])]:
        gamma = arguments(step["u"], "Gamma", c=np.eye(2)[k], **values)
        normal = arguments(step["z"], "MultivariateNormal", c=np.eye(2)[k], u=u, **values)
        q = p[k] * stats.gamma.pdf(u, gamma["concentration"], scale=1 / gamma["rate"])
        q *= stats.multivariate_normal.pdf(z, **normal)
        truth = (
            lam[k] * stats.gamma.pdf(u, 1.5, scale=1 / 1.5) * stats.norm.pdf(z, 0, u**-0.5).prod()
        )
        truth *= stats.norm.pdf(Y, W @ z + mu[k], (0.5 / u) ** 0.5).prod()
        assert q == pytest.approx(truth / joint.sum())


def test_many_gaussian_nodes_are_each_given_the_others():
    z = sl.latent("z0", sl.Normal(0, var=1))
    for n in range(1, 8):
        z = sl.latent(f"z{n}", sl.Normal(z / 2, var=1))
    q = sl.Network(sl.observed("y", sl.Normal(z, var=1))).e_step()["z3"]
    found = arguments(q, "Normal", z2=0.4, z4=-1.0)
    assert_proportional(
        stats.norm(found["mean"], found["var"] ** 0.5).logpdf,
        lambda z: stats.norm.logpdf([z, -1], [0.2, z / 2]).sum(),
        [-1, 0, 2],
    )


def test_two_finite_nodes_give_a_marginal_and_a_conditional():
    c = sl.latent("c", sl.Categorical(sl.param("lam", K, "simplex")))
    b = sl.latent("b", sl.Bernoulli(sl.param("p", K, "unit")[c]))
    step = sl.Network(sl.observed("y", sl.Normal(sl.param("m", K)[c] + b, var=1))).e_step()
    values = {"y": 0.7, "lam": [0.3, 0.7], "p": np.array([0.2, 0.6]), "m": MU[:2]}
    joint = stats.bernoulli.pmf([[0], [1]], values["p"]) * values["lam"]
    joint *= stats.norm.pdf(0.7, MU[:2] + [[0], [1]])
    assert arguments(step["c"], "Categorical", **values)["p"] == pytest.approx(
        joint.sum(0) / joint.sum()
    )
    on = arguments(step["b"], "Bernoulli", c=[0, 1], **values)["p"]
    assert on == pytest.approx(joint[1, 1] / joint[:, 1].sum())


@pytest.mark.parametrize(("y", "on"), [(0, 0.26894142), (2, 1)])
def test_a_rate_that_a_bit_switches_off(y, on):
    z = sl.latent("z", sl.Bernoulli(sl.param("p", domain="unit")))
    step = sl.Network(sl.observed("y", sl.Poisson(z * positive("r")))).e_step()
    assert arguments(step["z"], "Bernoulli", y=y, p=0.5, r=1)["p"] == pytest.approx(on)
    assert sl.to_numpy(step)(y=y, p=0.5, r=1) == pytest.approx([1 - on, on])
    assert "zoo" not in str(step) and "∞ and 0 counts as 0" in str(step)


def test_a_half_line_and_an_interval_truncate_a_normal():
    z = sl.latent("z", sl.Exponential(rate=positive("r")))
    net = sl.Network(sl.observed("y", sl.Normal(sl.param("w", D) * z, var=2)))
    found = arguments(net.e_step()["z"], "TruncatedNormal", y=Y, w=MU, r=0.5)
    assert (found["low"], found["high"]) == (0, np.inf)
    std = found["var"] ** 0.5
    q = stats.truncnorm(-found["mean"] / std, np.inf, found["mean"], std)
    assert_proportional(
        q.logpdf, lambda z: stats.norm.logpdf(Y, MU * z, 2**0.5).sum() - z / 2, [0.1, 1, 3]
    )
    fitted = held(net, Y[None], {"w": MU, "r": 0.5}).posterior(Y[None])["z"]
    assert fitted.mean == pytest.approx([q.mean()], 1e-6)
    flat = sl.latent("z", sl.Uniform(sl.param("a", D), 5))
    step = sl.Network(sl.observed("y", sl.Normal(2 * flat, var=1))).e_step()
    found = arguments(step["z"], "TruncatedNormal", y=Y, a=MU)
    assert np.array([*found.values()]) == pytest.approx(np.array([Y / 2, [0.25] * 3, MU, [5] * 3]))


def test_a_mean_and_a_variance_that_share_a_scale():
    u = sl.latent("u", sl.Gamma(positive("k"), rate=2))
    net = sl.Network(sl.observed("y", sl.Normal(u * sl.param("g", D), var=u)))
    p, a, b = arguments(net.e_step()["u"], "GeneralizedInverseGaussian", y=Y, g=MU, k=4).values()
    q = stats.geninvgauss(p, np.sqrt(a * b), scale=np.sqrt(b / a))

    def log_joint(u):
        return stats.gamma.logpdf(u, 4, scale=0.5) + stats.norm.logpdf(Y, u * MU, u**0.5).sum()

    assert_proportional(q.logpdf, log_joint, [0.1, 0.5, 1, 3])


def test_a_count_and_a_posterior_without_a_family():
    n = sl.latent("n", sl.Poisson(positive("r")))
    survived = sl.observed("t", sl.Exponential(rate=1))
    step = sl.Network(n, survived).e_step()
    assert arguments(step["n"], "Poisson", r=2.5) == pytest.approx({"rate": 2.5})
    z = sl.latent("z", sl.Normal(0, var=1))
    q = sl.Network(sl.observed("y", sl.Bernoulli(logits=sl.param("b", D) * z))).e_step()["z"]
    assert (q.family, q.arguments) == (None, {})
    assert "quadrature" in str(q.steps)


def test_a_declared_family_takes_part():

    Rayleigh = sl.family(
        "Rayleigh",
        lambda x, s: sp.log(x / s**2) - x**2 / (2 * s**2),
        support="positive",
        domains={"s": "positive"},
        entropy=lambda s: sp.log(s**2 / 2) / 2 + sp.EulerGamma / 2 + 1,
    )
    r = sl.latent("r", Rayleigh(positive("a")))
    step = sl.Network(r, sl.observed("y", sl.Normal(0, var=1))).e_step()
    assert arguments(step["r"], "Rayleigh", a=3.0) == pytest.approx({"s": 3})


def test_lda_has_the_updates_of_blei_ng_and_jordan():
    net, words = sl.models.lda(), np.array([[0, 2, 2, 1], [1, 1, 0, 1]])
    params = {"alpha": np.array([0.5, 1.5]), "eta": np.array([0.3, 0.6, 0.9])}
    fit = held(net, words, params, max_iter=200, tol=1e-6)
    step, q, one_hot = net.e_step(), fit.posterior(words), np.eye(3)[words]
    phi = np.reshape(q["z"].probs, (2, 4, 2))
    counts = np.einsum("nmk,nmv->kv", phi, one_hot)
    sizes = {"N": 2, "M": 4, "V": 3, **params}
    (lam,) = arguments(step["topics"], "Dirichlet", P_z_w_step=counts / 8, **sizes).values()
    (gamma,) = arguments(step["theta"], "Dirichlet", P_z_step=phi[0].mean(0), **sizes).values()
    assert lam == pytest.approx(params["eta"] + counts)
    assert gamma == pytest.approx(params["alpha"] + phi[0].sum(0))
    assert q["theta"].mean[0] == pytest.approx(gamma / gamma.sum(), abs=1e-4)
    assert fit.shared["topics"].mean == pytest.approx(lam / lam.sum(1, keepdims=True), abs=1e-4)
    logs = [special.digamma(a) - special.digamma(a.sum(-1, keepdims=True)) for a in (gamma, lam)]
    means = {"E_log_theta": logs[0], "E_log_topics": logs[1]}
    (p,) = arguments(step["z"], "Categorical", w=one_hot[0, 1], **means).values()
    assert p == pytest.approx(special.softmax(logs[0] + logs[1][:, 2]))
    assert p == pytest.approx(phi[0, 1], abs=1e-4)


def test_the_bayesian_mixture_has_the_updates_of_bishop():
    """His equations 10.58 and 10.60 to 10.63."""
    step, rng = sl.models.bayesian_gmm().e_step(), np.random.default_rng(1)
    y, r, W0 = rng.normal(size=(7, 3)), rng.dirichlet([1, 1], 7), W @ W.T + np.eye(3)
    N_k = r.sum(0)
    means = r.T @ y / N_k[:, None]
    S = np.stack([np.cov(y.T, aweights=own, bias=True) for own in r.T])
    values = {"N": 7, "P_z": N_k / 7, "E_y_given_z": means, "Cov_y_y_given_z": S}
    values |= {"alpha0": 0.5, "beta0": 2.0, "nu0": 4.0, "m0": MU, "W0": W0}
    assert arguments(step["lam"], "Dirichlet", **values)["concentration"] == pytest.approx(
        0.5 + N_k
    )
    normal = arguments(step["mu"], "MultivariateNormal", Lambda=np.stack([W0, 2 * W0]), **values)
    wishart = arguments(step["Lambda"], "Wishart", **values)
    for k, n in enumerate(N_k):
        apart = np.outer(means[k] - MU, means[k] - MU)
        assert normal["mean"][k] == pytest.approx((2 * MU + n * means[k]) / (2 + n))
        assert normal["cov"][k] == pytest.approx(np.linalg.inv((2 + n) * (k + 1) * W0))
        assert wishart["df"][k] == pytest.approx(4 + n)
        inverse = np.linalg.inv(W0) + n * S[k] + 2 * n / (2 + n) * apart
        assert wishart["scale"][k] == pytest.approx(np.linalg.inv(inverse))


def test_spike_and_slab_pairs_are_a_fixed_point_of_the_fit():
    b = sl.latent("b", sl.Bernoulli(sl.param("p", domain="unit")), shape=H)
    s = sl.latent("s", sl.Normal(sl.param("m"), var=1), shape=H)
    net = sl.Network(sl.observed("y", sl.Normal(sl.param("W", (D, H)) @ (b * s), var=0.5)))
    step, params = net.e_step(), {"W": W, "p": 0.4, "m": 0.3}
    q = held(net, Y[None], params, posterior="mean_field").posterior(Y[None])
    on, mean = q["b"].mean[0], q["s"].mean[0]
    covariance = (mean - (1 - on) * 0.3) - on * mean  # where a bit is off, its slab has the prior
    (name,) = (
        s.name for s in statistics_in(in_statistics(step["b"].arguments["p"])) if s.features[1:]
    )
    values = {"y": Y, "E_b": on, "E_s": mean, name: covariance, **params}
    assert arguments(step["b"], "Bernoulli", **values)["p"] == pytest.approx(on, abs=1e-4)
    slab = arguments(step["s"], "Normal", b=[1, 1], **values)
    assert on * slab["mean"] + (1 - on) * 0.3 == pytest.approx(mean, abs=1e-4)
    assert slab["var"] == pytest.approx(1 / (1 + 2 * (W**2).sum(0)))


def test_a_local_bound_gives_the_multiplicative_update():
    z = sl.latent("z", sl.Gamma(positive("a"), rate=1), shape=H)
    step = sl.Network(sl.observed("y", sl.Poisson(positive("W", (D, H)) @ z))).e_step()
    y, logs, weights = np.array([3, 0, 5]), np.array([0.2, -0.4]), np.abs(W)
    found = arguments(step["z"], "Gamma", y=y, W=weights, a=2.0, E_log_z=logs)
    assert found["concentration"] == pytest.approx(
        2 + y @ special.softmax(np.log(weights) + logs, 1)
    )
    assert found["rate"] == pytest.approx(1 + weights.sum(0))
    assert "lower bound" in str(step["z"])


def test_the_bits_of_a_belief_net_make_its_bound_stationary():
    net = sl.models.sigmoid_belief_net()
    values = {"y": [1, 0, 1], "a": MU[:2], "B": W, "c": Y, "xi_y": [0.2, 0.5, 0.9]}
    update, phi = sl.to_numpy(net.e_step()["z"].arguments["p"]), np.full(2, 0.5)
    for _ in range(60):
        phi = update(E_z=phi, **values, **SIZES)
    bound = sl.to_numpy(net.bounds().lower)
    for move in 1e-5 * np.eye(2):
        up, down = (bound(phi_z=phi + sign * move, **values, **SIZES) for sign in (1, -1))
        assert up == pytest.approx(down, abs=1e-11)
