"""What `interval` data becomes before an engine sees it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import symlimits as sl
from symlimits.fit.data.reading import read_data
from symlimits.fit.data.summary import summarise
from symlimits.graph.intervals import interval_ends
from symlimits.graph.values import Sizes

inf, nan = np.inf, np.nan
S = sl.param("s", domain="positive")
NORMAL = sl.Network(sl.observed("y", sl.Normal(sl.param("m"), var=S)))
LOW, HIGH = np.array([1, -inf, 2, 0, nan, -inf]), np.array([1, 0, inf, 3, nan, inf])


def summary_of(net, data, **dims):
    sizes = Sizes(net._graph, dims)
    return summarise(net._graph, read_data(net._graph, data, sizes), sizes)


def seen_by_engines(net, data, **dims):
    """The representative values and the two ends, from chunks of 2 points."""
    summary = summary_of(net, data, **dims)
    (node,) = summary.censored
    assert not (summary.filled or summary.graph.masked)
    keys = [variable.key for variable in (node, *interval_ends(node))]
    chunks, _ = summary.dataset.fold(lambda chunk, _: ([chunk], None), list.__add__, 2)
    arrays = [np.concatenate([chunk.values[key] for chunk in chunks]) for key in keys]
    np.testing.assert_array_equal(arrays, [summary.sample.values[key] for key in keys])
    return arrays


def lazy(array):
    return pytest.importorskip("dask.array").from_array(array, 4)


@pytest.mark.parametrize("held", [np.array, list, pd.Series, pd.DataFrame, pl.Series, lazy])
def test_chunks_hold_the_ends_and_a_value_between_them(held):
    given = LOW.copy(), HIGH.copy()
    value, low, high = seen_by_engines(NORMAL, sl.interval(*map(held, given)))
    np.testing.assert_array_equal(low, [1, -inf, 2, 0, -inf, -inf])
    np.testing.assert_array_equal(high, [1, 0, inf, 3, inf, inf])
    assert value[0] == 1 and np.all((low < value)[1:] & (value < high)[1:])
    np.testing.assert_array_equal(given, [LOW, HIGH])


@pytest.mark.parametrize(
    ("distribution", "lowest", "highest"),
    [(sl.Gamma(2, rate=S), 0, inf), (sl.Beta(S, 2), 0, 1), (sl.Uniform(0.25, 0.75), 0.25, 0.75)],
)
def test_the_representative_is_inside_the_support(distribution, lowest, highest):
    data = sl.interval([-inf, -5, 0.6, nan, 0.5], [0.3, 0.4, inf, nan, 90])
    value, low, high = seen_by_engines(sl.Network(sl.observed("y", distribution)), data)
    assert np.all((np.maximum(low, lowest) < value) & (value < np.minimum(high, highest)))


def test_numbers_broadcast_and_sequences_keep_their_layout():
    first, second, net = np.arange(6.0).reshape(3, 2), np.ones((2, 2)), sl.models.hmm()
    for data in (
        sl.interval([first, second], inf),
        [sl.interval(first, inf), sl.interval(second, inf)],
    ):
        _, low, high = seen_by_engines(net, data, K=2)
        np.testing.assert_array_equal(low, np.vstack([first, second]))
        assert high.shape == (5, 2) and np.all(high == inf)
    assert all(end.per_step for end in interval_ends(net.nodes["y"]))


def test_the_columns_of_the_two_ends_are_matched():
    low, net = pd.DataFrame({"a": [0.0, 1], "b": [10.0, 11]}), sl.models.gmm()
    for high in ((low + 1)[["b", "a"]], (low + 1).add_suffix("_high")):
        np.testing.assert_array_equal(seen_by_engines(net, sl.interval(low, high), K=1)[2], low + 1)
    with pytest.raises(sl.SymlimitsError, match="high ends.*another order"):
        summary_of(net, sl.interval(low, (low + 1)[::-1]), K=1)


def test_equal_ends_are_plain_data():
    y = np.array([1, 2, nan, 6])
    fit = NORMAL.fit(sl.interval(y, y))
    assert fit.params == pytest.approx({"m": 3, "s": 14 / 3})
    assert fit.log_likelihood == NORMAL.fit(y).log_likelihood
    assert fit.score(sl.interval(lazy(y), y)) == pytest.approx(fit.log_likelihood)


@pytest.mark.parametrize(
    ("distribution", "low", "high", "message"),
    [
        (sl.Normal(0, var=S), [0, 2], [1, 1], r"interval \(2, 1\): its low end is above"),
        (sl.Normal(0, var=S), [0, nan], [1, 1], "only one end is missing"),
        (sl.Normal(0, var=S), [0, inf], [1, inf], "infinite"),
        (sl.Normal(0, var=S), 0, 1, "two numbers"),
        (sl.Normal(0, var=S), [0, 1], None, "open end"),
        (sl.Normal(0, var=S), [0, 1], [1, 2, 3], "2 for 'y' .low ends., 3 for 'y' .high ends."),
        (sl.Gamma(2, rate=S), [1, -2], [2, 0], "outside the support"),
        (sl.Gamma(2, rate=S), [1, -2], [2, -2], "must be positive"),
        (sl.Uniform(0, 2), [1, 2], inf, "outside the support"),
        (sl.VonMises(0, S), [0, 1], inf, "arc"),
        (sl.Poisson(S), [0, 1], inf, "Poisson is discrete"),
        (sl.MultivariateNormal(0, cov=sl.param("C", (2, 2), "spd")), [[0, 1]], inf, "multivariate"),
    ],
)
def test_bad_intervals_are_named(distribution, low, high, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        summary_of(sl.Network(sl.observed("y", distribution)), sl.interval(low, high))


def test_an_input_is_no_interval():
    net = sl.Network(sl.observed("y", sl.Normal(sl.input("x"), var=S)))
    with pytest.raises(sl.SymlimitsError, match="'x' is an interval, but an input"):
        net.fit({"y": [1, 2], "x": sl.interval([0, 1], inf)})
