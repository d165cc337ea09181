"""Where a run begins: its parameters, and the start of the shared latents' q."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..engines.base import Setting
from ..expectations.posterior import SharedQ
from ..m_step.floors import Floors
from .parameters import start, starting_values


def beginning(
    setting: Setting, given: Mapping[str, Any], floors: Floors, rng: Any, attempt: int
) -> tuple[dict[str, np.ndarray], SharedQ | None]:
    if not setting.graph.shared:
        return starting_values(setting, given, floors, rng, attempt), None
    params, latents = start(setting, given, floors, rng, attempt)
    return params, SharedQ(start={node.key: latents[node.key] for node in setting.graph.shared})
