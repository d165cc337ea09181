"""Coordinates in which a Hessian is the identity, found from its products with directions.

Inputs far from 0 give a Hessian whose small eigenvalues are lost in rounding. Its products with
the doubtful directions are not, since each row of data meets a direction before it is squared.
So the Hessian is measured again along those, as one repeats the Cholesky form of QR.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

_DOUBTFUL = 1e-9  # of the largest eigenvalue: below it, few digits of an eigenvalue are right
_RESOLVED = 1e-15  # the least eigenvalue that one measurement can tell from 0
_NULL = 1e-10  # at the second measurement, which makes it a singular value of 3e-13
_DIED = 1e-18
_REPEATABLE = 0.03


class HessianProducts(Protocol):
    def __call__(self, directions: np.ndarray, jitter: bool = False) -> np.ndarray:
        """The Hessian times each row. `jitter` changes the rounding errors, and nothing else."""


class Whitening(NamedTuple):
    """For a stack of diagonal blocks of the Hessian. Arrays are (blocks, entries, directions)."""

    places: np.ndarray  # (blocks, entries): each entry's coordinate, or -1 if it is held
    size: int  # the number of coordinates, in these blocks or not
    basis: np.ndarray  # a unit of each direction costs half a nat; those without curvature are 0
    null: np.ndarray  # the directions without curvature, of length 1 in `scales`; the rest are 0
    scales: np.ndarray  # (blocks, entries): the root of the Hessian's diagonal
    indefinite: bool  # whether some direction curves upwards

    def gather(self, vector: np.ndarray, held: float = 0.0) -> np.ndarray:
        return np.append(vector, held)[self.places]

    def scatter(self, blocks: np.ndarray) -> np.ndarray:
        """The reverse of `gather`, with 0 outside the blocks. Leading axes stay."""
        vectors = np.zeros((*blocks.shape[:-2], self.size + 1))
        vectors[..., self.places] = blocks
        return vectors[..., :-1]

    def whitened(self, gradient: np.ndarray) -> np.ndarray:
        return (self.gather(gradient)[:, None] @ self.basis)[:, 0]

    def cancellation(self, x: np.ndarray) -> float:
        """How large the terms are that cancel, at x or in a unit step, in whitened units."""
        at_x = np.sum(np.abs(self.gather(x)) * self.scales, 1).max()
        return float(at_x + (self.scales[:, None] @ np.abs(self.basis)).max())


def curvature_in(
    basis: np.ndarray, places: np.ndarray, size: int, times: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """-BᵀHB for each block. The blocks do not meet, so one product serves them all."""
    directions = np.zeros((basis.shape[2], size + 1))
    directions[:, places] = basis.transpose(2, 0, 1)
    products = np.zeros_like(directions)
    products[:, :-1] = times(directions[:, :-1])
    matrix = -basis.mT @ products[:, places].transpose(1, 2, 0)
    if not np.isfinite(matrix).all():
        raise np.linalg.LinAlgError("The Hessian is not finite.")
    return (matrix + matrix.mT) / 2


def whiten(
    places: np.ndarray, size: int, times: HessianProducts, usual: np.ndarray | float = 0.0
) -> Whitening:
    """Negative curvature counts by its size, so that every Newton step leads uphill.

    An entry is flat once its curvature is next to nothing beside the `usual` one, as in a sigmoid
    that has saturated. Its gradient is then rounding error, and a step by it would have no bound.
    """
    identity = np.eye(places.shape[1])
    matrix = curvature_in(identity * (places >= 0)[:, None], places, size, times)
    diagonal = np.abs(matrix.diagonal(0, 1, 2))
    least = _DIED * np.append(np.broadcast_to(usual, size), 0.0)[places]
    live = (diagonal > np.maximum(least, 1e-290))[..., None]
    scales = np.sqrt(diagonal) * live[..., 0]
    inverse = live / np.where(live, scales[..., None], 1)
    values, vectors = np.linalg.eigh(matrix * inverse * inverse.mT + identity * ~live)
    top = np.abs(values).max(1, keepdims=True)
    # Far from a maximum, a flat direction is no reason for a long step.
    upwards = values[:, :1] < -_DOUBTFUL * top
    values = np.abs(values) - upwards * values[:, :1]
    roots = vectors / np.sqrt(np.maximum(values, _RESOLVED * top))[:, None]
    basis, null = inverse * roots, identity * (~live & (places >= 0)[..., None])
    if (doubtful := np.any(values < _DOUBTFUL * top, 1)[:, None, None]).any():
        idle = roots.mT @ (roots * ~live)  # stands in for the curvature of entries without any

        def measure(turn: np.ndarray, jitter: bool) -> np.ndarray:
            found = curvature_in(basis @ turn, places, size, lambda d: times(d, jitter))
            return found + turn.mT @ idle @ turn

        kept, flat = _measured_again(measure, identity)
        flat = basis @ flat * doubtful
        lengths = np.linalg.norm(flat * scales[..., None], axis=1, keepdims=True)
        flat = flat / np.maximum(lengths, 1e-300)
        null, basis = np.concatenate([null, flat], 2), np.where(doubtful, basis @ kept, basis)
        # Steps should not drift along the flat directions.
        shares = np.linalg.pinv(flat * scales[..., None], rtol=1e-6) @ (basis * scales[..., None])
        basis = basis - flat @ shares
    return Whitening(places, size, basis, null, scales, bool(upwards.any()))


def _measured_again(
    measure: Callable[[np.ndarray, bool], np.ndarray], identity: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The directions with curvature, whitened, and those without.

    Curvature that is only rounding error is known by not coming out the same twice.
    """
    values, vectors = np.linalg.eigh(measure(identity, False))
    values = values[:, None]
    curved = np.abs(values) > _NULL
    turn = vectors * curved / np.sqrt(np.maximum(np.abs(values), _NULL))
    errors, mixes = np.linalg.eigh(measure(turn, True) - identity * np.sign(values) * curved)
    noise = np.abs(errors[:, None]) > _REPEATABLE
    return turn @ mixes * ~noise, np.concatenate([vectors * ~curved, turn @ mixes * noise], 2)
