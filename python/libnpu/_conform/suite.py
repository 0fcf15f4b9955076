"""Runs the cases on a driver and on the simulator."""

from __future__ import annotations

import fnmatch
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from libnpu import _driver
from libnpu._conform import cases, memory, narrowing
from libnpu._conform.timing import Timing
from libnpu._conform.trial import SIMULATOR, Difference, Outcome, Trial, Unfit
from npu_visa.program import Space
from npu_visa.target import Target


class Failure(NamedTuple):
    difference: Difference
    # A check of memory runs no program, and has neither.
    trial: Trial | None = None
    wanted: Outcome | None = None


class Check(NamedTuple):
    group: str
    name: str
    # It may raise Unfit.
    run: Callable[[], Failure | None]


class Suite:
    def __init__(self, address: str, target: Target, seed: int) -> None:
        self._address, self._target, self._seed = address, target, seed
        self.timing = Timing()

    def checks(self, patterns: Sequence[str] = ()) -> list[Check]:
        """Those that a pattern matches, whole or up to a dot. With no patterns, all."""
        checks = list(self._all_checks())
        chosen: set[str] = set()
        for pattern in patterns:
            names = [c.name for c in checks if fnmatch.fnmatchcase(f"{c.name}.", f"{pattern}.*")]
            if not names:
                raise ValueError(f"{self._target.name} has no case {pattern!r}; --list names them")
            chosen.update(names)
        return [check for check in checks if check.name in chosen or not patterns]

    def _all_checks(self) -> Iterator[Check]:
        for space in memory.capacities(self._target):
            name = f"memory.{space.value}"
            yield Check("memory", name, functools.partial(self._check_memory, name, space))
        for case in cases.cases(self._target):
            yield Check(case.group, case.name, functools.partial(self._check_case, case))

    def _check_memory(self, name: str, space: Space) -> Failure | None:
        system = _driver.open_system(self._address, self._target)
        fault = memory.fault(system, self._target, space, cases.generator(name, self._seed))
        return Failure(Difference(fault)) if fault else None

    def _check_case(self, case: cases.Case) -> Failure | None:
        trial = case.trial(self._target, self._seed)
        # The driver goes first, or its outputs might be given memory that held the right answer.
        got, wanted = trial.run(self._address), trial.run(SIMULATOR)
        if wanted.error and not trial.traps:
            raise Unfit(f"the simulator cannot run it on this target: {wanted.error}")
        if difference := trial.difference(got, wanted):
            if difference.instruction is None and not got.error:
                difference = narrowing.first_difference(trial, self._address) or difference
            return Failure(difference, trial, wanted)
        if not trial.traps:
            self.timing.add(case.name, got.statistics, wanted.statistics)
        return None
