"""A fit's q of the shared latents, extended to levels of a random effect that it has not seen.

No data bears on a new level. It gets the q that the fit would have given to a category without
rows: its prior, given the other shared latents. The q of all else stays as it is.
"""

from typing import Any

import numpy as np

from ....derive.posterior.free_form import own
from ....derive.program import EMProgram
from ....errors import SymlimitsError
from ....lowering import Values
from ...data.dataset import Chunk
from ...expectations.posterior import SharedQ
from ...kernels.natural_gradient import DenseMatrices, Energy, ascend, start
from ..stack import Stack
from .frame import ENTROPY, Arrays, Frame
from .free_form import FreeFormRunner
from .gaussian import GaussianRunner

_SWEEPS = 3  # new levels of one effect may depend on those of another
_ACCURACY = 1e-8


def at_new_sizes(
    program: EMProgram, runners: list[Any], values: Values, fitted: SharedQ
) -> SharedQ:
    """`runners` and `values` are for the same or larger sizes, and `fitted` is for its own."""
    assert fitted.arrays is not None and fitted.sizes is not None
    before = Frame(program.unknowns, Chunk({}, 1), {**values, **fitted.sizes}, {})
    after = Frame(program.unknowns, Chunk({}, 1), values, {})
    grown = []
    if len(runners) != len(fitted.arrays) or not all(map(_is_q_of, runners, fitted.arrays)):
        raise _too_entangled(runners)
    for runner, q in zip(runners, fitted.arrays, strict=True):
        small = runner.like(program, before.values)
        before.set(small, q := small.adopted(q) if isinstance(small, GaussianRunner) else q)
        if any(before.shape(node.axes) != after.shape(node.axes) for node in runner.block.nodes):
            grown.append((runner, small, q))
            q = runner.placeholder(after)
        after.set(runner, q)
    for runner, small, q in grown * _SWEEPS:
        if isinstance(runner, GaussianRunner) and runner.arrow:
            after.set(runner, _new_units(runner, small, before, after, q))
        elif isinstance(runner, GaussianRunner):
            after.set(runner, _NewEntries(runner, small, after, q).joined())
        else:
            after.set(runner, _free_form(runner, before, after, q))
    return SharedQ(list(after.q.values()), held=fitted.held)


def _is_q_of(runner: Any, q: Arrays) -> bool:
    """More levels can make a joint q too large, and the plan then has other blocks."""
    if isinstance(runner, GaussianRunner):
        return "cov" in q
    return np.ndim(q.get(runner.block.weights.key, 0)) == 2 + len(runner.block.unit)


def _too_entangled(runners: list[Any]) -> Exception:
    names = ", ".join(repr(node.name) for runner in runners for node in runner.block.nodes)
    return SymlimitsError(
        f"The posterior of {names} lists the joint values of all levels, so it cannot take a new "
        "one. Fit to a pandas Categorical that lists every label."
    )


def _free_form(runner: FreeFormRunner, before: Frame, after: Frame, old: Arrays) -> Arrays:
    """Where q is a product over the levels, new units join the old ones.

    Otherwise the natural parameters keep what the data gave them, and get the larger prior's share.
    """
    block, rank = runner.block, len(runner.block.unit)
    if all(before.shape(node.axes[rank:]) == after.shape(node.axes[rank:]) for node in block.nodes):
        runner.update(after, 0.0)
        prior, unit = after.q[runner], before.shape([index.size for index in block.unit])
        count, q = max(len(each[block.weights.key]) for each in (old, prior)), {}
        for key in prior:  # the two may differ in their number of states
            new, kept = (runner.with_states(each, key, count) for each in (prior, old))
            entry = np.broadcast_shapes(new.shape[2 + rank :], kept.shape[2 + rank :])
            q[key] = np.broadcast_to(new, (count, 1, *runner.states.unit, *entry)).copy()
            q[key][:, :, *map(slice, unit)] = kept
        return {**q, ENTROPY: q[ENTROPY][:1]}
    listed = (*block.finite, *block.numeric)
    if any(before.shape(node.axes) != after.shape(node.axes) for node in listed):
        raise _too_entangled([runner])
    states = {own(node).key: old[own(node).key] for node in listed}
    q, smaller = (runner.potentials(frame, states, 0.0) for frame in (after, before))
    for key, array in q.items():
        of_data = old.get(key, 0.0) - smaller[key]  # q keeps no constant term, and needs none
        q[key] = array + _padded(of_data, of_data.shape[:2] + array.shape[2:])
    weights = old[block.weights.key] if listed else np.ones((1, 1, *runner.states.unit))
    return {**old, **runner.defined(after, states | q), block.weights.key: weights}


