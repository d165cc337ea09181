"""The values of the bounds on the evidence."""

import operator
from dataclasses import dataclass

import numpy as np

from ...derive.explicit import bounds
from ...lowering import compiled
from ...printing import Displayed, Paragraph, Table
from ..data.dataset import Chunk
from ..engines.fast.discrete.mean_field import MeanField, slots
from ..kernels.bits.mean_field import best_epsilon
from ..problem import Estimate


@dataclass(frozen=True, repr=False)
class EvidenceBounds(Displayed):
    """Bounds on the mean log-likelihood. `upper` is None for several layers of latents."""

    lower: float
    upper: float | None

    def _blocks(self) -> list[Paragraph | Table]:
        rows = [["bound", "nats per data point"], ["lower", f"{self.lower:.9g}"]]
        if self.upper is None:
            return [Table(rows), Paragraph("The upper bound needs one layer of latents.")]
        return [Table([*rows, ["upper", f"{self.upper:.9g}"]])]


def evidence(estimate: Estimate) -> EvidenceBounds:
    """Finds both bounds, from a mean-field E-step that has settled."""
    engine, dataset = estimate.problem.engine, estimate.problem.dataset
    assert isinstance(engine, MeanField)
    if bounds.why_no_upper_bound(engine.graph) is not None:
        return EvidenceBounds(estimate.evidence, None)
    bound, values = compiled(bounds.upper_bound(engine.graph)), estimate.values

    def upper_bound(chunk: Chunk, state: None) -> tuple[float, None]:
        epsilon = slots("epsilon", engine.units, best_epsilon(*engine.numbers(chunk, values)))
        (upper,) = bound({**values, **chunk.values, **epsilon})
        return float(np.sum(upper if chunk.weights is None else upper * chunk.weights)), None

    total, _ = dataset.fold(upper_bound, operator.add, engine.chunk_size)
    return EvidenceBounds(estimate.evidence, total / dataset.total_weight)
