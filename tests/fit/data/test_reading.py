"""Data as users hold it, and data that must be refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

import symlimits as sl
from symlimits.fit import setup

GMM, PPCA = sl.models.gmm(), sl.models.ppca()
rng = np.random.default_rng(0)
DATA = np.round(10 * rng.normal(size=(60, 3)) + 40 * (rng.random((60, 1)) < 0.5)) + 50
NAMES = ["a", "b", "c"]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "held",
    [
        DATA.tolist(),
        list(DATA),
        DATA.astype(np.uint8),
        DATA.astype(np.float32),
        DATA.astype(object),
        np.asfortranarray(DATA),
        np.repeat(DATA, 2, 1)[:, ::2],
        read_only(DATA),
        pd.DataFrame(DATA, columns=NAMES),
        pd.DataFrame(DATA).astype("Int64"),
        pl.DataFrame(DATA, schema=NAMES),
        {"y": DATA, "z": None},
    ],
    ids=lambda held: type(held).__name__,
)
@pytest.mark.parametrize(("net", "dims"), [(GMM, {"K": 2}), (PPCA, {"H": 1})], ids=["gmm", "ppca"])
def test_every_form_gives_the_same_fit(held, net, dims):
    before = DATA.copy()
    fit, wanted = net.fit(held, dims=dims, rng=0), net.fit(DATA, dims=dims, rng=0)
    assert fit.log_likelihood == wanted.log_likelihood
    np.testing.assert_array_equal(DATA, before)


def test_booleans_and_flat_vectors():
    bits = DATA > 70
    net = sl.Network(sl.observed("y", sl.Bernoulli(sl.param("p", 3, "unit"))))
    np.testing.assert_allclose(net.fit(bits).params["p"], bits.mean(0))
    for flat in (DATA[:, 0], pd.Series(DATA[:, 0]), pl.Series(DATA[:, 0])):
        assert GMM.fit(flat, dims={"K": 1}).params["mu"] == pytest.approx(DATA[:, 0].mean())


@pytest.mark.parametrize(
    ("data", "variance"),
    [
        (1e9 + np.array([-1.0, 0, 1]), 2 / 3),
        (np.float32(2e4) + np.float32([-1, 0, 1]), 2 / 3),
        (np.uint8([0, 200, 250]), 11666.667),
        (1e-12 * np.array([-1.0, 0, 1]), 2e-24 / 3),
    ],
)
def test_offsets_and_dtypes(data, variance):
    assert GMM.fit(data, dims={"K": 1}).params["sigma2"].item() == pytest.approx(variance, 1e-7, 0)


@pytest.mark.parametrize(("net", "dims"), [(GMM, {"K": 2}), (PPCA, {"H": 1})], ids=["gmm", "ppca"])
@pytest.mark.parametrize(("shift", "unit"), [(1e9, 1), (0, 1e-9), (0, 1e9)])
def test_the_fit_follows_the_location_and_units_of_the_data(net, dims, shift, unit):
    moved, fit = net.fit(DATA * unit + shift, dims=dims, rng=0), net.fit(DATA, dims=dims, rng=0)
    assert moved.converged
    assert moved.log_likelihood + 3 * np.log(unit) == pytest.approx(fit.log_likelihood, abs=1e-7)


def test_a_frame_is_matched_by_its_column_names():
    frame = pd.DataFrame(DATA, columns=NAMES)
    fit = GMM.fit(frame, dims={"K": 2}, rng=0)
    assert fit.score(frame[["c", "a", "b"]]) == fit.score(DATA) == pytest.approx(fit.log_likelihood)
    with pytest.raises(sl.SymlimitsError, match=r"lacks \['c'\] and adds \['d'\]"):
        fit.score(frame.rename(columns={"c": "d"}))


def spoiled(value):
    data = DATA.copy()
    data[7, 1] = value
    return data


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (spoiled(np.inf), {}, "'y' holds inf in column 1"),
        (pd.DataFrame(spoiled(-np.inf), columns=NAMES), {}, "in column 'b'"),
        (pd.DataFrame(DATA, columns=NAMES).assign(kind="red"), {}, "Column 'kind'.*text"),
        (pl.DataFrame({"a": [1.0, 2.0], "kind": ["x", "y"]}), {}, "Column 'kind'.*text"),
        (DATA[:, :, None], {}, r"'y' has shape \(60, 3, 1\), but needs \(N, D\)"),
        ([[1, 2], [3]], {}, "'y' is no array"),
        (DATA + 0j, {}, "complex"),
        (DATA[:0], {}, "empty"),
        ("data.csv", {}, "Read the file first"),
        ({"Y": DATA}, {}, "'Y', which is no node"),
        (DATA, {"dims": {}}, "size of K"),
        (DATA, {"dims": {"K": 2, "D": 4}}, "dims gives D = 4"),
        (DATA, {"dims": {"k": 2}}, "'k', which is no dim"),
        (DATA, {"dims": {"K": 2.5}}, "positive int"),
        (DATA, {"init": {"sigma": 1}}, "init names 'sigma'"),
        (DATA, {"fixed": {"sigma": 1}}, "fixed names 'sigma'"),
        (DATA, {"fixed": ["mu"]}, "fixed takes a dict"),
        (DATA, {"init": {"sigma2": -1}}, "sigma2 in init must be positive"),
        (DATA, {"init": {"lam": [0.5, 0.6]}}, "lam in init must be"),
        (DATA, {"init": {"mu": np.zeros((3, 2))}}, r"mu in init has shape \(3, 2\)"),
        (DATA, {"posterior": "best"}, "choose from"),
        (DATA, {"posterior": DATA}, "posterior is a name"),
        (DATA, {"max_iter": -1}, "max_iter"),
        (DATA, {"rng": "seed"}, "rng"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        GMM.fit(data, **{"dims": {"K": 2}, **options})


@pytest.mark.parametrize(
    ("distribution", "value"),
    [
        (sl.Bernoulli(sl.param("p", domain="unit")), 2),
        (sl.Poisson(sl.param("r", domain="positive")), 1.5),
        (sl.Categorical(sl.param("p", 3, "simplex")), 3),
        (sl.Binomial(4, sl.param("p", domain="unit")), 5),
        (sl.Geometric(sl.param("p", domain="unit")), 0),
        (sl.Gamma(2, rate=sl.param("r", domain="positive")), -1),
    ],
)
def test_data_outside_the_support_is_named(distribution, value):
    with pytest.raises(sl.SymlimitsError, match=f"'y' holds {value}"):
        sl.Network(sl.observed("y", distribution)).fit([1, 1, value])


def test_too_many_states_are_refused():
    with pytest.raises(sl.SymlimitsError, match=r"'z' has 2\^40 joint states"):
        sl.models.binary_sparse_coding().fit(DATA, dims={"H": 40}, posterior="exact")


GAPPY = np.where(rng.random(DATA.shape) < 0.25, np.nan, DATA)
GAPPY[0] = np.nan


def marginal_log_density(row, mean, cov):
    seen = ~np.isnan(row)
    return (
        stats.multivariate_normal(mean[seen], cov[seen][:, seen]).logpdf(row[seen])
        if seen.any()
        else 0
    )


@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_missing_entries_of_a_mixture_are_marginalised(covariance):
    fit = sl.models.gmm(covariance=covariance).fit(GAPPY, dims={"K": 2}, rng=0)
    lam, mu = fit.params["lam"], fit.params["mu"]
    covs = fit.params["Sigma"] if covariance == "full" else list(map(np.diag, fit.params["sigma2"]))
    terms = np.log(lam) + [
        [marginal_log_density(row, mu[k], covs[k]) for k in (0, 1)] for row in GAPPY
    ]
    assert fit.log_likelihood == pytest.approx(special.logsumexp(terms, 1).mean(), rel=1e-10)
    shares = special.softmax(terms, 1)
    assert pytest.approx(np.sum(shares * terms, 1).mean(), rel=1e-9) == fit.Q
    assert fit.converged and abs(fit.Q - fit.Q_bar) < 1e-6
    np.testing.assert_allclose(fit.posterior(GAPPY)["z"].probs, shares, atol=1e-9)


def test_the_limit_counts_what_was_seen():
    fit = PPCA.fit(np.ma.masked_invalid(GAPPY), dims={"H": 1})
    W, mu, sigma2 = (fit.params[name] for name in ("W", "mu", "sigma2"))
    wanted = np.mean([marginal_log_density(row, mu, W @ W.T + sigma2 * np.eye(3)) for row in GAPPY])
    assert fit.log_likelihood == pytest.approx(wanted, rel=1e-10)
    seen = np.sum(~np.isnan(GAPPY), 1).mean()
    assert fit.Q_bar == pytest.approx(
        -seen * stats.norm(0, sigma2**0.5).entropy() - stats.norm().entropy()
    )
    assert fit.converged and abs(fit.Q - fit.Q_bar) < 1e-6


def test_a_column_that_is_always_missing_is_named():
    with pytest.warns(sl.ConvergenceWarning, match=r"y\[1\] is always missing"):
        PPCA.fit(DATA * [1, np.nan, 1], dims={"H": 1})


def test_a_missing_value_with_a_child_is_left_to_the_engines_and_an_input_is_refused():
    count = sl.observed("count", sl.Poisson(sl.param("r", domain="positive")))
    net = sl.Network(sl.observed("y", sl.Normal(count + sl.input("x"), var=1)))
    data = {"count": [1, np.nan], "y": [np.nan, 2], "x": [0, 0]}
    summary = setup.for_fit(net._graph, data, None, None, None)[0].summary
    assert summary.filled == (count,) and summary.graph.masked == {"y"}
    with pytest.raises(sl.SymlimitsError, match="'x'.*missing"):
        net.fit({**data, "x": [1, np.nan]})
