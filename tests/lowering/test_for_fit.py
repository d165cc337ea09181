"""The helpers that a fit has in the place of those of an exported function."""

import mpmath as mp
import numpy as np

from symlimits.lowering.runtime import for_fit


def test_the_gamma_functions_of_many_entries_keep_their_digits():
    some = np.r_[np.geomspace(1e-90, 1e24, 41), np.linspace(0.05, 30, 60), 1.4616321449683623]
    with mp.workdps(130):
        plain = np.array([float(mp.digamma(x)) for x in some])
        tail = np.array([float(mp.digamma(x) - mp.log(x)) for x in some])
        less_stirling = np.array(
            [float(mp.loggamma(x) - (x - 0.5) * mp.log(x) + x) for x in map(mp.mpf, some)]
        )
    many = np.tile(some, (50, 1))
    assert for_fit._are_many_and_positive(many)
    found = for_fit.loggamma_tail(many)[-1] + np.log(2 * np.pi) / 2
    np.testing.assert_allclose(found, less_stirling, 1e-14, 2e-13)
    np.testing.assert_allclose(for_fit.polygamma(0, many)[-1], plain, 2e-15, 1e-15)
    np.testing.assert_allclose(for_fit.digamma_tail(many)[-1], tail, 2e-14)
