"""einsum as a cached plan of matrix products."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import compress
from typing import Any

import numpy as np

from .one_hot import OneHot

_SMALL = 1500  # below this many multiplications, numpy's own loop beats any plan
_SHORT = 5  # a loop over an axis of up to this size costs more than its work
_MANY = 512  # entries, from which another layout is worth a copy
_LONG_BATCH = 200  # of products of small matrices, for which a call to BLAS costs too much
_BATCH_LETTERS = "VWXYZ"

Shapes = tuple[tuple[int, ...], ...]
Operand = tuple[str, np.ndarray]  # with its subscripts
Step = Callable[[np.ndarray, np.ndarray], np.ndarray]


def contract(subscripts: str, *operands: Any) -> np.ndarray:
    """`np.einsum`, where an axis of size 1 broadcasts and a "..." not in the output is summed."""
    shapes = tuple([operand.shape for operand in operands])
    if OneHot in map(type, operands):
        return _by_index(*_spelled(subscripts, shapes), operands)
    return _plan(subscripts, shapes)(*operands)


def long_last(array: Any) -> Any:
    """The same array, laid out in memory so that numpy's inner loop runs along a long axis.

    The results of elementwise functions inherit that layout.
    """
    if type(array) is not np.ndarray or array.size < _MANY:
        return array
    orders = _better_order(array.shape, array.strides)
    return array.transpose(orders[0]).copy().transpose(orders[1]) if orders else array


@lru_cache(maxsize=4096)
def _better_order(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[Any, Any] | None:
    """The order that has the short axes first, and its inverse. None if the layout will do."""
    in_memory = sorted(range(len(shape)), key=lambda axis: (shape[axis] > 1, -strides[axis]))
    if shape[in_memory[-1]] > _SHORT or max(shape) <= _SHORT or not strides[in_memory[-1]]:
        return None
    order = sorted(in_memory, key=lambda axis: shape[axis] > _SHORT)
    return order, np.argsort(order).tolist()


def _spelled(subscripts: str, shapes: Shapes) -> tuple[list[str], str, dict[str, int]]:
    """The terms and the output with letters for the "...", and the size of each letter."""
    written, output = subscripts.split("->")
    terms, depth = [], 0
    for term, shape in zip(written.split(","), shapes, strict=True):
        batch = len(shape) - len(term.replace("...", ""))
        depth = max(depth, batch)
        terms.append(term.replace("...", _BATCH_LETTERS[len(_BATCH_LETTERS) - batch :]))
    output = output.replace("...", _BATCH_LETTERS[len(_BATCH_LETTERS) - depth :])
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        sizes.update({c: n for c, n in zip(term, shape, strict=True) if sizes.get(c, 1) == 1})
    return terms, output, sizes


def _by_index(
    terms: list[str], output: str, sizes: dict[str, int], operands: Sequence[Any]
) -> np.ndarray:
    """Look the other operands up at the one-hot ones' indices, contract, and add up by index."""
    hot = {n: terms[n][a.axis] for n, a in enumerate(operands) if isinstance(a, OneHot)}
    indices = {n: _squeezed(terms[n], operands[n].states) for n in hot}
    rows = "".join(dict.fromkeys("".join(term for term, _ in indices.values())))
    if not set(rows).isdisjoint(hot.values()) or any(len(set(t)) < len(t) for t in terms):
        return contract(f"{','.join(terms)}->{output}", *map(np.asarray, operands))
    # Where each letter stands, on the axes `rows` along which any index varies.
    at = dict(zip(rows, np.indices([sizes[c] for c in rows], sparse=True), strict=True))
    pairs = []
    for n, letter in hot.items():
        term, states = indices[n]
        found = np.einsum(f"{term}->{''.join(c for c in rows if c in term)}", states)
        found = found.reshape([sizes[c] if c in term else 1 for c in rows])
        if letter in at:
            if not (agree := found == at[letter]).any():  # as where no vertex links to itself
                return np.zeros([sizes[c] for c in output])
            pairs.append((rows, 1.0 * agree))
        at.setdefault(letter, found)
    tables: list[Operand] = []
    for n, (term, operand) in enumerate(zip(terms, operands, strict=True)):
        if n in hot:
            pairs.append((term.replace(hot[n], ""), operand.values.squeeze(operand.axis)))
        else:
            (pairs if set(term).isdisjoint(hot.values()) else tables).append((term, operand))
    if len(hot) == len({*hot.values()}) == 2 and len(rows) == 1 and rows not in output:
        found = _by_sparse_table([*hot.values()], rows, at, pairs, tables, output, sizes)
        if found is not None:
            return found
    for term, operand in tables:
        order = sorted(term, key=lambda c: c not in at)
        operand = operand.transpose([term.index(c) for c in order])
        key = [at[c] * (size > 1) for c, size in zip(order, operand.shape, strict=True) if c in at]
        places = np.ravel_multi_index(tuple(key), operand.shape[: len(key)]) if key[1:] else key[0]
        flat = np.ascontiguousarray(operand).reshape(-1, *operand.shape[len(key) :])
        pairs.append((rows + "".join(order[len(key) :]), flat.take(places, 0)))
    if set(output).isdisjoint(hot.values()):
        return _product(pairs, output)

    binned, free = ([c for c in output if (c in at) == wanted] for wanted in (True, False))
    bins = [sizes[c] for c in binned]
    by_row = _product(pairs, rows + "".join(free))
    places = np.ravel_multi_index(tuple(at[c] for c in binned), bins)
    places = np.broadcast_to(places, by_row.shape[: len(rows)]).ravel()
    sums = _sums_by_place(places, by_row.reshape(len(places), -1), math.prod(bins))
    axes = [[*binned, *free].index(c) for c in output]
    return sums.reshape(*bins, *by_row.shape[len(rows) :]).transpose(axes)


