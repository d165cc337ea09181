"""Where the vertices of a directed acyclic graph go: in layers, with arrows pointing down."""

from collections.abc import Hashable, Sequence
from statistics import fmean

Point = tuple[float, float]

_LAYER_HEIGHT = 52.0
_GAP = 16.0
_SWEEPS = 6


def place(
    widths: Sequence[float], edges: Sequence[tuple[int, int]]
) -> tuple[list[Point], list[list[Point]]]:
    """The centre of each vertex, and the path of each edge. Parents come before their children."""
    depth = _depths(len(widths), edges)
    level: dict[Hashable, int] = dict(enumerate(depth))
    room: dict[Hashable, float] = dict(enumerate(widths))
    paths: list[list[Hashable]] = []
    for start, end in edges:  # a long edge reserves a place in each layer that it crosses
        bends = {(start, end, layer): layer for layer in range(depth[start] + 1, depth[end])}
        level.update(bends.items())
        room.update(dict.fromkeys(bends, 0.0).items())
        paths.append([start, *bends, end])
    neighbours: dict[Hashable, list[Hashable]] = {item: [] for item in level}
    for path in paths:
        for upper, lower in zip(path, path[1:], strict=False):
            neighbours[upper].append(lower)
            neighbours[lower].append(upper)

    layers = [[item for item in level if level[item] == n] for n in range(max(depth) + 1)]
    x = dict.fromkeys(level, 0.0)
    for layer in layers:
        x.update(_spread(layer, x, room))
    for layer in (layers[::-1] + layers) * _SWEEPS:
        wanted = {item: fmean(x[n] for n in neighbours[item] or [item]) for item in layer}
        layer.sort(key=wanted.__getitem__)
        x.update(_spread(layer, wanted, room))
    at = {item: (x[item], level[item] * _LAYER_HEIGHT) for item in level}
    return [at[n] for n in range(len(widths))], [[at[item] for item in path] for path in paths]


def _depths(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    depth = [0] * count
    for start, end in sorted(edges):
        depth[end] = max(depth[end], depth[start] + 1)
    for vertex in reversed(range(count)):  # then each sinks to just above its children
        children = [depth[end] for start, end in edges if start == vertex]
        depth[vertex] = min(children) - 1 if children else depth[vertex]
    return depth


def _spread(
    layer: list[Hashable], wanted: dict[Hashable, float], room: dict[Hashable, float]
) -> dict[Hashable, float]:
    """Positions in this order that do not overlap, and are where wanted on average."""
    x: list[float] = []
    for n, item in enumerate(layer):
        least = x[-1] + (room[layer[n - 1]] + room[item]) / 2 + _GAP if x else wanted[item]
        x.append(max(wanted[item], least))
    shift = fmean(wanted[item] for item in layer) - fmean(x)
    return {item: position + shift for item, position in zip(layer, x, strict=True)}
