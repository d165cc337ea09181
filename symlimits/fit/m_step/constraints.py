"""The values that a run allows: in their domains, above the floors, and with held entries."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...expressions import Param
from ...families.domains import inside
from ...graph import sized
from ..diagnostics import Breakdown
from ..optimise.bijectors import Coordinates, SimplexBijector, bijector
from ..optimise.quasi_newton import Function
from .floors import Floors


class Constraints:
    """`held` has the fixed values, with NaN for entries that are free."""

    def __init__(
        self,
        params: Sequence[Param],
        sizes: Mapping[str, Any],
        held: Mapping[str, Any],
        floors: Floors,
    ) -> None:
        self.floors, self.sizes = floors, sizes
        self.bijectors = {
            p.name: bijector(p, held.get(p.name, np.full(sized(p.shape, sizes), np.nan)))
            for p in params
        }
        self.wholly_free = {name for name, own in self.bijectors.items() if own.free.all()}
        self._matrices = {p.name for p in params if p.domain == "spd"}

    def allowed(self, name: str, value: Any) -> np.ndarray:
        """Above the floor, and with the held entries in place."""
        own, value = self.bijectors[name], self.floors.project(name, np.asarray(value))
        if name in self.wholly_free:
            return value
        return np.where(
            own.free, own.share_out(value) if isinstance(own, SimplexBijector) else value, own.held
        )

    def in_coordinates(
        self,
        coordinates: Coordinates,
        function: Callable[[dict[str, Any]], tuple[float, dict[str, Any]]],
    ) -> Function:
        """A function of parameters and its gradients, as one of unconstrained coordinates."""
        matrices = self._matrices & coordinates.bijectors.keys()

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
