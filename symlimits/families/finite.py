"""Bernoulli and categorical, by probabilities or by logits."""

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from ..expressions import Entry, LogSumExp, Tensor, Total, elementwise, free_indices, open_array
from ..expressions.functions import log, softmax
from ..expressions.special import log_of, sigmoid, softplus
from .base import Distribution, Family, Size, built_in, one_of, total

LOG_ZERO = -(10**200)  # finite, so that it can be multiplied by 0
_BLOCK, _MOST_GUMBELS = 2**20, 1000

BERNOULLI = built_in(
    "Bernoulli",
    "binary",
    {"p": "unit"},
    lambda x, p: weighted_log(x, p) + weighted_log(1 - x, 1 - p),
    lambda p: -weighted_log(p, p) - weighted_log(1 - p, 1 - p),
    lambda rng, size, p: 1.0 * (rng.random(size) < p),
    mean=lambda p: p,
    variance=lambda p: p * (1 - p),
)
BERNOULLI_LOGITS = built_in(
    "Bernoulli",
    "binary",
    {"logits": "real"},
    lambda x, logits: x * logits - softplus(logits),
    lambda logits: softplus(logits) - logits * sigmoid(logits),
    lambda rng, size, logits: 1.0 * (rng.logistic(size=size) < logits),
    mean=sigmoid,
    variance=lambda logits: sigmoid(logits) * sigmoid(-logits),
    written=lambda logits: (r"\mathrm{Bernoulli}", elementwise(sigmoid, logits)),
)


def weighted_log(weight: sp.Expr, p: sp.Expr) -> sp.Expr:
    """weight · log p. An outcome that cannot occur has weight 0, or no likelihood at all."""
    return weight * (log_of(p) if p != 0 else LOG_ZERO)


def Bernoulli(p: Any = None, *, logits: Any = None) -> Distribution:
    """Independent entries that are 0 or 1: scipy's `bernoulli`."""
    return by_p_or_logits("Bernoulli({})", BERNOULLI, BERNOULLI_LOGITS, p=p, logits=logits)


def by_p_or_logits(
    call: str, by_p: Family, by_logits: Family, *others: Any, p: Any, logits: Any
) -> Distribution:
    """The distribution in logits wherever it can be: also if p is a sigmoid or a softmax."""
    spelling, _ = one_of(call, (), p=p, logits=logits)
    if spelling == "p":
        logits = _softmax_argument(p) if by_p.ranks else _argument_of(sigmoid, p)
    if logits is None:
        return Distribution(by_p, *others, p)
    return Distribution(by_logits, *others, logits)


def _argument_of(function: Any, array: Any) -> sp.Expr | None:
    """x, if the array is `function` of x entry by entry."""
    if not isinstance(array, sp.Expr):
        return None
    indices, entry = open_array(array)
    return Tensor(entry.args[0], *indices) if isinstance(entry, function) else None


def _at_state(x: sp.Expr, array: sp.Expr, function: Callable = sp.S) -> sp.Expr:
    """The function of the array's entry that the one-hot x picks."""
    (state,), entry = open_array(array)
    return Total(function(entry) * Entry(x, state), state)


def _entropy(p: sp.Expr) -> sp.Expr:
    return -total(lambda p: p * sp.log(p), p)


def _normaliser(logits: sp.Expr) -> sp.Expr:
    (state,), entry = open_array(logits)
    return LogSumExp(entry, state)


def _log_density_of_logits(x: sp.Expr, logits: sp.Expr) -> sp.Expr:
    """Without what is added to all logits alike, which would occur twice and cancel."""
    (state,), entry = open_array(logits)
    own = [term for term in sp.Add.make_args(entry) if state in free_indices(term)]
    logits = Tensor(sp.Add(*own), state)
    return _at_state(x, logits) - _normaliser(logits)


def _entropy_of_logits(logits: sp.Expr) -> sp.Expr:
    return -total(lambda a, whole: sp.exp(a - whole) * (a - whole), logits, _normaliser(logits))


def _sample(rng: np.random.Generator, size: Size, logits: np.ndarray) -> np.ndarray:
    """By Gumbel noise, for so many draws at a time that memory does not grow with the states."""
    states, draws = logits.shape[-1], np.empty(size, dtype=np.intp)
    table = logits.reshape(-1, states)
    rows = np.broadcast_to(np.arange(len(table)).reshape(logits.shape[:-1]), size).ravel()
    if states > _MOST_GUMBELS:
        return _by_inversion(rng, table, rows).reshape(draws.shape)
    for start in range(0, len(rows), step := 1 + _BLOCK // states):
        block = table[rows[start : start + step]]
        draws.flat[start : start + step] = np.argmax(block + rng.gumbel(size=block.shape), axis=-1)
    return draws


def _by_inversion(rng: np.random.Generator, logits: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """One search for each draw, in the cumulative probabilities of all rows laid end to end."""
    sums = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
    ends = (sums / sums[:, -1:] + np.arange(len(sums))[:, None]).ravel()
    targets = np.minimum(rows + rng.random(len(rows)), np.nextafter(rows + 1.0, 0))
    return np.searchsorted(ends, targets, side="right") - rows * logits.shape[1]


def _sample_by_p(rng: np.random.Generator, size: Size, p: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return _sample(rng, size, np.log(p))


CATEGORICAL = built_in(
    "Categorical",
    "categorical",
    {"p": "simplex"},
    lambda x, p: _at_state(x, p, sp.log),
    _entropy,
    _sample_by_p,
    ranks={"p": 1},
    tempering=lambda p: {"p": p * (log(p) + _entropy(p))},
    mean=lambda p: p,
    variance=lambda p: p * (1 - p),
)
CATEGORICAL_LOGITS = built_in(
    "Categorical",
    "categorical",
    {"logits": "real"},
    _log_density_of_logits,
    _entropy_of_logits,
    _sample,
    ranks={"logits": 1},
    tempering=lambda logits: {"logits": logits},
    mean=softmax,
    variance=lambda logits: softmax(logits) * (1 - softmax(logits)),
    written=lambda logits: (r"\mathrm{Categorical}", softmax(logits)),
)


def Categorical(p: Any = None, *, logits: Any = None) -> Distribution:
    """An index from 0 to K - 1, for the K entries on the last axis: one for each row of them."""
    return by_p_or_logits("Categorical({})", CATEGORICAL, CATEGORICAL_LOGITS, p=p, logits=logits)


def _softmax_argument(p: Any) -> sp.Expr | None:
    log_p = _argument_of(sp.exp, p)
    if log_p is None or not getattr(log_p, "shape", ()):
        return None
    indices, entry = open_array(log_p)
    logits = sp.Add(*(t for t in sp.Add.make_args(entry) if not isinstance(-t, LogSumExp)))
    return Tensor(logits, *indices) if entry == logits - LogSumExp(logits, indices[-1]) else None
