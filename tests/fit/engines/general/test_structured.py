"""Products of blocks: F is a bound that never falls, tight where the posterior factorises."""

import itertools

import numpy as np
import pytest
from scipy import optimize, special, stats

import symlimits as sl
from tests.fit.engines.general.test_exact import ROBUST, Y, observing, positive
from tests.support import assert_monotone

pytestmark = pytest.mark.filterwarnings("error")

D, H, K, M, T = sl.dims("D H K M T")
P = sl.param


def worst_match(found, truth):
    """The least cosine between a true column and the column that it is paired with."""
    unit = [matrix / np.linalg.norm(matrix, axis=0) for matrix in (found, truth)]
    cosines = np.abs(unit[0].T @ unit[1])
    return cosines[optimize.linear_sum_assignment(-cosines)].min()


def spike_and_slab():
    bits = sl.latent("b", sl.Bernoulli(P("p", (), "unit")), shape=H)
    slabs = sl.latent("s", sl.Normal(0, var=1), shape=H)
    return observing(sl.Normal(P("W", (D, H)) @ (bits * slabs), var=positive("v")))


def test_spike_and_slab_coding_recovers_its_weights_and_noise():
    net, W = spike_and_slab(), np.random.default_rng(0).normal(size=(36, 24))
    data = net.sample(800, {"W": W, "p": 0.1, "v": 0.1}, rng=1)["y"]
    fit = net.fit(data, dims={"H": 24}, max_iter=2, tol=0, rng=0, progress=False)
    assert "q(b, s)" in str(fit) and "entry by entry" in str(fit) and "approximat" in str(fit)
    assert worst_match(fit.params["W"], W) > 0.98
    assert fit.params["v"] == pytest.approx(0.1, rel=0.2)
    assert_monotone(fit)


@pytest.mark.parametrize("size", [4, H])
def test_sources_on_orthogonal_directions_have_their_likelihood_under_mean_field(size):
    """One of each source's sums is the same for all sources."""
    z = sl.latent("z", sl.Exponential(rate=1), shape=size)
    net = observing(sl.Normal(P("W", (4, size)) @ z, var=positive("v")))
    params = {"W": 2 * np.eye(4), "v": 0.25}
    y = net.sample(20, params, rng=0)["y"]
    fit = net.fit(y, fixed=params, posterior="mean_field", progress=False)
    wanted = stats.exponnorm(4, scale=0.5).logpdf(y).sum(1).mean()
    assert fit.free_energy == pytest.approx(wanted, abs=1e-8)


def test_gamma_poisson_factorisation_recovers_its_weights():
    z = sl.latent("z", sl.Gamma(positive("a"), rate=1), shape=H)
    net = observing(sl.Poisson(positive("W", (D, H)) @ z))
    W = 10 * np.random.default_rng(0).gamma(0.3, size=(30, 4)) + 0.01
    data = net.sample(400, {"W": W, "a": 0.5}, rng=1)["y"]
    fit = net.fit(data, dims={"H": 4}, max_iter=20, tol=0, rng=0, progress=False)
    assert "lower bound for the density of y" in str(fit)
    assert worst_match(fit.params["W"], W) > 0.97
    assert_monotone(fit)


def switching_lds():
    moves = P("B", (K, K), "simplex")
    s = sl.chain("s", sl.Categorical(P("lam", K, "simplex")), lambda s: sl.Categorical(moves[s]), T)
    x = sl.chain(
        "x", sl.Normal(0, var=1), lambda x: sl.Normal(P("a", K)[s] * x, var=positive("q", K)[s]), T
    )
    return observing(sl.Normal(x, var=positive("r")))


SWITCHING = switching_lds()
MARKOV = {"lam": np.array([0.6, 0.4]), "B": np.array([[0.8, 0.2], [0.3, 0.7]])}


