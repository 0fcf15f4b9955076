"""MLIR bytecode, of which a portable artifact is one kind."""

from __future__ import annotations

import re

from npu_compiler.errors import CompileError, first_words
from npu_compiler.isolation import Reader, read_isolated
from npu_compiler.mlir import ir, stablehlo

MAGIC = b"ML\xefR"
# The magic is followed by the version of the container, and then by what wrote it.
_PORTABLE_VERSION = re.compile(MAGIC + rb".StableHLO_v(\d{1,9}\.\d{1,9}\.\d{1,9})\0", re.DOTALL)
# A child may take a second for each so many bytes.
BYTES_PER_SECOND = 2**18


def read(program: bytes) -> ir.Module:
    """Read bytecode that is known to be sound, into the current context."""
    messages = []

    def record(diagnostic: ir.Diagnostic) -> bool:
        messages.append(diagnostic.message)
        return True

    with ir.Context.current.attach_diagnostic_handler(record):
        try:
            return stablehlo.deserialize_portable_artifact(ir.Context.current, program)
        except ValueError:
            raise _unreadable(program, first_words(messages[0]) if messages else "") from None


def read_stored(program: bytes) -> ir.Module:
    """Read bytecode that may be damaged."""
    return read(
        read_isolated(Reader("MLIR's reader", read, _unreadable, BYTES_PER_SECOND), program)
    )


def _unreadable(program: bytes, reason: str) -> CompileError:
    header, newest = _PORTABLE_VERSION.match(program), stablehlo.get_current_version()
    if header and _numbers(version := header[1].decode()) > _numbers(newest):
        return CompileError(
            f"the program is StableHLO {version}, and this jaxlib reads up to {newest}; upgrade "
            "jaxlib, or save the program for an older version"
        )
    causes = "damaged or cut short" if header else "damaged, cut short or from another MLIR"
    return CompileError(f"the bytecode is {causes}" + (f" ({reason})" if reason else ""))


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
