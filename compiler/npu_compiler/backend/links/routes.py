"""The two ways in which a collective moves data, as tables that each chip reads its own row of.

A direct exchange sends every block straight to the chip that needs it, which takes the fewest
latencies. Rings pass blocks from neighbour to neighbour, which puts the fewest bytes on the links.
"""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from npu_compiler.backend.links.topology import LINKS, Hop, Topology
from npu_visa.dtypes import I16
from npu_visa.target import Target

Groups = tuple[tuple[int, ...], ...]
# Larger groups go in two phases. Within one axis, phases add hops, so the limit is higher.
_MAX_PEERS, _MAX_PEERS_IN_LINE = 16, 64
# In HBM, each row ends with this many zeros: the bytes of a zero of any type.
ZERO_FIELDS = 4

# A row of a direct exchange has these fields, then its sends, then its receives.
SENDS, RECEIVES, DIRECT_FIELDS = range(3)
DESTINATION, SEND_LINK, FROM_BLOCK, TO_BLOCK, SEND_FIELDS = range(5)
SENDER, RECEIVE_LINK, RECEIVE_FIELDS = range(3)
# A row of rings has these fields for each, then the blocks of the chips 0, 1, ... places behind.
NEXT, NEXT_LINK, PREVIOUS, PREVIOUS_LINK, RING_FIELDS = range(5)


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


class Rings(NamedTuple):
    number: int
    members: int
    hops: int  # The most between neighbours.

    def cycles(self, block_bytes: int, target: Target, reduces: bool) -> float:
        """For a block to go round once."""
        link, hbm = target.link, target.hbm
        # Passing a block on reads it and writes it. A fold adds two loads and a store.
        hbm_trips, hbm_transfers = (3, 5) if reduces else (1, 2)
        latency = self.hops * link.latency_cycles + hbm_trips * hbm.latency_cycles
        moving = max(
            self.hops * block_bytes / (self.number * target.link_rate),
            hbm_transfers * block_bytes / target.hbm_rate,
        )
        return self.members * latency + (self.members - 1) * moving


Route = TypeVar("Route", bound=Direct | Rings, covariant=True)


class Plan(NamedTuple, Generic[Route]):
    route: Route
    table: bytes  # A row of i16 for each chip.


def _packed(rows: np.ndarray) -> bytes:
    return np.pad(rows.astype(I16.numpy), ((0, 0), (0, ZERO_FIELDS))).tobytes()


@functools.lru_cache(maxsize=16)
def _first_links(topology: Topology) -> np.ndarray:
    """By offset."""
    return np.array([topology.first_link(0, chip, 0) for chip in range(topology.chips)])


def _spread(topology: Topology, offsets: Iterable[int]) -> tuple[list[int], Counter[Hop]]:
    """The link by which chip 0 sends to each of these, and how often each link is crossed."""
    chosen: list[int] = []
    loads: Counter[Hop] = Counter()
    used: Counter[int] = Counter()
    for offset in offsets:
        links = {topology.first_link(0, offset, choice) for choice in range(LINKS)}
        ways = {link: topology.route(0, link, offset) for link in sorted(links)}
        # Chips that each balance their own use of the four directions load all links alike.
        chosen.append(min(ways, key=lambda link: sum(used[hop.link] for hop in ways[link])))
        used.update(hop.link for hop in ways[chosen[-1]])
        loads.update(ways[chosen[-1]])
    return chosen, loads


def _places(chips: np.ndarray) -> np.ndarray:
    """For each of these, which are in order, how many equal ones come before it."""
    return np.arange(len(chips)) - np.searchsorted(chips, chips)


def direct(topology: Topology, messages: np.ndarray) -> Plan[Direct]:
    """A message is a row: its origin, its destination, and the block that it is on each."""
    chips, offsets = topology.chips, topology.offsets(messages[:, 0], messages[:, 1])
    # Going by offset keeps all from sending to the same chip at once. A chip's own block is last.
    order = np.lexsort(((offsets - 1) % chips, messages[:, 0]))
    (origins, destinations, *blocks), offsets = messages[order].T, offsets[order]
    sends, receives = (np.bincount(ends, minlength=chips) for ends in (origins, destinations))

    # Chips that send to the same offsets share the work of routing.
    alike = defaultdict(list)
    starts = np.cumsum(sends) - sends
    for chip in np.flatnonzero(sends):
        alike[tuple(offsets[starts[chip] : starts[chip] + sends[chip]].tolist())].append(chip)
    links, loads = np.zeros_like(offsets), np.zeros((chips, LINKS), int)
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


@functools.lru_cache(maxsize=64)
def all_pairs(topology: Topology, groups: Groups, scatters: bool) -> Plan[Direct]:
    """Each member gets a block from each: the one for it if `scatters`, or else the only one."""
    members, size = np.array(groups), len(groups[0])
    i, j = np.divmod(np.arange(size * size), size)
    fields = np.broadcast_arrays(members[:, i], members[:, j], j if scatters else 0, i)
    return direct(topology, np.stack(fields, axis=-1).reshape(-1, len(fields)))


@functools.lru_cache(maxsize=64)
def rings(topology: Topology, groups: Groups) -> Plan[Rings]:
    members, size = np.array(groups), len(groups[0])
    block_of = np.empty(topology.chips, I16.numpy)
    block_of[members] = np.arange(size)
    behind = np.arange(size)[:, None] - np.arange(size)
    # Groups of one shape share the search for their rings.
    rings_of = functools.cache(lambda shape: np.array(topology.rings(shape)))
    rows = np.zeros((topology.chips, LINKS, RING_FIELDS + size), I16.numpy)
    hops = count = 0
    for group in members:
        found = rings_of(tuple(np.sort(topology.offsets(group.min(), group)).tolist()))
        count = len(found)
        for number, ring in enumerate(found):
            chips = topology.moved(ring[:, 0], group.min())
            following, previous = np.roll(chips, -1), np.roll(chips, 1)
            back = _first_links(topology)[topology.offsets(chips, previous)]
            rows[chips, number, :RING_FIELDS] = np.stack([following, ring[:, 1], previous, back], 1)
            rows[chips, number, RING_FIELDS:] = block_of[chips][behind]
            hops = max(hops, int(topology.distances(topology.offsets(chips, following)).max()))
    return Plan(Rings(count, size, hops), _packed(rows[:, :count].reshape(topology.chips, -1)))


@functools.lru_cache(maxsize=64)
def phases(topology: Topology, groups: Groups) -> tuple[Groups, Groups] | None:
    """Large groups as grids: their columns, and their rows of consecutive members.

    A collective along one and then the other sends about 2√n messages a chip, in place of n.
    """
    first, size = groups[0], len(groups[0])
    places = [divmod(chip, topology.columns) for chip in first]
    # The members that start the group and lie along one axis of the torus.
    width = max(
        next((i for i, place in enumerate(places) if place[axis] != places[0][axis]), size)
        for axis in range(2)
    )
    if size <= _MAX_PEERS or width in (1, size) or size % width:
        width = max(count for count in range(1, math.isqrt(size) + 1) if size % count == 0)
        if size <= _MAX_PEERS_IN_LINE or width == 1:
            return None
    return (
        tuple(group[start::width] for group in groups for start in range(width)),
        tuple(group[at : at + width] for group in groups for at in range(0, size, width)),
    )
