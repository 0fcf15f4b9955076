"""The two ways in which a collective moves data, as tables that each chip reads its own row of.

A direct exchange sends every block straight to the chip that needs it, which takes the fewest
latencies. Rings pass blocks from neighbour to neighbour, which puts the fewest bytes on the links.
"""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from npu_compiler.backend.links.topology import Hop, Topology
from npu_visa.dtypes import I16
from npu_visa.target import Target

Group = tuple[int, ...]
Groups = tuple[Group, ...]
# In HBM, each row ends with this many zeros: the bytes of a zero of any type.
ZERO_FIELDS = 4

# A row of a direct exchange has these fields, then its sends, then its receives.
SENDS, RECEIVES, DIRECT_FIELDS = range(3)
DESTINATION, SEND_LINK, FROM_BLOCK, TO_BLOCK, SEND_FIELDS = range(5)
SENDER, RECEIVE_LINK, RECEIVE_FIELDS = range(3)
# A row of rings has these fields for each, then the blocks of the chips 0, 1, ... places behind.
NEXT, NEXT_LINK, PREVIOUS, PREVIOUS_LINK, RING_FIELDS = range(5)
# In a stage of a grid, each ring's fields end with its `Line`.
LINE_FIELDS = 3
# A piece of a block that is shorter than this many bursts wastes bandwidth.
MIN_RUN_BURSTS = 4
# Up to so many routes from a chip cross least if they simply go in the order of their offsets.
_FEW_SENDS = 16


class Direct(NamedTuple):
    # The links on the longest route, and the most blocks that one link carries.
    hops: int
    load: int
    # Whether some chip receives nothing, and so gives zeros.
    leaves_gaps: bool

    def cycles(self, block_bytes: int, target: Target) -> float:
        # Receivers first say that they are ready.
        latency = 2 * (self.hops * target.link.latency_cycles + target.hbm.latency_cycles)
        return latency + self.load * block_bytes / target.link_rate


class Line(NamedTuple):
    """A ring's gathered tensor is `high` by `members` by `low` blocks. A member has one slice."""

    high: int
    members: int
    low: int

    @property
    def width(self) -> int:
        return self.high * self.low


class Rings(NamedTuple):
    """Each ring carries its own share of every block.

    A group that is a grid may gather one axis at a time, in a stage for each. Each pair of rings
    then starts along another axis, so that all links work in every stage. To reduce and scatter,
    the stages go backwards.
    """

    number: int
    members: int  # Of the longest.
    hops: int  # The mean between neighbours.
    load: int = 1  # The most rings that share a link.
    # The grid's sides, the fastest first, and how many axes are gathered before this stage.
    sides: tuple[int, ...] = ()
    stage: int = 0

    def axes(self) -> list[int]:
        """That of each pair of rings."""
        return [(first + self.stage) % len(self.sides) for first in range(len(self.sides))]

    def lines(self) -> list[Line]:
        lines, rank = [], len(self.sides)
        for axis in self.axes():
            gathered = [(axis - back - 1) % rank for back in range(self.stage)]
            high = math.prod(self.sides[other] for other in gathered if other > axis)
            low = math.prod(self.sides[other] for other in gathered if other < axis)
            lines.append(Line(high, self.sides[axis], low))
        return lines or [Line(1, self.members, 1)]

    @property
    def winds(self) -> bool:
        """Rings through a whole torus turn differently at each chip, but share no link."""
        return self.number > 2 and not self.sides

    @property
    def fields(self) -> int:
        """Those of one ring, in a row of the table."""
        return RING_FIELDS + self.members + (LINE_FIELDS if self.sides else 0)

    @property
    def blocks_passed(self) -> int:
        """The most of which a ring passes on its share, in going round once."""
        return max((line.members - 1) * line.width for line in self.lines())

    def waves(self, block_bytes: int, target: Target) -> int:
        """A share goes in so many pieces, so that one travels while the next is folded or waits.

        Each costs instructions, so only a share that is long beside the latency has several. All
        stages of a grid have as many, and so cut their blocks alike.
        """
        share = block_bytes / self.number
        widest = math.prod(self.sides) // max(self.sides, default=1)
        cycles = share * widest / target.link_rate
        latency = target.link.latency_cycles + target.hbm.latency_cycles
        waves = 4 if cycles > 32 * latency else 2 if 4 * cycles > latency else 1
        return max(min(waves, int(share / MIN_RUN_BURSTS / target.hbm.burst_bytes)), 1)

    def link_cycles(self, block_bytes: int, target: Target) -> float:
        """Those of the busiest link, as every block goes round once."""
        return self.load * self.blocks_passed * block_bytes / (self.number * target.link_rate)

    def cycles(self, block_bytes: int, target: Target, reduces: bool) -> float:
        """For every block to go round once."""
        # Passing a block on reads it and writes it. A fold adds two loads and a store.
        hbm_trips, hbm_transfers, loads = (3, 5, 2) if reduces else (1, 2, 0)
        latency = self.hops * target.link.latency_cycles + hbm_trips * target.hbm.latency_cycles
        passed = self.blocks_passed * block_bytes
        moving = max(
            self.link_cycles(block_bytes, target),
            hbm_transfers * passed / target.hbm_rate,
            loads * passed / (min(self.number, target.cores) * target.queue_rate),
        )
        one_wave = (self.members - 1) * latency + moving / self.waves(block_bytes, target)
        # Receivers first say that they are ready.
        return latency + max(latency + moving, one_wave)


