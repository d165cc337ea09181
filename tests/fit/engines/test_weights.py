"""In every engine, weights equal repeated rows, and F splits by data point."""

from dataclasses import replace

import numpy as np
import pytest

import symlimits as sl
from symlimits.fit.engines.base import StepHints
from symlimits.fit.engines.registry import choose
from symlimits.fit.setup import at_params

RNG = np.random.default_rng(0)
CASES = [
    ("enumeration", sl.models.gmm(), False),
    ("linear_gaussian", sl.models.gmm(covariance="full"), True),
    ("linear_gaussian", sl.models.ppca(), False),
    ("binary_quadratic", sl.models.binary_sparse_coding(), False),
    ("truncated", sl.models.binary_sparse_coding(), False),
    ("mean_field", sl.models.sigmoid_belief_net(), False),
    ("gaussian", sl.models.ppca(), False),
    ("gaussian", sl.models.ppca(noise="laplace"), False),
    ("hidden_markov", sl.models.hmm(), False),
    ("hidden_markov", sl.models.hmm(), True),
    ("kalman", sl.models.lds(), False),
    ("kalman", sl.models.lds(), True),
    ("gaussian_markov", sl.models.lds(), False),
    ("gaussian_markov", sl.models.lds(noise="laplace"), False),
]


def some_params(net, bits):
    """Values inside each parameter's domain."""
    sizes, params = {"D": 3, "H": 6 if bits else 2, "K": 2}, {}
    for name, parameter in net._graph.params.items():
        value = RNG.uniform(0.2, 0.6, [sizes[str(size)] for size in parameter.axes])
        if parameter.domain == "spd":
            value = value @ value.mT + np.eye(value.shape[-1])
        params[name] = (
            value / value.sum(-1, keepdims=True) if parameter.domain == "simplex" else value
        )
    return params


def e_step(net, engine, data, params, weights=None, detailed=False):
    setting, params = at_params(net._graph, data, params, frozenset())
    dataset = replace(setting.summary.dataset, weights=weights)
    setting = replace(setting, summary=replace(setting.summary, dataset=dataset))
    engine, values = choose(setting, engine), {**setting.constants, **params}
    dataset = dataset if detailed else engine.condense(dataset)
    context = engine.context(values, StepHints(accuracy=1e-7), detailed)
    context = replace(context, statistics=setting.plan.moments.statistics)  # the deferred ones too
    chunk, state = dataset.sample(), None
    for _ in range(1 if engine.posterior == "exact" else 3):
        q = engine.infer(chunk, context, state).weighted(chunk)
        state = q.state
    statistics = setting.plan.moments.measure(q.q_by_scope, values).values
    figures = np.array([q.free_energy, q.unseen_entropy]) / dataset.total_weight
    return q, {**statistics, "figures": figures}


@pytest.mark.parametrize(("engine", "net", "gaps"), CASES, ids=[case[0] for case in CASES])
def test_weights_equal_repeated_rows_and_each_point_has_its_own_f(engine, net, gaps):
    params, weights = (
        some_params(net, "pi" in net._graph.params and "W" in net._graph.params),
        np.arange(16) % 4,
    )
    if chained := bool(net._graph.lengths):
        points = [RNG.normal(size=(n, 3)) for n in [1, 4, 2, 5] * 4]
    else:
        points = list(RNG.normal(size=(16, 3)))
    if engine == "mean_field":
        points = [1.0 * (point > 0) for point in points]
    for point in points[1::5] * gaps:
        point.flat[1] = np.nan

    def data(rows):
        return [points[n] for n in rows] if chained else np.array(points)[rows]

    _, found = e_step(net, engine, data(range(16)), params, weights.astype(float))
    _, wanted = e_step(net, engine, data(np.repeat(range(16), weights)), params)
    for key, value in wanted.items():
        np.testing.assert_allclose(found[key], value, atol=1e-6, err_msg=key)
    each = e_step(net, engine, data(range(16)), params, detailed=True)[0].per_point
    alone = e_step(net, engine, data([6, 6]), params)[1]["figures"][0]
    assert each[6] == pytest.approx(alone, abs=1e-8)


def test_the_unmixing_of_sparse_sources_heeds_the_weights():
    net, rng = sl.models.sparse_coding(), np.random.default_rng(1)
    y, weights = rng.laplace(size=(30, 2)) @ rng.normal(size=(2, 3)), np.arange(30) % 4
    options = {"dims": {"H": 2}, "posterior": "gaussian", "max_iter": 4, "tol": 0, "rng": 0}
    options["init"] = net.fit(y, **options).params
    weighted, repeated = (
        net.fit(y, weights=weights, **options),
        net.fit(y.repeat(weights, 0), **options),
    )
    assert weighted.history["free_energy"] == pytest.approx(repeated.history["free_energy"], 1e-5)
