"""Programs that must fail, with the simulator's code, and some that only look as if they should."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from libnpu._conform.transfer_cases import near_memories
from libnpu._conform.writer import Writer
from npu_visa.dtypes import U8
from npu_visa.target import Target

_BYTES = 64


class Trap(NamedTuple):
    """In its code, `x0` is a buffer of 64 bytes, `t0` a tile of as many, and `!` marks the blame.

    `{near}` is a like buffer in L2 or in the cores. `ONLY n` starts what core n alone does, up to
    the next such line or to `ALL`.
    """

    code: str
    needs: Callable[[Target], object] = lambda target: True
    traps: bool = True


def _cores(target: Target) -> bool:
    return target.cores > 1


def _network(target: Target) -> bool:
    return target.has_noc and target.cores > 1


def _chips(target: Target) -> bool:
    return target.chips > 1


_WRITE, _READ = "store u8[8]@x0, u8[8]@t0", "load u8[8]@t0, u8[8]@x0+7"
_PRELOAD = "preload u8[8]@{near}, u8[8]@x0"

RACES = {
    "two_writes": Trap(f"ONLY 0; {_WRITE}; ONLY 1; !store u8[8]@x0+7, u8[8]@t0", _cores),
    "write_and_read": Trap(f"ONLY 0; {_WRITE}; ONLY 1; !{_READ}", _cores),
    "half_bytes": Trap(
        "ONLY 0; store u4[3]@x0, u4[3]@t0; ONLY 1; !store u4[3]@x0+3, u4[3]@t0", _cores
    ),
    "before_await": Trap(f"ONLY 0; {_WRITE}; ALL; arrive; ONLY 1; !{_READ}; ALL; await", _cores),
    "after_arrive": Trap(f"arrive; ONLY 0; {_WRITE}; ALL; await; ONLY 1; !{_READ}", _cores),
    "unsettled_read": Trap(f"ONLY 0; {_PRELOAD}; !load u8[8]@t0, u8[8]@{{near}}", near_memories),
    "unsettled_write": Trap(f"ONLY 0; {_PRELOAD}; !{_WRITE}", near_memories),
    "none_in_reads": Trap(f"!{_READ}", _cores, traps=False),
    "none_when_interleaved": Trap(
        "ONLY 0; store u8[8:2]@x0, u8[8]@t0; ONLY 1; !store u8[8:2]@x0+1, u8[8]@t0",
        _cores,
        traps=False,
    ),
}

TRAPS = {
    "load_past_the_end": Trap("!load u8[8]@t0, u8[8]@x0+57"),
    "load_before_the_start": Trap("!load u8[8]@t0, u8[8:-1]@x0+6"),
    "store_past_the_end": Trap("ONLY 0; !store u8[2,8:57,1]@x0, u8[2,8]@t0"),
    "past_sram": Trap("mov at, $sram.bytes; !vmov u8[8]@t0+at-7, u8(0)"),
    "ld_past_sram": Trap("mov at, $sram.bytes; !ld value, u8[]@t0+at"),
    "gather_index": Trap("st i32[]@t0, 64; !gather u8[1]@t0+8, u8[1]@x0, i32[1]@t0"),
    "scatter_index": Trap("ONLY 0; st i32[]@t0, 64; !scatter u8[1]@x0, u8[1]@t0, i32[1]@t0"),
    "unequal_extents": Trap("mov n, 7; !vadd u8[8]@t0, u8[n]@t0, u8(1)"),
    "negative_extent": Trap("mov n, -1; !vmov u8[n]@t0, u8(1)"),
    "short_semaphore": Trap("mov left, -1; !require left"),
    "strided_send": Trap("ONLY 0; !send 0, u8[8:2]@x0"),
    "packed_send": Trap("ONLY 0; !send 0, u4[8]@x0"),
    "packed_recv": Trap("ONLY 0; !recv u4[8]@x0, 0"),
    "packed_preload": Trap("ONLY 0; !preload u4[8]@{near}, u4[8]@x0", near_memories),
    "missed_barrier": Trap("ONLY 0; !barrier", _cores),
    "missed_multicast": Trap("ONLY 0; !mload u8[8]@t0, u8[8]@x0, 0, 0, 2, 1", _network),
    "unequal_multicasts": Trap(
        "bge core, 2, done; !mload u8[8]@t0, u8[8]@x0+core, 0, 0, 2, 1", _network
    ),
    "no_such_chip": Trap("ONLY 0; !put u8[8]@x0, u8[8]@x0+8, $chips, 0", _chips),
    "packed_put": Trap("ONLY 0; !put u4[8]@x0, u4[8]@x0+16, 0, 0", _chips),
    "missed_signal": Trap("ONLY 0; !wait 0, 1", _chips),
    "none_at_the_end": Trap("!load u8[8]@t0, u8[8]@x0+56", traps=False),
    "none_when_empty": Trap("!load u8[0]@t0, u8[0]@x0+1000", traps=False),
}


def write(w: Writer, trap: Trap) -> None:
    w.on_every_core, w.on_every_chip, w.traps = True, trap.needs is _chips, trap.traps
    w.host_replies = bytes(_BYTES)
    buffer = w.noise(U8, _BYTES, "donated")
    w.fill(w.tile(U8, _BYTES))
    near = w.scratch(U8, _BYTES, near_memories(w.target)[0]).name if "{" in trap.code else ""
    label = ""
    for line in f"{trap.code.format(near=near)}; ALL".split("; "):
        word, _, rest = line.partition(" ")
        if word in ("ONLY", "ALL"):
            if label:
                w.emit(f"{label}:")
            if label := w.label() if rest else "":
                w.issue("bne", "core", rest, label)
        else:
            (w.test if word.startswith("!") else w.issue)(word.removeprefix("!"), rest)
    w.give_back(buffer)
