"""Cases for DMA and the links."""

from __future__ import annotations

from libnpu._conform import values
from libnpu._conform.writer import Array, View, Writer, ragged, splat, walks
from npu_visa.dtypes import U8, U32, DType
from npu_visa.isa import Instr
from npu_visa.target import Target

_ELEMENTS = 601
_BUFFERS = 3
_IN_L2, _IN_CORES = "in l2", "in cores page 64"


def first_store(w: Writer) -> None:
    """Every other case is seen through a flat `store`, so this one needs no `load`."""
    tile, result = w.tile(U8, 5), w.noise(U8, 7, "donated")
    for i, value in enumerate(values.noise(w.rng, U8, tile.size)):
        w.emit(f"st {tile[i]}, {value}")
    w.test("store", result[View((tile.size,), (1,), 1)], tile)
    w.give_back(result)


def load(w: Writer, instr: Instr, dtype: DType, _: DType, memory: str = "") -> None:
    w.on_every_core = bool(instr.multicast_of)
    size = _size(w, dtype, memory)
    tile, source = w.tile(dtype, size), w.noise(dtype, size, memory)
    whole, nothing = View((size,), (1,)), View((0, 3), (3, 1))
    for to, view, *_rest in [[whole, whole], *walks(w, size), [nothing, nothing]]:
        _issue(w, instr, w.fill(tile)[to], source[view])
        w.keep(tile)


def padded_load(w: Writer, instr: Instr, dtype: DType, *_: DType) -> None:
    w.on_every_core = bool(instr.multicast_of)
    size = w.room(dtype.bytes, _ELEMENTS)
    rows, columns = ragged(size)
    tile, source = w.tile(dtype, size), w.noise(dtype, size)
    to = View((rows, columns), (columns + 1, 1), 1)
    inner = View((rows - 1, columns - 3), (columns + 2, 1), 1)
    for origin in "[-1,-2]", "[1,1]", f"[0,{-columns}]":
        fill = splat(dtype, values.noise(w.rng, dtype, 1)[0])
        _issue(w, instr, w.fill(tile)[to], source[inner], origin, fill)
        w.keep(tile)


def store(w: Writer, instr: Instr, dtype: DType, _: DType, memory: str = "") -> None:
    tile = w.fill(w.tile(dtype, _size(w, dtype, memory)))
    for to, view, *_rest in walks(w, tile.size):
        result = w.noise(dtype, tile.size, f"{memory} donated")
        w.test(instr.name, result[to], tile[view])
        w.give_back(result, memory)


def indexed(w: Writer, instr: Instr, dtype: DType, _: DType, index_type: DType) -> None:
    """By whole rows, and then by elements. Some indices repeat."""
    size = w.room(dtype.bytes + index_type.bytes, _ELEMENTS)
    grid = _rows, columns = ragged(size)
    tile, index = w.tile(dtype, size), w.tile(index_type, size)
    near = View(grid, (columns + 1, 1))
    for far, picks in ((0, 1), (1, 0)), ((0, 0), (columns, 1)):
        least = -size // 8 if instr.name == "scatter" else 0
        w.fill(index, w.rng.integers(least, size - columns, size))
        regions = w.fill(tile)[near], index[View(grid, picks)]
        if instr.name == "scatter":
            result = w.noise(dtype, size, "donated")
            w.test(instr.name, result[View(grid, far)], *regions)
            w.give_back(result)
        else:
            w.test(instr.name, regions[0], w.noise(dtype, size)[View(grid, far)], regions[1])
            w.keep(tile)


def send(w: Writer, instr: Instr, dtype: DType) -> None:
    w.host_replies = b""
    source = w.noise(dtype, _ELEMENTS)
    w.test(instr.name, w.rng.integers(2**31), source[View((5, 37), (37, 1), 3)])


def receive(w: Writer, instr: Instr, dtype: DType) -> None:
    w.host_replies = values.noise(w.rng, dtype, 5 * 37).tobytes()
    result = w.noise(dtype, _ELEMENTS, "donated")
    w.test(instr.name, result[View((5, 37), (37, 1), 3)], w.rng.integers(2**31))
    w.give_back(result)


def preload(w: Writer, instr: Instr, dtype: DType, _: DType) -> None:
    memory = w.rng.choice(near_memories(w.target))
    size = _size(w, dtype, memory)
    tile, source = w.tile(dtype, size), w.noise(dtype, size)
    near = w.scratch(dtype, size, memory)
    for to, view, *_rest in walks(w, size):
        w.emit(f"store {near}, {w.fill(tile)}")
        w.test(instr.name, near[to], source[view])
        w.emit(f"settle 0\nload {tile}, {near}")
        w.keep(tile)


