import numpy as np
import pytest

import symlimits as sl
from symlimits.fit.engines import complete_rows

pytestmark = pytest.mark.filterwarnings("ignore::symlimits.ConvergenceWarning")


@pytest.mark.parametrize(
    ("net", "dims", "engine"),
    [
        (sl.models.factor_analysis(), {"H": 2}, "linear_gaussian"),
        (sl.models.gmm(), {"K": 2}, "enumeration"),
        (sl.models.gmm(covariance="full"), {"K": 2}, "enumeration"),
        (sl.models.binary_sparse_coding(), {"H": 2}, "binary_quadratic"),
        (sl.models.lds(), {"H": 2}, "kalman"),
    ],
)
def test_two_parts_give_the_fit_of_one(net, dims, engine, monkeypatch):
    rng, used = np.random.default_rng(0), []
    data = rng.normal(size=(120, 4)) @ rng.normal(size=(4, 4))
    data[[0, 1, 50, 119], [0, 2, 2, 3]] = np.nan
    data = np.split(data, [1, 9, 30, 55, 56, 100]) if "T" in net._graph.dims else data
    options = {"dims": dims, "max_iter": 3, "accelerate": False, "rng": 0}
    wanted = net.fit(data, **options)

    def noted(setting, engine, *others, split=complete_rows.GapSplit):
        used.append(engine.name)
        return split(setting, engine, *others)

    monkeypatch.setattr(complete_rows, "_LEAST_ENTRIES", 1)
    monkeypatch.setattr(complete_rows, "GapSplit", noted)
    found = net.fit(data, **options)
    assert used == [engine]
    for name in ("free_energy", "Q", "Q_bar"):
        np.testing.assert_allclose(found.history[name], wanted.history[name], atol=1e-9)
    for name, value in wanted.params.items():
        np.testing.assert_allclose(found.params[name], value, atol=1e-8)
