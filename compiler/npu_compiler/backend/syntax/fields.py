"""The fields of ops and records, and the codec that each one's annotation calls for."""

from __future__ import annotations

import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from npu_compiler.backend.dialect.schema import AtLeast, Mark
from npu_compiler.backend.syntax.attributes import (
    OPERAND,
    PLAIN,
    VALUE_NAMES,
    Array,
    Choice,
    Codec,
    Malformed,
    Number,
    Optional,
    Tuple,
    ValueCodec,
)
from npu_compiler.mlir import ir
from npu_visa.errors import suggestion

REQUIRED: Any = object()


class Field(NamedTuple):
    name: str
    hint: Any
    mark: Mark | None
    default: Any

    @staticmethod
    def of(name: str, hint: Any, default: Any = REQUIRED) -> Field:
        mark = next((m for m in getattr(hint, "__metadata__", ()) if isinstance(m, Mark)), None)
        hint = typing.get_args(hint)[0] if mark else hint
        is_optional = default is REQUIRED and types.NoneType in typing.get_args(hint)
        return Field(name, hint, mark, None if is_optional else default)

    @property
    def codec(self) -> Codec:
        return codec_of(self.hint)

    def fresh_default(self) -> Any:
        return self.default.copy() if isinstance(self.default, list | dict) else self.default


def fields_of(cls: type) -> list[Field]:
    defaults = dict(getattr(cls, "_field_defaults", {}))
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        if field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            defaults[field.name] = field.default
    # A class may have a property that is named as a type is, such as `bytes`.
    hints = typing.get_type_hints(cls, localns={}, include_extras=True)
    return [Field.of(name, hint, defaults.get(name, REQUIRED)) for name, hint in hints.items()]


class Record(Codec):
    """A named tuple or a dataclass, as a dictionary."""

    def __init__(self, cls: type) -> None:
        self.cls, self.name = cls, cls.__name__
        self.fields = [field for field in fields_of(cls) if field.mark is not Mark.DERIVED]

    def write(self, value: Any, operands: list[Any]) -> str:
        items = [(field, getattr(value, field.name)) for field in self.fields]
        return braced(write_fields(items, operands))

    def read(self, attribute: ir.Attribute, operands: Iterator[Any]) -> Any:
        self.require(isinstance(attribute, ir.DictAttr), attribute)
        entries = {entry.name: entry.attr for entry in attribute}
        return self.cls(**read_fields(self.fields, entries, operands))


class OneOf(Codec):
    """One of several records, under its name."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = {record.name: record for record in records}
        self.name = " or ".join(f"{{{name} = {name}}}" for name in self.records)

    def write(self, value: Any, operands: list[Any]) -> str:
        name = type(value).__name__
        return braced({name: self.records[name].write(value, operands)})

    def read(self, attribute: ir.Attribute, operands: Iterator[Any]) -> Any:
        self.require(isinstance(attribute, ir.DictAttr) and len(attribute) == 1, attribute)
        self.require((entry := attribute[0]).name in self.records, entry.name)
        return self.records[entry.name].read(entry.attr, operands)


@functools.cache
def codec_of(hint: Any) -> Codec:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return Number(args[1].minimum) if isinstance(args[1], AtLeast) else codec_of(args[0])
    if origin is typing.Literal:
        return Choice({choice: choice for choice in args})
    if origin in (typing.Union, types.UnionType):
        return _union_of(args)
    if origin is dict:
        return Array(dict, Tuple([*map(codec_of, args)]))
    if origin is tuple and args[-1] is not Ellipsis:
        return Tuple([*map(codec_of, args)])
    if origin:
        return Array(origin, codec_of(args[0]))
    if issubclass(hint, enum.Enum):
        return Choice({member.value: member for member in hint})
    return ValueCodec((hint,), None) if hint in VALUE_NAMES else PLAIN.get(hint) or Record(hint)


def _union_of(hints: Sequence[Any]) -> Codec:
    if types.NoneType in hints:
        return Optional(_union_of([hint for hint in hints if hint is not types.NoneType]))
    others = [hint for hint in hints if hint not in VALUE_NAMES]
    if classes := tuple(hint for hint in hints if hint in VALUE_NAMES):
        return ValueCodec(classes, codec_of(*others) if others else None)
    return codec_of(*others) if len(others) == 1 else OneOf([*map(Record, others)])


def braced(entries: Mapping[str, str]) -> str:
    return "{" + ", ".join([f"{name} = {text}" for name, text in entries.items()]) + "}"


def write_fields(items: Sequence[tuple[Field, Any]], operands: list[Any]) -> dict[str, str]:
    """A default goes without saying, and so does an operand that must be there."""
    entries = {}
    for field, value in items:
        if field.default is REQUIRED or value != field.default:
            text = field.codec.write(value, operands)
            is_plain_operand = field.default is REQUIRED and isinstance(field.codec, ValueCodec)
            if text != OPERAND or not is_plain_operand or field.mark:
                entries[field.name] = text
    return entries


def read_fields(
    fields: Sequence[Field], entries: Mapping[str, ir.Attribute], operands: Iterator[Any]
) -> dict[str, Any]:
    """A list of operands that has no attribute takes all that are left."""
    names = [field.name for field in fields]
    for name in entries.keys() - set(names):
        raise Malformed(f"it has no attribute {name!r}{suggestion(name, names)}")
    values = {}
    for field in fields:
        codec = field.codec
        try:
            if field.name in entries:
                values[field.name] = codec.read(entries[field.name], operands)
            elif field.default is not REQUIRED:
                values[field.name] = field.fresh_default()
            elif isinstance(codec, ValueCodec):
                values[field.name] = codec.take(next(operands, None))
            elif isinstance(codec, Array) and isinstance(codec.item, ValueCodec):
                values[field.name] = codec.container(map(codec.item.take, operands))
            else:
                raise Malformed("it is missing")
        except Malformed as error:
            raise Malformed(f"{field.name}: {error}") from None
    return values
