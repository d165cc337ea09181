"""A level of a random effect that the fit has not seen is like a category that had no rows."""

import numpy as np
import pandas as pd
import pytest

import symlimits as sl

pytestmark = pytest.mark.filterwarnings("error", "ignore::symlimits.ConvergenceWarning")

J, K, M = sl.dims("J K M")
m, s, v, w = sl.param("m"), *(sl.param(name, domain="positive") for name in "svw")
WHO, ITEM = sl.input("who", categories=K), sl.input("item", categories=J)
rng = np.random.default_rng(0)
who, item, x = np.arange(60) % 6, rng.integers(4, size=60), rng.normal(size=60)
SIGNAL = rng.normal(size=6)[who] + rng.normal(size=4)[item] + rng.normal(size=6)[who] * x / 2
DATA = {
    "who": [f"s{n}" for n in who],
    "item": [f"i{n}" for n in item],
    "x": x,
    "y": SIGNAL + rng.normal(size=60) / 2,
}
LATER = {"who": ["s1", "t", "s2", "u", "t"], "item": ["i0", "i1", "k", "k", "i1"], "x": x[:5]}


def shared(name, distribution, shape=()):
    return sl.latent(name, distribution, shape=shape, shared=True)


def intercepts(size=K, name="who", var=v):
    return shared(f"u_{name}", sl.Normal(0, var=var), size)[sl.input(name, categories=size)]


def gaussian(mean):
    return sl.Network(sl.observed("y", sl.Normal(mean, var=s)))


def given(net, data):
    return {name: data[name] for name in ("y", *net._graph.inputs) if name in data}


def slopes():
    cov = sl.param("C", (2, 2), "spd")
    u = shared("u", sl.MultivariateNormal(np.zeros(2), cov=cov), (K, 2))
    return gaussian(u[WHO][0] + u[WHO][1] * sl.input("x"))


def counts(rate):
    return sl.Network(sl.observed("y", sl.Poisson(rate)))


def around_a_shared_mean():
    return shared("u", sl.Normal(shared("mu", sl.Normal(0, var=4)), var=v), K)[WHO]


def with_a_shared_precision():
    return shared("u", sl.Normal(0, var=1 / shared("tau", sl.Gamma(3, rate=2))), K)[WHO]


