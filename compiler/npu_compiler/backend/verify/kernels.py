"""Kernels, and the ops of their expressions."""

from __future__ import annotations

from collections.abc import Sequence

from npu_compiler.backend.allocation.liveness import clashes_in
from npu_compiler.backend.dialect.affine import Affine
from npu_compiler.backend.dialect.graph import Preload, Read, Transfer
from npu_compiler.backend.dialect.kernel import (
    BITCAST,
    LOAD,
    MATMUL,
    PREVIOUS,
    RESCALED_SUM,
    RUNNING_MAX,
    SPLAT,
    STORE,
    Access,
    Kernel,
    Node,
    free_axes,
    running_maxima,
)
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.tile.legality import ScheduleError
from npu_compiler.backend.tile.pricing import priced
from npu_compiler.backend.verify.residents import check_resident_accesses
from npu_compiler.backend.verify.scope import Parent, Scope
from npu_compiler.errors import OpError, require
from npu_visa import rules, verifier
from npu_visa.dtypes import DType
from npu_visa.isa import INSTRUCTIONS, MAX_RANK, Types
from npu_visa.program import Space

_MAX_AXES = 256  # More than two tensors have. Tiling takes time that is quadratic in them.
_MAX_STEPS = 2**110  # Two tensors' worth. The cost model's floats must not overflow.


def check_kernel(kernel: Kernel, scope: Scope) -> None:
    require(kernel.stores, kernel, "it stores nothing")
    stored = {store.tensor for store in kernel.stores}
    require(len(stored) == len(kernel.stores), kernel, "it stores to a tensor twice")
    rank, nodes = len(kernel.extents), kernel.nodes()
    require(rank <= _MAX_AXES, kernel, f"it has {rank} axes, and the most is {_MAX_AXES}")
    require(kernel.size(range(rank)) <= _MAX_STEPS, kernel, "its extents are too large")
    require(all(0 <= axis < rank for axis in kernel.serial), kernel, f"it has only {rank} axes")
    inner = scope.within(Parent.KERNEL)
    for node in nodes:
        axes = node.access.axes | node.folded
        require(all(0 <= axis < rank for axis in axes), node, f"its kernel has only {rank} axes")
        require(not node.folded or kernel.size(node.folded) != 1, node, "it folds only one element")
        inner.check(node)
        if node.op in (LOAD, STORE):
            check_bounds(node, node.dtype, node.tensor, node.access, kernel.extents)
    _check_stores(kernel, nodes, scope)
    _check_running_sums(kernel, nodes, scope)
    if scope.parent is Parent.GRID and scope.placements is not None:
        _check_one_instruction(kernel)
    _check_schedule(kernel, scope)
    check_resident_accesses(kernel)


def check_node(node: Node, scope: Scope) -> None:
    types = [node.dtype, *(arg.dtype for arg in node.args)]
    require(node.dtype in rules.ACCEPTED[Types.ANY], node, f"no engine has the type {node.dtype}")
    if node.op == BITCAST:
        require(types[0].bits == types[1].bits, node, "it cannot change the number of bits")
    elif node.op in (RUNNING_MAX, PREVIOUS, RESCALED_SUM):
        require(node.dtype.is_float and len(set(types)) == 1, node, "it takes floats of one type")
    elif node.op != SPLAT:
        indexed = {(LOAD, 1): "gather", (STORE, 2): "scatter"}.get((node.op, len(node.args)))
        types = [node.dtype, *types] if node.op == LOAD else types
        if fault := verifier.type_fault(INSTRUCTIONS[indexed or node.op], types):
            raise OpError(node, fault)
    if node.op == MATMUL:
        has_type = scope.job.target.matrix.speed_of(*types[1:])
        require(has_type, node, f"the array does not multiply {types[1]} by {types[2]}")
    is_fold = node.op in (MATMUL, RUNNING_MAX, RESCALED_SUM) or (
        node.op in INSTRUCTIONS and rules.is_reduction(INSTRUCTIONS[node.op])
    )
    require(node.folded or not is_fold, node, "it needs an axis to fold")
    if is_fold:
        flat, windows, shifts = node.access
        is_plain = flat == Affine() and not shifts and not any(w.stride for w in windows)
        require(is_plain, node, "its access can have only windows, of stride 0")
    elif node.access.windows:
        require(node.op == LOAD and not node.args, node, "only a plain load has windows")
        require(node.access.is_loadable, node, "each axis may step one window, and only forwards")


