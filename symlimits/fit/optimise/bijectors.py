"""Unconstrained coordinates for parameters, and distances in their natural units."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...expressions import Param

Arrays = Mapping[str, Any]
_SMALLEST = 1e-300


class Bijector:
    """A real parameter is its own coordinate. `held` is NaN where an entry is free."""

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

    def hessian_term(self, value: np.ndarray, gradient: np.ndarray, directions: np.ndarray) -> Any:
        """The change of `pull_back` along the directions, with the gradient held."""
        return 0.0

    def scale(self, value: np.ndarray, curvature: Any) -> Any:
        """The distance that one unit of each coordinate stands for."""
        return np.sqrt(np.where(curvature > 0, curvature, 1.0))

    def distance(self, old: np.ndarray, new: np.ndarray, curvature: Any) -> np.ndarray:
        beyond_rounding = np.maximum(np.abs(new - old) - 1e-14 * np.abs(old), 0)
        return beyond_rounding * self.scale(old, curvature)


class PositiveBijector(Bijector):
    def encode(self, value: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(value, _SMALLEST))

    def decode(self, x: np.ndarray) -> np.ndarray:
        return np.exp(x)

    def pull_back(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return value * gradient

    def hessian_term(self, value: np.ndarray, gradient: np.ndarray, directions: np.ndarray) -> Any:
        return value * gradient * directions

    def distance(self, old: np.ndarray, new: np.ndarray, curvature: Any) -> np.ndarray:
        return np.abs(new - old) / np.maximum(old, _SMALLEST)


class UnitBijector(Bijector):
    def encode(self, value: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(value, _SMALLEST)) - np.log(np.maximum(1 - value, _SMALLEST))

    def decode(self, x: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -x))

    def pull_back(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return value * (1 - value) * gradient

    def hessian_term(self, value: np.ndarray, gradient: np.ndarray, directions: np.ndarray) -> Any:
        return (1 - 2 * value) * self.pull_back(value, gradient) * directions

    def scale(self, value: np.ndarray, curvature: Any) -> Any:
        return np.sqrt(value * (1 - value))

    def distance(self, old: np.ndarray, new: np.ndarray, curvature: Any) -> np.ndarray:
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

    def hessian_term(self, value: np.ndarray, gradient: np.ndarray, directions: np.ndarray) -> Any:
        relative = self.pull_back(value, gradient) / np.maximum(value, _SMALLEST)
        moves = self.push_forward(value, directions) / np.maximum(value, _SMALLEST)
        return self.pull_back(value, relative * moves)

    def scale(self, value: np.ndarray, curvature: Any) -> Any:
        return np.sqrt(value)

    def distance(self, old: np.ndarray, new: np.ndarray, curvature: Any) -> np.ndarray:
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

    def scale(self, value: np.ndarray, curvature: Any) -> Any:
        root = np.sqrt(np.diagonal(value, axis1=-2, axis2=-1))[..., None]
        return 1 / (root * root.mT)

    def distance(self, old: np.ndarray, new: np.ndarray, curvature: Any) -> np.ndarray:
        """Relative in every direction, down to what rounding leaves of the narrow ones."""
        whiten = np.linalg.inv(np.linalg.cholesky(old * (1 + 1e-6 * self.diagonal)))
        return np.abs(whiten @ (new - old) @ whiten.mT)


class CholeskyBijector(SymmetricBijector):
    """The Cholesky factor, with the logarithm of its diagonal."""

    def encode(self, value: np.ndarray) -> np.ndarray:
        root = np.linalg.cholesky(value)
        return np.log(root, out=root, where=self.diagonal)

    def decode(self, x: np.ndarray) -> np.ndarray:
        root = np.exp(x, out=x.copy(), where=self.diagonal)
        return root @ root.mT

    def pull_back(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        root = np.linalg.cholesky(value)
        return 2 * gradient @ root * np.where(self.diagonal, root, 1)

    def push_forward(self, value: np.ndarray, directions: np.ndarray) -> np.ndarray:
        root = np.linalg.cholesky(value)
        half = directions * np.where(self.diagonal, root, 1) @ root.mT
        return half + half.mT

    def hessian_term(self, value: np.ndarray, gradient: np.ndarray, directions: np.ndarray) -> Any:
        stretch = np.where(self.diagonal, np.linalg.cholesky(value), 1)
        through_diagonal = self.diagonal * self.pull_back(value, gradient) * directions
        return 2 * gradient @ (directions * stretch) * stretch + through_diagonal

    def scale(self, value: np.ndarray, curvature: Any) -> Any:
        pivots = np.diagonal(np.linalg.cholesky(value), axis1=-2, axis2=-1)[..., None]
        return np.where(self.diagonal, 1, 1 / pivots)


_BIJECTORS = {
    "real": Bijector,
    "positive": PositiveBijector,
    "unit": UnitBijector,
    "simplex": SimplexBijector,
}


def bijector(parameter: Param, held: np.ndarray) -> Bijector:
    if parameter.domain == "spd":
        return (CholeskyBijector if np.isnan(held).all() else SymmetricBijector)(held)
    return _BIJECTORS[parameter.domain](held)


def _full(array: Any, shape: tuple[int, ...]) -> np.ndarray:
    return array if getattr(array, "shape", None) == shape else np.broadcast_to(array, shape)


class Coordinates:
    """The free entries of some parameters, as one vector."""

    def __init__(self, bijectors: Mapping[str, Bijector], names: Sequence[str]) -> None:
        self.bijectors = {name: bijectors[name] for name in names}

    def joined(self, arrays: Any) -> np.ndarray:
        """The vector of an array for each parameter."""
        pairs = zip(self.bijectors.values(), arrays, strict=True)
        return np.concatenate([_full(a, c.held.shape)[c.moving] for c, a in pairs])

    def encode(self, values: Arrays) -> np.ndarray:
        return self.joined(c.encode(values[name]) for name, c in self.bijectors.items())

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

    def pull_back(self, values: Arrays, gradients: Arrays) -> np.ndarray:
        return self.joined(c.pull_back(values[n], gradients[n]) for n, c in self.bijectors.items())

    def scales(self, values: Arrays, curvatures: Arrays) -> np.ndarray:
        return self.joined(
            c.scale(values[n], curvatures.get(n, 1)) for n, c in self.bijectors.items()
        )

    def distances(self, old: Arrays, new: Arrays, curvatures: Arrays) -> dict[str, float]:
        """How far each parameter moves, in its natural unit."""
        return {
            name: float(own.distance(old[name], new[name], curvatures.get(name, 1)).max())
            for name, own in self.bijectors.items()
        }
