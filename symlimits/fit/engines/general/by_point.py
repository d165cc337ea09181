"""The general sweeps on a plate that is held as one row for each data point.

A rule for means over a point's rows then stands in for the rows themselves.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ....derive.expectations.rules import ExpectationRule
from ....derive.posterior.blocks import LatentBlock
from ....derive.posterior.free_form import FreeFormBlock
from ....derive.posterior.plan import PosteriorPlan
from ....derive.program import EMProgram, program_for
from ....expressions import Scope
from ...expectations.posterior import ScopePosterior
from ..base import Context
from .engine import GeneralEngine
from .frame import Arrays, CompiledSum, Frame


class FrameByPoint(Frame):
    def count(self, scope: Scope) -> int:
        return self.chunk.count if scope is Scope.STEP else super().count(scope)

    @property
    def row_weights(self) -> np.ndarray:
        assert self.chunk.lengths is not None
        return self.chunk.lengths * (1.0 if self.chunk.weights is None else self.chunk.weights)

    def gather(self, array: np.ndarray, level: Scope, scope: Scope, back: int = 0) -> np.ndarray:
        return array

    def scatter(self, array: np.ndarray, scope: Scope, level: Scope, back: int = 0) -> np.ndarray:
        if scope is level or self.chunk.lengths is None:
            return array
        return array * self.chunk.lengths.reshape(-1, *[1] * (array.ndim - 2))

    def summed(self, terms: CompiledSum, level: Scope, states: Arrays) -> list[np.ndarray]:
        if (terms.scope, level) != (Scope.STEP, Scope.SHARED):
            return super().summed(terms, level, states)
        return terms.total({**self.seen_by(Scope.STEP), **states}, self.row_weights)


class ByPoint(GeneralEngine[None]):
    """The other blocks have a free form, and `over_rows` takes the place of the plate's own."""

    frame_type = FrameByPoint
    over_rows: ExpectationRule

    def _program(self, plan: PosteriorPlan, blocks: tuple[LatentBlock, ...]) -> EMProgram:
        others = (b for b in blocks if isinstance(b, FreeFormBlock) and b.level is not Scope.STEP)
        return program_for(plan.unknowns, blocks, (self.over_rows, *others))

    def _q_by_scope(self, frame: Any, context: Context[None]) -> dict[Scope, ScopePosterior]:
        found, count = super()._q_by_scope(frame, context), frame.chunk.lengths.sum()
        rows = replace(found[Scope.STEP], weights=frame.row_weights[None], count=count, summed=True)
        return {**found, Scope.STEP: rows}
