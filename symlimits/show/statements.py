"""The statements of a listing as equations, and its kernels as words and recursions."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import sympy as sp

from .. import expressions as ex
from ..expressions import Dim, Entry, LogSumExp, Scope, Tensor, Total, Variable, fresh_indices
from ..families.finite import LOG_ZERO
from ..listing import Call, Define, Named, Statement, Workspace
from ..listing.gaussian import solved
from ..listing.workspace import softmax
from ..printing import Block, Equation, Paragraph, Steps, Timeless, joined, phrase, prose, text
from ..printing.algebra import Norm, Softmax
from ..printing.layout import SPECIAL
from ..printing.names import parts_of
from ..printing.sums import depth

# #1 stands for a kernel's outputs.
_KERNELS = {
    "joint_states": "In #1, the first index runs over all joint values of the nodes.",
    "best_states": "In #1, each data point has its own set of joint values of the nodes. A swap of "
    "one for a more probable one raises $F$, and such values are sought by flipping bits.",
    "normal_rule": "A mean under a standard normal is a sum over the nodes and weights #1: evenly "
    "spaced from $-8$ to $8$, with weights that follow the density and sum to 1.",
    "from_blocks": "Join these blocks into #1. The others are 0, or follow by symmetry.",
    "block_of": "The blocks of the joint arrays that belong to single nodes are #1.",
    "draw": "Take #1: fixed quasi-random draws of the Gaussian, and minus its score at each.",
    "quadrature": "Take the nodes and widths #1 of a quadrature rule that covers the mass of $q$: "
    "for a count the whole numbers, with width 1, and else a grid on the real line. Then",
    "maximise": "Maximise $F$ numerically in #1, from the present values and within their domains:",
    "ascend": "At the present moments, evaluate the objective and its derivatives.",
}
_MEANINGS = {name: meaning for name, (_, _, meaning) in SPECIAL.items()}
_MEANINGS |= {"softplus": r"$\log(1 + \exp #2)$", "erf": "the error function"}
_MEANINGS |= {"inverse_mills": "the standard normal density over its distribution function"}
_ANY = Variable("a")
# Functions of a whole array: how each shows in text, an example, and its meaning.
_OF_ARRAYS = (
    ("softmax(", Softmax(_ANY), r"#1 is $\exp(#2)$ divided by the sum of its entries"),
    ("‖_F²", Norm(_ANY, 0), "#1 is the squared Frobenius norm (the sum of all squared entries)"),
)
_FORWARD = prose("The chain's forward recursion runs from the first step to the last:")
_BACKWARD = prose("The backward recursion runs from the last step to the first:")


class Instruction(Paragraph):
    """The words that stand for some calls of one kernel."""

    def __init__(self, calls: Sequence[Call]) -> None:
        outputs = (v for call in calls for v in call.outputs if v not in call.results)
        super().__init__(prose(_KERNELS[calls[0].kernel], joined(map(Timeless, outputs))))
        self.calls = calls


def equation(variable: Variable, entry: sp.Expr, *at: sp.Expr) -> Equation:
    """An arrow stands for a value that replaces another: a parameter's, or one that it reads."""
    ranges = [phrase("t > 1")] if getattr(variable, "level", None) is Scope.NEXT else []
    is_new = isinstance(variable, Named) and not entry.has(_STEP_SIZE)
    right, relation = Tensor(entry, *at) if at else entry, "=" if is_new else "←"
    return Equation(variable, right, relation, ranges=ranges, at_first=depth(variable) < 2)


def blocks_for(space: Workspace, statements: Iterable[Statement]) -> Iterator[Block]:
    for kernel, run in itertools.groupby(statements, lambda own: getattr(own, "kernel", None)):
        if kernel is None:
            yield from (equation(*line) for line in run if isinstance(line, Define))
            continue
        calls = [call for call in run if isinstance(call, Call)]
        if kernel in _KERNELS:
            yield from (Instruction(calls), *blocks_for(space, calls[0].body))
        yield from _RECURSIONS[kernel](space, calls[0]) if kernel in _RECURSIONS else ()


def legend(blocks: Iterable[Block], known: set[Variable]) -> Iterator[Paragraph]:
    """What the arrays that these equations define are, unless they are `known`."""
    meanings: dict[str, list[sp.Expr]] = {}
    for array in (block.left for block in blocks if isinstance(block, Equation)):
        if isinstance(array, Named) and array.meaning and array not in known:
            known.add(array)
            meanings.setdefault(array.meaning, []).append(Timeless(array))
    clauses = [prose(f"#1 for the {words}", joined(own)) for words, own in meanings.items()]
    yield from [prose("Here we write #1.", joined(clauses))] if clauses else ()


