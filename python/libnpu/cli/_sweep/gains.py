"""What a chip would gain from each of its keys."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from libnpu import _text
from libnpu.cli._progress import Progress
from libnpu.cli._sweep import setup
from libnpu.cli._sweep.limits import AREA, POWER
from libnpu.cli._sweep.points import FAILED, OK, Outcome, Point
from npu_visa.target import KEYS, Target
from npu_visa.target_keys import DRAM_KEYS, without_derived

# These change no cycles, or are not a matter of more and less.
_LEFT_OUT = (
    *("clock_mhz", "chips", "hbm.bytes", "hbm.refresh_interval_ps", "noc.columns"),
    *("link.dimensions", "link.columns", "link.rows", "link.planes"),
)
# These are costs, so the better chip has half.
_COSTS = ("_cycles", "_ps", "_passes", "_penalty", "_factor", "burst_bytes")


def gains(args: argparse.Namespace) -> None:
    study = setup.study_of(args)
    points = [{}, *_upgrades(study.target)]
    found = []
    with setup.pool_of(args, study) as pool, Progress(0, len(points)) as progress:
        for each in pool.outcomes(points):
            found.append(each)
            progress.advance()
    found.sort(key=lambda each: points.index(each[0]))
    (_, base), *others = found
    if base.status != OK:
        raise ValueError(base.reason)
    others.sort(key=lambda each: each[1].figures.get("cycles", float("inf")))
    rows = [["key", "from", "to", "cycles", "change", "area (est.)", "power (est.)", "limit"]]
    rows.append([_text.label(study.target.name), "", "", *_cells(base, None)])
    values = study.target.to_dict()
    for point, outcome in others:
        ((key, value),) = point.items()
        rows.append([key, *map(KEYS[key].format, (values[key], value)), *_cells(outcome, base)])
    print(*_text.columns(rows, left=(0, len(rows[0]) - 1)), sep="\n")
    if failed := [outcome for _, outcome in others if outcome.status == FAILED]:
        raise RuntimeError(f"{_text.counted(len(failed), 'point')} failed")


def _upgrades(target: Target) -> Iterator[Point]:
    """Each key doubled, or halved, of the parts that the chip has."""
    lacked = {
        "l2.": not target.l2.bytes,
        "noc.": not target.has_noc,
        "link.": target.chips == 1,
        "dma.bytes_per_lane": target.dma.bytes_per_cycle is not None,
    }
    lacked |= dict.fromkeys(DRAM_KEYS, not target.hbm.channels)
    skipped = ("energy.", "area.", *(prefix for prefix, is_lacked in lacked.items() if is_lacked))
    for key, value in without_derived(target.to_dict()).items():
        if key in _LEFT_OUT or key.startswith(skipped) or KEYS[key].is_flag:
            continue
        better = value // 2 if key.endswith(_COSTS) else value * 2
        if max(KEYS[key].minimum, 1) <= better <= KEYS[key].maximum:
            yield {key: better}


def _cells(outcome: Outcome, base: Outcome | None) -> list[str]:
    status, reason, figures = outcome
    if status != OK:
        return [*"----", _text.printable(f"{status}: {reason}")]
    change = f"{figures['cycles'] / (base.figures['cycles'] or 1) - 1:+.1%}" if base else ""
    costs = (each.text_of(figures[each.figure]) for each in (AREA, POWER))
    return [f"{figures['cycles']:,}", change, *costs, figures["limited_by"]]
