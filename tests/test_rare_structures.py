"""Structures that neither the gallery nor the random networks have, against brute force."""

import itertools

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import symlimits as sl
from tests.declarations import P, observing, positive


def rng():
    return np.random.default_rng(0)


def at(net, data, params, **options):
    """A fit that stays at these parameters."""
    return net.fit(data, init=params, max_iter=0, tol=0, progress=False, **options)


def first_free_energy_of_the_export(net, data, params):
    exec(sl.to_source(net.algorithm()), module := {})
    return module["fit"](data, params, n_iter=1)[1][0]


def log_integrals(density, rows, low, high):
    return np.log([integrate.quad(density, low, high, args=(row,))[0] for row in rows])


def test_an_angle_seen_through_noise_has_a_von_mises_posterior():
    angle = sl.latent("z", sl.VonMises(P("m"), positive("k")))
    net, params = observing(sl.VonMises(angle, positive("c"))), {"m": 2.5, "k": 1.5, "c": 4.0}
    y = rng().uniform(-np.pi, np.pi, 6)

    def joint(z, y):
        return stats.vonmises.pdf(z, 1.5, 2.5) * stats.vonmises.pdf(y, 4.0, z)

    want = log_integrals(joint, y, -np.pi, np.pi)
    assert net.e_step()["z"].family == "VonMises"
    assert at(net, y, params).score(y, per_point=True) == pytest.approx(want)
    assert first_free_energy_of_the_export(net, {"y": y}, params) == pytest.approx(want.mean())


def test_a_latent_count_with_few_values_is_summed_over():
    count = sl.latent("z", sl.Binomial(5, P("p", (), "unit")))
    net, params = observing(sl.Poisson(positive("a") * count + 0.5)), {"p": 0.3, "a": 2.0}
    y, z = np.array([0, 3, 7, 12]), np.arange(6)[:, None]
    want = np.log(np.sum(stats.binom.pmf(z, 5, 0.3) * stats.poisson.pmf(y, 2 * z + 0.5), 0))
    assert at(net, y, params).score(y, per_point=True) == pytest.approx(want)
    assert first_free_energy_of_the_export(net, {"y": y}, params) == pytest.approx(want.mean())


def test_a_censored_node_with_a_child_is_integrated_over_its_interval():
    x = sl.observed("x", sl.Gamma(2, rate=positive("r")))
    net = observing(sl.Normal(P("w") * x, var=1))
    rows = np.array([[0.5, 1.5, 1], [2, np.inf, 5], [-np.inf, 1, 0], [1.2, 1.2, 2]])
    low, high, y = rows.T

    def joint(x, y):
        return stats.gamma.pdf(x, 2, scale=1 / 1.5) * stats.norm.pdf(y, 2 * x)

    masses = [integrate.quad(joint, max(a, 0), b, (c,))[0] for a, b, c in rows]
    data = {"x": sl.interval(low, high), "y": y}
    found = at(net, data, {"r": 1.5, "w": 2.0}).score(data, per_point=True)
    assert found == pytest.approx(np.log([*masses[:3], joint(1.2, 2)]), abs=1e-5)


def test_an_arc_may_reach_past_the_end_of_the_circle():
    net, low = observing(sl.VonMises(P("m"), positive("k"))), np.array([-4.0, 0.0, 2.5])
    data, density = sl.interval(low, low + 1.5), stats.vonmises(2.0, 3.0).pdf
    want = np.log([integrate.quad(density, start, start + 1.5)[0] for start in low])
    assert at(net, data, {"m": 3.0, "k": 2.0}).score(data, per_point=True) == pytest.approx(want)