def log_path(path):
    return np.log(MARKOV["lam"][path[0]]) + np.log(MARKOV["B"][path[:-1], path[1:]]).sum()


def switching_likelihood(y, a, q, r):
    """Each path of the switch gives one Gaussian."""
    terms = []
    for path in map(np.array, itertools.product(range(2), repeat=len(y))):
        effect = np.linalg.inv(np.eye(len(y)) - np.diag(np.take(a, path[1:]), -1))
        cov = effect * [1, *np.take(q, path[1:])] @ effect.T + r * np.eye(len(y))
        terms.append(log_path(path) + stats.multivariate_normal(cov=cov).logpdf(y))
    return special.logsumexp(terms)


@pytest.mark.parametrize(
    ("own", "slack"),
    [({"a": [0.9, -0.5], "q": [0.3, 1.0]}, 0.5), ({"a": [0.7, 0.7], "q": [0.5, 0.5]}, 1e-9)],
)
def test_a_switching_lds_is_bounded_by_brute_force(own, slack):
    data = [Y[:5, 0], Y[5:6, 0], Y[6:12, 0]]
    fit = SWITCHING.fit(data, fixed={**MARKOV, **own, "r": 0.2}, posterior=[["s"], ["x"]])
    gaps = [switching_likelihood(y, **own, r=0.2) for y in data] - fit.score(data, per_point=True)
    assert fit.log_likelihood is None and np.all((gaps > -1e-9) & (gaps < slack))


def test_a_switching_lds_finds_its_regimes():
    truth = {**MARKOV, "B": [[0.97, 0.03], [0.03, 0.97]], "a": [0.95, -0.8], "q": 1.0, "r": 0.1}
    drawn = SWITCHING.sample(3, truth, dims={"T": 200}, rng=0)
    fit = SWITCHING.fit(drawn["y"], dims={"K": 2}, max_iter=25, tol=0, rng=0, progress=False)
    assert np.sort(fit.params["a"]) == pytest.approx([-0.8, 0.95], abs=0.1)
    assert abs(np.mean(fit.most_likely(drawn["y"])["s"] == drawn["s"]) - 0.5) > 0.4
    assert_monotone(fit)


def factorial_hmm():
    moves, first = P("B", (K, K), "simplex"), sl.Categorical(P("lam", K, "simplex"))
    z = sl.chain("z", first, lambda z: sl.Categorical(moves[z]), T, shape=M)
    return observing(sl.Normal(sl.sum(P("W", (D, M, K)) * sl.one_hot(z), axis=(1, 2)), var=1))


FACTORIAL = factorial_hmm()


@pytest.mark.parametrize(("overlap", "slack"), [(1.0, 1.0), (0.0, 1e-9)])
def test_a_factorial_hmm_is_bounded_by_brute_force(overlap, slack):
    W = np.random.default_rng(0).normal(size=(3, 3, 2)) * np.maximum(np.eye(3), overlap)[..., None]
    y, terms = Y[:3, :3], []
    for states in itertools.product(range(2), repeat=9):
        paths = np.reshape(states, (3, 3))
        mean = W[:, np.arange(3), paths.T].sum(2).T
        terms.append(sum(map(log_path, paths)) + stats.norm.logpdf(y, mean).sum())
    fit = FACTORIAL.fit(y, fixed={**MARKOV, "W": W}, posterior="mean_field")
    assert fit.engine == "structured"
    assert -1e-9 < special.logsumexp(terms) - fit.free_energy < slack


def test_more_chains_than_can_be_enumerated_are_fitted_one_by_one():
    data = np.random.default_rng(0).normal(size=(20, 3))
    fit = FACTORIAL.fit(data, dims={"M": 11, "K": 2}, max_iter=1, tol=0, rng=0)
    assert fit.engine == "structured" and np.diff(fit.history["free_energy"]) > 0


