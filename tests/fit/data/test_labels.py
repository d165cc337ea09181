"""Labels are never ignored, and a layout that can be read in two ways is refused."""

import datetime
import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import symlimits as sl

pytestmark = pytest.mark.filterwarnings("error")

S = sl.param("s", domain="positive")
LINE = sl.Network(sl.observed("y", sl.Normal(sl.param("a") * sl.input("x"), var=S)))
X, Y = pd.Series([1.0, 2, 3, 4]), pd.Series([2.1, 3.9, 6.1, 7.9])
GMM, HMM = sl.models.gmm(), sl.models.hmm()
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(rng.normal(size=(12, 3)) + [0, 10, 20], columns=["a", "b", "c"])
V = rng.normal(size=120) + 4 * (np.arange(120) % 30 < 15)
BRIEFLY = {"rng": 0, "max_iter": 1, "tol": 0}


def labelled(series):
    return xr.DataArray(series.to_numpy(), {"row": series.index.to_numpy()})


@pytest.mark.parametrize("held", [pd.Series, pd.DataFrame, labelled])
@pytest.mark.parametrize(
    "index",
    [
        range(4),
        list("pqrs"),
        [7, 7, 8, 9],
        pd.date_range("2020", periods=4),
        pd.MultiIndex.from_product([[0, 1], ["u", "v"]]),
    ],
    ids=["numbers", "text", "repeats", "dates", "levels"],
)
def test_rows_in_another_order_are_refused(held, index):
    x, y = X.set_axis(index), Y.set_axis(index)
    assert LINE.fit({"x": held(x), "y": held(y)}).params["a"] == pytest.approx(1.9933, abs=1e-4)
    with pytest.raises(sl.SymlimitsError, match="'x' are those of the data for 'y' in another"):
        LINE.fit({"x": held(x), "y": held(y.sort_values(ascending=False))})


def test_other_row_labels_are_refused():
    for data, options in [
        ({"x": X.drop(1), "y": Y.drop(2)}, {}),
        ({"x": X.drop(1).to_frame(), "y": labelled(Y.drop(2))}, {}),
        ({"x": X.drop(1), "y": Y[:3].to_numpy()}, {"weights": X.drop(2)}),
        ({"x": X[:3].to_numpy(), "y": sl.interval(Y.drop(1), Y.drop(2) + 9)}, {}),
    ]:
        with pytest.raises(
            sl.SymlimitsError, match=r"row labels.*differ.*from position 1.*to_numpy"
        ):
            LINE.fit(data, **options)
    with pytest.raises(sl.SymlimitsError, match="row labels of groups differ"):
        HMM.fit(Y[1:], groups=pd.Series([0, 0, 1]), dims={"K": 1})
    fit = LINE.fit({"x": Y[:-1].to_numpy(), "y": Y[1:]})
    y = Y.to_numpy()
    assert fit.params["a"] == pytest.approx(y[1:] @ y[:-1] / (y[:-1] @ y[:-1]))


def test_steps_are_compared_in_every_sequence():
    mean = sl.param("a") * sl.input("x", per_step=True)
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=S)))
    assert net.fit({"x": [X, X], "y": [Y, Y]}).params["a"] == pytest.approx(1.9933, abs=1e-4)
    wide = pd.DataFrame([Y, Y + 1])
    for x, y in [(X, Y[::-1]), ([X, X], [Y, Y[::-1]]), (wide, wide[::-1]), (wide, wide.T[::-1].T)]:
        with pytest.raises(sl.SymlimitsError, match="another order"):
            net.fit({"x": x, "y": y})
    with pytest.raises(sl.SymlimitsError, match="sequence 0.*differ"):
        net.fit({"x": [Y[:-1]] * 3, "y": [Y[1:]] * 3})


def test_the_columns_of_sequences_are_matched():
    parts = [FRAME[:5], FRAME[5:][["c", "a", "b"]]]
    fit = HMM.fit(parts, dims={"K": 1}, **BRIEFLY)
    np.testing.assert_allclose(fit.params["mu"][0], FRAME.mean())