Route = TypeVar("Route", bound=Direct | Rings, covariant=True)


class Plan(NamedTuple, Generic[Route]):
    route: Route
    table: bytes  # A row of i16 for each chip.


def _packed(rows: np.ndarray) -> bytes:
    return np.pad(rows.astype(I16.numpy), ((0, 0), (0, ZERO_FIELDS))).tobytes()


@functools.lru_cache(maxsize=16)
def _first_links(topology: Topology) -> np.ndarray:
    """By offset."""
    return np.array([topology.first_links(0, chip)[0] for chip in range(topology.chips)])


def _spread(topology: Topology, offsets: Sequence[int]) -> tuple[list[int], Counter[Hop]]:
    """The link by which chip 0 sends to each of these, and how often each link is crossed."""
    chosen: list[int] = []
    loads: Counter[Hop] = Counter()
    used: Counter[int] = Counter()
    queued: Counter[int] = Counter()
    for offset in offsets:
        ways = {link: topology.route(0, link, offset) for link in topology.first_links(0, offset)}
        # Chips that each balance their own use of the directions load all links alike. A queue
        # sends one block at a time, so many sends must be balanced among the queues too.
        link = min(ways, key=lambda k: (sum(used[hop.link] for hop in ways[k]), queued[k]))
        chosen.append(link)
        queued[link] += len(ways[link]) if len(offsets) > _FEW_SENDS else 0
        used.update(hop.link for hop in ways[link])
        loads.update(ways[link])
    return chosen, loads


def _places(chips: np.ndarray) -> np.ndarray:
    """For each of these, which are in order, how many equal ones come before it."""
    return np.arange(len(chips)) - np.searchsorted(chips, chips)


def direct(topology: Topology, messages: np.ndarray) -> Plan[Direct]:
    """A message is a row: its origin, its destination, and the block that it is on each."""
    chips, offsets = topology.chips, topology.offsets(messages[:, 0], messages[:, 1])
    # Going by offset keeps all from sending to the same chip at once. A chip's own block is last.
    keys = [(offsets - 1) % chips]
    if np.bincount(messages[:, 0]).max() > _FEW_SENDS:
        # Routes of a length then go together, each beside its opposite, which shares no link.
        opposites = topology.offsets(messages[:, 1], messages[:, 0])
        keys += np.minimum(offsets, opposites), (topology.distances(offsets) - 1) % chips
    order = np.lexsort((*keys, messages[:, 0]))
    (origins, destinations, *blocks), offsets = messages[order].T, offsets[order]
    sends, receives = (np.bincount(ends, minlength=chips) for ends in (origins, destinations))

    # Chips that send to the same offsets share the work of routing.
    alike = defaultdict(list)
    starts = np.cumsum(sends) - sends
    for chip in np.flatnonzero(sends):
        alike[tuple(offsets[starts[chip] : starts[chip] + sends[chip]].tolist())].append(chip)
    links, loads = np.zeros_like(offsets), np.zeros((chips, 2 * len(topology.sides)), int)
    for pattern, senders in alike.items():
        chosen, crossed = _spread(topology, pattern)
        links[starts[senders][:, None] + np.arange(len(pattern))] = chosen
        moves = np.array(senders)
        for hop, count in crossed.items():
            loads[topology.moved(np.array(hop.chip), moves), hop.link] += count

    widths = DIRECT_FIELDS + sends * SEND_FIELDS + receives * RECEIVE_FIELDS
    rows = np.zeros((chips, widths.max()), I16.numpy)
    rows[:, SENDS], rows[:, RECEIVES] = sends, receives
    at = DIRECT_FIELDS + _places(origins) * SEND_FIELDS
    for field, values in enumerate((destinations, links, *blocks)):
        rows[origins, at + field] = values
    # The farthest sender is invited first.
    distances = topology.distances(offsets)
    order = np.lexsort((offsets, -distances, destinations))
    origins, destinations = origins[order], destinations[order]
    at = DIRECT_FIELDS + sends[destinations] * SEND_FIELDS + _places(destinations) * RECEIVE_FIELDS
    rows[destinations, at + SENDER] = origins
    back = topology.offsets(destinations, origins)
    rows[destinations, at + RECEIVE_LINK] = _first_links(topology)[back]
    return Plan(Direct(int(distances.max()), int(loads.max()), not receives.all()), _packed(rows))


