"""Unconstrained coordinates for parameters, and distances in their natural units."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ...expressions import Param
from ...lowering import Values

Numbers = np.ndarray | float
_SMALLEST = 1e-300


class Bijector:
    """A real parameter is its own coordinate. `held` is NaN where an entry is free."""

    logarithmic: np.ndarray | bool = False  # which coordinates are logarithms, or logits

    def __init__(self, held: np.ndarray) -> None:
        self.held, self.free = held, np.isnan(held)
        self.moving = self.free

    def encode(self, value: np.ndarray) -> np.ndarray:
        return value

    def decode(self, x: np.ndarray) -> np.ndarray:
        return x

    def pull_back(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return gradient

    def push_forward(self, value: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The value's change along each direction of the coordinates. They lie on a first axis."""
        return self.pull_back(value, directions)

    def hessian_term(self, value: np.ndarray, gradient: np.ndarray, along: np.ndarray) -> Numbers:
        """The change of `pull_back` along some directions, with the gradient held."""
        return 0.0

    def scale(self, value: np.ndarray, curvature: Numbers) -> Numbers:
        """The distance that one unit of each coordinate stands for."""
        return np.sqrt(np.where(curvature > 0, curvature, 1.0))

    def distance(self, old: np.ndarray, new: np.ndarray, curvature: Numbers) -> np.ndarray:
        beyond_rounding = np.maximum(np.abs(new - old) - 1e-14 * np.abs(old), 0)
        return beyond_rounding * self.scale(old, curvature)