def test_rows_given_as_series_must_agree():
    with pytest.raises(sl.SymlimitsError, match="item 1 of the data for 'y'.*another order"):
        GMM.fit([FRAME.iloc[0], FRAME.iloc[1][::-1]], dims={"K": 1})
    with pytest.raises(sl.SymlimitsError, match="item 1 of the data for 'y' differ"):
        GMM.fit([FRAME.iloc[0, :2], FRAME.iloc[1, 1:]], dims={"K": 1})


def test_the_ends_of_intervals_have_the_same_columns_or_none_in_common():
    net = sl.Network(sl.observed("y", sl.Normal(sl.param("m", 2), var=S)))
    low, high = FRAME[["a", "b"]], FRAME[["a", "b"]] + 1
    fit = net.fit(sl.interval(low, high), **BRIEFLY)
    suffixed = sl.interval(low.add_suffix("_low"), high.add_suffix("_high"))
    assert net.fit(suffixed, **BRIEFLY).log_likelihood == fit.log_likelihood
    with pytest.raises(sl.SymlimitsError, match="columns.*differ from those of the fit"):
        fit.score(suffixed)
    with pytest.raises(sl.SymlimitsError, match="columns.*differ from those of the other end"):
        net.fit(sl.interval(low, FRAME[["b", "c"]] + 1))


def test_columns_that_meet_in_a_formula_must_be_in_one_order():
    net = sl.Network(sl.observed("y", sl.Normal(sl.input("x", 3), var=S)))
    with pytest.raises(sl.SymlimitsError, match="another order"):
        net.fit({"y": FRAME, "x": FRAME[["b", "a", "c"]]})


@pytest.mark.parametrize("held", [pd.DataFrame, pl.DataFrame, xr.DataArray, "rows"])
def test_parameters_follow_the_columns_of_the_data(held):
    mu = FRAME[:2]
    other = mu[["c", "a", "b"]]
    if held == "rows":
        given = [other.iloc[0], other.iloc[1]]
    else:
        given = held(other.to_dict("list") if held is pl.DataFrame else other)
    for option in ("init", "fixed"):
        fit = GMM.fit(FRAME, **{option: {"mu": given}}, rng=0, max_iter=0, tol=0)
        np.testing.assert_array_equal(fit.params["mu"], mu)
    assert GMM.audit(FRAME, {**fit.params, "mu": given}).free_energy == fit.free_energy


def test_both_axes_of_a_covariance_are_matched():
    net = sl.Network(
        sl.observed("y", sl.MultivariateNormal(sl.param("m", 3), cov=sl.param("C", (3, 3), "spd")))
    )
    other = FRAME[["b", "c", "a"]]
    fit = net.fit(FRAME, fixed={"m": other.mean(), "C": other.cov()})
    np.testing.assert_allclose(fit.params["m"], FRAME.mean())
    np.testing.assert_allclose(fit.params["C"], FRAME.cov())


def test_each_axis_of_a_matrix_is_compared_with_its_own_data():
    net = sl.Network(sl.observed("y", sl.Normal(sl.param("W", (2, 2)) @ sl.input("x", 2), var=S)))
    data = {"y": FRAME[["a", "b"]], "x": FRAME[["b", "c"]].set_axis(["u", "v"], axis=1)}
    W = pd.DataFrame([[1.0, 2], [3, 4]], index=["a", "b"], columns=["u", "v"])
    np.testing.assert_array_equal(net.fit(data, fixed={"W": W.iloc[::-1, ::-1]}).params["W"], W)
    np.testing.assert_array_equal(net.fit(data, fixed={"W": pd.DataFrame(W.values)}).params["W"], W)
    with pytest.raises(sl.SymlimitsError, match="labels of W in fixed differ"):
        net.fit(data, fixed={"W": W.T})


def test_parameters_must_agree_with_each_other():
    lam = pd.Series({"low": 0.3, "high": 0.7})
    mu = FRAME[:2].set_axis(["high", "low"])
    with pytest.raises(sl.SymlimitsError, match="another order"):
        GMM.fit(FRAME, init={"lam": lam}, fixed={"mu": mu})
    with pytest.raises(sl.SymlimitsError, match="labels of mu in fixed differ"):
        GMM.fit(FRAME, init={"lam": lam}, fixed={"mu": mu.set_axis(["big", "small"])})


