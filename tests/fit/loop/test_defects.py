"""A spoilt step must not go unseen, with any engine."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import symlimits as sl
from symlimits.derive.posterior.kinds import KINDS
from symlimits.fit.diagnostics import Kind
from symlimits.fit.engines.registry import ENGINES, choose
from symlimits.fit.m_step.maximiser import Maximiser
from symlimits.fit.problem import Problem
from symlimits.fit.setup import for_fit
from tests.support import assert_monotone

RNG = np.random.default_rng(0)
REAL = RNG.integers(2, size=(40, 2)) @ RNG.normal(size=(2, 4)) + RNG.normal(size=(40, 4)) / 2
BITS, SEQUENCES = 1.0 * (REAL.mean(0) < REAL), REAL.reshape(8, 5, 4)
GMM, PPCA, BSC = sl.models.gmm(), sl.models.ppca(), sl.models.binary_sparse_coding()
LDS, SBN = sl.models.lds(), sl.models.sigmoid_belief_net()
TRAIT = sl.latent("z", sl.Normal(0, var=1))
ITEMS = sl.Network(
    sl.observed("y", sl.Bernoulli(logits=sl.param("a", 4) + sl.param("b", 4) * TRAIT))
)

# For each engine: a network that it serves, and data. Every dim but D and T is 2.
CASES = {
    "binary_quadratic": (BSC, REAL),
    "enumeration": (GMM, REAL),
    "linear_gaussian": (PPCA, REAL),
    "kalman": (LDS, SEQUENCES),
    "hidden_markov": (sl.models.hmm(), SEQUENCES),
    "gaussian": (PPCA, REAL),
    "gaussian_markov": (LDS, SEQUENCES),
    "mean_field": (SBN, BITS),
    "mean_field_xi0": (SBN, BITS),
    "truncated": (BSC, REAL),
    "elimination": (PPCA, REAL),
    "quadrature": (ITEMS, BITS),
    "structured": (BSC, REAL),
}


def run(engine, **options):
    net, data = CASES[engine]
    dims = {name: 2 for name in net.dims if name not in ("D", "T")}
    posterior = "mean_field" if engine == "structured" else engine
    return net.fit(
        data, dims=dims, posterior=posterior, rng=0, **{"max_iter": 6, "tol": 0, **options}
    )


@cache
def healthy(engine):
    fit = run(engine)
    assert fit.engine == engine
    assert_monotone(fit)
    return fit


def spoil_m_step(monkeypatch, factor=0.5):
    """The real parameters come out too small."""
    right = Maximiser.__call__

    def wrong(self, *arguments, **options):
        step = right(self, *arguments, **options)
        real = {
            p.name: factor * step.params[p.name] for p in self.plan.learned if p.domain == "real"
        }
        return step._replace(params={**step.params, **real})

    monkeypatch.setattr(Maximiser, "__call__", wrong)


def spoil_e_step(monkeypatch):
    """F is right, but the M-step gets the q of other parameters."""
    right = Problem.e_step

    def wrong(self, params, *arguments):
        real = {
            n: -0.3 * params[n] for n, p in self.plan.graph.params.items() if p.domain == "real"
        }
        shared = arguments[2] if arguments[2:] else None
        true, other = (
            right(self, params, *arguments),
            right(self, {**params, **real}, None, None, shared),
        )
        total = other.total._replace(free_energy=true.total.free_energy)
        return replace(other, params=true.params, values={**other.values, **params}, total=total)

    monkeypatch.setattr(Problem, "e_step", wrong)


def test_every_engine_has_a_case():
    assert ENGINES.keys() == KINDS.keys() <= CASES.keys()


@pytest.mark.parametrize("spoil", [spoil_m_step, spoil_e_step])
@pytest.mark.parametrize("engine", CASES)
def test_a_spoilt_step_is_reported_as_a_defect(engine, spoil, monkeypatch):
    start = healthy(engine).params
    spoil(monkeypatch)
    with pytest.warns(sl.ConvergenceWarning, match=f"lowered F.*defect.*{engine} engine"):
        fit = run(engine, init=start)
    assert not fit.converged and Kind.NOT_CONVERGED not in [d.kind for d in fit._diagnostics]
    with pytest.raises(AssertionError, match="defect"):
        assert_monotone(fit)


def shared_mixture():
    mu = sl.latent("mu", sl.Normal(sl.param("m", 4), var=1), shape=(2, 4), shared=True)
    z = sl.latent("z", sl.Categorical([0.5, 0.5]))
    return sl.Normal(mu[z] + sl.param("c"), var=1), REAL + 3


def admixture():
    topics = sl.latent("topics", sl.Dirichlet(sl.exp(sl.param("e", 2))), shape=(2, 2), shared=True)
    theta = sl.latent("theta", sl.Dirichlet(sl.exp(sl.param("a", 2))))
    z = sl.latent("z", sl.Categorical(theta), repeat=sl.dims("M"))
    return sl.Categorical(topics[z]), (REAL.reshape(8, 20) > -0.5).astype(int)


def shared_weights():
    w = sl.latent("w", sl.Normal(0, var=1), shape=4, shared=True)
    return sl.Normal(w * TRAIT + sl.param("m", 4), var=1), REAL + 3


def random_slopes():
    b, x = sl.latent("b", sl.Normal(sl.param("m"), var=1)), sl.input("x", repeat=sl.dims("M"))
    data = {"x": REAL[:, 0].reshape(8, 5), "y": 3 * REAL[:, :2].sum(1).reshape(8, 5) + 2}
    return sl.Normal(b * x + sl.param("c"), var=1), data


@pytest.mark.filterwarnings("ignore:State . of node")
@pytest.mark.parametrize("spoil", [spoil_m_step, spoil_e_step])
@pytest.mark.parametrize(
    ("declare", "kind"),
    [
        (shared_mixture, "SharedMixture"),
        (admixture, "Admixture"),
        (shared_weights, "WithShared"),
        (random_slopes, "RowMoments"),
    ],
)
def test_so_it_is_with_plates_and_shared_latents(declare, kind, spoil, monkeypatch):
    distribution, data = declare()
    net = sl.Network(sl.observed("y", distribution))
    assert type(choose(for_fit(net._graph, data, {}, {}, {})[0], "auto")).__name__ == kind
    assert_monotone(start := net.fit(data, max_iter=10, tol=0, rng=0))
    spoil(monkeypatch)
    with pytest.warns(sl.ConvergenceWarning, match="lowered F.*defect"):
        net.fit(data, init=start.params, max_iter=30, tol=0, rng=0)


@pytest.mark.parametrize("stated", [0, 1e-4])
def test_a_slight_fall_is_a_defect_unless_integration_explains_it(stated, monkeypatch, recwarn):
    best = run("enumeration", max_iter=500, tol=None).params
    spoil_m_step(monkeypatch, 1 - 1e-4)
    monkeypatch.setattr("symlimits.fit.engines.base.Engine.integration_error", stated)
    fit = run("enumeration", init=best)
    assert [d.kind for d in fit._diagnostics] == [Kind.DEFECT] * (not stated)
    assert fit.n_iter == (6 if stated else 0)


def test_a_defect_in_a_restart_that_loses_is_still_reported(monkeypatch):
    spoil_m_step(monkeypatch)
    with pytest.warns(sl.ConvergenceWarning, match="defect") as caught:
        assert "defect" in str(run("enumeration", n_init=3))
    assert len(caught) == 1


def test_a_fall_within_the_noise_of_f_is_rounding(monkeypatch):
    best, right, rng = (
        run("enumeration", max_iter=500, tol=None).params,
        Problem.e_step,
        np.random.default_rng(0),
    )

    def noisy(*arguments):
        estimate = right(*arguments)
        blurred = estimate.total.free_energy + 1e-3 * rng.normal()
        return replace(estimate, total=estimate.total._replace(free_energy=blurred))

    monkeypatch.setattr(Problem, "e_step", noisy)
    with pytest.warns(sl.ConvergenceWarning, match="Rounding errors"):
        fit = run("enumeration", init=best)
    assert_monotone(fit)
    assert fit.n_iter == 6
