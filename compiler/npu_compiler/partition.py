"""Split a sharded program into the one that each chip runs, by XLA's own SPMD partitioner.

The partitioner comes first in XLA's CPU compiler, which is made to fail just after it. Where it
cannot split a program, every chip computes whole arrays and keeps its own shards of the results.
"""

from __future__ import annotations

import contextlib
import re

from npu_compiler import bytecode, mlir
from npu_compiler.annotations import (
    ARG_ATTRS,
    RES_ATTRS,
    annotations_of,
    mark_donors,
    set_annotations,
    take_donors,
)
from npu_compiler.errors import CompileError, UnsupportedError
from npu_compiler.frontend import builder as b
from npu_compiler.frontend import shardings
from npu_compiler.frontend.attributes import value_of
from npu_compiler.frontend.blocks import (
    block_of,
    is_used,
    results_of,
    terminator_of,
    update_type,
)
from npu_compiler.frontend.device_counts import (
    PARTITIONED,
    PARTITIONS,
    REPLICAS,
    check_chip_count,
    count_of,
    set_count,
)
from npu_compiler.frontend.guard_partitioning import guard_partitioning
from npu_compiler.frontend.layouts import ENTRY_PREFIX, put_layouts, take_layouts
from npu_compiler.frontend.list_ignored import ignored_in, record_ignored
from npu_compiler.frontend.memory_kinds import kinds_of, mark_kinds
from npu_compiler.frontend.rules.precision import expand_dot_algorithms
from npu_compiler.frontend.seal_kernels import seal_kernels, unseal_kernels
from npu_compiler.frontend.seal_placements import seal_placements, unseal_placements
from npu_compiler.job import Job
from npu_compiler.mlir import ir
from npu_compiler.run_partitioner import (
    PartitionerCrash,
    PartitionerError,
    Settings,
    run_partitioner,
)
from npu_visa.dtypes import F32

_OUTPUT_SHARDING = "mhlo.spmd_output_sharding"
_RESULT_LAYOUTS = [f"{ENTRY_PREFIX}result_{part}" for part in ("layout", "tiles")]
# The last version of StableHLO in which groups can only be lists of devices.
_DENSE_GROUPS = "1.13.0"


def partition(module: ir.Module, job: Job) -> ir.Module:
    if (count := partitions_of(module, job.options.partitions)) > 1:
        module = split(module, count)
    job.ignored += _ignored_shardings(module)
    return module


def partitions_of(module: ir.Module, given: int | None = None) -> int:
    """How many the module has yet to be split into, where the compile options say `given`."""
    if _is_partitioned(module):
        return 1
    if given or PARTITIONS in module.operation.attributes:
        return count_of(module, PARTITIONS, given)
    check_chip_count(spanned := shardings.devices_spanned(module))
    return spanned


def _is_partitioned(module: ir.Module) -> bool:
    """By us, or by XLA before it was dumped."""
    return any(name in module.operation.attributes for name in (PARTITIONED, _OUTPUT_SHARDING))


def _ignored_shardings(module: ir.Module) -> list[str]:
    """For the report, once the module is that of one chip."""
    if not _is_partitioned(module) and (spanned := shardings.devices_spanned(module)) > 1:
        return [f"Shardings over {spanned} devices are ignored, as the program has one partition."]
    return []


def split(module: ir.Module, count: int, framework_options: bytes = b"") -> ir.Module:
    """The program of one of `count` chips. Its attributes give the shardings that were settled on.

    `framework_options` is XLA's CompileOptionsProto. The module is left unfit for use.
    """
    if (spanned := shardings.devices_spanned(module)) not in (1, count):
        raise CompileError(f"the program has {count} partitions, but is sharded over {spanned}")
    main = mlir.main_of(module)
    settings = _settings(module, count, framework_options)
    ignored, replicas = ignored_in(module), count_of(module, REPLICAS)
    expand_dot_algorithms(module)
    donors = take_donors(main)  # XLA would drop some.
    layouts = take_layouts(module)
    mark_kinds(module, kinds := kinds_of(module), is_marked=False)
    _plant_stop(main)
    seal_kernels(module)
    has_placements = seal_placements(module, kinds)
    guard_partitioning(module, count)
    mlir.run_pipeline(f"stablehlo-compatibility-expander{{target={_DENSE_GROUPS}}}", module)
    local = _split_or_replicate(module, settings)
    _remove_stop(local)
    if has_placements:
        unseal_placements(local)
    unseal_kernels(local)
    record_ignored(ignored + ignored_in(local), local)
    mark_donors(mlir.main_of(local), donors)
    put_layouts(local, layouts)
    mark_kinds(local, kinds)
    set_count(local, REPLICAS, replicas)
    set_count(local, PARTITIONS, count)
    local.operation.attributes[PARTITIONED] = ir.UnitAttr.get()
    return local


