"""`npu profile`: a user's script, run as Python would run it, inside a profile."""

from __future__ import annotations

import argparse
import contextlib
import os
import runpy
import signal
import sys
import traceback
from pathlib import Path

import libnpu
from libnpu import _native
from libnpu._outputs import check_distinct, output_or_none
from libnpu._torch import installation
from libnpu.cli import _environment, _programs, _replays


def profile(args: argparse.Namespace) -> int:
    Path(args.script).open("rb").close()  # A missing script is our error, and needs no traceback.
    for option in ("--report", "--trace", "--save", "--target", "--set", "--max-cycles"):
        if any(argument.partition("=")[0] == option for argument in args.arguments):
            print(f"npu: note: {option} follows the script, and goes to it", file=sys.stderr)
    check_distinct([args.report, args.trace], _programs.files_read(args, args.script))
    target = _programs.chosen_target(args)
    if args.max_cycles is not None:
        _native.limit_launches_to(args.max_cycles)
    saving = contextlib.nullcontext() if args.save is None else _replays.saving(Path(args.save))
    with saving:
        report = output_or_none(args.report)
        with _environment.chosen(target), libnpu.profile(trace=args.trace) as measured:
            status = _run(args.script, args.arguments)
    if report:
        report.write(measured.report.to_json())
    if status == 0 or measured.report.launches:
        print(measured.report)
    return status


def _run(script: str, arguments: list[str]) -> int:
    """The script's exit status. What it ran before failing is still worth a report."""
    sys.argv = [script, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    try:
        runpy.run_path(script, run_name="__main__")
    except KeyboardInterrupt:
        print("npu: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except Exception as error:
        installation.explain(error)
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0
