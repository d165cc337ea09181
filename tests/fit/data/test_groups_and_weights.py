"""Long data, frequencies and tables of counts, against the same data written out."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import symlimits as sl
from symlimits.fit.data.forms import Bundle
from symlimits.fit.data.reading import read_data
from symlimits.fit.data.summary import summarise
from symlimits.graph.values import Sizes

pytestmark = pytest.mark.filterwarnings("error")

GMM, HMM = sl.models.gmm(), sl.models.hmm()
STEPS = {"dims": {"K": 2}, "rng": 0, "max_iter": 2, "tol": 0}
rng = np.random.default_rng(0)
Y = rng.normal(size=(30, 2)) + 4 * rng.integers(2, size=(30, 1))
GROUPS = np.array(["s", "a", "m"])[np.r_[0, 1, 2, rng.integers(3, size=27)]]
PARTS = [Y[label == GROUPS] for label in "sam"]


def dataset_of(net, data, **options):
    return read_data(net._graph, Bundle(data, **options), Sizes(net._graph))


def assert_same(fit, other):
    assert fit.dims == pytest.approx(other.dims)
    for name, value in other.params.items():
        np.testing.assert_allclose(fit.params[name], value, rtol=1e-8, atol=1e-12)
    for name, values in other.history.items():
        np.testing.assert_allclose(fit.history[name], values, rtol=1e-9)


@pytest.mark.parametrize("rows", [np.arange(30), np.argsort(GROUPS)], ids=["mixed", "together"])
@pytest.mark.parametrize(
    "held",
    [np.array, list, pd.Categorical, pd.DataFrame, lambda g: pd.Series(g, np.arange(30.0)[::-1])],
)
def test_group_labels_that_are_read_in_parts(held, rows, monkeypatch):
    monkeypatch.setattr("symlimits.fit.data.groups._ROWS_AT_ONCE", 4)
    dataset = dataset_of(HMM, Y[rows], groups=held(GROUPS[rows]))
    parts = [Y[rows][GROUPS[rows] == label] for label in dict.fromkeys(GROUPS[rows])]
    np.testing.assert_array_equal(dataset.lengths, list(map(len, parts)))
    np.testing.assert_array_equal(*dataset.arrays.values(), np.concatenate(parts))
    with pytest.raises(sl.SymlimitsError, match="no label for row 29"):
        dataset_of(HMM, Y, groups=held([*GROUPS[1:], None]))


def lazy(array):
    return pytest.importorskip("dask.array").from_array(array, (7, 2))


@pytest.mark.parametrize("held", [np.array, pd.DataFrame, lazy])
def test_long_data_is_its_sequences_and_results_come_back_by_row(held):
    fit = HMM.fit(held(Y), groups=pd.Series(GROUPS), **STEPS)
    assert_same(fit, HMM.fit(PARTS, **STEPS))
    by_row = fit.posterior(held(Y), groups=GROUPS)["z"].probs
    for label, own in zip("sam", fit.posterior(PARTS)["z"].probs, strict=True):
        np.testing.assert_allclose(by_row[label == GROUPS], own, atol=1e-12)


@pytest.mark.parametrize("held", [np.array, list, pd.Series, pd.Categorical])
def test_groups_are_in_order_of_first_appearance(held):
    found = dataset_of(HMM, [0, 1, 2, 3, 4, 5], groups=held([7, 9, 3, 3, 7, 3]))
    assert found.lengths.tolist() == [2, 1, 3]
    assert found.sample().values["y"].ravel().tolist() == [0, 4, 1, 2, 3, 5]


OFFSET = sl.input("offset")
LEVELS = sl.Network(
    sl.observed("y", sl.Normal(sl.param("b") * OFFSET + sl.input("x", per_step=True), var=1))
)


def test_a_value_for_each_group_comes_by_row_by_position_or_by_label():
    by_label = pd.Series({"a": 2.0, "m": 3.0, "s": 1.0})
    data = {"y": Y[:, 0], "x": Y[:, 1]}
    for offset in (by_label[GROUPS].to_numpy(), [1, 2, 3], by_label):
        found = dataset_of(LEVELS, {**data, "offset": offset}, groups=GROUPS, weights=by_label)
        np.testing.assert_array_equal([found.arrays[OFFSET], found.weights], [[1, 2, 3]] * 2)
    with pytest.raises(sl.SymlimitsError, match="'offset' varies within the group 's'"):
        dataset_of(LEVELS, {**data, "offset": Y[:, 0]}, groups=GROUPS)
    with pytest.raises(sl.SymlimitsError, match="'offset' differ from those of the groups"):
        dataset_of(LEVELS, {**data, "offset": pd.Series([1, 2, 3])}, groups=GROUPS)


@pytest.mark.parametrize(
    ("net", "options", "message"),
    [
        (HMM, {"groups": GROUPS[1:]}, "30 rows, but groups has 29 labels"),
        (HMM, {"groups": []}, "30 rows, but groups has 0 labels"),
        (HMM, {"groups": [*GROUPS[1:], None]}, "no label for row 29"),
        (HMM, {"groups": "subject"}, r"frame\['subject'\]"),
        (HMM, {"groups": Y}, "one label for each row"),
        (HMM, {"groups": pd.Series(GROUPS)[::-1]}, "another order"),
        (HMM, {"groups": GROUPS, "weights": np.ones(30)}, r"needs \(3,\)"),
        (GMM, {"groups": GROUPS}, "no node here repeats"),
        (GMM, {"weights": np.ones(29)}, r"needs \(30,\)"),
        (GMM, {"weights": "Freq"}, r"frame\['Freq'\]"),
        (GMM, {"weights": 2}, r"needs \(30,\)"),
        (GMM, {"weights": np.r_[np.ones(29), -1]}, "-1 at position 29.*negative"),
        (GMM, {"weights": np.r_[np.nan, np.ones(29)]}, "nan at position 0"),
        (GMM, {"weights": np.r_[np.inf, np.ones(29)]}, "inf at position 0"),
        (GMM, {"weights": np.zeros(30)}, "0 everywhere"),
        (GMM, {"weights": pd.Series(np.ones(30))[::-1]}, "another order"),
    ],
)
def test_bad_groups_and_weights_are_named(net, options, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        net.fit(pd.DataFrame(Y), **options, **STEPS)


@pytest.mark.parametrize("held", [np.array, lazy])
def test_weights_equal_repeated_rows_from_the_same_seed(held):
    weights = np.arange(30) % 4
    wanted = GMM.fit(np.repeat(Y, weights, 0), **STEPS)
    assert_same(GMM.fit(held(Y), weights=weights, **STEPS), wanted)
    wanted = HMM.fit([PARTS[0], PARTS[0], PARTS[2]], **STEPS)
    assert_same(HMM.fit(held(Y), groups=GROUPS, weights=[2, 0, 1], **STEPS), wanted)


def test_the_sample_of_large_data_is_that_of_the_repeated_rows():
    points, sequences = 1000 * np.arange(30), [np.tile(part, (100, 1)) for part in PARTS]
    for net, data, weights, repeated in [
        (GMM, Y, points, np.repeat(Y, points, 0)),
        (HMM, sequences, [200, 0, 300], 200 * sequences[:1] + 300 * sequences[2:]),
    ]:
        wanted = dataset_of(net, repeated).sample()
        sample = dataset_of(net, data, weights=weights).sample()
        assert sample.weights is None and len(sample.values["y"]) < 150_000
        np.testing.assert_equal((sample.values, sample.lengths), (wanted.values, wanted.lengths))


@pytest.mark.parametrize("unit", [1e-9, 0.37, 1e30])
def test_the_sample_follows_weights_of_any_scale(unit):
    weights = np.where(Y[:, 0] > 2, 9, 1)
    sample = dataset_of(GMM, Y, weights=unit * weights).sample()
    np.testing.assert_allclose(sample.values["y"].mean(0), np.average(Y, 0, weights), atol=0.05)


def test_the_number_of_points_is_their_total_weight():
    net = sl.Network(
        sl.observed("y", sl.Normal(sl.latent("m", sl.Normal(0, var=1), shared=True), var=1))
    )
    for weights, total in [(None, 2), ([0.25, 0.5], 0.75)]:
        sizes = Sizes(net._graph, {"N": 0.5})
        read_data(net._graph, Bundle([1, 2], weights=weights), sizes)
        assert sizes == {"N": total}


def test_the_titanic_classes_from_strings_and_frequencies():
    table = pd.read_csv(Path(__file__).parents[2] / "data" / "titanic.csv")
    z = sl.latent("z", sl.Categorical(sl.param("lam", 2, "simplex")))
    nodes = [
        sl.observed(c, sl.Categorical(sl.param(f"p_{c}", (2, sl.dims(f"K_{c}")), "simplex")[z]))
        for c in table.columns[:4]
    ]
    fit = sl.Network(nodes).fit(table, weights=table["Freq"], rng=0, n_init=3)
    assert fit.labels["Class"] == ["1st", "2nd", "3rd", "Crew"]
    assert fit.log_likelihood * table["Freq"].sum() == pytest.approx(-5327.327337, abs=1e-3)


V, M = sl.dims("V M")
TOPIC = sl.latent("topic", sl.Categorical(sl.param("lam", 2, "simplex")))
TOPICS = sl.Network(
    sl.observed("w", sl.Categorical(sl.param("B", (2, V), "simplex")[TOPIC]), repeat=M)
)
TABLE = np.array([[2, 0, 1, 0], [0, 0, 1, 0], [1, 4, 0, 0]])
PARAMS = {"lam": [0.3, 0.7], "B": np.array([[0.1, 0.2, 0.3, 0.4], [0.5, 0.3, 0.1, 0.1]])}
LIKELIHOODS = np.log(np.exp(TABLE @ np.log(PARAMS["B"]).T) @ PARAMS["lam"])
# Out of order, with one entry in two parts and a stored 0.
SCATTERED = sparse.coo_array(
    ([3, 1, 1, 2, 1, 1, 0], ([2, 2, 0, 0, 1, 2, 1], [1, 0, 2, 0, 2, 1, 3]))
)


@pytest.mark.parametrize(
    "table",
    [TABLE, TABLE.tolist(), pd.DataFrame(TABLE), sparse.csc_matrix(1.0 * TABLE), SCATTERED],
    ids=lambda table: type(table).__name__,
)
def test_a_table_of_counts(table):
    audit = TOPICS.audit(sl.counts(table), PARAMS, weights=[1, 2, 1])
    assert audit.log_likelihood == pytest.approx(np.average(LIKELIHOODS, weights=[1, 2, 1]))
    assert audit.dims["M"] == (3 + 2 * 1 + 5) / 4


def test_the_rows_of_a_table_are_in_the_order_of_its_columns():
    z = sl.latent("z", sl.Categorical([0.5, 0.5]), repeat=M)
    net = sl.Network(sl.observed("w", sl.Categorical(sl.param("B", (2, V), "simplex")[z])))
    frame = pd.DataFrame(TABLE, columns=list("dcba"))
    fit = net.fit(sl.counts(frame), fixed={"B": PARAMS["B"]})
    found = fit.posterior(sl.counts(frame[list("abcd")]))["z"].probs
    shares = (PARAMS["B"] / PARAMS["B"].sum(0)).T
    for own, states in zip(found, ([2, 0, 0], [2], [1, 1, 1, 1, 0]), strict=True):
        np.testing.assert_allclose(own, shares[states])


def test_the_sample_of_a_table_shows_all_of_a_point():
    sizes = Sizes(TOPICS._graph)
    dataset = read_data(TOPICS._graph, sl.counts(10**5 * TABLE), sizes)
    sample = summarise(TOPICS._graph, dataset, sizes).sample
    first = sample.values["w"][: sample.lengths[0]]
    np.testing.assert_allclose(first.mean(0), TABLE[0] / 3, atol=0.02)


def test_the_columns_of_a_table_of_counts_are_labels():
    frame = pd.DataFrame(TABLE, columns=["the", "a", "cat", "dog"])
    fit = TOPICS.fit(sl.counts(frame), fixed=PARAMS)
    assert fit.labels == {"w": list(frame.columns)} and fit.dims == {"V": 4, "M": 3}
    later = frame[["cat", "the", "a"]].assign(unused=0)
    np.testing.assert_allclose(fit.score(sl.counts(later), per_point=True), LIKELIHOODS)
    assert fit.score(["the", "cat", "the"], groups=[7, 7, 7]) == pytest.approx(LIKELIHOODS[0])


@pytest.mark.parametrize(
    ("net", "table", "message"),
    [
        (TOPICS, -TABLE, "holds -2 in row 0, column 0"),
        (TOPICS, sparse.csr_array(TABLE / 2), "holds 0.5 in row 0, column 2"),
        (TOPICS, TABLE * [1, np.nan, 1, 1], "holds nan"),
        (TOPICS, TABLE * 1e12, "Multinomial"),
        (TOPICS, TABLE[0], r"needs \(N, states\)"),
        (GMM, TABLE, "repeated categorical node"),
    ],
)
def test_bad_tables_of_counts_are_named(net, table, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        net.fit(sl.counts(table))


def test_counts_have_no_order():
    z = sl.chain("z", sl.Categorical([0.5, 0.5]), lambda z: sl.Categorical([0.5, 0.5]), M)
    chain = sl.Network(sl.observed("w", sl.Categorical(sl.param("B", (2, V), "simplex")[z])))
    with pytest.raises(sl.SymlimitsError, match="the order that the chain 'z' needs"):
        chain.fit(sl.counts(TABLE))
    paired = sl.Network(TOPICS.nodes["w"], sl.observed("y", sl.Normal(0, var=1), repeat=M))
    with pytest.raises(sl.SymlimitsError, match="which of 'y'"):
        paired.fit({"w": sl.counts(TABLE), "y": [[0] * 3, [0], [0] * 5]})
