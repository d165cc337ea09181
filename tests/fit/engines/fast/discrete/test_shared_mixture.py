import numpy as np
import pytest

import symlimits as sl
from symlimits.fit.engines.fast.discrete import natural_form
from symlimits.fit.engines.fast.discrete.shared_mixture import SharedMixture
from symlimits.fit.engines.registry import choose
from symlimits.fit.setup import for_fit

pytestmark = pytest.mark.filterwarnings("ignore::symlimits.ConvergenceWarning")

K, D = sl.dims("K D")
Z = sl.latent("z", sl.Categorical(sl.latent("lam", sl.Dirichlet(1), shape=K, shared=True)))
PRIOR = sl.Normal(0, var=sl.param("v", domain="positive"))
MU = sl.latent("mu", PRIOR, shape=(K, D), shared=True)
NET = sl.Network(sl.observed("y", sl.Normal(MU[Z], var=sl.param("s", domain="positive"))))


@pytest.mark.parametrize("expanded", [True, False])
def test_it_follows_the_derived_step(expanded, monkeypatch):
    if not expanded:
        monkeypatch.setattr(natural_form, "_LARGEST_TERM", 0.0)
    rng = np.random.default_rng(0)
    y = rng.normal(size=(60, 2)) + 2 * rng.normal(size=(3, 2))[np.arange(60) % 3]
    y[3, 1] = np.nan
    assert isinstance(choose(for_fit(NET._graph, y, {"K": 3}, {}, {})[0], "auto"), SharedMixture)
    options = {"dims": {"K": 3}, "weights": 1 + np.arange(60) % 2, "max_iter": 3, "tol": 0}
    found, wanted = (NET.fit(y, posterior=p, rng=0, **options) for p in ("auto", "structured"))
    for name in ("free_energy", "Q", "Q_bar"):
        np.testing.assert_allclose(found.history[name], wanted.history[name], atol=1e-9)
    np.testing.assert_allclose(found.shared["mu"].var, wanted.shared["mu"].var)
    np.testing.assert_allclose(found.params["s"], wanted.params["s"])
