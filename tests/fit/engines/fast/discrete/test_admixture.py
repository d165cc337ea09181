import operator

import numpy as np
import pytest

import symlimits as sl
from symlimits.fit.data.counted import cells_of
from symlimits.fit.engines.fast.discrete.admixture import Admixture, _OnShares
from symlimits.fit.engines.general.engine import GeneralEngine
from symlimits.fit.engines.registry import choose
from symlimits.fit.problem import Problem
from symlimits.fit.setup import for_fit

pytestmark = pytest.mark.filterwarnings("ignore::symlimits.ConvergenceWarning")

NET = sl.models.lda()


def test_it_follows_the_derived_step(monkeypatch):
    monkeypatch.setattr(
        _OnShares, "_from_prior", GeneralEngine._from_prior
    )  # from the same first q
    rng, words = np.random.default_rng(0), 70
    table = sl.counts(
        rng.poisson(rng.gamma(1, 1, (8, 3)) @ rng.gamma(0.5, 0.3, (3, words))) + np.eye(1, words)
    )
    dims, fixed = {"K": 3}, {"eta": 0.3}
    assert isinstance(choose(for_fit(NET._graph, table, dims, {}, fixed)[0], "auto"), Admixture)
    options = {"dims": dims, "fixed": fixed, "weights": 1 + np.arange(8) % 2, "tol": 0, "rng": 0}
    found, wanted = (
        NET.fit(table, posterior=kind, max_iter=2, **options) for kind in ("auto", "structured")
    )
    for name in ("free_energy", "Q", "Q_bar"):
        np.testing.assert_allclose(found.history[name], wanted.history[name], atol=1e-8)
    np.testing.assert_allclose(found.shared["topics"].mean, wanted.shared["topics"].mean)
    np.testing.assert_allclose(found.params["alpha"], wanted.params["alpha"])

    q = found.posterior(sl.counts(np.eye(1, words) + 2 * np.eye(1, words, 5)))
    concentration = found.params["alpha"] + np.reshape(q["z"].probs, (3, 3)).sum(0)
    np.testing.assert_allclose(q["theta"].mean[0], concentration / concentration.sum(), atol=1e-4)


def test_an_iteration_sees_cells_and_no_rows():
    table = 1000 * np.random.default_rng(0).poisson(0.3, (6, 70))
    setting = for_fit(NET._graph, sl.counts(table), {"K": 3}, {}, {})[0]
    problem, (words,) = Problem(setting, "auto"), NET._graph.observed

    def sizes(chunk, state):
        return [(len(chunk.values[words.key]), cells_of(chunk, words).table.toarray())], None

    ((rows, cells),), _ = problem.dataset.fold(sizes, operator.add, problem.engine.chunk_size)
    assert rows == 0 and np.array_equal(cells, table)


def test_many_words_are_counted_in_each_pass_with_the_same_result(monkeypatch):
    documents = np.random.default_rng(0).integers(70, size=(12, 30))
    options = {"dims": {"K": 3, "V": 70}, "tol": 0, "max_iter": 3, "rng": 0}
    kept = NET.fit(documents, **options)
    monkeypatch.setattr("symlimits.fit.engines.fast.discrete.admixture._MOST_COUNTED", 100)
    monkeypatch.setattr("symlimits.fit.data.counted.CountedDataset.of", None)
    assert NET.fit(documents, **options).free_energy == pytest.approx(kept.free_energy, rel=1e-10)


def test_the_starts_race_on_the_fast_form(monkeypatch):
    monkeypatch.setattr("symlimits.fit.loop.restarts._RACED_ROWS", 1000)
    monkeypatch.setattr(Admixture, "_by_row", None)
    engines, e_step = set(), Problem.e_step

    def noted(problem, *arguments):
        engines.add((type(problem.engine), problem.dataset.lengths.sum() < 12_000))
        return e_step(problem, *arguments)

    monkeypatch.setattr(Problem, "e_step", noted)
    words = np.random.default_rng(0).integers(8, size=(300, 40))
    NET.fit(words, dims={"K": 2, "V": 8}, fixed={"alpha": 1, "eta": 1}, max_iter=1, rng=0)
    assert engines == {(Admixture, True), (Admixture, False)}
