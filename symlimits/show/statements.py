"""The statements of a listing as equations, and its kernels as words and recursions."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import sympy as sp

from ..expressions import Entry, Inverse, LogSumExp, Scope, Tensor, Total, Variable, fresh_indices
from ..listing import Call, Define, Named, Statement, Workspace
from ..listing.gaussian import solved
from ..listing.workspace import softmax
from ..printing import Block, Equation, Paragraph, Timeless, joined, phrase, prose
from ..printing.sums import depth

# #1 stands for a kernel's outputs.
_KERNELS = {
    "joint_states": "In #1, the first index runs over all joint values of the nodes.",
    "best_states": "In #1, each data point has its own set of joint values of the nodes. A swap of "
    "one for a more probable one raises $F$, and such values are sought by flipping bits.",
    "normal_rule": "A mean under a standard normal is a sum over the nodes and weights #1: evenly "
    "spaced from $-8$ to $8$, with weights that follow the density and sum to 1.",
    "from_blocks": "Join these blocks into #1, over all entries of the nodes. The blocks that are not "
    "given are 0, or follow by symmetry.",
    "block_of": "The blocks of the joint arrays that belong to single nodes are #1.",
    "draw": "Take fixed quasi-random draws of the Gaussian, and minus the gradient of its log "
    "density at each. Those are #1.",
    "quadrature": "Take the nodes and widths #1 of a quadrature rule that covers the integrand "
    "below: the whole numbers with width 1 for a count, and else a grid on the real line, centred "
    "on the mass of $q$. Then",
    "maximise": "There is no closed form for #1, so $F$ is maximised numerically in #1, from the "
    "present values and within their domains. That takes",
    "ascend": "At the present moments, evaluate the objective and its derivatives.",
}


class Instruction(Paragraph):
    """The words that stand for some calls of one kernel."""

    def __init__(self, calls: Sequence[Call]) -> None:
        defined = calls[0].local.results if calls[0].local else ()
        outputs = joined(Timeless(v) for call in calls for v in call.outputs if v not in defined)
        super().__init__(prose(_KERNELS[calls[0].kernel], outputs))
        self.calls = calls


def equation(statement: Define, relation: str = "") -> Equation:
    variable, array = statement
    level, ranges = getattr(variable, "level", Scope.SHARED), []
    if level is Scope.NEXT:
        ranges = [phrase("t > 1")]
    relation = relation or ("=" if isinstance(variable, Named) else "←")
    return Equation(variable, array, relation, ranges=ranges, at_first=depth(variable) < 2)


def blocks_for(space: Workspace, statements: Iterable[Statement]) -> Iterator[Block]:
    for kernel, run in itertools.groupby(statements, lambda own: getattr(own, "kernel", None)):
        calls = list(run)
        if kernel is None:
            yield from (equation(statement) for statement in calls)
        elif kernel == "forward_backward":
            yield from _forward_backward(space, *calls[0].arguments[:2], *calls[0].outputs)
        elif kernel == "smooth":
            yield from _smoother(space, *calls[0].arguments[:3], *calls[0].outputs)
        else:
            yield Instruction(calls)
            yield from blocks_for(space, calls[0].local.body if calls[0].local else ())
            if kernel == "ascend":
                yield from _natural_step(space, calls[0])


def legend(blocks: Iterable[Block], known: set[Variable]) -> Iterator[Paragraph]:
    """What the arrays that these equations define are, unless they are `known`."""
    lefts = dict.fromkeys(block.left for block in blocks if isinstance(block, Equation))
    new = [left for left in lefts if getattr(left, "meaning", "") and left not in known]
    known.update(new)
    meanings: dict[str, list[sp.Expr]] = {}
    for array in new:
        meanings.setdefault(array.meaning, []).append(Timeless(array))
    if new:
        clauses = (
            prose(f"#1 {'each give' if arrays[1:] else 'is'} the {meaning}", joined(arrays))
            for meaning, arrays in meanings.items()
        )
        yield prose("Here #1.", joined(clauses, ", and "))


def _like(space: Workspace, array: Named, name: str, letter: str, meaning: str) -> Named:
    return space.named(name, letter, array.axes, array.level, array.owners, array.domain, meaning)


def _forward_backward(
    space: Workspace, logits: Named, moves: Named, probs: Named, pairs: Named
) -> Iterator[Block]:
    *unit, j, k = fresh_indices(moves.axes)
    forward = _like(space, logits, "forward", r"\alpha", "logarithm of the forward message")
    backward = _like(space, logits, "backward", r"\beta", "logarithm of the backward message")
    own, ahead, behind = (partial(Entry, a, *unit) for a in (logits, forward, backward))
    move, arrived = Entry(moves, *unit, j, k), Entry(forward.earlier, *unit, j)
    step = partial(space.summed, scope=Scope.NEXT, level=Scope.STEP)
    yield prose("The chain's forward recursion runs from the first step to the last:")
    yield _shown(forward, own(k) + step(LogSumExp(arrived + move, j)), *unit, k)
    yield prose("The backward recursion runs from the last step to the first:")
    yield _shown(backward, step(LogSumExp(move + own(k) + behind(k), k), how="after"), *unit, j)
    yield prose("Together they give")
    yield _shown(probs, softmax(lambda i: ahead(i) + behind(i), k), *unit, k)
    log_pair = arrived + move + own(k) + behind(k) - LogSumExp(ahead(k) + behind(k), k)
    yield _shown(pairs, sp.exp(log_pair, evaluate=False), *unit, j, k)


def _smoother(
    space: Workspace,
    linear: Named,
    precision: Named,
    coupling: Named,
    mean: Named,
    cov: Named,
    cross: Named,
) -> Iterator[Block]:
    """The Kalman filter in information form, and the Rauch-Tung-Striebel smoother."""
    i, j, a, b, c, d = fresh_indices(linear.axes * 6)
    filtered = _like(space, cov, "filtered", "V", "covariance of a step given the next one")
    carried = _like(
        space, linear, "carried", "c", "linear coefficient with the earlier steps integrated out"
    )
    step = partial(space.summed, scope=Scope.NEXT, level=Scope.STEP)
    O, V = partial(Entry, coupling), partial(Entry, filtered)  # noqa: E741
    gain = O(i, a) * Entry(filtered.earlier, a, b)
    yield prose("The chain's forward recursion runs from the first step to the last:")
    matrix = Entry(precision, i, j) - step(Total(gain * O(j, b), a, b))
    yield _shown(filtered, Inverse(matrix, i, j, c, d), c, d)
    yield _shown(carried, Entry(linear, i) - step(Total(gain * Entry(carried.earlier, b), a, b)), i)
    yield prose("The backward recursion runs from the last step to the first:")
    pulled = Entry(carried, j) - step(Total(O(a, j) * Entry(mean, a), a), how="after")
    yield _shown(mean, Total(V(i, j) * pulled, j), i)
    spread = step(Total(O(c, a) * Entry(cov, c, d) * O(d, b), c, d), how="after")
    yield _shown(cov, V(i, j) + Total(V(i, a) * spread * V(b, j), a, b), i, j)
    yield _shown(cross, -Total(Entry(cov, c, i) * gain, i, a), c, b)


def _natural_step(space: Workspace, call: Call) -> Iterator[Block]:
    (mean, *covs), (value, gradient, *targets) = call.local.parameters, call.local.results
    precisions = call.outputs[len(covs) + 1 :]
    size = space.named("step_size", r"\tau", ())
    yield prose(
        "Take a natural-gradient step. Its size #1 starts at $1/2$, and is halved while the step "
        "would lower #2 or leave a precision that is not positive definite:",
        size,
        Timeless(value),
    )
    i, j = fresh_indices(mean.axes * 2)
    for old, target in zip(precisions, targets, strict=True):
        mixed = (1 - size) * Entry(old, i, j) + size * Entry(target, i, j)
        yield equation(Define(old, Tensor(mixed, i, j)), "←")
    shift = _like(space, mean, "direction", r"\delta", "direction of the step")
    if covs[1:]:
        yield from _smoother(space, gradient, *precisions, shift, *covs)
    else:
        yield from blocks_for(space, solved(gradient, *precisions, shift, *covs))
    yield equation(Define(mean, Tensor(Entry(mean, i) + size * Entry(shift, i), i)), "←")


def _shown(array: Named, entry: sp.Expr, *at: sp.Expr) -> Equation:
    return equation(Define(array, Tensor(entry, *at)))
