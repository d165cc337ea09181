import numpy as np
import pytest
from scipy.sparse import csr_array

from symlimits.fit.kernels.admixture import TableCells, factor

LENGTHS = [[1, 1, 1], [7, 7], [1, 90, 2, 25, 26], [400, *[1] * 30], [300, 129], [0, 5, 0], [0]]


@pytest.mark.parametrize("lengths", LENGTHS)
def test_the_sums_are_those_of_a_q_held_for_every_row(lengths, monkeypatch):
    monkeypatch.setattr("symlimits.fit.kernels.admixture._BLOCK_BYTES", 2000)
    rng = np.random.default_rng(0)
    symbols = rng.integers(70, size=sum(lengths))
    a, b = rng.gamma(0.5, size=(len(lengths), 4)), rng.gamma(0.5, size=(70, 4))
    points = np.repeat(np.arange(len(lengths)), lengths)
    q = a[points] * b[symbols]
    logs = np.bincount(points, np.log(q.sum(1)), len(a))
    q /= q.sum(1, keepdims=True)
    by_point, by_symbol = np.zeros_like(a), np.zeros_like(b)
    np.add.at(by_point, points, q)
    np.add.at(by_symbol, symbols, q)

    cells = TableCells(csr_array((np.ones(len(points)), (points, symbols)), (len(a), len(b))))
    ratios, found_logs = cells.ratios(a, b)
    assert np.allclose(found_logs, logs, rtol=1e-12)
    assert np.allclose(cells.sums_by_point(b)(a), by_point, rtol=1e-12)
    assert np.allclose(a * (ratios @ b), by_point, rtol=1e-12)
    assert np.allclose(b * (ratios.T @ a), by_symbol, rtol=1e-12)


def test_factors_that_disagree_on_every_state_still_give_each_row_its_weight():
    a = factor(np.array([[0.0, -1e4]]), np.float32)[0]
    b = factor(np.array([[-1e4, 0.0]]), np.float32)[0]
    assert TableCells(csr_array([[1e6]])).sums_by_point(b)(a).sum() == pytest.approx(1e6, rel=1e-5)
