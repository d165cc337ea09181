"""What a result knows of the network that it came from."""

from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from ...derive import Gaps
from ...graph import Graph

Front = TypeVar("Front")


class GapVerdicts(Protocol):
    """A verdict may need a search for a counterexample, which runs fits, so it comes from above."""

    def __call__(self, *, fixed: Any, posterior: Any, dims: Any) -> Gaps: ...


@dataclass(frozen=True)
class Origin(Generic[Front]):
    """`network` is only ever handed back to the user."""

    network: Front
    graph: Graph
    gap: GapVerdicts
