"""What the posterior says of each data point or step, laid out as the data was."""

import operator
from collections.abc import Iterable
from functools import partial

import numpy as np
import sympy as sp

from ...derive.posterior.unknowns import level_of
from ...errors import SymlimitsError
from ...expressions import Entry, RandomSlot, Tensor, entry_at, fresh_indices, open_array, variables
from ...graph import Factor, Node, sized
from ...graph.intervals import interval_ends
from ...lowering import Values, evaluate
from ...lowering.gathering import by_levels
from ..data.dataset import Chunk
from ..engines.base import ChunkState, Context, Engine, is_discrete, marginal_of
from ..engines.general.predictive import Predictive
from ..engines.general.shared import WithShared
from ..expectations.posterior import Marginal, ScopePosterior
from ..problem import Estimate, Question


def _by_node(estimate: Estimate, question: Question, nodes: Iterable[Node]) -> dict:
    """Joins the chunks' answers, each of which has an array or a `Marginal` by node name."""
    answers = estimate.ask(lambda *arguments: [question(*arguments)], operator.iadd)
    dataset = estimate.problem.setting.summary.dataset

    def joined(node: Node, parts: list) -> Marginal | np.ndarray | list[np.ndarray] | None:
        if isinstance(parts[0], Marginal):
            return Marginal(*(joined(node, [vars(p)[f] for p in parts]) for f in vars(parts[0])))
        return None if parts[0] is None else dataset.laid_out(np.concatenate(parts), node.per_step)

    return {n.name: joined(n, [answer[n.name] for answer in answers]) for n in nodes}


def marginals(estimate: Estimate) -> dict[str, Marginal]:
    """The posterior of each latent that is not shared."""
    latents = estimate.problem.plan.graph.latents
    return _by_node(estimate, _marginals, [node for node in latents if not node.shared])


def _marginals(engine: Engine, context: Context, chunk: Chunk, state: ChunkState) -> dict:
    return engine.marginals(engine.recall(chunk, context, state))


def scores(estimate: Estimate) -> np.ndarray:
    """F of each data point, or with shared latents its log predictive density: (N,)."""
    if isinstance(engine := estimate.problem.engine, WithShared):
        return Predictive(estimate.problem.setting, engine.plan).scores(estimate.values)
    return np.concatenate(estimate.ask(_scores, operator.iadd))


def _scores(engine: Engine, context: Context, chunk: Chunk, state: ChunkState) -> list:
    return [engine.infer(chunk, context, state).per_point]


def modes(estimate: Estimate) -> dict[str, np.ndarray | list[np.ndarray]]:
    """The joint mode of the discrete latents that are not shared, as ints."""
    latents = estimate.problem.plan.graph.latents
    discrete = [node for node in latents if is_discrete(node) and not node.shared]
    if not discrete:
        raise SymlimitsError(
            "most_likely gives the joint mode of the discrete latents, and this network has none. "
            "posterior(data) has the mean of each latent."
        )
    return _by_node(estimate, partial(_modes, discrete), discrete)


def _modes(nodes: list, engine: Engine, context: Context, chunk: Chunk, state: ChunkState) -> dict:
    found = engine.most_likely(chunk, context, state)
    return {
        n.name: np.rint(found[n.name]).astype(int) if n.states is None else found[n.name].argmax(-1)
        for n in nodes
    }


def predictions(estimate: Estimate) -> dict[str, Marginal]:
    """The distribution of missing entries given the rest of the data.

    An entry with no children is a draw from its family, so its moments are those of the family,
    averaged under q. An entry that the engine infers has its moments in q itself.
    """
    setting = estimate.problem.setting
    inferred = {node.name for node in (*setting.summary.filled, *setting.summary.censored)}
    return _by_node(estimate, partial(_predict, inferred), setting.graph.observed)


def _predict(
    inferred: set[str], engine: Engine, context: Context, chunk: Chunk, state: ChunkState
) -> dict[str, Marginal]:
    q_by_scope, found = engine.infer(chunk, context, state).q_by_scope, {}
    for node in engine.graph.observed:
        factor = engine.graph.factors_of(node)[0]
        mean = np.asarray(chunk.values[node.key])
        var = np.zeros(mean.shape)
        seen = ~np.isnan(mean) if factor.seen is None else chunk.values[factor.seen.key] > 0
        low, high = (chunk.values.get(end.key) for end in interval_ends(node))
        seen = seen if low is None else low == high
        if not seen.all():
            scope_q = q_by_scope[level_of(node)]
            try:
                moments = _moments(factor, node.name in inferred, scope_q, context.values)
            except SymlimitsError as error:
                raise SymlimitsError(
                    f"The {engine.name} engine cannot predict node {node.name!r}: {error} Average "
                    "over draws from posterior(data) instead."
                ) from None
            seen = seen.reshape(seen.shape + (1,) * (mean.ndim - seen.ndim))
            mean, var = np.where(seen, mean, moments[0]), np.where(seen, 0.0, moments[1])
        found[node.name] = marginal_of(node, np.array(mean), var)
    return found


def _moments(
    factor: Factor, inferred: bool, scope_q: ScopePosterior, values: Values
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of every entry, by the law of total variance."""
    node, family = factor.node, factor.family
    if inferred:
        at = fresh_indices(node.axes)
        mean, var = Entry(node, *at), sp.S.Zero
    elif family.mean is None or family.variance is None:
        raise SymlimitsError(f"a {family.name} distribution has no mean.")
    else:
        own, mean = open_array(family.mean(*factor.whole.arguments))
        at, var = (*factor.whole.indices, *own), family.variance(*factor.whole.arguments)
        var = entry_at(var, own) if own else var
    means = _mean_by_row(mean, at, scope_q, values)
    if node.states is not None or node.domain == "binary":  # the mean says it all
        return means, means * (1 - means)
    centre = RandomSlot("predictive mean", node.axes)
    spread = var + (mean - Entry(centre, *at)) ** 2
    return means, _mean_by_row(spread, at, scope_q, {**values, centre.key: means[None]})


def _mean_by_row(entry: sp.Expr, at: tuple, scope_q: ScopePosterior, values: Values) -> np.ndarray:
    known = scope_q.within(values)
    try:
        array = Tensor(scope_q.rule.mean_of(by_levels(sp.S(entry))), *at)
    except SymlimitsError:
        array = None
    if array is None or any(variable.key not in known for variable in variables(array)):
        raise SymlimitsError("its moments have no closed form under this q.")
    shape = sized([index.size for index in at], values)
    weights = scope_q.weights.reshape(scope_q.weights.shape + (1,) * len(shape))
    # A state without weight must not count, even where its moment is infinite.
    terms = np.where(weights > 0, weights * evaluate(array, known), 0.0)
    return np.broadcast_to(terms, scope_q.weights.shape + shape).sum(0)
