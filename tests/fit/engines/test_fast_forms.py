"""Each exact fast form against the general program, on sizes at which it takes its shortcuts."""

import numpy as np
import pytest

import symlimits as sl
from tests.show.e_step.test_against_twins import drawn

pytestmark = pytest.mark.filterwarnings("ignore::symlimits.ConvergenceWarning")


@pytest.mark.parametrize(
    ("engine", "net", "sizes", "count"),
    [
        ("binary_quadratic", sl.models.binary_sparse_coding(), {"D": 16, "H": 8}, 1000),
        ("enumeration", sl.models.gmm(covariance="full"), {"D": 8, "K": 6}, 20_000),
        ("linear_gaussian", sl.models.factor_analysis(), {"D": 30, "H": 5}, 5000),
        ("kalman", sl.models.lds(), {"D": 5, "H": 3, "T": 30}, 100),
        ("hidden_markov", sl.models.hmm(), {"D": 4, "K": 6, "T": 1000}, 5),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_has_the_fit_and_the_posterior_of_the_general_program(engine, net, sizes, count):
    params, dims, samples = drawn(net, sizes, count)
    if engine == "kalman":  # a chain that explodes would leave no digits to compare
        params["A"] = params["A"] / np.linalg.norm(params["A"], 2)
        samples = net.sample(count, params, dims=dims, rng=0)
    y, options = samples["y"], {"init": params, "accelerate": False, "max_iter": 2, "tol": 0}
    fast, general = (net.fit(y, posterior=kind, **options) for kind in ("auto", "elimination"))
    assert (fast.engine, general.engine) == (engine, "elimination")
    for name in ("free_energy", "Q", "Q_bar"):
        np.testing.assert_allclose(fast.history[name], general.history[name], 1e-9)
    for name, value in general.params.items():
        np.testing.assert_allclose(fast.params[name], value, 1e-6, 1e-9)
    found, wanted = (fit.posterior(y)["z"] for fit in (fast, general))
    np.testing.assert_allclose(found.mean, wanted.mean, atol=1e-6)
    np.testing.assert_allclose(found.var, wanted.var, atol=1e-6)
