"""What the posterior says of each data point or step, laid out as the data was."""

import operator
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from ...errors import SymlimitsError
from ...graph import Node
from ..data.dataset import Chunk
from ..engines.base import Engine, is_discrete
from ..expectations.posterior import Marginal
from ..problem import Estimate, Question


def ask(estimate: Estimate, question: Question) -> list[Any]:
    """The answer for each chunk."""
    return estimate.ask(partial(_listed, question), operator.iadd)


def _listed(question: Question, *arguments: Any) -> list[Any]:
    return [question(*arguments)]


def laid_out(estimate: Estimate, node: Node, parts: list[Any]) -> Any:
    """The chunks' arrays or marginals for a node, as one."""
    if isinstance(parts[0], Marginal):
        each = ([getattr(part, field.name) for part in parts] for field in fields(Marginal))
        return Marginal(*(laid_out(estimate, node, arrays) for arrays in each))
    dataset = estimate.problem.setting.summary.dataset
    return None if parts[0] is None else dataset.laid_out(np.concatenate(parts), node.per_step)


def marginals(estimate: Estimate) -> dict[str, Marginal]:
    parts = ask(estimate, _marginals)
    latents = [node for node in estimate.problem.plan.graph.latents if not node.shared]
    return {n.name: laid_out(estimate, n, [part[n.name] for part in parts]) for n in latents}


def _marginals(engine: Engine, context: Any, chunk: Chunk, state: Any) -> dict[str, Marginal]:
    return engine.marginals(engine.recall(chunk, context, state))


def scores(estimate: Estimate) -> np.ndarray:
    return np.concatenate(ask(estimate, _scores))


def _scores(engine: Engine, context: Any, chunk: Chunk, state: Any) -> np.ndarray:
    if (found := engine.infer(chunk, context, state).per_point) is None:
        raise SymlimitsError(f"The {engine.name} engine has no score for each point.")
    return found


def modes(estimate: Estimate) -> dict[str, Any]:
    latents = estimate.problem.plan.graph.latents
    discrete = [node for node in latents if is_discrete(node) and not node.shared]
    if not discrete:
        raise SymlimitsError(
            "most_likely gives the joint mode of the discrete latents, and this network has none. "
            "posterior(data) has the mean of each latent."
        )
    parts = ask(estimate, _modes)

    def decoded(node: Node, stored: np.ndarray) -> np.ndarray:
        return np.rint(stored).astype(int) if node.states is None else stored.argmax(-1)

    return {
        node.name: laid_out(estimate, node, [decoded(node, part[node.name]) for part in parts])
        for node in discrete
    }


def _modes(engine: Engine, context: Any, chunk: Chunk, state: Any) -> dict[str, np.ndarray]:
    return engine.most_likely(chunk, context, state)
