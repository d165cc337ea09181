"""The package against independent oracles on random networks.

SYMLIMITS_NETWORKS=2000 runs that many, and prints how the verdicts fell (with pytest -s).
"""

import math
import os
import warnings
from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
from scipy import special

import symlimits as sl
from symlimits.families.domains import random_point
from symlimits.fit.diagnostics import Kind
from tests.support import assert_monotone, standalone, statistics_of
from tests.twins import SIZES, network, numbers

COUNT, SHARDS = int(os.environ.get("SYMLIMITS_NETWORKS", 16)), 4
POINTS = 300
# By shard, how often the first 16 networks have their likelihood and a stationary limit checked.
CHECKED = [(3, 2), (0, 0), (2, 1), (2, 0)]
CLOSED_FORMS = [
    "enumeration",
    "binary_quadratic",
    "linear_gaussian",
    "hidden_markov",
    "kalman",
    "elimination",
]


def check_verdicts(pair, params, dims, samples, tally):
    for name, verdict in pair.net.check().items():
        tally[f"independent: {verdict.independent}"] += 1
        if verdict.independent:
            derived = sl.to_numpy(verdict.entropy)(**params, **dims)
            np.testing.assert_allclose(pair.entropy(name, params, samples), derived, 1e-8, 1e-8)
        elif verdict.independent is False:
            assert any(confirms(pair, own, verdict.witness) for own in pair.densities[name])


def confirms(pair, density, witness):
    """Whether scipy finds the entropies of the witness, whose sizes may differ from the twin's."""
    sides = [{k: np.asarray(v)[None] for k, v in side.items()} for side in witness.parents]
    with patch.dict(SIZES, witness.dims):
        # It leaves out what cancels in the entropy, such as a shift of all logits.
        rest = {name: np.ones(numbers(p.shape)) for name, p in pair.net.params.items()}
        rest |= {name: np.ones((1, *numbers(n.shape))) for name, n in pair.net.nodes.items()}
        try:
            found = [density.entropy({**rest, **witness.params, **side}).item() for side in sides]
        except KeyError:  # the witness is for the chain's other density
            return False
    return np.allclose(found, witness.entropies) and found[0] != found[1]


def check_limit(pair, params, dims, samples):
    """-Q̄ is the entropy of the joint, and the gap is what Q lacks of it."""
    statistics = statistics_of(pair.net, samples, params, dims)
    log_joint, values = pair.log_joint(params, samples), {**params, **dims, **statistics}
    limit = sl.to_numpy(pair.net.limit(expected=True))(**values)
    entropies = sum(np.mean(pair.entropy(name, params, samples)) for name in pair.net.nodes)
    assert limit == pytest.approx(-entropies, 1e-8, 1e-8)
    assert abs(log_joint.mean() - limit) < 6 * log_joint.std() / np.sqrt(len(log_joint)) + 0.05
    rounding = 1e-14 * max(np.abs(x).max() for x in samples.values())  # as in y log y - log y!
    energy = sl.to_numpy(pair.net.inner_energy())(**values)
    assert energy == pytest.approx(log_joint.mean(), 1e-8, rounding)
    gap = sl.to_numpy(pair.net.gap().total.expr)(**values)
    assert gap == pytest.approx(log_joint.mean() - limit, 1e-7, 1e-7 + rounding)
    return values


def check_updates(pair, params, samples, values, rng, tally):
    for name, update in pair.net.m_step().items():
        tally[f"closed form: {update.closed_form}"] += 1
        if update.closed_form:
            new = sl.to_numpy(update)(**values)
            direction = random_point(rng, pair.net.params[name].domain, np.shape(new)) - new
            low, top, high = (
                pair.objective({**params, name: new + step * direction}, samples)
                for step in (-1e-5, 0, 1e-5)
            )
            if np.isfinite([top, high]).all():
                assert top >= high - 1e-11, name
            if np.isfinite([low, top, high]).all() and np.all(new) and np.all(new != 1):  # no edge
                assert abs(high - low) <= 0.05 * (2 * top - high - low) + 1e-11, name


def check_backends(net, values, tally):
    backends = ["numpy", "torch", *["jax"] * (tally["networks"] % 10 == 1)]  # JAX compiles slowly
    closed = [update for update in net.m_step().values() if update.closed_form]
    for result in [net.limit(expected=True), *closed[:1]]:
        exact = np.array(sl.to_mpmath(result)(**values), dtype=float)
        for function in standalone(result, backends):
            np.testing.assert_allclose(function(**values), exact, 1e-8, 1e-10)


def data_in(samples, count):
    return {name: x[:count] for name, x in samples.items() if name.startswith("y")}


def fitted(net, data, **options):
    with warnings.catch_warnings(action="ignore", category=sl.ConvergenceWarning):
        return net.fit(data, tol=0, rng=0, progress=False, **options)


