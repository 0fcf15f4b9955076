"""`npu conform`: test a driver against the simulator, and leave what reproduces a difference."""

from __future__ import annotations

import argparse
import itertools
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from libnpu import _client, _driver
from libnpu._conform.suite import Check, Failure, Suite
from libnpu._conform.trial import Unfit
from libnpu._outputs import Output
from libnpu._text import counted, printable
from libnpu.cli import _arrays
from npu_visa import listing
from npu_visa.program import Instruction, Program


def conform(args: argparse.Namespace) -> int:
    address = _driver.address() if args.driver is None else args.driver
    target = _driver.target_of(address, _client.with_named_chips(_client.named_target()))
    suite = Suite(address, target, args.seed)
    checks = suite.checks(args.only)
    if args.list:
        print(*(check.name for check in checks), sep="\n")
        return 0

    name, chips = _driver.open_system(address, target).driver_name, counted(target.chips, "chip")
    _say(
        f"Testing the driver {name}, with {chips} of {target.name}: {counted(len(checks), 'case')}."
    )
    run = _Run(address, Path(args.save), args.keep_going)
    for group, members in itertools.groupby(checks, lambda check: check.group):
        if not run.check_group(group, list(members)):
            _say("The driver does not conform. --keep-going runs the remaining cases too.")
            return 1
    print()
    for line in suite.timing.lines():
        _say(line)
    print()
    if run.failed:
        _say(f"The driver does not conform: it differs in {counted(run.failed, 'case')}.")
        return 1
    skipped = f", with {len(checks) - run.passed:,} skipped" if run.passed < len(checks) else ""
    _say(f"The driver conforms in {counted(run.passed, 'case')}{skipped}.")
    return 0


class _Run:
    def __init__(self, address: str, folder: Path, keeps_going: bool) -> None:
        self._address, self._folder, self._keeps_going = address, folder, keeps_going
        self._explained: set[str] = set()
        self.passed = self.failed = 0

    def check_group(self, group: str, checks: Sequence[Check]) -> bool:
        """Whether to go on."""
        before = self.passed
        for check in checks:
            try:
                failure = check.run()
            except Unfit as reason:
                _say(f"SKIPPED {check.name}: {reason}")
                continue
            except KeyboardInterrupt:
                raise KeyboardInterrupt(f"the case was {check.name}") from None
            if failure is None:
                self.passed += 1
                continue
            self.failed += 1
            self._explain(check, failure)
            if not self._keeps_going:
                return False
        _say(f"{group}: {self.passed - before:,} of {len(checks):,} agree")
        return True

    def _explain(self, check: Check, failure: Failure) -> None:
        _say(f"DIFFERS {check.name}: {failure.difference.account}")
        # One fault may fail an instruction in hundreds of types.
        subject = check.name.partition(".")[0] if check.group == "instructions" else check.name
        if subject not in self._explained:
            self._explained.add(subject)
            for line in self._save(check.name, failure):
                _say(f"  {line}")

    def _save(self, name: str, failure: Failure) -> Iterator[str]:
        """Write the files, and say how to use them."""
        (_, instruction), trial, wanted = failure
        if trial is None or wanted is None:
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        code, inputs, expected, got = (
            str(self._folder.absolute() / f"{name}.{end}")
            for end in ("visa", "inputs.npz", "expected.npz", "got.npz")
        )
        text = listing.render(trial.program)
        Output(code).write(text)
        _arrays.write(Output(inputs), trial.inputs, trial.host_replies)
        if instruction is not None:
            yield from _locate(trial.program, instruction, text, code)
        words = "npu", "run", code, "--inputs", inputs, "--outputs", got
        yield f"Replay: NPU_DRIVER={shlex.quote(self._address)} {shlex.join(words)}"
        if wanted.outputs:
            _arrays.write(Output(expected), wanted.outputs)
            yield f"The simulator's outputs: {expected}"


def _locate(program: Program, number: int, text: str, file: str) -> Iterator[str]:
    items = [(k, i) for k in program.kernels for i in k.body if isinstance(i, Instruction)]
    kernel, instruction = items[number]
    # Instructions are indented, as are only a few directives.
    lines = enumerate(text.split("\n"), 1)
    numbers = [at for at, line in lines if line.startswith(" ") and line.lstrip()[0] != "."]
    yield f"Instruction: {' '.join(listing.format_instruction(instruction).split())}"
    op = instruction.source.op if instruction.source else ""
    yield f"At: {file}:{numbers[number]}" + (f", in kernel {kernel.name}, for {op}" if op else "")


def _say(line: str) -> None:
    """A driver's names and messages must not be able to steer the terminal."""
    print(printable(line), flush=True)
