"""Carry out a plan. Each resident tensor shadows one in HBM, which goes if nothing needs it."""

from __future__ import annotations

from npu_compiler.backend.dialect.graph import Copy, Graph, Reside, While
from npu_compiler.backend.dialect.kernel import LOAD, STORE, Kernel, Node
from npu_compiler.backend.dialect.op import Op, all_blocks
from npu_compiler.backend.dialect.values import Tensor, Value
from npu_compiler.backend.keep_resident.placing import Plan
from npu_compiler.backend.keep_resident.uses import LoopSpan, Site, Uses


class Needs:
    """The tensors that must still be written to HBM."""

    def __init__(self, uses: Uses, plan: Plan) -> None:
        self.stored: set[Value] = set()
        # Values that a loop carries in SRAM alone, and that are stored once it has ended.
        self.spilled: set[Value] = set()
        self._shadowed = {chain.tensors[0] for chain in plan.carries}
        self._exits = {
            value: span.last for span in uses.loops.values() for value in span.op.carried
        }
        self._sources: dict[Value, list[tuple[Value | int, int]]] = {}
        pending: list[tuple[Value | int, int]] = []
        pending += [(value, position) for value, each in uses.needs.items() for position in each]
        for site in uses.sites:
            pending += [(tensor, site.position) for tensor in plan.fetches[site].values()]
            for port in site.ports:
                tensor = port.node.tensor
                if port not in plan.residents:
                    pending.append((tensor, site.position))
                if port.node.op == STORE and (prior := site.kernel.updates.get(tensor)):
                    self._sources[tensor] = [(prior, site.position)]
        for span in uses.loops.values():
            loop = span.op
            pending += [(tensor, span.first) for tensor in plan.fetches[span].values()]
            pending += [(value, span.first) for value in loop.initial]
            pending += [
                (value, span.first) for value in loop.carried if value not in self._shadowed
            ]
            for carried, yielded in zip(loop.carried, loop.body.yields):
                self._sources[carried] = [(yielded, span.last)]
        while pending:
            value, position = pending.pop()
            if value in self._shadowed and position > self._exits[value]:
                self.spilled.add(value)
            elif not isinstance(value, int) and value not in self.stored:
                self.stored.add(value)
                pending += self._sources.get(value, ())


def with_residents(site: Site, plan: Plan, needs: Needs) -> Kernel:
    kernel = site.kernel.copy()
    transfers = [node for node in kernel.nodes() if node.op in (LOAD, STORE)]
    for port, node in zip(site.ports, transfers):
        if (resident := plan.residents.get(port)) is None:
            continue
        if node.op == STORE and node.tensor in needs.stored:
            kernel.stores.append(
                Node(STORE, node.dtype, node.args, node.source, resident, node.access)
            )
        else:
            kernel.updates.pop(node.tensor, None)
            node.tensor = resident
    return kernel


def rewrite(
    graph: Graph, uses: Uses, plan: Plan, needs: Needs, kernels: dict[Site, Kernel]
) -> None:
    sites: dict[Op, Site] = {site.kernel: site for site in uses.sites}
    for block in [*all_blocks(graph.main)]:
        ops: list[Op] = []
        for op in block.ops:
            if isinstance(op, While):
                ops += _loop_with_copies(uses.loops[op], plan, needs)
            elif site := sites.get(op):
                ops += [*_fetches(plan, site, op), kernels[site]]
            else:
                ops.append(op)
        block.ops = ops
    graph.main.ops[:0] = [Reside(tensor) for tensor in dict.fromkeys(plan.residents.values())]


def _fetches(plan: Plan, ahead_of: LoopSpan | Site, op: Op) -> list[Op]:
    return [Copy(new, old, op.source) for new, old in plan.fetches[ahead_of].items()]


def _loop_with_copies(span: LoopSpan, plan: Plan, needs: Needs) -> list[Op]:
    loop, source = span.op, span.op.source
    before = _fetches(plan, span, loop)
    after: list[Op] = []
    dropped = []
    for chain, (found, left) in plan.carries.items():
        if not chain.carrier or chain.carrier[0] is not span:
            continue
        index, carried = chain.carrier[1], chain.tensors[0]
        initial = loop.initial[index]
        assert isinstance(initial, Tensor)
        before.append(Copy(found, initial, source))
        if left is not found:
            loop.body.ops.append(Copy(found, left, source))
        if carried not in needs.stored:
            dropped.append(index)
            if carried in needs.spilled:
                after.append(Copy(carried, found, source))
    for index in sorted(dropped, reverse=True):
        del loop.carried[index], loop.initial[index], loop.body.yields[index]
    return [*before, loop, *after]
