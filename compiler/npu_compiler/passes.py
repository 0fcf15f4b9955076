"""The passes, in their order."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from npu_compiler.backend.allocate_sram import allocate_sram
from npu_compiler.backend.build_loops import build_loops
from npu_compiler.backend.canonicalize_forms import canonicalize_forms
from npu_compiler.backend.discount_masks import discount_masks
from npu_compiler.backend.emit import emit
from npu_compiler.backend.fit_grids import fit_grids
from npu_compiler.backend.fuse import fuse
from npu_compiler.backend.keep_on_chip import keep_on_chip
from npu_compiler.backend.keep_resident import keep_resident
from npu_compiler.backend.limit_registers import limit_registers
from npu_compiler.backend.mark_bands import mark_bands
from npu_compiler.backend.overlap import overlap
from npu_compiler.backend.overlap_transfers import overlap_transfers
from npu_compiler.backend.pipeline_loops import pipeline_loops
from npu_compiler.backend.place_barriers import place_barriers
from npu_compiler.backend.plan_hbm import plan_hbm
from npu_compiler.backend.prefetch import prefetch
from npu_compiler.backend.running_sums import running_sums
from npu_compiler.backend.settle_preloads import settle_preloads
from npu_compiler.backend.simulate_schedules import simulate_schedules
from npu_compiler.backend.skip_fills import skip_fills
from npu_compiler.backend.structure import structure
from npu_compiler.backend.tile import tile
from npu_compiler.frontend.alias_donated import alias_donated
from npu_compiler.frontend.apply_layouts import apply_layouts
from npu_compiler.frontend.count_macs import count_macs
from npu_compiler.frontend.decompose import decompose
from npu_compiler.frontend.flatten_types import flatten_types
from npu_compiler.frontend.inline_calls import inline_calls
from npu_compiler.frontend.label_marked import label_marked
from npu_compiler.frontend.list_ignored import list_ignored
from npu_compiler.frontend.number_chips import number_chips
from npu_compiler.frontend.read_signature import read_signature
from npu_compiler.job import Job
from npu_compiler.partition import partition


class Pass(NamedTuple):
    # It changes the program in place, or else returns another.
    run: Callable[[Any, Job], Any]
    # The passes that follow can do without it.
    is_optional: bool = False
    # It can run on what it has just left.
    is_repeatable: bool = False

    @property
    def name(self) -> str:
        return self.run.__name__

    @property
    def summary(self) -> str:
        """The line that its module opens with."""
        return (inspect.getdoc(inspect.getmodule(self.run)) or "").partition("\n")[0]


# Users place their passes by these names, so a released one stays, and keeps its place.
PASSES = (
    # On StableHLO.
    Pass(partition, is_repeatable=True),
    Pass(list_ignored),
    Pass(read_signature),
    Pass(inline_calls, is_repeatable=True),
    Pass(label_marked, is_repeatable=True),
    Pass(number_chips),
    Pass(count_macs, is_optional=True),
    Pass(decompose, is_repeatable=True),
    Pass(flatten_types),
    Pass(alias_donated, is_optional=True, is_repeatable=True),
    Pass(apply_layouts),
    Pass(structure),
    # On kernels.
    Pass(canonicalize_forms, is_optional=True, is_repeatable=True),
    Pass(mark_bands, is_optional=True, is_repeatable=True),
    Pass(fuse, is_optional=True, is_repeatable=True),
    Pass(discount_masks, is_optional=True),
    Pass(tile, is_repeatable=True),
    Pass(fit_grids),
    Pass(skip_fills, is_optional=True, is_repeatable=True),
    Pass(overlap_transfers, is_optional=True),
    Pass(overlap, is_optional=True),
    Pass(limit_registers, is_repeatable=True),
    Pass(keep_on_chip, is_optional=True),
    Pass(keep_resident, is_optional=True),
    Pass(simulate_schedules, is_optional=True),
    Pass(running_sums, is_repeatable=True),
    Pass(plan_hbm),
    Pass(build_loops),
    # On the scheduled program.
    Pass(pipeline_loops, is_optional=True),
    Pass(settle_preloads, is_repeatable=True),
    Pass(place_barriers, is_repeatable=True),
    Pass(prefetch, is_optional=True),
    Pass(allocate_sram, is_repeatable=True),
    Pass(emit),
)
NAMES = tuple(each.name for each in PASSES)
# Stands for a pass, to say that none has run.
INPUT = "input"


def names_through(name: str) -> tuple[str, ...]:
    """That pass and those before it."""
    return () if name == INPUT else NAMES[: NAMES.index(name) + 1]
