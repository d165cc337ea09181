"""The M-step of one group of parameters, where closed forms do not find the maximum."""

import itertools
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...derive.expectations.rules import ExpectationRule, resolved
from ...expressions import Maximum, NotDifferentiable, Scope
from ...expressions.budget import tree_size
from ...expressions.symbols import DISCRETE_DOMAINS
from ...lowering import Values
from ..diagnostics import Diagnostic, Kind
from ..expectations.posterior import ScopePosteriors
from ..optimise.bijectors import Coordinates
from ..optimise.newton import Ascent, Newton, StoppingRule
from ..optimise.quasi_newton import QuasiNewton
from . import degeneracy, nonsmooth
from .coefficients import unwrapped
from .constraints import Constraints
from .groups import Group, regressors
from .objective import HeldPosterior, Objective, objective, objective_of
from .smoothing import Smoothing, kinks_in
from .surface import Space, Surface

# The widest block of a Hessian. Between latents alone no data can make it ill-conditioned, so it
# must pay for itself in saved passes.
_WIDEST, _WIDEST_AMONG_LATENTS, _MOST_WORK = 600, 16, 1e9
_WIDEST_DESIGN, _WIDEST_FOR_A_START, _FAR_FROM_ZERO = 2500, 64, 30
_LONGEST_GRADIENT = 10_000  # nodes: that of a deeper nest takes too long to differentiate
_MOST_ENTRIES = 10_000  # of q for one point, for a Hessian between latents
_PARTLY = StoppingRule(steps=8, relative=0.05)  # where each step costs a pass over the data
_MOST_CLIMBS, _ROUGH_CLIMBS, _MOST_BLOCKS = 200, 20, 6
_TURNS_OFF = 10  # M-steps that a closed form takes over, once Newton's method finds it accurate
_ILL_CONDITIONED = 300  # a cancellation whose square shows in results that come from statistics
_OUT_OF_REACH = 1e-3  # a decrement below this, where no step gains, comes from rounding


class Found(NamedTuple):
    """Better values. The distance is the old ones' from the maximum, where it is known."""

    params: dict[str, Any]
    distance: float | None = None
    rounding: float = 0.0
    ill_conditioned: bool = False