def settle(w: Writer, instr: Instr) -> None:
    memory = near_memories(w.target)[0]
    size = _size(w, U32, memory)
    tile = w.tile(U32, size)
    older, younger = w.scratch(U32, size, memory), w.scratch(U32, size, memory)
    w.emit(f"preload {older}, {w.noise(U32, size)}\npreload {younger}, {w.noise(U32, size)}")
    for left, near in (1, older), (0, younger):
        w.test(instr.name, left)
        w.emit(f"load {tile}, {near}")
        w.keep(tile)


def meeting(w: Writer, instr: Instr, memory: str = "") -> None:
    """Each core reads what the next one stored. Later cores have more to do first."""
    w.on_every_core = True
    cores = w.target.cores
    size = max(_size(w, U32, memory) // cores, 1)
    tile, source = w.tile(U32, size), w.noise(U32, cores * size)
    shared = w.scratch(U32, cores * size, memory)
    w.emit(f"""
        mul   at, core, {size * U32.bytes}
        mul   delay, core, 3
        load  u32[delay,{size}:0,1]@{tile.name}, u32[delay,{size}:0,1]@{source.name}
        load  {tile}, u32[{size}]@{source.name}+at
        store u32[{size}]@{shared.name}+at, {tile}
    """)
    if instr.name == "await":
        w.emit("arrive")
    w.test(instr.name)
    if instr.name == "arrive":
        w.emit("await")
    w.emit(f"""
        add   next, core, 1
        rem   next, next, $cores
        mul   at, next, {size * U32.bytes}
        load  {tile}, u32[{size}]@{shared.name}+at
    """)
    w.keep(tile)


def put(w: Writer, instr: Instr, dtype: DType, _: DType) -> None:
    _find_next_chip(w)
    source = w.noise(dtype, _ELEMENTS)
    for counter, (to, view, *_rest) in enumerate(walks(w, _ELEMENTS)):
        result, link = w.noise(dtype, _ELEMENTS, "donated"), w.rng.choice(_links(w.target))
        w.test(instr.name, result[to], source[view], "next", link)
        w.emit(f"signal {counter}, next, {link}\nwait {counter}, 1")
        w.give_back(result)


def relay(w: Writer, instr: Instr) -> None:
    """Data goes two chips on, and is right only if each step waits for the one before."""
    _find_next_chip(w)
    tile = w.tile(U32, w.room(U32.bytes, _ELEMENTS))
    source, halfway, end = (w.noise(U32, tile.size, "donated") for _ in range(3))
    # One chip is late, or the data would be there in time with no waiting.
    slowly = View(("delay", tile.size), (0, 1))
    w.emit(f"select delay, next, 0, 64\nload {tile[slowly]}, {source[slowly]}")
    for name, *operands in (
        ("put", halfway, source, "next", 0),
        ("signal", 7, "next", 0),
        ("hold", 7, 1, 0),
        ("put", end, halfway, "next", 0),
        ("signal", 65535, "next", 0),
        ("wait", 65535, 1),
        ("load", tile, end),
    ):
        (w.test if name == instr.name else w.issue)(name, *operands)
    w.keep(tile)


def near_memories(target: Target) -> list[str]:
    """How a listing names the memories that the chip has between HBM and a core's own SRAM."""
    has = {_IN_L2: target.l2.bytes, _IN_CORES: target.has_noc}
    return [memory for memory in has if has[memory]]


def _size(w: Writer, dtype: DType, memory: str) -> int:
    """Of a tile, and of each of a few buffers in this memory."""
    if memory == _IN_L2:
        return w.room(dtype.bytes, min(_ELEMENTS, w.target.l2.bytes // dtype.bytes // _BUFFERS))
    return w.room(dtype.bytes * (1 + _BUFFERS if memory == _IN_CORES else 1), _ELEMENTS)


def _issue(w: Writer, instr: Instr, *operands: Array | str) -> None:
    """A multicast is made by a group of cores that is chosen by chance."""
    if not instr.multicast_of:
        w.test(instr.name, *operands)
        return
    cores = w.target.cores
    first, stride = int(w.rng.integers(cores // 4 + 1)), min(int(w.rng.integers(1, 3)), cores)
    members = range(first, cores, stride)
    label = w.label()
    w.emit(f"""
        blt core, {first}, {label}
        rem turn, core, {stride}
        bne turn, {first % stride}, {label}
    """)
    w.test(instr.name, *operands, w.rng.choice(members), first, len(members), stride)
    w.emit(f"{label}:")


def _find_next_chip(w: Writer) -> None:
    w.on_every_chip = True
    w.emit("chipid next\nadd next, next, 1\nrem next, next, $chips")


def _links(target: Target) -> list[int]:
    """Those that lead somewhere."""
    sides, links = target.link.sides_for(target.chips), range(target.link.queues)
    return [link for link in links if target.link.switch or sides[link // 2] > 1]
