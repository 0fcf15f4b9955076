"""Runs a model's steps: on the device, or only for their cycles."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

import libnpu
import npu_compiler
from libnpu import _runtime
from libnpu._jax.staging import stage
from libnpu._llm import model
from libnpu._llm.batch import PAGE, Batch, Limits, Run, make_batch, pages_for
from libnpu._llm.config import Config
from libnpu._llm.weights import Weights, activation_type, split_axes
from libnpu._report.report import Report
from npu_visa.target import Target

_CACHE = PartitionSpec(None, model.CHIPS)


class Model(NamedTuple):
    config: Config
    # Arrays, or only their shapes.
    weights: Weights
    precision: str
    chips: int = 1

    def cache_shape(self, limits: Limits) -> jax.ShapeDtypeStruct:
        """That of the keys, and of the values."""
        c = self.config
        slots = (c.layers * limits.pages + pages_for(limits.tokens)) * PAGE
        shape = slots, max(c.kv_heads, self.chips), c.head_dim
        return jax.ShapeDtypeStruct(shape, activation_type(self.precision))

    @property
    def page_bytes(self) -> int:
        """On each chip, for all the layers."""
        cache = self.cache_shape(Limits(pages=1, tokens=0, predictions=0, length=0))
        return 2 * int(cache.size * cache.dtype.itemsize) // self.chips


class Result(NamedTuple):
    cycles: int
    joules: float  # Of all the chips.
    hbm_bytes: int
    # The likeliest tokens, for the runs' predictions in order, and all the logits.
    tokens: Sequence[int] = ()
    logits: Any = None


def _result_of(report: Report) -> Result:
    return Result(report.cycles, report.estimated_joules * report.chips, report.hbm_peak_bytes)


def _specs(weights: Weights) -> Any:
    def spec(axis: int | None) -> PartitionSpec:
        return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, model.CHIPS)

    return jax.tree.map(spec, split_axes(weights), is_leaf=lambda axis: axis is None)


def _program(m: Model, limits: Limits, mesh: Any) -> Any:
    fn: Any = functools.partial(model.step, m.config, limits.pages, m.chips)
    if m.chips > 1:
        specs = (_specs(m.weights), _CACHE, PartitionSpec()), (PartitionSpec(), _CACHE, _CACHE)
        fn = jax.shard_map(fn, mesh=mesh, in_specs=specs[0], out_specs=specs[1], check_vma=False)

    def step(weights: Weights, cache: model.Cache, batch: Batch) -> Any:
        return fn(weights, cache, batch)

    return jax.jit(step, donate_argnums=1)


def _shardings(m: Model, mesh: Any) -> Any:
    """Of the weights and of the cache."""
    specs = _specs(m.weights), (_CACHE, _CACHE)
    return jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs)


class Engine:
    """It holds the weights and the cache on these devices."""

    def __init__(self, m: Model, limits: Limits, devices: Sequence[Any]) -> None:
        mesh = Mesh(np.array(devices[: m.chips]), (model.CHIPS,))
        cache = m.cache_shape(limits)
        state = m.weights, (np.zeros(cache.shape, cache.dtype),) * 2
        place = _shardings(m, mesh) if m.chips > 1 else devices[0]
        self._weights, self._cache = jax.device_put(state, place, may_alias=False)
        self._step, self._limits = _program(m, limits, mesh), limits

    def run(self, runs: Sequence[Run]) -> Result:
        with libnpu.profile() as profile:
            batch = make_batch(runs, self._limits)
            tokens, logits, self._cache = self._step(self._weights, self._cache, batch)
            count = sum(run.predictions for run in runs)
            found = np.asarray(tokens)[:count].tolist(), np.asarray(logits)[:count]
        return _result_of(profile.report)._replace(tokens=found[0], logits=found[1])


class Timer:
    """The same programs, each compiled once and simulated without its values."""

    def __init__(self, m: Model, limits: Limits, target: Target) -> None:
        mesh = AbstractMesh((m.chips,), (model.CHIPS,))
        state = m.weights, (m.cache_shape(limits),) * 2
        self._state = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), state)
        if m.chips > 1:
            placed = self._state, _shardings(m, mesh)
            self._state = jax.tree.map(lambda x, where: x.update(sharding=where), *placed)
        self._step, self._limits = _program(m, limits, mesh), limits
        self._config, self._target = m.config, target
        self._binaries: dict[Any, tuple[bytes, Sequence[Any]]] = {}
        self._results: dict[Any, Result] = {}

    def run(self, runs: Sequence[Run]) -> Result:
        batch = make_batch(runs, self._limits)
        shapes = tuple(x.shape for x in jax.tree.leaves(batch))
        counts = tuple(int(plan.count) for plan in batch.attention.values())
        if shapes not in self._binaries:
            self._binaries[shapes] = self._compile(batch)
        if (shapes, counts) not in self._results:
            binary, loops = self._binaries[shapes]
            inputs = [loop if loop is None else np.int32(counts[loop]) for loop in loops]
            guess = {"*": self._expert_trips(len(batch.tokens))}
            report = _runtime.run(binary, inputs, timing_only=True, trip_counts=guess).report
            self._results[shapes, counts] = _result_of(report)
        return self._results[shapes, counts]

    def _compile(self, batch: Batch) -> tuple[bytes, Sequence[Any]]:
        """The binary, and for each argument the loop whose trips it counts, if any."""
        plans = {
            w: p._replace(count=np.int32(i)) for i, (w, p) in enumerate(batch.attention.items())
        }
        staged = stage(self._step, (*self._state, batch._replace(attention=plans)), {})
        return npu_compiler.compile(staged.module, self._target), staged.inputs

    def _expert_trips(self, tokens: int) -> int:
        """If the experts were chosen evenly."""
        c = self._config
        if not c.experts:
            return 0
        rows = tokens * c.active_experts
        return min(rows, c.experts) * math.ceil(rows / c.experts / model.expert_rows(c, tokens))
