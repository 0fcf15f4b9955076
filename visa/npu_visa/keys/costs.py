"""The keys from which reports estimate energy and area."""

from dataclasses import dataclass
from typing import Any

from npu_visa.keys.key import count_key


def _femtojoules(doc: str, default: int, is_added: bool = False) -> Any:
    return count_key(f"Femtojoules for {doc}.", 0, 10**9, default, is_added=is_added)


@dataclass(frozen=True)
class Energy:
    """What a report's estimate charges. docs/reports.md gives the sources of the defaults."""

    mac8_fj: int = _femtojoules("an array's MAC on 8-bit operands", 100)
    mac16_fj: int = _femtojoules("an array's MAC on 16-bit operands", 500)
    mac32_fj: int = _femtojoules("an array's MAC on f32", 2000)
    vector_element_fj: int = _femtojoules("an element of a vector instruction", 1000)
    sram_byte_fj: int = _femtojoules("reading or writing a byte of an SRAM of 1 MiB", 2000)
    hbm_byte_fj: int = _femtojoules("reading or writing a byte of HBM", 40000)
    core_static_mw: int = count_key("Milliwatts that each core draws, busy or not.", 0, 10**9, 0)
    noc_byte_fj: int = _femtojoules("a byte that crosses a link between cores", 150, True)
    leakage_uw_per_mib: int = count_key(
        "Microwatts that each MiB of SRAM and of L2 leaks.", 0, 10**9, 170_000, is_added=True
    )


def _square_microns(doc: str, default: int) -> Any:
    return count_key(f"Square micrometres for {doc}.", 0, 10**12, default, is_added=True)


@dataclass(frozen=True)
class Area:
    """Likewise, for a process of 7 nm."""

    cell_um2: int = _square_microns("a cell of an array", 263)
    lane_um2: int = _square_microns("a lane of a vector engine", 3237)
    core_um2: int = _square_microns("the rest of a core", 460_000)
    memory_um2_per_mib: int = _square_microns("each MiB of SRAM and of L2", 2_369_000)
    port_um2_per_byte: int = _square_microns("each byte a cycle of a router or of L2", 250)
    hbm_um2_per_gb_s: int = _square_microns("HBM's interface, for each GB/s", 40_000)
