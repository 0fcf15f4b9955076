"""What launches cost, in total and by kernel, scope, source line and engine.

docs/reports.md defines every figure.
"""

from __future__ import annotations

import dataclasses
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from libnpu import _plain
from libnpu._appendix import Appendix, Material, make_appendix
from npu_visa.binary import Code
from npu_visa.target import Target, make_target

_FORMAT = "libnpu-report"
# Goes up when a key is removed or changes its meaning. Readers ignore keys that they do not know.
_VERSION = 1
# The report's properties, which its JSON gives too.
_DERIVED = (
    *("seconds", "launches", "hbm_bytes", "limited_by", "cycles_by_limit"),
    "compute_cycles",
    *("estimated_joules", "estimated_joules_by_part"),
)


class Launch(NamedTuple):
    """The simulator's account of a launch, which was made some `times` at the same cost."""

    statistics: Mapping[str, Any]
    times: int = 1
    start: int = 0  # The cycle at which the first began.
    code: Code | None = None


@dataclass(frozen=True, kw_only=True)
class Work:
    cycles: int
    instructions: int
    macs: int
    padded_macs: int
    vector_elements: int
    hbm_read_bytes: int
    hbm_written_bytes: int

    @property
    def hbm_bytes(self) -> int:
        return self.hbm_read_bytes + self.hbm_written_bytes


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

    @property
    def limited_by(self) -> str:
        """The busiest resource, or "latency" if even that one is at work under half the time."""
        resource = max(self.busy, key=self.busy.__getitem__, default="latency")
        return resource if 2 * self.busy.get(resource, 0) >= self.cycles else "latency"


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
class LinkWork:
    """What left a chip by one of its links."""

    chip: int
    link: int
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
class Report(Work):
    """What some launches cost. Printing it gives a table.

    `programs`, `kernels`, `scopes` and `lines` each divide up the totals, costliest first. A launch
    on several chips counts as the chip that ends last, but for `links`, which has those of all.
    """

    target: Target = field(repr=False)
    timing_only: bool
    sram_peak_bytes: int
    hbm_peak_bytes: int
    hbm_least_bytes: int
    chips: int
    exposed_communication_cycles: int
    activity: Activity = field(repr=False)
    assumptions: tuple[str, ...]
    programs: tuple[ProgramWork, ...] = field(repr=False)
    kernels: tuple[KernelWork, ...] = field(repr=False)
    scopes: tuple[ScopeWork, ...] = field(repr=False)
    lines: tuple[LineWork, ...] = field(repr=False)
    engines: tuple[EngineCycles, ...] = field(repr=False)
    links: tuple[LinkWork, ...] = field(repr=False)
    host_callbacks: tuple[HostTransfer, ...] = field(repr=False)
    _appendix: Appendix | list[Material] = field(repr=False, compare=False)

    @property
    def seconds(self) -> float:
        return self.cycles / (self.target.clock_mhz * 1e6)

    @property
    def launches(self) -> int:
        return sum(program.launches for program in self.programs)

    @property
    def compute_cycles(self) -> int:
        return self.cycles - self.exposed_communication_cycles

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
    def estimated_joules_by_part(self) -> dict[str, float]:
        """Counts of activity times the target's `energy` keys."""
        cost, count = self.target.energy, self.activity
        femtojoules = {
            "matrix": count.macs8 * cost.mac8_fj
            + count.macs16 * cost.mac16_fj
            + count.macs32 * cost.mac32_fj,
            "vector": self.vector_elements * cost.vector_element_fj,
            "sram": count.sram_bytes * cost.sram_byte_fj,
            "hbm": self.hbm_bytes * cost.hbm_byte_fj,
        }
        static = self.target.cores * cost.core_static_mw / 1e3 * self.seconds
        return {part: value / 1e15 for part, value in femtojoules.items()} | {"static": static}

    @property
    def estimated_joules(self) -> float:
        return sum(self.estimated_joules_by_part.values())

    def __str__(self) -> str:
        from libnpu._table import render

        return render(self)

    def to_json(self) -> str:
        """Every figure, with the format's version and the target's keys."""
        return _plain.dump(
            {"format": _FORMAT, "version": _VERSION}
            | {name: getattr(self, name) for name in _DERIVED}
            | _plain.public_fields(self)
            | {
                "target": {"name": self.target.name, "keys": self.target.to_dict()},
                "kernels": [vars(row) | {"limited_by": row.limited_by} for row in self.kernels],
            }
            | _plain.public_fields(appendix_of(self))
        )

    @staticmethod
    def from_json(text: str | bytes) -> Report:
        """Read what `to_json` wrote. Raises ValueError for anything else."""
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"not a report, since it is not JSON: {error}") from None
        if not isinstance(data, dict) or data.get("format") != _FORMAT:
            raise ValueError(f"not a report: its 'format' is not {_FORMAT!r}")
        if data.get("version") != _VERSION:
            raise ValueError(
                f"the report has version {data.get('version')}, and this release reads {_VERSION}"
            )
        try:
            name = _plain.restore(str, data["target"]["name"], "name")
            target = make_target(name, dict(data["target"]["keys"]))
            appendix = _plain.restore(Appendix, data)
            return _plain.restore(Report, data, target=target, _appendix=appendix)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the report is damaged: {error}") from None


def appendix_of(report: Report) -> Appendix:
    kept = report._appendix
    return kept if isinstance(kept, Appendix) else make_appendix(kept)


Row = TypeVar("Row")

