"""Lower core StableHLO to the `npu` dialect: a kernel for each op that computes.

    %t = transpose %x                   kernel [4, 8]:
    %y = negate %t             →            %0 = load %x[d0 + d1 * 4]
                                            store vneg(%0), %y[d0 * 8 + d1]

Data movement leaves no op. It becomes a view, whose strides end up in its users' loads. Integers
that steer loops, branches and slices are computed in registers.
"""

from __future__ import annotations

from itertools import chain, repeat

from npu_compiler.backend.dialect.canonical import canonicalize
from npu_compiler.backend.dialect.explain import at_line
from npu_compiler.backend.dialect.graph import Graph, all_kernels, remove_dead_ops
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.structure import (  # noqa: F401  (Importing them registers their rules.)
    collectives,
    contraction,
    control,
    convolution,
    elementwise,
    gather,
    grid,
    listing,
    movement,
    ragged_dot,
    reduction,
    scatter,
    sort,
)
from npu_compiler.backend.structure.host import materialize_in, values_on_host
from npu_compiler.backend.structure.rules import Lowering
from npu_compiler.backend.structure.views import View
from npu_compiler.job import Job
from npu_compiler.mlir import ir, main_of
from npu_visa.program import Source, Space


def structure(module: ir.Module, job: Job) -> Graph:
    graph = Graph()
    lowering = Lowering(graph, job.target)
    entry = main_of(module).regions[0].blocks[0]
    graph.arguments += [Tensor(*lowering.type_of(argument)) for argument in entry.arguments]
    for tensor, buffer in zip(graph.arguments, job.signature.arguments):
        tensor.space = buffer.space
    given = (value for value, tensor in zip(entry.arguments, graph.arguments) if tensor.is_on_host)
    lowering.on_host = values_on_host(main_of(module).operation, given)
    results = lowering.lower_block(entry, [View.of(tensor) for tensor in graph.arguments])
    lowering.source = lowering.source or Source("copy")
    spaces = chain((buffer.space for buffer in job.signature.results), repeat(Space.HBM))
    graph.main.yields = [materialize_in(lowering, *each) for each in zip(results, spaces)]
    remove_dead_ops(graph.main)
    for kernel in all_kernels(graph.main):
        canonicalize(kernel)
    job.ignored += (_lacking(name, [*ops], job) for name, ops in lowering.lacking.items())
    return graph


def _lacking(name: str, sources: list[Source | None], job: Job) -> str:
    first = sources[0] or Source("a product")
    more = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
    return (
        f"The array of {job.target.name} lacks {name}, so the vector engine runs "
        f"{first.op}{at_line(first)}{more}."
    )
