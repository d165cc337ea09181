"""Inverses of a stack of matrices, some of which may not be positive definite."""

import numpy as np

_LARGEST_VECTORISED = 12


@np.errstate(invalid="ignore", divide="ignore")
def invert_each(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each inverse and its log-determinant, which is NaN unless it is positive definite."""
    few = len(matrices) < 2 * matrices.shape[-1]
    small = matrices.shape[-1] <= _LARGEST_VECTORISED and not few
    roots = _across_the_stack(matrices) if small else _one_by_one(matrices)
    log_dets = 2 * np.log(roots.diagonal(axis1=1, axis2=2)).sum(1)
    return roots @ roots.mT, log_dets


def _one_by_one(matrices: np.ndarray) -> np.ndarray:
    """The upper triangular R with RR' the inverse. LAPACK sees each transposed, and in place."""
    from scipy.linalg.lapack import dpotrf, dtrtri

    roots = np.array(matrices, order="C")
    for root in roots.mT:
        if dpotrf(root, 1, 0, 1)[1] or dtrtri(root, 1, 0, 1)[1]:
            root[...] = np.nan
    roots *= np.tri(roots.shape[-1]).T.copy()  # several times faster than scipy's own clearing
    return roots


def _across_the_stack(matrices: np.ndarray) -> np.ndarray:
    """The same, by Gram-Schmidt in the matrix's inner product, with the stack innermost."""
    stack = np.ascontiguousarray(matrices.transpose(1, 2, 0))
    roots = np.zeros_like(stack)
    for k in range(len(stack)):
        known = roots[:k, :k]
        overlaps = np.einsum("ijn,in->jn", known, stack[k, :k])
        roots[k, k] = 1 / np.sqrt(stack[k, k] - np.einsum("jn,jn->n", overlaps, overlaps))
        roots[:k, k] = -roots[k, k] * np.einsum("ijn,jn->in", known, overlaps)
    return np.ascontiguousarray(roots.transpose(2, 0, 1))
