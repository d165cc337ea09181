"""All of EM for a plan: the update of each block, the M-step and F."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import sympy as sp

from .. import expressions as ex
from ..derive.energy import inner_energy
from ..derive.expectations.rules import NoClosedMean
from ..derive.explicit.bounds import at_means, energy_bound, variational
from ..derive.m_step.sequence import MStep
from ..derive.m_step.updates import update_on_bound
from ..derive.posterior.blocks import BeliefNetBlock, LatentBlock, TruncatedBlock
from ..derive.posterior.free_form import FreeFormBlock, derive_block
from ..derive.posterior.gaussian import GaussianBlock
from ..derive.posterior.plan import PosteriorPlan
from ..derive.posterior.unknowns import Unknowns
from ..derive.program import EMProgram
from ..expressions import Entry, Param, Scope, Tensor, Total, fresh_indices, variables
from ..families.finite import BERNOULLI, LOG_ZERO
from ..families.templates import where
from ..lowering.statistics import Statistic, in_statistics, is_random_matrix, moment, statistics_in
from .free_form import FreeFormPart
from .gaussian import GaussianPart
from .outer import OuterPart
from .statements import Call, Define, Statement
from .workspace import Part, Term, Workspace


class Listing(Workspace):
    """Raises `NoClosedMean` for a kind of q that it cannot write.

    Without a plan it has no parts, and its means stay in brackets. `lack` then says why.
    """

    def __init__(self, unknowns: Unknowns, plan: PosteriorPlan | None, lack: str = "") -> None:
        super().__init__(unknowns)
        self.bounded = plan.approximation.bounded if plan else frozenset()
        self.is_iterative = plan is not None and not plan.needs_one_sweep
        self.lack, self.parts = lack, self._parts(plan) if plan else []
        if plan is None:
            return
        if self.graph.latents and not self.parts:
            raise NoClosedMean("it has no formula but Bayes' rule.")
        gaussians = [part for part in self.parts if isinstance(part, GaussianPart)]
        rules = tuple(part for part in self.parts if part not in gaussians)
        self.program = EMProgram(unknowns, tuple(part.block for part in self.parts), rules)
        for part in gaussians:
            if self.program.uses_draws or part.block.transformed:
                part.add_draws()
        self.hold_means(self.program)

    def _parts(self, plan: PosteriorPlan) -> list[Part]:
        if plan.outer is None:
            return list(map(self._part, plan.blocks))
        inner = Listing(plan.unknowns, replace(plan, outer=None))
        return [OuterPart(self, plan.outer, inner.parts)]

    def _part(self, block: LatentBlock) -> Part:
        if isinstance(block, TruncatedBlock) and (
            whole := derive_block(self.unknowns, block.nodes)
        ):
            return FreeFormPart(self, whole, is_truncated=True)
        return next(part for kind, part in _PARTS.items() if isinstance(block, kind))(self, block)

    @cached_property
    def free_energy(self) -> list[Statement]:
        """The last statement gives F."""
        terms: dict[sp.Symbol, list[Term]] = {}
        for factor in (*self.graph.factors, *self.graph.priors):
            array = self.named("log_p", owners=[factor.node])
            terms.setdefault(array, []).append(self.energy(factor))
        terms |= {self.named("entropy", owners=part.nodes): part.entropies() for part in self.parts}
        lines = self.with_held(Define(array, self.per_point(own)) for array, own in terms.items())
        return [*lines, Define(self.named("F"), sp.Add(*terms))]

    def m_step(self, updates: MStep) -> list[list[Statement]]:
        """The statements of each closed update in turn, and of all numeric ones together."""
        bounded = {v for factor in self.bounded for v in factor.variables}
        steps = list[list[Statement]]()
        numeric = list[Param]()
        place = 0
        measured = set[Statistic]()
        for parameter, value, _ in updates._sequence():
            found = list(self._at_an_end(parameter))
            with suppress(NoClosedMean):
                if value is not None and parameter not in bounded:
                    found = self._closed(parameter, value, measured)
                found = found or self._on_bound(parameter)
            if found:
                steps.append(found)
            else:
                place = place if numeric else len(steps)
                numeric.append(parameter)
        steps[place:place] = [[self._numeric(numeric)]] if numeric else []
        return steps

    def _closed(
        self, parameter: Param, value: sp.Expr, measured: set[Statistic]
    ) -> list[Statement]:
        if any(map(is_random_matrix, variables(value))):
            value = in_statistics(value)  # which keeps a trace whole, as its mean needs
        known = set(measured)
        lines = [*self._measure(value, known), Define(parameter, self.explicit(value))]
        measured.update(statistic for statistic in known if not statistic.is_open)
        return lines

    def _on_bound(self, parameter: Param) -> list[Statement]:
        """Where F holds a local bound, an update may raise it in closed form."""
        factors = self.graph.using(parameter)
        if not self.held or set(factors).isdisjoint(self.unknowns.bounded_factors):
            return []
        bound = sp.Add(*(f.count * ex.Expect(self.energy(f)[1], f.scope) for f in factors))
        value = update_on_bound(bound + inner_energy(self.graph.priors_on(parameter)), parameter)
        return [] if value is None else self.with_held([Define(parameter, self.explicit(value))])

    def _measure(self, expr: sp.Expr, known: set[Statistic]) -> Iterator[Statement]:
        """Its statistics: each is a mean weight, or a mean or a covariance under that weight."""
        for statistic in (statistic for statistic in statistics_in(expr) if statistic not in known):
            known.add(statistic)
            at, scope = fresh_indices(statistic.axes), statistic.scope
            arrays = statistic.weight, *statistic.features
            weight, *features = (ex.entry_of(array, at) for array in arrays)
            owners = [v for e in (*features, weight) for v in sp.ordered(variables(e)) if v.random]
            word = ("mass", "average", "scatter")[len(features)]
            if len(features) == 2:
                features = [feature - moment(weight, [feature], scope) for feature in features]
            mass = moment(weight, [], scope) if features else 1
            array = Tensor(ex.Expect(sp.Mul(weight, *features), scope) / mass, *at)
            yield from self._measure(array, known)
            domain = statistic.domain
            named = self.named(word, statistic.axes, Scope.SHARED, owners, domain, statistic)
            self.slots[statistic] = partial(Entry, named)
            yield Define(named, self.explicit(array))

    def _at_an_end(self, parameter: Param) -> Iterator[Statement]:
        """An end of a support that only normalises the density moves in until it meets the data."""
        factor, *others = self.graph.using(parameter) + self.graph.priors_on(parameter)
        indices, _, x, arguments = factor.whole
        uses = others + [argument for argument in arguments if parameter in variables(argument)]
        if factor.family.ends and len(uses) == 1 and factor.node in self.graph.observed:
            for end, how in zip(factor.family.ends(*arguments), ("min", "max"), strict=True):
                if parameter.axes == factor.node.axes and end == Entry(parameter, *indices):
                    log_p = factor.family.log_density(x, *arguments)
                    slope = ex.derivative(log_p, parameter, indices)
                    if factor.node not in variables(slope):
                        edge = self.row_sum(x, factor.scope, Scope.SHARED, how)
                        yield Define(parameter, Tensor(edge, *indices))

    def _numeric(self, parameters: list[Param]) -> Call:
        """Where they move the ends of a support, F has no gradient to follow."""
        graph, fences = self.graph, []
        factors = dict.fromkeys(f for p in parameters for f in graph.using(p) + graph.priors_on(p))
        moved = [factor for factor in factors if not factor.bounding.isdisjoint(parameters)]
        for factor in moved:
            indices, _, x, arguments = factor.whole
            low, high = map(sp.S, factor.family.ends(*arguments) if factor.family.ends else (x, x))
            excesses = (excess for excess in (low - x, x - high) if excess.is_finite)
            beyond = sp.Add(*(where(excess, 1, 0) for excess in excesses))
            fences.append((factor.scope, LOG_ZERO * self.mean_of(Total(beyond, *indices))))
        return self.maximum(parameters, [*map(self.energy, factors), *fences], smooth=not moved)


class BeliefNetPart(Part):
    """Independent bits on the bound of `derive.explicit.bounds`, whose ξ they raise too."""

    def __init__(self, space: Workspace, block: BeliefNetBlock) -> None:
        super().__init__(space, block)
        bounds = {factor: energy_bound([factor], block.xi) for factor in space.graph.factors}
        free = [f.node for f in bounds if variational("xi", f.node) in variables(bounds[f])]
        for role, word, nodes in ("phi", "probs", block.nodes), ("xi", "xi", free):
            for node in nodes:
                self.stored.append(space.named(word, node.axes, self.level, [node], "unit"))
                space.slots[variational(role, node)] = partial(Entry, self.stored[-1])
        space.bounds = {factor: space.renamed(bound) for factor, bound in bounds.items()}
        space.bounds |= {prior: prior.log_density for prior in space.graph.priors}

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return at_means(expr)

    def entropies(self) -> list[Term]:
        entries = map(ex.opened, self.stored[: len(self.nodes)])
        return [(self.level, Total(BERNOULLI.entropy(p), *at)) for at, p in entries]

    @cached_property
    def statements(self) -> list[Statement]:
        energies = map(self.space.energy, self.space.graph.factors)
        return [self.space.maximum(self.stored, [*energies, *self.entropies()])]


_PARTS = {FreeFormBlock: FreeFormPart, GaussianBlock: GaussianPart, BeliefNetBlock: BeliefNetPart}
