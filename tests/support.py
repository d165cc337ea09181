"""Data and checks that several test modules share."""

import numpy as np


def bars(side=5, height=10.0):
    """The fields of the bars test, one bar in each column."""
    rows = np.repeat(np.eye(side), side, axis=0)
    return height * np.hstack([rows, np.tile(np.eye(side), (side, 1))])


def assert_monotone(fit):
    free_energy = fit.history["free_energy"]
    assert np.all(np.diff(free_energy) >= -1e-9 * (1 + np.abs(free_energy[1:])))