def _run_xla(module: ir.Module, settings: Settings, *ignored: str) -> ir.Module:
    local = bytecode.read(run_partitioner(mlir.bytecode_of(module), settings))
    record_ignored(list(ignored), local)
    return local


def _split_soundly(module: ir.Module, settings: Settings) -> ir.Module:
    """XLA sums the parts of a split filter over all chips, even those that hold the same part."""
    local, filters = _run_xla(module, settings), shardings.filter_sizes(module)
    if filters and shardings.has_several_axes(module) and shardings.filter_sizes(local) != filters:
        shardings.keep_filters_whole(module, settings.uses_shardy)
        return _run_xla(
            module,
            settings,
            "The sharding of a convolution's filter along a spatial axis is ignored, because XLA's "
            "partitioner may get it wrong on a mesh of several axes.",
        )
    return local


def _split_or_replicate(module: ir.Module, settings: Settings) -> ir.Module:
    try:
        return _split_soundly(module, settings)
    except PartitionerError as error:
        failure = error
    if not shardings.has_partial_sums(module):
        shardings.replicate(module, settings.uses_shardy)
        with contextlib.suppress(PartitionerError):
            return _run_xla(
                module,
                settings,
                "The shardings within the program are ignored, and every chip computes whole "
                f"arrays, because XLA's partitioner failed ({failure}).",
            )
    if isinstance(failure, PartitionerCrash):
        raise UnsupportedError(
            f"a fault in XLA's partitioner keeps it from splitting the program ({failure}); "
            "other shardings may avoid it"
        )
    raise CompileError(f"XLA cannot partition the program: {failure}")


def _settings(module: ir.Module, count: int, framework_options: bytes) -> Settings:
    main = mlir.main_of(module)
    if framework_options:
        given = mlir.xla.CompileOptions.ParseFromString(framework_options).executable_build_options
        uses_shardy = given.use_shardy_partitioner
        arguments = list(given.allow_spmd_sharding_propagation_to_parameters)
        results = list(given.allow_spmd_sharding_propagation_to_output)
    else:
        uses_shardy = bool(shardings.meshes_of(module))
        arguments, results = _are_unsharded(main, ARG_ATTRS), _are_unsharded(main, RES_ATTRS)
    if len(results) <= 1:  # One flag stands for all.
        results = [any(results)] * len(results_of(main))
    return Settings(count, uses_shardy, arguments or [False], [*results, False])


def _are_unsharded(main: ir.OpView, side: str) -> list[bool]:
    """For each argument or result, whether the partitioner has any say in its sharding."""
    return [
        "mhlo.sharding" not in each and "?" in str(each.get("sdy.sharding", "?"))
        for each in annotations_of(main, side)
    ]


def _plant_stop(main: ir.OpView) -> None:
    """Add a result that fails the first pass after partitioning: an `Eigh` with no settings."""
    end = terminator_of(block_of(main))
    with ir.InsertionPoint(end):
        matrix = b.full((2, 2), 0, F32)
        stop = b.emit("custom_call", [matrix], (2, 2), call_target_name=ir.StringAttr.get("Eigh"))
        b.create("func.return", [*map(b.Tensor.of, end.operands), stop], [])
    end.erase()
    set_annotations(main, RES_ATTRS, [*annotations_of(main, RES_ATTRS), {}])
    update_type(main)


def _remove_stop(module: ir.Module) -> None:
    main = mlir.main_of(module)
    end = terminator_of(block_of(main))
    *results, stop = end.operands
    with ir.InsertionPoint(end):
        b.create("func.return", map(b.Tensor.of, results), [])
    end.erase()
    while not is_used(stop) and stop.owner.operands:
        op, stop = stop.owner, stop.owner.operands[0]
        op.erase()
    set_annotations(main, RES_ATTRS, annotations_of(main, RES_ATTRS)[:-1])
    update_type(main)

    # A tuple's shardings are in braces, and the stop's is the last and holds no braces of its own.
    listed = re.sub(r",[^{}]*\{[^{}]*\}\}$", "", value_of(module.operation, _OUTPUT_SHARDING))[1:]
    kept = listed if len(results) == 1 else f"{{{listed}}}" if results else "{replicated}"
    module.operation.attributes[_OUTPUT_SHARDING] = ir.StringAttr.get(kept)
    # A program with 4-bit types lists its results' layouts, and XLA crashes if one is too many.
    for name in _RESULT_LAYOUTS:
        if name in module.operation.attributes:
            del module.operation.attributes[name]
