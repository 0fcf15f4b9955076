"""A binary from whichever form of program a file holds. Only StableHLO loads the compiler."""

from __future__ import annotations

import argparse
import codecs
import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from npu_visa import assembler, binary, finalizer
from npu_visa.errors import AssemblyError, TargetError
from npu_visa.target import Target, default_target, load_target
from npu_visa.text import decode_text

# Blank lines and comments, then a directive. No StableHLO starts with a dot.
_STARTS_AS_LISTING = re.compile(r"(?:\s|(?:#|;|//).*)*+\.[A-Za-z]")


@contextlib.contextmanager
def blaming(path: str) -> Iterator[None]:
    """Put a file's name ahead of the errors that do not already say where they lie."""
    try:
        yield
    except (AssemblyError, TargetError):
        raise
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def chosen_target(args: argparse.Namespace) -> Target:
    return load_target(args.target or default_target(), args.set)


def load(args: argparse.Namespace, input_shapes: Sequence[tuple[int, ...]] = ()) -> bytes:
    data, suffix = Path(args.program).read_bytes(), Path(args.program).suffix.lower()
    with blaming(args.program):
        if binary.is_binary(data) or suffix == ".npu":
            _check_options_fit(args, data)
            return data
        if suffix == ".visa" or _STARTS_AS_LISTING.match(decode_text(data[: 2**16])):
            return _assemble(args, data)
        return _compile(args, data, input_shapes)


def load_listing(args: argparse.Namespace) -> bytes:
    data = Path(args.program).read_bytes()
    with blaming(args.program):
        if binary.is_binary(data):
            raise ValueError("this is already a binary; `npu disasm` gives its listing")
        return _assemble(args, data)


def _assemble(args: argparse.Namespace, text: bytes) -> bytes:
    program = assembler.parse(text, args.program, args.target, args.set)
    return binary.encode(finalizer.finalize(program))


def _compile(args: argparse.Namespace, module: bytes, shapes: Sequence[tuple[int, ...]]) -> bytes:
    target = chosen_target(args)
    if module.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # As PowerShell's > writes.
        module = decode_text(module).encode()

    import npu_compiler

    options = npu_compiler.Options(
        fuse=not args.no_fuse, input_shapes=tuple(shapes) or None, file_name=args.program
    )
    return npu_compiler.compile(module, target, options)


def _check_options_fit(args: argparse.Namespace, data: bytes) -> None:
    """A binary is tiled for one chip, so an option that asks for another cannot be honoured."""
    if args.no_fuse:
        raise ValueError("--no-fuse needs the StableHLO, and this is already a binary")
    if args.target or args.set:
        own = binary.decode_signature(data).target
        asked = load_target(args.target or own, args.set).to_dict()
        for key, value in own.to_dict().items():
            if asked[key] != value:
                raise ValueError(
                    f"it is compiled for {own.name}, where {key} is {value} and not {asked[key]}; "
                    "compile or assemble it again for the other target"
                )
