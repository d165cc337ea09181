"""The slots under which the data of a censored node is held."""

from functools import lru_cache
from typing import NamedTuple

from ..expressions import RandomSlot, Variable


class IntervalSlot(RandomSlot):
    """An array with an entry for each of a node's. It repeats as the node does."""

    per_step = False
    key_pattern = "<end {}>"


class IntervalSlots(NamedTuple):
    """`is_exact` is 1 where the two ends are equal, and `value` lies between them."""

    low: IntervalSlot
    high: IntervalSlot
    is_exact: IntervalSlot
    value: IntervalSlot


@lru_cache(maxsize=1024)
def interval_slots(node: Variable) -> IntervalSlots:
    per_step = getattr(node, "per_step", False)
    domains = zip(IntervalSlots._fields, ("real", "real", "binary", node.domain), strict=True)
    slots = [
        IntervalSlot(f"{node.name}_{n}", node.shape, d, identity=str(per_step)) for n, d in domains
    ]
    for slot in slots:
        slot.per_step = per_step
    return IntervalSlots(*slots)


def interval_ends(node: Variable) -> tuple[IntervalSlot, IntervalSlot]:
    return interval_slots(node)[:2]
