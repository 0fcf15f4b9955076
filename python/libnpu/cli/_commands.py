"""What each subcommand does. A docstring is its help.

NumPy, the simulator and the compiler are imported only by the commands that use them.
"""

from __future__ import annotations

import argparse
import os
import sys
from typing import TYPE_CHECKING

from libnpu._outputs import Output, check_distinct
from libnpu._text import columns, printable
from libnpu.cli import _inputs, _programs
from npu_visa import binary, listing
from npu_visa.target import KEYS, built_in_targets, load_target

if TYPE_CHECKING:
    from libnpu._report.report import Report


def compile_model(args: argparse.Namespace) -> None:
    """Compile StableHLO, HLO, a SavedModel or a dump to a binary."""
    from libnpu.cli import _arrays

    output = _output(args, args.output, args.program, ".npu")
    output.write(_programs.load(args, _arrays.shapes_of(_programs.read_arrays(args))))


def opt(args: argparse.Namespace) -> None:
    """Run some of the compiler's passes, and print the IR.

    Passes that those named cannot do without run first. `npu compile` goes on from the result.
    """
    from libnpu.cli import _opt

    _opt.opt(args)


def assemble(args: argparse.Namespace) -> None:
    """Assemble a listing to a binary."""
    data = _programs.load_listing(args)
    _output(args, args.output, args.program, ".npu").write(data)


def disassemble(args: argparse.Namespace) -> None:
    """Print a binary's listing, which assembles to the same bytes."""
    data = _programs.load(args)
    with _programs.blaming(args.program):
        text = listing.render(binary.decode(data)).encode()
    if args.output is None:
        sys.stdout.buffer.write(text)  # A listing is UTF-8, whatever the locale.
    else:
        _output(args, args.output, args.program, ".visa").write(text)


def run(args: argparse.Namespace) -> None:
    """Run a program, and print what it cost."""
    from libnpu.cli import _run

    _run.run(args)


def profile(args: argparse.Namespace) -> int:
    """Run a Python script with the NPU as its default device, and print what it cost.

    Options go ahead of the script. All that follows it is the script's own.
    """
    from libnpu.cli import _script

    return _script.profile(args)


def targets(args: argparse.Namespace) -> None:
    """List the built-in targets, or print one as a target file."""
    if args.target:
        print(load_target(args.target, args.set).to_toml(), end="")
        return
    values = {name: load_target(name, args.set).to_dict() for name in built_in_targets()}
    rows = [["key", *values]]
    for name, key in KEYS.items():
        rows.append([name, *(key.format(v[name]) if name in v else "" for v in values.values())])
    print(*columns(rows), sep="\n")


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
    output = _output(args, None if args.html is True else args.html, args.report, ".html")
    output.write(page.render(saved))
    if not output.is_stream:
        print(printable(f"Wrote {output.name}."))


def diff(args: argparse.Namespace) -> None:
    """Show what changed between two saved reports."""
    from libnpu._report import diff

    print(diff.render(_read_report(args.before), _read_report(args.after)))


def sweep(args: argparse.Namespace) -> None:
    """Compile and estimate programs on the chips of a grid, and write CSV and a plot.

    With --budget it searches the grid for the fastest chip within the limits.
    A sweep that was interrupted resumes when the same command is run again.
    """
    from libnpu.cli._sweep import command

    command.sweep(args)


def gains(args: argparse.Namespace) -> None:
    """Print what the chip would gain from each key: its cycles with that key doubled, best first.

    Latencies and penalties are halved instead. Each chip is compiled for afresh.
    """
    from libnpu.cli._sweep import gains

    gains.gains(args)


def llm(args: argparse.Namespace) -> None:
    """Generate text with a language model, or simulate serving a stream of requests.

    A prompt runs on the device, and needs the weights. Serving needs only a config.json.
    """
    from libnpu.cli._llm import command

    command.llm(args)


def device(args: argparse.Namespace) -> None:
    """Serve simulated chips on a Unix socket, for processes with NPU_DRIVER=unix:SOCKET.

    NPU_CHIPS or `--set chips=N` says how many. It runs until it is interrupted.
    """
    from libnpu.cli import _device

    _device.serve(args)


def conform(args: argparse.Namespace) -> int:
    """Test a driver against the simulator: its memory, every instruction, traps and programs."""
    from libnpu.cli import _conform

    return _conform.conform(args)


def doctor(args: argparse.Namespace) -> int:
    """Check the installation, by running a small program on each of its parts."""
    from libnpu.cli import _doctor

    return 0 if _doctor.examine() else 1


def _read_report(path: str) -> Report:
    from libnpu._report.report import Report

    data = _inputs.read(path, _inputs.Kind.REPORT)
    with _programs.blaming(path):
        return Report.from_json(data)


def _output(args: argparse.Namespace, name: str | None, source: str, suffix: str) -> Output:
    """Without a name, it is the source with another suffix."""
    name = os.path.splitext(source.rstrip("/"))[0] + suffix if name is None else name
    check_distinct([name], _programs.files_read(args, source))
    return Output(name)
