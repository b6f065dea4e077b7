"""The task graph, laid out by stage from left to right."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from mtc.measure.figures import Graph, Node

_LIMIT = 48
_WIDTH, _HEIGHT = 168, 52
_COLUMN, _ROW = 216, 66
_MARGIN, _TITLE = 12, 30


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Diagram(NamedTuple):
    width: float
    height: float
    stages: dict[str, Box]
    nodes: list[tuple[Node, Box, bool]]  # And whether its calls feed each other.
    edges: list[str]  # SVG paths.
    omitted: int


def lay_out(graph: Graph) -> Diagram:
    nodes = graph["nodes"]
    by_weight = sorted(range(len(nodes)), key=lambda index: -nodes[index]["wall"])
    shown = sorted(by_weight[:_LIMIT])
    producers: dict[int, list[int]] = {index: [] for index in shown}
    for source, target in graph["edges"]:
        if source in producers and target in producers:
            producers[target].append(source)
    members: dict[str, list[int]] = defaultdict(list)
    for index in shown:
        members[nodes[index]["stage"]].append(index)

    boxes: dict[int, Box] = {}
    stages: dict[str, Box] = {}
    left = 1
    for stage, indices in members.items():
        depths: dict[int, int] = {}
        filled: Counter[int] = Counter()
        for index in indices:
            depth = max((depths[p] + 1 for p in producers[index] if p in depths), default=0)
            depths[index] = depth
            x, y = left + _MARGIN + depth * _COLUMN, _TITLE + filled[depth] * _ROW
            boxes[index] = Box(x, y, _WIDTH, _HEIGHT)
            filled[depth] += 1
        width = max(filled) * _COLUMN + _WIDTH + 2 * _MARGIN
        stages[stage] = Box(left, 1, width, _TITLE + max(filled.values()) * _ROW)
        left += width + _COLUMN - _WIDTH - 2 * _MARGIN

    bottom = max((box.height for box in stages.values()), default=0)
    pairs = [(boxes[p], boxes[index]) for index in shown for p in producers[index] if p != index]
    detours = any(not _adjacent(*pair) for pair in pairs)
    return Diagram(
        width=left,
        height=bottom + (30 if detours else 4),
        stages=stages,
        nodes=[(nodes[index], boxes[index], index in producers[index]) for index in shown],
        edges=[_curve(source, target, bottom) for source, target in pairs],
        omitted=len(nodes) - len(shown),
    )


def _adjacent(source: Box, target: Box) -> bool:
    return target.x - source.x == _COLUMN


def _curve(source: Box, target: Box, bottom: float) -> str:
    x1, y1 = source.x + source.width, source.y + source.height / 2
    x2, y2 = target.x, target.y + target.height / 2
    if _adjacent(source, target):
        return f"M{x1},{y1} C{x1 + 26},{y1} {x2 - 30},{y2} {x2},{y2}"
    # An edge that skips columns or goes back runs under the boxes, not behind them.
    under = bottom + (14 if x2 > x1 else 22)
    return f"M{x1},{y1 + 12} h18 V{under} H{x2 - 20} V{y2 + 12} H{x2}"
