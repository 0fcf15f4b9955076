"""As much of the protocol buffer format as `hlo.py` needs. Damage raises a LookupError.

jaxlib ships no schema for HLO, and its bindings reach neither tiles nor the donors of a module.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_MAX_VARINT_BYTES = 10


def field(message: memoryview, *path: int) -> Iterator[Any]:
    """The values, integers or bytes, of a field. Further numbers name a field within those."""
    for number, value, _ in _fields(message):
        if number == path[0] and len(path) == 1:
            yield value
        elif number == path[0] and not isinstance(value, int):
            yield from field(value, *path[1:])


def string(message: memoryview, *path: int) -> bytes:
    value = next(field(message, *path), 0)
    return b"" if isinstance(value, int) else bytes(value)


def integers(message: memoryview, *path: int) -> list[int]:
    """A repeated field, which is packed."""
    packed, position, numbers = memoryview(string(message, *path)), 0, []
    while position < len(packed):
        number, position = _varint(packed, position)
        numbers.append(number)
    return numbers


def encode(number: int, value: bytes) -> bytes:
    """A field that holds a string or a message."""
    return _encode_varint(number << 3 | _DELIMITED) + _encode_varint(len(value)) + value


def rewrite(message: memoryview, path: Sequence[int], edit: Callable[[memoryview], bytes]) -> bytes:
    """The message, with each one that is at this path of fields edited."""
    if not path:
        return edit(message)
    return b"".join(
        encode(number, rewrite(value, path[1:], edit)) if number == path[0] else whole
        for number, value, whole in _fields(message)
    )


def _fields(message: memoryview) -> Iterator[tuple[int, Any, memoryview]]:
    """Each field's number, value and encoding."""
    end = 0
    while (start := end) < len(message):
        tag, position = _varint(message, start)
        value: Any
        if tag & 7 == _VARINT:
            value, end = _varint(message, position)
        else:
            if tag & 7 == _DELIMITED:
                size, position = _varint(message, position)
            else:
                size = _FIXED_BYTES[tag & 7]
            if (end := position + size) > len(message):
                raise IndexError("the message is cut short")
            value = message[position:end]
        yield tag >> 3, value, message[start:end]


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    """The number, and the position after it."""
    value = 0
    for index, byte in enumerate(data[position : position + _MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise IndexError("a number has no end")


def _encode_varint(value: int) -> bytes:
    *low, high = (value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7))
    return bytes([*(group | 0x80 for group in low), high])
