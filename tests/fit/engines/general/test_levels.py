"""Posteriors across rows, points and shared latents, against dense algebra, grids and peers."""

import numpy as np
import pytest
from scipy import special, stats

import symlimits as sl
from tests.fit.declared import (
    H,
    J,
    K,
    M,
    P,
    T,
    converged,
    crossed_effect,
    fitted,
    noisy,
    observing,
    positive,
    with_intercept,
)
from tests.support import assert_monotone, reference

GRID, STEP = np.linspace(-9, 9, 1441, retstep=True)


def at(net, data, params, **options):
    return fitted(net, data, init=params, max_iter=0, tol=0, **options)[0]


def normal(name, mean, var, **options):
    return sl.latent(name, sl.Normal(mean, var=var), **options)


def over_the_grid(log_likelihoods):
    """Of each point, under a standard normal latent. The grid is on the first axis."""
    return special.logsumexp(log_likelihoods + stats.norm.logpdf(GRID)[:, None], 0) + np.log(STEP)


# One Gaussian across levels


def test_three_level_meta_analysis_matches_metafor():
    want, d = reference("konstantopoulos")
    school = normal("school", normal("district", P("m"), positive("a")), positive("b"), repeat=M)
    net, data = observing(sl.Normal(school, var=sl.input("v", repeat=M))), {"y": d.yi, "v": d.vi}
    fit = converged(net, data, groups=d.district)
    assert 11 * fit.log_likelihood == pytest.approx(want["loglik"], abs=1e-6)
    assert [fit.params["a"], fit.params["b"]] == pytest.approx(want["estimates"]["tau2"], abs=1e-4)
    assert [fit.gaps["district"], fit.gaps["school"]] == pytest.approx([0, 0], abs=1e-5)
    error = fit.summary(data, groups=d.district).standard_errors["m"]
    assert error == pytest.approx(want["se"]["intrcpt"], rel=0.02)


@pytest.mark.parametrize("is_chain", [False, True])
def test_three_levels_are_the_dense_gaussian(is_chain):
    """With sequences of unequal lengths. A chain's steps take the place of a plate's rows."""
    rng, lengths = np.random.default_rng(0), [3, 1, 4, 2]
    y = [rng.normal(2, 2, n) for n in lengths]
    g = normal("g", 1, 4, shared=True)
    u = normal("u", g / 2, positive("a"))
    if is_chain:
        z = sl.chain("z", sl.Normal(u, var=1), lambda last: sl.Normal(0.6 * last + g, var=1), T)
    else:
        z = normal("z", u, 1, repeat=T)
    fit = at(noisy(z + 0.3 * u - g), y, {"a": 0.7, "s": 0.4})

    noise = iter(np.eye(2 + len(y) + sum(lengths)))  # each node is a row of loadings on these
    one = next(noise)
    shared, rows, effects = one + 2 * next(noise), [], []
    for n in lengths:
        effects.append(shared / 2 + np.sqrt(0.7) * next(noise))
        for t in range(n):
            mean = 0.6 * state + shared if t and is_chain else effects[-1]  # noqa: F821
            state = mean + next(noise)
            rows.append(state + 0.3 * effects[-1] - shared)
    rows, hidden = np.array(rows), np.array([shared, *effects])
    cov, residual = rows[:, 1:] @ rows[:, 1:].T + 0.4 * np.eye(10), np.concatenate(y) - rows[:, 0]
    gain = hidden[:, 1:] @ rows[:, 1:].T @ np.linalg.inv(cov)
    variances = np.diag((hidden[:, 1:] - gain @ rows[:, 1:]) @ hidden[:, 1:].T)

    assert 4 * fit.log_likelihood == pytest.approx(
        stats.multivariate_normal.logpdf(residual, cov=cov)
    )
    found = fit.shared["g"], fit.posterior(y)["u"]
    assert np.append(*(q.mean for q in found)) == pytest.approx(hidden[:, 0] + gain @ residual)
    assert np.append(*(q.var for q in found)) == pytest.approx(variances)


def test_a_shared_mean_is_as_unsure_as_its_groups_make_it():
    rng = np.random.default_rng(0)
    net = noisy(normal("mean", 0, 100, shared=True) + normal("u", 0, positive("t")), repeat=M)
    fit = converged(net, 3 + 2 * rng.normal(size=(20, 1)) + 0.5 * rng.normal(size=(20, 10)))
    t, s, mean = fit.params["t"], fit.params["s"], fit.shared["mean"]
    assert 1 / mean.var == pytest.approx(1 / 100 + 20 / (t + s / 10))
    group = rng.normal(size=3)
    want = stats.multivariate_normal.logpdf(group - mean.mean, cov=mean.var + t + s * np.eye(3))
    assert fit.score([group]) == pytest.approx(want)