def test_xarray_is_read_by_its_coordinates():
    array = xr.DataArray(FRAME, dims=("row", "column"))
    fit = GMM.fit(array, dims={"K": 1})
    np.testing.assert_allclose(fit.params["mu"][0], FRAME.mean())
    assert fit.score(array.sel(column=["c", "a", "b"])) == pytest.approx(fit.log_likelihood)
    both = xr.Dataset({"x": labelled(X), "y": labelled(Y[::-1])})
    assert LINE.fit(both).params["a"] == pytest.approx(1.9933, abs=1e-4)
    net = sl.Network(sl.observed("y", sl.Normal(sl.input("x", 3), var=S)))
    square = xr.DataArray(FRAME[:3].to_numpy(), dims=("row", "column"))
    with pytest.raises(sl.SymlimitsError, match="transpose"):
        net.fit({"y": square, "x": square.T})


@pytest.mark.parametrize("held", [np.array, pd.Series, list])
def test_a_list_of_flat_arrays_of_one_length(held):
    halves = [held(V[:60]), held(V[60:])]
    wanted = HMM.fit(V.reshape(2, 60, 1), dims={"K": 2}, **BRIEFLY)
    fit = HMM.fit(halves, dims={"K": 2, "D": 1}, **BRIEFLY)
    assert fit.log_likelihood == wanted.log_likelihood == pytest.approx(fit.score(halves))
    assert HMM.fit(halves, init=fit.params, **BRIEFLY).dims == {"K": 2, "D": 1, "T": 60}
    start = {"rng": 0, "max_iter": 0, "tol": 0, "fixed": {"sigma2": 1}}
    with pytest.raises(sl.SymlimitsError, match="2 sequences of 60 steps, give dims={'D': 1}"):
        HMM.fit(halves, dims={"K": 1}, **start)
    assert HMM.fit(halves, dims={"K": 1, "D": 60}, **start).dims["T"] == 2


def test_a_column_of_scalar_steps():
    T, column = sl.dims("T"), [[0.5], [1.5], [4.0]]
    z = sl.chain("z", sl.Normal(0, var=1), lambda z: sl.Normal(z, var=1), T)
    net, params = sl.Network(sl.observed("y", sl.Normal(z, var=S))), {"s": 1}
    assert net.audit(np.array(column), params).dims == {"T": 3}
    with pytest.raises(sl.SymlimitsError, match=r"If it is one sequence.*groups=range\(3\)"):
        net.audit(column, params)
    assert net.audit([0.5, 1.5, 4.0], params, groups=range(3)).dims == {"T": 1}
    for data, length in itertools.product((column, np.array(column)), (1, 3)):
        assert net.audit(data, params, dims={"T": length}).dims == {"T": length}


@pytest.mark.parametrize("dtype", [float, np.int16])
def test_masked_dask_blocks_are_missing(dtype):
    dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
    masked = np.ma.masked_equal(np.array([[5, 0], [-999, 2], [7, 4], [9, -999]], dtype), -999)
    blocks = [np.array([[3, 6]], dtype), masked]
    lazy = da.concatenate([da.from_delayed(dask.delayed(b), b.shape, dtype) for b in blocks])
    for data in (lazy, xr.DataArray(lazy)):
        np.testing.assert_allclose(GMM.fit(data, dims={"K": 1}).params["mu"], [[6, 3]])


