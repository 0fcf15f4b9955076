"""The SRAM that a loop nest needs, whatever its tile sizes."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from npu_compiler.backend.dialect.kernel import STORE
from npu_compiler.backend.nest.loops import Layout, Loop, Step, item_in
from npu_visa.isa import Unit


@dataclass(slots=True, eq=False)
class TileBuffer:
    """A tile. With several slots, one engine fills the next while another drains the last."""

    first_writer: Step
    slots: int
    # Written in stage 0 of a skewed loop and read in stage 1.
    is_delayed: bool = False


def assign_buffers(outer: Loop) -> dict[Step, TileBuffer]:
    """Values that live briefly within the vector engine share tiles. Others have their own."""
    buffers: dict[Step, TileBuffer] = {}
    spare: dict[tuple[Loop, Layout, int], list[TileBuffer]] = defaultdict(list)
    uses_left: dict[Step, int] = {}

    def release_inputs(step: Step) -> None:
        for operand in step.inputs:
            if operand in uses_left:
                uses_left[operand] -= 1
                if not uses_left[operand]:
                    spare[_shape_of(operand)].append(buffers[operand])

    for step in outer.steps():
        works_in_place = not step.node.folded
        if works_in_place:
            release_inputs(step)
        if _is_transient(step):
            pool = spare[_shape_of(step)]
            buffers[step] = pool.pop() if pool else TileBuffer(step, 1)
            uses_left[step] = len(step.users)
        elif step.node.op != STORE and not step.view:
            buffers[step] = _own_buffer(step)
        if not works_in_place:
            release_inputs(step)
    return buffers


def _shape_of(step: Step) -> tuple[Loop, Layout, int]:
    return step.loop, step.layout, step.node.dtype.bytes


def _is_transient(step: Step) -> bool:
    """Whether the vector engine both computes the step and uses it up, within one trip."""
    if step.unit is not Unit.VECTOR or step.accumulates or step.view:
        return False
    pace = step.loop, step.stage, step.varies & step.loop.axes
    return all(
        user.unit is Unit.VECTOR and (user.loop, user.stage, user.varies & user.loop.axes) == pace
        for user in step.users
    )


def _own_buffer(step: Step) -> TileBuffer:
    writer, *readers = (item_in(step.home, other) for other in (step, *step.users))
    is_delayed = any(reader and writer and reader.stage > writer.stage for reader in readers)
    is_handed_over = any(user.unit is not step.unit for user in step.users)
    if step.unit is Unit.DMA_IN:
        return TileBuffer(step, 3 if is_delayed else 2, is_delayed)
    return TileBuffer(step, 2 if is_delayed or is_handed_over else 1, is_delayed)