def crossed_data(rng, count, sizes=(70, 12)):
    data = {name: np.arange(count) % size for name, size in zip("ab", sizes, strict=True)}
    data["b"], data["x"] = rng.permutation(data["b"]), rng.normal(size=count)
    effects = (rng.normal(size=size)[data[name]] for name, size in zip("ab", sizes, strict=True))
    return data | {"y": sum(effects) + rng.normal(size=count)}


def test_crossed_effects_by_units_are_the_dense_gaussian(tmp_path):
    """Two nodes share the units: an intercept and a slope for each level."""
    data = crossed_data(np.random.default_rng(1), 300)
    slopes = normal("slopes", 0, 0.5, shape=K, shared=True)[sl.input("a", categories=K)]
    net = noisy(crossed_effect("a", K) + slopes * sl.input("x") + crossed_effect("b", J))
    fit = at(net, data, {"v_a": 0.8, "v_b": 1.5, "s": 0.9}, dims={"K": 70, "J": 12})

    def design(d):
        a, b = np.eye(72)[d["a"]], np.eye(13)[d["b"]]
        return np.hstack([a, a * np.asarray(d["x"])[:, None], b])

    X, prior = design(data), np.repeat([0.8, 0.5, 1.5], [72, 72, 13])
    cov = np.linalg.inv(X.T @ X / 0.9 + np.diag(1 / prior))
    mean, marginal = cov @ X.T @ data["y"] / 0.9, X * prior @ X.T + 0.9 * np.eye(300)
    assert 300 * fit.log_likelihood == pytest.approx(
        stats.multivariate_normal.logpdf(data["y"], cov=marginal)
    )
    assert fit.shared["u_a"].cov == pytest.approx(cov[:70, :70])
    assert fit.shared["u_b"].mean == pytest.approx(mean[144:156])

    fit.save(tmp_path / "fit")
    new = {"a": [3, 71, 5, 70], "b": [2, 2, 12, 12], "x": [1.0, -2.0, 0.5, 1.0], "y": [1, 0, 3, -1]}
    rows, loaded = design(new), sl.load(tmp_path / "fit")
    variances = np.diag(rows @ cov @ rows.T) + 0.9
    predicted = loaded.predict({name: new[name] for name in "abx"})["y"]
    assert predicted.mean == pytest.approx(rows @ mean) and predicted.var == pytest.approx(
        variances
    )
    want = stats.norm.logpdf(new["y"], rows @ mean, np.sqrt(variances))
    assert loaded.score(new, per_point=True) == pytest.approx(want)


def test_a_joint_gaussian_keeps_the_variances_of_nested_counts():
    rng, u = np.random.default_rng(0), normal("u", P("m"), positive("a"))
    logs = 1.5 + rng.normal(size=(60, 1)) + 0.5 * rng.normal(size=(60, 4))
    net = observing(sl.Poisson(sl.exp(normal("z", u, positive("b"), repeat=M))))
    y = rng.poisson(np.exp(logs))
    fit = converged(net, y, posterior="gaussian")
    exact, product = (at(net, y, fit.params, posterior=kind) for kind in ("exact", "structured"))
    assert (
        0
        < exact.log_likelihood - fit.free_energy
        < 0.2 * (exact.log_likelihood - product.free_energy)
    )
    assert [fit.params["a"], fit.params["b"]] == pytest.approx([1, 0.25], rel=0.3)
    assert_monotone(fit)


def test_counts_with_three_effects_match_lme4():
    want, d = reference("grouseticks")
    effects = (
        crossed_effect("brood", K) + crossed_effect("place", J) + normal("row", 0, positive("v"))
    )
    net = observing(sl.Poisson(sl.exp(sl.input("x", 4) @ P("beta", 4) + effects)))
    data = {"y": d.TICKS, "brood": d.BROOD.astype(str), "place": d.LOCATION.astype(str)}
    fit = converged(net, data | {"x": with_intercept(d.YEAR == 96, d.YEAR == 97, d.cHEIGHT)})
    variances = [fit.params[name] for name in ("v", "v_brood", "v_place")]
    assert variances == pytest.approx(list(want["estimates"].values())[4:], abs=0.05)


# A row's latents, given its point's


def test_zero_inflation_in_groups_matches_quadrature():
    want, d = reference("salamanders")
    x = sl.input("x", 2, repeat=M)
    absent = sl.latent("absent", sl.Bernoulli(logits=P("g", 2) @ x))
    net = observing(
        sl.Poisson((1 - absent) * sl.exp(P("b", 2) @ x + normal("u", 0, positive("v"))))
    )
    data = {"y": d["count"], "x": with_intercept(d.mined == "no")}
    fit = converged(net, data, groups=d.site)
    assert 23 * fit.log_likelihood == pytest.approx(want["loglik"], abs=1e-4)
    assert not fit.most_likely(data, groups=d.site)["absent"][d["count"] > 0].any()


