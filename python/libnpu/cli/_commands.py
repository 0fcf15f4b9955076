"""What each subcommand does. A docstring is its help.

NumPy, the simulator and the compiler are imported only by the commands that use them.
"""

from __future__ import annotations

import argparse
import functools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from libnpu._text import printable
from libnpu.cli import _files, _log, _programs
from npu_visa import binary, listing
from npu_visa.program import Buffer, Role
from npu_visa.target import KEYS, built_in_targets, load_target

if TYPE_CHECKING:
    from libnpu._report.figures import Report

_MOST_RESULTS_SHOWN = 8


def compile_model(args: argparse.Namespace) -> None:
    """Compile StableHLO to a binary."""
    from libnpu.cli import _arrays

    with _files.staged(_binary_path(args), inputs=[args.program, *args.inputs]) as (output,):
        assert output is not None
        shapes = [array.shape for _, array in _arrays.read(args.inputs)]
        output.write_bytes(_programs.load(args, shapes))


def assemble(args: argparse.Namespace) -> None:
    """Assemble a listing to a binary."""
    data = _programs.load_listing(args)
    _files.write(_binary_path(args), data, inputs=[args.program])


def disassemble(args: argparse.Namespace) -> None:
    """Print a binary's listing, which assembles to the same bytes."""
    data = _programs.load(args)
    with _programs.blaming(args.program):
        text = listing.render(binary.decode(data)).encode()
    if args.output is None:
        sys.stdout.buffer.write(text)  # A listing is UTF-8, whatever the locale.
    else:
        _files.write(args.output, text, inputs=[args.program])


def run(args: argparse.Namespace) -> None:
    """Run a program on the simulator, and print what it cost."""
    from libnpu import _runtime
    from libnpu.cli import _arrays

    if args.timing_only and args.outputs:
        raise ValueError("a run with --timing-only computes no values for --outputs")
    if args.timing_only and args.check:
        raise ValueError("a run with --timing-only touches no memory for --check to watch")
    if (args.trip_count or args.branch) and not args.timing_only:
        raise ValueError("--trip-count and --branch are for runs with --timing-only")
    wanted = args.outputs, args.report, args.trace
    with _files.staged(*wanted, inputs=[args.program, *args.inputs]) as (outputs, saved, trace):
        arrays, host_replies = _arrays.read_launch(args.inputs)
        data = _programs.load(args, [array.shape for _, array in arrays])
        with _programs.blaming(args.program):
            buffers = binary.decode_signature(data).buffers
        arguments = [buffer for buffer in buffers if buffer.role is Role.INPUT]
        results = [buffer for buffer in buffers if buffer.role is Role.OUTPUT]
        inputs = _arrays.arrange(arrays, [buffer.name for buffer in arguments])
        if not args.timing_only:
            _check_all_given(arguments, inputs)
        as_npy = bool(outputs) and args.outputs.lower().endswith(".npy")
        if as_npy and len(results) != 1:
            raise ValueError(f"an .npy file holds one array, not {len(results)}; name an .npz")
        result = _runtime.run(
            data,
            inputs,
            timing_only=args.timing_only,
            trace=trace,
            check=args.check,
            log=functools.partial(_log.print_log, data) if args.log else None,
            host_replies=host_replies,
            **_programs.launch_options(args),
        )
        if outputs:
            _arrays.write(outputs, result.outputs, as_npy=as_npy)
        if saved:
            saved.write_text(result.report.to_json(), encoding="utf-8")
    if result.outputs and not outputs:
        _show(results, result.outputs)
    print(result.report)


def targets(args: argparse.Namespace) -> None:
    """List the built-in targets, or print one as a target file."""
    if args.target:
        print(load_target(args.target, args.set).to_toml(), end="")
        return
    values = {name: load_target(name, args.set).to_dict() for name in built_in_targets()}
    rows = [["key", *values]]
    rows += [[name, *(key.format(v[name]) for v in values.values())] for name, key in KEYS.items()]
    label_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for label, *cells in rows:
        print(label.ljust(label_width), *map(str.rjust, cells, widths), sep="   ")


def report(args: argparse.Namespace) -> None:
    """Print a saved report as a table, or write it as a web page."""
    from libnpu._report import page

    if args.report is None:
        if not isinstance(args.html, str):
            raise ValueError("name a report, as in `npu report report.json`")
        args.report, args.html = args.html, True
    saved = _read_report(args.report)
    if args.html is None:
        print(saved)
        return
    path = str(Path(args.report).with_suffix(".html")) if args.html is True else args.html
    _files.write(path, page.render(saved).encode(), inputs=[args.report])
    if not _files.is_stream(path):
        print(printable(f"Wrote {path}."))


def diff(args: argparse.Namespace) -> None:
    """Show what changed between two saved reports."""
    from libnpu._report import diff

    print(diff.render(_read_report(args.before), _read_report(args.after)))


def sweep(args: argparse.Namespace) -> None:
    """Compile and estimate a program on every chip in a grid, and write CSV and a plot.

    A sweep that was interrupted resumes when the same command is run again.
    """
    from libnpu.cli._sweep import command

    command.sweep(args)


def _read_report(path: str) -> Report:
    from libnpu._report.figures import Report

    with _programs.blaming(path):
        return Report.from_json(Path(path).read_bytes())


def _binary_path(args: argparse.Namespace) -> str:
    return str(Path(args.program).with_suffix(".npu")) if args.output is None else args.output


def _type_of(buffer: Buffer) -> str:
    return f"{buffer.dtype.numpy_name}{list(buffer.shape)}"


def _check_all_given(arguments: list[Buffer], inputs: list[Any]) -> None:
    for position, buffer in enumerate(arguments):
        if position >= len(inputs) or inputs[position] is None:
            raise ValueError(
                f"input {position} ({buffer.name}), {_type_of(buffer)}, is missing; the program "
                f"takes {len(arguments)}, through --inputs, or none with --timing-only"
            )


def _show(results: list[Buffer], arrays: list[Any]) -> None:
    import numpy as np

    for buffer, array in list(zip(results, arrays, strict=True))[:_MOST_RESULTS_SHOWN]:
        name = "".join(filter(str.isprintable, buffer.name))
        print(f"{name}: {_type_of(buffer)}\n{np.array2string(array, 100, threshold=64)}\n")
    if (rest := len(results) - _MOST_RESULTS_SHOWN) > 0:
        print(f"({rest} more results; --outputs saves them all)\n")
