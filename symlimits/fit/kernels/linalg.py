"""Linear algebra on one small matrix or a stack of them."""

import numpy as np


def inverse_cholesky(matrices: np.ndarray) -> np.ndarray:
    """The lower triangular W with W'W the inverse; LinAlgError unless positive definite."""
    if matrices.ndim == 2:
        # numpy's wrappers cost ten times what these routines do.
        import scipy.linalg.lapack as lapack

        factor, failed = lapack.dpotrf(matrices, lower=1)
        if failed:
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        return lapack.dtrtri(factor, lower=1)[0]
    # numpy has no stacked triangular solver, so substitute with the stack as the inner axis.
    factor = np.linalg.cholesky(matrices).transpose(1, 2, 0).copy()
    inverse = np.zeros_like(factor)
    for row in range(len(factor)):
        inverse[row, row] = 1 / factor[row, row]
        known = np.einsum("km,kjm->jm", factor[row, :row], inverse[:row, :row])
        inverse[row, :row] = -known * inverse[row, row]
    return inverse.transpose(2, 0, 1).copy()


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


def log_diagonal_sum(triangular: np.ndarray) -> float:
    return float(np.log(np.abs(diagonals(triangular))).sum())


def transposed(matrices: np.ndarray) -> np.ndarray:
    """A contiguous transpose: stacked products are several times slower on a view."""
    return np.ascontiguousarray(matrices.mT)


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each matrix (M, H, H) times its own vector (M, H)."""
    return np.einsum("mij,mj->mi", matrices, vectors)
