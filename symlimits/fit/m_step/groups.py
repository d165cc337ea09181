"""Which parameters are maximised together, and how their Hessian falls into blocks."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ... import derive
from ...derive.m_step.kinks import Deviations, Heights, kinks
from ...expressions import Param, Variable, entries_of, variables
from ...graph import Factor, Graph
from .objective import factors_with


class Group(NamedTuple):
    """Parameters that meet in a factor. One at a time, they could crawl along a ridge."""

    params: tuple[Param, ...]
    numeric: tuple[Param, ...]  # those without a closed form
    factors: tuple[Factor, ...]
    has_regressors: bool
    kinks: Deviations | Heights | None = None  # a form of kinks that has an exact maximiser

    @property
    def leaders(self) -> tuple[Param, ...]:
        """The group takes its turn in the M-step with the first of these."""
        return self.params if self.has_regressors else self.numeric or self.params


def regressors(graph: Graph, factor: Factor) -> frozenset[Variable]:
    """The parents whose values the data gives, at whatever scale and shift it likes."""
    latents = {node.name for node in graph.latents}
    return frozenset(v for v in factor.variables if v.random and v.name not in latents)


@lru_cache(maxsize=1024)
def groups(graph: Graph, learned: tuple[Param, ...], numeric: tuple[Param, ...]) -> list[Group]:
    """The groups that closed forms alone do not serve."""

    def group(params: Sequence[Param], block: Deviations | Heights | None = None) -> Group:
        factors = factors_with(graph, *params)
        own = tuple(p for p in params if p in numeric)
        return Group(tuple(params), own, factors, any(regressors(graph, f) for f in factors), block)

    blocks = _exact_blocks(graph, learned, numeric)
    found = [group(block.params, block) for block in blocks]
    left = [p for p in learned if not any(p in block.params for block in blocks)]
    left = [p for p in left if p in numeric or not _stands_alone(graph, p, learned)]
    for members in _connected(graph, left):
        joint = group(members)
        if joint.numeric or _would_crawl(graph, joint):
            found.append(joint)
    return found


def _exact_blocks(
    graph: Graph, learned: tuple[Param, ...], numeric: tuple[Param, ...]
) -> list[Deviations | Heights]:
    """Two blocks that take turns at one kink can stall there, so a regression must be whole."""
    blocks = kinks(graph, numeric)
    movers = set(learned).difference(*(b.params for b in blocks if isinstance(b, Heights)))
    return [b for b in blocks if variables(b.loss.residual) & movers <= set(b.params)]


def _stands_alone(graph: Graph, parameter: Param, learned: Collection[Param]) -> bool:
    """Whether its closed form loses nothing by a turn of its own, as that of a variance does."""

    def is_the_spread(factor: Factor) -> bool:
        holders = [name for name, own in factor.arguments.items() if parameter in variables(own)]
        if factor.family.location in (None, *holders) or len(holders) > 1:
            return False
        return variables(factor.arguments[holders[0]]).intersection(learned) == {parameter}

    users = (f for f in factors_with(graph, parameter) if f.node != parameter)
    return parameter.domain in ("simplex", "spd") or all(map(is_the_spread, users))


def _would_crawl(graph: Graph, group: Group) -> bool:
    """Whether its closed forms, taking turns, could stop far short of their joint maximum."""
    solved = [derive.update(graph, parameter)._solved for parameter in group.params]
    if len(solved) > 1:
        return group.has_regressors or any(own and own.may_crawl for own in solved)
    return group.has_regressors and solved[0] is not None and solved[0].coupled


def _connected(graph: Graph, params: Sequence[Param]) -> list[list[Param]]:
    parts: list[tuple[set[Param], set[Factor]]] = []
    for parameter in params:
        members, factors = {parameter}, set(factors_with(graph, parameter))
        for part in [part for part in parts if part[1] & factors]:
            parts.remove(part)
            members, factors = members | part[0], factors | part[1]
        parts.append((members, factors))
    return [[p for p in params if p in members] for members, _ in parts]


@lru_cache(maxsize=1024)
def row_axes(group: Group) -> dict[str, tuple[int, ...]]:
    """The axes along which parameters fall into rows that share no term of Q.

    Rows are items, output units or components. A parameter that is left out is shared by them.
    """
    factor, *priors = group.factors
    if not all(isinstance(prior.node, Param) for prior in priors):
        return {}
    places = [
        {p: _axis(factor, p, position, priors) for p in group.params}
        for position in range(len(factor.cases[0].indices))
    ]
    largest = max(group.params, key=lambda p: (sum(a[p] is not None for a in places), len(p.axes)))
    places = [axes for axes in places if axes[largest] is not None]
    rows: dict[str, Any] = {p.name: tuple(axes[p] for axes in places) for p in group.params}
    return {name: axes for name, axes in rows.items() if axes and None not in axes}


def _axis(factor: Factor, parameter: Param, position: int, priors: list[Factor]) -> int | None:
    """The axis on which every use of the parameter has the factor's index of this position."""
    uses = [
        (use.args[1:], case.indices[position])
        for case in factor.cases
        for argument in case.arguments
        for use in entries_of(argument, parameter)
    ]
    separate = len(parameter.axes) - {"simplex": 1, "spd": 2}.get(parameter.domain, 0)
    for prior in priors:
        separate = min(separate, len(prior.whole.indices)) if prior.node == parameter else separate
    whole = any(not at for at, _ in uses)  # as the argument of a multivariate family
    if whole or not uses or any(parameter in prior.variables for prior in priors):
        return None
    return next((n for n in range(separate) if all(at[n] == index for at, index in uses)), None)
