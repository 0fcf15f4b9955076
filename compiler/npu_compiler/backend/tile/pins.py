"""Schedules that users have pinned, by the named scopes of their kernels."""

from __future__ import annotations

from collections.abc import Sequence

from npu_compiler.backend.dialect.explain import cannot_compile, main_node, name_of
from npu_compiler.backend.dialect.kernel import Kernel, Node
from npu_compiler.backend.dialect.schedule import Schedule
from npu_compiler.backend.tile.candidates import families_of, loop_orders
from npu_compiler.backend.tile.legality import ScheduleError
from npu_compiler.backend.tile.pricing import priced
from npu_compiler.backend.tile.search import schedule_of
from npu_compiler.errors import CompileError
from npu_compiler.job import Job
from npu_compiler.options import Pin
from npu_visa.target import Target


def apply_pin(pin: Pin, kernels: Sequence[Kernel], job: Job) -> None:
    """Schedule the kernels whose main op is in the pin's scope, or else any of whose ops is."""
    found = [kernel for kernel in kernels if _is_within(main_node(kernel), pin.scope)]
    found = found or [k for k in kernels if any(_is_within(n, pin.scope) for n in k.nodes())]
    if not found:
        job.ignored.append(f"The pin of {pin.scope} is ignored: no kernel is in that scope.")
    kinds = dict.fromkeys(f"{name_of(kernel)} over {kernel.extents}" for kernel in found)
    if len(kinds) > 1:
        raise CompileError(
            f"cannot pin {pin.scope}, which holds different kernels: {'; '.join(kinds)}. Name an "
            f"inner scope, or add the op, as in {pin.scope}/{name_of(found[0]).split()[0]}"
        )
    for kernel in found:
        try:
            kernel.schedule = _pinned(pin, kernel, job.target)
        except ScheduleError as error:
            raise cannot_compile(kernel, f"as {pin.scope} is pinned, {error}") from None


def _is_within(node: Node, scope: str) -> bool:
    return bool(node.source and f"/{scope}/" in f"/{node.source.scope}/{node.source.op}/")


def _pinned(pin: Pin, kernel: Kernel, target: Target) -> Schedule:
    """The pin's schedule. What it leaves open is the compiler's choice."""
    tiles = pin.tiles
    if tiles is None:
        own = schedule_of(kernel, target)
        tiles = own.tiles if own else tuple(kernel.extents)
    if pin.order:
        orders = [pin.order]
    else:
        orders = loop_orders(families_of(kernel, target, allow_slivers=True))
    schedule = priced(kernel, target, tiles, orders, pin.cores or target.cores)
    if pin.cores and schedule.cores < pin.cores:
        limit = "two tiles may write one byte" if kernel.needs_one_core else "each needs a tile"
        raise ScheduleError(f"it can use only {schedule.cores} of {pin.cores} cores, since {limit}")
    return schedule._replace(is_pinned=True)
