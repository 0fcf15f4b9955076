"""The keys of a chip's memories, and of the network between its cores."""

from dataclasses import dataclass
from typing import Any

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


def _picoseconds(doc: str, default: int, minimum: int = 0) -> Any:
    return count_key(doc, minimum, 10**9, default, is_added=True)


@dataclass(frozen=True)
class Hbm:
    """The keys after `channels` count only if there are any. Their defaults are those of HBM2."""

    bytes: int = size_key("HBM of the chip.", 2**10, 2**46)
    bytes_per_cycle: int = size_key("Bandwidth, shared by cores, reads and writes.", 1, 2**30)
    bytes_per_second: int | None = per_second_key()
    latency_cycles: int = count_key("From a request to its first byte.", 0, MAX_CYCLES)
    burst_bytes: int = size_key("DMA pays for every aligned burst that it touches.", 1, 2**16)
    channels: int = count_key(
        "Channels that divide the bandwidth. With none, [DRAM has no structure](dram.md).",
        0,
        256,
        0,
        takes_none=True,
        is_added=True,
    )
    ranks: int = count_key("Ranks of a channel.", 1, 8, 1, is_added=True)
    banks: int = count_key("Banks of a rank, in all its groups.", 1, 256, 16, is_added=True)
    row_bytes: int = size_key("A row, or page, of a bank.", 1, 2**20, 2048, is_added=True)
    queue_bursts: int = count_key(
        "Requests that a channel's controller queues for any bank.", 1, 2**16, 32, is_added=True
    )
    bank_queue_bursts: int = count_key(
        "Requests that it queues for each bank, besides those.", 0, 2**16, 8, is_added=True
    )
    activate_ps: int = _picoseconds("Between a channel's activates: tRRD, or tFAW/4 if more.", 7500)
    row_cycle_ps: int = _picoseconds("Between a bank's activates: tRC.", 48_000)
    open_row_ps: int = _picoseconds("To close a row and open another: tRP + tRCD.", 28_000)
    read_recovery_ps: int = _picoseconds("From a read until its row may close: tRTP.", 5000)
    write_recovery_ps: int = _picoseconds("Likewise from a write: WL + a burst + tWR.", 22_000)
    turnaround_ps: int = _picoseconds(
        "What a bus idles to turn to writing and back: about RL + tWTR.", 24_000
    )
    refresh_ps: int = _picoseconds("How long a refresh takes: tRFC.", 260_000)
    refresh_interval_ps: int = _picoseconds("Between refreshes: tREFI.", 3_900_000, minimum=1)

    @property
    def refresh_share(self) -> float:
        """Of a channel's time. It must close its rows for a refresh, and open them again."""
        lost = self.refresh_ps + self.open_row_ps if self.refresh_ps else 0
        return lost / self.refresh_interval_ps
