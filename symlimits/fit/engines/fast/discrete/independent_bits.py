"""Expectations under independent bits, those of softplus and σ of affine logits among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import sympy as sp

from .....derive.expectations.products import by_linearity
from .....derive.expectations.rules import ExpectationRule
from .....derive.explicit.bounds import at_means, at_zero, latents_in
from .....errors import SymlimitsError
from .....expressions import (
    Entry,
    Expect,
    RandomSlot,
    Tensor,
    Total,
    Variable,
    deltas,
    gradient,
    open_array,
    replace_entries,
    replace_parts,
    variable_of,
)
from .....expressions.special import sigmoid, softplus
from .....graph import sized
from .....lowering import Statistic, Values, compiled
from .....lowering.statistics import indices_in, spelling
from ....expectations.moments import recipe
from ....kernels.bits.logistic_means import logistic_means
from ...stack import Stack

_KINDS = ("softplus", "sigmoid", "product")  # in the order of `logistic_means`


class AffineInBits:
    """An array that is affine in the bits, as numbers."""

    def __init__(self, array: sp.Expr, stack: Stack, sizes: Values) -> None:
        indices, body = open_array(array)
        self.shape = sized([index.size for index in indices], sizes)
        self.size, self.stack, self.nodes = int(np.prod(self.shape)), stack, latents_in(body)
        slopes = [gradient(Tensor(body, *indices), node) for node in self.nodes]
        self._arrays = compiled(Tensor(at_zero(body), *indices), *slopes)

    def __call__(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Offsets (points or 1, entries) and slopes (bits, points or 1, entries)."""
        offset, *arrays = self._arrays(values)
        places = [self.stack.places[node] for node in self.nodes]
        blocks = [
            np.reshape(array, (-1, self.size, place.stop - place.start))
            for array, place in zip(arrays, places, strict=True)
        ]
        slopes = np.zeros((self.stack.size, max(map(len, blocks), default=1), self.size))
        for block, place in zip(blocks, places, strict=True):
            slopes[place] = np.moveaxis(block, -1, 0)
        return np.reshape(offset, (-1, self.size)), slopes


def _mean(kind: str, logits: sp.Expr) -> RandomSlot:
    return RandomSlot(f"mean {kind} {spelling(logits)}", getattr(logits, "shape", ()))


@dataclass(frozen=True)
class IndependentBitsRule(ExpectationRule):
    """The arrays are each latent's φ, and the means that `logistic_slots` gives."""

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return self.read(expr, {})

    def read(self, expr: sp.Expr, needed: dict[sp.Expr, None]) -> sp.Expr:
        """Also notes the arrays of logits that it needs."""
        return by_linearity(expr, frozenset(latents_in(expr)), partial(self._of_product, needed))

    def _of_product(self, needed: dict[sp.Expr, None], product: sp.Expr) -> sp.Expr:
        factors = sp.Mul.make_args(product)
        for call in (f for f in factors if isinstance(f, softplus | sigmoid)):
            logits, others = call.args[0], sp.Mul(*(f for f in factors if f is not call))
            if others == 1 or (others == logits and isinstance(call, sigmoid)):
                indices = indices_in(logits)
                needed[array := Tensor(logits, *indices)] = None
                kind = type(call).__name__ if others == 1 else "product"
                return Entry(_mean(kind, array), *indices)
        # One factor is taken apart, the simplest first.
        factor = min(factors, key=lambda f: (variable_of(f) is None, isinstance(f, sp.Function)))
        base, power = factor.as_base_exp()
        rest = sp.Mul(*(f for f in factors if f is not factor), base ** (power - 1))
        if (node := variable_of(base)) is not None:
            return at_means(base) * self.read(_switched_on(rest, node, base.args[1:]), needed)
        if not (power.is_Integer and power > 0 and (base.is_Add or isinstance(base, Total))):
            raise SymlimitsError(f"The mean of {factor} under a mean-field q is not known.")
        if base.is_Add:
            return sp.Add(*(self.read(term * rest, needed) for term in base.args))
        indices, body = base.open()
        return Total(self.read(body * rest, needed), *indices)


def _switched_on(expr: sp.Expr, node: Variable, at: Sequence[sp.Expr]) -> sp.Expr:
    def value(*indices: sp.Expr) -> sp.Expr:
        here = deltas(indices, at)
        return here + (1 - here) * Entry(node, *indices)

    return replace_entries(expr, node, value)


def logistic_slots(
    statistics: Sequence[Statistic], bits: Stack, values: Values, phi: np.ndarray
) -> dict[str, np.ndarray]:
    """The means of softplus and σ that an `IndependentBitsRule` reads for these statistics."""
    arrays: dict[str, np.ndarray] = {}
    for array in _logits_in(tuple(statistics)):
        logits = AffineInBits(array, bits, values)
        means = logistic_means(*logits(values), phi).reshape(3, 1, len(phi), *logits.shape)
        arrays.update(zip((_mean(kind, array).key for kind in _KINDS), means, strict=True))
    return arrays


@lru_cache(maxsize=128)
def _logits_in(statistics: tuple[Statistic, ...]) -> list[sp.Expr]:
    needed, rule = dict[sp.Expr, None](), IndependentBitsRule()
    for definition in (recipe(statistic).definition for statistic in statistics):
        replace_parts(definition, Expect, lambda mean: rule.read(mean.body, needed))
    return list(needed)
