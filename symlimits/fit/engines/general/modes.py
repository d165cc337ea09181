"""The most probable state of a block's discrete nodes."""

import numpy as np

from ....derive.posterior.free_form import own
from ....expressions import Scope
from ....graph import Node
from ...kernels.discrete_chain.viterbi import viterbi
from .frame import Frame
from .free_form import PAIRS, FreeFormRunner


def modes(frame: Frame) -> dict[str, np.ndarray]:
    """By name, those of the latents that are not shared."""
    local = (r for r in frame.q if isinstance(r, FreeFormRunner) and r.level is not Scope.SHARED)
    found = (item for runner in local for item in _of_block(frame, runner).items())
    return {node.name: value for node, value in found if not node.observed}


def _of_block(frame: Frame, runner: FreeFormRunner) -> dict[Node, np.ndarray]:
    """Each node's value as it is stored, for each row. The continuous nodes are integrated out."""
    block, states, q = runner.block, runner.states, frame.q[runner]
    weights, rows = q[block.weights.key], frame.count(block.level)
    counts = [node for node in block.numeric if node.domain == "count"]
    window = frame.memory.get(block.states, (1,))[0]
    discrete = states.size * window ** sum(int(np.prod(states.shapes[node])) for node in counts)
    grouped = np.broadcast_to(weights, (len(weights), rows, *states.unit))
    grouped = grouped.reshape(discrete, -1, rows, *states.unit)
    probs = grouped.sum(1)
    if block.is_chain:  # the path chooses among the finite states, and each step among the rest
        path = _path(frame, probs.reshape(states.size, -1, *probs.shape[1:]).sum(1), q[PAIRS])
        finite = np.arange(discrete).reshape(-1, *[1] * path.ndim) // (discrete // states.size)
        probs = probs * (finite == path)
    best = probs.argmax(0)[None]
    best = best * grouped.shape[1] + np.take_along_axis(grouped.argmax(1), best, 0)
    found = {}
    for node in (*block.finite, *counts):
        values = q[own(node).key]
        at = best.reshape(best.shape + (1,) * (values.ndim - best.ndim))
        found[node] = np.take_along_axis(values, at, 0)[0]
    return found


def _path(frame: Frame, probs: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """q is a Markov chain, so its own first step and moves give its mode."""
    size, steps, *unit = probs.shape
    pairs, path = pairs.reshape(size, size, steps, *unit), np.zeros((steps, *unit), dtype=int)
    first, lengths = frame.rows(Scope.FIRST), frame.chunk.lengths
    assert lengths is not None
    log_moves = np.log(pairs / np.maximum(pairs.sum(1, keepdims=True), 1e-300))
    for place in np.ndindex(*unit):
        log_first, log_step = np.log(probs[:, :, *place][:, first].T), log_moves[:, :, :, *place]
        log_step = np.maximum(log_step.transpose(2, 0, 1), -1e200)
        path[:, *place] = viterbi(log_first, log_step, np.zeros((size, steps)), lengths)
    return path
