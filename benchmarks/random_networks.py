"""Default fits of the test suite's random networks, on 150 of their own samples."""

import os
from collections.abc import Callable
from functools import partial

import numpy as np

from .harness import Row, first_fit, sympy_ms

NETWORKS, POINTS = int(os.environ.get("SYMLIMITS_NETWORKS", 60)), 150
IMPORTS, SHARE, SHORTFALL = 40, 0.8, 0.02


def _job(seed: int, from_truth: bool) -> Callable[[], float]:
    from tests.test_random_networks import data_in, drawn

    pair, truth, dims, samples = drawn(seed)
    options = {"dims": dims, "init": truth if from_truth else None, "rng": 0, "progress": False}
    return lambda: pair.net.fit(data_in(samples, POINTS), **options).free_energy


def _time_to_a_good_fit(seed: int, limit: float) -> float:
    """Infinite unless the fit ends in time, with an F near that of a fit started at the truth.

    If that second fit runs out of time, its F so far counts.
    """
    ours = first_fit(partial(_job, seed, False), limit)
    if ours.failure:
        return np.inf
    reference = first_fit(partial(_job, seed, True), limit).result
    return ours.ms if reference is None or ours.result >= reference - SHORTFALL else np.inf


def _default_fits() -> Row:
    times = np.array([_time_to_a_good_fit(seed, IMPORTS * sympy_ms()) for seed in range(NETWORKS)])
    failed = np.flatnonzero(np.isinf(times)).tolist()
    check = f"{1 - len(failed) / NETWORKS:.0%} end in time with a good F; not seeds {failed}"
    title = f"{NETWORKS} random networks, N = {POINTS}: the time in which {SHARE:.0%} end well"
    quantile = np.quantile(times, SHARE, method="inverted_cdf")
    return Row(title, "`import sympy`", quantile, sympy_ms(), 1 / IMPORTS, check)


WORKLOADS = {"default_fits": _default_fits}
