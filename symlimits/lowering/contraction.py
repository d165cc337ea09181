"""einsum as a cached plan of matrix products."""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

_SMALL = 1500  # below this many multiplications, numpy's own loop beats any plan
_BATCH_LETTERS = "VWXYZ"

Step = Callable[[np.ndarray, np.ndarray], np.ndarray]


def contract(subscripts: str, *operands: np.ndarray) -> np.ndarray:
    """`np.einsum`, where an axis of size 1 broadcasts and a "..." not in the output is summed."""
    return _plan(subscripts, tuple([operand.shape for operand in operands]))(*operands)


@lru_cache(maxsize=4096)
def _plan(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> Callable[..., np.ndarray]:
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
    if len(terms) == 1 or math.prod(sizes.values()) * len(terms) < _SMALL:
        direct = f"{','.join(terms)}->{output}"
        return partial(np.einsum, direct)
    squeezed = [tuple(n for n in shape if n != 1) for shape in shapes]
    terms = [
        "".join(c for c, n in zip(term, shape, strict=True) if n != 1)
        for term, shape in zip(terms, shapes, strict=True)
    ]
    result_shape = tuple(sizes[c] for c in output)
    steps, order = _pair_up(terms, "".join(c for c in output if sizes[c] != 1), sizes)

    def run(*operands: np.ndarray) -> np.ndarray:
        stack = [operand.reshape(shape) for operand, shape in zip(operands, squeezed, strict=True)]
        for first, second, step in steps:
            stack.append(step(stack.pop(second), stack.pop(first)))
        return stack[0].transpose(order).reshape(result_shape)

    return run


def _pair_up(
    terms: list[str], output: str, sizes: dict[str, int]
) -> tuple[list[tuple[int, int, Step]], list[int]]:
    """Contract the cheapest pair first. Memory traffic counts for more than arithmetic."""
    terms, steps = list(terms), []

    def needed(first: int, second: int) -> set[str]:
        others = [term for n, term in enumerate(terms) if n not in (first, second)]
        return set(output).union(*others) & set(terms[first] + terms[second])

    def cost(pair: tuple[int, int]) -> float:
        work = math.prod(sizes[c] for c in set(terms[pair[0]] + terms[pair[1]]))
        return work / 16 + math.prod(sizes[c] for c in needed(*pair))

    while len(terms) > 1:
        first, second = min(((a, b) for b in range(len(terms)) for a in range(b)), key=cost)
        kept = needed(first, second)
        step, result = _step(terms.pop(second), terms.pop(first), kept, sizes)
        steps.append((first, second, step))
        terms.append(result)
    return steps, [terms[0].index(c) for c in output]


def _step(left: str, right: str, kept: set[str], sizes: dict[str, int]) -> tuple[Step, str]:
    # In the order of the larger operand, which then needs no transposed copy.
    larger = max(left, right, key=lambda term: math.prod(sizes[c] for c in term))
    shared = [c for c in dict.fromkeys(larger) if c in left and c in right]
    batch, summed = [c for c in shared if c in kept], [c for c in shared if c not in kept]
    rows = [c for c in dict.fromkeys(left) if c in kept and c not in right]
    columns = [c for c in dict.fromkeys(right) if c in kept and c not in left]
    result = "".join(batch + rows + columns)
    if not summed or not (rows or columns):
        return partial(np.einsum, f"{left},{right}->{result}"), result

    def arranged(term: str, *groups: list[str]) -> Callable[[np.ndarray], np.ndarray]:
        wanted = "".join(batch + groups[0] + groups[1])
        shape = [sizes[c] for c in batch] + [math.prod(sizes[c] for c in g) for g in groups]
        if len(wanted) < len(term):  # a diagonal is taken, or an axis summed
            return lambda array: np.einsum(f"{term}->{wanted}", array).reshape(shape)
        order = [term.index(c) for c in wanted]
        return lambda array: array.transpose(order).reshape(shape)

    as_left, as_right = arranged(left, rows, summed), arranged(right, summed, columns)
    shape = [sizes[c] for c in result]
    times = np.matmul if batch else np.dot  # matmul holds the GIL if its result is small
    return (lambda a, b: times(as_left(a), as_right(b)).reshape(shape)), result
