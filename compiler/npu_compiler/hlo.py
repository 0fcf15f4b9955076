"""HloModuleProto: what torch_xla sends by default, and what XLA dumps."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from npu_compiler import bytecode, mlir, protobuf
from npu_compiler.annotations import mark_donors
from npu_compiler.errors import CompileError, first_words

# The frontend attribute of a bitcast that holds the tiles of its operand and of its result.
TILES = "npu.tiles"

# Fields in XLA's hlo.proto and xla_data.proto, as paths from the message that they are named for.
_MODULE_INSTRUCTIONS, _MODULE_PARAMETERS = (3, 2), (4, 1)
_MODULE_ALIASES, _MODULE_DONORS = (8, 1), (18, 1)
_INSTRUCTION_TILES = 3, 5, 6
_NAME, _OPCODE, _LITERAL, _ID, _OPERAND_IDS, _FRONTEND_ATTRIBUTES = 1, 2, 8, 35, 36, 68
_ELEMENT_TYPE, _TUPLE_SHAPES, _TUPLE = 2, 4, 13


def to_stablehlo(proto: bytes, with_aliases: bool = True) -> bytes:
    """XLA's conversion forgets which arguments are donated, so they are marked again.

    Without aliases, an argument that is to become some result is a donor like any other.
    """
    try:
        converted = mlir.hlo_to_stablehlo(proto)
    except RuntimeError as error:
        raise CompileError(f"cannot read the HLO: {first_words(error)}") from None
    donors = set(_donors(memoryview(proto), _MODULE_DONORS, 1))
    if not with_aliases:
        donors.update(_donors(memoryview(proto), _MODULE_ALIASES, 2))
    if not donors:
        return converted
    with mlir.context(len(converted)):
        module = bytecode.read(converted)
        if not with_aliases:
            del module.operation.attributes["mhlo.input_output_alias"]
        mark_donors(mlir.main_of(module), donors)
        return mlir.bytecode_of(module)


def module_in(dump: bytes) -> bytes:
    """An HloModuleProto. It may be the first field of an HloProto, and that of an HloSnapshot."""
    message = memoryview(dump)
    for _ in range(3):
        if re.fullmatch(rb"[a-z0-9-]+", protobuf.string(message, *_MODULE_INSTRUCTIONS, _OPCODE)):
            return bytes(message)
        message = memoryview(protobuf.string(message, 1))
    raise LookupError("it holds no module")


def text_of(converted: bytes) -> bytes:
    """What `to_stablehlo` gave, for a framework whose MLIR is too old to read jaxlib's bytecode."""
    with mlir.context(len(converted)):
        module = bytecode.read(converted)
        return module.operation.get_asm(binary=True)


def constants_without_values(proto: bytes) -> Iterator[str]:
    for instruction in protobuf.field(memoryview(proto), *_MODULE_INSTRUCTIONS):
        is_constant = protobuf.string(instruction, _OPCODE) == b"constant"
        if is_constant and not any(protobuf.field(instruction, _LITERAL)):
            yield protobuf.string(instruction, _NAME).decode(errors="replace")


def with_tiles_noted(proto: bytes) -> bytes:
    """What a bitcast does depends on the tiles of its layouts, which XLA's conversion drops."""
    tiles: dict[int, list[list[int]]] = {}

    def note(instruction: memoryview) -> bytes:
        own = [protobuf.integers(x, 1) for x in protobuf.field(instruction, *_INSTRUCTION_TILES)]
        # Operands come before their users, and are known by the low half of their ids.
        tiles[next(protobuf.field(instruction, _ID), 0) % 2**32] = own
        if protobuf.string(instruction, _OPCODE) != b"bitcast":
            return bytes(instruction)
        source = tiles[protobuf.integers(instruction, _OPERAND_IDS)[0] % 2**32]
        key, value = TILES.encode(), json.dumps([source, own]).encode()
        entry = protobuf.encode(1, protobuf.encode(1, key) + protobuf.encode(2, value))
        return bytes(instruction) + protobuf.encode(_FRONTEND_ATTRIBUTES, entry)

    return protobuf.rewrite(memoryview(proto), _MODULE_INSTRUCTIONS, note)


def _donors(module: memoryview, path: tuple[int, int], number_field: int) -> Iterator[int]:
    """An entry numbers a parameter, and then indexes it. The conversion spreads tuples out."""
    entries = list(protobuf.field(module, *path))
    parameters = protobuf.field(module, *_MODULE_PARAMETERS) if entries else iter(())
    positions = {index: position for position, index in enumerate(_leaves(parameters))}
    for entry in entries:
        number = next(protobuf.field(entry, number_field), 0)
        yield positions[number, *protobuf.integers(entry, number_field + 1)]


def _leaves(shapes: Iterator[memoryview]) -> Iterator[tuple[int, ...]]:
    for index, shape in enumerate(shapes):
        if next(protobuf.field(shape, _ELEMENT_TYPE), 0) == _TUPLE:
            yield from ((index, *rest) for rest in _leaves(protobuf.field(shape, _TUPLE_SHAPES)))
        else:
            yield (index,)
