"""A program's word that its chips repeat each other, so that an estimate may simulate a few.

It is a sentence in a kernel's note, where it passes through dumps, listings and binaries alike.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from npu_visa.binary import Code
from npu_visa.target import Target


class Period(NamedTuple):
    """Chips that are so many columns or rows apart take the same time over the same work."""

    columns: int
    rows: int

    @property
    def chips(self) -> int:
        return self.columns * self.rows

    def sentence(self, target: Target) -> str:
        return f"{_subject(target)} repeat every {self.columns} by {self.rows}."

    @staticmethod
    def stated_in(code: Code, target: Target) -> Period | None:
        """What is said of another topology does not count."""
        pattern = _subject(target) + r" repeat every (\d{1,4}) by (\d{1,4})\."
        stated = re.search(pattern.encode(), code.encoded)
        return Period(int(stated[1]), int(stated[2])) if stated else None


def _subject(target: Target) -> str:
    return f"The {target.chips} chips of the {'torus' if target.link.torus else 'ring'}"
