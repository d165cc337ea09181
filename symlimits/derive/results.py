"""What the results of a derivation share."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from ..graph import look_up
from ..printing import Displayed, Notation

Item = TypeVar("Item")

Q = Notation("Q", "Q")
F = Notation("F", "F")
Q_BAR = Notation(r"\bar{Q}", "Q̄")


class ByName(Displayed, Mapping[str, Item]):
    """Results by the name of a node or parameter. The symbol itself works as a key too."""

    _kind = "node"

    def __init__(self, items: Mapping[str, Item]) -> None:
        self._items = dict(items)

    def __getitem__(self, name: Any) -> Item:
        return look_up(self._items, name, "The key", self._kind)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def _blocks(self) -> list[Any]:
        items: Any = self._items.values()
        return [block for item in items for block in item._blocks()]


def listed(names: Any) -> str:
    """Names in a sentence: "a", "a and b", "a, b and c"."""
    *others, last = map(str, names)
    return f"{', '.join(others)} and {last}" if others else last
