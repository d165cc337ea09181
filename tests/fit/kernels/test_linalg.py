import numpy as np
import pytest

from symlimits.fit.kernels.linalg import inverse_cholesky, log_det_of_square


@pytest.mark.parametrize("size", [1, 5, 20])
def test_inverses_mark_an_indefinite_matrix_and_no_other(size):
    roots = np.random.default_rng(0).standard_normal((2, 15, size, size))
    matrices = roots @ roots.mT + np.eye(size)
    matrices[1, 7, -1, -1] = -1
    good = matrices[..., -1, -1] > 0
    found = inverse_cholesky(np.tril(matrices), strict=False)
    log_dets, wanted = log_det_of_square(found), np.linalg.inv(np.linalg.cholesky(matrices[good]))
    assert np.isnan(log_dets[1, 7])
    np.testing.assert_allclose(found[good], wanted, atol=1e-12)
    np.testing.assert_allclose(inverse_cholesky(matrices[0, 0]), wanted[0], atol=1e-12)
    np.testing.assert_allclose(log_dets[good], -np.linalg.slogdet(matrices[good])[1])
    for indefinite in (matrices, matrices[1, 7]):
        with pytest.raises(np.linalg.LinAlgError):
            inverse_cholesky(indefinite)
