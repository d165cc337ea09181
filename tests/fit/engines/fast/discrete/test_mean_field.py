import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import entr, expit, logsumexp

import symlimits as sl
from symlimits.derive.explicit import bounds
from symlimits.expressions import Expect
from symlimits.fit.kernels.bits import mean_field as kernel
from symlimits.fit.kernels.bits.logistic_means import logistic_means
from symlimits.fit.m_step.objective import objective
from symlimits.fit.problem import Problem
from symlimits.fit.setup import for_fit
from tests.sigmoid_nets import deep, entrywise, example, plain, states, switched, tied
from tests.support import assert_monotone

NETS = [plain, tied, deep, entrywise, switched]


def at(net, data, params, posterior="mean_field"):
    return net.fit(data, init=params, posterior=posterior, max_iter=0, tol=0)


def probabilities(phi):
    z = states(phi.shape[1])
    return np.prod(z * phi + (1 - z) * (1 - phi), -1)


@pytest.mark.parametrize("make", NETS)
@pytest.mark.parametrize("scale", [1.0, 60.0])
def test_the_bounds_enclose_the_likelihood(make, scale):
    net, params, data, joint = example(make, scale)
    exact, found = logsumexp(joint(params, data), 0).mean(), at(net, data, params).bounds(data)
    assert found.lower <= exact + 1e-12
    assert found.upper is None if make is deep else exact <= found.upper + 1e-12
    assert scale > 1 or found.lower > exact - 0.3


def test_they_are_tight_without_weights():
    net, params, data, joint = example(plain)
    params["B"] *= 0
    data["y"][::3, 1] = np.nan
    found = net.audit(data, params, fixed=list(params)).bounds(data)
    exact = logsumexp(joint(params, data), 0).mean()
    assert [found.lower, found.upper] == pytest.approx([exact, exact], abs=1e-10)


def test_no_optimiser_finds_better_bounds():
    net, params, data, _ = example(plain, 1.0, count=3)
    lower, upper = sl.to_numpy(net.bounds().lower), sl.to_numpy(net.bounds().upper)

    def best(y):
        def loss(x):
            return -lower(**params, y=y, phi_z=expit(x[:3]), xi_y=expit(x[3:]))

        least = minimize(lambda x: upper(**params, y=y, epsilon_y=expit(x)), np.zeros(5))
        return -minimize(loss, np.zeros(8)).fun, least.fun

    found = at(net, data, params).bounds(data)
    assert [found.lower, found.upper] == pytest.approx(
        np.mean([*map(best, data["y"])], 0), abs=1e-6
    )
    assert at(net, data, params, "mean_field_xi0").bounds(data).lower < found.lower - 0.01


@pytest.mark.parametrize("make", NETS)
def test_q_is_the_true_mean_of_the_log_joint(make):
    net, params, data, joint = example(make)
    audit = net.audit(data, params, fixed=list(params), posterior="mean_field")
    marginals = at(net, data, params).posterior(data)
    phi = np.hstack([marginals[name].probs.reshape(40, -1) for name in sorted(marginals)])
    expected = np.sum(probabilities(phi) * joint(params, data), 0).mean()
    assert pytest.approx(expected, abs=1e-4) == audit.Q
    assert audit.free_energy < audit.Q + np.sum(entr(phi) + entr(1 - phi), 1).mean() + 1e-12
    assert audit.log_likelihood is None


@pytest.mark.parametrize(("own_offsets", "varying"), [(1, 1), (4, 1), (1, 4), (4, 4)])
@pytest.mark.parametrize("scale", [0.0, 0.1, 1.0, 10.0, 30.0, 300.0])
def test_logistic_means_by_the_characteristic_function(own_offsets, varying, scale, monkeypatch):
    monkeypatch.setattr("symlimits.fit.kernels.bits.logistic_means._BLOCK_ENTRIES", 50)
    rng = np.random.default_rng(0)
    offsets, slopes = rng.normal(0, scale, (own_offsets, 3)), rng.normal(0, scale, (9, varying, 3))
    phi = rng.beta(0.2, 0.2, (4, 9))
    phi[0], phi[1] = slopes[:, 0, 0] > 0, slopes[:, 0, 0] < 0  # a logit at each end of its range
    logits = offsets + np.einsum("sj,jnu->snu", states(9)[:, 0], slopes)
    logits = np.broadcast_to(logits, (512, 4, 3))
    terms = np.stack([np.logaddexp(0, logits), expit(logits), logits * expit(logits)])
    expected = np.einsum("sn,ksnu->knu", probabilities(phi), terms)
    np.testing.assert_allclose(logistic_means(offsets, slopes, phi), expected, 1e-12, 1e-9)


