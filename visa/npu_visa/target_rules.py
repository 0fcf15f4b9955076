"""How a target's keys bear on each other: those that replace others, and chips that cannot be."""

from __future__ import annotations

from collections.abc import Mapping

from npu_visa.errors import TargetError
from npu_visa.keys.memory import Hbm
from npu_visa.target_keys import KEYS, PER_SECOND, Target, without_derived
from npu_visa.text import format_size

# Giving the first takes back the second, which would otherwise stand in its place.
_REPLACED_BY = PER_SECOND | {"dma.bytes_per_lane": "dma.bytes_per_cycle"}
_SUM_BYTES = 4
_MIN_L2_BYTES = 2**10


def changed(base: Mapping[str, int], changes: Mapping[str, int]) -> dict[str, int]:
    """Where two keys give one thing, the later way of giving it stands."""
    dropped = {_REPLACED_BY[key] for key in changes if key in _REPLACED_BY}
    values = without_derived({key: value for key, value in base.items() if key not in dropped})
    for per_cycle, per_second in PER_SECOND.items():
        if per_second in changes:
            values.pop(per_cycle, None)
    return values | dict(changes)


def derived(values: Mapping[str, int]) -> dict[str, int]:
    """The nearest whole bytes a cycle, of each bandwidth that is given by the second."""
    found = {}
    for per_cycle, per_second in PER_SECOND.items():
        if per_second not in values or "clock_mhz" not in values:
            continue
        clock, bandwidth = values["clock_mhz"], values[per_second]
        given = f"{per_second} = {KEYS[per_second].format(bandwidth)} at {clock} MHz"
        if not 1 <= (rate := bandwidth / (clock * 10**6)) <= KEYS[per_cycle].maximum:
            most = format_size(KEYS[per_cycle].maximum)
            raise TargetError(f"{given} is {rate:.3g} bytes a cycle, and must be 1 B to {most}")
        found[per_cycle] = round(rate)
        if values.get(per_cycle, found[per_cycle]) != found[per_cycle]:
            raise TargetError(f"{given} disagrees with {per_cycle}; give only one of them")
    return found


def check_possible(target: Target) -> None:
    if target.has_noc and not target.noc.columns:
        raise TargetError(
            "noc.columns must be at least 1 where there is a network; "
            "for a chip without one, set noc.bytes_per_cycle to none"
        )
    if target.host.latency_cycles and not target.host.bytes_per_cycle:
        raise TargetError(
            "host.latency_cycles needs the link's bandwidth too; "
            "for a host that costs nothing, set it to 0"
        )
    if target.hbm.channels:
        _check_dram(target.hbm)
    rows, columns = target.matrix.rows, target.matrix.columns
    if 0 < target.l2.bytes < (least := max(rows * columns * _SUM_BYTES, _MIN_L2_BYTES)):
        raise TargetError(
            f"l2.bytes is {format_size(target.l2.bytes)}, which is too small for a tile of the "
            f"{rows} x {columns} array's sums; it must be at least {format_size(least)}, or none"
        )


def _check_dram(hbm: Hbm) -> None:
    if hbm.row_bytes % hbm.burst_bytes:
        raise TargetError(
            f"hbm.row_bytes is {format_size(hbm.row_bytes)}, and must be a multiple of "
            f"hbm.burst_bytes, which is {format_size(hbm.burst_bytes)}"
        )
    if hbm.refresh_share >= 1:
        raise TargetError(
            f"hbm.refresh_interval_ps is {hbm.refresh_interval_ps}, which leaves no time between "
            f"refreshes; it must be over hbm.refresh_ps + hbm.open_row_ps, which is "
            f"{hbm.refresh_ps + hbm.open_row_ps}"
        )
