"""Codecs: each writes one kind of Python value as an MLIR attribute, and reads it back.

A value within an attribute is written as "?", and stands among the op's operands.
"""

from __future__ import annotations

import abc
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from npu_compiler.backend.dialect.affine import Affine
from npu_compiler.backend.dialect.kernel import Node
from npu_compiler.backend.dialect.scheduled import Broadcast, MemRef
from npu_compiler.backend.dialect.values import Register, SramBuffer, Tensor, Variable
from npu_compiler.constants import MAX_IMPLIED_BYTES
from npu_compiler.mlir import dtype_of, ir, spelling_of
from npu_visa.dtypes import DType

OPERAND = '"?"'
VALUE_NAMES = {
    Tensor: "tensor",
    SramBuffer: "buffer",
    Variable: "variable",
    Register: "register",
    Node: "element",
    MemRef: "memref",
    Broadcast: "broadcast",
}


class Malformed(ValueError):
    """An op's text does not match its row of the table."""


class Codec(abc.ABC):
    # For messages and for the manual.
    name: str

    @abc.abstractmethod
    def write(self, value: Any, operands: list[Any]) -> str: ...

    @abc.abstractmethod
    def read(self, attribute: ir.Attribute, operands: Iterator[Any]) -> Any: ...

    def require(self, condition: object, found: object) -> None:
        if not condition:
            raise Malformed(f"expected {self.name}, not {str(found)[:60]}")


class Number(Codec):
    def __init__(self, minimum: int | None) -> None:
        self._minimum = minimum
        self.name = "integer" if minimum is None else f"integer from {minimum}"

    def write(self, value: int, operands: list[Any]) -> str:
        return str(int(value))

    def read(self, attribute: ir.Attribute, operands: Iterator[Any]) -> int:
        self.require(isinstance(attribute, ir.IntegerAttr), attribute)
        self.require(str(attribute.type) in ("i32", "i64", "index"), attribute)
        self.require(self._minimum is None or attribute.value >= self._minimum, attribute.value)
        return attribute.value


class _Flag(Codec):
    name = "flag"

    def write(self, value: bool, operands: list[Any]) -> str:
        return "true" if value else "false"

    def read(self, attribute: ir.Attribute, operands: Iterator[Any]) -> bool:
        self.require(isinstance(attribute, ir.BoolAttr), attribute)
        return attribute.value


class _String(Codec):
    name = "string"

    def write(self, value: str, operands: list[Any]) -> str:
        return '"' + re.sub(r'[\0-\x1f"\\\x7f]', lambda c: f"\\{ord(c[0]):02X}", value) + '"'

    def read(self, attribute: ir.Attribute, operands: Iterator[Any]) -> str:
        self.require(isinstance(attribute, ir.StringAttr), attribute)
        try:
            return attribute.value_bytes.decode()
        except UnicodeDecodeError:
            raise Malformed("the string is not UTF-8") from None


class Choice(Codec):
    def __init__(self, choices: Mapping[Any, Any]) -> None:
        """From how each is spelled, to what it stands for."""
        self._choices, self._codec = choices, PLAIN[type(next(iter(choices)))]
        self.name = " or ".join(self._codec.write(spelling, []) for spelling in choices)

    def write(self, value: Any, operands: list[Any]) -> str:
        return self._codec.write(getattr(value, "value", value), operands)

    def read(self, attribute: ir.Attribute, operands: Iterator[Any]) -> Any:
        self.require(
            (spelling := self._codec.read(attribute, operands)) in self._choices, attribute
        )
        return self._choices[spelling]


class _Bytes(Codec):
    name = "dense bytes"

    def write(self, value: bytes, operands: list[Any]) -> str:
        digits = memoryview(value).hex().upper()
        return f'dense<"0x{digits}"> : tensor<{len(digits) // 2}xi8>'

    def read(self, attribute: ir.Attribute, operands: Iterator[Any]) -> bytes:
        self.require(isinstance(attribute, ir.DenseIntElementsAttr), attribute)
        self.require(str(attribute.type.element_type) == "i8", attribute.type)
        if attribute.is_splat and len(attribute) > MAX_IMPLIED_BYTES:
            raise Malformed(f"one byte may be repeated at most {MAX_IMPLIED_BYTES:,} times")
        return np.asarray(memoryview(attribute)).tobytes()


class _ElementType(Codec):
    name = "element type"

    def write(self, value: DType, operands: list[Any]) -> str:
        return spelling_of(value)

    def read(self, attribute: ir.Attribute, operands: Iterator[Any]) -> DType:
        self.require(isinstance(attribute, ir.TypeAttr), attribute)
        self.require(not isinstance(attribute.value, ir.ShapedType), attribute)
        return dtype_of(attribute.value)