def check_read(op: Read, scope: Scope) -> None:
    require(op.dtype in rules.ACCEPTED[Types.ANY], op, f"no engine has the type {op.dtype}")
    require(not op.access.axes and not op.access.windows, op, "its access can have no axes")
    check_bounds(op, op.dtype, op.tensor, op.access, [])


def check_preload(op: Preload, scope: Scope) -> None:
    target, (dtype, shape) = scope.job.target, (op.destination.dtype, op.destination.shape)
    require(target.l2.bytes or target.has_noc, op, f"{target.name} has no L2 and no network")
    require(op.origin.space is not Space.CORES, op, "its origin cannot lie in the cores")
    require(not dtype.is_packed and op.destination.size, op, "it must copy some whole bytes")
    is_plain = not op.access.windows and all(0 <= axis < len(shape) for axis in op.access.axes)
    require(is_plain and len(shape) <= MAX_RANK, op, "it can walk only its destination's axes")
    check_bounds(op, dtype, op.origin, op.access, shape)


def check_transfer(op: Transfer, scope: Scope) -> None:
    dtype, rank, ends = op.destination.dtype, len(op.extents), (op.destination, op.origin)
    require(any(end.is_on_host for end in ends), op, "one of its ends must lie in the host")
    require(op.origin.space is not Space.CORES, op, "its origin cannot lie in the cores")
    require(not dtype.is_packed, op, "it must copy whole bytes")
    require(0 < rank <= MAX_RANK, op, f"it needs from 1 to {MAX_RANK} extents")
    for end, access in zip(ends, (op.written, op.read)):
        is_plain = not access.windows and all(0 <= axis < rank for axis in access.axes)
        require(is_plain, op, f"it can walk only its {rank} axes")
        check_bounds(op, dtype, end, access, op.extents)
    walks_all = all(axis in op.written.axes for axis in range(rank) if op.extents[axis] > 1)
    is_once = walks_all and _is_injective(op.written.flat, op.extents)
    require(is_once, op, "it may write each element only once")
    is_alike = op.prior is None or op.prior.bytes == op.destination.bytes
    require(is_alike, op, "its prior must be of the size of its destination")


def _elements(dtype: DType, tensor: Tensor) -> int:
    return tensor.sram_bytes // dtype.bytes


def check_bounds(
    op: object, dtype: DType, tensor: Tensor, access: Access, extents: Sequence[int]
) -> None:
    """With registers and indices at 0. The simulator holds the rest to its buffer."""
    is_alike = dtype.bits == tensor.dtype.bits or min(dtype.bits, tensor.dtype.bits) >= 8
    require(is_alike, op, f"it cannot take a tensor of {tensor.dtype} as {dtype}")
    low, high = access.flat.bounds(extents)
    for window in access.windows:
        reach = (window.size - 1) * window.stride
        low, high = low + min(reach, 0), high + max(reach, 0)
    size = _elements(dtype, tensor)
    require(
        low >= 0 and high < size, op, f"it spans elements {low} to {high}, of a tensor of {size}"
    )


def _is_injective(index: Affine, extents: Sequence[int]) -> bool:
    span = 1
    for step, axis in sorted((abs(step), axis) for axis, step in index.terms):
        if step < span:
            return False
        span += step * (extents[axis] - 1)
    return True


