"""Declaring nodes and chains."""

import inspect
import uuid
from collections.abc import Callable, Iterable, Sequence

import sympy as sp

from ..errors import SymlimitsError, naming
from ..expressions import (
    Dim,
    Input,
    Previous,
    RandomVariable,
    Shape,
    Variable,
    canonical_order,
)
from ..expressions.symbols import checked_latex, checked_name, checked_shape, checked_size
from ..families import Distribution
from .arguments import Conditional, read_conditional

Size = int | Dim  # an int, or a dim
ShapeLike = Size | Sequence[Size]


class Node(RandomVariable):
    """A random variable of a network. A chain has two conditionals: first step, and the rest."""

    observed: bool
    conditionals: tuple[Conditional, ...]
    parents: tuple[Variable, ...]  # nodes and inputs
    previous: Previous | None
    length: sp.Expr | None  # that of the chain or plate along which it repeats, if one is known
    repeat: sp.Expr | None  # the size of a plate that it declares itself


def _domain(conditional: Conditional) -> str:
    """The support, narrowed where its ends show that."""
    support, ends = conditional.family.support, conditional.ends
    if support != "real" or not (ends and ends[0].is_nonnegative):
        return support
    return "unit" if (1 - ends[1]).is_nonnegative else "positive"


def _traits(conditional: Conditional, axes: Shape, latex: str | None) -> dict:
    categorical = conditional.family.support == "categorical"
    return {
        "shape": axes[:-1] if categorical else axes,
        "states": axes[-1] if categorical else None,
        "domain": _domain(conditional),
        "latex": checked_latex(latex, "the node"),
    }


def _node(
    name: str, traits: dict, length: sp.Expr, previous: Previous | None, *conditionals: Conditional
) -> Node:
    """Makes a latent node. `length` is that of its own chain or plate, or None."""
    used = frozenset().union(*(conditional.variables for conditional in conditionals))
    if stray := [v for v in used if isinstance(v, Previous) and v != previous]:
        raise SymlimitsError(f"Only the chain {stray[0].name!r} itself may use its previous step.")
    parents = sorted((v for v in used if isinstance(v, Node | Input)), key=canonical_order)
    lengths = {length, *(getattr(parent, "length", None) for parent in parents)} - {None}
    if len(lengths) > 1:
        raise SymlimitsError(f"It would repeat along {too_many_lengths(lengths)}")
    node = Node(name, **traits, identity=uuid.uuid4().hex)
    node.observed, node.conditionals, node.parents = False, conditionals, tuple(parents)
    node.previous, node.length = previous, next(iter(lengths), None)
    node.repeat = length if previous is None else None
    node.per_step = length is not None or any(parent.per_step for parent in parents)
    return node


def too_many_lengths(lengths: Iterable[sp.Expr]) -> str:
    """The end of an error message."""
    return (
        f"chains or plates of different lengths, {' and '.join(sorted(map(str, lengths)))}. "
        "Give them one length, or make one of them an axis, with shape=."
    )


def _check_shared(node: Node, shared: object) -> None:
    if shared is not True:
        raise SymlimitsError(f"shared= is {shared!r}, but takes True or False.")
    if node.repeat is not None:
        raise SymlimitsError(
            "It cannot be both shared by all data points and repeated inside each. "
            "For an array that they share, use shape=."
        )
    if local := [parent.name for parent in node.parents if not parent.shared]:
        raise SymlimitsError(
            f"It is shared by all data points, but its parent {local[0]!r} differs from point to "
            "point. The parents of a shared node must be shared nodes too."
        )


def _check_parents(node: Node, parents: object) -> None:
    """Compares `parents=` with the true parents. Inputs may be listed or left out."""
    if isinstance(parents, str) or not isinstance(parents, Iterable):
        parents = [parents]
    stated = {str(getattr(parent, "name", parent)) for parent in parents}
    actual = {parent.name for parent in node.parents}
    if not {parent.name for parent in node.parents if isinstance(parent, Node)} <= stated <= actual:
        raise SymlimitsError(
            f"The stated parents are {sorted(stated)}, but its distribution uses {sorted(actual)}. "
            "Correct parents=, or leave it out."
        )


def latent(
    name: str,
    dist: Distribution,
    shape: ShapeLike | None = None,
    parents: object = None,
    *,
    repeat: Size | None = None,
    shared: bool = False,
    latex: str | None = None,
) -> Node:
    """A hidden node. Its shape and parents are read from the distribution, and checked if given.

    With `repeat=M` it is drawn M times in each data point, and so is every node that uses it. In
    expressions it has the shape of one draw. With `shared=True` it is drawn once for all the data.
    """
    with naming(f"Node {checked_name(name, 'node')!r}"):
        conditional, axes = read_conditional(dist, shape)
        traits, length = _traits(conditional, axes, latex), checked_size(repeat, "repeat=")
        node = _node(name, traits, length, None, conditional)
        if parents is not None:
            _check_parents(node, parents)
        if shared is not False:
            _check_shared(node, shared)
            node.shared = True
    return node


def observed(
    name: str,
    dist: Distribution,
    shape: ShapeLike | None = None,
    parents: object = None,
    *,
    repeat: Size | None = None,
    latex: str | None = None,
) -> Node:
    """A node that the data holds. Its shape, parents and `repeat` are as for `latent`."""
    node = latent(name, dist, shape, parents, repeat=repeat, latex=latex)
    node.observed = True
    return node


def chain(
    name: str,
    first: Distribution,
    step: Callable[[sp.Expr], Distribution],
    length: Size,
    *,
    shape: ShapeLike | None = None,
    latex: str | None = None,
) -> Node:
    """A latent Markov chain. It has one step's shape, and a node that uses it repeats each step."""
    with naming(f"Node {checked_name(name, 'chain')!r}"):
        (steps,) = checked_shape([length], "its length")
        start, axes = read_conditional(first, shape)
        _check_step(step)
        traits = _traits(start, axes, latex)
        if start.family.ends is not None:  # later steps need not stay within the first one's ends
            traits["domain"] = start.family.support
        previous = Previous(name, **traits)
        onward, step_axes = read_conditional(step(previous), traits["shape"])
        if (onward.family.support, step_axes) != (start.family.support, axes):
            raise SymlimitsError(
                f"The first step is {start.family.support} with axes {axes}, but later steps are "
                f"{onward.family.support} with axes {step_axes}. They must agree."
            )
        return _node(name, traits, steps, previous, start, onward)


def _check_step(step: Callable) -> None:
    try:
        inspect.signature(step).bind("previous")
    except (TypeError, ValueError):
        raise SymlimitsError(
            "step must be a function of the previous step alone: step=lambda previous: "
            "sl.Normal(...). For what varies with time, use sl.input(..., per_step=True) in it."
        ) from None
