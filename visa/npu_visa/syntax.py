"""One line of a listing: its tokens, and the operands that they make."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from typing import TypeVar

from npu_visa import literals, rules
from npu_visa.dtypes import DTYPES, DType, Kind
from npu_visa.errors import AssemblyError, suggestion
from npu_visa.program import Argument, Region, Scalar, Splat
from npu_visa.text import parse_size

_Item = TypeVar("_Item")

# Of listings. One that gives none is of version 1.
FORMAT_VERSION = 2

_STRING = re.compile(r'"(?:\\.|[^"\\])*+"')
_NUMBER = r"0[xX]\w*|\.?[0-9](?:[eE][+-]|[\w.])*"
_COMMENT = r"(?:#|;|//).*"
# A string that is left open takes the rest of the line, so that no line is scanned twice.
_TOKEN = re.compile(rf'{_COMMENT}|({_STRING.pattern}|".*|{_NUMBER}|[.$]?{literals.WORD}|\S)')
_WORD = re.compile(literals.WORD)


class Line:
    """A cursor over a line's tokens. Past the last, the token is the empty string."""

    def __init__(self, text: str, value_of_key: Callable[[str], int]) -> None:
        self._text = text
        self._tokens = [*filter(None, _TOKEN.findall(text)), "", ""]
        self._position = 0
        self._value_of_key = value_of_key

    def peek(self, ahead: int = 0) -> str:
        return self._tokens[self._position + ahead]

    def next(self) -> str:
        token = self.peek()
        if token:
            self._position += 1
        return token

    def accept(self, token: str) -> bool:
        if found := self.peek().lower() == token:
            self._position += 1
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(repr(token))

    def expect_end(self) -> None:
        if self.peek():
            raise self.unexpected("the end of the line")

    def unexpected(self, wanted: str) -> AssemblyError:
        token = self.peek()
        found = repr(token[:40]) if token else "the end of the line"
        if token.startswith('"') and not self.at_string():
            found = "a string with no closing quote"
        return AssemblyError(f"expected {wanted}, and found {found}")

    def rest(self) -> str:
        """The rest of the line as it was typed, less any comment."""
        matches = [match for match in _TOKEN.finditer(self._text) if match[1]][self._position :]
        self._position += len(matches)
        return self._text[matches[0].start() : matches[-1].end()] if matches else ""

    def at_string(self) -> bool:
        return bool(_STRING.fullmatch(self.peek()))

    def at_name(self) -> bool:
        return self.at_string() or bool(_WORD.fullmatch(self.peek()))

    def name(self, what: str = "a name") -> str:
        if not self.at_name():
            raise self.unexpected(what)
        if (token := self.next())[0] != '"':
            return token.lower() if literals.FIXED_NAME.fullmatch(token) else token
        try:
            name = str(json.loads(token, strict=False))
            name.encode()  # An escape can give half a character.
            return name
        except ValueError:
            raise AssemblyError(f"{token} has a bad escape; write \\\\ for a backslash") from None

    def integer(self) -> int:
        text = self._signed_token("an integer")
        magnitude = text.lstrip("-")
        if magnitude[0] == "$":
            value = self._value_of_key(magnitude[1:])
            return value if text == magnitude else -value
        return literals.parse_integer(text)

    def size(self) -> int:
        """The bytes in `256`, `4 KiB` or `f32[8,8]`."""
        if self.at_name():
            dtype, shape = self.dtype(), self.bracketed(self.integer)
            if min(shape, default=0) < 0:
                raise AssemblyError("an extent cannot be negative")
            return dtype.bytes * math.prod(shape)
        if self.peek(1) and (size := parse_size(f"{self.peek()} {self.peek(1)}")) is not None:
            self._position += 2
        elif (size := parse_size(self.peek())) is not None:
            self._position += 1
        return self.integer() if size is None else size

    def element(self, dtype: DType) -> int:
        if dtype.kind is Kind.COMPLEX:
            raise AssemblyError(f"{dtype} has no literals")
        return literals.parse_element(dtype, self._signed_token("a number"))

    def scalar(self) -> Scalar:
        return self.name() if self.at_name() else self.integer()

    def dtype(self) -> DType:
        if not self.at_name():
            raise self.unexpected("a type such as f32")
        if (name := self.next().lower()) not in DTYPES:
            by_numpy_name = {dtype.numpy_name: dtype.name for dtype in DTYPES.values()}
            hint = suggestion(by_numpy_name.get(name, name), DTYPES)
            raise AssemblyError(f"unknown type {name!r}{hint}")
        return DTYPES[name]

    def items(self, item: Callable[[], _Item], ends: tuple[str, ...] = ("",)) -> tuple[_Item, ...]:
        """Items with commas between them, up to but not including one of the `ends`."""
        items = []
        while self.peek() not in ends:
            items.append(item())
            if self.peek() not in ends and not self.accept(","):
                raise self.unexpected(f"',' or {ends[0]!r}" if ends[0] else "','")
        return tuple(items)

    def bracketed(self, item: Callable[[], _Item]) -> tuple[_Item, ...]:
        self.expect("[")
        items = self._axes(item, ("]",))
        self.expect("]")
        return items

    def argument(self) -> Argument:
        if self.peek() == "[":
            return self.bracketed(self.scalar)
        if self.peek(1) == "[":
            return self._region()
        return self._splat() if self.peek(1) == "(" else self.scalar()

    def _axes(self, item: Callable[[], _Item], ends: tuple[str, ...]) -> tuple[_Item, ...]:
        if len(axes := self.items(item, ends)) > rules.MAX_BUFFER_RANK:
            raise AssemblyError(f"a shape has at most {rules.MAX_BUFFER_RANK} axes")
        return axes

    def _signed_token(self, what: str) -> str:
        sign = self.next().strip("+") if self.peek() in ("+", "-") else ""
        if len(self.peek()) < 2 and not self.peek().isalnum():
            raise self.unexpected(what)
        return sign + self.next()

    def _splat(self) -> Splat:
        dtype = self.dtype()
        self.expect("(")
        is_register = self.at_name() and self.peek().lower() not in literals.ELEMENT_WORDS
        bits = self.name() if is_register else self.element(dtype)
        self.expect(")")
        return Splat(dtype, bits)

    def _region(self) -> Region:
        dtype = self.dtype()
        self.expect("[")
        extents = self._axes(self.scalar, ("]", ":"))
        strides: tuple[Scalar, ...] | None = rules.row_major_strides(extents)
        if self.accept(":"):
            strides = self._axes(self.scalar, ("]",))
        if strides is None:
            raise AssemblyError("a region with a register for an inner extent needs its strides")
        self.expect("]")
        self.expect("@")
        place, register, offset = self.name("a buffer, a tile or sram"), None, 0
        while self.peek() in ("+", "-"):
            if not (self.accept("+") and self.at_name()):
                offset += self.integer()
            elif register is None:
                register = self.name()
            else:
                raise AssemblyError("an address adds one register at most")
        return Region(dtype, place, register, offset, extents, strides)