class _Range(Codec):
    name = "[start, stop]"

    def write(self, value: range, operands: list[Any]) -> str:
        return f"[{value.start}, {value.stop}]"

    def read(self, attribute: ir.Attribute, operands: Iterator[Any]) -> range:
        start, stop = Tuple([PLAIN[int]] * 2).read(attribute, operands)
        self.require(0 <= start < stop, attribute)
        return range(start, stop)


class _Index(Codec):
    name = "linear affine_map of one result"

    def write(self, value: Affine, operands: list[Any]) -> str:
        axes = ", ".join(f"d{axis}" for axis in range(max(value.axes, default=-1) + 1))
        return f"affine_map<({axes}) -> ({value})>"

    def read(self, attribute: ir.Attribute, operands: Iterator[Any]) -> Affine:
        self.require(isinstance(attribute, ir.AffineMapAttr), attribute)
        self.require(len(attribute.value.results) == 1, attribute)
        return self._evaluate(attribute.value.results[0])

    def _evaluate(self, expression: ir.AffineExpr) -> Affine:
        if isinstance(expression, ir.AffineConstantExpr):
            return Affine(expression.value)
        if isinstance(expression, ir.AffineDimExpr):
            return Affine.axis(expression.position)
        self.require(isinstance(expression, ir.AffineAddExpr | ir.AffineMulExpr), expression)
        lhs, rhs = self._evaluate(expression.lhs), self._evaluate(expression.rhs)
        if isinstance(expression, ir.AffineAddExpr):
            return Affine.of(lhs.offset + rhs.offset, lhs.terms + rhs.terms)
        self.require(not rhs.terms, expression)
        return Affine.of(lhs.offset * rhs.offset, [(a, step * rhs.offset) for a, step in lhs.terms])


class ValueCodec(Codec):
    """A value of one of some classes, or else maybe a literal."""

    def __init__(self, classes: tuple[type, ...], literal: Codec | None) -> None:
        self.classes, self._literal = classes, literal
        self.name = " or ".join([VALUE_NAMES[cls] for cls in classes])
        self.name += f" or {literal.name}" if literal else ""

    def write(self, value: Any, operands: list[Any]) -> str:
        if self._literal and not isinstance(value, self.classes):
            return self._literal.write(value, operands)
        operands.append(value)
        return OPERAND

    def read(self, attribute: ir.Attribute, operands: Iterator[Any]) -> Any:
        if isinstance(attribute, ir.StringAttr) and attribute.value_bytes == b"?":
            return self.take(next(operands, None))
        self.require(self._literal, attribute)
        assert self._literal is not None
        return self._literal.read(attribute, operands)

    def take(self, value: Any) -> Any:
        self.require(isinstance(value, self.classes), VALUE_NAMES.get(type(value), "nothing"))
        return value


class Optional(Codec):
    def __init__(self, item: Codec) -> None:
        self.item, self.name = item, item.name

    def write(self, value: Any, operands: list[Any]) -> str:
        return "unit" if value is None else self.item.write(value, operands)

    def read(self, attribute: ir.Attribute, operands: Iterator[Any]) -> Any:
        return None if isinstance(attribute, ir.UnitAttr) else self.item.read(attribute, operands)


class Array(Codec):
    def __init__(self, container: type, item: Codec) -> None:
        self.container, self.item, self.name = container, item, f"[{item.name}, ...]"

    def write(self, value: Any, operands: list[Any]) -> str:
        items = value.items() if self.container is dict else value
        items = sorted(items) if self.container is frozenset else items
        return f"[{', '.join([self.item.write(item, operands) for item in items])}]"

    def read(self, attribute: ir.Attribute, operands: Iterator[Any]) -> Any:
        self.require(isinstance(attribute, ir.ArrayAttr), attribute)
        return self.container([self.item.read(item, operands) for item in attribute])


class Tuple(Codec):
    def __init__(self, items: Sequence[Codec]) -> None:
        self.items, self.name = items, f"[{', '.join(item.name for item in items)}]"

    def write(self, value: Any, operands: list[Any]) -> str:
        return f"[{', '.join([codec.write(x, operands) for codec, x in zip(self.items, value)])}]"

    def read(self, attribute: ir.Attribute, operands: Iterator[Any]) -> tuple[Any, ...]:
        self.require(isinstance(attribute, ir.ArrayAttr), attribute)
        self.require(len(attribute) == len(self.items), attribute)
        return tuple([codec.read(item, operands) for codec, item in zip(self.items, attribute)])


PLAIN: dict[Any, Codec] = {
    int: Number(None),
    bool: _Flag(),
    str: _String(),
    bytes: _Bytes(),
    range: _Range(),
    DType: _ElementType(),
    Affine: _Index(),
}
