"""Lower core StableHLO to the `npu` dialect: a kernel for each op that computes, and views."""

from __future__ import annotations

from npu_compiler.backend.dialect.canonical import canonicalize
from npu_compiler.backend.dialect.graph import Block, Graph, all_kernels, remove_dead_ops
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.structure import (  # noqa: F401  (Importing them registers their rules.)
    collectives,
    contraction,
    control,
    custom,
    elementwise,
    gather,
    movement,
    reduction,
    scatter,
)
from npu_compiler.backend.structure.rules import Lowering
from npu_compiler.backend.structure.views import View
from npu_compiler.mlir import ir, main_of
from npu_visa.program import Source
from npu_visa.target import Target


def build_graph(module: ir.Module, target: Target) -> Graph:
    graph = Graph([], {}, Block())
    lowering = Lowering(graph, target)
    entry = main_of(module).regions[0].blocks[0]
    graph.arguments += [Tensor(*lowering.type_of(argument)) for argument in entry.arguments]
    results = lowering.lower_block(entry, [View.of(tensor) for tensor in graph.arguments])
    lowering.source = lowering.source or Source("copy")
    graph.main.yields = [lowering.materialize(view) for view in results]
    remove_dead_ops(graph.main)
    for kernel in all_kernels(graph.main):
        canonicalize(kernel)
    return graph
