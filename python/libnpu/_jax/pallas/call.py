"""Lower `pallas_call` to a custom call that holds the kernel as ordinary StableHLO.

    custom_call @npu.grid(*dynamic extents, *tables, *inputs), which calls @index and @body
    func @index(*grid indices, *tables) -> where each block starts, dimension by dimension
    func @body(*tables, *inputs' blocks, *outputs' blocks, *scratch) -> those that it changes

Tables are the operands of scalar prefetch. The body takes the contents of the refs in SRAM as
values, and returns what they hold afterwards. It reaches those in HBM by DMA of its own.
"""

from __future__ import annotations

import functools
import importlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax._src import core, debugging
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import func
from jax._src.pallas import core as pallas_core
from jax._src.pallas import mpmd, primitives

from libnpu._jax.pallas.kernel import Kernel, are_alike
from libnpu._jax.pallas.ops import Refusal, tensor_type
from libnpu._jax.pallas.plan import is_semaphore
from libnpu._jax.pallas.random_bits import is_key
from npu_compiler.frontend.list_ignored import IGNORED_REQUESTS

# The package exports a function of the module's name.
_pallas_call: Any = importlib.import_module("jax._src.pallas.pallas_call")
_stock_lowering = _pallas_call._pallas_call_lowering
_PRINTS = {debugging.debug_effect, debugging.ordered_debug_effect}


def register(platform: str) -> None:
    def lower_on_any_platform(ctx: Any, *operands: Any, **params: Any) -> Any:
        is_ours = tuple(ctx.platforms or ctx.module_context.platforms) == (platform,)
        return (_lower_call if is_ours else _stock_lowering)(ctx, *operands, **params)

    # JAX makes a grid of a mesh of cores, and then calls this itself.
    _pallas_call._pallas_call_lowering = lower_on_any_platform
    for primitive, rule in (
        (primitives.program_id_p, functools.partial(_lower_query, "npu.program_id")),
        (primitives.num_programs_p, functools.partial(_lower_query, "npu.num_programs")),
        (mpmd.mpmd_map_p, mpmd._mpmd_map_fallback_lowering),
        (_pallas_call.pallas_call_p, _lower_call),
    ):
        mlir.register_lowering(primitive, rule, platform=platform)


def _lower_query(target: str, ctx: Any, *, axis: int) -> Any:
    scalar = ir.RankedTensorType.get([], ir.IntegerType.get_signless(32))
    call = mlir.custom_call(target, result_types=[scalar], operands=[], backend_config=str(axis))
    return call.results


def _lower_call(ctx: Any, *operands: Any, interpret: Any, **params: Any) -> Any:
    if interpret:
        return _stock_lowering(ctx, *operands, interpret=interpret, **params)
    jaxpr = params["jaxpr"]
    name = params["name"] or jaxpr.debug_info.func_name
    try:
        with params["grid_mapping"].trace_env():
            return _lower_grid(ctx, name, operands, params)
    except Refusal as refusal:
        where = refusal.where or jaxpr.debug_info.func_src_info
        raise NotImplementedError(
            f"cannot compile the Pallas kernel {name} ({where}): the NPU does not support {refusal}"
        ) from None


def _lower_grid(ctx: Any, name: str, operands: Sequence[Any], params: Any) -> Any:
    jaxpr, mapping = params["jaxpr"], params["grid_mapping"]
    _check_supported(jaxpr, mapping)
    tables, rank = mapping.num_index_operands, len(mapping.grid)
    first_output = tables + mapping.num_inputs
    aliases = {operand: first_output + i for operand, i in params["input_output_aliases"]}
    mesh = getattr(ctx.module_context.axis_context, "mesh", None)
    kernel = Kernel(jaxpr, mapping, aliases, dict(mesh.shape) if mesh else {})
    specs = dict(enumerate(mapping.block_mappings, tables))
    blocks = {position: specs[position] for position in kernel.in_sram if position in specs}

    def find_starts(*args: Any) -> Any:
        starts = {i: _starts_of(block, args[:rank], args[rank:]) for i, block in blocks.items()}
        # With the same values for its starts, the compiler sees that an alias moves in step.
        for source, alias in aliases.items():
            if source in blocks and alias in blocks and are_alike(blocks[source], blocks[alias]):
                starts[alias] = starts[source]
        return [start for each in starts.values() for start in each]

    indices = [core.ShapedArray((), jnp.int32)] * rank
    callbacks_before = len(ctx.module_context.host_callbacks)
    functions = [
        _emit_function(ctx, f"{name}_index", find_starts, [*indices, *kernel.avals[:tables]]),
        _emit_function(ctx, f"{name}_body", core.jaxpr_as_fun(kernel.function), kernel.avals),
    ]
    calls_host = len(ctx.module_context.host_callbacks) > callbacks_before
    parallel = _parallel_axes(name, mapping, params["mesh"] or params["compiler_params"])
    if (calls_host or kernel.plan.units) and any(mapping.grid[axis] != 1 for axis in parallel):
        does = "prints or calls the host" if calls_host else "reaches other chips"
        kernel.plan.ignore("Sharing the grid among cores", f"one core runs a kernel that {does}")
    hidden = [variable.aval for variable in kernel.plan.hidden]
    config = {
        "name": name,
        "extents": [extent if isinstance(extent, int) else None for extent in mapping.grid],
        "parallel": parallel,
        "visible": [axis for axis in range(rank) if axis not in mapping.vmapped_dims],
        "tables": tables,
        "blocks": [
            *(_describe(specs[i], i in kernel.written) if i in blocks else None for i in specs),
            *(None for _ in hidden),
        ],
        "aliases": [[alias - first_output, operand] for operand, alias in kernel.aliases.items()],
        "written_tables": [position for position in kernel.written if position < tables],
        "semaphores": kernel.plan.counts[False],
    }
    results = mlir.custom_call(
        "npu.grid",
        result_types=[tensor_type(aval) for aval in (*ctx.avals_out, *hidden)],
        operands=operands,
        backend_config=json.dumps(config),
        called_computations=functions,
        has_side_effect=bool(kernel.plan.units or jaxpr.effects & _PRINTS),
        extra_attributes=_ignored_requests(name, kernel.plan.ignored),
    ).results
    return list(results)[: len(ctx.avals_out)]


