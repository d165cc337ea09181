"""Names for the parts that a formula repeats or nests deeply: "where u_1 = …".

Written out, a map that is applied to its own result grows exponentially. With its shared parts
named, it is as long as the declaration was.
"""

from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NamedTuple

import sympy as sp

from ..expressions import Binder, Entry, Index, RandomSlot, Slot, Tensor, Total, Updated
from ..expressions.indices import _with_args
from .names import reached
from .sums import depth

_LONG = 80  # symbols in a formula, above which its repeats count
_REPEATS = 3  # how many times longer than its distinct parts a long formula may be
_DEEP = 12  # levels of nesting, above which a formula is cut up
_MOST_LEVELS = 5  # in a piece of a formula that was cut up
_LEAST_SIZE = 3  # of a part that is worth a name

Definition = tuple[sp.Expr, sp.Expr]


class _Form(NamedTuple):
    """Parts with the same number are the same function of their free indices, in this order."""

    number: int
    free: tuple[Index, ...]


class Abbreviations:
    """Those of one document. Each is defined once, where it is first used."""

    def __init__(self, expressions: Iterable[sp.Basic]) -> None:
        self._numbers: dict[object, int] = {}
        self._children: list[list[int]] = []
        self._names: dict[int, sp.Expr] = {}
        self._form, self._shortened = cache(self._find_form), cache(self._shorten)
        self._pending: list[Definition] = []
        self._unwieldy = set(filter(self._is_unwieldy, expressions))
        used = reached(
            (self._form(expr).number for expr in self._unwieldy), self._children.__getitem__
        )
        self._uses = Counter(child for number in used for child in self._children[number])

    def __call__(self, expr: sp.Basic) -> sp.Basic:
        return self._shortened(expr) if expr in self._unwieldy else expr

    def definitions(self) -> list[Definition]:
        """The names that were made since the last call. Each uses only those before it."""
        made, self._pending = self._pending, []
        return made

    def _is_unwieldy(self, expr: sp.Basic) -> bool:
        size, levels = _extent(expr)
        if levels > _DEEP or size <= _LONG:
            return levels > _DEEP
        distinct = reached([self._form(expr).number], self._children.__getitem__)
        return size > _REPEATS * sum(max(len(self._children[n]) - 1, 0) for n in distinct)

    def _find_form(self, part: sp.Basic) -> _Form:
        key: object
        children = [] if isinstance(part, Index) else list(map(self._form, part.args))
        if part.is_Add or part.is_Mul:  # sympy orders their arguments by the labels of indices
            children.sort(key=lambda child: child.number)
        free = list(dict.fromkeys(index for child in children for index in child.free))
        if isinstance(part, Index):
            key, free = (Index, part.size), [part]
        elif children:
            key = type(part), *((c.number, *map(free.index, c.free)) for c in children)
        else:
            key = type(part), part
        if key not in self._numbers:
            self._numbers[key] = len(self._children)
            self._children.append([] if _is_leaf(part) else [child.number for child in children])
        bound = part.bound if isinstance(part, Binder) else ()
        return _Form(self._numbers[key], tuple(i for i in free if i not in bound))

    def _shorten(self, part: sp.Basic) -> sp.Basic:
        if _is_leaf(part):
            return part
        number, free = self._form(part)
        if number not in self._names:
            short = _with_args(part, list(map(self._shortened, part.args)))  # no value changes
            size, levels = _extent(short)
            wanted = levels >= _MOST_LEVELS or (self._uses[number] > 1 and size >= _LEAST_SIZE)
            if not (wanted and _can_be_named(part)) or part in self._unwieldy:
                return short
            self._names[number] = _stand_in(len(self._names) + 1, part, free)
            value = Tensor.close(short, free) if free else short
            self._pending.append((self._names[number], value))
        return Entry(self._names[number], *free)


def _is_leaf(part: sp.Basic) -> bool:
    """Whether it prints as one symbol."""
    plain_entry = isinstance(part, Entry) and not part.base.args
    return not part.args or plain_entry or isinstance(part, Index | Updated)


@lru_cache(maxsize=50_000)
def _extent(part: sp.Basic) -> tuple[int, int]:
    """How many symbols it has when written out, and how many levels of brackets."""
    if _is_leaf(part):
        return int(not isinstance(part, Index)), 0
    sizes, depths = zip(*map(_extent, part.args), strict=True)
    opens = not (part.is_Mul or part.is_Pow or isinstance(part, Tensor))
    return sum(sizes) + isinstance(part, sp.Function), max(depths) + opens


def _can_be_named(part: sp.Basic) -> bool:
    """Only numbers are: not arrays, and not notation such as a distribution."""
    arithmetic = part.is_Add or isinstance(part, sp.Function | Total | Entry)
    return arithmetic or (part.is_Mul and _extent(part)[1] > 0)


def _stand_in(count: int, part: sp.Basic, free: tuple[Index, ...]) -> sp.Expr:
    shape, own = tuple(index.size for index in free), depth(part)
    name = (RandomSlot if own else Slot)(f"u_{count}", shape, identity=f"short {own}")
    name.per_step = own == 2
    return name
