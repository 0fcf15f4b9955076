"""Ragged products."""

from __future__ import annotations

from npu_compiler.backend.dialect.ragged_dot import RaggedDot
from npu_compiler.backend.verify.kernels import check_bounds
from npu_compiler.backend.verify.scope import Scope
from npu_compiler.errors import require
from npu_visa.dtypes import Kind


def check_ragged_dot(op: RaggedDot, scope: Scope) -> None:
    given = len(op.inputs), len(op.outputs), len(op.accesses), op.aliases
    require(given == (3, 1, 4, {}), op, "it needs three inputs, an output, and their accesses")
    is_tiled = len(op.extents) == len(op.tiles) == 5 and op.tiles[0] == 1
    require(is_tiled, op, "it needs five extents and five tiles, the first of 1")
    lhs, rhs, sizes = (tensor.dtype for tensor in op.inputs)
    is_summable = op.array_type or (lhs is rhs and lhs.bits >= 32)
    require(is_summable, op, f"no engine multiplies {lhs} by {rhs}")
    is_lacked = op.array_type and not scope.job.target.matrix.speed_of(lhs, rhs)
    require(not is_lacked, op, f"the array does not multiply {lhs} by {rhs}")
    require(sizes.kind in (Kind.SIGNED, Kind.UNSIGNED), op, "its sizes must be integers")
    require(not op.outputs[0].dtype.is_packed, op, "cores would share the bytes of its result")
    for tensor, access, axes in zip([*op.inputs, *op.outputs], op.accesses, op.axes):
        is_own = access.axes <= {*axes} and not access.windows
        require(is_own, op, f"an access may walk only the axes {list(axes)}, without windows")
        check_bounds(op, tensor.dtype, tensor, access, op.extents)
    result = op.accesses[-1]
    is_whole = result.flat.enumerates(op.outputs[0].size, op.extents) and not result.shifts
    require(is_whole, op, "it must write each element of its result once")
