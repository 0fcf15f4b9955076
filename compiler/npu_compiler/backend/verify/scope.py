"""What a check knows of where its op stands."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from npu_compiler.backend.dialect.graph import Placement
from npu_compiler.backend.dialect.op import Block
from npu_compiler.backend.dialect.scheduled import Allocate, Section
from npu_compiler.backend.dialect.values import SramBuffer, Tensor, Variable
from npu_compiler.errors import require
from npu_compiler.job import Job


class Parent(enum.Enum):
    MODULE = "the module"
    PROGRAM = "a program of kernels"
    KERNEL = "a kernel"
    CALL = "a grid"
    GRID = "a grid's function"
    SCHEDULE = "a scheduled program"
    SECTION = "a section"
    LOOP = "a loop's body"


@dataclass(frozen=True)
class Scope:
    job: Job
    # The passes that the program has been through.
    done: Collection[str]
    parent: Parent
    checker: Callable[[Any, Scope], None]
    # None until the function's memory is planned. So long, each tensor is written once.
    placements: Mapping[Tensor, Placement] | None = None
    written: set[Tensor] = field(default_factory=set)
    # By result: the step that each collective under way takes next.
    steps: dict[Tensor, int] = field(default_factory=dict)
    section: Section | None = None
    allocations: dict[SramBuffer, Allocate] = field(default_factory=dict)

    def within(self, parent: Parent, **changes: Any) -> Scope:
        return dataclasses.replace(self, parent=parent, **changes)

    def check(self, op: Any) -> None:
        self.checker(op, self)

    def check_block(self, block: Block) -> None:
        for op in block.ops:
            self.check(op)
            # Loops and branches would count what their blocks use.
            passed = op.results() if op.regions() else [*op.results(), *op.operands()]
            _refuse_residents(op, [*passed, *getattr(op, "initial", ()), *block.yields])
            for value in op.results():
                if isinstance(value, Tensor) and self.placements is None:
                    require(value not in self.written, op, "it writes a tensor that exists already")
                    self.written.add(value)
                elif isinstance(value, Variable):
                    is_scheduled = self.parent in (Parent.SCHEDULE, Parent.SECTION)
                    require(is_scheduled, op, "only a scheduled program has variables")


def _refuse_residents(op: object, values: Iterable[object]) -> None:
    is_resident = any(isinstance(value, Tensor) and value.in_sram for value in values)
    require(not is_resident, op, "only a kernel or a copy can reach a resident tensor")