class NumericStep:
    """One group's M-steps in one run. `rough` ones only have to find a start."""

    def __init__(
        self, group: Group, constraints: Constraints, posterior: HeldPosterior, rough: bool = False
    ) -> None:
        self.group, self.on_rows, self._turns_off = group, False, 0
        self._plan, self._constraints, self._rough = constraints.plan, constraints, rough
        self._bound = posterior.surrogate(self._plan.graph.using(*group.params))
        self._climber = QuasiNewton()
        self._space = Space(group, constraints, self._bound is None)
        self._moving: list[np.ndarray] = []  # the layouts, less what a softmax ignores
        self._dear: bool | None = None
        self._rules: set[tuple[Scope, ExpectationRule]] = set()
        random = {v.name for f in group.factors for v in (f.node, *f.variables) if v.random}
        self._latents = [node for node in self._plan.graph.latents if node.name in random]
        if len(group.params) > _MOST_BLOCKS:  # statistics have a term for each pair of them
            self._take_rows(posterior)

    def __call__(self, values: Values, posterior: HeldPosterior, fully: bool = False) -> Found:
        """Any gain makes an EM step, so a costly search ends early unless asked for `fully`."""
        fully = fully or not self._latents
        if self.group.kinks is not None:
            with suppress(nonsmooth.NoRows):
                free = {name: own.free for name, own in self._constraints.bijectors.items()}
                new = nonsmooth.maximise(self.group.kinks, values, posterior, free, fully)
                return Found({n: self._constraints.allowed(n, value) for n, value in new.items()})
        if self._rough and self._would_overfit(posterior):
            return Found({})
        if self._turns_off:
            self._turns_off -= 1
            return Found({})
        if self._has_hessian(posterior):
            try:
                return self._by_hessian(values, posterior, fully)
            except NotDifferentiable:  # the second derivative is too long
                self._is_affordable = False
        return self._climb(values, posterior, fully)

    def _by_hessian(self, values: Values, posterior: HeldPosterior, fully: bool) -> Found:
        surface = self._surface(values, posterior)
        x = self._space.encode(values)
        if self._has_kinks(posterior):
            ascent = self._smoothing.ascend(surface, x, fully)
            return Found(self._space.params(ascent.x), ascent.distance, self._smoothing.noise)
        ascent = self._by_newton(surface, x, fully)
        ill_conditioned = self._newton.cancellation > _ILL_CONDITIONED
        if (ill_conditioned or self._newton.is_singular) and self._take_rows(posterior):
            self._newton.forget()
            ascent = self._by_newton(self._surface(values, posterior), x, fully)
        params, distance = self._space.params(ascent.x), ascent.distance
        if ascent.stuck:
            params, distance = self._unstuck(self._surface(values, posterior), ascent)
        if not (ill_conditioned or self._newton.is_singular) and self._is_one_closed_form():
            self._turns_off = _TURNS_OFF
        return Found(params, distance, self._newton.noise, ill_conditioned)

    def diagnose(self, values: Values, posterior: HeldPosterior) -> list[Diagnostic]:
        if self.group.kinks is not None and not self.group.has_regressors:
            return []
        surface, x = self._surface(values, posterior), self._space.encode(values)
        with suppress(np.linalg.LinAlgError, NotDifferentiable):
            if self._has_hessian(posterior):
                smooth = self._smoothing.widest(surface, x) if self._has_kinks(posterior) else None
                found = degeneracy.diagnose(smooth or surface, x, self._moving)
                again = found and self._take_rows(posterior)
                return self.diagnose(values, posterior) if again else found
        found = degeneracy.by_gradients(surface, x, self._layouts)
        return found or (self._uncentred() if self.group.kinks is None else [])

    def _uncentred(self) -> list[Diagnostic]:
        """Without a Hessian, inputs far from 0 make a ridge on which every entry seems settled."""
        summary, graph = self._constraints.floors.summary, self._plan.graph
        data = {v for factor in self.group.factors for v in regressors(graph, factor)}
        far = sorted(
            repr(v.name)
            for v in data
            if (var := summary.variances.get(v.key)) is not None
            and np.any((var > 0) & (summary.means[v.key] ** 2 > _FAR_FROM_ZERO**2 * var))
        )
        message = (
            f"The maximum in {', '.join(p.name for p in self.group.params)} could not be "
            f"confirmed: there is no Hessian for so many entries or layers, and {', '.join(far)} "
            "lies far from 0 for its spread. Centre its columns."
        )
        return [Diagnostic(Kind.UNCONFIRMED, message)] * bool(far)

    @cached_property
    def _widest(self) -> int:
        if self._rough:
            return _WIDEST_FOR_A_START
        if self.group.has_regressors and not self._latents:
            return _WIDEST_DESIGN
        cheap = not self._latents or not self._energy.open
        return _WIDEST if cheap or self.group.has_regressors else _WIDEST_AMONG_LATENTS

    @cached_property
    def _layouts(self) -> list[np.ndarray]:
        return self._space.layouts(min(self._widest, _WIDEST))

    @property
    def _energy(self) -> Objective:
        graph, params = self._plan.graph, self.group.params
        if self._bound is not None:
            return objective(graph, params, self._bound)
        factors = tuple(unwrapped(graph, factor, params) for factor in self.group.factors)
        measured = frozenset(() if self.on_rows else self._plan.for_steps.statistics)
        return objective_of(factors, self._space.stand_ins, measured)

    @cached_property
    def _is_affordable(self) -> bool:
        rough = self._rough and self._latents
        if (rough or self._bound is not None) and not self.group.has_regressors:
            return False  # a bound has a term for each weight, where Q has one for each unit
        gradients = (self._plan.updates[p.name].gradient for p in self.group.params)
        if sum(tree_size(g) for g in gradients if g is not None) > _LONGEST_GRADIENT:
            return False
        shapes = [places.shape for places in self._layouts]
        work = max(_MOST_WORK, self._widest**3)
        return all(0 < n <= self._widest and rows * n**3 <= work for rows, n in shapes)

    def _has_hessian(self, posterior: HeldPosterior) -> bool:
        """Kinks that many states blur are left to L-BFGS: no Hessian sees their curvature."""
        if not self._is_affordable or (self._is_dear(posterior) and not self.group.has_regressors):
            return False
        kinks = self._open_kinks(posterior) if self._latents else ()
        discrete = all(node.domain in DISCRETE_DOMAINS for node in self._latents)
        return not kinks or (discrete and Maximum not in kinks)

    def _would_overfit(self, posterior: HeldPosterior) -> bool:
        """A start rests on a sample, whose classes a wide design may separate by chance."""
        if not (self.group.numeric and self.group.has_regressors):
            return False
        width = max(places.shape[1] for places in self._layouts)
        return width > max(_WIDEST / 4, max(posterior.counts.values()) / 5)

    def _is_dear(self, posterior: HeldPosterior) -> bool:
        """Whether q is so large that the products of a Hessian share little of their work."""
        if self._dear is None:
            passes = bool(self._latents and self._energy.open)
            self._dear = passes and posterior.fold(_entries_per_point, max) > _MOST_ENTRIES
        return self._dear

    def _has_kinks(self, posterior: HeldPosterior) -> bool:
        energy = self._energy
        return bool(kinks_in(energy.closed, energy.params) or self._open_kinks(posterior))

    def _open_kinks(self, posterior: HeldPosterior) -> set[type]:
        """Those that are left once q is applied."""
        energy = self._energy
        return {
            kind
            for scope, expr in energy.open
            if kinks_in(expr, energy.params)
            for own, rule in self._rules_of(posterior)
            if own == scope
            for kind in kinks_in(resolved(expr, rule), energy.params)
        }

    def _rules_of(self, posterior: HeldPosterior) -> set[tuple[Scope, ExpectationRule]]:
        self._rules = self._rules or posterior.fold(_rules, set.union)
        return self._rules

    def _is_one_closed_form(self) -> bool:
        """Whether that of one linear block, jointly with its offset, is the whole maximiser."""
        solved = ({s.parameter, s.jointly_with} for s in self._plan.steps if s.value is not None)
        whole = any(params.issuperset(self.group.params) for params in solved)
        return whole and not self.group.numeric and bool(self._plan.graph.latents)

    def _take_rows(self, posterior: HeldPosterior) -> bool:
        """Statistics square the design's condition number. Go over to its rows, if q has them."""
        if self.on_rows or self._plan.graph.latents or not self.group.has_regressors:
            return False
        self.on_rows = all(rule == ExpectationRule() for _, rule in self._rules_of(posterior))
        return self.on_rows

    def _surface(self, values: Values, posterior: HeldPosterior) -> Surface:
        """Q under this q. The first one shows which entries the maximisers have to move."""
        surface = Surface(self._space, self._energy, values, posterior)
        if not self._moving:
            x = self._space.encode(values)
            self._moving = degeneracy.without_shifts(surface, x, self._layouts)
            self._newton = Newton(self._space, self._moving)
            self._smoothing = Smoothing(Newton(self._space, self._moving, always_fresh=True))
        return surface

    def _by_newton(self, surface: Surface, x: np.ndarray, fully: bool) -> Ascent:
        effort = StoppingRule() if fully or not surface.energy.open else _PARTLY
        return self._newton.ascend(surface, x, effort)

    def _unstuck(self, surface: Surface, ascent: Ascent) -> tuple[dict[str, Any], float]:
        """Where Q is all but flat or straight, its gradient is a better guide than its Hessian."""
        self._newton.forget()
        params, value = self._space.params(ascent.x), surface(ascent.x)[0]
        found = self._climb({**surface.values, **params}, surface.posterior, False, jointly=True)
        climbed = params | found.params
        gain = surface(self._space.encode(climbed))[0] - value
        if gain > 1e-13 * (1 + abs(value)) + 4 * self._newton.noise:
            return climbed, max(ascent.distance, float(np.sqrt(2 * gain)))
        return params, ascent.distance if ascent.distance > _OUT_OF_REACH else 0.0

    def _climb(
        self, values: Values, posterior: HeldPosterior, fully: bool, jointly: bool = False
    ) -> Found:
        """L-BFGS. The distance is the largest share of an entry in the Newton decrement."""
        constraints = self._constraints
        if not (params := self.group.params if jointly else self.group.numeric):
            return Found({})
        energy, brief = objective(self._plan.graph, params, self._bound), posterior.is_cheap
        coordinates = Coordinates(constraints.bijectors, [parameter.name for parameter in params])
        function = constraints.in_coordinates(
            coordinates, lambda at: energy({**values, **at}, posterior)
        )
        x = start = coordinates.encode(values)
        first = function(start)
        scales = coordinates.scales(values, self._plan.curvatures_at(values))
        steps = self._climber.ascend(lambda at: first if at is start else function(at), x, scales)
        travelled, partly = 0.0, bool(energy.open) and not fully
        most = (_PARTLY.steps // 2 if self._dear else _PARTLY.steps) if partly else _MOST_CLIMBS
        most = 1 if partly and brief else min(most, _ROUGH_CLIMBS) if self._rough else most
        for x, step in itertools.islice(steps, most):  # noqa: B007
            travelled += step
            if step < (_PARTLY.relative * travelled if partly else 1e-12):
                break
        if x is start:
            return Found({})
        found = {name: constraints.allowed(name, v) for name, v in coordinates.decode(x).items()}
        return Found(found, float(np.sqrt(np.abs(first[1] * (x - start)).max())))


def _entries_per_point(q_by_scope: ScopePosteriors) -> float:
    """The most that an array of q has, which its states or quadrature nodes decide."""
    arrays = (a for q in q_by_scope.values() for a in (q.weights, *q.values.values()))
    tables = (array for array in arrays if isinstance(array, np.ndarray) and array.ndim > 1)
    return max((table.size / max(table.shape[1], 1) for table in tables), default=1)


def _rules(q_by_scope: ScopePosteriors) -> set[tuple[Scope, ExpectationRule]]:
    return {(scope, scope_q.rule) for scope, scope_q in q_by_scope.items()}
