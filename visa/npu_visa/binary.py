"""Final programs as bytes, and back. docs/isa.md gives the layout.

Tables are written in order of first use and hold nothing twice, so a program has one encoding.
`visa/native/program.cc` reads the same format.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any, TypeVar, cast

from npu_visa import isa, rules, verifier, wire
from npu_visa.dtypes import DTYPES, DType
from npu_visa.errors import BinaryError, ProgramError, TargetError
from npu_visa.isa import Form
from npu_visa.memo import Memo
from npu_visa.program import (
    SRAM,
    Argument,
    Buffer,
    Instruction,
    Kernel,
    Label,
    Program,
    Region,
    Role,
    Scalar,
    Source,
    Space,
    Splat,
    Tile,
)
from npu_visa.target import KEYS, Target, make_target
from npu_visa.target_keys import stored_keys
from npu_visa.wire import Reader, damaged, from_a_later_release, signed, string, unsigned

_Item = TypeVar("_Item")

_ROLES = list(Role)
_SPACES = list(Space)
_FORMS = list(Form)
_FORM_BYTES = {form: bytes([code]) for code, form in enumerate(Form)}
_SRAM_FORM, _HBM_FORM = _FORM_BYTES[Form.SRAM], _FORM_BYTES[Form.HBM]
_DTYPES = {dtype.code: dtype for dtype in DTYPES.values()}
_OPCODES = {instr.opcode: instr for instr in isa.TABLE if instr.opcode is not None}
_REGISTERS = [None, *rules.PHYSICAL_REGISTERS]
_REGISTER_BYTES = {name: unsigned(code) for code, name in enumerate(_REGISTERS)}
_NO_SOURCE = Source("")


def is_binary(data: bytes) -> bool:
    """Whether a file starts as a binary does, damaged or not."""
    return data[:4] == wire.MAGIC[:4]


def encode(program: Program) -> bytes:
    """The binary of a final program. Whether it keeps the ISA's rules is for `verify` to say."""
    version = program.format_version
    parts = [string(program.name), _target_bytes(program.target), unsigned(len(program.buffers))]
    size = wire.ENVELOPE_BYTES + sum(map(len, parts))
    numbers = {buffer.name: number for number, buffer in enumerate(program.buffers)}
    for buffer in program.buffers:
        parts.append(_buffer_bytes(buffer, numbers, version))
        size += len(parts[-1])
        if buffer.role is Role.CONSTANT:
            padding = -size % wire.CONSTANT_ALIGNMENT
            parts += bytes(padding), buffer.data
            size += padding + len(buffer.data)
    if version >= 2:
        parts += unsigned(len(program.ignored)), *map(string, program.ignored)
        parts.append(unsigned(len(program.needs)))
        parts += (_source_bytes(source) + unsigned(macs) for source, macs in program.needs.items())
    return wire.seal([*parts, *_CodeWriter(numbers).write(program.kernels)], version)


def decode(data: bytes) -> Program:
    """The verified program in a binary. Its constants are views of `data`."""
    reader = Reader(data)
    program = _read_signature(reader)
    program.kernels = _CodeReader(reader, program.buffers).read()
    if reader.remaining:
        raise damaged("bytes follow its last kernel")
    return _verified(program)


def decode_signature(data: bytes) -> Program:
    """All of a binary but its kernels, which cost the most to decode."""
    return _verified(_read_signature(Reader(data)))


@dataclasses.dataclass(frozen=True)
class Code:
    """A binary's kernels, kept for decoding later, apart from constants that may be large."""

    buffers: list[Buffer]
    ignored: list[str]
    needs: dict[Source, int]
    encoded: bytes

    @staticmethod
    def of(data: bytes) -> Code:
        reader = Reader(data)
        program = _read_signature(reader)
        buffers = [dataclasses.replace(each, data=b"") for each in program.buffers]
        encoded = wire.seal([bytes(reader.take(reader.remaining))])
        return Code(buffers, program.ignored, program.needs, encoded)

    def decode(self) -> list[Kernel]:
        return _CodeReader(Reader(self.encoded), self.buffers).read()


def _target_bytes(target: Target) -> bytes:
    keys = [string(key) + unsigned(value) for key, value in stored_keys(target).items()]
    return b"".join([string(target.name), unsigned(len(keys)), *keys])


def _buffer_bytes(buffer: Buffer, numbers: dict[str, int], version: int) -> bytes:
    if buffer.role is Role.CONSTANT and len(buffer.data) != buffer.bytes:
        raise ProgramError(f"{buffer.name} needs {buffer.bytes} bytes, and has {len(buffer.data)}")
    alias = 0 if buffer.alias is None else numbers[buffer.alias] + 1
    fields = _ROLES.index(buffer.role), buffer.dtype.code, buffer.donated, alias, len(buffer.shape)
    place = len(buffer.layout), *buffer.layout, _SPACES.index(buffer.space), buffer.page
    numbers_held = (*fields, *buffer.shape, *(place if version >= 2 else ()))
    return string(buffer.name) + b"".join(map(unsigned, numbers_held))


