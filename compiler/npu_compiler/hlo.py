"""HloModuleProto, the format in which torch_xla sends its programs by default."""

from __future__ import annotations

from collections.abc import Iterator

from npu_compiler import bytecode, mlir, protobuf
from npu_compiler.errors import CompileError, first_words
from npu_compiler.frontend.attributes import attribute
from npu_compiler.mlir import ir

# Field numbers in XLA's hlo.proto: the module's donors, their entries, and the parts of an entry.
_BUFFER_DONOR, _ENTRIES, _PARAMETER_NUMBER, _SHAPE_INDEX = 18, 1, 1, 2
_MODULE = 1


def to_stablehlo(proto: bytes) -> bytes:
    """XLA's conversion forgets which arguments are donated, so they are marked again."""
    try:
        converted = mlir.hlo_to_stablehlo(proto)
    except RuntimeError as error:
        raise CompileError(f"cannot read the HLO: {first_words(error)}") from None
    donors = set(_donors(memoryview(proto)))
    if not donors:
        return converted
    with mlir.context(len(converted)):
        module = bytecode.read(converted)
        mark_donors(mlir.main_of(module), donors)
        return mlir.bytecode_of(module)


def mark_donors(main: ir.OpView, donors: set[int]) -> None:
    count = len(main.regions[0].blocks[0].arguments)
    known = attribute(main, "arg_attrs", [()] * count)
    annotations = [{entry.name: entry.attr for entry in each} for each in known]
    for argument in donors:
        annotations[argument]["jax.buffer_donor"] = ir.BoolAttr.get(True)
    main.attributes["arg_attrs"] = ir.ArrayAttr.get([*map(ir.DictAttr.get, annotations)])


def module_in(dump: bytes) -> bytes:
    """The HloModuleProto within an HloProto."""
    return bytes(next(protobuf.field(memoryview(dump), _MODULE)))


def text_of(converted: bytes) -> bytes:
    """What `to_stablehlo` gave, for a framework whose MLIR is too old to read jaxlib's bytecode."""
    with mlir.context(len(converted)):
        module = bytecode.read(converted)
        return module.operation.get_asm(binary=True)


def _donors(module: memoryview) -> Iterator[int]:
    for donors in protobuf.field(module, _BUFFER_DONOR):
        for entry in protobuf.field(donors, _ENTRIES):
            # Thousands of arguments come as one tuple, which the conversion spreads out again.
            if (packed := next(protobuf.field(entry, _SHAPE_INDEX), None)) is not None:
                yield protobuf.varint(packed, 0)[0]
            else:
                yield next(protobuf.field(entry, _PARAMETER_NUMBER), 0)
