"""Rows, sequences and documents that show nothing are data points with likelihood 1."""

import operator

import numpy as np
import pytest
from scipy import sparse

import symlimits as sl
from symlimits.fit.data.reading import read_data
from symlimits.graph.values import Sizes

pytestmark = pytest.mark.filterwarnings("error", "ignore::symlimits.ConvergenceWarning")

M, T = sl.dims("M T")
m, s, v = sl.param("m"), sl.param("s", domain="positive"), sl.param("v", domain="positive")
rng = np.random.default_rng(0)
GROUPS = [rng.normal(size=n) + 3 * (n % 2) for n in (5, 8, 3, 6, 9, 4)]
COUNTS = rng.poisson(np.kron(np.eye(2), np.ones((6, 4))) * 3 + 0.2)
EMPTY = [0, 3, 4, 9]  # in the lists that `with_gaps` gives


def with_gaps(items):
    return [[], *items[:2], [], np.empty(0), *items[2:], []]


def plate(distribution):
    return sl.Network(sl.observed("y", distribution, repeat=M))


def chain(mean):
    z = sl.chain("z", sl.Normal(1, var=2), lambda z: sl.Normal(0.9 * z, var=0.1), T)
    return sl.Network(sl.observed("y", sl.Normal(mean(z), var=s)))


def classes():
    z = sl.latent("z", sl.Categorical([0.25, 0.75]))
    return plate(sl.Normal(sl.param("mu", 2)[z], var=s))


def row_classes():
    z = sl.latent("z", sl.Categorical([0.25, 0.75]), repeat=M)
    return plate(sl.Normal(sl.param("mu", 2)[z], var=s))


CASES = {
    "no latent": (lambda: plate(sl.Normal(m, var=s)), {}),
    "intercepts": (lambda: plate(sl.Normal(sl.latent("z", sl.Normal(m, var=v)), var=s)), {}),
    "quadrature": (lambda: plate(sl.Normal(sl.latent("z", sl.Logistic(m, 1)), var=s)), {}),
    "row quadrature": (
        lambda: plate(sl.Normal(sl.latent("z", sl.Logistic(m, 0.2), repeat=M), var=s)),
        {},
    ),
    "laplace": (lambda: plate(sl.Laplace(1, s)), {}),
    "classes": (classes, {"init": {"mu": [3, 0], "s": 1}}),
    "row classes": (row_classes, {"init": {"mu": [3, 0], "s": 1}}),
    "kalman": (lambda: chain(lambda z: z + m), {}),
    "hmm": (sl.models.hmm, {"init": {"mu": [[3], [0]], "lam": 0.5, "A": 0.5, "sigma2": 1}}),
}


@pytest.mark.parametrize("name", CASES)
def test_empty_sequences_change_no_estimate(name):
    declare, options = CASES[name]
    net, weights = declare(), np.arange(1.0, 11)
    kept = np.delete(weights, EMPTY)
    wanted = net.fit(GROUPS, weights=kept, rng=0, tol=1e-10, **options)
    data = with_gaps(GROUPS)
    fit = net.fit(data, weights=weights, rng=0, tol=1e-10, **options)
    for key, value in wanted.params.items():
        np.testing.assert_allclose(fit.params[key], value, 1e-4, 1e-5)
    scores = fit.score(data, per_point=True)
    np.testing.assert_allclose(scores[EMPTY], 0, atol=1e-6)
    assert np.average(scores, weights=weights) == pytest.approx(fit.log_likelihood)
    assert fit.score([[]]) == pytest.approx(0, abs=1e-6)
    bic = wanted.summary(GROUPS, weights=kept).bic
    assert fit.summary(data, weights=weights).bic == pytest.approx(bic)
    for some in (data, [[], []]):
        assert list(map(len, fit.predict(some)["y"].mean)) == list(map(len, some))
        for z in fit.posterior(some).values():
            if isinstance(z.mean, list):
                assert list(map(len, z.mean)) == list(map(len, some))
            else:
                assert len(z.mean) == len(some) and np.isfinite(z.mean).all()