def _integer_bytes(value: int) -> bytes:
    value = operator.index(value)
    if not -(2**63) <= value < 2**64:
        raise ProgramError(f"{value} does not fit in 64 bits")
    return signed(value - 2**64 if value >= 2**63 else value)


def _source_bytes(source: Source) -> bytes:
    op, scope, file, line = source
    return string(op) + string(scope) + string(file) + _integer_bytes(line)


class _Table:
    """Distinct records, numbered in order of first use."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, bytes] = {}

    def number(self, record: bytes) -> bytes:
        return self._numbers.setdefault(record, unsigned(len(self._numbers)))

    def to_bytes(self) -> bytes:
        return unsigned(len(self._numbers)) + b"".join(self._numbers)


class _CodeWriter:
    """Writes sources, operands and kernels. Each distinct piece is encoded once."""

    def __init__(self, buffers: dict[str, int]) -> None:
        self._places = {name: unsigned(number) for name, number in buffers.items()}
        self._sources, self._operands = _Table(), _Table()
        self._positions: dict[str, int] = {}
        self._integers = Memo(_integer_bytes)
        self._scalars = Memo(self._scalar)
        self._lists = Memo(self._list)

    def write(self, kernels: list[Kernel]) -> list[bytes]:
        lengths = self._place_labels(kernels)
        sources = Memo(self._source)
        sources[None]  # The first source is the empty one.
        values, labels = Memo(self._value), Memo(self._label)
        rows: dict[str, tuple[bytes, list[Any]]] = {
            instr.name: (
                bytes([opcode]),
                [labels if operand.form is Form.LABEL else values for operand in instr.operands],
            )
            for opcode, instr in _OPCODES.items()
        }
        code = [unsigned(len(kernels))]
        for kernel, length in zip(kernels, lengths, strict=True):
            sram_bytes = sum(tile.bytes for tile in kernel.tiles)
            code += string(kernel.name), string(kernel.note), unsigned(sram_bytes), unsigned(length)
            try:
                for item in kernel.body:
                    if isinstance(item, Instruction):
                        opcode, memos = rows[item.name]
                        code += opcode, sources[item.source]
                        code += map(operator.getitem, memos, item.arguments)
            except KeyError as error:
                cause = f"{error} is undefined, or the program is not finalized"
                raise ProgramError(f"kernel {kernel.name}: {cause}") from None
        return [self._sources.to_bytes(), self._operands.to_bytes(), b"".join(code)]

    def _place_labels(self, kernels: list[Kernel]) -> list[int]:
        """Find the instruction at each label, and return the kernels' lengths."""
        lengths, position = [], 0
        for kernel in kernels:
            start = position
            for item in kernel.body:
                if isinstance(item, Label):
                    self._positions[item.name] = position
                else:
                    position += 1
            lengths.append(position - start)
        return lengths

    def _source(self, source: Source | None) -> bytes:
        return self._sources.number(_source_bytes(source or _NO_SOURCE))

    def _label(self, name: str) -> bytes:
        return self._operands.number(_FORM_BYTES[Form.LABEL] + unsigned(self._positions[name]))

    def _scalar(self, value: Scalar) -> bytes:
        return _REGISTER_BYTES[value] if isinstance(value, str) else b"\0" + self._integers[value]

    def _list(self, values: tuple[Any, ...]) -> bytes:
        return b"".join(map(self._scalars.__getitem__, values))

    def _value(self, value: Argument) -> bytes:
        return self._operands.number(self._operand(value))

    def _operand(self, value: Argument) -> bytes:
        if isinstance(value, Region):
            dtype, place, register, offset, extents, strides = value
            form = _SRAM_FORM if place == SRAM else _HBM_FORM + self._places[place]
            return b"%b%c%b%b%c%b%b" % (
                form,
                dtype.code,
                _REGISTER_BYTES[register],
                self._integers[offset],
                len(extents),
                self._lists[extents],
                self._lists[strides],
            )
        if isinstance(value, Splat):
            dtype, bits = value
            bits = bits if isinstance(bits, str) else int(bits) % 2**dtype.bits
            return _FORM_BYTES[Form.SPLAT] + unsigned(dtype.code) + self._scalars[bits]
        if isinstance(value, tuple):
            return _FORM_BYTES[Form.SCALARS] + unsigned(len(value)) + self._lists[value]
        return _FORM_BYTES[Form.SCALAR] + self._scalars[value]


def _verified(program: Program) -> Program:
    try:
        verifier.verify(program)
    except ProgramError as error:
        raise BinaryError(f"invalid binary: {error}") from None
    return program


def _pick(reader: Reader, items: Sequence[_Item], what: str) -> _Item:
    return items[reader.below(len(items), what)]


def _read_dtype(reader: Reader) -> DType:
    if (code := reader.unsigned()) not in _DTYPES:
        raise from_a_later_release(f"the type {code}")
    return _DTYPES[code]


def _read_signature(reader: Reader) -> Program:
    name, target = reader.string(), _read_target(reader)
    count = reader.count("buffer")
    read = [_read_buffer(reader, len(count)) for _ in count]
    buffers = [
        dataclasses.replace(buffer, alias=read[alias - 1][0].name) if alias else buffer
        for buffer, alias in read
    ]
    program = Program(name, target, buffers)
    if reader.version >= 2:
        program.ignored = [reader.string() for _ in reader.count("sentence")]
        program.needs = {_read_source(reader): reader.unsigned() for _ in reader.count("need")}
    return program


