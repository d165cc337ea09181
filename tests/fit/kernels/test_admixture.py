import numpy as np
import pytest

from symlimits.fit.kernels.admixture import Rows, SumsByPoint, factor

LENGTHS = [[1, 1, 1], [7, 7], [1, 90, 2, 25, 26], [400, *[1] * 30], [300, 129]]


@pytest.mark.parametrize("lengths", LENGTHS)
def test_the_sums_are_those_of_a_q_held_for_every_row(lengths, monkeypatch):
    monkeypatch.setattr("symlimits.fit.kernels.admixture._BLOCK_BYTES", 2000)
    rng = np.random.default_rng(0)
    rows = Rows(rng.integers(11, size=sum(lengths)), np.array(lengths))
    a, b = rng.gamma(0.5, size=(len(lengths), 4)), rng.gamma(0.5, size=(11, 4))
    points = np.repeat(np.arange(len(lengths)), lengths)
    q = a[points] * b[rows.symbols]
    q /= q.sum(1, keepdims=True)
    by_point, by_symbol = np.zeros_like(a), np.zeros_like(b)
    np.add.at(by_point, points, q)
    np.add.at(by_symbol, rows.symbols, q)

    assert np.allclose(SumsByPoint(rows, b)(a), by_point, rtol=1e-12)
    assert np.allclose(a * (rows.ratios(a, b) @ b), by_point, rtol=1e-12)
    assert np.allclose(b * (rows.ratios(a, b).T @ a), by_symbol, rtol=1e-12)


def test_factors_that_disagree_on_every_state_still_give_each_row_its_weight():
    a = factor(np.array([[0.0, -1e4]]), np.float32)[0]
    b = factor(np.array([[-1e4, 0.0]]), np.float32)[0]
    rows = Rows(np.zeros(3, int), np.array([3]))
    assert SumsByPoint(rows, b)(a).sum() == pytest.approx(3, rel=1e-5)