def test_an_empty_group_has_the_prior():
    fit = classes().fit(with_gaps(GROUPS), rng=0)
    assert fit.dims["M"] == 3.5
    np.testing.assert_allclose(fit.posterior([[], [1.0, 2]])["z"].probs[0], [0.25, 0.75])
    assert fit.most_likely([[]])["z"] == [1]


def test_a_point_without_rows_keeps_its_other_data():
    z = sl.latent("z", sl.Normal(0, var=1))
    rows = sl.observed("y", sl.Normal(z * sl.input("x", repeat=M), var=s))
    net = sl.Network(rows, sl.observed("t", sl.Normal(z + m, var=1)))
    data = {"y": with_gaps(GROUPS), "x": with_gaps(GROUPS), "t": np.arange(10.0)}
    fit = net.fit(data, fixed={"s": 1}, rng=0)
    wanted = (np.array(EMPTY) - fit.params["m"]) / 2
    np.testing.assert_allclose(fit.posterior(data)["z"].mean[EMPTY], wanted)


def test_an_empty_sequence_needs_no_inputs():
    net = chain(lambda z: z + m * sl.log(sl.input("x", per_step=True)))
    x = [np.exp(rng.normal(size=len(y))) for y in GROUPS]
    wanted = net.fit({"y": GROUPS, "x": x}, rng=0)
    fit = net.fit({"y": with_gaps(GROUPS), "x": with_gaps(x)}, rng=0)
    assert fit.params == pytest.approx(wanted.params, 1e-5)
    assert fit.predict({"x": [[]]})["y"].mean[0].shape == (0,)


@pytest.mark.parametrize("held", [np.array, sparse.csr_array])
def test_an_empty_document_has_the_topics_of_the_prior(held):
    table = np.insert(COUNTS, [0, 5, 12], 0, axis=0)
    options = {"fixed": {"alpha": [0.2, 0.6], "eta": 0.1}, "rng": 0, "tol": 1e-10}
    fit, wanted = (sl.models.lda().fit(sl.counts(held(t)), **options) for t in (table, COUNTS))
    assert 15 * fit.free_energy == pytest.approx(12 * wanted.free_energy)
    for documents in (table, table[:1]):
        data = sl.counts(held(documents))
        found = fit.posterior(data)
        np.testing.assert_allclose(found["theta"].mean[0], [0.25, 0.75])
        assert list(map(len, found["z"].probs)) == list(documents.sum(1))
        assert fit.score(data, per_point=True)[0] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("lazy", [False, True])
def test_every_point_is_in_one_chunk_and_every_chunk_has_a_row(lazy):
    held = pytest.importorskip("dask.array").from_array if lazy else np.asarray
    graph, lengths = classes()._graph, [0, 9, 0, 2, 7, 0, 0]
    dataset = read_data(graph, [held(np.ones(n)) for n in lengths], Sizes(graph))
    chunks, _ = dataset.fold(lambda chunk, _: ([list(chunk.lengths)], None), operator.add, 4)
    assert sum(chunks, []) == lengths and len(chunks) > 1 and all(map(any, chunks))


def test_bic_counts_the_rows_that_show_something():
    net, y = sl.Network(sl.observed("y", sl.Normal(m, var=s), shape=2)), rng.normal(size=(20, 2))
    y[0, 0] = np.nan
    bic, gappy = net.fit(y).summary(y).bic, np.vstack([y, np.full((30, 2), np.nan)])
    unbounded = sl.interval(np.nan_to_num(gappy, nan=-np.inf), np.nan_to_num(gappy, nan=np.inf))
    for data in (gappy, unbounded):
        assert net.fit(data).summary(data).bic == pytest.approx(bic)
    net, padded = chain(lambda z: z + m), [np.append(y, [np.nan] * 4) for y in GROUPS]
    assert net.fit(padded).summary(padded).bic == pytest.approx(net.fit(GROUPS).summary(GROUPS).bic)


def test_a_fit_needs_some_row():
    for net, data in [(classes(), [[], []]), (sl.models.lda(), sl.counts(np.zeros((2, 3))))]:
        with pytest.raises(sl.SymlimitsError, match="is empty: no data point has a row"):
            net.fit(data)
