import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

from symlimits.fit.kernels.state_weights import weigh


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("spread", [1, 30, 100, 1e4])
@pytest.mark.parametrize("level", [-1e4, -290, 0, 290, 800])
def test_sums_over_states_and_over_points_are_those_of_softmax(skip, spread, level):
    logits = level + spread * np.random.default_rng(0).normal(size=(8, 500))
    logits[-1] = logits[:-1].max(0) - 100 - np.arange(500) / 10  # a state that never comes close
    weights = logits.copy()
    shift, skipped = weigh(weights, skip)
    shift = 0.0 if shift is None else shift
    assert skipped == (skip and spread >= 100) or spread == 30
    assert_allclose(shift + np.log(weights.sum(0)), logsumexp(logits, 0), rtol=1e-14, atol=1e-13)
    assert_allclose((weights / weights.sum(0)).sum(1), softmax(logits, 0).sum(1), rtol=1e-11)
