"""A report as text for a terminal."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from libnpu._report import Report, Work

_MOST_ROWS = 8
_LABEL_WIDTH = 52

Row = TypeVar("Row", bound=Work)


def render(report: Report) -> str:
    if not report.launches:
        return f"Nothing ran on the NPU ({report.target.name})."
    several = len(report.programs) > 1
    sections = [_summary(report), _engines(report)]
    if several:
        sections.append(
            _shares("program", report, report.programs, lambda p: f"{p.name} x{p.launches:,}")
        )
    sections.append(
        _shares("kernel", report, report.kernels, lambda k: f"{k.program}: " * several + k.name)
    )
    if any(row.scope for row in report.scopes):
        sections.append(_shares("scope", report, report.scopes, lambda s: s.scope or "(none)"))
    if any(row.file for row in report.lines):
        sections.append(
            _shares("source line", report, report.lines, lambda s: _place(s.file, s.line, s.op))
        )
    sections.append(_notes(report))
    return "\n\n".join(filter(None, map("\n".join, sections)))


def _summary(report: Report) -> Iterator[str]:
    target = report.target
    launches = "1 launch" if report.launches == 1 else f"{report.launches:,} launches"
    mode = ", timing only" if report.timing_only else ""
    bandwidth = _percent(report.hbm_bytes, report.cycles * target.hbm.bytes_per_cycle)
    yield f"{launches} on {_printable(target.name)}{mode}"
    yield f"  time    {report.cycles:,} cycles, {_time(report.seconds)} at {target.clock_mhz} MHz"
    yield f"  MACs    {_count(report.macs)} useful, {_count(report.padded_macs)} with padding"
    yield (
        f"  HBM     {_size(report.hbm_read_bytes)} read, {_size(report.hbm_written_bytes)} "
        f"written, {bandwidth} of the bandwidth"
    )
    yield (
        f"  memory  {_size(report.hbm_peak_bytes)} of {_size(target.hbm.bytes)} HBM, "
        f"{_size(report.sram_peak_bytes)} of {_size(target.sram.bytes)} SRAM a core"
    )


def _engines(report: Report) -> Iterator[str]:
    """Each engine's time, averaged over the cores."""
    total = report.cycles * report.target.cores
    rows = [["engine", "busy", "stalled", "idle", "mostly on"]]
    for name in dict.fromkeys(row.engine for row in report.engines):
        cores = [row for row in report.engines if row.engine == name]
        stalls = sum((Counter(row.stalled) for row in cores), Counter[str]())
        states = sum(row.busy for row in cores), stalls.total(), sum(row.idle for row in cores)
        cause = stalls.most_common(1)[0][0] if stalls else ""
        rows.append([name, *(_percent(cycles, total) for cycles in states), cause])
    return _columns(rows)


def _shares(
    title: str, report: Report, rows: Sequence[Row], label: Callable[[Row], str]
) -> Iterator[str]:
    def cells(name: str, group: Sequence[Work]) -> list[str]:
        cycles = sum(work.cycles for work in group)
        return [
            _shortened(_printable(name)),
            f"{cycles:,}",
            _percent(cycles, report.cycles),
            _count(sum(work.macs for work in group)),
            _size(sum(work.hbm_bytes for work in group)),
        ]

    table = [[title, "cycles", "share", "MACs", "HBM"]]
    table += [cells(label(row), [row]) for row in rows[:_MOST_ROWS]]
    if rest := rows[_MOST_ROWS:]:
        table.append(cells(f"({len(rest):,} more)", rest))
    return _columns(table)


def _notes(report: Report) -> Iterator[str]:
    if report.hbm_peak_bytes > report.target.hbm.bytes:
        yield f"This does not fit: it needs {_size(report.hbm_peak_bytes)} of HBM."
    for row in report.host_callbacks:
        place = _printable(_place(row.file, row.line, row.op))
        yield f"Host callback: {place}, {row.direction} x{row.count:,}, {_size(row.bytes)}"
    for assumption in report.assumptions:
        yield f"Assumed: {_printable(assumption)}"


def _columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for label, *figures in rows:
        aligned = (cell.rjust(width) for cell, width in zip(figures, widths[1:], strict=True))
        yield "  ".join([label.ljust(widths[0]), *aligned]).rstrip()


def _place(file: str, line: int, op: str) -> str:
    return f"{os.path.basename(file)}:{line} {op}" if file else op or "(unknown)"


def _printable(name: str) -> str:
    """Names come from the user's program, and must not be able to steer the terminal."""
    return "".join(char if char.isprintable() else "?" for char in name)


def _shortened(label: str) -> str:
    half = (_LABEL_WIDTH - 2) // 2
    return label if len(label) <= _LABEL_WIDTH else f"{label[:half]}..{label[-half:]}"


def _percent(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else "-"


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    power = 0
    while value >= step and power < len(units) - 1:
        value, power = value / step, power + 1
    return f"{value:.{0 if power == 0 or value >= 100 else 1}f} {units[power]}".rstrip()


def _count(value: int) -> str:
    return _scaled(value, 1000, ["", "k", "M", "G", "T", "P"])


def _size(value: int) -> str:
    return _scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"])


def _time(seconds: float) -> str:
    return _scaled(seconds * 1e9, 1000, ["ns", "us", "ms", "s"])
