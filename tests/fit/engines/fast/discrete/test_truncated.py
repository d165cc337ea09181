import pickle

import numpy as np
import pytest

import symlimits as sl
from symlimits.fit import setup
from symlimits.fit.kernels.bits.kept_states import Flips, unpacked
from symlimits.fit.problem import Problem
from tests.support import assert_monotone, bars

BSC, MCA, SBN = sl.models.binary_sparse_coding(), sl.models.mca(), sl.models.sigmoid_belief_net()
LAPLACE = sl.models.binary_sparse_coding(noise="laplace")


def on_bars(net, side, noise, count=100):
    params = {"W": bars(side), "lam": 1 / side, "b" if "b" in net.params else "sigma2": noise}
    return params, net.sample(count, params, rng=0)


@pytest.mark.parametrize("net", [BSC, MCA, LAPLACE])
@pytest.mark.parametrize(("side", "noise", "slack"), [(2, 30.0, 0), (4, 1.5, 0), (4, 8.0, 0.3)])
def test_it_is_a_close_lower_bound(net, side, noise, slack):
    params, data = on_bars(net, side, noise)
    exact, ours = (
        net.fit(data, init=params, posterior=posterior, max_iter=0, tol=0)
        for posterior in ("enumeration", "truncated")
    )
    assert -1e-10 < exact.score(data) - ours.score(data) < slack + 1e-6
    assert ours.log_likelihood is None
    if not slack:
        assert pytest.approx(exact.Q, abs=1e-5) == ours.Q
        probs = (fit.posterior(data)["z"].probs for fit in (exact, ours))
        np.testing.assert_allclose(*probs, atol=1e-5)


def test_sums_over_flips_are_those_over_states():
    rng, bits = np.random.default_rng(0), 70
    states = (rng.random((5, 1, 128)) < 0.3) ^ (rng.random((5, 9, 128)) < 0.03)
    states[..., bits:] = False
    kept = np.packbits(states, -1, bitorder="little").view("<u8")
    z, flips = unpacked(kept, bits).astype(float), Flips(kept, bits)
    fields, coupling = rng.standard_normal((5, bits)), np.cov(rng.standard_normal((bits, 9)))
    energies = np.sum(z * (fields[:, None] + z @ coupling / 2), -1)
    np.testing.assert_allclose(flips.gains(fields, coupling), energies - energies[:, :1], 0, 1e-11)
    weights = rng.dirichlet(np.ones(9), 5)
    means, spread = flips.moments(weights)
    np.testing.assert_allclose(means, np.einsum("ns,nsi->ni", weights, z), 0, 1e-12)
    second = np.einsum("ns,nsi,nsj->ij", weights, z, z)
    np.testing.assert_allclose(spread, second - means.T @ means, 0, 1e-12)


def test_it_finds_the_causes_among_many():
    rng = np.random.default_rng(0)
    params = {"W": rng.standard_normal((60, 130)), "lam": 0.02, "sigma2": 0.1}
    data = BSC.sample(60, params, rng=0)
    fit = BSC.fit(data["y"], init=params, max_iter=0, tol=0)
    assert fit.engine == "truncated"
    np.testing.assert_allclose(fit.posterior(data["y"])["z"].probs, data["z"], atol=1e-6)


@pytest.mark.parametrize("net", [BSC, MCA, LAPLACE, sl.models.mca(noise="laplace")])
def test_a_fit_converges_with_no_gap(net):
    params, data = on_bars(net, 9, 1.0, count=120)
    params["W"] = params["W"] + np.random.default_rng(0).normal(0, 2, params["W"].shape)
    fit = net.fit(data["y"], init=params)
    assert_monotone(fit)
    assert fit.engine == "truncated" and fit.converged and abs(fit.Q - fit.Q_bar) < 1e-5
    assert np.abs(fit.params["W"] - bars(9))[bars(9) > 0].max() < 3


def test_f_never_falls_from_a_poor_start_with_missing_entries():
    params, data = on_bars(BSC, 5, 4.0)
    data["y"][::3, ::4] = np.nan
    params["W"] = np.random.default_rng(0).normal(2, 2, params["W"].shape)
    fit = BSC.fit(data["y"], init=params, posterior="truncated", max_iter=8, tol=0)
    assert np.all(np.diff(fit.history["free_energy"]) > 0)


def test_other_latents_are_refused():
    with pytest.raises(sl.SymlimitsError, match="'z' is not binary"):
        sl.models.gmm().fit(np.eye(4), dims={"K": 2}, posterior="truncated")


@pytest.mark.parametrize("posterior", ["binary_quadratic", "truncated", "mean_field"])
def test_engines_contexts_and_states_pickle(posterior):
    net, params = BSC, {"W": bars(3), "lam": 0.3, "sigma2": 1.0}
    if posterior == "mean_field":
        net, params = SBN, {"B": bars(3, 2.0), "a": np.zeros(6), "c": np.zeros(9)}
    data = net.sample(10, params, rng=0)["y"]
    setting, params = setup.at_params(net._graph, data, params, frozenset())
    estimate = Problem(setting, posterior).e_step(params)
    parts = estimate.problem.engine, estimate.context, estimate.states.get(0)
    copies = pickle.loads(pickle.dumps(parts))
    first, second = (e.infer(setting.summary.sample, c, s) for e, c, s in (parts, copies))
    assert first.free_energy == second.free_energy
