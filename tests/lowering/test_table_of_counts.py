import numpy as np
import pytest
from scipy.special import gammaln

from symlimits.lowering.runtime.for_fit import loggamma


@pytest.mark.parametrize("odd_one", [3.0, 2.5, 0.0, 5000.0, np.nan])
def test_a_table_gives_the_log_gamma_of_counts_and_of_nothing_else(odd_one):
    x = 1.0 + np.random.default_rng(0).poisson(20, (100, 50))
    x[-1, -1] = odd_one
    np.testing.assert_array_equal(loggamma(x), gammaln(x))
