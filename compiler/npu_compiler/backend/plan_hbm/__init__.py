"""Give every tensor its place in HBM, on the chip or on the host, and so leave single assignment.

    %t = kernel %x                           %t = place scratch + 0;  %y = place result + 0
    %u = kernel %t, %t               →       kernel %x into %t
    %y = kernel updates %u                   kernel %t, %t into %y
    yield %y                                 kernel updates %y

Updates, loops and donated arguments work in place where lives allow, and cost a copy where they do
not. What has no buffer of its own is packed into the scratch buffer of its memory.
"""

from __future__ import annotations

from npu_compiler.backend.allocation.homes import Home, placements_of, share_homes
from npu_compiler.backend.dialect.graph import Graph, own_target
from npu_compiler.backend.plan_hbm.scratch import pack_into_scratch
from npu_compiler.backend.tile.search import schedule_new_kernels
from npu_compiler.job import Job
from npu_visa.program import Buffer


def plan_hbm(graph: Graph, job: Job) -> None:
    target, (arguments, results) = job.target, job.signature
    homes = share_homes(graph, arguments, results)
    schedule_new_kernels(graph, own_target(graph, target))
    graph.buffers = [*arguments, *results, *_constant_buffers(graph, homes)]
    graph.placements = placements_of(homes, pack_into_scratch(graph, job, homes))


def _constant_buffers(graph: Graph, homes: list[Home]) -> list[Buffer]:
    """The constants that are in use become buffers, which hold their data from here on."""
    pinned = {tensor: home.buffer for home in homes for tensor in home.tensors}
    constants, graph.constants = graph.constants, {}
    return [buffer for tensor in constants if (buffer := pinned.get(tensor))]
