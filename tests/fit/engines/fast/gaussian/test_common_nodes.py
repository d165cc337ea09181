import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import symlimits as sl
from symlimits.fit.engines.fast.gaussian.common_nodes import CommonNodes
from symlimits.fit.problem import Problem
from symlimits.fit.setup import at_params

D = sl.dims("D")
Z = sl.latent("z", sl.Normal(sl.param("m"), var=4))
NET = sl.Network(sl.observed("y", sl.Poisson(sl.exp(sl.param("a", D) + sl.param("b", D) * Z))))


@pytest.mark.parametrize(
    ("level", "outlier", "fast"), [(0, 0, True), (0, 900, True), (9, 0, False)]
)
def test_it_gives_the_integrals_of_a_fine_grid(level, outlier, fast):
    """An outlier is not in the sample that the nodes are chosen on. Large counts need too many."""
    params = {"m": 1.0, "a": level + np.array([0.0, 0.3, -0.5]), "b": np.array([0.2, 0.3, -0.1])}
    y = NET.sample(300 if fast else 20, params, rng=0)["y"].astype(float)
    y[1, :2] += outlier
    y[4, 1] = np.nan
    setting, values = at_params(NET._graph, y, params, frozenset())
    estimate = Problem(setting, "auto").e_step(values)
    assert isinstance(estimate.problem.engine, CommonNodes)
    assert (not estimate.states) == fast

    z, step = np.linspace(-15, 30, 1500 if fast else 9000, retstep=True)
    terms = stats.poisson.logpmf(y[:, None], np.exp(params["a"] + params["b"] * z[:, None]))
    joint = np.nansum(terms, 2) + stats.norm.logpdf(z, 1, 2)
    evidence = logsumexp(joint, 1, keepdims=True)
    assert estimate.evidence == pytest.approx(evidence.mean() + np.log(step), abs=1e-8)
    energy = np.sum(np.exp(joint - evidence) * joint, 1).mean()
    assert estimate.figures["Q"] == pytest.approx(energy, abs=1e-6)


def test_a_weighted_fit_is_that_of_the_derived_quadrature():
    rng, z = np.random.default_rng(0), sl.latent("z", sl.Normal(0, var=1))
    net = sl.Network(sl.observed("y", sl.Bernoulli(logits=sl.param("a", D) + sl.param("b", D) * z)))
    y = rng.random((100, 5)) < expit(1.5 * rng.standard_normal((100, 1)))
    fit = net.fit(y, weights=(weights := 1 + np.arange(100) % 3), rng=0)
    audit = net.audit(np.repeat(y, weights, 0), fit.params, posterior="quadrature")
    assert fit.converged and fit.engine == "quadrature"
    assert fit.log_likelihood == pytest.approx(audit.log_likelihood, abs=1e-9)
    assert fit.score(y, per_point=True) @ weights / 199 == pytest.approx(audit.log_likelihood)
