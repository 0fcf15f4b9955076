"""The `npu` command. Whatever goes wrong ends as one line on stderr and a non-zero exit."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from libnpu._outputs import is_standard_output
from libnpu._text import printable
from libnpu.cli._arguments import make_parser

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # What is printed for people must not run into a file that goes to standard output.
    is_taken = any(map(is_standard_output, vars(args).values()))
    try:
        with contextlib.redirect_stdout(sys.stderr if is_taken else sys.stdout):
            status = args.command(args) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would try to flush again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt as interruption:
        print("npu: interrupted", *interruption.args, sep="; ", file=sys.stderr)
        return 128 + signal.SIGINT
    except Exception as error:
        if args.traceback:
            raise
        print(f"npu: {_one_line(_describe(error))}", file=sys.stderr)
        return 1
    return status


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "the host is out of memory; a run with --timing-only needs almost none"
    if isinstance(error, ValueError | RuntimeError):
        # The simulator's errors have a code, such as RESOURCE_EXHAUSTED.
        code = getattr(error, "code", "")
        return str(error) if str(error).startswith(code) else f"{code}: {error}"
    return f"internal error: {type(error).__name__}: {error} (--traceback shows where)"


def _one_line(message: str) -> str:
    """Messages quote files, which must not be able to steer the terminal."""
    return printable(" ".join(message.splitlines()))
