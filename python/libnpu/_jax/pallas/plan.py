"""Where each of a kernel's refs lies. That turns on the body, so a trace may revise it."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp

from libnpu._jax.pallas.memories import Hbm, Memory, Sram
from libnpu._jax.pallas.ops import Refusal
from npu_compiler.backend.dialect.grid_ops import SHARED_SEMAPHORES


@dataclasses.dataclass(eq=False)
class Semaphores(Memory):
    first: int
    # Those that other chips signal count in these units, since a signal adds only 1.
    unit: int | None


def is_semaphore(aval: Any) -> bool:
    return "sem" in str(aval.dtype) and jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended)


class Plan:
    """Refs are known by their variables. `operands` is how many the kernel's author gave it."""

    def __init__(self, operands: int) -> None:
        self._operands = operands
        # What the links reach lies in HBM, whatever the author said.
        self.reached: set[Any] = set()
        self.units: dict[Any, int] = {}
        self.is_random = False
        # Outputs that the author never sees: scratch in HBM, and copies of inputs that are written.
        self.hidden: dict[Any, int] = {}
        # For the report: what the author asks for in vain, and why.
        self.ignored: dict[str, str] = {}
        self.is_settled = False
        self._numbers: dict[bool, dict[Any, int]] = {}
        self.counts = {False: 0, True: 0}  # Of semaphores, by whether they are shared.

    def start_trace(self) -> None:
        self.is_settled = True
        self._numbers, self.counts = {False: {}, True: {}}, {False: 0, True: 0}

    def ignore(self, what: str, why: str) -> None:
        self.ignored[what] = why

    def is_in_hbm(self, variable: Any) -> bool:
        space = str(variable.aval.memory_space).lower()
        return variable in self.reached or space.endswith(("any", "hbm"))

    def hide(self, variable: Any) -> int:
        return self.hidden.setdefault(variable, self._operands + len(self.hidden))

    def reach(self, memory: Memory) -> None:
        if not isinstance(memory, Hbm):
            self.reached.add(memory.variable)
            self.ignore("Keeping the refs of a remote copy in SRAM", "the links reach only HBM")
            self.is_settled = False

    def share(self, semaphores: Semaphores, amount: int) -> None:
        unit = math.gcd(self.units.get(semaphores.variable, 0), amount)
        self.units[semaphores.variable] = unit
        self.is_settled &= unit == semaphores.unit

    def allocate(self, variable: Any) -> Memory:
        shape, dtype = variable.aval.shape, variable.aval.dtype
        if is_semaphore(variable.aval):
            return self.semaphores(variable, shape)
        if self.is_in_hbm(variable):
            return Hbm(variable, shape, dtype, self.hide(variable))
        return Sram(variable, shape, dtype, jnp.zeros(shape, dtype))

    def semaphores(self, variable: Any, shape: tuple[int, ...]) -> Semaphores:
        is_shared = variable in self.units
        numbers = self._numbers[is_shared]
        if variable not in numbers:
            numbers[variable] = self.counts[is_shared]
            self.counts[is_shared] += math.prod(shape)
        if self.counts[True] > SHARED_SEMAPHORES:
            raise Refusal(f"more than {SHARED_SEMAPHORES} semaphores that other chips signal")
        return Semaphores(variable, shape, jnp.int32, numbers[variable], self.units.get(variable))
