"""A report as text for a terminal. The page takes its sentences from here too."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from libnpu import _text
from libnpu._report.figures import Figures, KernelWork, Work, knows_its_bounds
from libnpu._text import count, percent, place, printable, size

MAX_ROWS = 8
# Kernels of one op differ only in the ends of their names.
KERNEL_WIDTH = 72
# A kernel that loses less than this share of all the cycles is not worth naming.
_NOTABLE = 0.01

Row = TypeVar("Row", bound=Work)


def render(report: Figures) -> str:
    if not report.launches:
        moved = [f"{name}: {line}" for name, line in _with_the_host(report).items()]
        return paragraphs([[title(report)], moved, notes(report)])
    several = len(report.programs) > 1
    figures = _text.columns([["", *row] for row in summary(report).items()], left=(1, 2))
    sections = [[title(report), *figures], _text.columns(engines(report))]
    if several:
        sections.append(
            _shares("program", report, report.programs, lambda p: f"{p.name} x{p.launches:,}")
        )
    sections.append(_shares("kernel", report, report.kernels, lambda k: kernel_name(k, several)))
    sections.append(_text.columns(far_from_bound(report), left=(0, 5)))
    if any(row.scope for row in report.scopes):
        sections.append(_shares("scope", report, report.scopes, lambda s: s.scope or "(none)"))
    if any(row.file for row in report.lines):
        sections.append(
            _shares("source line", report, report.lines, lambda s: place(s.file, s.line, s.op))
        )
    return paragraphs([*sections, abridged(notes(report))])


def abridged(remarks: Iterable[str]) -> list[str]:
    lines = list(remarks)
    if rest := lines[MAX_ROWS:]:
        lines[MAX_ROWS:] = [f"({len(rest):,} more, which the report's JSON lists)"]
    return lines


def paragraphs(sections: Iterable[Iterable[str]]) -> str:
    return "\n\n".join(filter(None, ("\n".join(map(printable, lines)) for lines in sections)))


def title(report: Figures) -> str:
    name = printable(report.target.name)
    if not report.launches:
        return f"Nothing ran on the NPU ({name})."
    mode = ", timing only" if report.timing_only else ""
    chips = f"{report.chips} chips of " if report.chips > 1 else ""
    return f"{_text.counted(report.launches, 'launch', 'launches')} on {chips}{name}{mode}"


def summary(report: Figures) -> dict[str, str]:
    target = report.target
    bandwidth = percent(report.hbm_bytes, report.cycles * target.hbm_rate)
    least = report.hbm_least_bytes
    excess = (
        f"{report.hbm_bytes / least:.2f}x the least possible ({size(least)}), " if least else ""
    )
    parts = _text.shares(report.estimated_joules_by_part)
    added = f"{count(report.added_macs)} added by the compiler, " if report.added_macs else ""
    is_bounded = knows_its_bounds(report)
    l2 = f"{size(report.l2_peak_bytes)} of {size(target.l2.bytes)} L2, " if target.l2.bytes else ""
    return {
        "time": f"{report.cycles:,} cycles, {_text.time(report.seconds)} at {target.clock_mhz} MHz",
        **(_communication(report) if report.chips > 1 else {}),
        **(_bound(report) if is_bounded else {}),
        "limit": _text.shares(cycles_by_blame(report)),
        "MACs": f"{count(report.macs)} useful, {added}{count(report.padded_macs)} with padding",
        "HBM": f"{size(report.hbm_read_bytes)} read, {size(report.hbm_written_bytes)} written, "
        f"{excess}{bandwidth} of the bandwidth",
        **({"traffic": traffic(report)} if is_bounded else {}),
        **_on_the_chip(report),
        **_with_the_host(report),
        "memory": f"{size(report.hbm_peak_bytes)} of {size(target.hbm.bytes)} HBM, {l2}"
        f"{size(report.sram_peak_bytes)} of {size(target.sram.bytes)} SRAM a core",
        "energy": f"{_text.energy(report.estimated_joules)}, an estimate{parts and ': '}{parts}",
        "power": f"{_text.power(report.estimated_watts)} on average, an estimate",
        "area": f"{_text.area(report.estimated_area_mm2)}, an estimate: "
        f"{_text.shares(report.estimated_area_mm2_by_part)}",
    }


def _on_the_chip(report: Figures) -> dict[str, str]:
    target, rows = report.target, {}
    if target.l2.bytes:
        bandwidth = percent(report.l2_bytes, report.cycles * target.l2.bytes_per_cycle)
        rows["L2"] = (
            f"{size(report.l2_read_bytes)} read, {size(report.l2_written_bytes)} written, "
            f"{bandwidth} of the bandwidth"
        )
    if target.has_noc:
        busiest = max((link.busy for link in report.noc_links), default=0)
        rows["network"] = (
            f"{size(report.noc_bytes)} on all links, the busiest at work "
            f"{percent(busiest, report.cycles)} of the time"
        )
    return rows


def _with_the_host(report: Figures) -> dict[str, str]:
    rows = {}
    if report.transfer_cycles:
        routes = (f"{size(row.bytes)} {row.route.replace('_', ' ')}" for row in report.transfers)
        time = _text.time(report.transfer_cycles / (report.target.clock_mhz * 1e6))
        rows["transfers"] = f"{report.transfer_cycles:,} cycles more, {time}: {', '.join(routes)}"
    amounts = {
        "of its memory": report.host_peak_bytes,
        "moved by launches": report.host_bytes,
        "crossed free, since the target gives no link": report.free_host_bytes,
    }
    if host := [f"{size(amount)} {words}" for words, amount in amounts.items() if amount]:
        rows["host"] = ", ".join(host)
    return rows


def blame(kernel: KernelWork) -> str:
    """The chip is blamed only for a kernel that is near its bound."""
    return f"compiler ({kernel.lost_to})" if kernel.lost_to else kernel.limited_by


def cycles_by_blame(report: Figures) -> Counter[str]:
    cycles: Counter[str] = Counter()
    for kernel in report.kernels:
        cycles[blame(kernel)] += kernel.cycles
    return cycles


def _bound(report: Figures) -> dict[str, str]:
    bound = report.cycles - report.excess_cycles
    share = percent(bound, report.cycles)
    return {"bound": f"{bound:,} cycles for the needed work alone, {share} of the time"}


def traffic(work: Figures | KernelWork) -> str:
    return (
        f"{size(work.hbm_least_bytes)} needed, {size(work.hbm_intermediate_bytes)} of "
        f"intermediates, {size(work.hbm_repeated_bytes)} of the same bytes again"
    )


def far_from_bound(report: Figures) -> list[list[str]]:
    """A heading and the kernels that lose most cycles, or nothing if none loses many."""
    far = [k for k in report.kernels if k.lost_to and k.excess_cycles >= _NOTABLE * report.cycles]
    rows = [
        [
            _text.label(kernel_name(kernel, len(report.programs) > 1), KERNEL_WIDTH),
            f"{kernel.cycles:,}",
            f"{kernel.cycles - kernel.excess_cycles:,}",
            percent(kernel.excess_cycles, report.cycles),
            f"{kernel.cores} of {report.target.cores}" if kernel.cores else "",
            kernel.lost_to,
        ]
        for kernel in sorted(far, key=lambda kernel: -kernel.excess_cycles)[:MAX_ROWS]
    ]
    return rows and [["far from its bound", "cycles", "bound", "lost", "cores", "to"], *rows]


def _communication(report: Figures) -> dict[str, str]:
    exposed = report.exposed_communication_cycles
    busiest = max((link.busy for link in report.links), default=0)
    return {
        "split": f"{report.compute_cycles:,} cycles of compute, {exposed:,} of exposed "
        f"communication ({percent(exposed, report.cycles)})",
        "links": f"{size(sum(link.bytes for link in report.links))} on all, the busiest at work "
        f"{percent(busiest, report.cycles)} of the time; the figures below are one chip's",
    }


def engines(report: Figures) -> list[list[str]]:
    """A heading, and each engine's time, averaged over the cores."""
    total = report.cycles * report.target.cores
    rows = [["engine", "busy", "stalled", "idle", "mostly on"]]
    for name in dict.fromkeys(row.engine for row in report.engines):
        cores = [row for row in report.engines if row.engine == name]
        stalls = sum((Counter(row.stalled) for row in cores), Counter[str]())
        states = sum(row.busy for row in cores), stalls.total(), sum(row.idle for row in cores)
        cause = stalls.most_common(1)[0][0] if stalls else ""
        rows.append([name, *(percent(cycles, total) for cycles in states), cause])
    return rows