DAYS = np.arange("2020-01", "2020-02", dtype="datetime64[D]")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DAYS, "dates"),
        (list(DAYS), "dates"),
        ([[day, 1.0] for day in DAYS], "dates"),
        (list(np.diff(DAYS)), "dates"),
        ([datetime.date(2020, 1, 1)] * 3, "dates"),
        (pd.DataFrame({"When": DAYS}), "Column 'When'.*dates"),
        (pd.Series(DAYS).dt.tz_localize("UTC"), "dates"),
        (pl.DataFrame({"when": DAYS}), "dates"),
        (xr.DataArray(DAYS), "dates"),
        (pl.DataFrame({"a": [1.0, 2]}).lazy(), r"LazyFrame.*\.collect\(\)"),
        (pd.DataFrame({"a": ["1,5", "2,5"]}), "Column 'a'.*text, such as '1,5'"),
        (np.zeros(3, [("a", float)]), "no array of real numbers"),
        ([1.0, 10**400], "too large"),
        ([[1.0, None], [10**400, 2]], "too large"),
        (3.0, r"shape \(\)"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_not_numbers_is_refused_by_name(data, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        GMM.fit(data, dims={"K": 1})


def test_every_mark_of_a_missing_value():
    for gap in (None, pd.NA, np.nan):
        assert GMM.fit([1, gap, 3], dims={"K": 1}).params["mu"] == pytest.approx(2)


def test_the_advice_on_an_unknown_size_comes_from_the_data():
    net = sl.Network(sl.observed("y", sl.Categorical(sl.param("p", sl.dims("K"), "simplex"))))
    with pytest.raises(sl.SymlimitsError, match=r"K >= 7. Give dims={'K': 7}"):
        net.fit([0, 6, np.nan])
    with pytest.raises(sl.SymlimitsError, match=r"dims={'K': \.\.\.}"):
        GMM.fit(FRAME)


def test_one_number_stands_for_every_entry_of_a_simplex():
    params = {"lam": 0.5, "A": 0.5, "mu": [[0], [1]], "sigma2": 1}
    assert HMM.sample(3, params, dims={"T": 4}, rng=0)["y"].shape == (3, 4, 1)
    with pytest.raises(sl.SymlimitsError, match=r"A in params.*0.4 in every entry of \(2, 2\)"):
        HMM.sample(3, {**params, "A": 0.4}, dims={"T": 4})


@pytest.mark.parametrize(
    ("net", "dims", "message"),
    [
        (GMM, {"K": 10**6}, "too large.*K = 1,000,000"),
        (GMM, {"K": 10**12}, "too large.*K = 1,000,000,000,000"),
        (GMM, {"K": 10**400}, "no array can have"),
        (GMM, {"K": -(10**400)}, "no array can have"),
        (sl.models.ppca(), {"H": 10**5}, "too large.*H = 100,000"),
    ],
    ids=["states", "parameters", "overflow", "negative", "statistics"],
)
def test_sizes_that_no_memory_holds_are_refused(net, dims, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        net.fit(FRAME, dims=dims)


def test_the_inputs_of_a_sample_are_compared():
    mean = sl.param("w", 3) @ sl.input("x", 3) + sl.input("u")
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=1e-20)))
    params = {"w": pd.Series({"c": 1.0, "a": 0.0, "b": 0.0})}
    drawn = net.sample(12, params, inputs={"x": FRAME, "u": FRAME["a"]})
    np.testing.assert_allclose(drawn["y"], FRAME["c"] + FRAME["a"])
    with pytest.raises(sl.SymlimitsError, match="another order"):
        net.sample(12, params, inputs={"x": FRAME, "u": FRAME["a"].sort_values()})
    with pytest.raises(sl.SymlimitsError, match="row labels of input 'u' differ"):
        net.sample(11, params, inputs={"x": FRAME[1:], "u": FRAME["a"][:-1]})


def test_the_conditions_of_a_family_are_checked_on_values():
    counts = sl.Network(sl.observed("y", sl.Multinomial(3, sl.param("p", 2, "simplex"))))
    with pytest.raises(sl.SymlimitsError, match="'y'.*sum to 3"):
        counts.fit([[1, 2], [2, 2]])
    matrices = sl.Network(sl.observed("y", sl.Wishart(S, sl.param("V", (3, 3), "spd"))))
    with pytest.raises(sl.SymlimitsError, match="'y'.*df > 2"):
        matrices.fit([np.eye(3)], fixed={"s": 1.5})
    with pytest.raises(sl.SymlimitsError, match="'y'.*positive definite"):
        matrices.fit([np.eye(3), -np.eye(3)])
