"""`npu run`: one launch, from files to files."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Sequence

import numpy as np

from libnpu import _runtime
from libnpu._buffers import inputs_of, outputs_of, type_of
from libnpu._outputs import check_distinct, output_or_none
from libnpu._text import printable
from libnpu.cli import _arrays, _log, _programs
from npu_visa.binary import decode_signature
from npu_visa.program import Buffer

_MAX_RESULTS_SHOWN = 8


def run(args: argparse.Namespace) -> None:
    _check_options_agree(args)
    names = args.outputs, args.report, args.trace
    check_distinct(names, _programs.files_read(args, args.program))
    outputs, report, trace = map(output_or_none, names)

    arrays, host_replies = _arrays.read_launch(args.inputs)
    arrays = _programs.in_order(args.program, arrays)
    binary = _programs.load(args, _arrays.shapes_of(arrays))
    with _programs.blaming(args.program):
        program = decode_signature(binary)
    arguments, results = inputs_of(program), outputs_of(program)
    inputs = _arrays.arrange(arrays, [buffer.name for buffer in arguments])
    if not args.timing_only:
        _check_all_given(arguments, inputs)
    if outputs and _arrays.is_npy(outputs) and len(results) != 1:
        raise ValueError(f"an .npy file holds one array, not {len(results)}; name an .npz")

    result = _runtime.run(
        binary,
        inputs,
        timing_only=args.timing_only,
        trace=trace,
        check=args.check,
        log=functools.partial(_log.print_log, binary) if args.log else None,
        host_replies=host_replies,
        **_programs.launch_options(args),
    )
    if outputs:
        _arrays.write(outputs, result.outputs)
    if report:
        report.write(result.report.to_json())
    if result.outputs and not outputs:
        _show(results, result.outputs)
    print(result.report)


def _check_options_agree(args: argparse.Namespace) -> None:
    if args.timing_only and args.outputs:
        raise ValueError("a run with --timing-only computes no values for --outputs")
    if args.timing_only and args.check:
        raise ValueError("a run with --timing-only touches no memory for --check to watch")
    if (args.trip_count or args.branch) and not args.timing_only:
        raise ValueError("--trip-count and --branch are for runs with --timing-only")


def _check_all_given(arguments: Sequence[Buffer], inputs: Sequence[np.ndarray | None]) -> None:
    for position, buffer in enumerate(arguments):
        if position >= len(inputs) or inputs[position] is None:
            raise ValueError(
                f"input {position} ({buffer.name}), {type_of(buffer)}, is missing; the program "
                f"takes {len(arguments)}, through --inputs, or none with --timing-only"
            )


def _show(results: Sequence[Buffer], arrays: Sequence[np.ndarray]) -> None:
    for buffer, array in zip(results[:_MAX_RESULTS_SHOWN], arrays):
        values = np.array2string(array, max_line_width=100, threshold=64)
        print(f"{printable(buffer.name)}: {type_of(buffer)}\n{values}\n")
    if (rest := len(results) - _MAX_RESULTS_SHOWN) > 0:
        print(f"({rest} more results; --outputs saves them all)\n")
