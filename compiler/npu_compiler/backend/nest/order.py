"""The order in which a loop issues its items. Queues are in order, so this decides the overlap.

loop i:                          loop i:
    s = matmul q, k[i]               s[i] = matmul q, k[i]
    p = vexp s             →         p[i] = vexp s[i]
    y += matmul p, v[i]              y += matmul p[i - 1], v[i - 1]
"""

from __future__ import annotations

from npu_compiler.backend.dialect.kernel import (
    LOAD,
    STORE,
    post_order_by,
)
from npu_compiler.backend.nest.loops import Item, Loop, Step, item_in
from npu_visa.isa import Unit

Needs = dict[Item, list[Item]]


def order_items(loop: Loop) -> None:
    """Issue loads first and stores last, and skew the loop if that lets two engines overlap."""
    needs = {item: _needs_of(item, loop) for item in loop.items}
    loop.items = post_order_by(needs.__getitem__, sorted(loop.items, key=_urgency))
    _skew(loop, needs)


def _needs_of(item: Item, loop: Loop) -> list[Item]:
    """The other items of the loop that it reads in the same iteration."""
    steps = item.steps() if isinstance(item, Loop) else (item,)
    read = (step.inputs if step.initial is None else step.inputs[:-1] for step in steps)
    held = (item_in(loop, other) for inputs in read for other in inputs)
    return [other for other in held if other and other is not item]


def _urgency(item: Item) -> int:
    op = item.node.op if isinstance(item, Step) else None
    if op == LOAD:
        return 0
    return 2 if op == STORE else 1


def _skew(loop: Loop, needs: Needs) -> None:
    """Delay the last products that wait for the vector engine, and all that follows from them.

    Without this, each engine would idle while the other worked on the tile. Products that follow
    as many others go together: an early one's users would hold up the next tile's operands.
    """
    upstream: dict[Item, set[Unit]] = {}
    depth: dict[Item, int] = {}
    waiting: list[Item] = []
    for item in loop.items:
        upstream[item] = set().union(*(upstream[other] | _units(other) for other in needs[item]))
        depth[item] = max((depth[other] for other in needs[item]), default=0)
        if Unit.MATRIX in _units(item):
            depth[item] += 1
            if Unit.VECTOR in upstream[item]:
                waiting.append(item)
    if not waiting or not isinstance(waiting[-1], Step):
        return
    last = (item for item in waiting if depth[item] == depth[waiting[-1]])
    late: set[Item] = {item for item in last if isinstance(item, Step)}
    loop.alternates = len(waiting) > 1 and Unit.MATRIX in upstream[waiting[-1]]
    follows_product = any(Unit.MATRIX in upstream[item] for item in late)
    for item in loop.items:
        if not late.isdisjoint(needs[item]):
            late.add(item)
    if not follows_product and not any(Unit.VECTOR in _units(item) for item in late):
        return
    early_needs = {other for item in loop.items if item not in late for other in needs[item]}
    for item in loop.items:
        is_plain_load = isinstance(item, Step) and item.node.op == LOAD and not item.operands
        is_plain_load = is_plain_load and Unit.VECTOR not in _units(item)
        is_recall = isinstance(item, Step) and item.initial is not None
        can_wait = (is_plain_load or is_recall) and item not in early_needs
        item.stage = 1 if item in late or can_wait else 0


def _units(item: Item) -> set[Unit]:
    return {step.unit for step in item.steps()} if isinstance(item, Loop) else {item.unit}