def test_missing_bits_with_a_child_are_summed_over_beside_a_latent():
    u = sl.latent("u", sl.Normal(0, var=1))
    bits = sl.observed("b", sl.Bernoulli(logits=P("a", 2) + u))
    net, a, w = observing(sl.Normal(P("w", 2) @ bits, var=1)), np.array([0.5, -1]), [2.0, -3.0]
    data = {"b": np.array([[1, np.nan], [np.nan, np.nan], [0, 1]]), "y": np.array([1.0, -2, 0])}

    def joint(u, row):
        states = np.array(list(itertools.product([0, 1], repeat=2)))
        states = states[np.all((states == data["b"][row]) | np.isnan(data["b"][row]), 1)]
        prior = stats.bernoulli.pmf(states, special.expit(a + u)).prod(1)
        return stats.norm.pdf(u) * prior @ stats.norm.pdf(data["y"][row], states @ w)

    found = at(net, data, {"a": a, "w": w}).score(data, per_point=True)
    assert found == pytest.approx(log_integrals(joint, range(3), -12, 12), abs=1e-5)


def test_the_free_energy_sums_a_function_of_a_class_and_a_bit_over_their_states():
    c, b = sl.latent("c", sl.Categorical(P("pi", 3, "simplex"))), sl.latent("b", sl.Bernoulli(0.3))
    net = observing(sl.Poisson(sl.softplus(P("m", 3)[c] + b)))
    pi, m, y = np.array([0.2, 0.3, 0.5]), np.array([-1.0, 0.5, 2.0]), np.array([0.0, 3.0])
    of_c, of_b = rng().dirichlet(np.ones(3), 2), np.array([0.6, 0.1])
    q = of_c[:, :, None] * np.c_[1 - of_b, of_b][:, None]
    rates = np.logaddexp(0, m[:, None] + [0, 1])
    joint = np.outer(pi, [0.7, 0.3]) * stats.poisson.pmf(y[:, None, None], rates)
    function = sl.to_numpy(net.free_energy(posterior="mean_field"))
    found = function(pi=pi, m=m, y=y, c_probs=of_c, b_probs=of_b)
    assert found == pytest.approx(np.sum(q * np.log(joint / q)) / 2)


def test_the_topic_of_each_word_follows_from_the_q_of_its_document_and_of_the_topics():
    net, priors = sl.models.lda(), {"alpha": np.full(2, 0.5), "eta": np.full(6, 0.3)}
    words = net.sample(12, priors, dims={"M": 15}, rng=1)["w"]
    fit = net.fit(words, fixed=priors, rng=0, progress=False)
    q = fit.posterior(words)

    def mean_logs(marginal):
        """Of a Dirichlet distribution, from its mean and its variance."""
        shapes = marginal.mean * (marginal.mean * (1 - marginal.mean) / marginal.var - 1)
        return special.psi(shapes) - special.psi(shapes.sum(-1, keepdims=True))

    logits = mean_logs(q["theta"])[:, None] + mean_logs(fit.shared["topics"]).T[words]
    assert q["z"].probs == pytest.approx(special.softmax(logits, -1), abs=1e-3)
    assert np.array_equal(fit.most_likely(words)["z"], logits.argmax(-1))


def test_a_new_level_of_an_effect_that_is_not_gaussian_is_scored_under_its_prior():
    G = sl.dims("G")
    effects = sl.latent("u", sl.Logistic(0, 0.5), shape=G, shared=True)
    net = observing(sl.Normal(effects[sl.input("g", categories=G)], var=1))
    fit = net.fit({"g": list("aabbcc"), "y": [1.0, 2, -1, 0, 0.5, 0.2]}, rng=0, progress=False)

    def joint(u, y):
        return stats.logistic.pdf(u, 0, 0.5) * stats.norm.pdf(y, u)

    found = fit.score({"g": ["d", "d"], "y": [0.3, -1.0]}, per_point=True)
    assert found == pytest.approx(log_integrals(joint, [0.3, -1.0], -20, 20), abs=0.03)


