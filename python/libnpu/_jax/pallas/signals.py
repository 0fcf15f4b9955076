"""Asynchronous copies and semaphores, on one chip and between chips."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax._src import core
from jax._src.pallas import primitives

from libnpu._jax.pallas import memories, ops
from libnpu._jax.pallas.memories import Number, Ref, Region, number, region_of
from libnpu._jax.pallas.ops import Refusal
from libnpu._jax.pallas.plan import Plan

_COUNT = jax.ShapeDtypeStruct((), jnp.int32)


class Signals:
    """`mesh` gives the size of each axis of the chips."""

    def __init__(self, plan: Plan, mesh: Mapping[Any, int]) -> None:
        self._plan, self._mesh = plan, mesh

    def start_copy(self, eqn: Any, *args: Any) -> None:
        origin, to, arrived, left, device = _copy_of(eqn, args)
        if eqn.params["priority"]:
            self._plan.ignore("The priority of a copy", "each queue takes its copies in order")
        if device is None:
            if eqn.params.get("add"):
                memories.swap(to, memories.read(to) + memories.read(origin))
            else:
                memories.copy(to, origin)
            self._increment(arrived, _bytes_of(to))
            return
        if eqn.params.get("add"):
            raise Refusal("a remote copy that adds")
        chip, size = self._chip(device, eqn.params["device_id_type"]), _bytes_of(to)
        for semaphore in arrived, left:
            self._share(semaphore, size)
        for ref in to, origin:
            self._plan.reach(ref.memory)
        if self._plan.is_settled:
            ends = _strided(to), _strided(origin)
            memories.dma(ends[0], memories.matched(ends[1], ends[0]), chip)
            self._act("signal", arrived, size, chip, chip)
            self._act("signal_self", left, size, chip)

    def wait_for_copy(self, eqn: Any, *args: Any) -> None:
        _, to, semaphore, _, _ = _copy_of(eqn, args)
        self._decrement(semaphore, _bytes_of(to))

    def signal(self, eqn: Any, *args: Any) -> None:
        ref, transforms, amount, device, other_core = eqn.params["args_tree"].unflatten(args)
        semaphore = Ref(ref, transforms)
        if other_core is not None:
            raise Refusal("signalling another core; end the kernel where its cores must meet")
        if device is None:
            self._increment(semaphore, number(amount))
            return
        self._share(semaphore, 1)
        chip = self._chip(device, eqn.params["device_id_type"])
        self._act("signal", semaphore, number(amount), chip, chip)

    def wait(self, eqn: Any, *args: Any) -> None:
        ref, transforms, amount, *rest = eqn.params["args_tree"].unflatten(args)
        # Later releases of JAX give it as a parameter.
        decrement = rest[0] if rest else eqn.params["decrement"]
        semaphore = Ref(ref, transforms)
        self._decrement(semaphore, number(amount))
        if isinstance(decrement, jax.core.Tracer) or not decrement:
            self._increment(semaphore, jnp.where(decrement, 0, number(amount)))

    def read(self, eqn: Any, *args: Any) -> list[Any]:
        semaphore = Ref(*eqn.params["args_tree"].unflatten(args))
        if semaphore.memory.unit:
            raise Refusal("reading a semaphore that other chips signal")
        return list(self._act("count", semaphore, 0))

    def _increment(self, semaphore: Ref, amount: Number) -> None:
        if semaphore.memory.unit:
            self._act("signal_self", semaphore, amount, 0)
        else:
            self._act("count", semaphore, amount)

    def _decrement(self, semaphore: Ref, amount: Number) -> None:
        if semaphore.memory.unit:
            self._act("wait", semaphore, amount)
        else:
            self._act("count", semaphore, -amount)

    def _share(self, semaphore: Ref, amount: Number) -> None:
        if not isinstance(amount, int):
            raise Refusal("a remote copy of a traced size")
        self._plan.share(semaphore.memory, max(amount, 1))

    def _act(self, action: str, semaphore: Ref, amount: Number, *chips: Number) -> Any:
        if (unit := semaphore.memory.unit) and unit > 1:
            self._share(semaphore, amount)
            amount //= unit
        region = _strided(semaphore)
        index = sum((i * step for i, step in region.shifts), semaphore.memory.first + region.offset)
        if isinstance(amount, int) and abs(amount) >= 2**31:
            raise Refusal("a single copy of 2 GiB or more")
        results = [_COUNT] if action == "count" else []
        return ops.call("semaphore", action, [index, amount, *chips], *results)

    def _chip(self, device: Any, kind: Any) -> Number:
        """Chips are numbered along the mesh, with its last axis fastest."""
        mesh, chip = self._mesh, 0
        if kind is primitives.DeviceIdType.LOGICAL:
            return number(device)
        if isinstance(device, dict):
            places = {}
            for names, index in device.items():
                for name in reversed(names if isinstance(names, tuple) else (names,)):
                    if name not in mesh:
                        raise Refusal(f"reaching another core, along {name!r}")
                    places[name], index = index % mesh[name], index // mesh[name]
            device = [places[name] if name in places else jax.lax.axis_index(name) for name in mesh]
        if len(indices := jax.tree.leaves(device)) != len(mesh):
            raise Refusal(f"a device_id of {len(indices)} numbers on a mesh of {len(mesh)} axes")
        for index, size in zip(indices, mesh.values()):
            chip = chip * size + number(index)
        return chip


def _copy_of(eqn: Any, args: Any) -> tuple[Any, ...]:
    *refs, device = eqn.params["tree"].unflatten(args)
    return *(None if ref is None else Ref.of(ref) for ref in refs), device


def _strided(ref: Ref) -> Region:
    if (region := region_of(ref)) is None:
        raise Refusal("a semaphore, or a remote copy, that strides cannot describe")
    return region


def _bytes_of(ref: Ref) -> Number:
    if region := region_of(ref):
        return region.bytes
    aval = core.ShapedArray(ref.memory.shape, ref.memory.dtype)
    for transform in ref.transforms:
        aval = transform.transform_type(aval)
    return aval.size * aval.dtype.itemsize
