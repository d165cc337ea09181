"""The front: one object through which a network is derived, sampled, fitted and audited."""

import warnings
from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from . import derive
from .derive.explicit.free_energy import FreeEnergy
from .derive.free_energy_limit import free_energy_limit
from .derive.posterior.requests import approximation_for, read_request
from .derive.posterior.unknowns import DISCRETE
from .errors import ConvergenceWarning, SymlimitsError
from .fit.data.forms import Bundle
from .fit.options import MAX_ITER, MIN_VARIANCE, Options
from .graph import Graph, look_up, sampling
from .printing import Displayed, Steps
from .show.algorithm import EMAlgorithm
from .show.e_step import EStep, e_step
from .show.report import Report
from .show.report.model import outline

# The fit stage loads on first use: a derivation has no need of it.
if TYPE_CHECKING:
    from .fit.results.audit import Audit
    from .fit.results.fit import Fit


class Network(Displayed):
    """The nodes given, and all their ancestors."""

    def __init__(self, *nodes: Any) -> None:
        listed = [n for item in nodes for n in (item if isinstance(item, list | tuple) else [item])]
        self._graph = Graph(listed)
        self._gaps: dict[Any, derive.Gaps] = {}

    @property
    def params(self) -> dict[str, Any]:
        """The parameters' symbols by name."""
        return dict(self._graph.params)

    @property
    def dims(self) -> dict[str, Any]:
        """The dims' symbols by name."""
        return dict(self._graph.dims)

    @property
    def nodes(self) -> dict[str, Any]:
        """The nodes' symbols by name, parents first."""
        return dict(self._graph.nodes)

    def parents(self, node: Any) -> set[str]:
        """The names of the other nodes, and the inputs, that a node's distribution uses."""
        child = look_up(self._graph.nodes, node, "parents", "node")
        return {parent.name for parent in child.parents}

    @cached_property
    def _verdicts(self) -> derive.Verdicts:
        return derive.check(self._graph)

    def check(self) -> derive.Verdicts:
        """For each node: its entropy, and whether that is independent of its parents."""
        return self._verdicts

    def limit(
        self,
        *,
        expected: bool = False,
        stationary: bool = False,
        fixed: Any = (),
        posterior: Any = "exact",
    ) -> sp.Expr:
        """The entropy limit Q̄. With `expected`, a dependent entropy is averaged under q.

        With `stationary`, what Q provably equals at every interior stationary point, with the
        parameters in `fixed` held and a q of the kind `posterior`.
        """
        held = self._graph.param_names(fixed, "fixed")
        if stationary and expected:
            raise SymlimitsError("limit takes expected=True or stationary=True, but not both.")
        if stationary:
            approximation = approximation_for(self._graph, read_request(self._graph, posterior), {})
            return derive.stationary_limit(self._graph, held, approximation)
        if held or posterior != "exact":
            raise SymlimitsError("fixed= and posterior= matter only in limit(stationary=True).")
        return derive.limit(self._graph, self._verdicts, expected)

    def inner_energy(self) -> sp.Expr:
        """Q = ⟨log p(y, z | θ)⟩."""
        return derive.inner_energy(self._graph.factors)

    def m_step(self, *, fixed: Any = ()) -> derive.MStep:
        """For each parameter that is not fixed: the maximiser of Q with the others held."""
        return derive.MStep(self._graph, self._graph.param_names(fixed, "fixed"))

    def gap(self, *, fixed: Any = (), posterior: Any = "exact") -> derive.Gaps:
        """Q - Q̄ for each node and in `.total`, and whether it vanishes at stationary points."""
        return self._gap(fixed=fixed, posterior=posterior, dims={})

    def _gap(self, *, fixed: Any, posterior: Any, dims: Mapping[str, Any]) -> derive.Gaps:
        graph, request = self._graph, read_request(self._graph, posterior)
        held = tuple(sorted(set(graph.param_names(fixed, "fixed"))))
        key = held, request, (approximation := approximation_for(graph, request, dims))
        if key not in self._gaps:
            search = partial(_search, graph, held, request)
            self._gaps[key] = derive.Gaps(graph, held, approximation, search)
        return self._gaps[key]

    def e_step(self, *, posterior: Any = "auto", dims: Mapping[str, int] | None = None) -> EStep:
        """The update for q that a fit runs. `[node]` has a latent's family, arguments and steps.

        The choice of q can depend on `dims`, in which "N" is the number of data points. `.gap` is
        the ELBO gap as a divergence.
        """
        return e_step(self._graph, posterior, dims)

    def algorithm(
        self, *, posterior: Any = "auto", fixed: Any = (), dims: Mapping[str, int] | None = None
    ) -> EMAlgorithm:
        """The whole of EM, as an algorithm box. `sl.to_source` makes it a standalone module."""
        held = self._graph.param_names(fixed, "fixed")
        return EMAlgorithm(self.e_step(posterior=posterior, dims=dims), held)

    def bounds(self, *, xi: float | None = None) -> derive.Bounds:
        """`.lower` and `.upper` on the log evidence, for Bernoulli nodes with affine logits.

        The lower bound has a free ξ for each entry, unless `xi` fixes it. At 0 it is the plain
        Jensen bound, which `posterior="mean_field_xi0"` fits.
        """
        return derive.Bounds(self._graph, xi)

    def free_energy(self, *, posterior: str = "gaussian", eliminate: Any = ()) -> FreeEnergy:
        """The mean F of a batch as an explicit function of q, to print or to export.

        `eliminate` puts the updates of the named parameters in their place.
        """
        names = self._graph.param_names(eliminate, "eliminate")
        return FreeEnergy(self._graph, posterior, names)

    def free_energy_limit(
        self, *, posterior: Any = "gaussian", stationary: bool = False, fixed: Any = ()
    ) -> sp.Expr:
        """F̄ = Q̄ + the mean entropy of q: for a Gaussian q, Eq. 32 of Lücke & Henniges (2012).

        F reaches it only if `gap(posterior=...).total.vanishes`. With `stationary`, it is what F
        provably equals at every interior stationary point, with the parameters in `fixed` held.
        """
        graph, held = self._graph, self._graph.param_names(fixed, "fixed")
        request = read_request(graph, posterior)
        if held and not stationary:
            raise SymlimitsError("fixed= matters only in free_energy_limit(stationary=True).")
        if request == "gaussian":
            if discrete := [node for node in graph.latents if node.domain in DISCRETE]:
                raise SymlimitsError(
                    f"Node {discrete[0].name!r} is discrete, so its q cannot be Gaussian. "
                    'Use posterior="auto".'
                )
            if not stationary and all(node.domain == "real" for node in graph.latents):
                return self.limit(expected=True) + derive.Q_ENTROPY
        return free_energy_limit(graph, request, stationary, held, {}).expr

    def report(
        self, *, posterior: Any = "auto", fixed: Any = (), dims: Mapping[str, int] | None = None
    ) -> Report:
        """The method as a paper's appendix, with `.to_markdown()` and `.to_latex()`."""
        e_step, m_step = self.e_step(posterior=posterior, dims=dims), self.m_step(fixed=fixed)
        gaps = self._gap(fixed=fixed, posterior=e_step._resolved, dims=e_step._dims)
        gaussian_gaps = partial(self.gap, fixed=fixed, posterior="gaussian")
        return Report(self.check(), m_step, gaps, e_step, gaussian_gaps)

    def sample(
        self,
        n: int,
        params: Mapping[str, Any],
        *,
        dims: Mapping[str, int] | None = None,
        inputs: Mapping[str, Any] | None = None,
        functions: Mapping[str, Any] | None = None,
        rng: Any = None,
    ) -> dict[str, np.ndarray]:
        """n draws of every node, by name. A node that repeats along a chain is (n, T, ...)."""
        return sampling.sample(self._graph, n, params, dims, inputs, functions, rng)

    def fit(
        self,
        data: Any,
        *,
        dims: Mapping[str, int] | None = None,
        init: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
        posterior: Any = "auto",
        method: str = "em",
        max_iter: int = MAX_ITER,
        tol: float | None = None,
        n_init: int = 1,
        min_variance: float = MIN_VARIANCE,
        accelerate: bool = True,
        rng: Any = None,
        progress: bool | None = None,
        groups: Any = None,
        weights: Any = None,
    ) -> "Fit":
        """Run the derived M-step as EM, with an E-step chosen from the graph.

        `init` and `fixed` are values by parameter name, and `init` also takes shared latents. A
        masked array in `fixed` holds its unmasked entries only. The fit ends when no update moves
        a parameter by more than `tol` of its natural unit, and F is no higher nearby; `tol=0` runs
        `max_iter` iterations. `accelerate=False` is textbook EM.
        `groups` labels each row of long data with its data point, and `weights` are frequencies.
        """
        from .fit import driver

        options = Options(
            posterior, method, max_iter, tol, n_init, min_variance, accelerate, progress
        )
        data = Bundle(data, groups, weights)
        result = driver.fit(self, data, dims, init, fixed, options, rng)
        for diagnostic in result._diagnostics:
            warnings.warn(diagnostic.message, ConvergenceWarning, stacklevel=2)
        return result

    def audit(
        self,
        data: Any,
        params: Mapping[str, Any],
        *,
        dims: Mapping[str, int] | None = None,
        fixed: Any = (),
        posterior: Any = "auto",
        functions: Mapping[str, Any] | None = None,
        tol: float = 1e-5,
        groups: Any = None,
        weights: Any = None,
    ) -> "Audit":
        """The figures of a fit at given parameters, and whether any update would move them."""
        from .fit.results.audit import audit

        data = Bundle(data, groups, weights)
        return audit(self, data, params, dims, fixed, posterior, functions, tol)

    def _blocks(self) -> list[Any]:
        return outline(self._graph)

    def _repr_markdown_(self) -> str:
        return Steps(outline(self._graph, with_picture=True))._repr_markdown_()


def _search(graph: Graph, fixed: tuple[str, ...], posterior: Any, node: str | None) -> Any:
    from .counterexample import find_counterexample

    return find_counterexample(graph, fixed, posterior, node)


def load(path: Any) -> "Fit":
    """The fit that `Fit.save` wrote, with its `.network`. No code in the file is run."""
    from .fit.results import fit as result
    from .fit.results import storage

    return storage.read(path, Network, result.Fit)
