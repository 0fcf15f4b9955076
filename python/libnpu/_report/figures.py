"""What launches cost, in total and by kernel, scope, source line and engine.

docs/reports.md defines every figure.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field

from libnpu._report.appendix import Appendix, Material, make_appendix
from libnpu._report.estimates import area_by_part
from npu_visa.target import Target

# A kernel is far from its bound if it takes over this many times as long.
_FAR = 1.5


@dataclass(frozen=True, kw_only=True)
class Work:
    cycles: int
    instructions: int
    macs: int
    added_macs: int = 0
    padded_macs: int
    vector_elements: int
    hbm_read_bytes: int
    hbm_written_bytes: int
    l2_read_bytes: int = 0
    l2_written_bytes: int = 0
    noc_bytes: int = 0
    host_bytes: int = 0

    @property
    def hbm_bytes(self) -> int:
        return self.hbm_read_bytes + self.hbm_written_bytes

    @property
    def l2_bytes(self) -> int:
        return self.l2_read_bytes + self.l2_written_bytes


@dataclass(frozen=True, kw_only=True)
class ProgramWork(Work):
    name: str
    launches: int


@dataclass(frozen=True, kw_only=True)
class KernelWork(Work):
    program: str
    name: str
    note: str
    file: str
    line: int
    busy: dict[str, int]  # By resource: the cycles that the kernel's work takes it.
    # These are 0 in a report of a release that did not count them.
    cores: int = 0
    excess_cycles: int = 0
    hbm_least_bytes: int = 0
    hbm_intermediate_bytes: int = 0
    hbm_repeated_bytes: int = 0

    @property
    def limited_by(self) -> str:
        """The busiest resource, or "latency" if even that one is at work under half the time."""
        resource = max(self.busy, key=self.busy.__getitem__, default="latency")
        return resource if 2 * self.busy.get(resource, 0) >= self.cycles else "latency"

    @property
    def lost_to(self) -> str:
        """What keeps it far from its bound, or "" if it is near that."""
        bound, limit = self.cycles - self.excess_cycles, self.limited_by
        if self.cycles <= _FAR * bound:
            return ""
        if limit == "host_bandwidth":  # The program asked for these transfers.
            return ""
        if limit in ("latency", "scalar"):
            return "waiting" if limit == "latency" else "scalar work"
        if limit in ("matrix", "vector"):
            added = self.added_macs / (self.macs + self.added_macs or 1) * self.busy[limit]
            causes = {"idle cores": self.busy[limit] - added - bound, "added MACs": added}
        elif limit != "hbm_bandwidth" and self.l2_bytes + self.noc_bytes > self.hbm_bytes:
            causes = {"transfers on the chip": self.busy[limit] - bound}
        else:
            per_byte = self.busy[limit] / (self.hbm_bytes or 1)
            causes = {
                "idle cores": self.hbm_least_bytes * per_byte - bound,
                "intermediates": self.hbm_intermediate_bytes * per_byte,
                "repeated transfers": self.hbm_repeated_bytes * per_byte,
            }
        causes["waiting"] = self.cycles - self.busy[limit]
        return max(causes, key=causes.__getitem__)


@dataclass(frozen=True, kw_only=True)
class ScopeWork(Work):
    scope: str


@dataclass(frozen=True, kw_only=True)
class LineWork(Work):
    file: str
    line: int
    op: str


@dataclass(frozen=True, kw_only=True)
class EngineCycles:
    core: int
    engine: str
    busy: int
    stalled: dict[str, int]  # By cause.
    idle: int


@dataclass(frozen=True, kw_only=True)
class HostTransfer:
    direction: str
    op: str
    file: str
    line: int
    count: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class TransferWork:
    """The arrays that were moved one way, outside any launch."""

    route: str
    count: int
    bytes: int
    cycles: int


@dataclass(frozen=True, kw_only=True)
class LinkWork:
    """What left a chip by one of its links."""

    chip: int
    link: int
    bytes: int
    busy: int


@dataclass(frozen=True, kw_only=True)
class NocLinkWork:
    """What crossed a link of the network on the chip, in one direction."""

    from_core: int
    to_core: int
    bytes: int
    busy: int


@dataclass(frozen=True, kw_only=True)
class Activity:
    """What takes energy, beyond that which `Work` counts."""

    macs8: int
    macs16: int
    macs32: int
    sram_bytes: int


@dataclass(frozen=True, kw_only=True)
class Figures(Work):
    """All that a report holds, for the modules that show or store one."""

    target: Target = field(repr=False)
    timing_only: bool
    sram_peak_bytes: int
    hbm_peak_bytes: int
    l2_peak_bytes: int = 0
    host_peak_bytes: int = 0
    hbm_least_bytes: int
    chips: int
    exposed_communication_cycles: int
    activity: Activity = field(repr=False)
    # It is stored, so that a report keeps the estimate of the release that made it.
    estimated_joules_by_part: dict[str, float] = field(default_factory=dict, repr=False, hash=False)
    assumptions: tuple[str, ...]
    ignored: tuple[str, ...] = ()
    programs: tuple[ProgramWork, ...] = field(repr=False)
    kernels: tuple[KernelWork, ...] = field(repr=False)
    scopes: tuple[ScopeWork, ...] = field(repr=False)
    lines: tuple[LineWork, ...] = field(repr=False)
    engines: tuple[EngineCycles, ...] = field(repr=False)
    links: tuple[LinkWork, ...] = field(repr=False)
    noc_links: tuple[NocLinkWork, ...] = field(default=(), repr=False)
    host_callbacks: tuple[HostTransfer, ...] = field(repr=False)
    transfers: tuple[TransferWork, ...] = field(default=(), repr=False)
    _appendix: Appendix | list[Material] = field(repr=False, compare=False)

    @property
    def seconds(self) -> float:
        return self.cycles / (self.target.clock_mhz * 1e6)

    @property
    def launches(self) -> int:
        return sum(program.launches for program in self.programs)

    @property
    def transfer_cycles(self) -> int:
        """They are no part of `cycles`."""
        return sum(row.cycles for row in self.transfers)

    @property
    def free_host_bytes(self) -> int:
        """What crossed to or from the host at no cost, since the target gives no link."""
        if self.target.host.bytes_per_cycle:
            return 0
        moved = [row.bytes for row in self.transfers] + [row.bytes for row in self.host_callbacks]
        return self.host_bytes + sum(moved)

    @property
    def compute_cycles(self) -> int:
        return self.cycles - self.exposed_communication_cycles

    @property
    def excess_cycles(self) -> int:
        return sum(kernel.excess_cycles for kernel in self.kernels)

    @property
    def hbm_intermediate_bytes(self) -> int:
        return sum(kernel.hbm_intermediate_bytes for kernel in self.kernels)

    @property
    def hbm_repeated_bytes(self) -> int:
        return sum(kernel.hbm_repeated_bytes for kernel in self.kernels)

    @property
    def cycles_by_limit(self) -> dict[str, int]:
        """The kernels' cycles, summed by the resource that limits them, most first."""
        cycles: Counter[str] = Counter()
        for kernel in self.kernels:
            cycles[kernel.limited_by] += kernel.cycles
        return dict((+cycles).most_common())

    @property
    def limited_by(self) -> str:
        return next(iter(self.cycles_by_limit), "")

    @property
    def estimated_joules(self) -> float:
        return math.fsum(self.estimated_joules_by_part.values())

    @property
    def estimated_watts(self) -> float:
        """The mean power."""
        return self.estimated_joules / self.seconds if self.cycles else 0.0

    @property
    def estimated_area_mm2_by_part(self) -> dict[str, float]:
        return area_by_part(self.target)

    @property
    def estimated_area_mm2(self) -> float:
        return math.fsum(self.estimated_area_mm2_by_part.values())


def knows_its_bounds(report: Figures) -> bool:
    """One that the first release stored does not."""
    return any(kernel.cores for kernel in report.kernels)


def appendix_of(report: Figures) -> Appendix:
    kept = report._appendix
    return kept if isinstance(kept, Appendix) else make_appendix(kept)
