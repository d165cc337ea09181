"""The whole of EM for a network: shown as an algorithm box, and exported as one module."""

from collections.abc import Collection, Mapping
from typing import Any

from ..derive.m_step.sequence import MStep
from ..derive.posterior.requests import plan_for, read_request
from ..derive.posterior.unknowns import NoPlan
from ..emit.module import module_text
from ..errors import SymlimitsError
from ..graph import Graph
from ..printing import Displayed, blocks_of
from .e_step import EStep
from .e_step import e_step as derive_e_step
from .report.algorithm import sections


class Algorithm(Displayed):
    """The ELBO, both steps and their loop. `sl.to_source` gives them as a numpy module."""

    _numbered = True

    def __init__(
        self,
        graph: Graph,
        e_step: EStep,
        posterior: Any,
        fixed: Collection[str],
        dims: Mapping[str, Any],
    ) -> None:
        self._graph, self._e_step, self._dims = graph, e_step, dict(dims)
        self._m_step, chosen = MStep(graph, fixed), e_step._selection
        if chosen.kind == "exact" and chosen.plan is not None:
            self._plan = chosen.plan
            return
        if posterior == "auto" and chosen.plan is None:  # the box must show what is exported
            self._e_step = derive_e_step(graph, "structured", dims)
        try:
            self._plan = plan_for(graph, read_request(graph, posterior, ()), dims)
        except NoPlan as reason:
            raise SymlimitsError(f"No q of the kind {posterior!r} serves: {reason}.") from None

    def _repr_latex_(self) -> None:
        return None  # its equations alone would say too little

    def _blocks(self) -> list[Any]:
        parts = self._graph, self._e_step, self._m_step, self._plan.approximation
        return blocks_of(*sections(*parts))

    def _module(self) -> str:
        return module_text(self._plan, self._m_step, self._dims)
