"""Hand out SRAM from the bottom up, first to the tensors that save the most for their room."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from npu_compiler.backend.allocation.intervals import lowest_gap
from npu_compiler.backend.allocation.timeline import Life
from npu_compiler.backend.dialect.values import Partition, SramPlacement, Tensor
from npu_compiler.backend.keep_resident.splits import Splits
from npu_compiler.backend.keep_resident.uses import Chain, LoopSpan, Port, Site, Uses
from npu_compiler.backend.rounding import round_up
from npu_visa.program import TILE_ALIGNMENT
from npu_visa.target import Target

# While SRAM is plentiful, reuse is put off by so many ops, so that no write waits for an old read.
_DELAY = 4
# It counts as plentiful while only one part in so many is taken.
_DELAYED_SHARE = 8


@dataclass(slots=True)
class Plan:
    # The tensor in SRAM that each of these loads and stores is to use.
    residents: dict[Port, Tensor] = field(default_factory=dict)
    # For each loop and each kernel: what is fetched ahead of it, and from where.
    fetches: dict[LoopSpan | Site, dict[Tensor, Tensor]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    # For each chain that a loop carries: where a trip finds it, and where the trip leaves it.
    carries: dict[Chain, tuple[Tensor, Tensor]] = field(default_factory=dict)
    # For each position, the SRAM that is left.
    rooms: list[int] = field(default_factory=list)


class _Request(NamedTuple):
    like: Tensor
    partition: Partition
    life: Life
    ports: list[Port]


class _Claim(NamedTuple):
    """Requests that are granted together or not at all."""

    saving: float
    requests: list[_Request]
    purpose: Chain | LoopSpan | Site

    @property
    def merit(self) -> float:
        """The cycles that it saves, for each byte that it holds at each position."""
        areas = (
            r.partition.bytes_of(r.like) * (r.life.last + 1 - r.life.first) for r in self.requests
        )
        return self.saving / sum(areas)


def place(uses: Uses, splits: Splits, target: Target) -> Plan:
    memory, plan = _Memory(uses.floors, target.sram.bytes), Plan()
    claims = [*_forwarded(uses, splits), *_hoisted(uses, splits)]
    for _, requests, purpose in sorted(claims, key=lambda claim: -claim.merit):
        if (tensors := memory.grant(requests)) is None:
            continue
        for request, tensor in zip(requests, tensors):
            plan.residents |= dict.fromkeys(request.ports, tensor)
        if not isinstance(purpose, Chain):
            plan.fetches[purpose][tensors[0]] = requests[0].like
        elif purpose.carrier:
            plan.carries[purpose] = tensors[0], tensors[-1]
    plan.rooms = memory.rooms()
    return plan


def _last_need(site: Site, since: int) -> int:
    """The last position at which a kernel needs what was made at `since`.

    If the kernel is in a loop that starts later, that is the end of the loop.
    """
    return next((span.last for span in site.loops if span.first > since), site.position)


def _forwarded(uses: Uses, splits: Splits) -> Iterator[_Claim]:
    """Claims for tensors whose readers could find them where their writers left them."""
    for chain in uses.chains:
        if not (readers := [port for port in chain.readers if splits.is_forwarded(port)]):
            continue
        saving = sum(map(splits.saving, readers))
        if len(readers) == len(chain.readers) and not chain.escapes:
            saving += sum(map(splits.saving, chain.writers))
        first, partition = chain.writers[0], splits.partition_of(readers[0])
        assert partition is not None
        # Each part of the claim: when it starts, when it could end, and who uses it.
        parts = [(first.site.position, 0, chain.writers + readers)]
        if chain.carrier:
            span, carried = chain.carrier[0], chain.tensors[0]
            early = [port for port in readers if port.node.tensor is carried]
            late = chain.writers + [port for port in readers if port not in early]
            is_in_place = first.site.kernel.updates.get(first.node.tensor) is carried
            if is_in_place or all(not _is_within(p, first.site.position, span) for p in early):
                parts = [(span.first, span.last, early + late)]
            else:
                parts = [(span.first, span.last, early), (first.site.position, span.last, late)]
        requests = []
        for start, end, ports in parts:
            life = Life(start, max(end, *(_last_need(port.site, start) for port in ports)))
            requests.append(_Request(chain.tensors[0], partition, life, ports))
        yield _Claim(saving, requests, chain)


def _is_within(port: Port, start: int, span: LoopSpan) -> bool:
    return start <= port.site.position <= span.last


def _hoisted(uses: Uses, splits: Splits) -> Iterator[_Claim]:
    """Claims for tensors that could be fetched once, ahead of a loop or of a kernel."""
    loads: dict[tuple[LoopSpan | Site, Tensor, Partition], list[Port]] = defaultdict(list)
    for port in (port for site in uses.sites for port in site.ports):
        ahead_of = port.site if port.is_overwritten else port.invariant_in
        if ahead_of and (partition := splits.partition_of(port)) and not splits.is_forwarded(port):
            loads[ahead_of, port.node.tensor, partition].append(port)
    for (op, tensor, partition), ports in loads.items():
        life = (
            Life(op.first, op.last) if isinstance(op, LoopSpan) else Life(op.position, op.position)
        )
        yield _Claim(sum(map(splits.saving, ports)), [_Request(tensor, partition, life, ports)], op)


class _Memory:
    def __init__(self, floors: list[int], size: int) -> None:
        self._floors, self._size = floors, size
        # For each position, the start and the end of all that is in use there.
        self._taken: list[list[tuple[int, int]]] = [[] for _ in floors]

    def rooms(self) -> list[int]:
        return [self._size - max(taken, default=(0, 0))[1] for taken in self._taken]

    def grant(self, requests: list[_Request]) -> list[Tensor] | None:
        tensors: list[Tensor] = []
        spans: list[tuple[int, int]] = []
        for like, partition, (first, last), _ in requests:
            length = round_up(partition.bytes_of(like), TILE_ALIGNMENT)
            top = self._size - max(self._floors[first : last + 1])
            start = self._lowest(length, max(first - _DELAY, 0), last + _DELAY, spans)
            if start + length > min(top, self._size // _DELAYED_SHARE):
                start = self._lowest(length, first, last, spans)
            if start + length > top:
                return None
            spans.append((start, start + length))
            tensors.append(Tensor(like.dtype, like.shape, SramPlacement(partition, start)))
        for request, span in zip(requests, spans):
            for taken in self._taken[request.life.first : request.life.last + 1]:
                taken.append(span)
        return tensors

    def _lowest(self, length: int, first: int, last: int, also: list[tuple[int, int]]) -> int:
        return lowest_gap(set(also).union(*self._taken[first : last + 1]), length)