@pytest.mark.parametrize("make", NETS)
def test_the_bound_never_falls(make):
    net, params, data, _ = example(make, count=80)
    if make is plain:
        data["y"][::4, 0] = np.nan
    fit = net.fit(data, init=params, posterior="mean_field", max_iter=6, tol=0)
    assert np.all(np.diff(fit.history["free_energy"]) > 0)


def test_the_gap_does_not_vanish():
    gap = plain()[0].gap(posterior="mean_field")
    assert gap.total.vanishes is False and gap["z"].vanishes is True


def test_it_beats_independent_pixels_on_held_out_digits():
    digits = 1.0 * (pytest.importorskip("sklearn.datasets").load_digits().data > 7)
    train, test = digits[::6], digits[1::12]
    on = (train.sum(0) + 1) / (len(train) + 2)
    fit = plain()[0].fit(train, dims={"H": 6}, posterior="mean_field", max_iter=5, tol=0, rng=0)
    assert_monotone(fit)
    assert fit.score(test) > np.mean(test @ np.log(on) + (1 - test) @ np.log(1 - on)) + 2


def test_auto_takes_it_for_many_bits():
    net, _, data, _ = example(plain)
    fit = net.fit(data["y"], dims={"H": 30}, max_iter=1, tol=0, rng=0)
    assert fit.engine == "mean_field" and fit.free_energy < fit.bounds(data["y"]).upper


@pytest.mark.parametrize("make", [plain, entrywise, deep])
@pytest.mark.parametrize("scale", [1.0, 1000.0])
def test_the_tangent_has_the_value_and_the_gradients_of_the_derived_bound(make, scale):
    net, params, data, _ = example(make)
    data["y"][::4, 0] = np.nan
    setting = for_fit(net._graph, data, {}, params, {})[0]
    graph, learned = setting.graph, tuple(setting.plan.learned)
    estimate = Problem(setting, "mean_field").e_step(params)
    derived = Expect(bounds.energy_bound(graph.factors, None))
    elsewhere = {name: scale * value - 0.1 for name, value in params.items()}
    (value, gradients), (wanted, slopes) = (
        objective(graph, learned, bound)({**estimate.values, **elsewhere}, estimate)
        for bound in (estimate.surrogate(graph.factors), derived)
    )
    assert estimate.surrogate(graph.factors) != derived
    assert value == pytest.approx(wanted, 1e-11)
    for name, slope in slopes.items():
        np.testing.assert_allclose(gradients[name], slope, atol=1e-9)


@pytest.mark.parametrize("varying", [1, 30])
@pytest.mark.parametrize("scale", [0.1, 5.0, 35.0, 500.0])
@pytest.mark.parametrize("offset", [1.0, 900.0])
def test_a_sweep_gives_the_bound_at_the_q_that_it_found(varying, scale, offset):
    rng = np.random.default_rng(0)
    offsets, slopes = rng.normal(0, offset, (30, 4)), rng.normal(0, scale, (5, varying, 4))
    seen, y = 1.0 * (rng.random((2, 30, 4)) < [[[0.8]], [[0.5]]])
    units, fields = (
        kernel.Units(offsets.T, slopes.mT, seen.T, y.T, np.full(4, -1)),
        rng.normal(size=(5, 30)),
    )
    logits = offsets + np.einsum("sj,jnu->snu", states(5)[:, 0], slopes)
    with np.errstate(all="ignore"):
        phi, xi, found = kernel.sweep(units, fields, rng.beta(0.2, 0.2, (5, 30)), y.T / 2, True)
        z, phi, xi = states(5), phi.T, xi.T
        log_q = np.log(z * phi + (1 - z) * (1 - phi)).sum(-1)[..., None]
    softplus = logsumexp(log_q - xi * logits + np.logaddexp(0, logits), 0)
    terms = (y - xi) * np.sum(np.exp(log_q) * logits, 0) - softplus
    np.testing.assert_allclose(found, np.sum(seen * terms, 1), rtol=1e-12, atol=1e-10)
