"""Linear algebra on one small matrix or a stack of them."""

import numpy as np

from ...lowering.contraction import contract

_LARGEST_VECTORISED = 12


def inverse_cholesky(matrices: np.ndarray, strict: bool = True) -> np.ndarray:
    """The lower triangular W with W'W the inverse, from the lower triangles of (..., H, H).

    A matrix that is not positive definite raises LinAlgError. Without `strict` it gets NaN on the
    diagonal of its W, and the others are not harmed.
    """
    # numpy's wrappers cost ten times what these routines do.
    import scipy.linalg.lapack as lapack

    size, failed = matrices.shape[-1], False
    if matrices.ndim == 2 and strict:
        factor, failed = lapack.dpotrf(matrices, lower=1)
        roots = lapack.dtrtri(factor, lower=1)[0]
    elif size <= _LARGEST_VECTORISED and matrices.size >= 4 * size**3:
        roots = _across_the_stack(matrices.reshape(-1, size, size)).reshape(matrices.shape)
        failed = strict and np.isnan(diagonals(roots)).any()
    else:
        roots = np.array(matrices, dtype=float, order="C")
        for upper in roots.reshape(-1, size, size).mT:  # LAPACK sees each transposed, in place
            if lapack.dpotrf(upper, 0, 0, 1)[1] or lapack.dtrtri(upper, 0, 0, 1)[1]:
                upper[...], failed = np.nan, strict
        roots *= np.tri(size)  # several times faster than scipy's own clearing
    if failed:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return roots


@np.errstate(invalid="ignore")
def _across_the_stack(matrices: np.ndarray) -> np.ndarray:
    """Factor and substitute with the stack as the inner axis: a call for each matrix costs more."""
    factor = matrices.transpose(1, 2, 0).astype(float, order="C")
    inverse = np.zeros_like(factor)
    for k in range(len(factor)):
        row, column = factor[k, :k], factor[k:, k]
        column -= np.einsum("ijm,jm->im", factor[k:, :k], row)
        inverse[k, k] = 1 / np.sqrt(np.where(column[0] > 0, column[0], np.nan))
        column *= inverse[k, k]
        inverse[k, :k] = -inverse[k, k] * np.einsum("im,ijm->jm", row, inverse[:k, :k])
    return inverse.transpose(2, 0, 1).copy()


def log_det_of_square(triangular: np.ndarray) -> np.ndarray:
    """log |W'W| for each triangular W."""
    return 2 * np.log(diagonals(triangular)).sum(-1)


def semidefinite_root(matrices: np.ndarray) -> np.ndarray:
    """A square R with RR' the matrix, which may be singular and badly scaled."""
    scale = np.sqrt(np.maximum(diagonals(matrices), 0.0))[..., None]
    divisor = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(np.clip(matrices / divisor / divisor.mT, -1.0, 1.0))
    # Rounding must not give a singular matrix a little weight in its null space.
    values[values < 2 * np.finfo(float).eps * values[..., -1:]] = 0.0
    return scale * vectors * np.sqrt(values)[..., None, :]


def diagonals(matrices: np.ndarray) -> np.ndarray:
    return matrices.diagonal(axis1=-2, axis2=-1)


def transposed(matrices: np.ndarray) -> np.ndarray:
    """A contiguous transpose: stacked products are several times slower on a view."""
    return np.ascontiguousarray(matrices.mT)


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each matrix (..., H, H) times its own vector (..., H)."""
    if matrices.ndim == 2 and vectors.ndim <= 2:
        return (matrices @ vectors.T).T  # one product, whose result has its long axis along memory
    return contract("...ij,...j->...i", matrices, vectors)