def test_a_latent_on_the_simplex_exports_with_a_gaussian_q():
    shares = sl.latent("z", sl.Dirichlet(positive("a", 3)))
    net = observing(sl.Normal(sl.tanh(P("w", 3) @ shares), var=0.1))
    params, y = {"a": np.array([2.0, 3, 4]), "w": np.array([2.0, -1, 0.5])}, np.array([0.1, 0.6])
    draws = np.tanh(rng().dirichlet(params["a"], 100_000) @ params["w"])
    exact = np.log(stats.norm.pdf(y[:, None], draws, 0.1**0.5).mean(1)).mean()
    exec(sl.to_source(net.algorithm(posterior="gaussian")), module := {})
    q = None
    for _ in range(20):
        q = module["e_step"]({"y": y}, params, q)
    assert exact - 0.1 < module["free_energy"]({"y": y}, params, q) < exact + 0.03
    assert exact - 0.1 < at(net, y, params, posterior="gaussian").free_energy < exact + 0.03


def test_weights_with_a_laplace_noise_and_a_shared_offset_reach_the_least_deviations():
    x, noise = rng().normal(size=(2, 40, 2))
    y = x * [1.0, -2.0] + 0.5 + noise
    net = observing(sl.Laplace(P("w", 2) * sl.input("x", 2) + P("b"), 1))
    found = net.fit({"x": x, "y": y}, rng=0, progress=False).params
    design = np.c_[(x[:, :, None] * np.eye(2)).reshape(80, 2), np.ones(80)]
    least = -optimize.linprog(-y.ravel(), A_eq=design.T, b_eq=np.zeros(3), bounds=(-1, 1)).fun
    assert np.abs(y - found["w"] * x - found["b"]).sum() == pytest.approx(least)


def test_the_verdicts_export_each_entropy():
    net = observing(sl.Laplace(sl.latent("z", sl.Normal(0, var=positive("v"))), positive("b")))
    want = {"z": stats.norm.entropy(0, 2), "y": stats.laplace.entropy(0, 3)}
    assert sl.to_numpy(net.check())(v=4, b=3) == pytest.approx(want)
    assert sl.to_numpy(net.check()["y"])(b=3) == pytest.approx(want["y"])


def test_a_report_states_the_log_prior():
    weights = sl.param("w", 2, prior=sl.Normal(0, var=7))
    report = observing(sl.Normal(weights @ sl.input("x", 2), var=1)).report().to_markdown()
    assert "{14}" in report.split("The log prior is")[1].split("$$")[1]


def test_the_derivative_of_a_series_entropy_does_not_print_as_a_power():
    scale = positive("s")
    slope = observing(sl.Poisson(positive("r", sl.dims("D")) * scale)).limit().diff(scale)
    assert "entropy[Poisson]^(1)(" in str(slope) and "**" not in str(slope)


def mixing_share(b):
    """A fit of y = 2t + noise that stays at t ~ Beta(0.5, b), and the true log-likelihood."""
    share = sl.latent("t", sl.Beta(0.5, positive("b")))
    net, y = observing(sl.Normal(2 * share, var=0.1)), np.array([0.1, 1.2, 2.3])

    def likelihood(t, y):
        return stats.norm.pdf(y, 2 * t, 0.1**0.5)

    masses = [integrate.quad(likelihood, 0, 1, v, weight="alg", wvar=(-0.5, b - 1))[0] for v in y]
    return at(net, y, {"b": b}), np.log(masses).mean() - special.betaln(0.5, b)


@pytest.mark.parametrize("b", [0.9, 0.5, 0.35])
def test_a_latent_share_may_have_a_pole_at_one(b):
    fit, want = mixing_share(b)
    assert fit.log_likelihood == pytest.approx(want, abs=10 * 1e-16**b + 1e-9)


def test_a_pole_that_floats_cannot_resolve_is_reported_with_its_error():
    with pytest.warns(sl.ConvergenceWarning, match="Quadrature left an error") as said:
        fit, want = mixing_share(0.1)
    stated = float(str(said[0].message).split("about ")[1].split()[0])
    assert stated / 10 < abs(fit.log_likelihood - want) < stated
