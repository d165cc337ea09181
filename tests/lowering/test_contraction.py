import numpy as np
import pytest

from symlimits.lowering.contraction import contract, long_last

SIZES = dict(zip("abcde", (7, 9, 11, 13, 1), strict=True))


@pytest.mark.parametrize("seed", range(60))
def test_plans_agree_with_einsum(seed):
    rng = np.random.default_rng(seed)
    terms = [
        "".join(rng.choice(list(SIZES), rng.integers(1, 4))) for _ in range(rng.integers(2, 5))
    ]
    used = sorted(set("".join(terms)))
    output = "".join(rng.permutation(used)[: rng.integers(len(used) + 1)])
    batches = [[(), (5, 1), (1, 6), (5, 6)][rng.integers(4)] for _ in terms]
    arrays = [
        rng.normal(size=(*b, *map(SIZES.get, t))) for b, t in zip(batches, terms, strict=True)
    ]
    inputs = ",".join(f"...{term}" for term in terms)
    wanted = np.einsum(f"{inputs}->...{output}", *arrays)
    np.testing.assert_allclose(contract(f"{inputs}->...{output}", *arrays), wanted, atol=1e-9)
    summed = wanted.sum(tuple(range(wanted.ndim - len(output))))
    np.testing.assert_allclose(contract(f"{inputs}->{output}", *arrays), summed, atol=1e-9)


@pytest.mark.parametrize(
    "subscripts",
    [
        "nsi->ns",
        "nsi,ki->nsk",
        "nsi,nsi->ns",
        "ns,nsi,nsk->ik",
        "nsi,nsk->sik",
        "nsik,nsk->nsi",
    ],
)
@pytest.mark.parametrize("arrange", [np.asarray, long_last, np.asfortranarray])
def test_short_axes_beside_long_ones_in_any_layout(subscripts, arrange):
    rng, sizes = np.random.default_rng(0), {"n": 30, "s": 210, "i": 2, "k": 3}
    terms = subscripts.partition("->")[0].split(",")
    arrays = [rng.normal(size=[sizes[letter] for letter in term]) for term in terms]
    found = contract(subscripts, *map(arrange, arrays))
    np.testing.assert_allclose(found, np.einsum(subscripts, *arrays), atol=1e-9)


def test_a_short_last_axis_goes_first_in_memory_and_only_once():
    array = np.arange(6000.0).reshape(1, 40, 50, 3)
    arranged = long_last(array)
    np.testing.assert_array_equal(arranged, array)
    assert arranged[..., 1].flags.c_contiguous
    assert long_last(arranged) is arranged