def test_scales_of_rows_under_a_random_effect_are_student_t():
    """With weights, unequal lengths and a missing row."""
    y, weights = [np.array([0.3, 5.0, 1.0]), np.array([-1.0]), np.array([2.0, np.nan])], [2, 1, 3]
    scale = sl.latent("scale", sl.Gamma(2, rate=2), repeat=M)
    net = observing(sl.Normal(P("w") * normal("u", 0, 1), var=positive("s") / scale))
    fit = at(net, y, {"w": 1.3, "s": 0.49}, weights=weights)
    logs = np.stack(
        [np.nansum(stats.t.logpdf(own, 4, 1.3 * GRID[:, None], 0.7), 1) for own in y], 1
    )
    assert fit.log_likelihood == pytest.approx(np.average(over_the_grid(logs), weights=weights))
    means = GRID @ special.softmax(logs + stats.norm.logpdf(GRID)[:, None], 0)
    assert fit.posterior(y)["u"].mean == pytest.approx(means)
    assert fit.predict(y)["y"].mean[2][1] == pytest.approx(1.3 * means[2])


def test_a_chain_under_a_latent_of_its_sequence():
    """A Gaussian chain whose slope depends on a class: a mixture of two Gaussians."""
    c = sl.latent("c", sl.Categorical([0.3, 0.7]))
    z = sl.chain("z", sl.Normal(0, var=1), lambda last: sl.Normal(P("a", 2)[c] * last, var=1), T)
    y = np.random.default_rng(0).normal(0, 2, (6, 4))
    fit, lags = (
        at(noisy(z), y, {"a": [-0.5, 0.9], "s": 0.3}),
        np.subtract.outer(*[np.arange(4)] * 2),
    )
    roots = (np.tril(a ** np.abs(lags)) for a in (-0.5, 0.9))
    logs = [stats.multivariate_normal.logpdf(y, cov=L @ L.T + 0.3 * np.eye(4)) for L in roots]
    joint = np.log([[0.3], [0.7]]) + logs
    assert fit.score(y, per_point=True) == pytest.approx(special.logsumexp(joint, 0))
    assert (fit.most_likely(y)["c"] == joint.argmax(0)).all()


def test_a_hidden_markov_chain_under_a_random_effect():
    moves, y = np.array([[0.8, 0.2], [0.4, 0.6]]), np.array([[0, 4, 5], [1, 0, 2]])
    z = sl.chain(
        "z", sl.Categorical([0.5, 0.5]), lambda z: sl.Categorical(P("A", (2, 2), "simplex")[z]), T
    )
    net = observing(sl.Poisson(sl.exp(P("m", 2)[z] + normal("u", 0, 1))))
    each = stats.poisson.pmf(y[..., None], np.exp(GRID[:, None, None, None] + [-0.5, 1.0]))
    likelihoods = ((each[:, :, 0] / 2 @ moves * each[:, :, 1]) @ moves * each[:, :, 2]).sum(-1)
    with np.errstate(divide="ignore"):
        want = over_the_grid(np.log(likelihoods)).mean()
    assert at(net, y, {"A": moves, "m": [-0.5, 1.0]}).log_likelihood == pytest.approx(want)


# Censored values

