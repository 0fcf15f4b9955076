"""The timing model's error against the cycles that a driver counts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from libnpu._text import columns

_LAUNCH = "whole launch"


class _Sample(NamedTuple):
    case: str
    counted: int
    modelled: int

    @property
    def error(self) -> float:
        return (self.modelled - self.counted) / max(self.counted, 1)


class Timing:
    def __init__(self) -> None:
        self._samples: dict[str, list[_Sample]] = defaultdict(list)
        self._has_launches = False

    def add(self, case: str, driver: Mapping[str, Any], simulator: Mapping[str, Any]) -> None:
        self._has_launches = True
        modelled = _cycles_of(simulator)
        for part, cycles in _cycles_of(driver).items():
            if cycles or modelled[part]:
                self._samples[part].append(_Sample(case, cycles, modelled[part]))

    def lines(self) -> Iterator[str]:
        if not self._samples:
            why = "the driver counts no cycles" if self._has_launches else "no program ran through"
            yield f"Timing was not compared: {why}."
            return
        rows = [["busy cycles", "driver", "model", "error", "mean |error|", "worst", "in"]]
        for part, samples in sorted(self._samples.items()):
            whole = _Sample("", sum(s.counted for s in samples), sum(s.modelled for s in samples))
            mean = sum(abs(each.error) for each in samples) / len(samples)
            worst = max(samples, key=lambda each: abs(each.error))
            cells = (
                f"{whole.counted:,}",
                f"{whole.modelled:,}",
                f"{whole.error:+.1%}",
                f"{mean:.1%}",
            )
            rows.append([part, *cells, f"{worst.error:+.1%}", worst.case if worst.error else ""])
        yield from columns(rows, left=(0, 6))
        if self._samples.keys() == {_LAUNCH}:
            yield "The engines were not compared: the driver counts no cycles for them."


def _cycles_of(statistics: Mapping[str, Any]) -> Counter[str]:
    """An engine's are summed over the cores."""
    cycles: Counter[str] = Counter()
    if "totals" not in statistics["lacking"]:
        cycles[_LAUNCH] = statistics["cycles"]
    if "engines" not in statistics["lacking"]:
        for row in statistics["engines"]:
            cycles[row["engine"]] += row["busy"]
    return cycles