def kernel_name(kernel: KernelWork, with_program: bool) -> str:
    name = place(kernel.file, kernel.line, kernel.name)
    return f"{kernel.program}: {name}" if with_program else name


def notes(report: Figures) -> Iterator[str]:
    if report.hbm_peak_bytes > report.target.hbm.bytes:
        each = " on each chip" if report.chips > 1 else ""
        yield f"This does not fit: it needs {size(report.hbm_peak_bytes)} of HBM{each}."
    yield from report.ignored
    for row in report.host_callbacks:
        where = place(row.file, row.line, row.op)
        yield f"Host callback: {where}, {row.direction} x{row.count:,}, {size(row.bytes)}"
    for assumption in report.assumptions:
        yield f"Assumed: {assumption}"


def _shares(
    heading: str, report: Figures, rows: Sequence[Row], name_of: Callable[[Row], str]
) -> Iterator[str]:
    of_kernels = rows is report.kernels

    def cells(name: str, group: Sequence[Work], cores: int = 0, limit: str = "") -> list[str]:
        cycles = sum(work.cycles for work in group)
        return [
            _text.label(name, KERNEL_WIDTH) if of_kernels else _text.label(name),
            f"{cycles:,}",
            percent(cycles, report.cycles),
            count(sum(work.macs for work in group)),
            size(sum(work.hbm_bytes for work in group)),
            str(cores or ""),
            limit,
        ]

    table = [[heading, "cycles", "share", "MACs", "HBM"]]
    table[0] += ["cores", "limit"] if of_kernels else ["", ""]
    for row in rows[:MAX_ROWS]:
        own = (row.cores, blame(row)) if isinstance(row, KernelWork) else ()
        table.append(cells(name_of(row), [row], *own))
    if rest := rows[MAX_ROWS:]:
        table.append(cells(f"({len(rest):,} more)", rest))
    return _text.columns(table, left=(0, 6))
