"""All of EM for a plan: the update of each block, the M-step and F."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

import sympy as sp

from ..derive.expectations.rules import NoClosedMean
from ..derive.explicit.bounds import at_means, energy_bound, variational
from ..derive.m_step.sequence import MStep
from ..derive.posterior.blocks import BeliefNetBlock, LatentBlock, TruncatedBlock
from ..derive.posterior.exponential_form import entry_of
from ..derive.posterior.free_form import FreeFormBlock, derive_block
from ..derive.posterior.gaussian import GaussianBlock
from ..derive.posterior.plan import PosteriorPlan
from ..derive.program import EMProgram
from ..expressions import (
    Entry,
    Expect,
    NotDifferentiable,
    Param,
    Scope,
    Tensor,
    Total,
    Variable,
    derivative,
    fresh_indices,
    holds,
    variable_of,
    variables,
)
from ..families.finite import BERNOULLI, LOG_ZERO
from ..families.templates import where
from ..graph import Factor
from ..lowering import Statistic, in_statistics, moment, statistics_in
from ..lowering.statistics import is_random_matrix
from .free_form import FreeFormPart
from .gaussian import GaussianPart
from .statements import Call, Define, Local, Statement
from .workspace import Part, Workspace

Term = tuple[Factor, sp.Expr]  # a part of F, for one occurrence of the factor

_STATISTICS = [("r", "mean weight"), ("m", "mean"), ("C", "covariance")]  # by their features


class Listing(Workspace):
    """Raises `NoClosedMean` for a kind of block that it cannot write."""

    def __init__(self, plan: PosteriorPlan) -> None:
        super().__init__(plan.unknowns)
        self.plan, self.parts = plan, [self._part(*pair) for pair in enumerate(plan.blocks)]
        if self.graph.latents and not self.parts:
            raise NoClosedMean("has no formula but Bayes' rule")
        gaussians = [part for part in self.parts if isinstance(part, GaussianPart)]
        rules = tuple(part for part in self.parts if part not in gaussians)
        self.program = EMProgram(plan.unknowns, tuple(part.block for part in self.parts), rules)
        self.name_held_means(self.program)
        for part in self.parts:
            if isinstance(part, FreeFormPart):
                part.add_rules()
        for part in gaussians:
            if self.program.uses_draws or part.block.transformed:
                part.add_draws()

    def _part(self, number: int, block: LatentBlock) -> Part:
        if isinstance(block, FreeFormBlock):
            return FreeFormPart(self, block)
        if isinstance(block, GaussianBlock):
            return GaussianPart(self, block, number)
        if isinstance(block, BeliefNetBlock):
            return BeliefNetPart(self, block)
        if isinstance(block, TruncatedBlock) and (
            whole := derive_block(self.unknowns, block.nodes)
        ):
            return FreeFormPart(self, whole, is_truncated=True)
        raise NoClosedMean("is of a kind that has no statements")

    @cached_property
    def free_energy(self) -> list[Statement]:
        """The last statement gives F."""
        graph, terms = self.graph, []
        for node in (*graph.nodes.values(), *(prior.node for prior in graph.priors)):
            factors = [f for f in (*graph.factors, *graph.priors) if f.node == node]
            is_bound = not self.plan.approximation.bounded.isdisjoint(factors)
            meaning = "lower bound on the mean log density" if is_bound else "mean log density"
            array = self.named("log_p", "L", (), owners=[node], meaning=meaning, shown=[node])
            terms.append(Define(array, _per_point(self, [(f, self.energy(f)) for f in factors])))
        for part in self.parts:
            array = self.named(
                "entropy", "E", (), owners=part.nodes, meaning="entropy of q", shown=part.nodes
            )
            terms.append(Define(array, self.over_points(part.entropy())))
        total = sp.Add(*(term.variable for term in terms))
        return [*self.with_held(terms), Define(self.named("F", "F", ()), total)]

    # The M-step

    def m_step(self, updates: MStep) -> list[list[Statement]]:
        """The statements of each closed update in turn, and of all numeric ones together."""
        bounded = {v for factor in self.plan.approximation.bounded for v in factor.variables}
        steps: list[list[Statement]] = []
        numeric, place, measured = [], 0, set[Statistic]()
        for parameter, value, _ in updates._sequence():
            found: list[Statement] = []
            with suppress(NoClosedMean):
                if value is not None and parameter not in bounded:
                    found = self._closed(parameter, value, measured)
            if found := found or self._at_an_end(parameter):
                steps.append(found)
            else:
                place = place if numeric else len(steps)
                numeric.append(parameter)
        if numeric:
            steps.insert(place, [self._numeric(numeric)])
        return steps

    def _closed(
        self, parameter: Param, value: sp.Expr, measured: set[Statistic]
    ) -> list[Statement]:
        if any(map(is_random_matrix, variables(value))):
            value = in_statistics(value)  # which keeps a trace whole, as its mean needs
        known = set(measured)
        statements = [line for s in statistics_in(value) for line in self._measure(s, known)]
        statements.append(Define(parameter, self.explicit(self.renamed(value))))
        measured.update(statistic for statistic in known if not statistic.is_open)
        return statements

    def _measure(self, statistic: Statistic, known: set[Statistic]) -> Iterator[Statement]:
        """A mean weight, or a mean or a covariance under that weight."""
        if statistic in known:
            return
        known.add(statistic)
        at, scope = fresh_indices(statistic.axes), statistic.scope
        weight, *features = (entry_of(a, at) for a in (statistic.weight, *statistic.features))
        owners = [
            v for part in (*features, weight) for v in sorted(variables(part), key=str) if v.random
        ]
        letter, meaning = _STATISTICS[len(features)]
        if len(features) == 2:
            features = [feature - moment(weight, [feature], scope) for feature in features]
        mass = moment(weight, [], scope) if features else 1
        array = Tensor(Expect(sp.Mul(weight, *features), scope) / mass, *at)
        for needed in statistics_in(array):
            yield from self._measure(needed, known)
        named = self.named(
            statistic.name,
            rf"\bar{{{letter}}}",
            statistic.axes,
            domain=statistic.domain,
            shown=owners,
        )
        self.slots[statistic] = partial(Entry, named)
        yield Define(named, self.explicit(self.renamed(array)))

    def _at_an_end(self, parameter: Param) -> list[Statement]:
        """An end of a support that only normalises the density moves in as far as the data allows."""
        factor, *others = self.graph.using(parameter) + self.graph.priors_on(parameter)
        (indices, _, x, arguments), at = factor.whole, fresh_indices(parameter.axes)
        if others or factor.family.ends is None or not getattr(factor.node, "observed", False):
            return []
        slope = derivative(factor.family.log_density(x, *arguments), parameter, at)
        for end, how in zip(map(sp.S, factor.family.ends(*arguments)), ("min", "max"), strict=True):
            if (
                variable_of(end) == parameter
                and end.args[1:] == indices
                and factor.node not in variables(slope)
            ):
                if sum(parameter in variables(argument) for argument in arguments) == 1:
                    return [
                        Define(parameter, Tensor(self.summed(x, factor.scope, how=how), *indices))
                    ]
        return []

    def _numeric(self, parameters: list[Param]) -> Call:
        graph, terms, is_fenced = self.graph, [], False
        for factor in dict.fromkeys(
            f for p in parameters for f in graph.using(p) + graph.priors_on(p)
        ):
            terms.append((factor, self.energy(factor)))
            if not factor.bounding.isdisjoint(parameters):
                is_fenced, (indices, _, x, arguments) = True, factor.whole
                low, high = map(
                    sp.S, factor.family.ends(*arguments) if factor.family.ends else (x, x)
                )
                beyond = (where(excess, 1, 0) for excess in (low - x, x - high) if excess.is_finite)
                terms.append((factor, LOG_ZERO * self.mean_of(Total(sp.Add(*beyond), *indices))))
        return _maximum(self, parameters, terms, with_gradient=not is_fenced)


class BeliefNetPart(Part):
    """Independent bits on the bound of `derive.explicit.bounds`, whose ξ they raise too."""

    def __init__(self, space: Workspace, block: BeliefNetBlock) -> None:
        super().__init__(space, block)
        bounds = {factor: energy_bound([factor], block.xi) for factor in space.graph.factors}
        kinds = [
            ("phi", "probs", "r", "probability of a 1"),
            ("xi", "xi", r"\xi", "parameter of the bound"),
        ]
        for role, word, letter, meaning in kinds:
            for node in space.graph.nodes.values():
                if any(
                    variational(role, node) in variables(bound) for bound in bounds.values()
                ) or (role == "phi" and node in block.nodes):
                    array = space.named(
                        word, letter, node.axes, self.level, [node], "unit", meaning
                    )
                    space.slots[variational(role, node)] = partial(Entry, array)
                    self.stored.append(array)
        space.bounds = {factor: space.renamed(bound) for factor, bound in bounds.items()}

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return at_means(expr)

    def _entropies(self) -> Iterator[Term]:
        for node, probs in zip(self.nodes, self.stored, strict=False):
            at = fresh_indices(node.axes)
            yield (
                self.space.graph.factors_of(node)[0],
                Total(BERNOULLI.entropy(Entry(probs, *at)), *at),
            )

    def update(self) -> list[Statement]:
        return [_maximum(self.space, self.stored, [*self.space.bounds.items(), *self._entropies()])]

    def entropy(self) -> sp.Expr:
        return self.space.summed(sp.Add(*(term for _, term in self._entropies())), self.level)


def _per_point(space: Workspace, terms: Sequence[Term], level: Scope = Scope.SHARED) -> sp.Expr:
    sums = (space.summed(term, f.scope, level, length=space.length(f.node)) for f, term in terms)
    return space.over_points(sp.Add(*sums))


def _maximum(
    space: Workspace,
    unknowns: Sequence[Variable],
    terms: Sequence[Term],
    with_gradient: bool = True,
) -> Call:
    """A numeric search for the maximum of F, of which only the terms that move are kept."""
    moves = holds(*unknowns, *(xi for xi, array in space.held.items() if holds(*unknowns)(array)))
    terms = [(factor, sp.Add(*filter(moves, sp.Add.make_args(term)))) for factor, term in terms]
    value = space.named("value", "f", (), meaning="part of the free energy that changes")
    body, gradients = [Define(value, _per_point(space, terms))], []
    with suppress(NotDifferentiable):
        for unknown in unknowns if with_gradient else ():
            at, level = fresh_indices(unknown.axes), getattr(unknown, "level", Scope.SHARED)
            slopes = [(factor, space.slope(term, unknown, at)) for factor, term in terms]
            array = space.named("gradient", "g", unknown.axes, level, [unknown], meaning="gradient")
            gradients.append(Define(array, Tensor(_per_point(space, slopes, level), *at)))
        body += gradients
    local = Local("objective", unknowns, space.with_held(body), [line.variable for line in body])
    return Call("maximise", unknowns, [list(unknowns), [v.domain for v in unknowns]], local)
