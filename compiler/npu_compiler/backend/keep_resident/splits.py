"""Choose how each kernel is split among the cores, together with its neighbours.

One kernel seldom gains by changing alone, since a tensor stays only if both its ends agree. So the
search tries proposals, each a set of options of several kernels that agree with each other. Any
kernel that loses by one may switch back, and it stands if the rest have gained.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from npu_compiler.backend.dialect.canonical import structure_of
from npu_compiler.backend.dialect.values import Partition
from npu_compiler.backend.keep_resident.options import (
    Option,
    factored_options,
    factoring_for,
    options_of,
)
from npu_compiler.backend.keep_resident.uses import Chain, LoopSpan, Port, Site, Uses
from npu_compiler.backend.memories import latency_of
from npu_visa.target import Target

# A load waits for its tensor's store only if that is within so many kernels.
_REACH = 3
# Of the shorter of traffic and compute, this part is not hidden, up to so many latencies.
_UNHIDDEN, _MAX_UNHIDDEN = 0.3, 6
# An invariant load is not quite free, so that splits which need less SRAM for it are preferred.
_MIN_SHARE = 0.05

Choice = tuple[Site, int]


class Splits:
    def __init__(self, uses: Uses, target: Target) -> None:
        self._uses, self._target = uses, target
        self._capacity = target.sram.bytes - min(uses.floors, default=0)
        self._slot = {port: i for site in uses.sites for i, port in enumerate(site.ports)}
        self._options: dict[Site, list[Option]] = {}
        self._chosen: dict[Site, Option] = {}
        # The partition of each port and the cost of each kernel, as now chosen.
        self._partitions: dict[Port, Partition | None] = {}
        self._costs: dict[Site, float] = {}
        self._unfitting = self._unfitting_shares()
        self._gather_options()
        self._affected = {site: self._neighbours(site) for site in self._options}
        self.choose()

    def option_of(self, site: Site) -> Option:
        return self._chosen[site]

    def partition_of(self, port: Port) -> Partition | None:
        return self._partitions.get(port)

    def is_forwarded(self, port: Port) -> bool:
        """Whether this load would find its elements where their writers left them."""
        if port.chain is None or (partition := self._partitions.get(port)) is None:
            return False
        return {*map(self._partitions.get, port.chain.writers)} == {partition}

    def saving(self, port: Port) -> float:
        """About how many cycles the load or store would save in all, if its tensor stayed."""
        wait = self._round_trip(port) if self._is_urgent(port) else 0
        return port.site.runs * (self._chosen[port.site].traffic[self._slot[port]] + wait)

    def restore(self, site: Site) -> bool:
        """Leave the kernel only the split of its own schedule, and say whether that is a change."""
        if site not in self._chosen or self._chosen[site] is self._options[site][0]:
            return False
        self._options[site] = self._options[site][:1]
        return True

    def choose(self) -> None:
        self._chosen, self._partitions, self._costs = {}, {}, {}
        self._switch({s: options[0] for s, options in self._options.items() if not s.is_fixed})
        for proposal in sorted(self._proposals(), key=len, reverse=True):
            self._try(proposal)

    def _switch(self, options: dict[Site, Option]) -> None:
        for site, option in options.items():
            self._chosen[site] = option
            self._partitions.update(zip(site.ports, option.partitions))
            for other in self._affected[site]:
                self._costs.pop(other, None)

    def _round_trip(self, port: Port) -> int:
        return 2 * latency_of(self._target, port.node.tensor.space) + self._target.barrier_cycles

    def _gather_options(self) -> None:
        """List each kernel's plain options, and those that match a neighbour's once factored."""
        sites = [
            s for s in self._uses.sites if not s.is_fixed and any(map(self._could_stay, s.ports))
        ]
        structures = {site: structure_of(site.kernel) for site in sites}
        known: dict[Hashable, list[Option]] = {}
        periods: dict[Chain | None, set[int]] = defaultdict(set)
        for site, key in structures.items():
            if key not in known:
                known[key] = self._worthwhile(site, options_of(site.kernel, self._target))
            self._options[site] = known[key]
            for option in known[key]:
                for port, partition in zip(site.ports, option.partitions):
                    if port.chain and partition and partition.is_exclusive:
                        periods[port.chain].add(partition.period)
        for site in sites:
            wanted = ((port.node, period) for port in site.ports for period in periods[port.chain])
            factorings = sorted({f for each in wanted if (f := factoring_for(site.kernel, *each))})
            if (key := (structures[site], *factorings)) not in known:
                more = (factored_options(site.kernel, each, self._target) for each in factorings)
                known[key] = self._worthwhile(site, sum(more, self._options[site]))
            self._options[site] = known[key]

    def _could_stay(self, port: Port) -> bool:
        is_reused = port.invariant_in or port.is_overwritten or (port.chain and port.chain.readers)
        return (
            bool(is_reused) and port.node.tensor.sram_bytes <= self._capacity * self._target.cores
        )

    def _unfitting_shares(self) -> dict[LoopSpan, float]:
        """For each loop, the share of its invariant bytes that there cannot be room for."""
        tensors = defaultdict(set)
        for port in (port for site in self._uses.sites for port in site.ports):
            if port.invariant_in and self._could_stay(port):
                tensors[port.invariant_in].add(port.node.tensor)
        room = self._capacity * self._target.cores
        totals = {span: sum(t.sram_bytes for t in each) for span, each in tensors.items()}
        return {span: max(1 - room / total, _MIN_SHARE) for span, total in totals.items()}

    def _worthwhile(self, site: Site, options: list[Option]) -> list[Option]:
        """The options that could gain more than they lose, without parts too large for SRAM."""
        own = options[0]
        most = own.compute + 2 * (sum(own.traffic) + max(map(self._round_trip, site.ports)))
        fitting = []
        for option in (option for option in options if option.compute <= most):
            parts = [
                p if p and p.bytes_of(port.node.tensor) <= self._capacity else None
                for port, p in zip(site.ports, option.partitions)
            ]
            fitting.append(option._replace(partitions=tuple(parts)))
        return fitting

    def _neighbours(self, site: Site) -> list[Site]:
        """The kernels whose cost depends on this one's choice, itself among them."""
        ports = [*site.ports]
        for port in site.ports:
            if chain := port.chain:
                ports += chain.writers + (chain.readers if port in chain.writers else [])
        return [*dict.fromkeys(port.site for port in ports)]

    def _is_urgent(self, port: Port) -> bool:
        """Whether it loads what has only just been stored."""
        if port.chain is None or port.invariant_in or port in port.chain.writers:
            return False
        return port.site.number - port.chain.writers[-1].site.number <= _REACH

    def _cost(self, site: Site) -> float:
        if (option := self._chosen.get(site)) is None:
            return 0
        # What is loaded ahead of the kernel hides behind none of its work.
        traffic, ahead, wait = 0.0, 0.0, 0
        for port, cycles, partition in zip(site.ports, option.traffic, option.partitions):
            chain = port.chain
            if chain and port in chain.writers:
                if (
                    chain.escapes
                    or not chain.readers
                    or not all(map(self.is_forwarded, chain.readers))
                ):
                    traffic += cycles
            elif not self.is_forwarded(port):
                span = port.invariant_in if partition else None
                traffic += cycles * (self._unfitting.get(span, 1) if span else 1)
                if self._is_urgent(port):
                    wait = max(wait, self._round_trip(port))
                if port.is_overwritten:
                    ahead += cycles
        unhidden = _UNHIDDEN * min(option.compute, traffic)
        unhidden = min(unhidden, _MAX_UNHIDDEN * self._target.hbm.latency_cycles)
        return site.runs * (max(option.compute + ahead, traffic) + unhidden + wait)

    def _total(self, sites: list[Site]) -> float:
        self._costs |= {site: self._cost(site) for site in sites if site not in self._costs}
        return sum([self._costs[site] for site in sites])

    def _proposals(self) -> list[dict[Site, Option]]:
        """Group the options of different kernels that divide some tensor alike."""
        keys: dict[Choice, list[Hashable]] = {}
        members: dict[Hashable, list[Choice]] = defaultdict(list)
        for site in self._chosen:
            for number, option in enumerate(self._options[site]):
                pairs = zip(site.ports, option.partitions)
                keys[site, number] = [(port.chain, p) for port, p in pairs if port.chain and p]
                for key in keys[site, number]:
                    members[key].append((site, number))
        proposals = []
        while keys:
            proposal: dict[Site, Option] = {}
            pending = [next(iter(keys))]
            for site, number in pending:
                if site not in proposal and (site, number) in keys:
                    proposal[site] = self._options[site][number]
                    for key in keys.pop((site, number)):
                        pending += members.pop(key, ())
            proposals.append(proposal)
        return proposals

    def _try(self, proposal: dict[Site, Option]) -> None:
        chosen = self._chosen
        before = {site: chosen[site] for site in proposal if chosen[site] is not proposal[site]}
        affected = [*dict.fromkeys(other for site in before for other in self._affected[site])]
        cost = self._total(affected)
        self._switch({site: proposal[site] for site in before})
        doubtful = [*before] if len(before) > 1 else []
        while doubtful:
            site = doubtful.pop()
            if site not in before or chosen[site] is before[site]:
                continue
            switched = self._total(self._affected[site])
            self._switch({site: before[site]})
            if self._total(self._affected[site]) <= switched:
                doubtful += self._affected[site]
            else:
                self._switch({site: proposal[site]})
        if self._total(affected) >= cost:
            self._switch(before)