def check_fit(pair, dims, samples, tally):
    try:
        fit = fitted(pair.net, data_in(samples, 25), dims=dims, max_iter=4)
    except sl.SymlimitsError as error:
        assert "No E-step serves" in str(error) or "so many layers" in str(error), error
        tally["engine: none"] += 1
        return None
    tally[f"engine: {fit.engine}"] += 1
    assert_monotone(fit)
    assert fit.history["free_energy"][-1] > fit.history["free_energy"][0] - 1e-9
    stalled = [d.message for d in fit._diagnostics if d.kind is Kind.NOT_CONVERGED]
    assert not stalled or not fit._interior, stalled
    assert all(np.isfinite(value).all() for value in (fit.Q, fit.Q_bar, *fit.params.values()))
    return fit


def check_likelihood(pair, params, dims, samples, tally):
    """Of the first point, against the twin on a grid, or else on draws from the prior."""
    data = data_in(samples, 1)
    found = fitted(pair.net, data, dims=dims, init=params, max_iter=0).log_likelihood
    if found is None:
        return
    names, (latents, log_widths) = None, grid_over(pair.net)
    if latents is None:
        names, draws = list(data), 20_000
        latents, log_widths = (
            pair.net.sample(draws, params, dims=dims, rng=1),
            np.full(draws, -np.log(draws)),
        )
    repeated = {name: np.repeat(x, len(log_widths), 0) for name, x in data.items()}
    with np.errstate(all="ignore"):
        logs = pair.log_joint(params, {**latents, **repeated}, names) + log_widths
    logs = np.where(np.isfinite(logs), logs, -np.inf)
    effective = 1 / np.sum(special.softmax(logs) ** 2)
    if names is None or effective > 200:
        allowed = 5 / np.sqrt(effective) if names else 1e-4 if log_widths.any() else 1e-9
        assert found == pytest.approx(special.logsumexp(logs), abs=allowed)
        tally[f"likelihood by {'draws' if names else 'a grid'}"] += 1


def line_over(domain, count=12_001):
    """A latent number's values, and the log widths of their cells."""
    t, step = np.linspace(-6, 6, count, retstep=True)
    x, log_width = np.sinh(t), np.log(step * np.cosh(t))
    lines = {
        "real": (x, log_width),
        "positive": (np.exp(x), log_width + x),
        "unit": (special.expit(x), log_width + special.log_expit(x) + special.log_expit(-x)),
        "count": (np.arange(400), np.zeros(400)),
    }
    return lines.get(domain, (np.arange(2), np.zeros(2)))


def grid_over(net):
    """The latents' values and the log widths of their cells, if at most one is continuous."""
    shapes = {
        name: (SIZES["T"],) * node.per_step + numbers(node.shape)
        for name, node in net.nodes.items()
        if not node.observed
    }
    entries = [
        line_over(net.nodes[name].domain)
        for name, shape in shapes.items()
        for _ in np.ndindex(shape)
    ]
    if math.prod(len(values) for values, _ in entries) > 100_000:
        return None, None
    at = np.indices([len(values) for values, _ in entries]).reshape(len(entries), -1)
    columns = (values[own] for (values, _), own in zip(entries, at, strict=True))
    latents = {
        name: np.stack([next(columns) for _ in np.ndindex(shape)], 1).reshape(-1, *shape)
        for name, shape in shapes.items()
    }
    return latents, sum(widths[own] for (_, widths), own in zip(entries, at, strict=True))


def drawn(seed, build=network):
    """A network with its twin, parameters, sizes and samples."""
    pair, rng = build(seed), np.random.default_rng(seed)
    params = {n: random_point(rng, p.domain, numbers(p.shape)) for n, p in pair.net.params.items()}
    dims = {name: SIZES[name] for name in pair.net.dims if name in SIZES}
    return pair, params, dims, pair.net.sample(POINTS, params, dims=dims, rng=rng)


def check_derivations(pair, params, dims, samples, tally):
    dims = {**dims, "N": POINTS}
    check_verdicts(pair, params, dims, samples, tally)
    values = check_limit(pair, params, dims, samples)
    check_updates(pair, params, samples, values, np.random.default_rng(0), tally)
    return values


def check_inference(pair, params, dims, samples, tally):
    fit = check_fit(pair, dims, samples, tally)
    if fit is not None and fit.log_likelihood is not None and not pair.net._graph.shared:
        check_likelihood(pair, params, dims, samples, tally)
    return fit and fit.engine


# A softmax that ignores its parent (65, 215, 538), a block that nothing informs (263), a Gaussian
# that nothing informs (435), a saturated sigmoid (464), a chain of logistic bits (568).
@pytest.mark.parametrize("seed", [65, 215, 263, 435, 464, 538, 568])
def test_networks_of_rare_kinds(seed):
    tally = Counter()
    check_inference(*drawn(seed), tally)
    assert not tally["engine: none"]


def default_fit(seed, from_truth=False):
    pair, truth, dims, samples = drawn(seed)
    data, init = data_in(samples, 150), truth if from_truth else None
    with warnings.catch_warnings(action="ignore", category=sl.ConvergenceWarning):
        return pair.net.fit(data, dims=dims, init=init, rng=0, progress=False), data, truth


