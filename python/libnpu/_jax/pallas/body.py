"""Trace a kernel's body again, as a function of values.

A ref in SRAM becomes the array that it holds, which loops and branches carry. All that reaches
further becomes one of the calls of `ops.py`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax._src import core, source_info_util
from jax._src.interpreters import mlir
from jax._src.pallas import primitives
from jax._src.state import discharge, types

from libnpu._jax.pallas import memories, random_bits
from libnpu._jax.pallas.memories import Memory, Ref, Sram
from libnpu._jax.pallas.ops import Refusal
from libnpu._jax.pallas.plan import Plan
from libnpu._jax.pallas.signals import Signals

_CALLS = "jit pjit closed_call core_call checkpoint remat2 custom_jvp_call custom_vjp_call"
# These only advise the TPU's compiler.
_HINTS = "add_dependency dma_prefetch"


class Body:
    """`grid_names` are of the axes that `program_id` numbers. `key` is the generator's state."""

    def __init__(
        self, plan: Plan, grid_names: Sequence[Any], mesh: Mapping[Any, int], key: Sram | None
    ) -> None:
        self._plan, self._grid_names, self._key = plan, list(grid_names), key
        signals, generator = Signals(plan, mesh), random_bits.Generator(plan, key)
        self._structures: dict[str, Callable[..., Any]] = {
            "cond": self._cond,
            "while": self._while,
            "scan": self._scan,
            **dict.fromkeys(_CALLS.split(), self._call),
        }
        self._rules: dict[str, Callable[..., Any]] = {
            "get": _get,
            "swap": _swap,
            "run_scoped": self._run_scoped,
            "axis_index": self._axis_index,
            "dma_start": signals.start_copy,
            "dma_wait": signals.wait_for_copy,
            "semaphore_signal": signals.signal,
            "semaphore_wait": signals.wait,
            "semaphore_read": signals.read,
            "get_barrier_semaphore": lambda eqn: [plan.semaphores("barrier", ())],
            "prng_seed": generator.seed,
            "prng_random_bits": generator.draw,
            "prng_split": random_bits.split_key,
            "prng_join": random_bits.join_key,
            "random_bits": self._on_key,
            "random_fold_in": self._on_key,
            "delay": lambda *_: plan.ignore("pl.delay", "it takes no cycles"),
            "trace_value": lambda *_: plan.ignore("pltpu.trace_value", "traces hold no values"),
            **dict.fromkeys(_HINTS.split(), lambda *_: None),
        }

    def run(self, code: Any, args: Sequence[Any]) -> list[Any]:
        """`code` is a jaxpr, closed or not. If `args` leave out its constants, it holds them."""
        jaxpr = getattr(code, "jaxpr", code)
        variables = [*jaxpr.constvars, *jaxpr.invars]
        constants = code.consts if len(args) < len(variables) else ()
        values = dict(zip(variables, [*constants, *args], strict=True))

        def value_of(atom: Any) -> Any:
            return atom.val if isinstance(atom, core.Literal) else values[atom]

        for eqn in jaxpr.eqns:
            source = eqn.source_info
            stack = source_info_util.current_name_stack() + source.name_stack
            with source_info_util.user_context(source.traceback, name_stack=stack), eqn.ctx.manager:
                try:
                    results = self._apply(eqn, [*map(value_of, eqn.invars)])
                except Refusal as refusal:
                    refusal.where = refusal.where or source_info_util.summarize(source)
                    raise
            values.update(zip(eqn.outvars, results or ()))
        return [*map(value_of, jaxpr.outvars)]

    def _apply(self, eqn: Any, args: list[Any]) -> Any:
        name, has_refs = eqn.primitive.name, any(isinstance(each, Memory) for each in args)
        if name in self._rules:
            return self._rules[name](eqn, *args)
        if name in self._structures and (has_refs or self._holds_ours(eqn)):
            return self._structures[name](eqn, *args)
        if has_refs:
            return _discharged(eqn, args)
        if not _has_lowering(eqn.primitive):
            raise Refusal(f"the primitive {name}")
        return _bound(eqn, *args)

    def _holds_ours(self, eqn: Any) -> bool:
        inner = (each for jaxpr in core.jaxprs_in_params(eqn.params) for each in jaxpr.eqns)
        return any(each.primitive.name in self._rules or self._holds_ours(each) for each in inner)

    def _carrying(self, args: Sequence[Any]) -> _Carried:
        refs = (each for each in (self._key, *args) if isinstance(each, Sram))
        return _Carried([*dict.fromkeys(refs)])

    def _call(self, eqn: Any, *args: Any) -> list[Any]:
        return self.run(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], args)

    def _cond(self, eqn: Any, index: Any, *args: Any) -> Any:
        carried = self._carrying(args)
        branches = [
            carried.around(functools.partial(self.run, each, args))
            for each in eqn.params["branches"]
        ]
        carried.values, results = lax.switch(index, branches, carried.values)
        return results

    def _while(self, eqn: Any, *args: Any) -> Any:
        first = eqn.params["cond_nconsts"]
        end, carried = first + eqn.params["body_nconsts"], self._carrying(args)
        test = carried.around(
            lambda xs: self.run(eqn.params["cond_jaxpr"], [*args[:first], *xs])[0]
        )
        step = carried.around(
            lambda xs: self.run(eqn.params["body_jaxpr"], [*args[first:end], *xs])
        )
        carried.values, results = lax.while_loop(
            lambda state: test(*state)[1],
            lambda state: step(*state),
            (carried.values, [*args[end:]]),
        )
        return results

    def _scan(self, eqn: Any, *args: Any) -> Any:
        params, carried = eqn.params, self._carrying(args)
        first, count = _scan_counts(params, args)
        if any(isinstance(each, Memory) for each in args[first:]):
            raise Refusal("scanning over a ref")

        def step(state: Any, xs: Any) -> Any:
            run = carried.around(lambda: self.run(params["jaxpr"], [*args[:first], *state[1], *xs]))
            values, results = run(state[0])
            return (values, results[:count]), results[count:]

        initial = carried.values, [*args[first : first + count]]
        options = {name: params[name] for name in ("length", "reverse", "unroll")}
        (carried.values, finals), ys = lax.scan(step, initial, args[first + count :], **options)
        return [*finals, *ys]

    def _run_scoped(self, eqn: Any, *args: Any) -> list[Any]:
        jaxpr = eqn.params["jaxpr"]
        if eqn.params.get("collective_axes"):
            raise Refusal("memory that cores allocate together")
        refs = [*jaxpr.constvars, *jaxpr.invars][len(args) :]
        return self.run(jaxpr, [*args, *map(self._plan.allocate, refs)])

    def _on_key(self, eqn: Any, *args: Any) -> list[Any]:
        if (definition := random_bits.definition_of(eqn, *args)) is None:
            return _bound(eqn, *args)
        return self.run(definition, args)

    def _axis_index(self, eqn: Any) -> list[Any]:
        if (name := eqn.params["axis_name"]) not in self._grid_names:
            return _bound(eqn)
        return [primitives.program_id_p.bind(axis=self._grid_names.index(name))]


