"""The engines, and the choice of one from the structure of the graph."""

from ...errors import SymlimitsError
from .base import Engine, Setting, Unsuited
from .discrete.binary_quadratic import BinaryQuadratic
from .discrete.enumeration import Enumeration
from .discrete.mean_field import MeanField, MeanFieldAtZero
from .discrete.truncated import Truncated
from .gaussian.linear import LinearGaussian
from .gaussian.markov import GaussianMarkov
from .gaussian.variational import Gaussian
from .hmm.engine import HiddenMarkov
from .kalman.engine import Kalman

# The first that serves a network is used, so special and exact ones come first.
ENGINES: list[type[Engine]] = [
    BinaryQuadratic,
    Enumeration,
    LinearGaussian,
    Kalman,
    HiddenMarkov,
    Gaussian,
    GaussianMarkov,
    MeanField,
    MeanFieldAtZero,
    Truncated,
]


def choose(setting: Setting, posterior: str | type[Engine]) -> Engine:
    """`posterior` is "auto", a kind of posterior, the name of an engine, or an unlisted engine."""
    candidates = [e for e in ENGINES if posterior in ("auto", e.posterior, e.name)]
    if isinstance(posterior, type) and issubclass(posterior, Engine):
        candidates = [posterior]
    if not candidates:
        choices = dict.fromkeys(
            ["auto", *(e.posterior for e in ENGINES), *(e.name for e in ENGINES)]
        )
        raise SymlimitsError(
            f"posterior={posterior!r} is unknown. Choose from {', '.join(choices)}."
        )
    graph = setting.graph
    for factor in graph.factors:
        if hidden := [node.name for node in graph.latents if node in factor.bounding]:
            raise SymlimitsError(
                f"The support of node {factor.node.name!r} moves with the latent {hidden[0]!r}, "
                "and no E-step serves that. The network can still be derived and sampled."
            )
    reasons, costly = [], None
    for candidate in candidates:
        try:
            engine = candidate(setting)
        except Unsuited as reason:
            reasons.append(f"{candidate.name}: {reason}")
            continue
        if not (engine.costly and posterior == "auto"):
            return engine
        costly = costly or engine
    if costly is not None:
        return costly
    advice = "The network can still be derived, sampled, and audited with a posterior of your own."
    if posterior != "auto":
        advice = 'Try posterior="auto", which may choose an approximation such as "truncated".'
    raise SymlimitsError(
        f"No E-step serves this network with posterior={posterior!r}.\n  "
        + "\n  ".join(reasons)
        + f"\n{advice}"
    )