@pytest.mark.parametrize("seed", [12, 38])
def test_a_student_t_that_nears_a_gaussian_does_not_lift_f_above_the_likelihood(seed):
    """No data depends on its chain, so the likelihood is that of the other nodes."""
    fit = default_fit(seed, from_truth=True)[0]
    assert fit.free_energy == pytest.approx({12: -3.565, 38: -2.91}[seed], abs=0.01)


def test_a_fit_does_not_go_on_to_fit_its_fixed_draws():
    """On many more draws, its estimates must be about as good as the true values."""
    fit, data, truth = default_fit(42)
    with patch("symlimits.fit.engines.general.engine._LEAST_DRAWS", 512):
        ours, true = (
            fitted(fit.network, data, dims=fit.dims, fixed=params, max_iter=6).free_energy
            for params in (fit.params, truth)
        )
    assert ours > true - 0.05


@pytest.mark.parametrize(("seed", "loss"), [(122, 3), (128, 2.2), (135, 4)])
def test_the_first_q_does_not_stay_far_from_the_posterior(seed, loss):
    """At the true parameters, F lies near the mean log density of the data given the latents."""
    pair, truth, dims, samples = drawn(seed)
    fit = fitted(pair.net, data_in(samples, 25), dims=dims, init=truth, max_iter=0)
    first = {n: x if pair.net.nodes[n].shared else x[:25] for n, x in samples.items()}
    given_latents = pair.log_joint(truth, first, list(data_in(samples, 25))).mean()
    assert fit.free_energy > given_latents - loss


def test_a_fit_gives_up_a_ridge_on_which_its_grids_grow_ever_finer():
    fit = default_fit(25)[0]
    assert fit.n_iter < 100 and fit.log_likelihood == pytest.approx(-2.43928, abs=2e-4)


def check_stationary_limit(pair, params, dims, samples, tally):
    """On data from two sets of parameters, which no one set explains."""
    net, rng = pair.net, np.random.default_rng(1)
    other = {n: random_point(rng, p.domain, numbers(p.shape)) for n, p in net.params.items()}
    more = net.sample(POINTS // 3, other, dims=dims, rng=rng)
    data = {name: np.concatenate([x, more[name]]) for name, x in data_in(samples, POINTS).items()}
    with warnings.catch_warnings(action="ignore", category=sl.ConvergenceWarning):
        fit = net.fit(data, dims=dims, init=params, max_iter=100, progress=False)
    if fit.Q_stationary is not None and fit.converged and fit._interior:
        assert fit.Q_stationary == pytest.approx(fit.Q, abs=1e-5)
        whole = net.free_energy_limit(posterior="exact", stationary=True)
        found = sl.to_numpy(whole)(**fit.params, **fit.dims, **fit.statistics)
        assert found == pytest.approx(fit.free_energy, abs=1e-5)
        tally["stationary limit reached"] += 1
        apart = abs(fit.history["Q_stationary"][0] - fit.history["Q"][0]) > 1e-4
        tally["stationary limit missed at the start"] += apart


def check_algorithm(pair, params, dims, samples, tally):
    """With the parameters held that have no closed form."""
    net, data = pair.net, data_in(samples, 100)
    held = {name: params[name] for name, own in net.m_step().items() if not own.closed_form}
    if net._graph.lengths and not any(node.per_step for node in net._graph.observed):
        return  # no data shows how long the chain is
    exec(sl.to_source(net.algorithm(fixed=list(held), dims=dims)), module := {})
    fit = fitted(net, data, dims=dims, init=params, fixed=held, accelerate=False, max_iter=2)
    history = module["fit"](data, params, n_iter=2, dims=dims)[1]
    np.testing.assert_allclose(history, fit.history["free_energy"], 1e-8)
    tally["algorithm followed"] += 1


@pytest.mark.timeout(240 + 10 * COUNT)
@pytest.mark.parametrize("shard", range(SHARDS))
def test_random_networks(shard):
    tally = Counter()
    for seed in range(shard, COUNT, SHARDS):
        print(f"seed {seed}")
        pair, *rest = drawn(seed)
        check_backends(pair.net, check_derivations(pair, *rest, tally), tally)
        if check_inference(pair, *rest, tally) in CLOSED_FORMS:
            check_stationary_limit(pair, *rest, tally)
            check_algorithm(pair, *rest, tally)
        tally["networks"] += 1
    print(dict(sorted(tally.items())))
    verdicts = sum(count for key, count in tally.items() if key.startswith("independent"))
    assert tally["independent: None"] <= 0.05 * verdicts
    assert tally["engine: none"] <= 0.02 * tally["networks"]
    assert tally["likelihood by draws"] + tally["likelihood by a grid"] >= CHECKED[shard][0]
    assert tally["stationary limit reached"] >= CHECKED[shard][1]
