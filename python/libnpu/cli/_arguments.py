"""The command line: subcommands and their options."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

import libnpu
from libnpu.cli import _commands

_PURPOSE = "Compile programs for the NPU, run them and measure them."

_Command = Callable[[argparse.Namespace], int | None]


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # A script that abbreviated an option would break when a later release adds one like it.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"npu: {message} (see `{self.prog} --help`)\n")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="npu", description=_PURPOSE)
    parser.add_argument("--version", action="version", version=f"libnpu {libnpu.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(name: str, command: _Command) -> argparse.ArgumentParser:
        summary = (command.__doc__ or "").partition("\n")[0]
        sub = commands.add_parser(name, help=summary, description=command.__doc__)
        sub.add_argument("--traceback", action="store_true", help="show where an error arose")
        sub.set_defaults(command=command)
        return sub

    sub = add("compile", _commands.compile_model)
    sub.add_argument("program", help="StableHLO, jax.export, HLO, a SavedModel or a dump")
    _add_binary_output(sub)
    _add_inputs(sub, "arrays whose shapes settle symbolic dimensions")
    _add_compiler_options(sub)

    sub = add("opt", _commands.opt)
    sub.add_argument("program", nargs="?", help="a dump, StableHLO or HLO")
    _add_repeated(sub, "--passes", metavar="A,B", help="the passes to run, in order")
    sub.add_argument("--list", action="store_true", help="describe the passes")
    sub.add_argument("-o", "--output", metavar="FILE", help="write here, not to standard output")
    _add_inputs(sub, "arrays whose shapes settle symbolic dimensions")
    _add_compiler_options(sub)

    sub = add("run", _commands.run)
    sub.add_argument("program", help="a binary (.npu), StableHLO, HLO, a SavedModel or .visa")
    _add_inputs(sub, "the arguments, in order")
    sub.add_argument("--outputs", metavar="FILE", help="save the results as .npz, or one as .npy")
    _add_measurements(sub)
    sub.add_argument("--timing-only", action="store_true", help="count cycles; needs no inputs")
    sub.add_argument("--check", action="store_true", help="trap on reading unwritten memory")
    sub.add_argument("--log", action="store_true", help="print each instruction with its cycle")
    _add_launch_options(sub)
    _add_compiler_options(sub)

    sub = add("disasm", _commands.disassemble)
    sub.add_argument("program", help="a binary, or anything that `npu run` makes one from")
    sub.add_argument("-o", "--output", metavar="FILE", help="write here, not to standard output")
    _add_compiler_options(sub)

    sub = add("asm", _commands.assemble)
    sub.add_argument("program", help="virtual or final VISA")
    _add_binary_output(sub)
    _add_target(sub)

    sub = add("targets", _commands.targets)
    sub.add_argument("target", nargs="?", help="a name or a path")
    _add_overrides(sub)

    sub = add("profile", _commands.profile)
    _add_measurements(sub)
    sub.add_argument("--save", metavar="FOLDER", help="keep every launch, for `npu run` to replay")
    _add_cycle_limit(sub)
    _add_target(sub)
    sub.add_argument("script", help="a Python file")
    rest = sub.add_argument("arguments", nargs=argparse.REMAINDER, help="passed to the script")
    rest.required = False

    sub = add("report", _commands.report)
    saved = sub.add_argument("report", help="JSON that --report or Report.to_json wrote")
    saved.required = False  # In `--html report.json`, the option takes it.
    page = "write a page, by default to REPORT, ending in .html"
    sub.add_argument("--html", nargs="?", const=True, metavar="FILE", help=page)

    sub = add("diff", _commands.diff)
    sub.add_argument("before", help="a saved report")
    sub.add_argument("after", help="another")

    _add_sweep(add("sweep", _commands.sweep))
    _add_study(add("gains", _commands.gains))
    _add_llm(add("llm", _commands.llm))

    sub = add("device", _commands.device)
    sub.add_argument("socket", help="the path to listen on")
    _add_target(sub)

    _add_conform(add("conform", _commands.conform))
    add("doctor", _commands.doctor)
    return parser


def _add_sweep(parser: argparse.ArgumentParser) -> None:
    _add_repeated(
        parser,
        "--vary",
        required=True,
        metavar="KEY=A,B,C",
        help="a key of the target and its values, or KEY:KEY=A:B,C:D for keys that vary together",
    )
    _add_repeated(
        parser, "--limit", metavar="area=50mm2", help="the most area, power, energy or time"
    )
    parser.add_argument("--budget", type=_count, metavar="N", help="search, trying only N points")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: PROGRAM-sweep.csv")
    _add_study(parser)


def _add_llm(parser: argparse.ArgumentParser) -> None:
    def number(group: Any, flag: str, meaning: str, kind: Any = _positive, **options: Any) -> None:
        group.add_argument(flag, type=kind, metavar="N", help=meaning, **options)

    parser.add_argument("model", help="a hub name, a folder, a config.json or a GGUF file")
    parser.add_argument("--precision", choices=("f32", "bf16", "int8", "int4"), default="bf16")
    number(parser, "--tokens", "the most to generate, or a request's output (default: 32)")
    number(parser, "--chips", "divide every layer among so many")
    number(parser, "--batch-tokens", "the most in a step (default: 2048)", default=2048)
    parser.add_argument("--draft", metavar="MODEL", help="a small model that guesses tokens")
    number(parser, "--speculate", "tokens guessed for each step (default: 4)")
    parser.add_argument("--report", metavar="FILE", help="save the figures as JSON")
    _add_target(parser)

    group = parser.add_argument_group("generating")
    prompt = group.add_mutually_exclusive_group()
    prompt.add_argument("--prompt", metavar="TEXT", help="a user's message")
    prompt.add_argument("--prompt-ids", type=_counts, metavar="A,B", help="or else its tokens")
    group.add_argument("--raw", action="store_true", help="leave out the template for chat")
    group.add_argument("--compare", action="store_true", help="check the logits against f32 on CPU")

    group = parser.add_argument_group("serving")
    columns = "CSV of arrival_ns, input_tokens and output_tokens"
    group.add_argument("--requests", metavar="FILE", help=columns)
    number(group, "--rate", "requests a second: the file's, or else random ones", _amount)
    number(group, "--count", "how many random requests (default: 100)")
    number(group, "--prompt-tokens", "the input of each (default: 128)")
    number(group, "--max-ttft-ms", "find the highest rate with this 99th percentile", _amount)
    number(group, "--max-tpot-ms", "likewise, for a request's time a token", _amount)
    number(group, "--acceptance", "speculate, with this chance that a guess is right", _chance)
    number(group, "--batch-sequences", "the most in a step (default: 256)")
    number(group, "--host-us", "the host's time for each step (default: 0)", _real)
    number(group, "--seed", "for arrivals and acceptance (default: 0)", _count)
    group.add_argument("--plot", metavar="FILE", help="save the latencies as SVG")


def _add_conform(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("driver", nargs="?", help="default: $NPU_DRIVER, or the simulator")
    only = "run the cases of this name or pattern, such as vadd or '*.bf16'"
    _add_repeated(parser, "--only", metavar="CASE", help=only)
    parser.add_argument("--list", action="store_true", help="name the cases, and run none")
    parser.add_argument("--keep-going", action="store_true", help="go on after a difference")
    parser.add_argument("--seed", type=_count, default=0, metavar="N", help="for other inputs")
    folder = "where to leave what reproduces a difference (default: conform)"
    parser.add_argument("--save", default="conform", metavar="FOLDER", help=folder)


def _add_study(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "programs",
        nargs="+",
        metavar="program",
        help="StableHLO, HLO, virtual VISA (.visa), or script.py:function, "
        "where function(chips) returns (fn, args)",
    )
    parser.add_argument("--weights", metavar="A,B", help="how many times each program counts")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=_count, metavar="N", help="processes (default: one a CPU)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="use this Dask cluster")
    _add_inputs(parser, "arguments that settle shapes, loops or indices")
    _add_launch_options(parser)
    _add_compiler_options(parser)


def _add_binary_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="default: PROGRAM, ending in .npu")


def _add_repeated(parser: argparse.ArgumentParser, flag: str, **options: Any) -> None:
    options["help"] += "; may be repeated"
    parser.add_argument(flag, action="append", default=[], **options)


def _add_inputs(parser: argparse.ArgumentParser, meaning: str) -> None:
    _add_repeated(parser, "--inputs", metavar="FILE", help=f"an .npz or .npy file of {meaning}")


def _add_overrides(parser: argparse.ArgumentParser) -> None:
    _add_repeated(parser, "--set", metavar="KEY=VALUE", help="change a key of the target")


def _add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", help="a name or a path (default: $NPU_TARGET, or server)")
    _add_overrides(parser)


def _add_compiler_options(parser: argparse.ArgumentParser) -> None:
    _add_target(parser)
    parser.add_argument("--no-fuse", action="store_true", help="make every op its own kernel")
    _add_repeated(
        parser,
        "--pin",
        metavar="'SCOPE: tiles=AxB order=I,J cores=N'",
        help="schedule the kernel in this named scope",
    )
    parser.add_argument(
        "--search",
        type=int,
        default=1,
        metavar="N",
        help="simulate each kernel's best N schedules, and keep the fastest",
    )


def _add_measurements(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", metavar="FILE", help="save the report as JSON")
    parser.add_argument("--trace", metavar="FILE", help="save the timeline, for Perfetto")


def _add_cycle_limit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--max-cycles", type=_count, metavar="N", help="stop a longer launch")


def _add_launch_options(parser: argparse.ArgumentParser) -> None:
    _add_cycle_limit(parser)
    _add_repeated(
        parser,
        "--trip-count",
        type=_keyed(_count),
        metavar="[WHERE=]N",
        help="in a timing-only run, how often a loop that depends on data goes round",
    )
    _add_repeated(
        parser,
        "--branch",
        type=_keyed(_truth),
        metavar="[WHERE=]true|false",
        help="in a timing-only run, whether a branch that depends on data is taken",
    )


def _count(text: str) -> int:
    if not text.replace("_", "").isdecimal() or int(text) >= 2**63:
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def _counts(text: str) -> list[int]:
    return [_count(each.strip()) for each in text.split(",")]


def _positive(text: str) -> int:
    if not 0 < _count(text) <= 2**24:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to {2**24}, not {text!r}")
    return int(text)


def _between(least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= float(text) <= most:
            raise argparse.ArgumentTypeError(f"expected {least:g} to {most:g}, not {text!r}")
        return float(text)

    return number


_real, _amount, _chance = _between(0, 1e9), _between(1e-6, 1e9), _between(0, 1)


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() in ("true", "1")


def _keyed(value_of: Callable[[str], Any]) -> Callable[[str], tuple[str, Any]]:
    """WHERE is a kernel's name or an instruction's number. Left out, it is anywhere."""

    def setting(text: str) -> tuple[str, Any]:
        where, _, value = text.rpartition("=")
        return where or "*", value_of(value)

    return setting
