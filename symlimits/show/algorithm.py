"""The whole of EM for a network: shown as an algorithm box, and exported as one module."""

from collections.abc import Collection
from typing import Any

from ..derive.m_step.sequence import MStep
from ..derive.posterior.plan import PosteriorPlan
from ..derive.posterior.unknowns import NoPlan
from ..emit.module import module_text
from ..errors import SymlimitsError
from ..printing import Displayed, blocks_of
from .e_step import EStep
from .report.algorithm import sections


class EMAlgorithm(Displayed):
    """The ELBO, both steps and their loop. `sl.to_source` gives them as a numpy module."""

    _numbered = True

    def __init__(self, e_step: EStep, fixed: Collection[str]) -> None:
        graph, request, plan = e_step._graph, e_step._request, e_step._plan
        # The kernels of these two kinds have no source, and the box must show what is exported.
        unexported = isinstance(plan, PosteriorPlan) and plan.posterior in (
            "truncated",
            "mean_field",
        )
        if unexported and request in ("auto", "mean_field"):
            searched = "structured" if request == "auto" else request
            e_step = EStep(graph, searched, e_step._dims, named=False)
        if isinstance(plan := e_step._plan, NoPlan):
            raise SymlimitsError(f"No q of the kind {request!r} serves: {plan.args[0]}.")
        self._plan, self._e_step, self._m_step = plan, e_step, MStep(graph, fixed)

    def _repr_latex_(self) -> None:
        return None  # its equations alone would say too little

    def _blocks(self) -> list[Any]:
        graph, approximation = self._plan.unknowns.graph, self._plan.approximation
        return blocks_of(*sections(graph, self._e_step, self._m_step, approximation))

    def _module(self) -> str:
        return module_text(self._plan, self._m_step, self._e_step._dims)
