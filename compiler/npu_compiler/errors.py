"""What the compiler raises. Every message is one line, fit to show to a user."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from npu_compiler.mlir import ir
from npu_compiler.sources import source_of
from npu_visa.errors import one_line


class CompileError(ValueError):
    """A program or an option is malformed, or the program cannot run on the chip."""

    def __init__(self, message: str) -> None:
        super().__init__(one_line(message))


class OpError(CompileError):
    """The fault lies with one op, which has a line if it was read from a dump."""

    def __init__(self, op: object, message: str) -> None:
        super().__init__(message)
        self.op = op

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return CompileError, self.args


class UnsupportedError(CompileError):
    """A valid op is beyond the compiler."""

    def __init__(self, message: str, op: ir.Operation | None = None) -> None:
        super().__init__(message)
        self.op = op

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), self.args


class OutOfSramError(CompileError):
    """The blocks that a kernel's author chose do not fit."""


def unsupported(op: ir.OpView | ir.Operation, reason: str) -> UnsupportedError:
    """An error, for the caller to raise, that names the op, its types and the user's line."""
    name = op.operation.name
    if name == "stablehlo.custom_call":
        name += f" @{op.attributes['call_target_name'].value}"
    operands = ", ".join(str(value.type) for value in op.operands)
    results = ", ".join(str(value.type) for value in op.results)
    source = source_of(op)
    origin = f" from {source.op}" if source.op not in name else ""
    line = f" at {source.file}:{source.line}" if source.file else ""
    return UnsupportedError(
        f"cannot compile {name} ({operands}) -> ({results}){origin}{line}: {reason}", op.operation
    )


def require(condition: object, op: object, complaint: str) -> None:
    if not condition:
        raise OpError(op, complaint)


def not_utf8() -> CompileError:
    return CompileError("the program holds a name that is not UTF-8; is it damaged?")


def line_of(error: ir.MLIRError) -> int:
    """That of its first diagnostic, or 0."""
    for first in error.error_diagnostics[:1]:
        location = ir.Location.from_attr(first.location.attr)  # Only this way has its subclass.
        return location.start_line if isinstance(location, ir.FileLineColLoc) else 0
    return 0


def from_diagnostic(error: ir.MLIRError, what: str, op: str = "") -> CompileError:
    """MLIR's complaint, which runs to many lines, cut down to its first diagnostic."""
    if not error.error_diagnostics:
        return CompileError(f"{what}: {error.message}")
    message, number = first_words(error.error_diagnostics[0].message), line_of(error)
    place = (f"line {number}: " if number else "") + ("" if op in message else f"{op}: ")
    return CompileError(f"{what}: {place}{message}")


@contextlib.contextmanager
def diagnosing(what: str) -> Iterator[None]:
    """Raise MLIR's complaint as a `CompileError` that opens with `what`."""
    try:
        yield
    except ir.MLIRError as error:
        raise from_diagnostic(error, what) from None


def first_words(complaint: object) -> str:
    """The start of what MLIR or XLA said, which may go on to print a whole program."""
    return " ".join(str(complaint).split())[:600]
