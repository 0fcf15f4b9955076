"""Give the memory of each donated argument to a result, where the program leaves the choice open.

    func @main(%w {donor}, %m {donor}) {            %m1 takes the memory of %m, and %w1 that of %w
      %m1 = add %m, %g;  %w1 = subtract %w, %m1
      return %g, %m1, %w1 }

A result that updates an argument element by element can be written over it. Any other pairing may
need a temporary and a copy, so the nearest such argument is chosen first.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from npu_compiler.frontend.blocks import results_of
from npu_compiler.frontend.core import ELEMENTWISE, qualified
from npu_compiler.job import Job
from npu_compiler.mlir import MEMORY, ir, main_of
from npu_visa.program import Buffer

_KEEPS_POSITIONS = ELEMENTWISE | qualified("reshape broadcast_in_dim dynamic_update_slice scatter")
# An optimizer's update is a dozen ops. The bound keeps the pass linear in the number of results.
_MAX_VALUES_SEARCHED = 64


def alias_donated(module: ir.Module, job: Job) -> None:
    arguments, results = job.signature.arguments, list(job.signature.results)
    taken = {result.alias for result in results}
    spare = {i: x for i, x in enumerate(arguments) if x.donated and x.name not in taken}
    if not spare:
        return

    def pair(result: int, donor: int) -> None:
        if not results[result].alias and donor in spare and _alike(results[result], spare[donor]):
            results[result] = dataclasses.replace(results[result], alias=spare.pop(donor).name)

    values = results_of(main_of(module))
    updates = [(d, i, donor) for i, value in enumerate(values) for d, donor in _updated_by(value)]
    for _, result, donor in sorted(updates):
        pair(result, donor)
    for donor in list(spare):
        for result in range(len(results)):
            pair(result, donor)
    job.signature = job.signature._replace(results=tuple(results))


def _alike(result: Buffer, argument: Buffer) -> bool:
    return all(
        getattr(result, key) == getattr(argument, key)
        for key in ("dtype", "shape", "layout", "space")
    )


def _keeps_positions(op: ir.Operation) -> bool:
    return op.name in _KEEPS_POSITIONS or MEMORY in op.attributes


def _updated_by(result: ir.Value) -> Iterator[tuple[int, int]]:
    """The arguments whose elements reach the result in position, as (ops between, number)."""
    shape, seen, queue = result.type.shape, {result}, [(0, result)]
    for distance, value in queue:
        if isinstance(value, ir.BlockArgument):
            yield distance, value.arg_number
        elif len(seen) < _MAX_VALUES_SEARCHED and _keeps_positions(value.owner.operation):
            for operand in value.owner.operands:
                if operand not in seen and operand.type.shape == shape:
                    seen.add(operand)
                    queue.append((distance + 1, operand))