def notation(blocks: Sequence[Block]) -> Iterator[Paragraph]:
    """What the special functions, the norms and the infinities in these blocks stand for."""
    parts = parts_of(e for block in blocks for e in block.expressions())
    special = (part for part in parts if part.is_Function and type(part).__name__ in _MEANINGS)
    clauses = []
    for name, call in {type(call).__name__: call for call in sp.ordered(special)}.items():
        # Its orders and sizes stay.
        arguments = (x if x.is_Integer or isinstance(x, Dim) else _ANY for x in call.args)
        example = call.func(*arguments, evaluate=False)
        clauses.append(prose(f"#1 is {_MEANINGS[name]}", example, _ANY))
    # Matrix notation is found only as a formula is laid out, which is too slow to do for all.
    likely = set(filter(_may_show_as_function_of_array, parts))
    shown = text(Steps(own for own in blocks if likely and likely & parts_of(own.expressions())))
    clauses += [prose(words, call, _ANY) for sign, call, words in _OF_ARRAYS if sign in shown]
    sources = {part.source.name for part in parts if hasattr(part, "orders")}
    entropy = r"$\mathcal{H}$ with the subscript #1 is the entropy of that distribution"
    if clauses := clauses + [prose(entropy, name) for name in sorted(sources)]:
        yield prose("Throughout, #1.", joined(clauses))
    if any(part.is_Rational and abs(part) > -LOG_ZERO / 10 for part in parts):
        yield Paragraph("A product of ∞ and 0 counts as 0.")


def _may_show_as_function_of_array(part: sp.Basic) -> bool:
    if isinstance(part, sp.exp):
        return part.has(LogSumExp)
    return part.is_Pow and part.exp == 2 and len(ex.free_indices(part)) > 1


def _like(space: Workspace, array: Named, word: str) -> Named:
    return space.named(word, array.axes, array.level, array.owners, key=array)


def _forward_backward(space: Workspace, call: Call) -> Iterator[Block]:
    (logits, moves, _), (probs, pairs) = call.arguments, call.outputs
    forward, backward = (_like(space, logits, word) for word in ("forward", "backward"))
    *unit, j, k = fresh_indices(moves.axes)
    own, ahead, behind = (partial(Entry, array, *unit) for array in (logits, forward, backward))
    move, arrived = Entry(moves, *unit, j, k), Entry(forward.earlier, *unit, j)
    step = partial(space.row_sum, scope=Scope.NEXT, level=Scope.STEP)
    onward = move + own(k) + behind(k)
    yield from (_FORWARD, equation(forward, own(k) + step(LogSumExp(arrived + move, j)), *unit, k))
    yield from (_BACKWARD, equation(backward, step(LogSumExp(onward, k), how="after"), *unit, j))
    yield equation(probs, softmax(lambda i: ahead(i) + behind(i), k), *unit, k)
    log_pair = arrived + onward - LogSumExp(ahead(k) + behind(k), k)
    yield equation(pairs, sp.exp(log_pair, evaluate=False), *unit, j, k)


def _smoother(space: Workspace, call: Call) -> Iterator[Block]:
    """The Kalman filter in information form, and the Rauch-Tung-Striebel smoother."""
    (linear, precision, coupling, _), (mean, cov, cross) = call.arguments, call.outputs
    filtered, carried = _like(space, cov, "filtered"), _like(space, linear, "carried")
    *unit, i, j, a, b, c, d = fresh_indices([*linear.axes, *linear.axes[-1:] * 5])

    def entry(array: Named, *at: sp.Expr) -> sp.Expr:
        return Entry(array, *unit, *at)

    def define(array: Named, value: sp.Expr, *at: sp.Expr) -> Equation:
        return equation(array, value, *unit, *at)

    step = partial(space.row_sum, scope=Scope.NEXT, level=Scope.STEP)
    link, given = partial(entry, coupling), partial(entry, filtered)
    gain = link(i, a) * entry(filtered.earlier, a, b)
    matrix = entry(precision, i, j) - step(Total(gain * link(j, b), a, b))
    yield from (_FORWARD, define(filtered, ex.Inverse(matrix, i, j, c, d), c, d))
    yield define(carried, entry(linear, i) - step(Total(gain * entry(carried.earlier, b), a, b)), i)
    pulled = entry(carried, j) - step(Total(link(a, j) * entry(mean, a), a), how="after")
    yield from (_BACKWARD, define(mean, Total(given(i, j) * pulled, j), i))
    spread = step(Total(link(c, a) * entry(cov, c, d) * link(d, b), c, d), how="after")
    yield define(cov, given(i, j) + Total(given(i, a) * spread * given(b, j), a, b), i, j)
    yield define(cross, -Total(entry(cov, c, i) * gain, i, a), c, b)


def _natural_step(space: Workspace, call: Call) -> Iterator[Block]:
    (mean, *covs), (value, gradient, *targets) = call.parameters, call.results
    precisions, (i, j) = call.outputs[len(covs) + 1 :], fresh_indices(mean.axes * 2)
    words = (
        "Take a natural-gradient step from the last Gaussian, which may at first be any. Its size "
        "#1 is $1/2$. If that lowers #2, or leaves a precision that is not positive definite, "
        "undo it and try half the size:"
    )
    yield prose(words, size := _STEP_SIZE, Timeless(value))
    for old, target in zip(precisions, targets, strict=True):
        yield equation(old, (1 - size) * Entry(old, i, j) + size * Entry(target, i, j), i, j)
    shift = _like(space, mean, "shift")
    yield from blocks_for(space, solved(gradient, precisions, [shift, *covs]))
    yield equation(mean, Entry(mean, i) + size * Entry(shift, i), i)


_STEP_SIZE = Variable("step_size", latex=r"\tau")
_RECURSIONS = {"forward_backward": _forward_backward, "smooth": _smoother, "ascend": _natural_step}
