"""Writes a whole session of calls, for the fuzzer of the socket to start from."""

import struct
import sys
from pathlib import Path

from npu_visa import assembler, binary, finalizer
from npu_visa.target import make_target

# That of fuzz_socket.cc, since a session loads only programs for its own chips.
TARGET = make_target(
    "fuzzed",
    dict.fromkeys(["cores", "clock_mhz"], 2)
    | dict.fromkeys(["matrix.rows", "matrix.columns", "vector.lanes"], 8)
    | dict.fromkeys(["hbm.bytes_per_cycle", "hbm.burst_bytes"], 16)
    | dict.fromkeys(["sram.bytes", "hbm.bytes"], 32 << 10)
    | dict.fromkeys(["hbm.latency_cycles", "launch_cycles", "barrier_cycles"], 0),
)

LISTING = """
    .input x f32[8]
    .output y f32[8]
    coreid v0
    bne v0, 0, end
    send 0, f32[8]@x
    recv f32[8]@y, 1
end:
    halt
"""
ALLOCATE, WRITE, READ, LOAD, LAUNCH, WAIT = range(2, 8)
COUNTERS, MEMORY_STATS, RELEASE, DONE = range(11, 15)


def message(kind, *numbers, data=b""):
    header = 0x4E505500 + kind, len(numbers), len(data)
    return struct.pack(f"IIq{len(numbers)}q", *header, *numbers) + data


def session():
    yield message(ALLOCATE, 0, 0, 32) * 2
    yield message(WRITE, 1, 0, data=bytes(32))
    yield message(
        LOAD, data=binary.encode(finalizer.finalize(assembler.parse(LISTING, "s", TARGET)))
    )
    yield message(LAUNCH, 3, 4000, 10, 1, 1, 0, 1, 0, 1, 2)
    yield message(WAIT, 4) + message(DONE, 0) + message(DONE, 0, data=bytes(32))
    yield message(COUNTERS, 4, data=b"totals")
    yield message(READ, 2, 0, 32) + message(MEMORY_STATS, 0) + message(RELEASE, 1)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "session").write_bytes(b"".join(session()))
