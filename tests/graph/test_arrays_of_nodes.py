"""Arrays of categorical nodes, and copies of multivariate families, against brute force."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import symlimits as sl
from symlimits.lowering import evaluate
from tests.support import assert_monotone, statistics_of

D, K, M, T = sl.dims("D K M T")
P = sl.param
s = P("s", domain="positive")
rng = np.random.default_rng(0)


def simplex(*shape):
    return rng.dirichlet(np.full(shape[-1], 3.0), shape[:-1])


NODES = {
    "c": sl.latent("c", sl.Categorical([0.5, 0.5])),
    "z": sl.latent("z", sl.Categorical([0.2, 0.3, 0.5]), shape=4),
    "u": sl.latent("u", sl.Categorical([0.5, 0.5]), shape=(2, 4)),
}
STATES = {
    "c": np.array(1),
    "z": np.array([2, 0, 1, 2]),
    "u": np.array([[0, 1, 1, 0], [1, 1, 0, 0]]),
}


@pytest.mark.parametrize(
    "formula",
    [
        lambda A, z, **_: A[z],
        lambda A, u, **_: A[:, :, u],
        lambda A, z, u, **_: A[z, :, u],
        lambda A, z, u, **_: A.T[:, :, z][u, 3],
        lambda A, u, **_: A[1, :, u],
        lambda A, u, **_: A[:, 1, u],
        lambda A, u, **_: A[:, 1, ..., u],
        lambda A, z, c, **_: A[z, :, c] + A[z[0], :, c] - A[z[-1], None, :, 0],
        lambda A, z, u, **_: A[z[1:3, None], 2, u.T[:2]],
        lambda A, u, c, **_: A[..., u[c]],
        lambda z, u, c, **_: z * u - c / 2,
    ],
)
def test_nodes_index_as_arrays_of_ints_do_in_numpy(formula):
    A = rng.normal(size=(3, 5, 2))
    stored = {name: np.eye(NODES[name].states)[value] for name, value in STATES.items()}
    found = evaluate(formula(A=P("A", A.shape), **NODES), {"A": A, **stored})
    np.testing.assert_allclose(found, formula(A=A, **STATES), strict=True)


z = NODES["z"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: P("A", 3)[sl.sum(z)], "Cannot index"),
        (lambda: P("A", 3)[P("w", 4, "simplex") @ z], "Cannot index"),
        (lambda: P("A", 3)[2 * z[0]], "Cannot index"),
        (lambda: P("A", 4)[z], "'z' has 3 states"),
        (lambda: P("A", (3, 2))[z, NODES["u"].T], "do not match"),
        (lambda: sl.one_hot(z + 1), "one_hot takes a categorical"),
        (lambda: sl.latent("x", sl.Categorical(P("p", (M, K), "simplex")), shape=D), "not match"),
        (lambda: sl.latent("x", sl.Categorical(P("p", (M, K), "simplex")), shape=()), "stated"),
        (lambda: sl.latent("x", sl.Dirichlet(P("a", K, "positive")), shape=M), "stated shape"),
        (lambda: sl.latent("x", sl.Categorical(1)), "needs 1 axis"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        mistake()


def test_each_copy_is_drawn_with_its_own_arguments():
    c = sl.latent("c", sl.Categorical(P("p", (M, K), "simplex")), shape=(2, M))
    x = sl.latent("x", sl.MultivariateNormal(P("mu", (K, D))[c], P("S", (M, D, D), "spd")))
    w = sl.latent("w", sl.Dirichlet(P("a", K, "positive")), shape=(M, K))
    S = np.array([[[1, 0.8], [0.8, 1]], [[2, -1], [-1, 1]]])
    params = {"p": simplex(2, 3), "mu": rng.normal(size=(3, 2)), "S": S, "a": [1, 2, 5]}
    drawn = sl.Network(x, w).sample(20_000, params, rng=0)
    assert drawn["x"].shape == (20_000, 2, 2, 2) and drawn["w"].shape == (20_000, 2, 3)
    np.testing.assert_allclose(np.eye(3)[drawn["c"]].mean(0), [params["p"]] * 2, atol=0.02)
    noise = drawn["x"] - params["mu"][drawn["c"]]
    np.testing.assert_allclose(np.einsum("ncmi,ncmj->mij", noise, noise) / 40_000, S, atol=0.05)
    assert abs(np.corrcoef(drawn["w"][:, :, 0].T)[0, 1]) < 0.03


def test_two_entries_of_one_array_are_different_variables():
    c = sl.latent("c", sl.Categorical(P("p", (M, K), "simplex")))
    mu, v = P("mu", K), P("v", K, "positive")
    net = sl.Network(sl.observed("y", sl.Normal(mu[c] - 2 * mu[c[0]], var=v[c[1]])))
    params = {"p": simplex(3, 2), "mu": np.array([1.0, -2]), "v": np.array([0.5, 3])}
    c, y = (drawn := net.sample(50, params, rng=0))["c"], drawn["y"]
    means = params["mu"][c] - 2 * params["mu"][c[:, :1]]
    log_joint = stats.norm.logpdf(y, means, np.sqrt(params["v"][c[:, 1:2]]))
    log_joint += np.log(params["p"][np.arange(3), c])
    given = {**params, **statistics_of(net, drawn, params, {"M": 3, "K": 2}), "M": 3, "K": 2}
    assert sl.to_numpy(net.inner_energy())(**given) == pytest.approx(log_joint.sum(1).mean())
    assert net.check()["y"].independent is False


def test_an_entropy_that_no_state_changes_is_proved_constant():
    c = sl.latent("c", sl.Categorical([0.5, 0.5]), shape=M)
    a = P("a", domain="unit")
    y = sl.observed("y", sl.Categorical(sl.one_hot(c) @ [[a, 1 - a], [1 - a, a]]))
    entropy = sl.to_numpy(sl.Network(y).check()["y"].entropy)(a=0.3, M=4)
    assert entropy == pytest.approx(4 * stats.bernoulli.entropy(0.3))


def test_a_gap_is_not_proved_by_mixing_up_the_copies():
    """One variance is learned for all copies, but only the first copy uses it as its own."""
    S = P("S", (D, D), "spd")
    learned = sl.observed("y", sl.MultivariateNormal(0, S), shape=(2, D))
    assert sl.Network(learned).gap().total.vanishes
    partly = sl.observed("y", sl.MultivariateNormal(0, [S, sl.eye(D)]))
    assert sl.Network(partly).gap().total._proof is None


def test_a_mixture_in_each_row_fits_as_its_rows_would(tmp_path):
    c = sl.latent("c", sl.Categorical(P("p", (M, K), "simplex")))
    y = sl.observed("y", sl.MultivariateNormal(P("mu", (K, D))[c], P("S", (M, D, D), "spd")))
    net = sl.Network(y)
    truth = {"p": simplex(3, 2), "mu": [[0, 0], [3, 2]], "S": [k * np.eye(2) for k in (1, 2, 0.5)]}
    data = net.sample(200, truth, rng=0)["y"]
    fit = net.fit(data, dims={"K": 2}, rng=0)
    p, mu, S = (fit.params[name] for name in ("p", "mu", "S"))
    joint = [[stats.multivariate_normal(m, S[n]).pdf(data[:, n]) for m in mu] for n in range(3)]
    joint = np.moveaxis(joint, 2, 0) * p
    assert fit.log_likelihood == pytest.approx(np.log(joint.sum(2)).sum(1).mean())
    shares = joint / joint.sum(2, keepdims=True)
    posterior = fit.posterior(data)["c"]
    np.testing.assert_allclose(posterior.probs, shares, atol=1e-9)
    np.testing.assert_allclose(posterior.mean, shares[..., 1], atol=1e-9)
    np.testing.assert_allclose(p, shares.mean(0), atol=1e-6)
    assert all(update.closed_form for name, update in net.m_step().items() if name != "mu")
    assert net.gap().total.vanishes and pytest.approx(fit.Q_bar, abs=1e-6) == fit.Q
    assert "[c_m = k]" in str(net.m_step()["p"])
    fit.save(tmp_path / "fit")
    assert sl.load(tmp_path / "fit").score(data) == pytest.approx(fit.log_likelihood)


def test_latent_classes_from_survey_answers_with_gaps():
    c = sl.latent("c", sl.Categorical(P("lam", K, "simplex")))
    net = sl.Network(sl.observed("y", sl.Categorical(P("p", (K, M, 3), "simplex")[c])))
    p = np.array([[[0.7, 0.2, 0.1]] * 4, [[0.1, 0.3, 0.6]] * 4])
    data = net.sample(300, {"lam": [0.4, 0.6], "p": p}, rng=0)["y"].astype(float)
    data[rng.random(data.shape) < 0.2] = np.nan
    fit = net.fit(data, dims={"K": 2}, rng=0)
    answers = data[..., None] == np.arange(3)
    joint = fit.params["lam"] * np.where(answers[:, None], fit.params["p"], 1).prod((2, 3))
    assert fit.log_likelihood == pytest.approx(np.log(joint.sum(1)).mean())
    counts = np.einsum("nk,nmj->kmj", joint / joint.sum(1, keepdims=True), answers)
    np.testing.assert_allclose(fit.params["p"], counts / counts.sum(2, keepdims=True), atol=1e-6)


@pytest.mark.parametrize("shared", [True, False])
def test_a_factorial_hmm_matches_the_sum_over_all_paths(shared):
    A = P("A", (K, K) if shared else (M, K, K), "simplex")

    def step(z):
        return sl.Categorical(A[z] if shared else sl.sum(A * sl.one_hot(z)[:, :, None], axis=1))

    z = sl.chain("z", sl.Categorical(P("lam", K, "simplex")), step, T, shape=M)
    mean = sl.sum(P("W", (D, M, K)) * sl.one_hot(z), axis=(1, 2))
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=s)))
    moves = simplex(2, 2) if shared else simplex(2, 2, 2)
    truth = {"lam": [0.4, 0.6], "A": moves, "W": 2 * rng.normal(size=(3, 2, 2)), "s": 0.5}
    data = net.sample(30, truth, dims={"T": 3}, rng=0)["y"]
    fit = net.fit(data, dims={"M": 2, "K": 2}, rng=0, max_iter=4)
    assert_monotone(fit)
    lam, A, W, var = (fit.params[name] for name in truth)
    paths = np.array(list(itertools.product(range(2), repeat=6))).reshape(-1, 3, 2)
    prior = np.log(np.broadcast_to(A, (2, 2, 2))[[0, 1], paths[:, :-1], paths[:, 1:]]).sum((1, 2))
    means = np.einsum("dmk,ptmk->ptd", W, np.eye(2)[paths])
    log_joint = stats.norm.logpdf(data[:, None], means, np.sqrt(var)).sum((2, 3))
    log_joint += prior + np.log(lam[paths[:, 0]]).sum(1)
    assert fit.log_likelihood == pytest.approx(special.logsumexp(log_joint, 1).mean())
    shares = np.einsum("np,ptmk->ntmk", special.softmax(log_joint, 1), np.eye(2)[paths])
    np.testing.assert_allclose(fit.posterior(data)["z"].probs, shares, atol=1e-9)
    assert net.m_step()["A"].closed_form and net.gap().total.vanishes
    assert "∑_m W_{dm,z_{t,m}}" in str(net.m_step()["s"])


def test_each_copy_of_a_multinomial_has_its_own_total():
    net = sl.Network(sl.observed("y", sl.Multinomial([5, 9], P("p", (2, K), "simplex"))))
    data = net.sample(20, {"p": simplex(2, 3)}, rng=0)["y"]
    np.testing.assert_allclose(net.fit(data).params["p"], data.mean(0) / [[5], [9]])
    with pytest.raises(sl.SymlimitsError, match="counts that sum to"):
        net.fit(data[:, ::-1])
