"""The values that a run allows: in their domains, above the floors, and with held entries."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ...families.domains import inside
from ...graph import sized
from ...lowering import Values
from ..diagnostics import Breakdown
from ..optimise.bijectors import Coordinates, SimplexBijector, bijector
from ..optimise.quasi_newton import Function
from .floors import Floors
from .plan import Plan

Arrays = dict[str, Any]  # by parameter


class Constraints:
    """`held` has the fixed values, with NaN for entries that are free."""

    def __init__(self, plan: Plan, sizes: Values, held: Values, floors: Floors) -> None:
        self.plan, self.floors, self.sizes = plan, floors, sizes
        self.bijectors = {
            p.name: bijector(p, held.get(p.name, np.full(sized(p.shape, sizes), np.nan)))
            for p in plan.learned
        }
        self.wholly_free = {name for name, own in self.bijectors.items() if own.free.all()}

    def allowed(self, name: str, value: Any) -> np.ndarray:
        """Above the floor, and with the held entries in place."""
        own, value = self.bijectors[name], self.floors.project(name, np.asarray(value))
        if name in self.wholly_free:
            return value
        shared_out = own.share_out(value) if isinstance(own, SimplexBijector) else value
        return np.where(own.free, shared_out, own.held)

    def in_coordinates(
        self, coordinates: Coordinates, function: Callable[[Arrays], tuple[float, Arrays]]
    ) -> Function:
        """A function of parameters and its gradients, as one of unconstrained coordinates."""
        matrices = set(filter(self.floors.is_matrix, coordinates.bijectors))

        def value_and_gradient(x: np.ndarray) -> tuple[float, np.ndarray]:
            raw = coordinates.decode(x)
            with suppress(Breakdown, np.linalg.LinAlgError):
                if all(inside(raw[name], "spd").all() for name in matrices):
                    moved = {name: self.allowed(name, value) for name, value in raw.items()}
                    value, gradients = function(moved)
                    for name in raw.keys() - matrices:  # past the floor, nothing changes
                        within = np.isclose(moved[name], raw[name], atol=0)
                        gradients[name] = np.where(within, gradients[name], 0)
                    return value, coordinates.pull_back(moved, gradients)
            return -np.inf, np.zeros_like(x)

        return value_and_gradient
