import numpy as np
import pytest

from symlimits.lowering.contraction import contract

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
