"""The hidden Markov engine, against hmmlearn and a sum over all paths."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import symlimits as sl
from symlimits.fit.engines.fast.discrete import natural_form
from tests.support import assert_monotone

HMM = sl.models.hmm()
T, K, D = sl.dims("T K D")
PARAMS = {
    "lam": np.array([0.5, 0.3, 0.2]),
    "A": np.array([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.2, 0.1, 0.7]]),
    "mu": np.array([[1.0, 4.0], [-2.0, 1.5], [3.0, -1.0]]),
    "sigma2": np.array([[1.0, 0.5], [0.7, 1.2], [1.5, 0.8]]),
}


def chain():
    lam, A = sl.param("lam", K, "simplex"), sl.param("A", (K, K), "simplex")
    return sl.chain("z", sl.Categorical(lam), lambda previous: sl.Categorical(A[previous]), T)


def all_paths(states, steps, log_joint):
    """The log evidence, the paths and their probabilities."""
    paths = np.array(list(itertools.product(states, repeat=steps)))
    logs = np.array([log_joint(path) for path in paths])
    return logsumexp(logs), paths, softmax(logs)


def forward(p, log_emission):
    """The log evidence of one sequence, from its emissions (steps, states)."""
    message = np.log(p["lam"]) + log_emission[0]
    for row in log_emission[1:]:
        message = np.logaddexp.reduce(message[:, None] + np.log(p["A"])) + row
    return logsumexp(message)


def at(net, data, params):
    return net.fit(data, init=params, max_iter=0, tol=0)


def assert_no_slope(log_likelihood, params, names, rng):
    for name in names:
        step = 1e-5 * rng.standard_normal(np.shape(params[name]))
        if name in ("lam", "A"):
            step = params[name] * (step - np.sum(params[name] * step, -1, keepdims=True))
        step = step + step.mT if name == "Sigma" else step
        up, down = (log_likelihood({**params, name: params[name] + s}) for s in (step, -step))
        assert abs(up - down) / 2e-5 < 1e-4, name


def hmmlearn_model(p, **options):
    model = pytest.importorskip("hmmlearn.hmm").GaussianHMM(
        len(p["lam"]), init_params="", implementation="log", covars_prior=0, **options
    )
    model.startprob_, model.transmat_, model.n_features = p["lam"], p["A"], p["mu"].shape[1]
    model.means_, model.covars_ = p["mu"], p["sigma2"]
    return model


@pytest.mark.parametrize("lengths", [[3000], [40, 40, 40], [70, 1, 25], [1, 1, 1, 1]])
def test_every_layout_gives_the_posterior_of_hmmlearn(lengths):
    steps = HMM.sample(1, PARAMS, dims={"T": sum(lengths)}, rng=0)["y"][0]
    parts = np.split(steps, np.cumsum(lengths)[:-1])
    data = parts[0] if len(parts) == 1 else np.array(parts) if len(set(lengths)) == 1 else parts
    likelihood, probs = hmmlearn_model(PARAMS).score_samples(steps, lengths)
    fit = at(HMM, data, PARAMS)
    scores = fit.log_likelihood, fit.score(data), HMM.audit(data, PARAMS).log_likelihood
    assert_allclose(scores, likelihood / len(lengths), rtol=1e-11)
    ours = fit.posterior(data)["z"].probs
    assert type(ours) is type(data) and len(ours) == len(data)
    assert_allclose(np.concatenate(list(ours)).reshape(-1, 3), probs, atol=1e-10)


def test_audit_of_hmmlearn():
    data = HMM.sample(12, PARAMS, dims={"T": 50}, rng=1)["y"]
    peer = hmmlearn_model(PARAMS, n_iter=60, tol=-np.inf).fit(data.reshape(-1, 2), [50] * 12)
    theirs = {"lam": peer.startprob_, "A": peer.transmat_, "mu": peer.means_}
    theirs["sigma2"] = np.diagonal(peer.covars_, axis1=1, axis2=2)
    audit = HMM.audit(data, theirs)
    assert audit.stationary and abs(audit.Q - audit.Q_bar) < 1e-6
    for name, value in theirs.items():
        wrong = value * np.where(np.arange(value.size).reshape(value.shape), 1, 1.001)
        wrong = wrong / wrong.sum(-1, keepdims=True) if name in ("lam", "A") else wrong
        assert not HMM.audit(data, {**theirs, name: wrong}).stationary, name

    fit = HMM.fit(data, dims={"K": 3}, rng=0)
    assert_monotone(fit)
    assert fit.converged and max(map(abs, fit.gaps.values())) < 1e-6
    assert_allclose(fit.log_likelihood, audit.log_likelihood, rtol=1e-10)


def test_a_state_that_is_never_visited():
    with pytest.warns(sl.ConvergenceWarning, match="State 2 of node 'z' is empty"):
        fit = HMM.fit([-1, 1, -1, 1, 99, 101, 99, 101], init={"mu": [[0], [100], [1e4]]}, rng=0)
    assert all(np.isfinite(value).all() for value in fit.params.values())
    assert_allclose(fit.log_likelihood, -13.600848844, rtol=1e-10)


def test_a_collapsed_state_is_named():
    data = np.concatenate([np.random.default_rng(2).standard_normal(50), np.full(10, 9.0)])
    with pytest.warns(sl.ConvergenceWarning, match=r"sigma2\[\d, 0\] reached the variance floor"):
        assert np.isfinite(HMM.fit(data, dims={"K": 2}, rng=0).log_likelihood)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"mu": PARAMS["mu"] + [[0], [0], [1e6]]},
        {"A": np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]), "sigma2": np.full((3, 2), 1e-2)},
    ],
    ids=["plain", "far state", "zeros and sharp emissions"],
)
def test_the_fast_forms_agree_with_the_safe_ones(change, monkeypatch):
    params = {**PARAMS, **change}
    data = HMM.sample(1, {**params, "A": PARAMS["A"]}, dims={"T": 2000}, rng=3)["y"][0]
    fast = HMM.audit(data, params)
    with np.errstate(divide="ignore"):
        assert_allclose(fast.log_likelihood, hmmlearn_model(params).score(data), rtol=1e-10)
    monkeypatch.setattr(natural_form, "_MOST_COEFFICIENTS", 0)
    for name, value in HMM.audit(data, params).updates.items():
        assert_allclose(fast.updates[name], value, rtol=1e-8, atol=1e-12)


def test_an_autoregressive_hmm():
    z, before = chain(), sl.input("before", D, per_step=True)
    W, b = sl.param("W", (K, D, D)), sl.param("b", (K, D))
    noise = sl.param("sigma2", (K, D), "positive")
    net = sl.Network(sl.observed("y", sl.Normal(W[z] @ before + b[z], var=noise[z])))

    rng, series = np.random.default_rng(4), [np.zeros(2)]
    for t in range(240):
        turn = [[0.9, 0], [0, 0.5]] if t // 30 % 2 else [[0, -0.9], [0.9, 0]]
        series.append(turn @ series[-1] + 3 * (t // 30 % 2) + 0.5 * rng.standard_normal(2))
    data = {"y": np.array(series[1:]), "before": np.array(series[:-1])}
    fit = net.fit(data, dims={"K": 2}, fixed={"lam": [0.5, 0.5]}, rng=0)

    def log_likelihood(p):
        means = np.einsum("kij,tj->tki", p["W"], data["before"]) + p["b"]
        return forward(p, stats.norm.logpdf(data["y"][:, None], means, p["sigma2"] ** 0.5).sum(2))

    assert fit.converged
    assert_allclose(fit.log_likelihood, log_likelihood(fit.params), rtol=1e-11)
    assert_no_slope(log_likelihood, fit.params, ["A", "W", "b", "sigma2"], rng)


def test_inputs_in_the_moves_and_counts_with_missing_entries():
    u, g = sl.input("u", per_step=True), sl.input("g")
    B, w, rate = sl.param("B", (K, K)), sl.param("w", K), sl.param("rate", (K, D), "positive")
    first = sl.Categorical(logits=w * g)
    z = sl.chain("z", first, lambda previous: sl.Categorical(logits=B[previous] + w * u), T)
    net = sl.Network(sl.observed("y", sl.Poisson(rate[z] * g)))

    rng, lengths = np.random.default_rng(5), [5, 1, 6, 4, 6, 6]
    data = {"g": rng.uniform(1, 2, 6), "u": [rng.standard_normal(n) for n in lengths]}
    data["y"] = [1.0 * rng.poisson(rng.choice([2, 9], (n, 1)), (n, 2)) for n in lengths]
    data["y"][0][1, 0] = data["y"][2][3] = np.nan
    fit = net.fit(data, dims={"K": 2}, rng=0)

    def log_likelihood(p):
        total = 0
        for g, u, y in zip(*data.values(), strict=True):
            emit = np.nansum(stats.poisson.logpmf(y[:, None], p["rate"] * g), 2)
            moves = np.log(softmax(p["B"] + p["w"] * u[:, None, None], 2))
            first, t = np.log(softmax(p["w"] * g)), np.arange(len(u))
            paths = np.array(list(itertools.product(range(2), repeat=len(u))))
            logs = moves[t[1:], paths[:, :-1], paths[:, 1:]].sum(1) + emit[t, paths].sum(1)
            total += logsumexp(first[paths[:, 0]] + logs)
        return total / len(lengths)

    assert_monotone(fit)
    assert_allclose(fit.log_likelihood, log_likelihood(fit.params), rtol=1e-11)
    assert_no_slope(log_likelihood, fit.params, fit.params, rng)


def test_several_discrete_latents_are_one_state():
    """Two binary chains, a latent of each step, and one that the whole sequence shares."""
    stay, w = sl.param("stay", 2), sl.param("w", 2)
    c = sl.latent("c", sl.Categorical(np.array([0.3, 0.7])))
    bits = sl.chain(
        "bits", sl.Bernoulli(0.4), lambda b: sl.Bernoulli(logits=stay[c] * b), T, shape=2
    )
    e = sl.latent("e", sl.Bernoulli(logits=sl.sum(bits) - 1))
    net = sl.Network(
        sl.observed("y", sl.Laplace(w @ bits + e, 1)), sl.observed("x", sl.Normal(w[c], var=1))
    )
    p, y = {"stay": np.array([2.0, -1.0]), "w": np.array([1.5, -0.5])}, np.array([0.3, 2.2, -1.0])

    def given(c):
        def log_joint(path):
            bits, e = path[:, :2], path[:, 2]
            on = np.vstack([[0.4, 0.4], expit(p["stay"][c] * bits[:-1])])
            on = np.column_stack([on, expit(bits.sum(1) - 1)])
            logs = np.log(np.where(path, on, 1 - on)).sum() - np.abs(y - bits @ p["w"] - e).sum()
            return logs + np.log([0.3, 0.7][c] / 8 / np.sqrt(2 * np.pi)) - (1 - p["w"][c]) ** 2 / 2

        evidence, paths, probs = all_paths(list(itertools.product([0, 1], repeat=3)), 3, log_joint)
        return evidence, np.tensordot(probs, paths, 1)

    evidences, means = zip(*map(given, range(2)), strict=True)
    data = {"y": y[None], "x": [1.0]}
    fit = at(net, data, p)
    assert_allclose(fit.log_likelihood, logsumexp(evidences), rtol=1e-11)
    q, expected = fit.posterior(data), np.tensordot(softmax(evidences), means, 1)
    assert_allclose(q["c"].probs[0], softmax(evidences))
    assert_allclose(np.column_stack([q["bits"].probs[0], q["e"].probs[0]]), expected)


def seen_log_densities(y, means, covs):
    """(steps, states), with each step's missing entries left out."""
    table = np.zeros((len(y), len(means)))
    for seen in np.unique(~np.isnan(y), axis=0):
        rows = (~np.isnan(y) == seen).all(1)
        for k, (mean, cov) in enumerate(zip(means, covs, strict=True) if seen.any() else ()):
            law = stats.multivariate_normal(mean[seen], cov[np.ix_(seen, seen)])
            table[rows, k] = law.logpdf(y[rows][:, seen])
    return table


