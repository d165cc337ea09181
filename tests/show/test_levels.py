"""The steps of a q across levels name each latent, and an export follows the fit or is refused."""

import numpy as np
import pytest

import symlimits as sl
from tests.fit.declared import M, P, fitted, noisy, positive


def under_a_random_effect(row):
    u = sl.latent("u", sl.Normal(P("m"), var=positive("a")))
    if row == "gaussian":
        return noisy(sl.latent("z", sl.Normal(u, var=1), repeat=M))
    return noisy(u + 3 * sl.latent("z", sl.Bernoulli(0.3), repeat=M))


@pytest.mark.parametrize("row", ["gaussian", "bit"])
def test_the_steps_and_the_export_have_the_q_of_the_fit(row):
    net, params = under_a_random_effect(row), {"m": 0.3, "a": 1.2, "s": 0.6}
    y = np.random.default_rng(0).normal(1, 2, (20, 3))
    step = net.e_step()
    assert all(str(step[name].steps) for name in "uz") and "exact" in str(step)
    assert net.report().to_latex()
    try:
        source = sl.to_source(net.algorithm())
    except sl.SymlimitsError as refusal:
        assert "'u'" in str(refusal)
        return
    exec(source, module := {})
    fit, _ = fitted(net, y, init=params, max_iter=2, tol=0, accelerate=False)
    history = module["fit"]({"y": y}, params, n_iter=2)[1]
    np.testing.assert_allclose(history, fit.history["free_energy"], 1e-6)
