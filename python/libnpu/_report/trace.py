"""A timeline in the Trace Event format, which Perfetto opens.

Each core is a process and each of its engines a track. A slice is one instruction's time on its
engine, named for the user's op. One more process shows the launches and the transfers between them.
With several chips, each has a process for its links too, with a track for each. So has the network
on the chip, where a transfer shows on the link that it left last.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from libnpu import _native
from libnpu._outputs import Output
from libnpu._report.tally import Launch, named_scope
from npu_visa.target import Target

MAX_EVENTS = _native.MAX_TRACE_EVENTS

Event = dict[str, Any]


class Transfer(NamedTuple):
    route: str
    bytes: int
    start: int
    cycles: int


def write_trace(
    output: Output, target: Target, launches: Sequence[Launch], transfers: Sequence[Transfer] = ()
) -> None:
    dropped = sum(map(_dropped, launches))
    about = {"target": target.name, "clock_mhz": target.clock_mhz, "dropped_events": dropped}
    encode = json.JSONEncoder(separators=(",", ":")).encode
    head = f'{{"displayTimeUnit":"ns","otherData":{encode(about)},"traceEvents":[\n'
    with output.open() as file:
        file.write(head.encode())
        for index, event in enumerate(_events(target, launches, transfers, dropped)):
            file.write((b",\n" if index else b"") + encode(event).encode())
        file.write(b"\n]}\n")


def _dropped(launch: Launch) -> int:
    """A launch that began once the trace was full has counted nothing as dropped."""
    trace = launch.statistics["trace"]
    return trace["dropped"] if trace["events"] else launch.times * launch.statistics["instructions"]


class _Tracks:
    """The process and the thread that stand for each engine and link."""

    def __init__(self, target: Target, launches: Sequence[Launch]) -> None:
        traces = [launch.statistics["trace"] for launch in launches]
        rows = (row for launch in launches for row in launch.statistics["engines"])
        self._engines = list(dict.fromkeys(row["engine"] for row in rows))
        named = (each["engine"] for trace in traces for each in trace["instructions"].values())
        self._engines += sorted(set(named).difference(self._engines))
        used = sorted({event[:3] for trace in traces for event in trace["noc"]})
        self._noc_links = {ends: number for number, ends in enumerate(used)}
        self._links = sorted({event[:2] for trace in traces for event in trace["links"]})
        self._chips = max((trace["chips"] for trace in traces if trace["events"]), default=1)
        self._cores_per_chip, self._cores = target.cores, self._chips * target.cores

    def of_engine(self, core: int, engine: str) -> Event:
        return _track(core + 1, self._engines.index(engine) + 1)

    def of_launches(self) -> Event:
        return _track(self._cores + 1, 0)

    def of_transfers(self) -> Event:
        return _track(self._cores + 1, 1)

    def of_link(self, chip: int, link: int) -> Event:
        return _track(self._cores + 2 + chip, link)

    def of_noc_link(self, *ends: int) -> Event:
        return _track(self._cores + 2 + self._chips, self._noc_links[ends])

    def names(self, title: str, has_transfers: bool) -> Iterator[Event]:
        transfers = {"transfers": self.of_transfers()} if has_transfers else {}
        yield from _names(title, {"launches": self.of_launches(), **transfers})
        for core in range(self._cores):
            name = self._core_name(*divmod(core, self._cores_per_chip))
            yield from _names(name, {each: self.of_engine(core, each) for each in self._engines})
        for chip, used in itertools.groupby(self._links, itemgetter(0)):
            links = {f"link {link}": self.of_link(chip, link) for _, link in used}
            yield from _names(f"chip {chip} links", links)
        noc = {
            f"{self._core_name(chip, a)} to core {b}": self.of_noc_link(chip, a, b)
            for chip, a, b in self._noc_links
        }
        yield from _names("network", noc)

    def _core_name(self, chip: int, core: int) -> str:
        return f"chip {chip} core {core}" if self._chips > 1 else f"core {core}"


def _track(process: int, thread: int) -> Event:
    # Perfetto wants a thread's number to be unique among all processes.
    return {"pid": process, "tid": process * 100 + thread}


def _names(process: str, threads: Mapping[str, Event]) -> Iterator[Event]:
    for track in itertools.islice(threads.values(), 1):
        yield {"ph": "M", "name": "process_name", "pid": track["pid"], "args": {"name": process}}
    for name, track in threads.items():
        yield {"ph": "M", "name": "thread_name", **track, "args": {"name": name}}


def _events(
    target: Target, launches: Sequence[Launch], transfers: Sequence[Transfer], dropped: int
) -> Iterator[Event]:
    tracks = _Tracks(target, launches)
    remark = f" ({dropped:,} later instructions dropped)" if dropped else ""
    yield from tracks.names(f"NPU {target.name}{remark}", bool(transfers))
    for route, size, start, cycles in transfers:
        span = _span(start, start + cycles, target.clock_mhz)
        details = {"bytes": size, "cycle": start, "cycles": cycles}
        yield {"name": route, **tracks.of_transfers(), **span, "args": details}
    for launch in launches:
        if launch.statistics["trace"]["events"]:
            yield from _slices(launch, tracks, target.clock_mhz)


def _span(start: int, end: int, clock_mhz: int) -> Event:
    # Perfetto counts whole nanoseconds. Rounding both ends keeps neighbours from overlapping.
    first, last = (cycle * 1000 // clock_mhz for cycle in (start, end))
    return {"ph": "X", "ts": first / 1000, "dur": (last - first) / 1000}


def _slices(launch: Launch, tracks: _Tracks, clock_mhz: int) -> Iterator[Event]:
    def span(start: int, end: int) -> Event:
        return _span(launch.start + start, launch.start + end, clock_mhz)

    def slice_of(track: Event, number: int, start: int, end: int) -> Event:
        about = instructions[number]
        details = {
            "instruction": f"{number}: {about['name']}",
            "kernel": about["kernel"],
            "source": f"{about['file']}:{about['line']}" if about["file"] else "",
            "cycle": launch.start + start,
            "cycles": end - start,
        }
        return {"name": names[number], **track, **span(start, end), "args": details}

    statistics, trace = launch.statistics, launch.statistics["trace"]
    instructions = trace["instructions"]
    names = {number: _slice_name(about) for number, about in instructions.items()}
    yield {"name": statistics["program"], **tracks.of_launches(), **span(0, statistics["cycles"])}
    for core, number, _issued, start, end, _done in trace["events"]:
        yield slice_of(tracks.of_engine(core, instructions[number]["engine"]), number, start, end)
    for chip, link, number, start, end in trace["links"]:
        yield slice_of(tracks.of_link(chip, link), number, start, end)
    for *ends, number, start, end in trace["noc"]:
        yield slice_of(tracks.of_noc_link(*ends), number, start, end)


def _slice_name(instruction: Mapping[str, Any]) -> str:
    parts = named_scope(instruction["scope"]), instruction["op"] or instruction["name"]
    return "/".join(filter(None, parts))
