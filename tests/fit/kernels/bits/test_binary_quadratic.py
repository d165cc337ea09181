import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp

from symlimits.fit.kernels.bits.binary_quadratic import binary_quadratic

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def enumerate_states(fields, coupling):
    states = np.array(list(itertools.product([0.0, 1.0], repeat=len(coupling))))
    logits = fields @ states.T + 0.5 * (states @ coupling * states).sum(axis=1)
    log_normaliser = logsumexp(logits, axis=1)
    probs = np.exp(logits - log_normaliser[:, None])
    return log_normaliser, probs @ states, (states.T * probs.sum(axis=0)) @ states


def sparse_coding(n_points, n_latents, noise, n_observed=25):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(n_observed, n_latents))
    data = (rng.random((n_points, n_latents)) < 0.3) @ weights.T
    data += noise * rng.normal(size=data.shape)
    return data @ weights / noise**2 - 1, -weights.T @ weights / noise**2


def assert_matches_enumeration(fields, coupling):
    fields.flags.writeable = coupling.flags.writeable = False
    actual = binary_quadratic(fields, coupling)
    for ours, expected in zip(actual, enumerate_states(fields, coupling), strict=True):
        assert_allclose(ours, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("n_latents", [1, 2, 3, 7, 10])
@pytest.mark.parametrize("noise", [5.0, 1.0, 0.2, 0.02])
@pytest.mark.parametrize("n_observed", [3, 25])
def test_matches_enumeration_at_any_noise(n_latents, noise, n_observed):
    assert_matches_enumeration(*sparse_coding(100, n_latents, noise, n_observed))


def test_ten_thousand_points_of_which_some_underflow():
    assert_matches_enumeration(*sparse_coding(10_000, 6, 0.15))


def test_indefinite_coupling():
    rng = np.random.default_rng(1)
    coupling = 300 * rng.normal(size=(9, 9))
    assert_matches_enumeration(500 * rng.normal(size=(700, 9)), coupling + coupling.T)


def test_many_tied_states_at_low_noise():
    counts = np.random.default_rng(2).integers(0, 11, size=(600, 1))
    assert_matches_enumeration(1e3 * counts * np.ones(10), np.full((10, 10), -1e3))


@pytest.mark.parametrize("noise", [3.0, 0.05])
def test_twenty_latents_in_two_independent_groups(noise):
    fields, coupling = sparse_coding(5, 20, noise)
    coupling[::2, 1::2] = coupling[1::2, ::2] = 0
    actual = binary_quadratic(fields, coupling)
    even, odd = (enumerate_states(fields[:, i::2], coupling[i::2, i::2]) for i in (0, 1))
    assert_allclose(actual[0], even[0] + odd[0], rtol=1e-12)
    assert_allclose(actual[1][:, 1::2], odd[1], atol=1e-9)
    assert_allclose(actual[2][::2, 1::2], even[1].T @ odd[1], atol=1e-9)


def test_an_impossible_latent_stays_off():
    actual = binary_quadratic(np.array([[-np.inf, 0.5, -1e200]]), np.zeros((3, 3)))
    assert_allclose(actual[1], [[0, expit(0.5), 0]], atol=1e-15)
    assert_allclose(actual[0], np.logaddexp(0, 0.5))


def test_nan_fields_spoil_only_their_own_point():
    fields, coupling = sparse_coding(20, 6, 0.02)
    fields[3, 0] = np.nan
    log_normaliser = binary_quadratic(fields, coupling)[0]
    assert np.flatnonzero(np.isnan(log_normaliser)).tolist() == [3]


@pytest.mark.parametrize("noise", [1.0, 0.02])
def test_weights_equal_repeated_points(noise):
    fields, coupling = sparse_coding(100, 7, noise)
    weights = np.arange(100) % 4
    wanted = enumerate_states(np.repeat(fields, weights, axis=0), coupling)[2]
    assert_allclose(binary_quadratic(fields, coupling, weights)[2], wanted, atol=1e-9)
