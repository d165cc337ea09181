import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

from symlimits.fit.kernels.state_weights import skipping_pays, weigh


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("spread", [1, 30, 100, 1e4])
@pytest.mark.parametrize("level", [-1e4, -290, 0, 290, 800])
def test_sums_over_states_and_over_points_are_those_of_softmax(skip, spread, level):
    logits = level + spread * np.random.default_rng(0).normal(size=(8, 1500))
    logits[-1] = logits[:-1].max(0) - 100 - np.arange(1500) / 30  # a state that never comes close
    weights = logits.copy()
    shift = weigh(weights, skip)
    shift = 0.0 if shift is None else shift
    assert_allclose(shift + np.log(weights.sum(0)), logsumexp(logits, 0), rtol=1e-14, atol=1e-13)
    assert_allclose((weights / weights.sum(0)).sum(1), softmax(logits, 0).sum(1), rtol=1e-11)


def test_a_nan_stays_in_its_point_and_an_impossible_state_gets_no_weight():
    weights = np.zeros((3, 10_000))
    weights[0, :2] = np.nan, -np.inf
    weigh(weights, skip=False)
    assert np.isnan(weights[:, 0]).all() and np.isfinite(weights[:, 1:]).all()
    assert weights[0, 1] < 1e-100 * weights[1, 1]


def test_skipping_pays_where_states_lie_apart():
    logits = np.random.default_rng(0).normal(size=(8, 500))
    assert not skipping_pays(logits)
    assert skipping_pays(1000 * logits)
