"""Strings and categorical types as the states of a node."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import symlimits as sl

pytestmark = pytest.mark.filterwarnings("error", "ignore::symlimits.ConvergenceWarning")

K = sl.dims("K")
DIE = sl.Network(sl.observed("y", sl.Categorical(sl.param("p", K, "simplex"))))
WORDS = ["red", "blue", "red", None, "green", "red", "blue"]
SHARES = {"blue": 2 / 6, "green": 1 / 6, "red": 3 / 6}
ORDER = ["red", "green", "blue"]
ARROW = pa.DictionaryArray.from_arrays(pa.array([0, 2, 0, None, 1, 0, 2], pa.uint8()), ORDER)


@pytest.mark.parametrize(
    ("data", "labels"),
    [
        (WORDS, sorted(ORDER)),
        ([word or np.nan for word in WORDS], sorted(ORDER)),
        (np.ma.masked_equal(np.array(WORDS, str), "None"), sorted(ORDER)),
        (pd.Series(WORDS, dtype="string"), sorted(ORDER)),
        (pd.DataFrame({"y": WORDS, "other": 1}), sorted(ORDER)),
        (pl.Series(WORDS), sorted(ORDER)),
        (pl.Series(WORDS, dtype=pl.Categorical), sorted(ORDER)),
        (pl.Series(WORDS, dtype=pl.Enum(ORDER)), ORDER),
        (pd.Categorical(WORDS, ORDER), ORDER),
        (pd.DataFrame({"colour": pd.Categorical(WORDS, ORDER)}), ORDER),
        (pd.CategoricalIndex(WORDS, ORDER, ordered=True), ORDER),
        (pa.array(WORDS), sorted(ORDER)),
        (ARROW, ORDER),
        (pd.Series(ARROW, dtype=pd.ArrowDtype(ARROW.type)), ORDER),
        (pa.array(WORDS).dictionary_encode("encode"), ["red", "blue", "green"]),
        (
            pa.chunked_array([pa.array(w).dictionary_encode() for w in (WORDS[:4], WORDS[4:])]),
            ["red", "blue", "green"],
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_states_are_the_categories_or_the_sorted_labels(data, labels):
    fit = DIE.fit(data)
    assert fit.labels == {"y": labels} and fit.dims == {"K": 3}
    np.testing.assert_allclose(fit.params["p"], [SHARES[label] for label in labels])


def test_later_data_is_matched_by_label(tmp_path):
    DIE.fit(WORDS).save(tmp_path / "fit")
    fit = sl.load(tmp_path / "fit")
    for later in (["red"], pd.Categorical(["red"], ["red", "pink"]), [2]):
        assert fit.score(later) == pytest.approx(np.log(0.5))
    with pytest.raises(
        sl.SymlimitsError, match="'y' holds the label 'pink', which the fit has not"
    ):
        fit.score(["red", "pink"])


def test_categories_that_are_numbers_are_labels_too():
    fit = DIE.fit(pd.Categorical([2, 1, 1, 1]))
    assert fit.labels == {"y": [1, 2]}
    assert fit.score([1]) == fit.score(np.array([1.0])) == pytest.approx(np.log(0.75))
    with pytest.raises(sl.SymlimitsError, match="label 0"):
        fit.score([0])


def test_bins_with_a_missing_value_are_their_own_categories(tmp_path):
    ages = pd.cut(pd.Series([5, 30, np.nan, 40, 50]), [0, 18, 65, 99])
    DIE.fit(ages).save(tmp_path / "fit")
    fit = sl.load(tmp_path / "fit")
    assert fit.labels == {"y": ["(0, 18]", "(18, 65]", "(65, 99]"]}
    np.testing.assert_allclose(fit.params["p"], [1 / 4, 3 / 4, 0], atol=1e-9)
    for later in (ages[1:3], pd.cut([20, np.nan], [18, 65]), [pd.Interval(18, 65), None]):
        assert fit.score(later, per_point=True) == pytest.approx([np.log(3 / 4), 0])


def test_a_categorical_of_numbers_keeps_its_gaps_wherever_it_is_read():
    net = sl.Network(sl.observed("y", sl.Normal(sl.param("m"), var=1)))
    column = pa.array([1, None, 2, 9, None]).dictionary_encode()
    for data in (column, pa.chunked_array([column]), column.to_pandas(), pa.array([3, None, 5])):
        assert net.fit(data).params["m"] == pytest.approx(4)
        with pytest.raises(sl.SymlimitsError, match="weights holds nan at position 1"):
            net.fit(np.ones(len(data)), weights=data)
        with pytest.raises(sl.SymlimitsError, match="groups has no label for row 1"):
            sl.models.hmm().fit(np.ones(len(data)), groups=data)


@pytest.mark.parametrize("held", [list, pd.Series, pd.MultiIndex.from_tuples, pd.Categorical])
def test_tuples_are_labels(held, tmp_path):
    pairs = [(1, "b"), (np.int64(1), "b"), (0, "a"), (1, "a")]
    DIE.fit(held(pairs)).save(tmp_path / "fit")
    fit = sl.load(tmp_path / "fit")
    assert fit.labels == {"y": ["(0, 'a')", "(1, 'a')", "(1, 'b')"]}
    assert fit.score([(1, "b"), None], per_point=True) == pytest.approx([np.log(0.5), 0])
    shares = pd.Series([0.1, 0.2, 0.7], pd.MultiIndex.from_tuples(pairs[1:]))
    assert list(DIE.fit(held(pairs), fixed={"p": shares}).params["p"]) == pytest.approx(
        [0.2, 0.7, 0.1]
    )
    net = sl.Network(
        sl.observed("y", sl.Normal(sl.param("a", K)[sl.input("g", categories=K)], var=1e-20))
    )
    assert net.sample(4, {"a": [1, 2, 3]}, inputs={"g": held(pairs)})["y"] == pytest.approx(
        [3, 3, 1, 2]
    )
    plate = sl.Network(sl.observed("y", sl.Normal(sl.param("m"), var=1), repeat=sl.dims("M")))
    found = plate.fit([1.0, 3, 2, 2], groups=held(pairs), weights=shares)
    assert found.dims["M"] == pytest.approx(1.1)


@pytest.mark.parametrize("texts", [["1", "2", "3"], ["01", "02", "03"], ["1.0", "2.0", "x"]])
def test_later_ints_that_spell_a_label_are_refused(texts):
    fit = DIE.fit([*texts, texts[0]])
    for later in ([1], np.array([0.0, 2.0]), pd.Series([2, None], dtype="Int64")):
        with pytest.raises(sl.SymlimitsError, match="could mean the label '0?[12]"):
            fit.score(later)
    with pytest.raises(sl.SymlimitsError, match=f"If it means '{texts[0]}'"):
        fit.score(pd.Categorical([1]))
    assert fit.score([0]) == pytest.approx(np.log(0.5))


def test_ints_beside_labels_of_the_same_axis_must_not_spell_them():
    p = sl.param("p", K, "simplex")
    net = sl.Network(sl.observed("u", sl.Categorical(p)), sl.observed("v", sl.Categorical(p)))
    for labels in (["1", "2"], pd.Categorical([1, 2])):
        with pytest.raises(sl.SymlimitsError, match="'v' holds the number 1, which could mean"):
            net.fit({"u": labels, "v": [1, 1]})
    assert net.fit({"u": pd.Categorical([0, 1]), "v": [1, 1]}).params["p"][1] == pytest.approx(0.75)


def test_a_plain_table_of_counts_goes_by_column_whatever_the_labels_spell():
    net = sl.Network(
        sl.observed("y", sl.Categorical(sl.param("p", K, "simplex")), repeat=sl.dims("M"))
    )
    fit = net.fit(sl.counts(pd.DataFrame({"1": [3], "2": [1]})))
    assert fit.score(sl.counts([[0, 1]])) == pytest.approx(np.log(0.25))


def test_a_fit_to_states_takes_no_strings():
    fit = DIE.fit([0, 1, 1, 1], dims={"K": 2})
    assert fit.labels == {}
    assert fit.score(pd.Categorical([1])) == pytest.approx(np.log(0.75))
    with pytest.raises(sl.SymlimitsError, match="the fit had only the numbers"):
        fit.score(["no", "yes"])


def test_a_parameter_is_matched_to_the_labels():
    p = pd.Series(WORDS).value_counts(normalize=True)
    assert list(p.index) != sorted(ORDER)
    np.testing.assert_allclose(DIE.fit(WORDS, fixed={"p": p}).params["p"], list(SHARES.values()))


def test_nodes_that_index_one_axis_share_their_labels():
    p = sl.param("p", K, "simplex")
    net = sl.Network(sl.observed("u", sl.Categorical(p)), sl.observed("v", sl.Categorical(p)))
    fit = net.fit({"u": ["a", "b"], "v": ["b", "c"]})
    assert fit.labels == {"u": ["a", "b", "c"], "v": ["a", "b", "c"]}
    np.testing.assert_allclose(fit.params["p"], [0.25, 0.5, 0.25])


def test_sequences_of_labels():
    A = sl.param("A", (2, K), "simplex")
    z = sl.chain(
        "z", sl.Categorical([0.5, 0.5]), lambda z: sl.Categorical([0.5, 0.5]), sl.dims("T")
    )
    net = sl.Network(sl.observed("y", sl.Categorical(A[z])))
    params = {"A": [[0.9, 0.1], [0.5, 0.5]]}
    for words, points in [(["on", "off", "on"], 1), ([["on"], pd.Series(["off", "on"])], 2)]:
        total = points * net.audit(words, params).log_likelihood
        assert total == pytest.approx(np.log(0.3 * 0.7 * 0.3))


@pytest.mark.parametrize(
    ("data", "dims", "message"),
    [
        (["a", 1], {}, "mixes labels, such as 'a'"),
        (["a", "b"], {"K": 3}, "2 labels .'a', 'b'., but there are 3 states"),
        ([["a"], ["b", "c"]], {}, "no array of labels"),
    ],
)
def test_bad_labels_are_named(data, dims, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        DIE.fit(data, dims=dims)


def test_labels_that_differ_in_spaces_alone_are_pointed_out():
    with pytest.warns(UserWarning, match="'no ' and 'no'"):
        assert DIE.fit(["no", "no ", "yes"]).dims == {"K": 3}
    with pytest.warns(UserWarning, match="one Unicode form"):
        assert DIE.fit(["caf\u00e9", "cafe\u0301"]).dims == {"K": 2}


def test_inputs_take_labels():
    home, away = (sl.input(name, categories=K) for name in ("home", "away"))
    skill = sl.param("skill", K)
    net = sl.Network(sl.observed("y", sl.Normal(skill[home] - skill[away] / 2, var=1e-20)))
    games = {"home": ["b", "c", "c"], "away": ["a", "a", "b"]}
    y = net.sample(3, {"skill": pd.Series({"c": 8, "a": 2, "b": 4})}, inputs=games)["y"]
    np.testing.assert_allclose(y, [3, 7, 6])
    fit = net.fit({**games, "y": y})
    assert fit.labels == {"home": ["a", "b", "c"], "away": ["a", "b", "c"]}
    np.testing.assert_allclose(fit.params["skill"], [2, 4, 8])
    for bad, message in [(["a", None, "b"], "cannot be missing"), ([0, 1, 3], "3 categories")]:
        with pytest.raises(sl.SymlimitsError, match=message):
            fit.score({**games, "away": bad, "y": y})


def test_the_columns_of_an_array_of_nodes_share_their_labels():
    net = sl.Network(sl.observed("y", sl.Categorical(sl.param("p", (2, K), "simplex"))))
    frame = pd.DataFrame({"q1": ["no", "yes", "yes", "yes"], "q2": ["maybe", "no", None, "no"]})
    fit = net.fit(frame)
    np.testing.assert_allclose(fit.params["p"], [[0, 1 / 4, 3 / 4], [1 / 3, 2 / 3, 0]], atol=1e-9)
    assert fit.score(frame[["q2", "q1"]]) == pytest.approx(fit.log_likelihood)
    with pytest.raises(sl.SymlimitsError, match="mixes labels"):
        net.fit(frame.assign(q2=1))