_WORK = tuple(each.name for each in dataclasses.fields(Work))
# Kernels that agree in these share a row.
_KERNEL_KEYS = ("program", "name", "note", "file", "line")
# Rows of the simulator's statistics, each with the number of times that it counts.
Weighted = Iterable[tuple[Mapping[str, Any], int]]


def _add_up(
    row_type: type[Row], rows: Weighted, summed: Sequence[str], ranked: bool = True
) -> tuple[Row, ...]:
    """Merge rows that agree in all but the `summed` fields, `ranked` by the first of those."""
    keys = [each.name for each in dataclasses.fields(row_type) if each.name not in summed]  # type: ignore[arg-type]
    sums: dict[tuple[Any, ...], dict[str, Any]] = defaultdict(dict)
    for row, count in rows:
        _add_to(sums[tuple(row[key] for key in keys)], {name: row[name] for name in summed}, count)
    ordered = sorted(sums.items(), key=lambda item: -item[1][summed[0]] if ranked else 0)
    return tuple(row_type(**dict(zip(keys, key, strict=True)), **total) for key, total in ordered)


def _add_to(total: dict[str, Any], values: Mapping[str, Any], count: int) -> None:
    for name, value in values.items():
        if isinstance(value, dict):
            _add_to(total.setdefault(name, {}), value, count)
        else:
            total[name] = total.get(name, 0) + value * count


def _with_all_resources(kernel: Mapping[str, Any], target: Target) -> Mapping[str, Any]:
    """The simulator gives the engines' cycles, and leaves out those of HBM, links and launching."""
    if kernel["index"] < 0:
        return {**kernel, "busy": {"launch": kernel["cycles"]}}
    traffic = kernel["hbm_read_bytes"] + kernel["hbm_written_bytes"]
    hbm = -(-traffic // target.hbm.bytes_per_cycle)
    if kernel["communicates"]:  # Its puts go on after it, so its traffic says nothing of its time.
        return {**kernel, "busy": {"links": kernel["cycles"], **kernel["busy"]}}
    return {**kernel, "busy": {"hbm_bandwidth": hbm, **kernel["busy"]}}


def _materials(
    launches: Sequence[Launch], programs: Sequence[ProgramWork], kernels: Sequence[KernelWork]
) -> list[Material]:
    row_of = {tuple(vars(row)[key] for key in _KERNEL_KEYS): i for i, row in enumerate(kernels)}
    materials: dict[str, Material] = {}
    for statistics, _, _, code in launches:
        if (name := statistics["program"]) not in materials:
            rows = {
                kernel["index"]: row_of[name, *(kernel[key] for key in _KERNEL_KEYS[1:])]
                for kernel in statistics["kernels"]
            }
            materials[name] = Material(
                name, code, statistics["cycles"], statistics["timeline"], rows
            )
    return [materials[program.name] for program in programs]


def named_scope(name_stack: str) -> str:
    """The scopes that the user named, without the `jit(f)` that JAX adds for every call."""
    return "/".join(part for part in name_stack.split("/") if not part.startswith("jit("))


def make_report(target: Target, launches: Sequence[Launch]) -> Report:
    """The cost of launches that ran one after another."""

    def rows(table: str) -> Weighted:
        for launch in launches:
            for row in launch.statistics[table]:
                yield {"program": launch.statistics["program"], **row}, launch.times

    def peak(name: str) -> int:
        return max((launch.statistics[name] for launch in launches), default=0)

    def total(figure: Callable[[Mapping[str, Any]], int]) -> int:
        return sum(figure(launch.statistics) * launch.times for launch in launches)

    wholes = (({**s, "name": s["program"], "launches": 1}, times) for s, times, *_ in launches)
    programs = _add_up(ProgramWork, wholes, (*_WORK, "launches"))
    parts = ((_with_all_resources(row, target), times) for row, times in rows("kernels"))
    kernels = _add_up(KernelWork, parts, (*_WORK, "busy"))
    scopes = (({**row, "scope": named_scope(row["scope"])}, n) for row, n in rows("sources"))
    engines = _add_up(EngineCycles, rows("engines"), ("busy", "stalled", "idle"), ranked=False)
    return Report(
        **{name: total(itemgetter(name)) for name in (*_WORK, "hbm_least_bytes")},
        target=target,
        timing_only=any(launch.statistics["timing_only"] for launch in launches),
        sram_peak_bytes=peak("sram_peak_bytes"),
        hbm_peak_bytes=peak("hbm_peak_bytes"),
        chips=max(peak("chips"), 1),
        exposed_communication_cycles=sum(kernel.busy.get("links", 0) for kernel in kernels),
        activity=Activity(
            macs8=total(lambda s: s["activity"]["matrix_macs"][0]),
            macs16=total(lambda s: s["activity"]["matrix_macs"][1]),
            macs32=total(lambda s: s["activity"]["matrix_macs"][2]),
            sram_bytes=total(lambda s: s["activity"]["sram_bytes"]),
        ),
        assumptions=tuple(text for launch in launches for text in launch.statistics["assumptions"]),
        programs=programs,
        kernels=kernels,
        scopes=_add_up(ScopeWork, scopes, _WORK),
        lines=_add_up(LineWork, rows("sources"), _WORK),
        engines=engines,
        links=_add_up(LinkWork, rows("links"), ("bytes", "busy"), ranked=False),
        host_callbacks=_add_up(HostTransfer, rows("host_callbacks"), ("count", "bytes")),
        _appendix=_materials(launches, programs, kernels),
    )
