"""The package against independent oracles on random networks.

SYMLIMITS_NETWORKS=2000 runs that many, and prints how the verdicts fell (with pytest -s).
"""

import os
import warnings
from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

import symlimits as sl
from symlimits.families.domains import random_point
from tests.support import assert_monotone, standalone, statistics_of
from tests.twins import SIZES, networks, numbers

COUNT, SHARDS = int(os.environ.get("SYMLIMITS_NETWORKS", 16)), 4


def check_verdicts(pair, params, dims, samples, tally):
    for name, verdict in pair.net.check().items():
        tally[f"independent: {verdict.independent}"] += 1
        if verdict.independent:
            derived = sl.to_numpy(verdict.entropy)(**params, **dims)
            np.testing.assert_allclose(pair.entropy(name, params, samples), derived, 1e-8, 1e-8)
        elif verdict.independent is False:
            assert any(confirms(density, verdict.witness) for density in pair.densities[name])


def confirms(density, witness):
    """Whether scipy finds the entropies of the witness, whose sizes may differ from the twin's."""
    sides = [{k: np.asarray(v)[None] for k, v in side.items()} for side in witness.parents]
    with patch.dict(SIZES, witness.dims):
        try:
            found = [density.entropy({**witness.params, **side}).item() for side in sides]
        except KeyError:  # the witness is for the chain's other density
            return False
    return np.allclose(found, witness.entropies) and found[0] != found[1]


def check_limit(pair, params, dims, samples):
    """-Q̄ is the entropy of the joint, and the gap is what Q lacks of it."""
    statistics = statistics_of(pair.net, samples, params, dims)
    log_joint, values = pair.log_joint(params, samples), {**params, **dims, **statistics}
    limit = sl.to_numpy(pair.net.limit(expected=True))(**values)
    entropies = sum(np.mean(pair.entropy(name, params, samples)) for name in pair.densities)
    assert limit == pytest.approx(-entropies, 1e-8, 1e-8)
    assert abs(log_joint.mean() - limit) < 6 * log_joint.std() / np.sqrt(len(log_joint)) + 0.05
    assert sl.to_numpy(pair.net.inner_energy())(**values) == pytest.approx(log_joint.mean(), 1e-8)
    gap = sl.to_numpy(pair.net.gap().total.expr)(**values)
    assert gap == pytest.approx(log_joint.mean() - limit, 1e-7, 1e-7)
    return values


def check_updates(pair, params, samples, values, rng, tally):
    for name, update in pair.net.m_step().items():
        tally[f"closed form: {update.closed_form}"] += 1
        if update.closed_form:
            new = sl.to_numpy(update)(**values)
            direction = random_point(rng, pair.net.params[name].domain, np.shape(new)) - new
            low, top, high = (
                pair.log_joint({**params, name: new + step * direction}, samples).mean()
                for step in (-1e-5, 0, 1e-5)
            )
            if np.isfinite([low, top, high]).all():  # a rare state leaves it on the edge
                assert abs(high - low) <= 0.05 * (2 * top - high - low) + 1e-11, name


def check_backends(net, values, tally):
    backends = ["numpy", "torch", *["jax"] * (tally["networks"] % 10 == 1)]  # JAX compiles slowly
    closed = [update for update in net.m_step().values() if update.closed_form]
    for result in [net.limit(expected=True), *closed[:1]]:
        exact = np.array(sl.to_mpmath(result)(**values), dtype=float)
        for function in standalone(result, backends):
            np.testing.assert_allclose(function(**values), exact, 1e-8, 1e-10)


def check_fit(pair, params, dims, samples, tally):
    data = {name: x[:25] for name, x in samples.items() if name.startswith("y")}
    try:
        with warnings.catch_warnings(action="ignore", category=sl.ConvergenceWarning):
            fit = pair.net.fit(data, dims=dims, max_iter=4, tol=0, rng=0, progress=False)
    except sl.SymlimitsError as error:
        assert "No E-step serves" in str(error) or "data for each step" in str(error)
        tally["engine: none"] += 1
        return
    tally[f"engine: {fit.engine}"] += 1
    assert_monotone(fit)
    assert "Rounding" not in " ".join(fit._notes) or not fit._interior  # F would have fallen
    assert all(np.isfinite(value).all() for value in (fit.Q, fit.Q_bar, *fit.params.values()))


@pytest.mark.timeout(240 + 10 * COUNT)
@pytest.mark.parametrize("shard", range(SHARDS))
def test_random_networks(shard):
    tally = Counter()

    @seed(shard)
    @settings(
        max_examples=COUNT // SHARDS,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(networks())
    def check(pair):
        net, rng = pair.net, np.random.default_rng(shard)
        params = {n: random_point(rng, p.domain, numbers(p.shape)) for n, p in net.params.items()}
        dims = {name: SIZES[name] for name in net.dims}
        samples = net.sample(300, params, dims=dims, rng=rng)
        check_verdicts(pair, params, dims, samples, tally)
        values = check_limit(pair, params, dims, samples)
        check_updates(pair, params, samples, values, rng, tally)
        check_backends(net, values, tally)
        check_fit(pair, params, dims, samples, tally)
        tally["networks"] += 1

    check()
    print(dict(sorted(tally.items())))
    verdicts = sum(count for key, count in tally.items() if key.startswith("independent"))
    assert tally["independent: None"] <= 0.05 * verdicts