class Exchange(NamedTuple):
    """Who sends what to whom, in each group: a block to each of `peers` members.

    With no `step` the peers are all the members, and blocks are numbered by member. Otherwise peer
    j is `first + j * step` places ahead, and blocks are numbered by j.
    """

    peers: int
    # Whether each peer gets a block of its own, or else all get the only one.
    scatters: bool
    step: int = 0
    first: int = 0

    def messages(self, groups: Sequence[Group]) -> np.ndarray:
        """As `direct` takes them."""
        members, size = np.array(groups), len(groups[0])
        i, j = np.divmod(np.arange(size * self.peers), self.peers)
        to, block = ((i + self.first + j * self.step) % size, j) if self.step else (j, i)
        fields = np.broadcast_arrays(members[:, i], members[:, to], j * self.scatters, block)
        return np.stack(fields, axis=-1).reshape(-1, len(fields))


@functools.lru_cache(maxsize=64)
def exchange(topology: Topology, groups: Groups, pattern: Exchange) -> Plan[Direct]:
    return direct(topology, pattern.messages(groups))


@functools.lru_cache(maxsize=256)
def rough_exchange(topology: Topology, group: Group, pattern: Exchange) -> Direct:
    """About the route of that plan, from one group and with no table."""
    origins, destinations = pattern.messages([group]).T[:2]
    hops = topology.distances(topology.offsets(origins, destinations)).max()
    return Direct(int(hops), math.ceil(topology.load(origins, destinations)), leaves_gaps=False)


@functools.lru_cache(maxsize=256)
def _rings_from_zero(topology: Topology, offsets: Group) -> np.ndarray:
    return np.array(topology.rings(offsets))


def _rings_through(topology: Topology, group: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each ring's chips, and their links. Groups of one shape share the search."""
    first = np.min(group)
    offsets = np.sort(topology.offsets(first, np.array(group)))
    found = _rings_from_zero(topology, tuple(offsets.tolist()))
    return topology.moved(found[..., 0], first), found[..., 1]


@functools.lru_cache(maxsize=256)
def ring_route(topology: Topology, group: Group) -> Rings:
    chips = _rings_through(topology, group)[0]
    ends = chips.ravel(), np.roll(chips, -1, axis=1).ravel()
    hops = math.ceil(topology.distances(topology.offsets(*ends)).mean())
    # Steps to a neighbour have a link each.
    load = 1 if hops == 1 else math.ceil(topology.load(*ends))
    return Rings(len(chips), len(group), hops, load)


def _ring_rows(topology: Topology, groups: Groups) -> np.ndarray:
    """By chip, and then by ring."""
    size, count = len(groups[0]), ring_route(topology, groups[0]).number
    block_of = np.empty(topology.chips, I16.numpy)
    block_of[np.array(groups)] = np.arange(size)
    behind = np.arange(size, dtype=I16.numpy)[:, None] - np.arange(size, dtype=I16.numpy)
    rows = np.zeros((topology.chips, count, RING_FIELDS + size), I16.numpy)
    for group in groups:
        for number, (chips, links) in enumerate(zip(*_rings_through(topology, group))):
            following, previous = np.roll(chips, -1), np.roll(chips, 1)
            back = _first_links(topology)[topology.offsets(chips, previous)]
            rows[chips, number, :RING_FIELDS] = np.stack([following, links, previous, back], 1)
            rows[chips, number, RING_FIELDS:] = block_of[chips][behind]
    return rows


@functools.lru_cache(maxsize=64)
def rings(topology: Topology, groups: Groups) -> Plan[Rings]:
    rows = _ring_rows(topology, groups).reshape(topology.chips, -1)
    return Plan(ring_route(topology, groups[0]), _packed(rows))


def along(groups: Sequence[Group], sides: Sequence[int], axis: int) -> Groups:
    """The lines along one axis of groups that are grids, whose fastest side is the first."""
    lines = np.array(groups).reshape(-1, sides[axis], math.prod(sides[:axis])).swapaxes(1, 2)
    return tuple(map(tuple, lines.reshape(-1, sides[axis]).tolist()))


@functools.lru_cache(maxsize=256)
def stage_route(topology: Topology, group: Group, stage: int) -> Rings:
    sides = topology.grid_of(group)
    each = [ring_route(topology, along([group], sides, axis)[0]) for axis in range(len(sides))]
    hops, load = max(route.hops for route in each), max(route.load for route in each)
    return Rings(2 * len(sides), max(sides), hops, load, sides, stage)


@functools.lru_cache(maxsize=64)
def grid_stage(topology: Topology, groups: Groups, stage: int) -> Plan[Rings]:
    route = stage_route(topology, groups[0], stage)
    rows = np.zeros((topology.chips, len(route.sides), 2, route.fields), I16.numpy)
    for pair, (axis, line) in enumerate(zip(route.axes(), route.lines())):
        own = _ring_rows(topology, along(groups, route.sides, axis))
        rows[:, pair, :, : own.shape[-1]] = own
        rows[:, pair, :, -LINE_FIELDS:] = line
    return Plan(route, _packed(rows.reshape(topology.chips, -1)))
