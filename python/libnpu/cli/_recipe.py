"""A program that can be built for any target. Only (Stable)HLO loads the compiler."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from libnpu import _versions
from npu_visa import assembler, binary, finalizer
from npu_visa.program import Program
from npu_visa.target import Target
from npu_visa.text import decode_text

if TYPE_CHECKING:
    from npu_compiler.options import Options

# Blank lines and comments, then a directive. No StableHLO starts with a dot.
_STARTS_AS_LISTING = re.compile(r"(?:\s|(?:#|;|//).*)*+\.[A-Za-z]")


class Recipe(NamedTuple):
    path: str
    text: bytes
    fuse: bool = True
    input_shapes: tuple[tuple[int, ...], ...] = ()
    pins: tuple[str, ...] = ()
    search: int = 1
    l2_bytes: int | None = None

    @property
    def is_listing(self) -> bool:
        start = decode_text(self.text[: 2**16])
        return self.path.lower().endswith(".visa") or bool(_STARTS_AS_LISTING.match(start))

    def build(self, target: Target) -> bytes:
        if self.is_listing:
            return binary.encode(finalizer.finalize(self._parse_for(target)))
        options = self.options()
        import npu_compiler
        from libnpu._search import simulate

        return npu_compiler.compile(self.text, target, options, simulator=simulate)

    def options(self) -> Options:
        if fault := _versions.jax_fault():
            _versions.warn_once(fault)
        from npu_compiler.options import Options, parse_pins, parse_search

        pins, shapes = parse_pins(self.pins), self.input_shapes or None
        search = parse_search(self.search)
        return Options(self.fuse, pins, shapes, self.path, search=search, l2_bytes=self.l2_bytes)

    def own_target(self) -> Target | None:
        """That of a dump."""
        if "npu.version" not in decode_text(self.text):
            return None
        options = self.options()
        from npu_compiler.pipeline import target_of_dump

        return target_of_dump(self.text, options)

    def _parse_for(self, target: Target) -> Program:
        # Given as overrides, the target's keys win over the listing's own `.set`s.
        return assembler.parse(self.text, self.path, target, target.to_dict())
