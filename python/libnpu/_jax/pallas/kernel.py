"""A kernel's body as a function of what lies in SRAM, and what that leaves in HBM."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import jax
from jax._src import config, core
from jax._src.pallas import core as pallas_core

from libnpu._jax.pallas.body import Body
from libnpu._jax.pallas.memories import Hbm, Memory, Sram
from libnpu._jax.pallas.ops import Refusal
from libnpu._jax.pallas.plan import Plan, is_semaphore
from libnpu._jax.pallas.random_bits import STATE, is_key


def are_alike(one: Any, other: Any) -> bool:
    maps = one.index_map_jaxpr, other.index_map_jaxpr
    is_same_map = str(maps[0]) == str(maps[1]) and not maps[0].consts
    return is_same_map and one.block_shape == other.block_shape


class Kernel:
    """Positions count the kernel's refs: tables, inputs, outputs and then scratch.

    `aliases` gives the output's position for an input's, and `mesh` the sizes of the chips' axes.
    """

    def __init__(
        self, jaxpr: Any, mapping: Any, aliases: Mapping[int, int], mesh: Mapping[Any, int]
    ) -> None:
        self._jaxpr, self._mapping, self._mesh = jaxpr, mapping, mesh
        self._tables = mapping.num_index_operands
        self._first_output = self._tables + mapping.num_inputs
        self._operands = self._first_output + mapping.num_outputs
        self.aliases = dict(aliases)
        self.plan = Plan(self._operands)
        # The tables and inputs in SRAM that the body changes.
        self.written: list[int] = []
        while not self.plan.is_settled:
            self.plan.start_trace()
            self.in_sram = [i for i in range(len(jaxpr.invars)) if self._is_in_sram(i)]
            refs = [jaxpr.invars[position].aval for position in self.in_sram]
            self.avals = [core.ShapedArray(ref.shape, ref.dtype) for ref in refs]
            self.avals += [STATE] if self.plan.is_random else []
            with config._check_vma(False):
                self.function = jax.make_jaxpr(lambda *contents: self._run(*contents))(*self.avals)

    def _block_of(self, position: int) -> Any:
        return self._mapping.block_mappings[position - self._tables]

    def _is_in_sram(self, position: int) -> bool:
        variable = self._jaxpr.invars[position]
        if position < self._tables and variable in self.plan.reached:
            raise Refusal("a remote copy of a scalar-prefetch operand")
        if position < self._tables or is_key(variable.aval):
            return True
        if position < self._operands:
            block = self._block_of(position)
            if math.prod(pallas_core._get_block_shape(block.block_shape)) != block.array_aval.size:
                if variable in self.plan.reached:
                    raise Refusal(f"a remote copy of a block of {block.origin}; leave it in pl.ANY")
                return True
        return not is_semaphore(variable.aval) and not self.plan.is_in_hbm(variable)

    def _run(self, *contents: Any) -> list[Any]:
        variables, held = self._jaxpr.invars, dict(zip(self.in_sram, contents))
        refs: list[Any] = [
            Sram(variable, held[i].shape, held[i].dtype, held[i])
            if i in held
            else self._elsewhere(i)
            for i, variable in enumerate(variables)
        ]
        key = Sram(None, STATE.shape, STATE.dtype, contents[-1]) if self.plan.is_random else None
        names = self._mapping.grid_names or ()
        names = [
            name
            for axis, name in enumerate(names)
            if len(names) < len(self._mapping.grid) or axis not in self._mapping.vmapped_dims
        ]
        Body(self.plan, names, self._mesh, key).run(self._jaxpr, refs)

        given = range(self._first_output)
        for position in given:  # The caller's array must not change, so the kernel takes a copy.
            if (
                isinstance(ref := refs[position], Hbm)
                and ref.is_written
                and position not in self.aliases
            ):
                self.aliases[position] = self.plan.hide(variables[position])
                self.plan.is_settled = False
        self.written = [i for i in given if i in held and refs[i].value is not held[i]]
        if any(position < self._tables and position in self.aliases for position in self.written):
            raise Refusal("writing to a scalar-prefetch operand that has an alias")
        for position in self.written:
            alias = self.aliases.get(position, -1)
            # An output that is never written holds nothing, so what its input holds is meant.
            if alias in held and refs[alias].value is held[alias]:
                if not are_alike(*(self._block_of(each) for each in (position, alias))):
                    raise Refusal("writing an output through an alias that has another BlockSpec")
                refs[alias].value = refs[position].value
        state = [refs[i] for i in held if i in self.written or i >= self._first_output]
        return [ref.value for ref in [*state, key] if ref]

    def _elsewhere(self, position: int) -> Memory:
        variable = self._jaxpr.invars[position]
        if position >= self._operands:
            return self.plan.allocate(variable)
        aval = variable.aval
        return Hbm(variable, aval.shape, aval.dtype, self.aliases.get(position, position))