LOW, HIGH = np.array([[0.4, 1.0, 0.7, 2.5, 1.0, 30.0], [0.4, np.inf, 1.9, 2.5 + 1e-9, 1.1, 31.0]])
FAMILIES = {
    "normal": (lambda a: sl.Normal(a, std=0.8), lambda a: stats.norm(a, 0.8)),
    "logistic": (lambda a: sl.Logistic(a, 0.8), lambda a: stats.logistic(a, 0.8)),
    "laplace": (lambda a: sl.Laplace(a, 0.8), lambda a: stats.laplace(a, 0.8)),
    "gumbel": (lambda a: sl.Gumbel(a, 0.8), lambda a: stats.gumbel_r(a, 0.8)),
    "cauchy": (lambda a: sl.Cauchy(a, 0.8), lambda a: stats.cauchy(a, 0.8)),
    "t": (lambda a: sl.StudentT(4, a, 0.8), lambda a: stats.t(4, a, 0.8)),
    "exponential": (lambda a: sl.Exponential(rate=a), lambda a: stats.expon(0, 1 / a)),
    "weibull": (lambda a: sl.Weibull(a, 2), lambda a: stats.weibull_min(a, 0, 2)),
    "lognormal": (
        lambda a: sl.LogNormal(a, log_std=0.8),
        lambda a: stats.lognorm(0.8, 0, np.exp(a)),
    ),
    "gamma": (lambda a: sl.Gamma(a, rate=1), lambda a: stats.gamma(a)),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_intervals_have_the_probability_and_the_maximum_that_scipy_gives(name):
    declare, peer = FAMILIES[name]
    low, high = np.append(LOW[:5], -np.inf), np.append(HIGH[:5], 0.9)

    def logs(a, low=low, high=high):
        narrow, own = high - low < 1e-6, peer(a)
        with np.errstate(all="ignore"):
            of_narrow = own.logpdf(low) + np.log(np.where(low == high, 1, high - low))
            return np.where(
                narrow,
                of_narrow,
                own.logsf(low) + np.log(-np.expm1(own.logsf(high) - own.logsf(low))),
            )

    fit = converged(observing(declare(positive("a"))), sl.interval(low, high))
    a = fit.params["a"]
    assert fit.log_likelihood == pytest.approx(logs(a).mean(), abs=1e-7)
    assert logs(a).mean() > max(logs(a * 0.9999).mean(), logs(a * 1.0001).mean())
    assert fit.score(sl.interval(LOW, HIGH), per_point=True) == pytest.approx(
        logs(a, LOW, HIGH), 1e-6
    )
    inside = peer(a).expect(lambda x: x, lb=0.7, ub=1.9, conditional=True)
    assert fit.predict(sl.interval([0.7], [1.9]))["y"].mean[0] == pytest.approx(inside)


def test_an_interval_keeps_the_mass_at_a_pole_that_floats_cannot_resolve():
    """A twentieth of this gamma lies below 1e-130, and a fortieth of this beta above 1 - 1e-16."""
    data = sl.interval([0, 0, 0.5], [1e-8, 0.5, 1])
    for declared, peer, a in [
        (sl.Gamma(positive("a"), rate=1), stats.gamma, 0.01),
        (sl.Beta(0.3, positive("a")), lambda a: stats.beta(0.3, a), 0.1),
    ]:
        found = at(observing(declared), data, {"a": a}).score(data, per_point=True)
        wanted = np.log(peer(a).cdf([1e-8, 0.5, 1]) - peer(a).cdf([0, 0, 0.5]))
        assert found == pytest.approx(wanted, abs=1e-6)


def test_the_shape_at_such_a_pole_is_learned():
    """With 3 of 4 values below 1e-12, the maximum gives that interval a probability of 3/4."""
    data = sl.interval([0, 0, 0, 1e-12], [1e-12, 1e-12, 1e-12, np.inf])
    fit = converged(observing(sl.Gamma(positive("a"), rate=1)), data)
    assert stats.gamma(fit.params["a"]).cdf(1e-12) == pytest.approx(0.75, abs=1e-5)


def test_a_censored_panel_keeps_its_random_effect():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(400, 1)) + rng.normal(size=(400, 2))
    net = noisy(P("m") + normal("u", 0, positive("t")), repeat=M)
    fit = converged(net, sl.interval(np.where(y < 1.2, -np.inf, y), np.maximum(y, 1.2)))
    given = stats.norm(
        fit.params["m"] + np.sqrt(fit.params["t"]) * GRID[:, None, None], np.sqrt(fit.params["s"])
    )
    logs = np.where(y < 1.2, given.logcdf(1.2), given.logpdf(y)).sum(-1)
    assert fit.log_likelihood == pytest.approx(over_the_grid(logs).mean())
    assert np.sqrt(fit.params["t"]) == pytest.approx(0.9856, abs=1e-3)
    assert pytest.approx(fit.Q_bar, abs=1e-5) == fit.Q


def test_gamma_frailty_matches_its_closed_form():
    want, d = reference("kidney")
    u, shape = sl.latent("u", sl.Gamma(positive("k"), rate=positive("k"))), positive("r")
    hazard = u * sl.exp(sl.input("x", 3, repeat=M) @ P("beta", 3))
    data = {"y": sl.interval(d.time, d.time.where(d.status == 1, np.inf))}
    data["x"] = with_intercept(d.age, d.sex == 2)
    fit = converged(observing(sl.Weibull(shape, hazard ** (-1 / shape))), data, groups=d.id)
    assert 38 * fit.log_likelihood == pytest.approx(want["loglik"], abs=1e-4)


def test_censored_factors_under_a_gaussian_q_come_close_to_the_exact_fit():
    rng, z = np.random.default_rng(0), normal("z", 0, 1, shape=H)
    y = rng.normal(size=(150, 1)) * [1, 2, -1, 1] + rng.normal(size=(150, 4))
    net, data = (
        noisy(P("W", (4, H)) @ z),
        sl.interval(np.where(y < 0, -np.inf, y), np.maximum(y, 0)),
    )
    fits = [converged(net, data, dims={"H": 1}, posterior=kind) for kind in ("exact", "gaussian")]
    assert fits[1].params["s"] == pytest.approx(fits[0].params["s"], rel=0.02)
    assert 0 < fits[0].log_likelihood - fits[1].free_energy < 0.01
