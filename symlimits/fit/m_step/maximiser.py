"""Running the derived M-step on numbers."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ...derive.kinks import kinks
from ...expressions import Param
from ...families.domains import inside
from ...graph import sized
from ...lowering import Statistic, evaluate, statistics_in
from ..diagnostics import Breakdown, Diagnostic
from ..expectations.moments import Moments
from ..optimise.bijectors import Coordinates, SimplexBijector, bijector
from ..optimise.quasi_newton import Function, QuasiNewton
from . import nonsmooth
from .expansion import Motion
from .floors import Floors
from .objective import HeldPosterior, objective
from .plan import Plan

_MOST_STEPS, _MOST_PASSES = 200, 8


class MStepResult(NamedTuple):
    """The new parameters, and how parameter expansion moved each latent."""

    params: dict[str, Any]
    motions: dict[Any, Motion]
    distances: dict[str, float]  # of each old parameter from the maximum of Q, in natural units
    rounding: float = 0.0  # the error in F where large terms cancel, as with inputs far from 0


class Maximiser:
    """The M-step of one run. `held` has the fixed values, with NaN for entries that are free."""

    def __init__(
        self, plan: Plan, sizes: Mapping[str, Any], held: Mapping[str, Any], floors: Floors
    ) -> None:
        self.plan, self.floors = plan, floors
        self.bijectors = {
            p.name: bijector(p, held.get(p.name, np.full(sized(p.shape, sizes), np.nan)))
            for p in plan.learned
        }
        self.wholly_free = {name for name, own in self.bijectors.items() if own.free.all()}
        self.coordinates = Coordinates(self.bijectors, list(self.bijectors))
        self._climber = QuasiNewton()

    def curvatures(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.plan.curved, self.plan.curvatures(values), strict=True))

    def __call__(
        self, values: Mapping[str, Any], posterior: HeldPosterior, expand: bool = True
    ) -> MStepResult:
        """The new parameters, from the sizes, parameters and statistics of an E-step."""
        old, values, motions = values, dict(values), {}
        numeric = [  # a closed form maximises Q, and not a bound that stands in for it
            parameter
            for parameter, update, _ in self.plan.steps
            if update is None or posterior.surrogate(self.plan.graph.using(parameter)) is not None
        ]
        for position, (parameter, update, _) in enumerate(self.plan.steps):
            if parameter in numeric:
                if parameter == numeric[0]:
                    values.update(self.ascend(numeric, values, posterior, self._climber))
                continue
            if position and (stale := _open_moments(update)):
                measure = partial(stale.measure, values=values)
                values.update(posterior.fold(measure, stale.merge).values)
            if out_of_range(update, values):
                values.update(self.ascend([parameter], values, posterior, QuasiNewton(), True))
                continue
            new = self.closed_form(parameter, update, values)
            values[parameter.key] = self.allowed(parameter.name, new)
        for expansion in self.plan.expansions if expand else ():
            follows = posterior.follows(expansion.node)
            if follows and (motion := expansion.apply(values, posterior)) is not None:
                motions[expansion.node] = motion
        distances = self.coordinates.distances(old, values, self.curvatures(old))
        params = {name: values[name] for name in self.plan.graph.params}
        return MStepResult(params, motions, distances)

    def diagnose(self, values: Mapping[str, Any], posterior: HeldPosterior) -> list[Diagnostic]:
        """What keeps the end of a run from being the one maximum of Q."""
        return []

    def closed_form(self, parameter: Param, update: sp.Expr, values: Mapping[str, Any]) -> Any:
        """Entries that the data says nothing about, as in an empty component, stay as they are."""
        new = evaluate(update, values)
        unknown = ~np.isfinite(new)
        if blanks := self._blanks(values):
            unknown |= new != evaluate(update, {**values, **blanks})
        if not np.count_nonzero(unknown):
            return new
        whole = {"simplex": (-1,), "spd": (-2, -1)}.get(parameter.domain, ())
        return np.where(np.any(unknown, whole, keepdims=True), values[parameter.key], new)

    def _blanks(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The statistics with other values wherever their weight is 0, and so they mean nothing."""
        return {
            statistic.key: np.where(mass(values) == 0, np.pi, values[statistic.key])
            for statistic, (_, mass, _, _) in self.plan.moments.recipes
            if mass is not None and not values[mass.key].all()
        }

    def allowed(self, name: str, value: Any) -> np.ndarray:
        """Above the floor, and with the held entries in place."""
        own, value = self.bijectors[name], self.floors.project(name, np.asarray(value))
        if name in self.wholly_free:
            return value
        return np.where(
            own.free, own.share_out(value) if isinstance(own, SimplexBijector) else value, own.held
        )

    def ascend(
        self,
        params: Sequence[Param],
        values: Mapping[str, Any],
        posterior: HeldPosterior,
        climber: QuasiNewton,
        fully: bool = False,
    ) -> dict[str, Any]:
        """Better values for parameters with no closed form. Any gain makes an EM step."""
        found: dict[str, Any] = {}
        for block in kinks(self.plan.graph, tuple(params)):
            with suppress(nonsmooth.NoRows):
                new = nonsmooth.maximise(
                    block, {**values, **found}, posterior, self.bijectors, fully
                )
                found.update({name: self.allowed(name, value) for name, value in new.items()})
        if smooth := [parameter for parameter in params if parameter.name not in found]:
            found.update(self._climb(smooth, {**values, **found}, posterior, climber, fully))
        return found

    def _climb(
        self,
        params: Sequence[Param],
        values: Mapping[str, Any],
        posterior: HeldPosterior,
        climber: QuasiNewton,
        fully: bool,
    ) -> dict[str, Any]:
        graph = self.plan.graph
        energy = objective(graph, tuple(params), posterior.surrogate(graph.using(*params)))
        coordinates = Coordinates(self.bijectors, [parameter.name for parameter in params])
        function = self.in_coordinates(coordinates, lambda at: energy({**values, **at}, posterior))
        x, travelled = None, 0.0
        scales = coordinates.scales(values, self.curvatures(values))
        steps = climber.ascend(function, coordinates.encode(values), scales)
        partly = bool(energy.open) and not fully  # each step then costs a pass over the data
        for x, length in itertools.islice(steps, _MOST_PASSES if partly else _MOST_STEPS):  # noqa: B007
            travelled += length
            if length < (0.05 * travelled if partly else 1e-12):
                break
        found = {} if x is None else coordinates.decode(x)
        return {name: self.allowed(name, value) for name, value in found.items()}

    def in_coordinates(
        self,
        coordinates: Coordinates,
        function: Callable[[dict[str, Any]], tuple[float, dict[str, Any]]],
    ) -> Function:
        """A function of parameters and its gradients, as one of unconstrained coordinates."""
        matrices = {n for n in coordinates.bijectors if self.plan.graph.params[n].domain == "spd"}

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


def out_of_range(update: sp.Expr, values: Mapping[str, Any]) -> bool:
    """Whether a statistic such as ⟨yᵃ⟩ has overflowed or underflowed. ⟨(y/b)ᵃ⟩ in Q does not."""
    sizes = (np.abs(values[statistic.key]) for statistic in _free_powers(update))
    return not all(np.all((size > 1e-290) & np.isfinite(size)) for size in sizes)


@lru_cache(maxsize=1024)
def _free_powers(update: sp.Expr) -> list[Statistic]:
    return [
        statistic
        for statistic in statistics_in(update)
        if any(not power.exp.is_Number for f in statistic.features for power in f.atoms(sp.Pow))
    ]


@lru_cache(maxsize=1024)
def _open_moments(update: sp.Expr) -> Moments | None:
    """The statistics of an update that hold parameters, and so go stale during an M-step."""
    stale = [statistic for statistic in statistics_in(update) if statistic.is_open]
    return Moments(stale) if stale else None
