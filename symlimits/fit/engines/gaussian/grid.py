"""The posterior of a single real latent on a fine grid: exact, but for a checked quadrature."""

import math
from typing import Any

import numpy as np
import sympy as sp

from ....expressions import Scope
from ....graph import sized
from ....lowering import Values, compiled
from ...data.dataset import Chunk
from ...expectations.posterior import Posterior, ScopePosterior
from ..base import (
    Engine,
    Setting,
    Unsuited,
    require_all_seen,
    require_independent_points,
    require_real_latents,
)
from ..discrete.states import normalise

REACH = 24.0
_NODES, _CORE = 301, 3.0
_AGREEMENT, _EDGE_MASS = 1e-4, 1e-8


class Grid(Engine):
    """It suits only data that is made for it, so it serves the search for counterexamples alone."""

    name = "grid"
    chunk_size = 256

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        latents = self.graph.latents
        require_independent_points(self.graph)
        require_all_seen(setting)
        require_real_latents(self.graph)
        shapes = [sized(node.axes, setting.constants) for node in latents]
        if sum(map(math.prod, shapes)) != 1:
            raise Unsuited("the latents are not one real number")
        t, step = np.linspace(-1, 1, _NODES, retstep=True)
        stretch = math.asinh(REACH / _CORE)
        self.states = {latents[0].key: _CORE * np.sinh(stretch * t).reshape(-1, 1, *shapes[0])}
        self.log_widths = np.log(_CORE * stretch * step * np.cosh(stretch * t))[:, None]
        self.log_joint = compiled(sp.Add(*(factor.log_density for factor in self.graph.factors)))

    def infer(self, chunk: Chunk, context: Values, state: Any) -> Posterior:
        arrays = {**{key: array[None] for key, array in chunk.values.items()}, **self.states}
        (log_joint,) = self.log_joint({**context, **arrays})
        weights, evidence = normalise(log_joint + self.log_widths)
        # Every other node alone must give the same mass. Otherwise there are no figures.
        resolved = np.abs(2 * weights[::2].sum(0) - 1).max() < _AGREEMENT
        trusted = resolved and weights[[0, -1]].max() < _EDGE_MASS
        scope_q = ScopePosterior(np.where(weights > 1e-100, weights, 0.0), arrays, chunk.count)
        evidence = np.where(trusted, evidence, np.nan)
        return Posterior({Scope.POINT: scope_q}, evidence.sum(), per_point=evidence)
