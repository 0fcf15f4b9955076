"""A report as one web page that loads nothing. Its script only sorts, zooms and unfolds."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import resources
from typing import TypeAlias, TypeVar

from libnpu import _text
from libnpu._report import table
from libnpu._report.appendix import MAX_LISTINGS, Listing, Timeline
from libnpu._report.figures import Figures, KernelWork, Work, appendix_of, knows_its_bounds
from libnpu._report.markup import Child, Markup, tag
from libnpu._report.page import roofline, timeline
from npu_visa.target import KEYS

Row = TypeVar("Row", bound=Work)
# What a cell shows, and the number that it sorts by. Without one it sorts by its text.
Cell: TypeAlias = "tuple[Child, float | None]"

_FIGURES = ("cycles", "share", "MACs", "of padded", "HBM")


def render(report: Figures) -> str:
    style, script = (
        Markup(resources.files(__name__).joinpath(name).read_text("utf-8"))
        for name in ("style.css", "script.js")
    )
    # Should a name ever get past the escaping, the browser would still run and fetch nothing.
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}"
    )
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width"),
        tag("link", rel="icon", href="data:,"),
        tag("title", table.title(report)),
        tag("style", style),
    )
    sections = _sections(report) if report.launches else ()
    body = tag("body", tag("h1", table.title(report)), sections, tag("script", script))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _sections(report: Figures) -> Iterator[Markup]:
    appendix = appendix_of(report)
    yield _section("Summary", _summary(report))
    if far := table.far_from_bound(report):
        hint = (
            "A kernel's bound is what its needed work alone would take on all the cores. The rest "
            "is lost to how it was compiled, so a faster chip is not the first remedy."
        )
        yield _section("Far from the bound", _hint(hint), _table(*far))
    if plot := roofline.draw(report):
        hint = (
            "A dot is a kernel, and is larger the longer it takes. An operation is a useful MAC "
            "or a vector element, whichever it has more of. The slope is HBM's bandwidth."
        )
        yield _section("Roofline", _hint(hint), plot)
    if appendix.timelines:
        hint = "A program's first launch, on up to four cores. A lower bar is a less busy engine."
        charts = (_timeline(report, each, i == 0) for i, each in enumerate(appendix.timelines))
        yield _section("Timeline", _hint(hint), charts)
    hint = "Choose a heading to sort by it, or a kernel for its assembly."
    yield _section("Kernels", _hint(hint), _kernels(report, appendix.listings))
    if any(row.scope for row in report.scopes):
        yield _section(
            "Scopes", _work("scope", report, report.scopes, lambda s: s.scope or "(none)")
        )
    if any(row.file for row in report.lines):
        lines = _work("line", report, report.lines, lambda s: _text.place(s.file, s.line, s.op))
        yield _section("Source lines", lines)
    listings = (each for each in appendix.listings if 0 <= each.kernel < len(report.kernels))
    hint = f"Only the {MAX_LISTINGS} costliest kernels are listed."
    yield _section(
        "Assembly",
        [_hint(hint)] if len(report.kernels) > MAX_LISTINGS else [],
        (_listing(report, each) for each in listings),
    )
    keys = report.target.to_dict().items()
    yield _section("Target", _pairs((name, KEYS[name].format(value)) for name, value in keys))


def _section(title: str, *children: Child) -> Markup:
    return tag("section", tag("h2", title), children, id=title.lower().replace(" ", "-"))


def _hint(text: str) -> Markup:
    return tag("p", text, class_="hint")


def _pairs(pairs: Iterable[tuple[str, str]]) -> Markup:
    return tag("dl", (tag("div", tag("dt", name), tag("dd", value)) for name, value in pairs))


def _summary(report: Figures) -> Iterator[Markup]:
    yield _pairs(table.summary(report).items())
    yield _table(*table.engines(report))
    yield from (tag("p", note, class_="note") for note in table.notes(report))


def _table(head: Sequence[str], *rows: Sequence[str]) -> Markup:
    return tag(
        "table",
        tag("tr", (tag("th", name) for name in head)),
        (tag("tr", (tag("td", cell) for cell in row)) for row in rows),
    )


def _timeline(report: Figures, launch: Timeline, is_open: bool) -> Markup:
    sliders = (
        tag("label", name, tag("input", type="range", name=name, max=1, step="any", value=0))
        for name in ("zoom", "position")
    )
    return tag(
        "details",
        tag("summary", f"{launch.program}: {launch.cycles:,} cycles"),
        tag("form", sliders),
        timeline.draw(report, launch),
        **({"open": ""} if is_open else {}),
    )


def _figures(report: Figures, work: Work) -> list[Cell]:
    useful = work.macs / work.padded_macs if work.padded_macs else -1
    return [
        (f"{work.cycles:,}", work.cycles),
        (_text.percent(work.cycles, report.cycles), work.cycles),
        (_text.count(work.macs), work.macs),
        (_text.percent(work.macs, work.padded_macs), useful),
        (_text.size(work.hbm_bytes), work.hbm_bytes),
    ]


def _work(
    heading: str, report: Figures, rows: Sequence[Row], name_of: Callable[[Row], str]
) -> Markup:
    cells = ([(name_of(row), None), *_figures(report, row)] for row in rows)
    return _sortable([heading, *_FIGURES], cells)


def _kernels(report: Figures, listings: Sequence[Listing]) -> Markup:
    listed = {listing.kernel for listing in listings}
    is_bounded = knows_its_bounds(report)

    def cells(row: int, kernel: KernelWork) -> list[Cell]:
        name = table.kernel_name(kernel, len(report.programs) > 1)
        link = tag("a", name, href=f"#kernel-{row}") if row in listed else name
        bound = kernel.cycles - kernel.excess_cycles
        own: list[Cell] = [(f"{bound:,}", bound), (str(kernel.cores or ""), kernel.cores)]
        limit = table.blame(kernel), None
        return [(link, None), *_figures(report, kernel), limit, *(own if is_bounded else [])]

    headings = ["kernel", *_FIGURES, "limit", *(["bound", "cores"] if is_bounded else [])]
    return _sortable(headings, (cells(*each) for each in enumerate(report.kernels)))


def _sortable(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Markup:
    def cell(content: Child, value: float | None) -> Markup:
        return tag("td", content) if value is None else tag("td", content, data_value=value)

    head = tag("thead", tag("tr", (tag("th", tag("button", name)) for name in headings)))
    body = tag("tbody", (tag("tr", (cell(*each) for each in row)) for row in rows))
    return tag("div", tag("table", head, body), class_="sortable")


def _listing(report: Figures, listing: Listing) -> Markup:
    kernel = report.kernels[listing.kernel]
    name = table.kernel_name(kernel, len(report.programs) > 1)
    busy = ", ".join(f"{name} {_text.percent(n, kernel.cycles)}" for name, n in kernel.busy.items())
    rows = (
        tag(
            "tr",
            tag(
                "td",
                tag("small", _text.place(each.file, each.line, each.op)),
                tag("code", each.text),
            ),
            tag("td", tag("pre", "\n".join(each.assembly))),
        )
        for each in listing.passages
    )
    dropped = listing.dropped_lines
    return tag(
        "details",
        tag("summary", f"{name}: {kernel.cycles:,} cycles, limited by {table.blame(kernel)}"),
        [_hint(f"The compiler's note: {kernel.note}.")] if kernel.note else [],
        _hint(f"Busy: {busy}."),
        [_hint(f"Traffic: {table.traffic(kernel)}.")] if kernel.cores else [],
        tag("table", rows),
        [_hint(f"{dropped:,} more lines; `npu disasm` prints them all.")] if dropped else [],
        id=f"kernel-{listing.kernel}",
    )