def _ignored_requests(name: str, ignored: Mapping[str, str]) -> dict[str, Any]:
    """The attribute from which the compiler lists them in the report."""
    reasons = {
        f"{what} in the Pallas kernel {name}": ir.StringAttr.get(why)
        for what, why in ignored.items()
    }
    return {IGNORED_REQUESTS: ir.DictAttr.get(reasons)} if reasons else {}


def _starts_of(block: Any, indices: Sequence[Any], tables: Sequence[Any]) -> list[Any]:
    starts = block.compute_start_indices_interpret(indices, *tables)
    starts = [
        jnp.asarray(start, jnp.int32) - getattr(dim, "padding", (0, 0))[0]
        for dim, start in zip(block.block_shape, starts, strict=True)
    ]
    return starts + [jnp.int32(0) for _ in _words_of(block)]


def _words_of(block: Any) -> list[int]:
    """The axes that an array of keys has in memory, beyond its own."""
    return list(core.physical_aval(block.array_aval).shape[block.array_aval.ndim :])


def _check_supported(jaxpr: Any, mapping: Any) -> None:
    operands = mapping.num_index_operands + len(mapping.block_mappings)
    for position, ref in enumerate(jaxpr.invars):
        kinds = jax.dtypes.extended, jnp.complexfloating
        is_odd = any(jax.dtypes.issubdtype(ref.aval.dtype, kind) for kind in kinds)
        is_scratch = position >= operands
        if is_odd and not is_key(ref.aval) and not (is_semaphore(ref.aval) and is_scratch):
            raise Refusal(f"operands of {ref.aval.dtype}")
    dims = (pallas_core.Blocked, pallas_core.Element, pallas_core.Squeezed)
    for block in mapping.block_mappings:
        is_plain = all(isinstance(dim, dims) for dim in block.block_shape)
        if not is_plain or getattr(block, "transforms", False):
            raise Refusal(f"the block {block.block_shape} of {block.origin}")
        if 0 in pallas_core._get_block_shape(block.block_shape):
            raise Refusal(f"the empty block of {block.origin}")


def _parallel_axes(name: str, mapping: Any, declaration: Any) -> list[int]:
    """Those that the author or a mesh of cores declares so, and those that `vmap` added."""
    own = [axis for axis in range(len(mapping.grid)) if axis not in mapping.vmapped_dims]
    semantics = getattr(declaration, "dimension_semantics", None) or ["arbitrary"] * len(own)
    if len(semantics) != len(own):
        raise ValueError(
            f"the grid of {name} has {len(own)} axes, and its dimension_semantics {len(semantics)}"
        )
    kinds = [str(getattr(kind, "value", kind)) for kind in semantics]
    declared = [axis for axis, kind in zip(own, kinds, strict=True) if kind.endswith("parallel")]
    return sorted([*mapping.vmapped_dims, *declared])


def _describe(block: Any, is_written: bool) -> dict[str, Any]:
    shape = [int(size) for size in pallas_core._get_block_shape(block.block_shape)]
    dims = zip(block.block_shape, shape, block.array_aval.shape, strict=True)
    revisit = block.pipeline_mode.revisit if block.pipeline_mode else None
    overhangs = [isinstance(dim, pallas_core.Element) or n % size > 0 for dim, size, n in dims]
    return {
        "name": block.origin,
        "shape": shape + _words_of(block),
        "overhangs": overhangs + [False for _ in _words_of(block)],
        "slots": block.pipeline_mode.buffer_count if block.pipeline_mode else None,
        "is_written": is_written,
        "is_left_for_good": revisit is pallas_core.RevisitMode.IMMEDIATE,
    }


def _emit_function(ctx: Any, name: str, fn: Callable[..., Any], avals: Sequence[Any]) -> str:
    """Add `fn` to the module, and give its symbol."""
    types = [tensor_type(aval) for aval in avals]
    function = func.FuncOp(name, (types, []), visibility="private", ip=ctx.module_context.ip)
    symbol = ctx.module_context.symbol_table.insert(function)
    inner = ctx.replace(
        avals_in=avals, const_lowering={}, tokens_in=mlir.TokenSet(), tokens_out=None
    )
    entry = function.add_entry_block()
    with ir.InsertionPoint(entry):
        results = list(mlir.lower_fun(fn)(inner, *entry.arguments))
        func.return_(results)
    signature = ir.FunctionType.get(types, [result.type for result in results])
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
    return str(symbol.value)
