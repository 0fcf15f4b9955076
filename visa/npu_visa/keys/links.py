"""The keys of a chip's links to other chips and to the host."""

from dataclasses import dataclass

from npu_visa.keys.key import MAX_CYCLES, count_key, flag_key, per_second_key, size_key


@dataclass(frozen=True)
class Link:
    torus: bool = flag_key(
        "Whether chips form a 2-D torus, with four links each, or a ring.", False
    )
    bytes_per_cycle: int = size_key("Bandwidth of a link, each way.", 1, 2**30, 50)
    bytes_per_second: int | None = per_second_key()
    latency_cycles: int = count_key("What each link on a route adds.", 0, MAX_CYCLES, 1000)
    queue_entries: int = count_key("Instructions that a core can queue on a link.", 16, 2**16, 1024)


@dataclass(frozen=True)
class Host:
    """The link between a chip and the host's memory. With none, it costs nothing."""

    bytes_per_cycle: int = size_key(
        "Bandwidth, shared by both ways.", 0, 2**30, 0, takes_none=True, is_added=True
    )
    bytes_per_second: int | None = per_second_key()
    latency_cycles: int = count_key(
        "From a request to its first byte.", 0, MAX_CYCLES, 0, is_added=True
    )
