"""How far rounding alone can move F in one EM step."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..accelerators.base import Step
from ..diagnostics import Breakdown
from ..m_step.maximiser import Maximiser
from .walks import LAST_BITS

_TRIALS, _MARGIN = 4, 10


def rounding_error(step: Step, maximiser: Callable[[], Maximiser]) -> float:
    """Measured, by repeating the step with noise in the last bits of parameters and statistics.

    An ill-conditioned step amplifies that noise as it does its own rounding errors, so its gain
    scatters. A wrong update loses the same amount each time.
    """
    blurred, gains = partial(_blurred, np.random.default_rng(0)), []
    try:
        for _ in range(_TRIALS):
            start = step.current
            if start.is_exact:
                start = start.moved(blurred(start.params))
            start = replace(start, values={**start.values, **blurred(start.total.measured.values)})
            trial = replace(step, current=start, maximise=maximiser())
            gains.append(trial.e_step(blurred(trial.plain.params)).free_energy - start.free_energy)
    except (Breakdown, np.linalg.LinAlgError):
        return np.inf
    return _MARGIN * float(np.ptp(gains))


def _blurred(rng: np.random.Generator, arrays: Mapping[str, Any]) -> dict[str, Any]:
    noises = (rng.uniform(-LAST_BITS, LAST_BITS, np.shape(a)) for a in arrays.values())
    return {key: a + a * noise for (key, a), noise in zip(arrays.items(), noises, strict=True)}