def _check_stores(kernel: Kernel, nodes: list[Node], scope: Scope) -> None:
    free = free_axes(nodes)
    for output, prior in kernel.updates.items():
        require(output in kernel.outputs, kernel, "it updates a tensor that it does not store to")
        is_prior = prior is None or (prior is output) == (scope.placements is not None)
        require(is_prior, kernel, "a tensor is its own prior when memory is planned, and only then")
        require(prior is None or prior.bytes == output.bytes, kernel, "a prior is of another size")
    for store in kernel.stores:
        index, size = store.access.flat, _elements(store.dtype, store.tensor)
        if len(store.args) == 1:
            is_once = free[store] == index.axes and _is_injective(index, kernel.extents)
            require(is_once, store, "it writes an element more than once")
        is_whole = len(store.args) == 1 and index.enumerates(size, kernel.extents)
        may_be_partial = store.tensor in kernel.updates or store.tensor.in_sram
        require(is_whole or may_be_partial, store, "it leaves elements unwritten")
    for load in (node for node in nodes if node.op == LOAD and node.tensor in kernel.outputs):
        require(load.tensor in kernel.updates, load, "it reads what its own kernel stores")
    if scope.placements is not None:
        for store, load in clashes_in(kernel):
            homes = {scope.placements[node.tensor].home for node in (store, load)}
            require(len(homes) > 1, load, "its kernel may overwrite these elements before it")


def _check_running_sums(kernel: Kernel, nodes: list[Node], scope: Scope) -> None:
    """What changes with each tile of a running maximum can end only in a sum over those tiles."""
    running = running_maxima(nodes)
    for node in nodes:
        if node.op in (RUNNING_MAX, PREVIOUS, RESCALED_SUM):
            is_due = scope.parent is Parent.PROGRAM and "running_sums" in scope.done
            require(
                is_due, node, "it can stand only in a kernel that has been through running_sums"
            )
        maxima = {running.get(arg) for arg in node.args}
        if node.op == RESCALED_SUM:
            factor, share = node.args
            is_sum = len(maxima) == 1 and share in running and not factor.folded
            is_sum = is_sum and share.folded == node.folded == running[share].folded
            require(is_sum, node, "its operands must follow one running_max, over the same axes")
        elif node.op == PREVIOUS:
            require(node.args[0].op == RUNNING_MAX, node, "its operand must be a running_max")
        elif maxima - {None}:
            is_open = node.op not in (LOAD, STORE, RUNNING_MAX) and len(maxima - {None}) == 1
            is_share = any(
                arg.folded and arg.op != RUNNING_MAX for arg in node.args if arg in running
            )
            require(is_open and not is_share, node, "its operand is complete for one tile only")


def _check_one_instruction(kernel: Kernel) -> None:
    """`fit_grids` leaves a kernel so."""
    value, *index = kernel.stores[0].args
    if value.op == "vadd" and value.args[1].op == MATMUL:
        so_far, value = value.args
        require(so_far.tensor is kernel.outputs[0], so_far, "the array adds only to its own result")
    takes_splats = not (value.folded or index or value.op == LOAD)
    are_plain = all(
        (arg.op == LOAD and not arg.args) or (arg.op == SPLAT and takes_splats)
        for arg in ([value, *index] if index else value.args)
    )
    has_windows = any(node.access.windows for node in kernel.nodes())
    is_one = len(kernel.stores) == 1 and are_plain and not has_windows
    require(is_one, kernel, "after fit_grids, a kernel in a grid must be one instruction")


def _check_schedule(kernel: Kernel, scope: Scope) -> None:
    if scope.parent is Parent.GRID or "tile" not in scope.done:
        require(not kernel.schedule, kernel, "only `tile` gives it a schedule")
        return
    require(kernel.schedule, kernel, "it needs a schedule")
    assert kernel.schedule is not None
    tiles, order, cores, room, is_pinned, cuts, _ = kernel.schedule
    try:
        schedule = priced(kernel, scope.job.target, tiles, [order], cores, room, cuts)
        kernel.schedule = schedule._replace(is_pinned=is_pinned)
    except ScheduleError as error:
        raise OpError(kernel, str(error)) from None