class PositiveBijector(Bijector):
    logarithmic = True

    def encode(self, value: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(value, _SMALLEST))

    def decode(self, x: np.ndarray) -> np.ndarray:
        return np.exp(x)

    def pull_back(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return value * gradient

    def hessian_term(self, value: np.ndarray, gradient: np.ndarray, along: np.ndarray) -> Numbers:
        return value * gradient * along

    def distance(self, old: np.ndarray, new: np.ndarray, curvature: Numbers) -> np.ndarray:
        return np.abs(new - old) / np.maximum(old, _SMALLEST)


class UnitBijector(Bijector):
    logarithmic = True

    def encode(self, value: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(value, _SMALLEST)) - np.log(np.maximum(1 - value, _SMALLEST))

    def decode(self, x: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -x))

    def pull_back(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return value * (1 - value) * gradient

    def hessian_term(self, value: np.ndarray, gradient: np.ndarray, along: np.ndarray) -> Numbers:
        return (1 - 2 * value) * self.pull_back(value, gradient) * along

    def scale(self, value: np.ndarray, curvature: Numbers) -> Numbers:
        return np.sqrt(value * (1 - value))

    def distance(self, old: np.ndarray, new: np.ndarray, curvature: Numbers) -> np.ndarray:
        """Hellinger's, so that a probability on its way to 0 does converge."""
        return 2 * np.abs(np.arcsin(np.sqrt(new)) - np.arcsin(np.sqrt(old)))


class SimplexBijector(PositiveBijector):
    def decode(self, x: np.ndarray) -> np.ndarray:
        x = np.where(self.free & (x > -690), x, -np.inf)
        return self.share_out(np.exp(x - np.maximum(x.max(-1, keepdims=True), -700)))

    def share_out(self, weights: np.ndarray) -> np.ndarray:
        """The free entries divide what the held ones leave."""
        weights = weights * self.free
        left = np.maximum(1 - np.nansum(self.held, -1, keepdims=True), 0)
        return left * weights / np.maximum(weights.sum(-1, keepdims=True), _SMALLEST)

    def pull_back(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        weighted = np.where(self.free & (value > 0), value * gradient, 0)
        mass = np.maximum((value * self.free).sum(-1, keepdims=True), _SMALLEST)
        return weighted - self.free * value * weighted.sum(-1, keepdims=True) / mass

    def hessian_term(self, value: np.ndarray, gradient: np.ndarray, along: np.ndarray) -> Numbers:
        relative = self.pull_back(value, gradient) / np.maximum(value, _SMALLEST)
        moves = self.push_forward(value, along) / np.maximum(value, _SMALLEST)
        return self.pull_back(value, relative * moves)

    def scale(self, value: np.ndarray, curvature: Numbers) -> Numbers:
        return np.sqrt(value)

    def distance(self, old: np.ndarray, new: np.ndarray, curvature: Numbers) -> np.ndarray:
        return 2 * np.abs(np.sqrt(new) - np.sqrt(old))


class SymmetricBijector(Bijector):
    """The lower triangle itself, for a matrix with held entries. It may leave the domain."""

    def __init__(self, held: np.ndarray) -> None:
        super().__init__(held)
        self.moving = self.free & np.tri(held.shape[-1], dtype=bool)
        self.diagonal = np.eye(held.shape[-1], dtype=bool)

    def decode(self, x: np.ndarray) -> np.ndarray:
        return x + np.tril(x, -1).mT

    def pull_back(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return gradient * (2 - self.diagonal)

    def push_forward(self, value: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return self.decode(directions)

    def scale(self, value: np.ndarray, curvature: Numbers) -> Numbers:
        root = np.sqrt(np.diagonal(value, axis1=-2, axis2=-1))[..., None]
        return 1 / (root * root.mT)

    def distance(self, old: np.ndarray, new: np.ndarray, curvature: Numbers) -> np.ndarray:
        """Relative in every direction, down to what rounding leaves of the narrow ones."""
        whiten = np.linalg.inv(np.linalg.cholesky(old * (1 + 1e-6 * self.diagonal)))
        return np.abs(whiten @ (new - old) @ whiten.mT)


class CholeskyBijector(SymmetricBijector):
    """The matrix is U D² Uᵀ. Below the diagonal are the entries of U, and on it those of log D.

    U has a unit diagonal, and holds regression coefficients. So a covariance with a correlation
    near 1 can grow along a straight line, which in its plain Cholesky factor it cannot.
    """

    def __init__(self, held: np.ndarray) -> None:
        super().__init__(held)
        self.logarithmic = self.diagonal

    def _factors(self, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """U, and the diagonal of D as a row."""
        root = np.linalg.cholesky(value)
        pivots = np.diagonal(root, axis1=-2, axis2=-1)[..., None, :]
        return root / pivots, pivots

    def encode(self, value: np.ndarray) -> np.ndarray:
        unit, pivots = self._factors(value)
        return np.where(self.diagonal, np.log(pivots), unit)

    def decode(self, x: np.ndarray) -> np.ndarray:
        pivots = np.exp(np.diagonal(x, axis1=-2, axis2=-1))[..., None, :]
        root = np.where(self.diagonal, 1, x) * pivots
        return root @ root.mT

    def _in_coordinates(self, unit: np.ndarray, of_unit: np.ndarray) -> np.ndarray:
        """From the gradient in all entries of U. A pivot scales a whole column of them."""
        return np.where(self.diagonal, np.sum(unit * of_unit, -2, keepdims=True), of_unit)

    def _moves(self, unit: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The change of U, and that which would do the same as the change of the pivots."""
        stretches = np.diagonal(directions, axis1=-2, axis2=-1)[..., None, :]
        return np.tril(directions, -1), unit * stretches

    def pull_back(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        unit, pivots = self._factors(value)
        return self._in_coordinates(unit, 2 * gradient @ unit * pivots**2)

    def push_forward(self, value: np.ndarray, directions: np.ndarray) -> np.ndarray:
        unit, pivots = self._factors(value)
        half = np.add(*self._moves(unit, directions)) * pivots**2 @ unit.mT
        return half + half.mT

    def hessian_term(self, value: np.ndarray, gradient: np.ndarray, along: np.ndarray) -> Numbers:
        unit, pivots = self._factors(value)
        turn, stretch = self._moves(unit, along)
        through_unit = np.sum(turn * (2 * gradient @ unit * pivots**2), -2, keepdims=True)
        change = 2 * gradient @ (turn + 2 * stretch) * pivots**2
        return self._in_coordinates(unit, change) + self.diagonal * through_unit

    def scale(self, value: np.ndarray, curvature: Numbers) -> Numbers:
        pivots = self._factors(value)[1]
        return pivots / pivots.mT


class AlignedBijector(CholeskyBijector):
    """The same for B⁻¹ S B⁻ᵀ. In the basis B, `value` is diagonal, and narrowest at the end.

    Widths count relative to `usual`. A singular matrix then lies straight ahead of the last pivot,
    and has no valley to follow, whatever the origin of the inputs that it belongs to.
    """

    def __init__(self, held: np.ndarray, value: np.ndarray, usual: np.ndarray) -> None:
        super().__init__(held)
        root = np.linalg.cholesky(usual)
        whiten = np.linalg.inv(root)
        turn = np.linalg.eigh(whiten @ value @ whiten.mT)[1][..., ::-1]
        self._basis, self._inverse = root @ turn, turn.mT @ whiten

    def _factors(self, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        root = np.linalg.qr((self._inverse @ np.linalg.cholesky(value)).mT).R.mT
        pivots = np.diagonal(root, axis1=-2, axis2=-1)[..., None, :]
        return root / pivots, np.abs(pivots)

    def decode(self, x: np.ndarray) -> np.ndarray:
        return self._basis @ super().decode(x) @ self._basis.mT

    def pull_back(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return super().pull_back(value, self._basis.mT @ gradient @ self._basis)


def bijector(parameter: Param, held: np.ndarray) -> Bijector:
    if parameter.domain == "spd":
        return (CholeskyBijector if np.isnan(held).all() else SymmetricBijector)(held)
    kinds = {"positive": PositiveBijector, "unit": UnitBijector, "simplex": SimplexBijector}
    return kinds.get(parameter.domain, Bijector)(held)


class Coordinates:
    """The free entries of some parameters, as one vector."""

    def __init__(self, bijectors: Mapping[str, Bijector], names: Sequence[str]) -> None:
        self.bijectors = {name: bijectors[name] for name in names}

    def aligned(self, values: Values, usual: Values) -> "Coordinates":
        """With each covariance in the basis that suits its present value."""
        matrices = {
            name: AlignedBijector(own.held, values[name], usual.get(name, values[name]))
            for name, own in self.bijectors.items()
            if isinstance(own, CholeskyBijector)
        }
        return Coordinates(self.bijectors | matrices, list(self.bijectors))

    def joined(self, arrays: Iterable[Numbers]) -> np.ndarray:
        """The vector of an array for each parameter."""
        pairs = zip(self.bijectors.values(), arrays, strict=True)
        parts = [np.broadcast_to(a, c.held.shape)[c.moving] for c, a in pairs]
        return np.concatenate(parts) if parts else np.zeros(0, dtype=bool)

    @cached_property
    def logarithmic(self) -> np.ndarray:
        return self.joined(own.logarithmic for own in self.bijectors.values())

    def encode(self, values: Values) -> np.ndarray:
        return 1.0 * self.joined(c.encode(values[name]) for name, c in self.bijectors.items())

    def split(self, vectors: np.ndarray, held: float = 0) -> dict[str, np.ndarray]:
        """The reverse of `joined`, for a vector or a stack of them."""
        arrays, start = {}, 0
        for name, own in self.bijectors.items():
            stop = start + int(own.moving.sum())
            arrays[name] = np.full(vectors.shape[:-1] + own.held.shape, held, vectors.dtype)
            arrays[name][..., own.moving], start = vectors[..., start:stop], stop
        return arrays

    def decode(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        pairs = zip(self.bijectors.items(), self.split(vector).values(), strict=True)
        return {name: np.where(own.free, own.decode(x), own.held) for (name, own), x in pairs}

    def pull_back(self, values: Values, gradients: Values) -> np.ndarray:
        return self.joined(c.pull_back(values[n], gradients[n]) for n, c in self.bijectors.items())

    def scales(self, values: Values, curvatures: Values) -> np.ndarray:
        return self.joined(
            c.scale(values[n], curvatures.get(n, 1)) for n, c in self.bijectors.items()
        )

    def distances(self, old: Values, new: Values, curvatures: Values) -> dict[str, float]:
        """How far each parameter moves, in its natural unit."""
        return {
            name: float(own.distance(old[name], new[name], curvatures.get(name, 1)).max())
            for name, own in self.bijectors.items()
        }