class _Carried:
    """The refs that a loop or a branch may change. JAX leaves out those that it does not."""

    def __init__(self, refs: list[Sram]) -> None:
        self._refs = refs

    @property
    def values(self) -> list[Any]:
        return [ref.value for ref in self._refs]

    @values.setter
    def values(self, values: Sequence[Any]) -> None:
        for ref, value in zip(self._refs, values, strict=True):
            ref.value = value

    def around(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def with_values(values: Sequence[Any], *args: Any) -> Any:
            self.values = values
            results = run(*args)
            return self.values, results

        return with_values


def _scan_counts(params: Mapping[str, Any], args: Sequence[Any]) -> tuple[int, int]:
    """How many constants and carried values it has. Later releases of JAX give them as a tree."""
    if "ft_in" not in params:
        return params["num_consts"], params["num_carry"]
    constants, carried, _ = params["ft_in"].update(args).unpack()
    return len(constants), len(carried)


def _has_lowering(primitive: Any) -> bool:
    return primitive in mlir._lowerings or primitive in mlir._platform_specific_lowerings["npu"]


def _bound(eqn: Any, *args: Any) -> list[Any]:
    results = eqn.primitive.bind(*args, **eqn.primitive.get_bind_params(eqn.params))
    return list(results) if eqn.primitive.multiple_results else [results]


def _get(eqn: Any, memory: Memory, *indices: Any) -> list[Any]:
    return [memories.read(Ref(memory, eqn.params["tree"].unflatten(indices)))]


def _swap(eqn: Any, memory: Memory, value: Any, *indices: Any) -> list[Any]:
    ref = Ref(memory, eqn.params["tree"].unflatten(indices))
    return [memories.swap(ref, jnp.asarray(value, eqn.invars[1].aval.dtype), wants_old=True)]


def _discharged(eqn: Any, args: Sequence[Any]) -> list[Any]:
    """By JAX's own rule, on the whole of each ref."""
    refs = [each for each in args if isinstance(each, Memory)]
    values = [memories.read(Ref(each)) if isinstance(each, Memory) else each for each in args]
    avals = [
        types.AbstractRef(jax.typeof(value)) if isinstance(each, Memory) else jax.typeof(value)
        for each, value in zip(args, values)
    ]
    try:
        jaxpr = jax.make_jaxpr(functools.partial(_bound, eqn))(*avals)
        pure = discharge.discharge_state(jaxpr)
    except NotImplementedError:
        raise Refusal(f"the primitive {eqn.primitive.name}") from None
    results = core.eval_jaxpr(pure.jaxpr, pure.consts, *values)
    if any(isinstance(effect, types.WriteEffect | types.AccumEffect) for effect in eqn.effects):
        for memory, value in zip(refs, results[len(eqn.outvars) :], strict=True):
            memories.swap(Ref(memory), value)
    return list(results[: len(eqn.outvars)])
