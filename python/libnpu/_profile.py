"""Measure all that runs on the device inside a block."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Iterator

from libnpu import _native
from libnpu._client import device_target
from libnpu._outputs import output_or_none
from libnpu._report.figures import TransferWork
from libnpu._report.report import Report
from libnpu._report.tally import Launch, make_report
from libnpu._report.trace import MAX_EVENTS, Transfer, write_trace
from libnpu._torch import installation
from libnpu._torch import launches as torch_launches
from libnpu._torch.activity import Activity
from npu_visa.binary import Code


class Profile:
    def __init__(self, trace_events: int) -> None:
        torch_launches.wait()
        self._recording = _native.Recording(trace_events)
        self._activity = Activity()
        self._final: Report | None = None
        self._code: dict[int, Code] = {}

    @property
    def report(self) -> Report:
        """The cost of the block's launches. Inside the block, it is that of those made so far."""
        if self._final:
            return self._final
        torch_launches.wait()
        return self._report_of(self._launches())

    def _report_of(self, launches: list[Launch]) -> Report:
        notes = self._activity.notes(sum(launch.times for launch in launches))
        transfers = [
            TransferWork(route=route, count=count, bytes=size, cycles=cycles)
            for route, count, size, cycles in self._recording.transfers()[0]
        ]
        return make_report(device_target(), launches, notes, transfers)

    def _launches(self) -> list[Launch]:
        # A function that is compiled for two shapes is two programs of one name.
        names: dict[int, str] = {}
        uses: Counter[str] = Counter()
        launches = []
        for program, statistics, times, start in self._recording.entries():
            if program not in names:
                name = statistics["program"]
                uses[name] += 1
                names[program] = name if uses[name] == 1 else f"{name}#{uses[name]}"
            binary = statistics.pop("binary")
            if program not in self._code:
                self._code[program] = Code.of(binary)
            statistics["program"] = names[program]
            launches.append(Launch(statistics, self._code[program], times, start))
        return launches

    def _finish(self) -> tuple[list[Launch], list[Transfer]]:
        self._recording.stop()
        launches = self._launches()
        self._final = self._report_of(launches)
        transfers = [Transfer(*each) for each in self._recording.transfers()[1]]
        del self._recording  # It keeps every program alive, constants and all.
        return launches, transfers


@contextlib.contextmanager
def profile(trace: str | os.PathLike[str] | None = None) -> Iterator[Profile]:
    """Count what runs on the NPU inside the block, from any thread. Blocks may nest.

        with libnpu.profile() as p:
            step(params, batch)
        print(p.report)

    Args:
        trace: A file to write the timeline to, for Perfetto.
    """
    output = output_or_none(trace)
    measured = Profile(MAX_EVENTS if output else 0)
    try:
        yield measured
        torch_launches.wait()
    except Exception as error:
        installation.explain(error)
        raise
    finally:
        launches, transfers = measured._finish()
        if output:
            write_trace(output, device_target(), launches, transfers)