def _squeezed(term: str, array: np.ndarray) -> Operand:
    """The operand without the axes along which it is only broadcast."""
    varies = [size > 1 and step for size, step in zip(array.shape, array.strides, strict=True)]
    return "".join(compress(term, varies)), array[*(slice(None) if v else 0 for v in varies), ...]


def _by_sparse_table(
    levels: list[str],
    row: str,
    at: dict[str, np.ndarray],
    others: list[Operand],
    tables: list[Operand],
    output: str,
    sizes: dict[str, int],
) -> np.ndarray | None:
    """Where rows only weigh pairs of levels, they are one sparse matrix. Nothing is gathered.

    `tables` are the operands that have an axis of levels. None if the product has another form.
    """
    from scipy.sparse import coo_array

    kept, gone = sorted(levels, key=lambda letter: letter not in output)

    def long(term: str, array: np.ndarray) -> set[str]:
        return {letter for letter, size in zip(term, array.shape, strict=True) if size > 1}

    weights = [pair for pair in others if row in long(*pair)]
    inner = [pair for pair in tables if gone in pair[0]]
    if gone in output or not inner or any(long(*pair) - {row} for pair in weights):
        return None
    if any(row in long(*pair) for pair in tables) or any(kept in term for term, _ in inner):
        return None
    rest = [pair for pair in (*others, *tables) if row not in long(*pair) and gone not in pair[0]]
    used = output + "".join(term for term, _ in rest)
    free = "".join(dict.fromkeys(c for term, _ in inner for c in term if c in used and c != row))
    table = _product(inner, gone + free)
    each = math.prod(a.ravel() for _, a in weights if any(a.strides) or a.flat[0] != 1)
    each, places = np.broadcast_to(each, sizes[row]), (at[kept].ravel(), at[gone].ravel())
    matrix = coo_array((each.astype(float), places), shape=(sizes[kept], sizes[gone]))
    summed = (matrix @ table.reshape(len(table), -1)).reshape(-1, *table.shape[1:])
    return _product([*rest, (kept + free, summed)], output)


def _product(operands: list[Operand], output: str) -> np.ndarray:
    terms, arrays = zip(*operands, strict=True)
    return contract(f"{','.join(terms)}->{output}", *arrays)


