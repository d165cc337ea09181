"""Running the derived M-step on numbers."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ...derive import inner_energy
from ...derive.m_step.normal_equations import MOST_UNKNOWNS
from ...derive.m_step.roots import FallingRoot, LeastNorm
from ...derive.m_step.updates import update_on_bound
from ...errors import SymlimitsError
from ...expressions import Expect, Param, RandomSlot, opened, replace_parts, variables
from ...graph import sized
from ...lowering import Statistic, Values, evaluate, in_statistics, moment, statistics_in
from ..diagnostics import Diagnostic
from ..expectations.moments import Moments, recipe
from ..optimise.bijectors import Coordinates
from .constraints import Constraints
from .expansion import Motion
from .floors import Floors
from .groups import groups
from .numeric import NumericStep
from .objective import HeldPosterior
from .plan import Plan

_HUGE_SHAPE = 1e6


class MStepResult(NamedTuple):
    """The new parameters, and how parameter expansion moved each latent."""

    params: dict[str, Any]
    motions: dict[Any, Motion]
    # Of each old parameter from the maximum of Q, in natural units. A run with tol=0 never asks.
    distances: Callable[[], dict[str, float]]
    rounding: float = 0.0  # the error in F where large terms cancel, as with inputs far from 0


class Maximiser(Constraints):
    """The M-step of one run, within its constraints. A `rough` one only has to find a start."""

    def __init__(
        self, plan: Plan, sizes: Values, held: Values, floors: Floors, rough: bool = False
    ) -> None:
        super().__init__(plan, sizes, held, floors)
        self.coordinates = Coordinates(self.bijectors, list(self.bijectors))
        self.curvatures, self._rough = plan.curvatures_at, rough
        self._numeric: list[NumericStep] | None = None
        self._on_bounds: dict[Param, sp.Expr] = {}  # the updates that raise a bound on Q
        self.infinite: dict[str, Any] = {}  # where each closed form was so, when it last ran

    def __call__(self, values: Values, held: HeldPosterior, expand: bool = True) -> MStepResult:
        """The new parameters, from the sizes, parameters and statistics of an E-step.

        Without `expand` this is the printed M-step, as far as that is accurate.
        """
        old, values, motions = values, dict(values), {}
        waiting, settled = list(self._numeric_steps(held)), set[str]()
        decrements, rounding = dict[str, float](), 0.0
        for position, (parameter, update, _) in enumerate(self.plan.steps):
            for step in [step for step in waiting if parameter in step.group.leaders]:
                waiting.remove(step)
                found, group = step(values, held), step.group
                if group.numeric or expand or self._rough or found.ill_conditioned:
                    values.update(found.params)
                    settled.update(p.name for p in group.numeric)
                    settled.update(p.name for p in group.leaders if p.name in found.params)
                if found.distance is not None:
                    decrements.update(dict.fromkeys(found.params, found.distance))
                rounding = max(rounding, found.rounding)
            if parameter.name not in settled:
                update = self._on_bounds.get(parameter, update)
                values[parameter.key] = self._update(parameter, update, values, held, position)
        for expansion in self.plan.expansions if expand else ():
            if held.follows(expansion.node) and (motion := expansion.apply(values, held)):
                motions[expansion.node] = motion
        settled -= {p.name for e in self.plan.expansions if e.node in motions for p in e.params}
        params = {name: values[name] for name in self.plan.graph.params}

        def distances() -> dict[str, float]:
            found = self.coordinates.distances(old, params, self.curvatures(old))
            for name, decrement in decrements.items():
                found[name] = decrement if name in settled else max(decrement, found[name])
            for key in (p.key for p in self._on_bounds):  # an entry may shrink towards 0 for ever
                found[key] = float(np.abs(params[key] - old[key]).max() / np.max(old[key]))
            return found

        return MStepResult(params, motions, distances, rounding)

    def fresh(self) -> "Maximiser":
        """The same M-step, without what this one has kept from its calls."""
        held = {name: own.held for name, own in self.bijectors.items()}
        return Maximiser(self.plan, self.sizes, held, self.floors, self._rough)

    def diagnose(self, values: Values, posterior: HeldPosterior) -> list[Diagnostic]:
        """What keeps the end of a run from being the one maximum of Q."""
        steps = self._numeric_steps(posterior)
        return [found for step in steps for found in step.diagnose(values, posterior)]

    @property
    def has_latents(self) -> bool:
        """If not, Q is the likelihood. Censored and missing entries count."""
        summary = self.floors.summary
        return bool(self.plan.graph.latents or summary.censored or summary.filled)

    def checks_itself(self, posterior: HeldPosterior) -> bool:
        """Whether Q is the likelihood, and `diagnose` examines each real parameter."""
        examined = {p for step in self._numeric_steps(posterior) for p in step.group.params}
        real = (p for p in self.plan.learned if p.domain == "real")
        return bool(examined) and not self.has_latents and examined.issuperset(real)

    def ascend(self, parameter: Param, values: Values, posterior: HeldPosterior) -> np.ndarray:
        """The maximum over one parameter with the others held, found without its closed form."""
        (group,) = groups(self.plan.graph, (parameter,), (parameter,))
        found = NumericStep(group, self, posterior)(values, posterior, fully=True)
        return {**values, **found.params}[parameter.key]

    def _numeric_steps(self, posterior: HeldPosterior) -> list[NumericStep]:
        if self._numeric is None:
            graph, sizes, numeric = self.plan.graph, self.sizes, []
            for parameter, update, _ in self.plan.steps:
                # A closed form maximises Q, and not a bound that stands in for it.
                if (bound := posterior.surrogate(graph.using(parameter))) is not None:
                    bound += inner_energy(graph.priors_on(parameter))
                    if (update := update_on_bound(bound, parameter)) is not None:
                        self._on_bounds[parameter] = in_statistics(update)
                systems = () if update is None else update.atoms(LeastNorm)
                widest = max((np.prod(sized(system.axes, sizes)) for system in systems), default=0)
                if update is None or widest > MOST_UNKNOWNS:
                    numeric.append(parameter)
            self._numeric = [
                NumericStep(group, self, posterior, self._rough)
                for group in groups(graph, tuple(self.plan.learned), tuple(numeric))
            ]
        return self._numeric

    def _update(
        self, parameter: Param, update: sp.Expr, values: dict, held: HeldPosterior, position: int
    ) -> np.ndarray:
        """By the closed form. Statistics that hold parameters are measured again, in `values`."""
        by_rows = {f for step in self._numeric or () if step.on_rows for f in step.group.factors}
        if on_rows := bool(by_rows and by_rows.intersection(self.plan.graph.using(parameter))):
            update = _from_residuals(self.plan.updates[parameter.name].expr)
        may_be_stale = position or on_rows or parameter in self._on_bounds
        if may_be_stale and (stale := _open_moments(update)):
            values.update(held.fold(partial(stale.measure, values=values), stale.merge).values)
        # At a huge shape the terms of its equation cancel, and a root would follow their rounding.
        is_noisy = update.has(FallingRoot) and np.max(values[parameter.key]) > _HUGE_SHAPE
        if is_noisy or out_of_range(update, values):
            return self.ascend(parameter, values, held)
        new = self.closed_form(parameter, update, values, held)
        bounded = parameter.prior is not None and parameter.domain not in ("real", "spd")
        if bounded and np.any((new < 0) | (new > 1) & (parameter.domain == "unit")):
            if self._rough:
                return values[parameter.key]
            raise SymlimitsError(
                f"The prior of {parameter.name!r} is infinite at the edge of its domain, and too "
                "little data holds an entry away from there, so there is no MAP estimate. Use a "
                "prior that is finite there, such as concentrations of 1 or more."
            )
        return self.allowed(parameter.name, new)

    def closed_form(
        self, parameter: Param, update: sp.Expr, values: Values, posterior: HeldPosterior
    ) -> Any:
        """Entries that the data says nothing about, as in an empty component, stay as they are."""
        new = evaluate(update, values)
        unknown = np.isnan(new)
        if blanks := _blanks(update, values):
            unknown |= new != evaluate(update, {**values, **blanks})
        self.infinite[parameter.name] = infinite = np.isinf(new) & ~unknown
        if np.count_nonzero(infinite):  # an ascent gets near enough
            new = np.where(infinite, self.ascend(parameter, values, posterior), new)
        if not np.count_nonzero(unknown):
            return new
        whole = {"simplex": (-1,), "spd": (-2, -1)}.get(parameter.domain, ())
        return np.where(np.any(unknown, whole, keepdims=True), values[parameter.key], new)


def _blanks(update: sp.Expr, values: Values) -> dict[str, Any]:
    """Its statistics with other values wherever their weight is 0, and so they mean nothing."""
    return {
        statistic.key: np.where(mass(values) == 0, np.pi, values[statistic.key])
        for statistic in statistics_in(update)
        if (mass := recipe(statistic).mass) is not None and not values[mass.key].all()
    }


@lru_cache(maxsize=256)
def _from_residuals(update: sp.Expr) -> sp.Expr:
    """The update with each mean taken as it is written, where the usual statistics would cancel."""

    def rule(mean: sp.Expr) -> sp.Expr:
        if any(isinstance(variable, Param) for variable in variables(mean)):
            return moment(sp.S.One, [mean.body], mean.scope)
        return in_statistics(mean)

    return replace_parts(update, Expect, rule)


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
        or (statistic.is_open and isinstance(opened(statistic.features[0])[1], sp.exp))
    ]


@lru_cache(maxsize=1024)
def _open_moments(update: sp.Expr) -> Moments | None:
    """The statistics of an update that hold parameters, and so go stale, or an engine's arrays."""
    stale = [s for s in statistics_in(update) if s.is_open or sp.Tuple(*s.features).has(RandomSlot)]
    return Moments(stale) if stale else None