@pytest.mark.parametrize("factors", [False, True])
def test_correlated_emissions_with_missing_entries(factors):
    z, mu, rng = chain(), sl.param("mu", (K, D)), np.random.default_rng(6)
    if factors:
        f = sl.latent("f", sl.Normal(sl.param("m", K)[z], var=1))
        law = sl.Normal(mu[z] + sl.param("w", D) * f, var=sl.param("s", D, "positive"))
    else:
        law = sl.MultivariateNormal(mu[z], sl.param("Sigma", (K, D, D), "spd")[z])
    y = rng.standard_normal((150, 3)) + rng.standard_normal((150, 1))
    y += [4, -4, 2] * (np.arange(150)[:, None] // 15 % 2)
    y[rng.random(y.shape) < 0.25] = np.nan
    fixed = {"lam": [0.5, 0.5], **({"m": [0.0, 1.0]} if factors else {})}
    fit = sl.Network(sl.observed("y", law)).fit(y, dims={"K": 2}, fixed=fixed, rng=0)

    def log_likelihood(p):
        if not factors:
            return forward(p, seen_log_densities(y, p["mu"], p["Sigma"]))
        cov = np.outer(p["w"], p["w"]) + np.diag(p["s"])
        return forward(p, seen_log_densities(y, p["mu"] + np.outer(p["m"], p["w"]), [cov, cov]))

    assert fit.converged and abs(fit.gaps["y"]) < 1e-5
    assert_allclose(fit.log_likelihood, log_likelihood(fit.params), rtol=1e-11)
    assert_no_slope(log_likelihood, fit.params, sorted(fit.params.keys() - fixed.keys()), rng)
    assert fit.posterior(y)["f" if factors else "z"].var.shape == (150,)


def test_categorical_emissions():
    net = sl.Network(sl.observed("y", sl.Categorical(sl.param("B", (K, D), "simplex")[chain()])))
    B = np.array([[0.7, 0.3, 0.0], [0.1, 0.2, 0.7], [0.3, 0.4, 0.3]])
    p, y = {"lam": PARAMS["lam"], "A": PARAMS["A"], "B": B}, np.array([0, 2, np.nan, 1, 2, 0])
    with np.errstate(divide="ignore"):
        table = np.where(np.isnan(y)[:, None], 0, np.log(B.T)[np.nan_to_num(y).astype(int)])
    assert_allclose(net.audit(y, p).log_likelihood, forward(p, table), rtol=1e-12)


@pytest.mark.parametrize(
    ("first", "step", "reason"),
    [
        (sl.Poisson(2), lambda x: sl.Poisson(x + 1), "infinitely many"),
        (sl.Binomial(2, 0.5), lambda x: sl.Poisson(x + 1), "other values at its first step"),
        (sl.Bernoulli(np.full(12, 0.5)), lambda x: sl.Bernoulli(logits=x), "4,096 joint states"),
    ],
)
def test_it_says_why_it_cannot_serve(first, step, reason):
    mean = sl.param("w") * sl.sum(sl.chain("z", first, step, T))
    with pytest.raises(sl.SymlimitsError, match=reason):
        sl.Network(sl.observed("y", sl.Normal(mean, var=1))).fit(
            np.ones(5), posterior="hidden_markov"
        )
