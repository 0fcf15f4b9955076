"""The static rules of VISA, for virtual and final programs alike.

`visa/native/rules.cc` holds binaries to the same ones. What depends on the values of extents,
strides and offsets is left to run time, but for the bounds of tiles, which are gone by then.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any, NamedTuple

from npu_visa import isa, rules
from npu_visa.dtypes import DType, accumulator_of, array_type_of
from npu_visa.errors import ProgramError, suggestion
from npu_visa.finalizer import footprint
from npu_visa.isa import Form, Instr, Operand
from npu_visa.program import (
    SRAM,
    Buffer,
    Instruction,
    Kernel,
    Label,
    Program,
    Region,
    Role,
    Space,
    Splat,
    Tile,
)
from npu_visa.registers import registers_in
from npu_visa.target import Target


class Violation(NamedTuple):
    """A broken rule, and the very object that breaks it."""

    item: Buffer | Tile | Label | Instruction
    where: str
    cause: str


class _Broken(Exception):
    """Carries a cause up to the loop that knows the place."""


def verify(program: Program) -> None:
    """Raise a `ProgramError` for the first rule that the program breaks."""
    if violation := first_violation(program):
        raise ProgramError(f"{violation.where}: {violation.cause}")


def first_violation(program: Program) -> Violation | None:
    verifier = _Verifier(program)
    for item, where in verifier.items():
        try:
            verifier.check(item)
        except _Broken as broken:
            return Violation(item, where, str(broken))
    return None


def operand_fault(instr: Instr, arguments: tuple[Any, ...]) -> str | None:
    """What is wrong with the types and the ranks of these operands, wherever they lie."""
    try:
        _check_types(instr, arguments)
        _SHAPE_RULES.get(instr.name, _check_ranks)(instr, arguments)
    except _Broken as broken:
        return str(broken)
    return None


def target_fault(
    instr: Instr, arguments: tuple[Any, ...], target: Target, on_host: bool = False
) -> str | None:
    """What the chip lacks for an instruction whose operands are right. One may lie `on_host`."""
    if instr.multicast_of and not target.has_noc:
        return f"{instr.name} needs a network, and noc.bytes_per_cycle of {target.name} is none"
    if instr.name == "preload" and not (target.l2.bytes or target.has_noc or on_host):
        return f"preload needs an L2 or a network, and {target.name} has neither"
    if instr.name == "matmul":
        operands = array_type_of(arguments[1].dtype, arguments[2].dtype)
        if operands not in target.matrix.speeds:
            return f"the array of {target.name} lacks {operands}; the vector engine has rdot"
    return None


def type_fault(instr: Instr, dtypes: Iterable[DType]) -> str | None:
    """What is wrong with regions of these types as its operands."""
    return operand_fault(instr, placeholders(instr, dtypes))


def placeholders(instr: Instr, dtypes: Iterable[DType]) -> tuple[Any, ...]:
    """Arguments of rank 0, with these types for the operands that have one."""
    regions = (Region(dtype, SRAM, None, 0, (), ()) for dtype in dtypes)
    typed = rules.typed_operands(instr)
    return tuple(
        next(regions) if operand in typed else () if operand.form is Form.SCALARS else 0
        for operand in instr.operands
    )


def _is_integer(value: object) -> bool:
    return isinstance(value, int | Integral) and -(2**63) <= int(value) < 2**64


def _is_scalar(value: object) -> bool:
    return isinstance(value, str) or _is_integer(value)


class _Verifier:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._buffers = {buffer.name: buffer for buffer in program.buffers}
        self._tiles: dict[str, Tile] = {}
        self._declared_buffers: set[str] = set()
        self._aliased: set[str] = set()
        # What the buffers so far have left of L2, and of a core's SRAM.
        self._l2_left, self._sram_left = program.target.l2.bytes, program.target.sram.bytes
        self._declared_labels: set[str] = set()
        items = [item for kernel in program.kernels for item in kernel.body]
        self._labels = {item.name for item in items if isinstance(item, Label)}
        self._written = {
            item.arguments[0]
            for item in items
            if isinstance(item, Instruction) and item.name in _WRITES_REGISTER and item.arguments
        }

    def items(self) -> Iterator[tuple[Any, str]]:
        for buffer in self._program.buffers:
            yield buffer, f"buffer {buffer.name}"
        number = 0
        for kernel in self._program.kernels:
            self._tiles = {}
            yield from ((tile, _inside(kernel)) for tile in kernel.tiles)
            for item in kernel.body:
                yield item, f"{_inside(kernel)}, instruction {number}"
                if isinstance(item, Instruction):
                    number += 1

    def check(self, item: Buffer | Tile | Label | Instruction) -> None:
        if isinstance(item, Instruction):
            self._instruction(item)
        elif isinstance(item, Label):
            _declare(item.name, self._declared_labels, "label")
        elif isinstance(item, Tile):
            self._tile(item)
        else:
            self._buffer(item)

    def _buffer(self, buffer: Buffer) -> None:
        if buffer.name == SRAM:
            raise _Broken(f"a buffer cannot be named {SRAM}")
        _declare(buffer.name, self._declared_buffers, "buffer")
        if len(buffer.shape) > rules.MAX_BUFFER_RANK or min(buffer.shape, default=0) < 0:
            raise _Broken(f"a shape is at most {rules.MAX_BUFFER_RANK} extents, none negative")
        if math.prod(filter(None, buffer.shape)) * buffer.dtype.bytes > rules.MAX_BUFFER_BYTES:
            raise _Broken(f"a buffer is at most {rules.MAX_BUFFER_BYTES} bytes")
        if len(buffer.data) != (size := buffer.bytes if buffer.role is Role.CONSTANT else 0):
            raise _Broken(f"{buffer.name} needs {size} bytes of data, and has {len(buffer.data)}")
        if buffer.layout and buffer.role not in (Role.INPUT, Role.OUTPUT):
            raise _Broken("only an input or an output can have a layout")
        if buffer.layout and sorted(buffer.layout) != list(range(len(buffer.shape))):
            raise _Broken("a layout must name each axis once")
        if buffer.donated and buffer.role is not Role.INPUT:
            raise _Broken("only an input can be donated")
        if buffer.alias is not None:
            donor = self._buffers.get(buffer.alias)
            if buffer.role is not Role.OUTPUT or donor is None or not donor.donated:
                raise _Broken("only an output can be an alias, and only of a donated input")
            if donor.bytes != buffer.bytes:
                raise _Broken(f"an alias of {donor.bytes} bytes cannot have {buffer.bytes}")
            if donor.space is not buffer.space:
                raise _Broken("an alias must lie in the memory of its input")
            _declare(donor.name, self._aliased, "an alias of")
        self._memory(buffer)

    def _memory(self, buffer: Buffer) -> None:
        target = self._program.target
        if (buffer.space is Space.CORES) != (0 < buffer.page <= rules.MAX_PAGE_BYTES):
            raise _Broken("a buffer has a page, of 1 B to 4 GiB, if and only if it is in the cores")
        if buffer.space is Space.CORES:
            if buffer.role is not Role.SCRATCH:
                raise _Broken("only scratch can lie in the cores")
            if not target.has_noc:
                raise _Broken(
                    f"it needs a network, and noc.bytes_per_cycle of {target.name} is none"
                )
            self._sram_left -= buffer.bytes_in_each(target.cores)
            if self._sram_left < 0:
                raise _Broken(f"it overflows sram.bytes by {-self._sram_left} in each core")
        elif buffer.space is not Space.HBM and buffer.role is Role.CONSTANT:
            raise _Broken("a constant lies in HBM")
        elif buffer.space is Space.L2:
            if not target.l2.bytes:
                raise _Broken(f"it lies in L2, and l2.bytes of {target.name} is none")
            self._l2_left -= 0 if buffer.alias else buffer.bytes
            if self._l2_left < 0:
                raise _Broken(f"it overflows l2.bytes by {-self._l2_left}")

    def _tile(self, tile: Tile) -> None:
        if tile.name in self._tiles or tile.name in self._buffers:
            raise _Broken(f"{tile.name} already names a tile or a buffer")
        if tile.bytes < 0 or tile.slots < 1:
            raise _Broken(f"tile {tile.name} needs a slot or more, of 0 bytes or more")
        if not _is_integer(tile.bytes):
            raise _Broken(f"the size of tile {tile.name} does not fit in 64 bits")
        if tile.name == SRAM and tile.bytes > (size := self._sram_left):
            raise _Broken(f"the kernel needs {tile.bytes} bytes of SRAM, and a core has {size}")
        self._tiles[tile.name] = tile

    def _instruction(self, item: Instruction) -> None:
        if (instr := isa.INSTRUCTIONS.get(item.name)) is None:
            hint = suggestion(item.name, isa.INSTRUCTIONS)
            raise _Broken(f"unknown instruction {item.name!r}{hint}")
        if len(item.arguments) != len(instr.operands):
            names = ", ".join(operand.name for operand in instr.operands) or "no operands"
            raise _Broken(f"{instr.name} takes {names}, and is given {len(item.arguments)}")
        for operand, value in zip(instr.operands, item.arguments, strict=True):
            try:
                self._argument(operand, value)
            except _Broken as broken:
                raise _Broken(f"{operand.name} of {instr.name} {broken}") from None
        reached = [
            (operand, self._buffers[value.place].space)
            for operand, value in zip(instr.operands, item.arguments, strict=True)
            if isinstance(value, Region) and value.place in self._buffers
        ]
        on_host = any(space is Space.HOST for _, space in reached)
        if fault := operand_fault(instr, item.arguments) or target_fault(
            instr, item.arguments, self._program.target, on_host
        ):
            raise _Broken(fault)
        for operand, space in reached:
            if space is Space.CORES and not rules.may_lie_in_cores(instr, operand):
                raise _Broken(f"{operand.name} of {instr.name} cannot lie in the cores")
            if space is Space.HOST and instr.unit is isa.Unit.LINK:
                raise _Broken(f"{operand.name} of {instr.name} cannot lie in the host")

    def _argument(self, operand: Operand, value: Any) -> None:
        if operand.form in (Form.LABEL, Form.TILE) and isinstance(value, str):
            known = self._labels if operand.form is Form.LABEL else self._tiles.keys()
            if value not in known:
                raise _Broken(f"is {value!r}, which is not defined{suggestion(value, known)}")
            return
        if operand.form not in self._forms_of(value):
            raise _Broken(f"must be a {operand.form.value}")
        for register in registers_in(value):
            if register not in self._written and register not in rules.PHYSICAL_REGISTERS:
                hint = suggestion(register, (r for r in self._written if isinstance(r, str)))
                raise _Broken(f"reads the register {register!r}, which nothing writes{hint}")
        if isinstance(value, Region):
            self._region(value, operand.written)

    def _forms_of(self, value: object) -> tuple[Form, ...]:
        if isinstance(value, Region):
            if value.place in self._buffers:
                return (Form.HBM,)
            if value.place == SRAM or value.place in self._tiles:
                return Form.SRAM, Form.SOURCE
            hint = suggestion(value.place, [SRAM, *self._tiles, *self._buffers])
            raise _Broken(f"lies in {value.place!r}, which is no buffer or tile here{hint}")
        if isinstance(value, Splat):
            return (Form.SPLAT, Form.SOURCE) if _is_scalar(value.bits) else ()
        if isinstance(value, tuple):
            return (Form.SCALARS,) if all(map(_is_scalar, value)) else ()
        if isinstance(value, str):
            return Form.REGISTER, Form.SCALAR
        return (Form.SCALAR,) if _is_integer(value) else ()

    def _region(self, region: Region, written: bool) -> None:
        if len(region.extents) != len(region.strides):
            raise _Broken(f"has {len(region.extents)} extents and {len(region.strides)} strides")
        if len(region.extents) > isa.MAX_RANK:
            raise _Broken(f"has {len(region.extents)} axes, and the most is {isa.MAX_RANK}")
        if not (
            _is_integer(region.offset) and all(map(_is_scalar, region.extents + region.strides))
        ):
            raise _Broken("holds a number that is no 64-bit integer")
        if buffer := self._buffers.get(region.place):
            if buffer.alias is not None:
                raise _Broken(f"names {buffer.name}; name {buffer.alias}, whose alias it is")
            if written and buffer.role is Role.CONSTANT:
                raise _Broken(f"writes the constant {buffer.name}")
            if written and buffer.role is Role.INPUT and not buffer.donated:
                raise _Broken(f"writes the input {buffer.name}, which is not donated")
        elif region.place != SRAM:
            _check_bounds(region, self._tiles[region.place])


def _inside(kernel: Kernel) -> str:
    return f"kernel {kernel.name}"


def _declare(name: str, declared: set[str], what: str) -> None:
    if name in declared:
        raise _Broken(f"{what} {name} is declared twice")
    declared.add(name)


def _check_bounds(region: Region, tile: Tile) -> None:
    """Hold a region to its tile, as far as its immediates tell."""
    low, high = 0, region.dtype.bytes
    for extent, stride in zip(region.extents, region.strides, strict=True):
        if isinstance(extent, str) or isinstance(stride, str):
            continue
        if extent <= 0:
            return
        reach = (extent - 1) * stride * region.dtype.bytes
        low, high = low + min(reach, 0), high + max(reach, 0)
    start = -low if region.register else region.offset
    if start + low < 0 or start + high > footprint(tile):
        span = f"bytes {start + low} to {start + high}"
        raise _Broken(f"spans {span} of tile {tile.name}, which has {footprint(tile)}")


def _check_types(instr: Instr, arguments: tuple[Any, ...]) -> None:
    shared = None
    for operand, value in zip(instr.operands, arguments, strict=True):
        if not isinstance(value, Region | Splat):
            continue
        types = operand.types or instr.types
        if value.dtype not in rules.ACCEPTED[types]:
            wanted = "no complex type" if types is isa.Types.ANY else types.value
            raise _Broken(f"{operand.name} of {instr.name} is {value.dtype}, and takes {wanted}")
        if operand.types is None:
            shared = shared or value.dtype
            if value.dtype is not shared:
                raise _Broken(f"{instr.name} mixes {shared} and {value.dtype}")


def _check_ranks(instr: Instr, arguments: tuple[Any, ...]) -> None:
    ranks = {
        operand.name: len(value.extents if isinstance(value, Region) else value)
        for operand, value in zip(instr.operands, arguments, strict=True)
        if isinstance(value, Region) or operand.form is Form.SCALARS
    }
    if len(set(ranks.values())) > 1:
        found = ", ".join(f"{name} has {rank}" for name, rank in ranks.items())
        raise _Broken(f"the operands of {instr.name} need as many axes as each other: {found}")


def _check_one_element(instr: Instr, arguments: tuple[Any, ...]) -> None:
    if any(extent != 1 for v in arguments if isinstance(v, Region) for extent in v.extents):
        raise _Broken(f"{instr.name} takes a region of one element")


def _check_matmul(instr: Instr, arguments: tuple[Any, ...]) -> None:
    dst, lhs, rhs, batch_axes, _ = arguments
    if (accumulator := accumulator_of(lhs.dtype, rhs.dtype)) is None:
        raise _Broken(f"the matrix engine does not multiply {lhs.dtype} by {rhs.dtype}")
    if dst.dtype is not accumulator:
        raise _Broken(f"dst of {instr.name} is {dst.dtype}, and must be {accumulator}")
    if isinstance(batch_axes, str):
        raise _Broken(f"batch_axes of {instr.name} must be an integer")
    ranks = len(dst.extents), len(lhs.extents), len(rhs.extents)
    if rules.matmul_axes(*ranks, batch_axes) is None:
        raise _Broken(f"the ranks {ranks} of {instr.name} do not fit {batch_axes} batch axes")


_SHAPE_RULES = {"ld": _check_one_element, "st": _check_one_element, "matmul": _check_matmul}
_WRITES_REGISTER = {i.name for i in isa.TABLE if any(o.form is Form.REGISTER for o in i.operands)}
