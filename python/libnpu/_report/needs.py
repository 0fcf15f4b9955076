"""Of what a launch did, the part that its program needs. The compiler added the rest."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from npu_visa.binary import Code
from npu_visa.program import Buffer, Role, Source
from npu_visa.target import Target

Row = dict[str, Any]

_TRAFFIC = ("hbm_least_bytes", "hbm_intermediate_bytes", "hbm_repeated_bytes")


class _Traffic(NamedTuple):
    """What one kernel moved to and from one buffer."""

    kernel: int
    buffer: int
    read: int
    written: int
    reach: int  # The bytes that its reads lie within, or 0 if that is not known.


def with_needs(statistics: Mapping[str, Any], code: Code, target: Target) -> Row:
    """The statistics with the figures that tell needed work from added work."""
    kernels = {row["index"]: dict(row, added_macs=0) for row in statistics["kernels"]}
    sources = {row["index"]: dict(row, added_macs=0) for row in statistics["sources"]}
    whole: Row = dict(statistics, added_macs=0)
    whole.update(kernels=[*kernels.values()], sources=[*sources.values()])
    for kernel, source, added in _added_macs(statistics["computations"], kernels, sources, code):
        for row in (whole, kernels[kernel], sources[source]):
            row["macs"] -= added
            row["added_macs"] += added

    for row in kernels.values():
        row.update(dict.fromkeys(_TRAFFIC, 0))
    by_buffer: dict[int, list[_Traffic]] = defaultdict(list)
    for each in map(_Traffic._make, statistics["traffic"]):
        by_buffer[each.buffer].append(each)
    given_up = {buffer.alias for buffer in code.buffers}
    for number, users in by_buffer.items():
        buffer = code.buffers[number]
        is_result = buffer.role is Role.OUTPUT or buffer.name in given_up
        _split_traffic(buffer, is_result, users, kernels, target.hbm.burst_bytes)

    # However it is compiled, a launch waits for its first load and for its last store.
    moving = sorted({each.kernel for users in by_buffer.values() for each in users})
    waits = Counter(moving[:1] + moving[-1:])
    for index, row in kernels.items():
        latency = waits[index] * target.hbm.latency_cycles
        is_judged = index >= 0 and not row["communicates"]
        excess = row["cycles"] - latency - _min_cycles(row, target) if is_judged else 0
        row["excess_cycles"] = max(excess, 0)
        row.setdefault("cores", 0)
    return whole


def _added_macs(
    computations: Sequence[tuple[int, int, int]],
    kernels: Mapping[int, Row],
    sources: Mapping[int, Row],
    code: Code,
) -> list[tuple[int, int, int]]:
    """By kernel and source, the MACs beyond the op's need, which its first kernels meet."""
    by_source: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for kernel, source, macs in sorted(computations):
        by_source[source].append((kernel, macs))
    added = []
    for source, parts in by_source.items():
        need = code.needs.get(Source(*(sources[source][key] for key in Source._fields)))
        if need is None:
            continue
        # An op may have become a loop, but some part of it stays where the op was.
        need *= min(kernels[kernel]["runs"] for kernel, _ in parts)
        for kernel, macs in parts:
            added.append((kernel, source, max(macs - need, 0)))
            need = max(need - macs, 0)
    return added


def _split_traffic(
    buffer: Buffer,
    is_result: bool,
    users: Sequence[_Traffic],
    kernels: Mapping[int, Row],
    burst: int,
) -> None:
    """Arguments must be read once, and results written once. Their users share those bytes."""
    is_given = buffer.role in (Role.INPUT, Role.CONSTANT)
    reads = _share(buffer.bytes if is_given else 0, [each.read for each in users])
    writes = _share(buffer.bytes if is_result else 0, [each.written for each in users])
    is_read_back = any(each.written for each in users) and any(each.read for each in users)
    holds_intermediates = is_read_back or buffer.role is Role.SCRATCH
    for each, read, written in zip(users, reads, writes, strict=True):
        row, passed = kernels[each.kernel], 0
        if holds_intermediates:
            once = -(-each.reach // burst) * burst * row["runs"] or each.read
            passed = max(min(each.read, once) - read, 0) + each.written - written
        parts = read + written, passed, each.read + each.written - read - written - passed
        for name, part in zip(_TRAFFIC, parts, strict=True):
            row[name] += part


def _share(total: int, moved: Sequence[int]) -> list[int]:
    """Parts of `total`, in proportion to what each moved of it, and no more than that."""
    claims = [min(each, total) for each in moved]
    claimed = sum(claims)
    total, parts = min(total, claimed), []
    for claim in claims:
        parts.append(total * claim // claimed if claim else 0)
        total, claimed = total - parts[-1], claimed - claim
    return parts


def _min_cycles(kernel: Row, target: Target) -> int:
    """Its needed work alone, spread over all the cores, on the resource that takes longest."""
    busy, macs, needed = kernel["total_busy"], kernel["macs"], kernel["hbm_least_bytes"]
    engines = max(busy["matrix"], busy["vector"])
    if kernel["added_macs"]:
        engines = engines * macs // (macs + kernel["added_macs"])
    moved = kernel["hbm_read_bytes"] + kernel["hbm_written_bytes"]
    dram = kernel["dram_busy"] * needed // moved if moved else 0
    # A core's queue also carries what came by L2 or by the network, which no program needs.
    moved = max(moved + kernel["l2_read_bytes"] + kernel["l2_written_bytes"], kernel["noc_bytes"])
    queues = max(busy["dma_in"], busy["dma_out"]) * needed // moved if moved else 0
    return int(max(max(engines, queues) // target.cores, needed // target.hbm_rate, dram))
