"""A kernel's loop nest, which `tile` prices and `build_loops` then writes out."""

from __future__ import annotations

from npu_compiler.backend.dialect.affine import Axes
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.nest.loops import Loop
from npu_compiler.backend.nest.order import order_items
from npu_compiler.backend.nest.steps import StepPlacer


def build_nest(kernel: Kernel, looped: Axes) -> Loop:
    """Build the kernel's nest. `looped` are the folded axes that take more than one tile."""
    placer = StepPlacer(kernel, looped)
    for node in kernel.stores:
        placer.place_store(node)
    for loop in placer.loops():
        order_items(loop)
    return placer.outer