def _new_units(
    runner: GaussianRunner, small: GaussianRunner, before: Frame, after: Frame, old: Arrays
) -> Arrays:
    """The prior is Gaussian, so q keeps what the data gave it and gets the larger one's share."""
    assert runner.arrow and small.arrow
    large, less, q = runner.arrow, small.arrow, runner.placeholder(after)
    kept = _old_entries(less, large)
    q["mean"][..., kept] = old["mean"]
    _, smaller_pull, smaller = small.target(before, 0.0).at(old)
    _, pull, precision = runner.target(after, 0.0).at(q)
    shapes = (array.shape for array in large.arrays(precision[None]))
    of_data = map(_padded, less.arrays(old["precision"] - smaller), shapes)
    whole = precision + large.matrix(large.pairs, list(of_data))[0]
    if runner.is_solved:  # its linear terms are gradients at 0, and not at the mean
        pull = pull - large.times(precision, q["mean"][0])
        smaller_pull = smaller_pull - less.times(smaller, old["mean"][0])
    pull[:, kept] -= smaller_pull
    shift, cov, _ = large.solve(whole, pull)
    return {**q, "mean": q["mean"] + shift, "cov": cov[None], "precision": whole[None]}


def _old_entries(small: Stack, large: Stack) -> np.ndarray:
    """Where each entry of the small stack lies in the large one."""
    places = large.split(np.arange(large.size))
    return np.concatenate([places[v.key][*map(slice, s)].ravel() for v, s in small.shapes.items()])


def _padded(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.pad(array, [(0, new - old) for new, old in zip(shape, array.shape, strict=True)])


class _NewEntries(DenseMatrices):
    """F as a function of the Gaussian of the new entries, beside the fitted one of the others."""

    def __init__(
        self, runner: GaussianRunner, small: GaussianRunner, frame: Frame, q: Arrays
    ) -> None:
        self.runner, self.frame, self.q = runner, frame, q
        self.old = _old_entries(small.stack, runner.stack)
        self.new = np.setdiff1d(np.arange(runner.stack.size), self.old)

    def _whole(self, mean: np.ndarray, cov: np.ndarray, slopes: Any = None) -> Arrays:
        """The q of all entries. The new ones may follow the old ones, with these slopes."""
        mixing = np.eye(self.runner.stack.size)
        mixing[np.ix_(self.new, self.old)] = 0.0 if slopes is None else slopes
        means, parts = np.zeros(len(mixing)), np.zeros(mixing.shape)
        for at, (m, c) in (self.old, (self.q["mean"], self.q["cov"])), (self.new, (mean, cov)):
            means[at], parts[np.ix_(at, at)] = m, c
        whole = parts if slopes is None else mixing @ parts @ mixing.T
        return {"mean": means[None, None], "cov": whole[None, None]}

    def _prior(self, mean: np.ndarray, cov: np.ndarray) -> list[Any]:
        energies = self.runner.energies(self.frame, self._whole(mean, cov), 0.0)
        return [np.sum(parts, 0)[0] for parts in zip(*(e for _, e in energies), strict=True)]

    def energy(self, mean: np.ndarray, cov: np.ndarray, rows: Any) -> Energy:
        value, gradient, precision = self._prior(mean, cov)
        return Energy(value, gradient[:, self.new], precision[:, *np.ix_(self.new, self.new)])

    def joined(self) -> Arrays:
        """The q of all entries, with the best Gaussian for the new ones."""
        mean, cov = np.zeros((1, len(self.new))), np.eye(len(self.new))[None]
        if self.runner.is_solved:  # its terms have no value to ascend, and are gradients at 0
            _, linear, precision = self._prior(mean, cov)
            pull = linear[:, self.new] - self.q["mean"][0] @ precision[0][self.old][:, self.new]
            mean, cov, _ = self.solve(precision[:, *np.ix_(self.new, self.new)], pull)
        else:
            mean, cov, *_ = ascend(self, start(self, mean, cov), _ACCURACY)[0]
        coupling = self._prior(mean, cov)[2][0][np.ix_(self.new, self.old)]
        q = self._whole(mean, cov, None if self.runner.block.is_diagonal else -cov[0] @ coupling)
        return {**self.runner.placeholder(self.frame), **q, "precision": np.linalg.inv(q["cov"])}
