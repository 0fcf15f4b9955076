"""Give each kernel tiles that fit SRAM and keep the engines busy.

    kernel {extents = [40, 24, 300]}   →   kernel {extents = [40, 24, 300], tiles = [20, 24, 16],
                                                   order = [1, 0]}

`search` walks a `space` of sizes and orders from `candidates`, until it comes near the `bound`.
`pricing` has `cost` judge them on a nest of loops, by summing `step_costs` over their `geometry`.
`cuts` accounts for multicast, and `skipping` for masks. `pins` are the schedules that users chose,
and `legality` checks those.
"""

from __future__ import annotations

from npu_compiler.backend.dialect.graph import Graph, all_kernels
from npu_compiler.backend.tile.pins import apply_pin
from npu_compiler.backend.tile.search import schedule_new_kernels
from npu_compiler.job import Job


def tile(graph: Graph, job: Job) -> None:
    for pin in job.options.pins:
        apply_pin(pin, [*all_kernels(graph.main)], job)
    schedule_new_kernels(graph, job.target)
