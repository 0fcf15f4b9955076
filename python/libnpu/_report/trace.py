"""A timeline in the Trace Event format, which Perfetto opens.

Each core is a process and each of its engines a track. A slice is one instruction's time on its
engine, named for the user's op. One more process shows the launches. With several chips, each
has a process for its links too, with a track for each.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TextIO

from libnpu import _native
from libnpu._report.tally import Launch, named_scope
from npu_visa.target import Target

MOST_EVENTS = _native.MOST_TRACE_EVENTS

Event = dict[str, Any]


def write_trace(file: TextIO, target: Target, launches: Sequence[Launch]) -> None:
    dropped = sum(_dropped(launch) for launch in launches)
    about = {"target": target.name, "clock_mhz": target.clock_mhz, "dropped_events": dropped}
    file.write(f'{{"displayTimeUnit":"ns","otherData":{json.dumps(about)},"traceEvents":[\n')
    encode = json.JSONEncoder(separators=(",", ":")).encode
    for index, event in enumerate(_events(target, launches, dropped)):
        file.write(",\n" * bool(index) + encode(event))
    file.write("\n]}\n")


def _dropped(launch: Launch) -> int:
    """A launch that began once the trace was full has counted nothing as dropped."""
    trace = launch.statistics["trace"]
    return trace["dropped"] if trace["events"] else launch.times * launch.statistics["instructions"]


def _events(target: Target, launches: Sequence[Launch], dropped: int) -> Iterator[Event]:
    engines = {row["engine"]: None for launch in launches for row in launch.statistics["engines"]}
    tracks = {engine: index for index, engine in enumerate(engines, start=1)}

    def place(core: int, engine: str) -> Event:
        # Perfetto wants a thread's number to be unique among all processes.
        return {"pid": core + 1, "tid": (core + 1) * 100 + tracks[engine]}

    def span(start: int, end: int) -> Event:
        # Perfetto counts whole nanoseconds. Rounding both ends keeps neighbours from overlapping.
        first, last = (cycle * 1000 // target.clock_mhz for cycle in (start, end))
        return {"ph": "X", "ts": first / 1000, "dur": (last - first) / 1000}

    def link_place(chip: int, link: int) -> Event:
        return {"pid": cores + 2 + chip, "tid": (cores + 2 + chip) * 100 + link}

    traces = [launch.statistics["trace"] for launch in launches]
    chips = max((trace["chips"] for trace in traces if trace["events"]), default=1)
    cores = chips * target.cores
    host = {"pid": cores + 1, "tid": (cores + 1) * 100}
    title = f"NPU {target.name}" + f" ({dropped:,} later instructions dropped)" * bool(dropped)
    yield _name("process", title, {"pid": host["pid"]})
    yield _name("thread", "launches", host)
    for core in range(cores):
        owner = f"chip {core // target.cores} " if chips > 1 else ""
        yield _name("process", f"{owner}core {core % target.cores}", {"pid": core + 1})
        yield from (_name("thread", engine, place(core, engine)) for engine in tracks)
    used = sorted({event[:2] for trace in traces for event in trace["links"]})
    for chip in dict.fromkeys(chip for chip, _ in used):
        yield _name("process", f"chip {chip} links", {"pid": link_place(chip, 0)["pid"]})
    yield from (_name("thread", f"link {link}", link_place(chip, link)) for chip, link in used)

    for launch in launches:
        statistics, trace = launch.statistics, launch.statistics["trace"]
        if not trace["events"]:
            continue
        whole = span(launch.start, launch.start + statistics["cycles"])
        yield {"name": statistics["program"], **host, **whole}
        names = {number: _slice_name(about) for number, about in trace["instructions"].items()}
        slices: Iterator[tuple[Event, int, int, int]] = itertools.chain(
            (
                (place(core, trace["instructions"][number]["engine"]), number, start, end)
                for core, number, _issued, start, end, _done in trace["events"]
            ),
            (
                (link_place(chip, link), number, start, end)
                for chip, link, number, start, end in trace["links"]
            ),
        )
        for track, number, start, end in slices:
            about = trace["instructions"][number]
            yield {
                "name": names[number],
                **track,
                **span(launch.start + start, launch.start + end),
                "args": {
                    "instruction": f"{number}: {about['name']}",
                    "kernel": about["kernel"],
                    "source": f"{about['file']}:{about['line']}" if about["file"] else "",
                    "cycle": launch.start + start,
                    "cycles": end - start,
                },
            }


def _slice_name(instruction: Mapping[str, Any]) -> str:
    parts = named_scope(instruction["scope"]), instruction["op"] or instruction["name"]
    return "/".join(filter(None, parts))


def _name(kind: str, name: str, place: Event) -> Event:
    return {"ph": "M", "name": f"{kind}_name", **place, "args": {"name": name}}
