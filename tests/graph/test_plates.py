"""Rows inside a data point, and inputs that are categories."""

import numpy as np
import pytest
from scipy import special, stats

import symlimits as sl

J, K, M, T = sl.dims("J K M T")
P = sl.param
s = P("s", domain="positive")
row = sl.latent("row", sl.Normal(0, var=1), repeat=M)
walk = sl.chain("walk", sl.Normal(0, var=1), lambda x: sl.Normal(x, var=1), T)
subject = sl.input("subject", categories=J)
effects = sl.Network(sl.observed("y", sl.Normal(P("b", J)[subject], var=s)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: sl.observed("y", sl.Normal(row, var=1), repeat=K), "'y'.*lengths, K and M"),
        (lambda: sl.observed("y", sl.Normal(row + walk, var=1)), "'y'.*lengths, M and T"),
        (lambda: sl.observed("y", sl.Normal(sl.input("x", repeat=3) + row, var=1)), "3 and M"),
        (lambda: sl.Network(walk, row), "'row' repeats along M, and a network has one such dim"),
        (
            lambda: sl.Network(walk, sl.observed("y", sl.Normal(sl.input("x", repeat=M), var=1))),
            "'y' repeats along M",
        ),
        (lambda: sl.latent("z", sl.Bernoulli(0.5), repeat=(M, K)), "'z': repeat=.*one size"),
        (lambda: sl.latent("z", sl.Bernoulli(0.5), repeat=True), "'z': repeat=.*one size"),
        (lambda: sl.input("x", categories=0), "categories= of input 'x'"),
        (lambda: P("b", K)[subject], "'subject' has J states"),
        (lambda: sl.observed("y", sl.Normal(0, var=P("b", J)[subject])), "must be positive"),
        (
            lambda: effects.sample(2, {"b": [1, 2], "s": 1}, inputs={"subject": [0, 2]}),
            "'subject' holds 2, but its 2 categories",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        mistake()


def test_rows_share_the_latents_of_their_data_point():
    u = sl.latent("u", sl.Normal(0, var=4))
    x = sl.input("x", repeat=M)
    net = sl.Network(sl.observed("y", sl.Normal(u + row + x, var=s)))
    drawn = net.sample(20_000, {"s": 0.5}, inputs={"x": [0, 10, 20]}, rng=0)
    assert drawn["u"].shape == (20_000,) and drawn["row"].shape == drawn["y"].shape == (20_000, 3)
    np.testing.assert_allclose(drawn["y"].mean(0), [0, 10, 20], atol=0.05)
    np.testing.assert_allclose(np.cov(drawn["y"].T), 4 + 1.5 * np.eye(3), atol=0.15)
    entropies = stats.norm(0, np.sqrt([4, 1, 0.5])).entropy()
    assert sl.to_numpy(net.limit())(s=0.5, M=3) == pytest.approx(-entropies @ [1, 3, 3])


def test_a_plate_of_the_chains_length_is_a_step_of_it():
    noise = sl.latent("noise", sl.Normal(0, var=s), repeat=T)
    net = sl.Network(sl.observed("y", sl.Normal(walk + noise, var=1)))
    assert net.sample(2, {"s": 1}, dims={"T": 5})["noise"].shape == (2, 5)


def test_groups_of_unequal_size_fit_as_brute_force_says(tmp_path):
    c = sl.latent("c", sl.Categorical(P("lam", K, "simplex")))
    kind = sl.input("kind", categories=J, repeat=M)
    z = sl.latent("z", sl.Bernoulli(P("p", K, "unit")[c]), repeat=M)
    net = sl.Network(sl.observed("y", sl.Normal(P("b", J)[kind] + P("a") * z, var=s)))
    rng = np.random.default_rng(0)
    truth = {"lam": [0.4, 0.6], "p": [0.1, 0.8], "b": [0, 1], "a": 4, "s": 0.5}
    kinds = rng.integers(2, size=(60, 6))
    y = net.sample(60, truth, inputs={"kind": kinds}, rng=0)["y"]
    sizes = rng.integers(1, 7, 60)
    kinds, y = ([rows[:n] for rows, n in zip(a, sizes, strict=True)] for a in (kinds, y))
    fit = net.fit({"y": y, "kind": kinds}, init=truth)
    lam, p, b, a, var = (fit.params[name] for name in truth)

    def log_joint(y, kind):
        off, on = (stats.norm.pdf(y, b[kind] + a * z, np.sqrt(var))[:, None] for z in (0, 1))
        return np.log(lam) + np.log((1 - p) * off + p * on).sum(0)

    joint = np.array(list(map(log_joint, y, kinds)))
    assert fit.log_likelihood == pytest.approx(special.logsumexp(joint, 1).mean())
    np.testing.assert_allclose(lam, special.softmax(joint, 1).mean(0), atol=1e-6)
    assert fit.dims["M"] == pytest.approx(sizes.mean())
    assert net.gap().total.vanishes and pytest.approx(fit.Q_bar, abs=1e-6) == fit.Q
    fit.save(tmp_path / "fit")
    loaded = sl.load(tmp_path / "fit")
    assert loaded.score({"y": y, "kind": kinds}) == pytest.approx(fit.log_likelihood)


def test_the_effects_of_a_categorical_input_are_its_groups_means():
    labels = np.array(list("cabbacbaacbc"))
    y = effects.sample(12, {"b": [0, 5, 9], "s": 0.01}, inputs={"subject": labels}, rng=0)["y"]
    means = [y[labels == label].mean() for label in "abc"]
    np.testing.assert_allclose(means, [0, 5, 9], atol=0.2)
    np.testing.assert_allclose(effects.fit({"y": y, "subject": labels}).params["b"], means)
    assert effects.m_step()["b"].closed_form
