"""`npu run --log`: a line for each instruction that was executed."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from libnpu._text import place, printable
from npu_visa import binary
from npu_visa.listing import format_instruction
from npu_visa.program import Instruction


def print_log(data: bytes, trace: Mapping[str, Any]) -> None:
    """In order of issue, which on any one core is the order of execution."""
    code = binary.decode(data).instructions()
    texts = {number: _describe(code[number]) for number in trace["instructions"]}
    # The simulator times a tile instruction from the end of the cycle in which it is issued.
    lags = {
        n: 0 if about["engine"] == "scalar" else 1 for n, about in trace["instructions"].items()
    }
    rows = sorted(
        (issued - lags[number], core, start, done, number)
        for core, number, issued, start, _, done in trace["events"]
    )
    line = "{:>10} {:>4} {:>10} {:>10} {:>6}  {}\n".format
    sys.stdout.write(line("cycle", "core", "start", "done", "number", "instruction"))
    sys.stdout.writelines(line(*row, texts[row[-1]]) for row in rows)
    if trace["dropped"]:
        print(f"({trace['dropped']:,} later instructions dropped)")
    print(flush=True)


def _describe(instruction: Instruction) -> str:
    text, source = format_instruction(instruction), instruction.source
    if source and source.file:
        text += f"  # {place(source.file, source.line, source.op)}"
    return printable(text)