def _sums_by_place(places: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    from scipy.sparse import csc_array

    ones, ends = np.ones(len(places)), np.arange(len(places) + 1)
    return csc_array((ones, places, ends), shape=(count, len(places))) @ rows


@lru_cache(maxsize=4096)
def _plan(subscripts: str, shapes: Shapes) -> Callable[..., np.ndarray]:
    terms, output, sizes = _spelled(subscripts, shapes)
    if math.prod(sizes.values()) * len(terms) < _SMALL or (
        len(terms) == 1 and {*output} == {*sizes}
    ):
        return partial(np.einsum, f"{','.join(terms)}->{output}")
    if len(terms) == 1:
        return partial(_looped, f"{terms[0]}->{output}")
    first_steps = []
    for n, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        terms[n] = "".join(c for c, size in zip(term, shape, strict=True) if size != 1)
    for n, term in enumerate(terms):
        # A diagonal is taken, and an axis that no other operand has is summed, before any product.
        terms[n] = "".join(c for c in dict.fromkeys(term) if c in _needed(terms, output, n))
        first_steps += [(n, f"{term}->{terms[n]}")] if terms[n] != term else []

    def cost(pair: tuple[int, int]) -> float:
        """Memory traffic counts for more than arithmetic."""
        letters = set(terms[pair[0]] + terms[pair[1]])
        kept = letters & _needed(terms, output, *pair)
        return math.prod(sizes[c] for c in letters) / 16 + math.prod(sizes[c] for c in kept)

    steps = []
    while len(terms) > 1:  # the cheapest pair first
        first, second = min(((a, b) for b in range(len(terms)) for a in range(b)), key=cost)
        kept = _needed(terms, output, first, second)
        step, result = _step(terms.pop(second), terms.pop(first), kept, sizes)
        steps.append((first, second, step))
        terms.append(result)
    order = [terms[0].index(c) for c in output if sizes[c] != 1]
    result_shape = [sizes[c] for c in output]

    def run(*operands: np.ndarray) -> np.ndarray:
        stack = [operand.squeeze() for operand in operands]
        for n, written in first_steps:
            stack[n] = _looped(written, stack[n])
        for first, second, step in steps:
            stack.append(step(stack.pop(second), stack.pop(first)))
        return stack[0].transpose(order).reshape(result_shape)

    return run


def _needed(terms: list[str], output: str, *without: int) -> set[str]:
    """The letters of the output, and of all terms but those at these positions."""
    return set(output).union(*(term for n, term in enumerate(terms) if n not in without))


def _looped(subscripts: str, *operands: np.ndarray) -> np.ndarray:
    return np.einsum(subscripts, *map(long_last, operands))


def _step(left: str, right: str, kept: set[str], sizes: dict[str, int]) -> tuple[Step, str]:
    """The product of two operands, summed over the letters that are not `kept`, and its term."""

    def size(letters: Iterable[str]) -> int:
        return math.prod(sizes[c] for c in letters)

    # In the order of the larger operand, which then needs no transposed copy.
    shared = [c for c in max(left, right, key=size) if c in left and c in right]
    batch, summed = [c for c in shared if c in kept], [c for c in shared if c not in kept]
    rows, columns = [c for c in left if c not in right], [c for c in right if c not in left]
    if size(columns) < size(rows) and size(columns) <= _SHORT:  # so the long axis comes last
        step, result = _step(right, left, kept, sizes)
        return (lambda a, b: step(b, a)), result
    result = "".join(batch + rows + columns)
    are_small = size(batch) >= _LONG_BATCH and size(rows + summed + columns) <= _SHORT**2
    if not summed or not (rows or columns) or are_small:
        return partial(_looped, f"{left},{right}->{result}"), result

    def arranged(term: str, *groups: list[str]) -> Callable[[np.ndarray], np.ndarray]:
        """A stack of matrices. If that takes a copy, this runs along their longer side."""
        is_tall = size(groups[1]) <= _SHORT < size(groups[0])
        first, second = groups[::-1] if is_tall else groups
        order = [term.index(c) for c in batch + first + second]
        shape = [*(sizes[c] for c in batch), size(first), size(second)]
        if is_tall:
            return lambda array: array.transpose(order).reshape(shape).mT
        return lambda array: array.transpose(order).reshape(shape)

    as_left, as_right = arranged(left, rows, summed), arranged(right, summed, columns)
    shape = [sizes[c] for c in result]
    times = np.matmul if batch else np.dot  # matmul holds the GIL if its result is small
    return (lambda a, b: times(as_left(a), as_right(b)).reshape(shape)), result
