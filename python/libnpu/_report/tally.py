"""A report, added up from the simulator's statistics of each launch."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from libnpu._report.appendix import Material
from libnpu._report.assumptions import assumptions_of
from libnpu._report.estimates import Counts, joules_by_part
from libnpu._report.figures import (
    Activity,
    EngineCycles,
    HostTransfer,
    KernelWork,
    LineWork,
    LinkWork,
    NocLinkWork,
    ProgramWork,
    ScopeWork,
    TransferWork,
    Work,
)
from libnpu._report.needs import with_needs
from libnpu._report.report import Report
from npu_visa.binary import Code
from npu_visa.target import Target


class Launch(NamedTuple):
    """The simulator's account of a launch, which was made some `times` at the same cost."""

    statistics: Mapping[str, Any]
    code: Code
    times: int = 1
    start: int = 0  # The cycle at which the first began.


Row = TypeVar("Row")

_WORK = tuple(each.name for each in dataclasses.fields(Work))
# Kernels that agree in these share a row.
_KERNEL_KEYS = ("program", "name", "note", "file", "line", "cores")
_OF_KERNELS = ("excess_cycles", "hbm_least_bytes", "hbm_intermediate_bytes", "hbm_repeated_bytes")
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
    """The simulator gives the engines' cycles, and not those of memories, links or launching."""
    if kernel["index"] < 0:
        return {**kernel, "busy": {"launch": kernel["cycles"]}}
    traffic = kernel["hbm_read_bytes"] + kernel["hbm_written_bytes"]
    busy = {"hbm_bandwidth": max(math.ceil(traffic / target.hbm_rate), kernel["dram_busy"])}
    if target.l2.bytes:
        traffic = kernel["l2_read_bytes"] + kernel["l2_written_bytes"]
        busy["l2_bandwidth"] = math.ceil(traffic / target.l2.bytes_per_cycle)
    if kernel["host_bytes"] and target.host.bytes_per_cycle:
        busy["host_bandwidth"] = math.ceil(kernel["host_bytes"] / target.host_rate)
    if target.has_noc:
        busy["noc_bandwidth"] = kernel["busiest_link"]
    if kernel["communicates"]:  # Its puts go on after it, so its traffic says nothing of its time.
        return {**kernel, "busy": {"links": kernel["cycles"], **kernel["busy"]}}
    return {**kernel, "busy": busy | kernel["busy"]}


def _materials(
    launches: Sequence[Launch], programs: Sequence[ProgramWork], kernels: Sequence[KernelWork]
) -> list[Material]:
    row_of = {tuple(vars(row)[key] for key in _KERNEL_KEYS): i for i, row in enumerate(kernels)}
    materials: dict[str, Material] = {}
    for statistics, code, *_ in launches:
        if (name := statistics["program"]) not in materials:
            rows = {
                kernel["index"]: row_of[name, *(kernel[key] for key in _KERNEL_KEYS[1:])]
                for kernel in statistics["kernels"]
            }
            materials[name] = Material(
                name, code, statistics["cycles"], statistics["timeline"], rows
            )
    return [materials[program.name] for program in programs]


def _uncounted(launches: Sequence[Launch]) -> list[str]:
    lacking = dict.fromkeys(name for launch in launches for name in launch.statistics["lacking"])
    if not lacking:
        return []
    tables = ", ".join(lacking)
    return [f"The driver lacks these counters, so the figures that need them are 0: {tables}."]


def named_scope(name_stack: str) -> str:
    """The scopes that the user named, without the `jit(f)` that JAX adds for every call."""
    return "/".join(part for part in name_stack.split("/") if not part.startswith("jit("))


def make_report(
    target: Target,
    launches: Sequence[Launch],
    notes: Sequence[str] = (),
    transfers: Sequence[TransferWork] = (),
) -> Report:
    """The cost of launches that ran one after another. `notes` are about their framework."""
    launches = [
        each._replace(statistics=with_needs(each.statistics, each.code, target))
        for each in launches
    ]

    def rows(table: str) -> Weighted:
        for launch in launches:
            for row in launch.statistics[table]:
                yield {"program": launch.statistics["program"], **row}, launch.times

    def peak(name: str) -> int:
        return max((launch.statistics[name] for launch in launches), default=0)

    def total(figure: Callable[[Mapping[str, Any]], int]) -> int:
        return sum(figure(launch.statistics) * launch.times for launch in launches)

    wholes = (({**s, "name": s["program"], "launches": 1}, times) for s, _, times, _ in launches)
    programs = _add_up(ProgramWork, wholes, (*_WORK, "launches"))
    parts = ((_with_all_resources(row, target), times) for row, times in rows("kernels"))
    kernels = _add_up(KernelWork, parts, (*_WORK, *_OF_KERNELS, "busy"))
    scopes = (({**row, "scope": named_scope(row["scope"])}, n) for row, n in rows("sources"))
    engines = _add_up(EngineCycles, rows("engines"), ("busy", "stalled", "idle"), ranked=False)
    ignored = (text for launch in launches for text in launch.code.ignored)
    totals: dict[str, Any] = {name: total(itemgetter(name)) for name in (*_WORK, "hbm_least_bytes")}
    report = Report(
        **totals,
        target=target,
        timing_only=any(launch.statistics["timing_only"] for launch in launches),
        sram_peak_bytes=peak("sram_peak_bytes"),
        hbm_peak_bytes=peak("hbm_peak_bytes"),
        l2_peak_bytes=peak("l2_peak_bytes"),
        host_peak_bytes=peak("host_peak_bytes"),
        chips=max(peak("chips"), 1),
        exposed_communication_cycles=sum(kernel.busy.get("links", 0) for kernel in kernels),
        activity=Activity(
            macs8=total(lambda s: s["activity"]["matrix_macs"][0]),
            macs16=total(lambda s: s["activity"]["matrix_macs"][1]),
            macs32=total(lambda s: s["activity"]["matrix_macs"][2]),
            sram_bytes=total(lambda s: s["activity"]["sram_bytes"]),
        ),
        assumptions=tuple(
            text for launch in launches for text in assumptions_of(launch.statistics)
        ),
        ignored=tuple(dict.fromkeys([*notes, *_uncounted(launches), *ignored])),
        programs=programs,
        kernels=kernels,
        scopes=_add_up(ScopeWork, scopes, _WORK),
        lines=_add_up(LineWork, rows("sources"), _WORK),
        engines=engines,
        links=_add_up(LinkWork, rows("links"), ("bytes", "busy"), ranked=False),
        noc_links=_add_up(NocLinkWork, rows("noc_links"), ("bytes", "busy"), ranked=False),
        host_callbacks=_add_up(HostTransfer, rows("host_callbacks"), ("count", "bytes")),
        transfers=tuple(transfers),
        _appendix=_materials(launches, programs, kernels),
    )
    counts = Counts(
        **dataclasses.asdict(report.activity),
        seconds=report.seconds,
        vector_elements=report.vector_elements,
        l2_bytes=report.l2_bytes,
        noc_bytes=report.noc_bytes,
        hbm_bytes=report.hbm_bytes,
    )
    return dataclasses.replace(report, estimated_joules_by_part=joules_by_part(target, counts))
