"""A q across levels: its steps name each latent, and its export has the fit's F or is refused."""

import numpy as np
import pytest

import symlimits as sl
from tests import declarations as own
from tests.fit.declared import fitted


@pytest.mark.parametrize("declare", own.ACROSS_LEVELS)
def test_the_steps_and_the_export_have_the_q_of_the_fit(declare):
    params, dims, samples = own.drawn(net := declare(), 6)
    data, sizes = own.data_of(net, samples), dims | {"N": 6}
    step = net.e_step(dims=sizes)
    assert all(str(step[name].steps) for name in step)
    exec(sl.to_source(net.algorithm(dims=sizes)), module := {})
    options = {"dims": dims, "init": params, "max_iter": 2, "tol": 0, "accelerate": False}
    if "q is the exact" in str(step):
        history = module["fit"](data, params, n_iter=2, dims=dims)[1]
        wanted = fitted(net, data, **options)[0].history["free_energy"]
        np.testing.assert_allclose(history, wanted, 1e-6)
    else:
        found = module["free_energy"](data, params, module["e_step"](data, params, n_sweeps=20))
        assert found == pytest.approx(net.fit(data, dims=dims, fixed=params).free_energy, abs=1e-5)


def test_a_chain_that_moves_with_a_gaussian_node_is_refused_by_name():
    x = sl.chain("x", sl.Normal(0, var=1), lambda x: sl.Normal(x / 2, var=1), own.T)
    net = own.observing(sl.Normal(x + own.effect(), var=1))
    assert "q is the exact posterior" in str(net.e_step()) and net.report().to_latex()
    with pytest.raises(sl.SymlimitsError, match="'x'.*structured"):
        sl.to_source(net.algorithm())
    assert sl.to_source(net.algorithm(posterior="structured"))
