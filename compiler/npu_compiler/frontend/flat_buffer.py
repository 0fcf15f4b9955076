"""As much of the FlatBuffers format as a `jax.export` blob needs."""

from __future__ import annotations

import struct


class Table:
    """Fields go by their number in the schema. One that is absent is 0, or empty.

    A read beyond the data raises `struct.error`.
    """

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        """`pointer` is where the table's offset is stored. The root's comes first."""
        self._data = data
        self._start = self._follow(pointer)
        self._index = self._start - self._read("i", self._start)

    def number(self, field: int, code: str) -> int:
        """`code` is the `struct` module's for the field's type."""
        position = self._position_of(field)
        return self._read(code, position) if position else 0

    def numbers(self, field: int, code: str) -> list[int]:
        return [self._read(code, item) for item in self._items(field, struct.calcsize(code))]

    def blob(self, field: int) -> bytes:
        position = self._position_of(field)
        return self._string_at(position) if position else b""

    def strings(self, field: int) -> list[str]:
        return [self._string_at(item).decode(errors="replace") for item in self._items(field, 4)]

    def tables(self, field: int) -> list[Table]:
        return [Table(self._data, item) for item in self._items(field, 4)]

    def _read(self, code: str, position: int) -> int:
        return int(struct.unpack_from(f"<{code}", self._data, position)[0])

    def _follow(self, pointer: int) -> int:
        return pointer + self._read("I", pointer)

    def _position_of(self, field: int) -> int:
        """The index holds its own size, the table's size, and an offset for each field."""
        entry = 4 + 2 * field
        offset = self._read("H", self._index + entry) if entry < self._read("H", self._index) else 0
        return offset and self._start + offset

    def _items(self, field: int, size: int) -> range:
        position = self._position_of(field)
        return self._vector_at(position, size) if position else range(0)

    def _vector_at(self, pointer: int, size: int) -> range:
        start = self._follow(pointer) + 4
        end = start + size * self._read("I", start - 4)
        if end > len(self._data):
            raise struct.error("a vector passes the end")
        return range(start, end, size)

    def _string_at(self, pointer: int) -> bytes:
        span = self._vector_at(pointer, 1)
        return self._data[span.start : span.stop]
