import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from symlimits.lowering.contraction import contract
from symlimits.lowering.one_hot import OneHot
from symlimits.lowering.runtime.for_fit import xlogy

RNG = np.random.default_rng(0)
SIZES = {"m": 2, "k": 3, "v": 5, "w": 5}


def operand(term):
    """A term that starts with "!" is one-hot data, and one with "..." has states and points."""
    shape = [SIZES[letter] for letter in term.lstrip("!.")]
    if term.startswith("!"):
        return OneHot.of(RNG.integers(5, size=[1, 7, *shape[:-1]]), 5)
    return RNG.normal(size=[4, 7] * term.startswith(".") + shape)


@pytest.mark.parametrize(
    "written",
    [
        "!v->...",
        "!v,kv->...k",
        "...,!v->v",
        "...k,!mv->kv",
        "...k,!mv->vmk",
        "!mv,mkv,...k->...m",
        "!v,...v->...v",
        "!v,!w,vw->...",
        "...,!v,!w->wv",
        "...,!v,!v->v",
        "!v,vv->...",
        "!vw,v->w",
    ],
)
def test_contractions_equal_those_of_the_dense_array(written):
    operands = [operand(term) for term in written.split("->")[0].split(",")]
    subscripts = written.replace("!", "...")
    wanted = np.einsum(subscripts, *map(np.asarray, operands), optimize=True)
    assert_allclose(contract(subscripts, *operands), wanted, atol=1e-12)


@pytest.mark.parametrize(
    ("change", "stays"),
    [
        (lambda a: a[:, [3, 1]], True),
        (lambda a: a[0][np.arange(7) % 2 == 0][None], True),
        (lambda a: np.repeat(a[0], np.arange(7), axis=0), True),
        (lambda a: -a[..., None, :, None] * np.arange(15.0).reshape(5, 3) / 2, True),
        (lambda a: a[..., None] * np.arange(3.0), True),
        (lambda a: xlogy(a, np.arange(10.0).reshape(2, 5)), True),
        (lambda a: pickle.loads(pickle.dumps(a)), True),
        (lambda a: a[..., 2], False),
        (lambda a: a[0, 1, 1, 3], False),
        (lambda a: (1 - a).sum(1) + a.mean(), False),
    ],
)
def test_every_operation_equals_that_on_the_dense_array(change, stays):
    states = RNG.integers(5, size=(1, 7, 2))
    found = change(OneHot.of(states, 5))
    assert isinstance(found, OneHot) == stays
    assert_allclose(np.asarray(found), change(np.eye(5)[states]))


@pytest.mark.parametrize("seed", range(60))
def test_rows_that_weigh_pairs_of_levels_sum_as_the_dense_arrays_do(seed):
    """As the pairs of a block model do, which are summed as one sparse matrix."""
    rng, rows = np.random.default_rng(seed), 11
    tables = [str(t) for t in rng.choice(["v", "w", "vk", "kw", "mwk", "mv", "k"], 3)]
    letters = sorted(set("".join(tables)) - {"w"})
    output = "".join(rng.permutation([c for c in letters if rng.random() < 0.5]))
    weights = rng.normal(size=(1, rows)) if seed % 3 else np.broadcast_to(1.0 + seed % 2, (1, rows))
    levels = [OneHot.of(rng.integers(5, size=(1, rows)), 5) for _ in "vw"]
    operands = [weights, *levels, *map(operand, tables)]
    subscripts = f"...,...v,...w,{','.join(tables)}->{output}"
    wanted = np.einsum(subscripts, *map(np.asarray, operands), optimize=True)
    assert_allclose(contract(subscripts, *operands), wanted, atol=1e-12)
