"""What the posterior says of each data point or step, laid out as the data was."""

import operator
from collections.abc import Iterable
from functools import partial

import numpy as np

from ...errors import SymlimitsError
from ...graph import Node
from ..data.dataset import Chunk
from ..engines.base import ChunkState, Context, Engine, is_discrete
from ..engines.general.predictive import Predictive
from ..engines.general.shared import WithShared
from ..expectations.posterior import Marginal
from ..problem import Estimate, Question


def by_node(estimate: Estimate, question: Question, nodes: Iterable[Node]) -> dict:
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
    return by_node(estimate, _marginals, [node for node in latents if not node.shared])


def _marginals(engine: Engine, context: Context, chunk: Chunk, state: ChunkState) -> dict:
    return engine.marginals(engine.recall(chunk, context, state))


def scores(estimate: Estimate) -> np.ndarray:
    """F of each data point, or with shared latents its log predictive density: (N,)."""
    if isinstance(engine := estimate.problem.engine, WithShared):
        return Predictive(estimate.problem.setting, engine.plan).scores(estimate.values)
    return np.concatenate(estimate.ask(_scores, operator.iadd))


def _scores(engine: Engine, context: Context, chunk: Chunk, state: ChunkState) -> list[np.ndarray]:
    if (found := engine.infer(chunk, context, state).per_point) is None:
        raise SymlimitsError(f"The {engine.name} engine has no score for each point.")
    return [found]


def modes(estimate: Estimate) -> dict[str, np.ndarray | list[np.ndarray]]:
    """The joint mode of the discrete latents that are not shared, as ints."""
    latents = estimate.problem.plan.graph.latents
    discrete = [node for node in latents if is_discrete(node) and not node.shared]
    if not discrete:
        raise SymlimitsError(
            "most_likely gives the joint mode of the discrete latents, and this network has none. "
            "posterior(data) has the mean of each latent."
        )
    return by_node(estimate, partial(_modes, discrete), discrete)


def _modes(nodes: list, engine: Engine, context: Context, chunk: Chunk, state: ChunkState) -> dict:
    found = engine.most_likely(chunk, context, state)
    return {
        n.name: np.rint(found[n.name]).astype(int) if n.states is None else found[n.name].argmax(-1)
        for n in nodes
    }