NETWORKS = {
    "intercepts": lambda: gaussian(m + intercepts()),
    "crossed": lambda: gaussian(m + intercepts() + intercepts(J, "item", w)),
    "slopes": slopes,
    "shared mean": lambda: gaussian(around_a_shared_mean()),
    "shared precision": lambda: gaussian(with_a_shared_precision()),
    "noisy rows": lambda: gaussian(around_a_shared_mean() + sl.latent("z", sl.Normal(0, var=w))),
    "counts": lambda: counts(sl.exp(m + intercepts())),
    "crossed counts": lambda: counts(sl.exp(around_a_shared_mean() + intercepts(J, "item", w))),
    "frailty": lambda: counts(s * shared("u", sl.Gamma(v, rate=v), K)[WHO]),
    "classes": lambda: gaussian(m * shared("u", sl.Bernoulli(0.3), K)[WHO]),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_new_level_is_an_unused_category(name):
    net = NETWORKS[name]()
    data = given(net, DATA)
    if net._graph.factors_of(net._graph.nodes["y"])[0].family.name == "Poisson":
        data["y"] = np.round(np.exp(data["y"] / 2))
    params = {"m": 0.4, "s": 0.6, "v": 1.3, "w": 0.5, "C": [[1, 0.3], [0.3, 0.5]]}
    options = {"fixed": {p: params[p] for p in net._graph.params}, "rng": 0, "tol": 1e-10}
    listed = {
        key: pd.Categorical(data[key], sorted({*data[key], *LATER[key]}))
        for key in ("who", "item")
        if key in data
    }
    fit, roomy = net.fit(data, **options), net.fit(data | listed, **options)
    later = given(net, LATER)
    found, wanted = (each.predict(later)["y"] for each in (fit, roomy))
    tolerance = 2e-2 if name == "shared precision" else 1e-5  # there an unused one moves q(tau)
    np.testing.assert_allclose([found.mean, found.var], [wanted.mean, wanted.var], tolerance, 1e-7)
    later["y"] = np.arange(5)
    scores = [each.score(later, per_point=True) for each in (fit, roomy)]
    np.testing.assert_allclose(*scores, tolerance)


@pytest.mark.parametrize("sizes", [(K, J), (6, 4)], ids=["dims", "ints"])
@pytest.mark.parametrize("labelled", [True, False], ids=["labels", "states"])
def test_each_new_effect_adds_its_prior_variance(sizes, labelled, tmp_path):
    net = gaussian(m + intercepts(sizes[0]) + intercepts(sizes[1], "item", w))
    data, later = given(net, DATA), given(net, LATER)
    if not labelled:
        data |= {"who": who, "item": item}
        later = {"who": [1, 6, 2, 10**9, 6], "item": pd.Categorical([0, 1, 4, 4, 1])}
    dims = {"K": 6, "J": 4} if sizes == (K, J) else {}
    net.fit(data, dims=dims, rng=0).save(tmp_path / "fit")
    fit = sl.load(tmp_path / "fit")
    y, p, u = fit.predict(later)["y"], fit.params, fit.shared["u_who"]
    np.testing.assert_allclose(y.mean[2:4], [p["m"] + u.mean[2], p["m"]])
    np.testing.assert_allclose(y.var[2:4], p["s"] + p["w"] + np.array([u.var[2], p["v"]]))
    known = fit.predict({key: values[:1] for key, values in later.items()})["y"]
    np.testing.assert_allclose([y.mean[:1], y.var[:1]], [known.mean, known.var])


def test_the_counts_of_a_new_level_are_poisson_lognormal():
    net, data = NETWORKS["counts"](), {"who": DATA["who"], "y": np.round(np.exp(SIGNAL / 2))}
    y = net.fit(data, fixed={"m": 0.4, "v": 0.5}).predict({"who": ["t"]})["y"]
    mean = np.exp(0.4 + 0.5 / 2)
    np.testing.assert_allclose([y.mean, y.var], [[mean], [mean + mean**2 * np.expm1(0.5)]], 1e-5)


def test_new_levels_are_told_apart_within_a_point():
    skill = shared("skill", sl.Normal(0, var=v), K)
    net = gaussian(skill[WHO] - skill[sl.input("other", categories=K)])
    fit = net.fit(given(net, DATA) | {"other": [f"s{n}" for n in item]}, rng=0)
    y = fit.predict({"who": ["t", "t", "u"], "other": ["u", "t", "t"]})["y"]
    np.testing.assert_allclose(y.var, fit.params["s"] + fit.params["v"] * np.array([2, 0, 2]))


def test_the_posterior_of_a_group_with_a_new_level():
    effect = shared("u", sl.Normal(0, var=v), K)[sl.input("who", categories=K, repeat=M)]
    net = gaussian(effect + sl.latent("z", sl.Normal(0, var=w)))
    fit = net.fit(given(net, DATA), groups=item, fixed={"s": 1, "v": 2, "w": 3}, rng=0)
    later = {"who": ["t", "s0", "u", "t"], "y": [1.0, 2, 3, 4]}
    z = fit.posterior(later, groups=[0, 1, 1, 1])["z"]
    np.testing.assert_allclose(
        z.mean, [1 / (1 + 1 / 3), (9 - fit.shared["u"].mean[0]) / (3 + 1 / 3)]
    )


@pytest.mark.parametrize(
    "mean",
    [
        lambda u: sl.param("a", K)[WHO],
        lambda u: u[WHO] + sl.param("a", K)[WHO],
        lambda u: (u - sl.sum(u) / K)[WHO],
        lambda u: u[WHO] / K,
        lambda u: shared("p", sl.Dirichlet(2), K)[WHO],
        lambda u: shared("b", sl.Normal(sl.param("a", K), var=1), K)[WHO],
    ],
    ids=["parameter", "both", "centred", "scaled", "simplex", "own prior"],
)
def test_a_new_level_is_refused_where_the_network_says_nothing_of_it(mean):
    net = gaussian(mean(shared("u", sl.Normal(0, var=1), K)))
    fit = net.fit(given(net, DATA), max_iter=1, rng=0)
    with pytest.raises(sl.SymlimitsError, match="'who' holds the label 't', which the fit has not"):
        fit.predict(given(net, LATER))


def test_a_table_of_joint_states_takes_no_new_level():
    bits = shared("u", sl.Bernoulli(0.5), K)
    net = gaussian(bits[WHO] - bits[sl.input("other", categories=K)])
    fit = net.fit(given(net, DATA) | {"other": [f"s{n}" for n in item]}, rng=0)
    with pytest.raises(sl.SymlimitsError, match="'u' lists the joint values.*Categorical"):
        fit.predict({"who": ["t"], "other": ["s0"]})


def test_a_known_label_in_another_spelling_is_no_new_level():
    net = gaussian(intercepts())
    fit = net.fit({"who": pd.Categorical(who), "y": DATA["y"]}, rng=0)
    with pytest.raises(sl.SymlimitsError, match="If it means 1, write it that way"):
        fit.predict({"who": ["1"]})
    assert fit.predict({"who": [1, 17]})["y"].mean == pytest.approx(
        [fit.shared["u_who"].mean[1], 0]
    )
    with pytest.raises(sl.SymlimitsError, match="label 17, which the fit has not seen"):
        fit.summary({"who": [1, 17], "y": [0, 1]})
    with pytest.raises(sl.SymlimitsError, match="number 17, which is no label"):
        net.fit(given(net, DATA), rng=0).predict({"who": [17]})