def test_a_decoder_beats_ppca_on_held_out_data():
    z = sl.latent("z", sl.Normal(0, var=1), shape=H)
    net = observing(sl.Normal(P("U", (D, M)) @ sl.tanh(P("W", (M, H)) @ z), var=positive("v")))
    rng = np.random.default_rng(0)
    truth = {"U": rng.normal(size=(14, 10)), "W": rng.normal(size=(10, 5)), "v": 0.05}
    train, test = np.split(net.sample(500, truth, rng=rng)["y"], [350])
    fit = net.fit(train, dims={"H": 5, "M": 10}, max_iter=12, tol=0, rng=0, progress=False)
    assert fit.score(test) > sl.models.ppca().fit(train, dims={"H": 5}).score(test) + 1
    assert "error is about" in str(fit)
    assert_monotone(fit)


BOUNDED = {
    "softplus": (
        lambda x: sl.Bernoulli(logits=x),
        lambda y, x: stats.bernoulli.logpmf(y, special.expit(x)).sum(1),
    ),
    "absolute value": (lambda x: sl.Laplace(x, 1), lambda y, x: stats.laplace.logpdf(y, x).sum(1)),
    "logarithm": (lambda x: sl.Cauchy(x, 1), lambda y, x: stats.cauchy.logpdf(y, x).sum(1)),
    "log-sum-exp": (
        lambda x: sl.Categorical(logits=x),
        lambda y, x: special.log_softmax(x, 1)[:, y],
    ),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_a_local_bound_is_a_bound_and_tight_for_small_weights(name):
    noise, log_density = BOUNDED[name]
    bits = sl.latent("b", sl.Bernoulli(0.3), shape=H)
    net = observing(noise(P("W", (3, H)) @ bits + P("c", 3)))
    y = np.array([1] if name == "log-sum-exp" else [[1, 0, 1]])
    states = np.array(list(itertools.product((0, 1), repeat=11)))
    for scale, slack in ((0.5, 1.0), (1e-3, 1e-4)):
        params = {
            "W": scale * np.random.default_rng(0).normal(size=(3, 11)),
            "c": np.array([0.3, -0.6, 0.1]),
        }
        terms = stats.bernoulli.logpmf(states, 0.3).sum(1)
        terms += log_density(y[0], states @ params["W"].T + params["c"])
        found = net.audit(y, params, fixed=net.params, posterior="mean_field")
        assert found.log_likelihood is None
        assert -1e-9 < special.logsumexp(terms) - found.free_energy < slack


def test_mean_field_on_a_gaussian_has_the_means_and_the_diagonal_precision():
    W = np.random.default_rng(0).normal(size=(5, 3))
    params = {"W": W, "mu": np.zeros(5), "sigma2": 2.0}
    exact, product = (
        sl.models.ppca().fit(Y[:20], fixed=params, posterior=kind).posterior(Y[:20])["z"]
        for kind in ("exact", "mean_field")
    )
    assert product.mean == pytest.approx(exact.mean, abs=1e-4)
    assert product.var[0] == pytest.approx(1 / (1 + np.sum(W**2, 0) / 2))


@pytest.mark.parametrize("posterior", ["gaussian", "mean_field", [["u"], ["z"]]], ids=str)
def test_the_gap_closes_for_each_kind_of_q_that_the_proof_covers(posterior):
    fixed = {"nu": 4.0}
    fit = ROBUST.fit(Y[:60], dims={"H": 1}, fixed=fixed, posterior=posterior, rng=0, progress=False)
    exact = ROBUST.audit(Y[:60], fit.params, fixed=fit.params).log_likelihood
    assert fit.converged and exact - 0.2 < fit.free_energy < exact + 0.01
    gaps = ROBUST.gap(fixed=fixed, posterior=posterior)
    for node in ("y", "z"):
        assert gaps[node]._proof is not None and fit.gaps[node] == pytest.approx(0, abs=1e-3)


def test_a_gaussian_q_on_the_simplex_is_near_the_exact_posterior():
    shares = sl.latent("p", sl.Dirichlet(positive("a", K)))
    net, data = observing(sl.Categorical(shares), shape=M), np.array([[0, 2, 2, 1, 2, 2, 0, 2]])
    exact, gaussian = (
        net.fit(data, fixed={"a": [3.0, 4, 5]}, posterior=kind) for kind in ("exact", "gaussian")
    )
    assert exact.log_likelihood == pytest.approx(
        stats.dirichlet_multinomial([3, 4, 5], 8).logpmf([2, 1, 5]) - np.log(168)
    )
    assert gaussian.free_energy == pytest.approx(exact.log_likelihood, abs=0.03)
    assert gaussian.posterior(data)["p"].mean[0] == pytest.approx([0.25, 0.25, 0.5], abs=0.01)


def test_weights_gaps_and_files(tmp_path):
    data = [Y[:9, 0], np.where(np.arange(7) == 3, np.nan, Y[9:16, 0])]
    start = {**MARKOV, "a": [0.9, -0.5], "q": [0.3, 1.0], "r": 0.2}
    options = {"init": start, "max_iter": 3, "tol": 0}
    fit = SWITCHING.fit(data, weights=[2, 1], **options)
    assert fit.free_energy == pytest.approx(
        SWITCHING.fit([data[0], *data], **options).free_energy, abs=1e-3
    )
    fit.save(tmp_path / "fit")
    assert sl.load(tmp_path / "fit").score(data) == pytest.approx(fit.score(data))


@pytest.mark.parametrize("net", [ROBUST, spike_and_slab()], ids=["exact", "structured"])
def test_dask_blocks_give_the_fit_in_memory(net):
    import dask.array as da

    posterior = "auto" if net is ROBUST else "mean_field"
    start = net.fit(Y, dims={"H": 2}, posterior=posterior, max_iter=0, tol=0, rng=0).params
    local, blocks = (
        net.fit(data, init=start, posterior=posterior, max_iter=3, tol=0)
        for data in (Y, da.from_array(Y, (70, 5)))
    )
    assert blocks.free_energy == pytest.approx(
        local.free_energy, abs=1e-10 if net is ROBUST else 1e-3
    )


@pytest.mark.parametrize(
    ("posterior", "message"),
    [
        ([["s"]], "'x' is in 0 blocks"),
        ([["s"], ["x", "s"]], "'s' is in 2 blocks"),
        ([["s"], ["y"]], "'y', which is no latent"),
        (["s", "x"], "list of latents"),
        ("exact", "continuous chain"),
        ("gaussian", "'s' is discrete"),
    ],
)
def test_a_q_that_cannot_be_had_is_refused_with_the_reason(posterior, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        SWITCHING.fit(Y[:, 0], dims={"K": 2}, posterior=posterior)


def test_a_gaussian_beside_a_local_bound_is_stationary_in_the_bound():
    counts = sl.latent("b", sl.Poisson(2), shape=2)
    x = sl.latent("x", sl.Laplace(np.array([0.5, -0.3]) @ counts, 1))
    net, y = sl.Network(sl.observed("y", sl.Poisson(sl.exp(x + sl.param("c"))))), np.array([0, 7])
    fit = net.fit(y, fixed={"c": 0.0}, posterior="mean_field")
    assert "lower bound for the density of x" in " ".join(str(fit).split())
    b, q = (fit.posterior(y)[name] for name in "bx")
    offset = q.mean - b.mean @ [0.5, -0.3]
    spread = np.sqrt(offset**2 + q.var + b.var @ [0.25, 0.09])  # the bound on ⟨|x - w·b|⟩
    rate = np.exp(q.mean + q.var / 2)
    np.testing.assert_allclose(y - rate, offset / spread, atol=1e-3)
    np.testing.assert_allclose(1 / q.var, rate + 1 / spread, atol=1e-3)
