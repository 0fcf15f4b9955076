"""As much of the protocol buffer format as `hlo.py` needs, for messages that are well formed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def field(message: memoryview, number: int) -> Iterator[Any]:
    """The values of one field: integers, or bytes."""
    position = 0
    while position < len(message):
        tag, position = varint(message, position)
        value: Any
        if tag & 7 == _VARINT:
            value, position = varint(message, position)
        else:
            if tag & 7 == _DELIMITED:
                size, position = varint(message, position)
            else:
                size = _FIXED_BYTES[tag & 7]
            value, position = message[position : position + size], position + size
        if tag >> 3 == number:
            yield value


def varint(data: memoryview, position: int) -> tuple[int, int]:
    """The number, and the position after it."""
    value = shift = 0
    while data[position] & 0x80:
        value |= (data[position] & 0x7F) << shift
        position, shift = position + 1, shift + 7
    return value | data[position] << shift, position + 1
