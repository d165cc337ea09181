import numpy as np
import pytest

import symlimits as sl
from symlimits.fit.engines.discrete.admixture import Admixture
from symlimits.fit.engines.registry import choose
from symlimits.fit.setup import for_fit

pytestmark = pytest.mark.filterwarnings("ignore::symlimits.ConvergenceWarning")

NET = sl.models.lda()


@pytest.mark.parametrize("words", [9, 70])  # as one-hot rows, and as indices
def test_it_follows_the_derived_step(words):
    rng = np.random.default_rng(0)
    table = sl.counts(
        rng.poisson(rng.gamma(1, 1, (12, 3)) @ rng.gamma(0.5, 1, (3, words))) + np.eye(1, words)
    )
    dims, fixed = {"K": 3}, {"eta": 0.3}
    assert isinstance(choose(for_fit(NET._graph, table, dims, {}, fixed)[0], "auto"), Admixture)
    options = {"dims": dims, "fixed": fixed, "weights": 1 + np.arange(12) % 2, "tol": 0, "rng": 0}
    found, wanted = (
        NET.fit(table, posterior=kind, max_iter=2, **options) for kind in ("auto", "structured")
    )
    for name in ("free_energy", "Q", "Q_bar"):
        np.testing.assert_allclose(found.history[name], wanted.history[name], atol=1e-8)
    np.testing.assert_allclose(found.shared["topics"].mean, wanted.shared["topics"].mean)
    np.testing.assert_allclose(found.params["alpha"], wanted.params["alpha"])
