"""Q as a function of one vector: the free entries of a group, with q held."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...graph import sized
from ...lowering import Values, statistics_in
from ..optimise.bijectors import Bijector, Coordinates
from ..optimise.whitening import HessianProducts
from .coefficients import Coefficient, coefficient
from .constraints import Constraints
from .groups import Group, row_axes
from .hessian import hessian_products
from .objective import HeldPosterior, Objective

_JITTER = 1e-15  # of a coordinate: enough to change how each term is rounded
_STATISTICS_JITTER = 1e-12  # far more than their own rounding errors


class Space:
    """A group's coordinates: coefficients as they are, and the rest through their bijectors."""

    def __init__(self, group: Group, constraints: Constraints, unwrap: bool) -> None:
        self.group, self.constraints, self.plan = group, constraints, constraints.plan
        self.coefficients: dict[str, Coefficient] = {}
        bijectors, ends = {}, list[Any]()
        for p in group.params:
            own = bijectors[p.name] = constraints.bijectors[p.name]
            if p.domain in ("simplex", "spd"):
                ends.append((-np.inf, np.inf))
            elif unwrap and (found := coefficient(self.plan.graph, p)) is not None:
                self.coefficients[p.name], bijectors[p.name] = found, Bijector(found.of(own.held))
                ends.append(found.ends(*constraints.floors.ends(p.name)))
            else:
                ends.append(tuple(map(own.encode, constraints.floors.ends(p.name))))
        self.coordinates = Coordinates(bijectors, list(bijectors))
        self.low, self.high = map(self.coordinates.joined, zip(*ends, strict=True))
        self.logarithmic = self.coordinates.joined(
            p.domain != "real" and p.name not in self.coefficients for p in group.params
        )
        stand_ins = {name: own.stand_in for name, own in self.coefficients.items()}
        self.stand_ins = tuple(stand_ins.get(p.name, p) for p in group.params)
        shapes = [f.node.axes for f in group.factors] + [p.axes[:-1] for p in group.params]
        self.units = max(math.prod(sized(shape, constraints.sizes)) for shape in shapes)

    def encode(self, values: Values) -> np.ndarray:
        unwrapped = {name: own.of(values[name]) for name, own in self.coefficients.items()}
        return self.clip(self.coordinates.encode({**values, **unwrapped}))

    def clip(self, x: np.ndarray) -> np.ndarray:
        return np.clip(x, self.low, self.high)

    def params(self, x: np.ndarray) -> dict[str, np.ndarray]:
        found = self.coordinates.decode(x)
        found.update({name: own.parameter(found[name]) for name, own in self.coefficients.items()})
        return {name: self.constraints.allowed(name, value) for name, value in found.items()}

    def layouts(self, densest: int) -> list[np.ndarray]:
        """The coordinates of the Hessian's diagonal blocks: the rows, and what they share.

        Up to `densest` coordinates are one block, unless nothing is shared.
        """
        size, axes = len(self.low), row_axes(self.group)
        places = self.coordinates.split(np.arange(size), held=-1)
        rows = [np.moveaxis(places[name], own, range(len(own))) for name, own in axes.items()]
        shared = [own[own >= 0] for name, own in places.items() if name not in axes]
        if not rows or (shared and size <= densest):
            return [np.arange(size)[None]]
        count = math.prod(rows[0].shape[: len(next(iter(axes.values())))])
        blocks = np.hstack([own.reshape(count, -1) for own in rows])
        blocks = blocks[:, (blocks >= 0).any(0)]
        return [blocks, np.concatenate(shared)[None]] if shared else [blocks]


@dataclass(frozen=True)
class Surface:
    """`energy` is written in the space's stand-ins, and `values` has all else that it needs."""

    space: Space
    energy: Objective
    values: Values
    posterior: HeldPosterior

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        coordinates = self.space.coordinates
        at = coordinates.decode(self.space.clip(x))
        try:
            for name in (p.name for p in self.energy.params if p.domain == "spd"):
                np.linalg.cholesky(at[name])
            value, gradients = self.energy({**self.values, **at}, self.posterior)
            return value, coordinates.pull_back(at, gradients)
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros_like(x)

    def usual_curvature(self) -> np.ndarray:
        found, wrapped = self.space.plan.curvatures_at(self.values), self.space.coefficients
        return self.space.coordinates.joined(
            0.0 if name in wrapped and wrapped[name].layers else np.nan_to_num(found.get(name, 0.0))
            for name in self.space.coordinates.bijectors
        )

    def hessian(self, x: np.ndarray) -> HessianProducts:
        def times(directions: np.ndarray, jitter: bool = False) -> np.ndarray:
            if not jitter:
                return self._products(x, self.values, directions)
            rng, values = np.random.default_rng(0), dict(self.values)
            for key in (statistic.key for statistic in statistics_in(self.energy.closed)):
                noise = rng.standard_normal(np.shape(values[key]))
                values[key] = values[key] * (1 + _STATISTICS_JITTER * noise)
            moved = x * (1 + _JITTER * rng.standard_normal(x.shape))
            return self._products(self.space.clip(moved), values, directions)

        return times

    def _products(self, x: np.ndarray, values: Values, directions: np.ndarray) -> np.ndarray:
        coordinates = self.space.coordinates
        at, along = coordinates.decode(x), coordinates.split(directions)
        bijectors = coordinates.bijectors.items()
        moves = [own.push_forward(at[name], along[name]) for name, own in bijectors]
        task = partial(hessian_products, moves, self.space.units)
        results, products = self.energy.total(task, {**values, **at}, self.posterior), []
        gradients, changes = results[: len(moves)], results[len(moves) :]
        for (name, own), gradient, change in zip(bijectors, gradients, changes, strict=True):
            curved = own.hessian_term(at[name], gradient, along[name])
            products.append((own.pull_back(at[name], change) + curved)[..., own.moving])
        return np.hstack(products)
