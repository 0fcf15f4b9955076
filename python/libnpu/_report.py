"""What launches cost, in total and by kernel, scope, source line and engine.

docs/reports.md defines every figure.
"""

from __future__ import annotations

import dataclasses
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from npu_visa.target import Target, make_target

_FORMAT = "libnpu-report"
# Goes up when a key is removed or changes its meaning. Readers ignore keys that they do not know.
_VERSION = 1


class Launch(NamedTuple):
    """The simulator's account of a launch, which was made some `times` at the same cost."""

    statistics: Mapping[str, Any]
    times: int = 1
    start: int = 0  # The cycle at which the first began.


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


def _rows(row_type: type) -> Any:
    return field(repr=False, metadata={"rows": row_type})


@dataclass(frozen=True, kw_only=True)
class Report(Work):
    """What some launches cost. Printing it gives a table.

    `programs`, `kernels`, `scopes` and `lines` each divide up the totals, costliest first.
    """

    target: Target = field(repr=False)
    timing_only: bool
    sram_peak_bytes: int
    hbm_peak_bytes: int
    assumptions: tuple[str, ...]
    programs: tuple[ProgramWork, ...] = _rows(ProgramWork)
    kernels: tuple[KernelWork, ...] = _rows(KernelWork)
    scopes: tuple[ScopeWork, ...] = _rows(ScopeWork)
    lines: tuple[LineWork, ...] = _rows(LineWork)
    engines: tuple[EngineCycles, ...] = _rows(EngineCycles)
    host_callbacks: tuple[HostTransfer, ...] = _rows(HostTransfer)

    @property
    def seconds(self) -> float:
        return self.cycles / (self.target.clock_mhz * 1e6)

    @property
    def launches(self) -> int:
        return sum(program.launches for program in self.programs)

    def __str__(self) -> str:
        from libnpu._table import render

        return render(self)

    def to_json(self) -> str:
        """Every figure, with the format's version and the target's keys."""
        head = {
            "format": _FORMAT,
            "version": _VERSION,
            "seconds": self.seconds,
            "hbm_bytes": self.hbm_bytes,
        }
        target = {"name": self.target.name, "keys": self.target.to_dict()}
        return json.dumps(head | dataclasses.asdict(self) | {"target": target}, indent=1) + "\n"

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
            data["target"] = make_target(data["target"]["name"], data["target"]["keys"])
            return _from_plain(Report, data | {"assumptions": tuple(data["assumptions"])})
        except KeyError as error:
            raise ValueError(f"the report is damaged: it has no {error}") from None
        except (TypeError, AttributeError) as error:
            raise ValueError(f"the report is damaged: {error}") from None


Row = TypeVar("Row")


def _from_plain(row_type: Any, data: Mapping[str, Any]) -> Any:
    values = {}
    for each in dataclasses.fields(row_type):
        value = data[each.name]
        if inner := each.metadata.get("rows"):
            value = tuple(_from_plain(inner, row) for row in value)
        elif each.type in ("int", "str", "bool") and type(value).__name__ != each.type:
            raise TypeError(f"{each.name!r} is {value!r}")
        values[each.name] = value
    return row_type(**values)


_WORK = tuple(each.name for each in dataclasses.fields(Work))
# Rows of the simulator's statistics, each with the number of times that it counts.
Weighted = Iterable[tuple[Mapping[str, Any], int]]


def _add_up(row_type: type[Row], rows: Weighted, summed: Sequence[str]) -> tuple[Row, ...]:
    """Merge rows that agree in all but the `summed` fields, largest first by the first of those."""
    keys = [each.name for each in dataclasses.fields(row_type) if each.name not in summed]  # type: ignore[arg-type]
    sums: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    for row, count in rows:
        sums[tuple(row[key] for key in keys)].update({name: row[name] * count for name in summed})
    ordered = sorted(sums.items(), key=lambda item: -item[1][summed[0]])
    return tuple(row_type(**dict(zip(keys, key, strict=True)), **total) for key, total in ordered)


def _add_up_engines(rows: Weighted) -> tuple[EngineCycles, ...]:
    sums: dict[tuple[int, str], tuple[Counter[str], Counter[str]]] = {}
    for row, count in rows:
        states, stalls = sums.setdefault((row["core"], row["engine"]), (Counter(), Counter()))
        states.update(busy=row["busy"] * count, idle=row["idle"] * count)
        stalls.update({cause: cycles * count for cause, cycles in row["stalled"].items()})
    return tuple(
        EngineCycles(core=core, engine=engine, stalled=dict(stalls), **states)
        for (core, engine), (states, stalls) in sums.items()
    )


def named_scope(name_stack: str) -> str:
    """The scopes that the user named, without the `jit(f)` that JAX adds for every call."""
    return "/".join(part for part in name_stack.split("/") if not part.startswith("jit("))


def make_report(target: Target, launches: Sequence[Launch]) -> Report:
    """The cost of launches that ran one after another."""

    def rows(table: str) -> Weighted:
        for statistics, count, _ in launches:
            for row in statistics[table]:
                yield {"program": statistics["program"], **row}, count

    def peak(name: str) -> int:
        return max((launch.statistics[name] for launch in launches), default=0)

    programs = [({**s, "name": s["program"], "launches": 1}, count) for s, count, _ in launches]
    scopes = (({**row, "scope": named_scope(row["scope"])}, n) for row, n in rows("sources"))
    return Report(
        **{name: sum(row[name] * count for row, count in programs) for name in _WORK},
        target=target,
        timing_only=any(launch.statistics["timing_only"] for launch in launches),
        sram_peak_bytes=peak("sram_peak_bytes"),
        hbm_peak_bytes=peak("hbm_peak_bytes"),
        assumptions=tuple(text for launch in launches for text in launch.statistics["assumptions"]),
        programs=_add_up(ProgramWork, programs, (*_WORK, "launches")),
        kernels=_add_up(KernelWork, rows("kernels"), _WORK),
        scopes=_add_up(ScopeWork, scopes, _WORK),
        lines=_add_up(LineWork, rows("sources"), _WORK),
        engines=_add_up_engines(rows("engines")),
        host_callbacks=_add_up(HostTransfer, rows("host_callbacks"), ("count", "bytes")),
    )
