"""Text as people save and type it: encodings of files, flags, and sizes with units."""

from __future__ import annotations

import json
import re

_BINARY_UNITS = {"TiB": 2**40, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
_DECIMAL_UNITS = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3}
_UNITS = {"": 1, "b": 1, "bytes": 1} | {
    unit.lower(): scale for unit, scale in (_BINARY_UNITS | _DECIMAL_UNITS).items()
}
_SIZE = re.compile(r"([0-9]{1,30})(?:\.([0-9]{1,30}))?\s*([a-z]*)")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_CONTROL = re.compile(r"[\x00-\x08]")


def decode_text(data: bytes) -> str:
    """Read UTF-8, UTF-16 or UTF-32, with or without a byte order mark, with any line ends.

    Other bytes become U+FFFD, which is harmless in a comment and a syntax error elsewhere.
    """
    # Our formats start with ASCII as JSON does, so the same zeros give the encoding away.
    return plain_lines(data.decode(json.detect_encoding(data), errors="replace"))


def is_text(decoded: str) -> bool:
    """Whether what `decode_text` gave is text at all, to judge by its start.

    One stray control character is left to the parser, which can give its line.
    """
    return len(_CONTROL.findall(decoded, 0, 1024)) < 2


def plain_lines(text: str) -> str:
    """Drop a byte order mark, and end every line with a line feed alone."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def parse_flag(value: object) -> bool | None:
    """The truth of `True`, `0` or `"false"`, or None if the value is no such thing."""
    if isinstance(value, str):
        return _FLAGS.get(value.strip().lower())
    return bool(value) if value in (0, 1) else None


def parse_size(text: str) -> int | None:
    """The bytes in `8MiB`, `1.5 GB` or `8_388_608`, or None if that is no whole number."""
    match = _SIZE.fullmatch(text.strip().lower().replace("_", ""))
    if not match or match[3] not in _UNITS:
        return None
    fraction = match[2] or ""
    size, remainder = divmod(int(match[1] + fraction) * _UNITS[match[3]], 10 ** len(fraction))
    return None if remainder else size


def format_size(size: int) -> str:
    """An exact size in the largest binary unit that divides it."""
    for unit, scale in _BINARY_UNITS.items():
        if size and size % scale == 0:
            return f"{size // scale} {unit}"
    return f"{size} B"
