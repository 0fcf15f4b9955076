"""The package `gguf`'s reader, within limits. By itself it follows any count that a file gives."""

from __future__ import annotations

from typing import Any

import gguf
import numpy as np

from libnpu._text import size

# The header holds the keys, their values and the list of tensors.
_MAX_HEADER_BYTES = 2**26
_MAX_ENTRIES = 2**16  # Keys, and likewise tensors.
_MAX_ITEMS = 2**21  # In all the arrays together.
# What the package raises for a damaged file.
_DAMAGE = ValueError, LookupError, TypeError, ArithmeticError, RecursionError


def read(path: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its values and its tensors, by name. The tensors stay in the file."""
    try:
        with np.errstate(over="raise"):
            reader = _BoundedReader(path)
        fields = {name: field.contents() for name, field in reader.fields.items()}
    except _DAMAGE as error:
        raise ValueError(f"it is a damaged GGUF file: {error}") from None
    if reader.byte_order != "I" or fields.get("split.count", 1) != 1:
        raise ValueError("it is big-endian, or in several parts; give one little-endian file")
    return fields, {tensor.name: tensor for tensor in reader.tensors}


class _BoundedReader(gguf.GGUFReader):
    _items = 0

    def _get(self, offset: int, dtype: Any, count: int = 1, *rest: Any, **more: Any) -> Any:
        end = int(offset) + int(count) * np.dtype(dtype).itemsize
        if end > len(self.data):
            raise ValueError("it ends too early")
        if end > _MAX_HEADER_BYTES and not hasattr(self, "data_offset"):
            raise ValueError(f"its header is over {size(_MAX_HEADER_BYTES)}")
        return super()._get(offset, dtype, count, *rest, **more)

    def _build_fields(self, offs: int, count: int) -> int:
        _check_count(count, _MAX_ENTRIES, "keys")
        return super()._build_fields(offs, count)

    def _build_tensor_info(self, offs: int, count: int) -> Any:
        _check_count(count, _MAX_ENTRIES, "tensors")
        return super()._build_tensor_info(offs, count)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if int(raw_type) == gguf.GGUFValueType.ARRAY:  # The items' type, and then their count.
            self._items += int(self._get(orig_offs + 4, np.uint64)[0])
            _check_count(self._items, _MAX_ITEMS, "items in its arrays")
        return super()._get_field_parts(orig_offs, raw_type)


def _check_count(count: int, most: int, what: str) -> None:
    if count > most:
        raise ValueError(f"it has {count:,} {what}, and may have {most:,}")
