"""What a key of a target is, and the fields that declare one."""

import dataclasses
from decimal import Decimal
from typing import Any, NamedTuple

from npu_visa.text import format_size

MAX_CYCLES = 10**9
# How a file says that the chip lacks something. Its value is 0.
NONE = "none"


class Key(NamedTuple):
    """What a key means and accepts. One with no default must be given, unless it is optional."""

    doc: str
    minimum: int
    maximum: int
    default: int | None = None
    is_size: bool = False
    # It takes the place of another key, if it is given.
    is_optional: bool = False
    takes_none: bool = False
    is_per_second: bool = False
    # The first release had no such key. Files hold it only where it is not at its default.
    is_added: bool = False

    @property
    def is_required(self) -> bool:
        return self.default is None and not self.is_optional

    @property
    def is_flag(self) -> bool:
        return isinstance(self.default, bool)

    def format(self, value: int | None) -> str:
        if value is None:
            return "not given"
        if self.is_flag:
            return "true" if value else "false"
        if self.takes_none and not value:
            return NONE
        if self.is_per_second:
            return f"{Decimal(value).scaleb(-9).normalize():f} GB/s"
        return format_size(value) if self.is_size else str(value)


def count_key(
    doc: str, minimum: int, maximum: int, default: int | None = None, **traits: bool
) -> Any:
    return dataclasses.field(metadata={"key": Key(doc, minimum, maximum, default, **traits)})


def size_key(
    doc: str, minimum: int, maximum: int, default: int | None = None, **traits: bool
) -> Any:
    return count_key(doc, minimum, maximum, default, is_size=True, **traits)


def per_second_key() -> Any:
    doc = "In place of `bytes_per_cycle`: a bandwidth that the clock leaves alone."
    return size_key(doc, 10**6, 10**15, is_per_second=True, is_optional=True, is_added=True)


def flag_key(doc: str, default: bool, **traits: bool) -> Any:
    return count_key(doc, False, True, default, **traits)
