"""The derived sweeps on a plate that is held as one row for each data point.

A rule for means over a point's rows then stands in for the rows themselves.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ....derive.expectations.products import ProductRule
from ....derive.expectations.rules import ExpectationRule
from ....derive.posterior.plan import Plan
from ....expressions import Scope
from ....lowering import COUNT, WEIGHTS
from ...expectations.posterior import ScopePosterior
from .engine import Derived
from .frame import Arrays, Frame, Terms


@dataclass(frozen=True, eq=False)
class PlanByPoint(Plan):
    """`over_rows` takes the place of the plate's own blocks."""

    over_rows: ExpectationRule

    @cached_property
    def rule(self) -> ProductRule:
        others = Plan(self.unknowns, tuple(b for b in self.blocks if b.level is not Scope.STEP))
        return ProductRule((self.over_rows, *others.rule.blocks))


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

    def summed(self, terms: Terms, scope: Scope, level: Scope, states: Arrays) -> list[np.ndarray]:
        if (scope, level) != (Scope.STEP, Scope.SHARED):
            return super().summed(terms, scope, level, states)
        total = max(self.row_weights.sum(), 1e-300)
        values = {**self.seen_by(scope), WEIGHTS.key: self.row_weights[None], COUNT.key: total}
        return [total * array for array in terms(values)]


class ByPoint(Derived):
    frame_type = FrameByPoint

    def _q_by_scope(self, frame: Any, context: Any) -> dict[Scope, ScopePosterior]:
        found, count = super()._q_by_scope(frame, context), frame.chunk.lengths.sum()
        rows = replace(found[Scope.STEP], weights=frame.row_weights[None], count=count, summed=True)
        return {**found, Scope.STEP: rows}
