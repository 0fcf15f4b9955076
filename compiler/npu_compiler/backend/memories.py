"""What the cost model knows of HBM, of L2, of the host and of the network between the cores."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from npu_compiler.backend.dialect.kernel import Node
from npu_compiler.backend.dram import streaming_rate
from npu_compiler.backend.rounding import divide_up
from npu_visa.program import Space
from npu_visa.target import Target

# Of bytes that go between cores at random, this part crosses the middle of the mesh each way.
_CROSSING = 1 / 4
# The busiest of those links carries this much more than their mean.
_CROWDING = 1.25


class LinkLoad(NamedTuple):
    """How many times a transfer's bytes cross the busiest link of a row, and of a column."""

    across: float
    down: float


def mesh_of(target: Target) -> tuple[int, int]:
    """The rows and the columns of the mesh of cores."""
    columns = min(max(target.noc.columns, 1), target.cores)
    return divide_up(target.cores, columns), columns


def exchange_load(target: Target) -> LinkLoad:
    """The load on the links, for each byte that a core moves to or from a tensor in the cores."""
    rows, columns = mesh_of(target)
    share = _CROSSING * _CROWDING
    return LinkLoad(share / rows if columns > 1 else 0, share / columns if rows > 1 else 0)


def bandwidth_of(target: Target, space: Space) -> float:
    if space is Space.CORES:
        return target.noc.bytes_per_cycle / (max(exchange_load(target)) or 1)
    if space is Space.HOST:
        return target.host_rate
    return target.l2.bytes_per_cycle if space is Space.L2 else streaming_rate(target)


def latency_of(target: Target, space: Space) -> int:
    if space is Space.CORES:
        # From a typical core, the farthest is three quarters of the way across.
        return 3 * (sum(mesh_of(target)) - 2) * target.noc.hop_cycles // 2
    if space is Space.HOST:
        return target.host.latency_cycles
    return target.l2.latency_cycles if space is Space.L2 else target.hbm.latency_cycles


def chained_latency(nodes: Iterable[Node], target: Target) -> int:
    """The latency of the longest chain of transfers, such as an index's load and its gather."""
    waits: dict[Node, int] = {}
    for node in nodes:
        wait = max([waits[arg] for arg in node.args], default=0)
        waits[node] = wait + latency_of(target, node.tensor.space) if node.reaches_hbm else wait
    return max(waits.values())


@lru_cache(maxsize=4096)
def multicast_load(columns: int, ways: int, others: int, is_major: bool) -> tuple[LinkLoad, int]:
    """The load on the links when `others` groups of `ways` cores each multicast a byte.

    It comes with the most hops that a byte takes. The cores of a major group lie `others` apart,
    and those of a minor group are neighbours.
    """
    loads: dict[tuple[bool, int, int, int], int] = {}
    hops = 0
    for group in range(others):
        first, stride = (group, others) if is_major else (group * ways, 1)
        row, column = divmod(first + group % ways * stride, columns)
        links: set[tuple[bool, int, int, int]] = set()
        for member in range(ways):
            y, x = divmod(first + member * stride, columns)
            hops = max(hops, abs(y - row) + abs(x - column))
            links.update((True, row, i, x > column) for i in range(*sorted((x, column))))
            links.update((False, x, i, y > row) for i in range(*sorted((y, row))))
        for link in links:
            loads[link] = loads.get(link, 0) + 1
    across, down = (
        max((count for link, count in loads.items() if link[0] == way), default=0)
        for way in (True, False)
    )
    return LinkLoad(across, down), hops
