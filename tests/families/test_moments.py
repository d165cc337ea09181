"""The numeric mean and variance of a user's family."""

import pickle

import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symlimits as sl
from symlimits.lowering import evaluate

a, b = sl.param("a"), sl.param("b", domain="positive")
VALUES = {"a": np.array([[-3.0], [1e6]]), "b": np.array([0.5, 2.5, 7.0])}


def moments(family, *arguments):
    facts = (pickle.loads(pickle.dumps(fact)) for fact in (family.mean, family.variance))
    return [evaluate(fact(*arguments), VALUES) for fact in facts]


def test_location_and_scale():
    gumbel = sl.family(
        "Minimum",
        lambda x, loc, scale: (x - loc) / scale - sp.exp((x - loc) / scale) - sp.log(scale),
        domains={"scale": "positive"},
    )
    mean, variance = moments(gumbel, a, b)
    np.testing.assert_allclose(mean, stats.gumbel_l.mean(*VALUES.values()), rtol=1e-10)
    np.testing.assert_allclose(variance, stats.gumbel_l.var(0, VALUES["b"]), rtol=1e-10)


def test_a_moment_that_diverges_is_no_number():
    pareto = sl.family(
        "Pareto", lambda x, k: sp.log(k) - (k + 1) * sp.log(x), (1, sp.oo), {"k": "positive"}
    )
    mean, variance = moments(pareto, b)
    assert mean == pytest.approx([np.nan, *stats.pareto.mean([2.5, 7])], nan_ok=True)
    assert variance == pytest.approx([np.nan, *stats.pareto.var([2.5, 7])], nan_ok=True)


def test_counts():
    planck = sl.family(
        "Planck", lambda x, r: sp.log(1 - sp.exp(-r)) - r * x, "count", {"r": "positive"}
    )
    np.testing.assert_allclose(moments(planck, b), stats.planck.stats(VALUES["b"]), rtol=1e-9)