def _read_source(reader: Reader) -> Source:
    return Source(reader.string(), reader.string(), reader.string(), reader.signed())


def _read_target(reader: Reader) -> Target:
    name = reader.string()
    values = {reader.string(): reader.unsigned() for _ in reader.count("key")}
    if unknown := [key for key in values if key not in KEYS]:
        raise from_a_later_release(f"the target key {unknown[0]!r}")
    try:
        return make_target(name, values)
    except TargetError as error:
        raise damaged(error) from None


def _read_buffer(reader: Reader, buffer_count: int) -> tuple[Buffer, int]:
    name, role = reader.string(), _pick(reader, _ROLES, "role")
    dtype, donated = _read_dtype(reader), bool(reader.below(2, "flag"))
    alias = reader.below(buffer_count + 1, "alias")
    buffer = Buffer(name, role, dtype, _read_axes(reader), donated=donated)
    if reader.version >= 2:
        layout, space = _read_axes(reader), _pick(reader, _SPACES, "memory")
        page = reader.below(rules.MAX_PAGE_BYTES + 1, "page")
        buffer = dataclasses.replace(buffer, layout=layout, space=space, page=page)
    if role is Role.CONSTANT:
        reader.align(wire.CONSTANT_ALIGNMENT)
        buffer = dataclasses.replace(buffer, data=cast(bytes, reader.take(buffer.bytes)))
    return buffer, alias


def _read_axes(reader: Reader) -> tuple[int, ...]:
    return tuple(reader.unsigned() for _ in range(reader.below(rules.MAX_BUFFER_RANK + 1, "rank")))


class _CodeReader:
    """Reads sources, operands and kernels. A label is named for the instruction that it marks."""

    def __init__(self, reader: Reader, buffers: list[Buffer]) -> None:
        self._reader = reader
        self._buffers = buffers
        self._labels: dict[int, Label] = {}
        self._sources = [self._source() for _ in reader.count("source")]
        if not self._sources or self._sources[0] is not None:
            raise damaged("its first source is not empty")
        self._operands = [self._operand() for _ in reader.count("operand")]

    def read(self) -> list[Kernel]:
        reader, kernels, position = self._reader, [], 0
        for _ in reader.count("kernel"):
            kernel = Kernel(reader.string(), note=reader.string())
            if sram_bytes := reader.unsigned():
                kernel.tiles.append(Tile(SRAM, sram_bytes))
            for _ in reader.count("instruction"):
                if position in self._labels:
                    kernel.body.append(self._labels.pop(position))
                kernel.body.append(self._instruction())
                position += 1
            kernels.append(kernel)
        if kernels and position in self._labels:
            kernels[-1].body.append(self._labels.pop(position))
        if self._labels:
            raise damaged(f"label {min(self._labels)} is out of range")
        return kernels

    def _source(self) -> Source | None:
        source = _read_source(self._reader)
        return None if source == _NO_SOURCE else source

    def _instruction(self) -> Instruction:
        if (instr := _OPCODES.get(opcode := self._reader.byte())) is None:
            raise from_a_later_release(f"the opcode {opcode}")
        source = _pick(self._reader, self._sources, "source")
        arguments: list[Any] = []
        for operand in instr.operands:
            value = _pick(self._reader, self._operands, "operand")
            if isinstance(value, Label) != (operand.form is Form.LABEL):
                raise damaged(f"{operand.name} of {instr.name} is no {operand.form.value}")
            arguments.append(value.name if isinstance(value, Label) else value)
        return Instruction(instr.name, tuple(arguments), source)

    def _operand(self) -> Argument | Label:
        reader = self._reader
        match _pick(reader, _FORMS, "form"):
            case Form.SCALAR:
                return self._scalar()
            case Form.SCALARS:
                return self._scalars(self._rank())
            case Form.LABEL:
                position = reader.unsigned()
                return self._labels.setdefault(position, Label(f"L{position}"))
            case Form.SPLAT:
                return Splat(_read_dtype(reader), self._scalar())
            case Form.SRAM:
                return self._region(SRAM)
            case Form.HBM:
                return self._region(_pick(reader, self._buffers, "buffer").name)
            case form:
                raise damaged(f"no operand has the form {form.name.lower()}")

    def _region(self, place: str) -> Region:
        dtype = _read_dtype(self._reader)
        register, offset = _pick(self._reader, _REGISTERS, "register"), self._reader.signed()
        rank = self._rank()
        return Region(dtype, place, register, offset, self._scalars(rank), self._scalars(rank))

    def _rank(self) -> int:
        return self._reader.below(isa.MAX_RANK + 1, "rank")

    def _scalar(self) -> Scalar:
        return _pick(self._reader, _REGISTERS, "register") or self._reader.signed()

    def _scalars(self, count: int) -> tuple[Scalar, ...]:
        return tuple(self._scalar() for _ in range(count))
