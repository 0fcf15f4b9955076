"""`npu opt`: run some of the compiler's passes, and print the IR."""

from __future__ import annotations

import argparse
import sys

from libnpu._outputs import Output, check_distinct
from libnpu._search import simulate
from libnpu.cli import _arrays, _programs
from npu_compiler import pipeline

_LEVEL_AFTER = {"structure": "kernels", "build_loops": "the scheduled program"}


def opt(args: argparse.Namespace) -> None:
    if args.list:
        _list_passes()
        return
    if args.program is None:
        raise ValueError("give a program, or --list")
    names = [name.strip() for given in args.passes for name in given.split(",") if name.strip()]
    recipe, target = _programs.read_ir(args, _arrays.shapes_of(_programs.read_arrays(args)))
    with _programs.blaming(args.program):
        text = pipeline.optimize(recipe.text, target, recipe.options(), names, simulate)
    data = text.encode(errors="backslashreplace")
    if args.output is None:
        sys.stdout.buffer.write(data)  # MLIR is UTF-8, whatever the locale.
    else:
        check_distinct([args.output], _programs.files_read(args, args.program))
        Output(args.output).write(data)


def _list_passes() -> None:
    passes = pipeline.all_passes()
    width = max(len(each.name) for each in passes)
    print("On StableHLO:")
    for each in passes:
        print(f"  {each.name:{width}}  {each.summary}".rstrip())
        if each.name in _LEVEL_AFTER:
            print(f"On {_LEVEL_AFTER[each.name]}:")
