"""The keys of a chip's memories, and of the network between its cores."""

from dataclasses import dataclass

from npu_visa.keys.key import MAX_CYCLES, count_key, per_second_key, size_key


@dataclass(frozen=True)
class Sram:
    bytes: int = size_key("SRAM of each core.", 2**10, 2**32)


@dataclass(frozen=True)
class L2:
    bytes: int = size_key(
        "Memory that all cores share.", 0, 2**40, 0, takes_none=True, is_added=True
    )
    bytes_per_cycle: int = size_key(
        "Bandwidth, shared by cores, reads and writes.", 1, 2**30, 1024, is_added=True
    )
    latency_cycles: int = count_key(
        "From a request to its first byte.", 0, MAX_CYCLES, 50, is_added=True
    )


@dataclass(frozen=True)
class Noc:
    """The network on the chip: a mesh of the cores, which are numbered along its rows."""

    columns: int = count_key(
        "Cores in a row of the mesh.", 0, 1024, 0, takes_none=True, is_added=True
    )
    bytes_per_cycle: int = size_key(
        "Bandwidth of a link between two cores, each way.",
        0,
        2**30,
        0,
        takes_none=True,
        is_added=True,
    )
    hop_cycles: int = count_key("What each link on a route adds.", 0, 2**20, 1, is_added=True)


@dataclass(frozen=True)
class Hbm:
    bytes: int = size_key("HBM of the chip.", 2**10, 2**46)
    bytes_per_cycle: int = size_key("Bandwidth, shared by cores, reads and writes.", 1, 2**30)
    bytes_per_second: int | None = per_second_key()
    latency_cycles: int = count_key("From a request to its first byte.", 0, MAX_CYCLES)
    burst_bytes: int = size_key("DMA pays for every aligned burst that it touches.", 1, 2**16)
