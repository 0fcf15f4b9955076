"""Build a kernel's loop nest."""

from __future__ import annotations

from npu_compiler.backend.dialect.affine import Axes
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.tile.exponentials import postpone_divisions
from npu_compiler.backend.tile.nest import Loop
from npu_compiler.backend.tile.order import order_items
from npu_compiler.backend.tile.running_sums import RunningSumPlacer


def build_nest(kernel: Kernel, split: Axes) -> Loop:
    """`split` is the folded axes that take more than one tile."""
    kernel = postpone_divisions(kernel, split)
    placer = RunningSumPlacer(kernel, split)
    for node in kernel.stores:
        placer.place(node, placer.outer)
    for loop in placer.loops():
        order_items(loop)
    return placer.outer
