"""Who writes and who reads each tensor, and so which could stay in SRAM.

The program's ops are numbered in order, by their positions. Each kernel is a `Site`, and each of
its loads and stores is a `Port`. A `Chain` joins the stores that fill one piece of memory to the
loads that read it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from npu_compiler.backend.allocation.liveness import clashes_in
from npu_compiler.backend.allocation.timeline import ASSUMED_TRIPS, SMALL_OPS
from npu_compiler.backend.dialect.graph import (
    Case,
    Graph,
    While,
    sliced_kernels,
)
from npu_compiler.backend.dialect.kernel import LOAD, STORE, Kernel, Node
from npu_compiler.backend.dialect.op import Block, values_among
from npu_compiler.backend.dialect.schedule import Schedule
from npu_compiler.backend.dialect.values import Tensor, Value
from npu_compiler.backend.tile.search import is_chosen_by_search
from npu_visa.target import Target


@dataclass(slots=True, eq=False)
class LoopSpan:
    """A loop, and the positions of its entry and its exit."""

    op: While
    first: int
    last: int = 0


@dataclass(slots=True, eq=False)
class Site:
    """A kernel, and where it stands."""

    kernel: Kernel
    # The schedule that is best for it alone.
    schedule: Schedule
    position: int
    # How many kernels come before it.
    number: int
    block: Block
    # The loops around it, outermost first.
    loops: tuple[LoopSpan, ...]
    # It keeps its schedule, and its tensors in HBM.
    is_fixed: bool = False
    ports: list[Port] = field(default_factory=list)

    @property
    def runs(self) -> int:
        return int(ASSUMED_TRIPS ** len(self.loops))


@dataclass(slots=True, eq=False)
class Port:
    """A load or a store."""

    site: Site
    node: Node
    chain: Chain | None = None
    # For a load that each trip repeats: the loop that it could be done ahead of.
    invariant_in: LoopSpan | None = None
    # It loads a loop's value that its own kernel replaces. Unless it is done ahead of the kernel,
    # the new value must be stored elsewhere and then copied.
    is_overwritten: bool = False


@dataclass(slots=True, eq=False)
class Chain:
    """What kernels write into one memory: a tensor, its updates, and the loop value it becomes."""

    tensors: list[Tensor]
    writers: list[Port] = field(default_factory=list)
    readers: list[Port] = field(default_factory=list)
    # The loop that carries it, and its place among that loop's values.
    carrier: tuple[LoopSpan, int] | None = None
    # Something other than a kernel's load needs it, each time that it is written.
    escapes: bool = False


class Uses:
    def __init__(self, graph: Graph, target: Target, min_room: int) -> None:
        self._target, self._min_room = target, min_room
        self.sites: list[Site] = []
        self.loops: dict[While, LoopSpan] = {}
        # For each position, the SRAM that must be left to the op there.
        self.floors: list[int] = []
        # Where ops need each tensor, other than to load it, update it or carry it on.
        self.needs: dict[Value, list[int]] = defaultdict(list)
        self._loads: dict[Tensor, list[Port]] = defaultdict(list)
        self._passed_on: dict[Value, list[int]] = defaultdict(list)
        self._defined: dict[Value, int] = {}
        # The tensors of which a part has never been written.
        self._begun: set[Value] = set()
        self._walk(graph.main, ())
        self._need(graph.main.yields)
        self.chains = self._chains()
        for site in self.sites:
            for port in site.ports:
                port.invariant_in = self._invariant_in(port)
            for port in _overwritten(site):
                port.is_overwritten = True

    def concede(self, site: Site, room: int) -> None:
        """A kernel was too slow in this much room. Leave it more, and in the end leave it alone."""
        wanted = site.schedule.predicted.sram_bytes
        if site.is_fixed or room >= wanted:
            site.is_fixed, self.floors[site.position] = True, wanted
        else:
            self.floors[site.position] = min(2 * room, wanted)

    def _step(self, floor: int = 0) -> int:
        self.floors.append(max(floor, self._min_room))
        return len(self.floors) - 1

    def _need(self, values: Iterable[Value | int]) -> None:
        for value in values_among(values):
            self.needs[value].append(len(self.floors))

    def _walk(self, block: Block, loops: tuple[LoopSpan, ...]) -> None:
        sliced = sliced_kernels(block)
        for op in block.ops:
            if isinstance(op, Kernel):
                self._kernel(op, block, loops, is_sliced=op in sliced)
            elif isinstance(op, While):
                self._loop(op, loops)
            elif isinstance(op, Case):
                for branch in op.branches:
                    self._walk(branch, loops)
                    self._need(branch.yields)
                self._defined |= dict.fromkeys(op.outputs, self._step())
            else:
                self._need(op.operands())
                position = self._step(0 if isinstance(op, SMALL_OPS) else self._target.sram.bytes)
                self._defined |= dict.fromkeys(op.results(), position)

    def _loop(self, op: While, loops: tuple[LoopSpan, ...]) -> None:
        self.loops[op] = span = LoopSpan(op, self._step())
        self._defined |= dict.fromkeys(op.carried, span.first)
        for value in values_among(op.initial):
            self._passed_on[value].append(span.first)
        for block in op.regions():
            self._walk(block, (*loops, span))
        span.last = self._step()
        for value in values_among(op.body.yields):
            self._passed_on[value].append(span.last)

    def _kernel(
        self, kernel: Kernel, block: Block, loops: tuple[LoopSpan, ...], is_sliced: bool
    ) -> None:
        assert kernel.schedule is not None
        is_fixed = is_sliced or not is_chosen_by_search(kernel, self._target)
        floor = kernel.schedule.predicted.sram_bytes if is_fixed else 0
        position = self._step(self._target.sram.bytes if is_sliced else floor)
        site = Site(kernel, kernel.schedule, position, len(self.sites), block, loops, is_fixed)
        site.ports = [Port(site, node) for node in kernel.nodes() if node.op in (LOAD, STORE)]
        self.sites.append(site)
        for port in site.ports:
            if port.node.op == LOAD:
                self._loads[port.node.tensor].append(port)
        for tensor, prior in kernel.updates.items():
            if prior is None:
                self._begun.add(tensor)
            else:
                self._passed_on[prior].append(position)
        self._defined |= dict.fromkeys(kernel.outputs, position)

    def _chains(self) -> list[Chain]:
        chains: dict[Tensor, Chain] = {}
        for site in self.sites:
            for port in site.ports:
                if port.node.op == STORE and (chain := self._chain_for(port, chains)):
                    chain.writers.append(port)
                    chain.tensors.append(port.node.tensor)
                    chains[port.node.tensor] = chain
        for span in self.loops.values():
            for index in range(len(span.op.carried)):
                self._carry(span, index, chains)
        whole = [chain for chain in dict.fromkeys(chains.values()) if self._is_whole(chain)]
        for chain in whole:
            chain.readers = [port for tensor in chain.tensors for port in self._loads[tensor]]
            for port in (*chain.writers, *chain.readers):
                port.chain = chain
            last = chain.writers[-1].node.tensor
            carries = 1 if chain.carrier else 0
            chain.escapes = bool(self.needs[last]) or len(self._passed_on[last]) > carries
        return whole

    def _chain_for(self, store: Port, chains: dict[Tensor, Chain]) -> Chain | None:
        """An update joins its prior's chain, if nothing else has a use for the prior."""
        site = store.site
        if store.node.tensor.is_on_host:
            return None
        if (prior := site.kernel.updates.get(store.node.tensor)) is None:
            return Chain([])
        span = site.loops[-1] if site.loops else None
        is_carried = span and prior in span.op.carried and site.block is span.op.body
        end = span.last if span and is_carried else len(self.floors)
        others = [*self.needs[prior], *self._passed_on[prior]]
        others += [port.site.position for port in self._loads[prior]]
        if sum(position <= end for position in others) > 1:
            return None
        if is_carried:
            return Chain([prior])
        chain = chains.get(prior)
        return chain if chain and chain.writers[-1].site.block is site.block else None

    def _carry(self, span: LoopSpan, index: int, chains: dict[Tensor, Chain]) -> None:
        carried, yielded = span.op.carried[index], span.op.body.yields[index]
        chain = chains.get(yielded) if isinstance(yielded, Tensor) else None
        if chain is None or chain.carrier or chain.writers[0].site.block is not span.op.body:
            return
        if span.op.initial[index] in self._begun:
            return  # All of it would be fetched.
        assert isinstance(carried, Tensor) and isinstance(yielded, Tensor)
        is_alike = (carried.dtype, carried.size) == (yielded.dtype, yielded.size)
        if is_alike and (self._is_whole(chain) or chain.tensors[0] is carried):
            chain.carrier = span, index
            chain.tensors = [carried, *(port.node.tensor for port in chain.writers)]

    def _is_whole(self, chain: Chain) -> bool:
        """Whether all its contents come from its own writers, or from the loop that carries it."""
        first = chain.writers[0]
        return bool(chain.carrier) or not first.site.kernel.updates.get(first.node.tensor)

    def _invariant_in(self, port: Port) -> LoopSpan | None:
        """The outermost loop that this load could be done ahead of, if any."""
        node, site = port.node, port.site
        if node.op != LOAD or not site.loops:
            return None
        defined = self._defined.get(node.tensor, -1)
        loops = [span for span in site.loops if defined < span.first and self._is_open(span)]
        shifts = [self._defined.get(register, -1) for register, _ in node.access.shifts]
        if not loops or (len(loops) == 1 and max(shifts, default=-1) >= loops[0].first):
            return None  # Each trip reads another slice.
        loads = (other.node for other in site.ports if other.node.tensor is node.tensor)
        is_most = 2 * sum(site.kernel.size(load.access.axes) for load in loads) >= node.tensor.size
        return loops[0] if is_most or shifts else None

    def _is_open(self, span: LoopSpan) -> bool:
        """Whether a tensor could stay all through the loop, as no op in it takes all of SRAM."""
        return max(self.floors[span.first : span.last]) < self._target.sram.bytes


def _overwritten(site: Site) -> list[Port]:
    """The kernel's loads of a loop's value that it also replaces, and cannot replace in place."""
    if not site.loops or site.block is not site.loops[-1].op.body:
        return []
    loop = site.loops[-1].op
    passed = set(zip(loop.body.yields, loop.carried))
    tensors = {
        load.tensor for s, load in clashes_in(site.kernel) if (s.tensor, load.tensor) in passed
    }
    return [port for port in site.ports if port.node.tensor in tensors]
