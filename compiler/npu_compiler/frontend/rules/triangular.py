"""Triangular solves and Cholesky factors.

Both halve a large matrix, which puts most of the work into products, and loop over a small one.
"""

from __future__ import annotations

import numpy as np

from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import enum_of, value_of
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.rules.table import decomposes
from npu_compiler.mlir import ir

# The most rows or columns that linear algebra takes one at a time.
BLOCK = 128


def rows_and_columns(matrices: Tensor) -> tuple[Tensor, Tensor]:
    return b.iota(matrices.shape, -2), b.iota(matrices.shape, -1)


def diagonal(matrices: Tensor) -> Tensor:
    *batch, n, _ = matrices.shape
    return matrices.reshape(*batch, n * n)[..., :: n + 1]


def _split_point(n: int) -> int:
    return -(-n // (2 * BLOCK)) * BLOCK


def solve(a: Tensor, rhs: Tensor, lower: bool, unit_diagonal: bool = False) -> Tensor:
    """x such that a @ x = rhs. Only one triangle of `a` is read."""
    if not lower:
        return solve(a.reverse(-2, -1), rhs.reverse(-2), True, unit_diagonal).reverse(-2)
    n = a.shape[-1]
    if n > BLOCK:
        k = _split_point(n)
        top = solve(a[..., :k, :k], rhs[..., :k, :], True, unit_diagonal)
        remainder = rhs[..., k:, :] - b.matmul(a[..., k:, :k], top)
        return b.concatenate([top, solve(a[..., k:, k:], remainder, True, unit_diagonal)], -2)
    row, column = rows_and_columns(a)
    below = b.where(row > column, a, 0)

    def substitute(i: Tensor, x: Tensor) -> list[Tensor]:
        solved = b.pick(rhs, -2, i) - b.matmul(b.pick(below, -2, i), x)
        if not unit_diagonal:
            solved /= b.pick(b.pick(a, -2, i), -1, i)
        return [b.put(x, -2, i, solved)]

    return b.repeat(n, substitute, [b.full(rhs.shape, 0, rhs.dtype)])[0]


@decomposes("triangular_solve")
def triangular_solve(op: ir.Operation, a: Tensor, rhs: Tensor) -> Tensor:
    lower, is_left = value_of(op, "lower"), value_of(op, "left_side")
    form = enum_of(op, "transpose_a")
    a, x = b.widen(a.conj() if form == "ADJOINT" else a), b.widen(rhs)
    # x @ a = rhs is aᵀ @ xᵀ = rhsᵀ.
    if (form != "NO_TRANSPOSE") == is_left:
        a, lower = a.move_axis(-1, -2), not lower
    x = solve(a, x if is_left else x.move_axis(-1, -2), lower, value_of(op, "unit_diagonal"))
    return (x if is_left else x.move_axis(-1, -2)).astype(rhs.dtype)


def _factor(a: Tensor) -> Tensor:
    n = a.shape[-1]
    if n > BLOCK:
        k = _split_point(n)
        top = _factor(a[..., :k, :k])
        beside = solve(top, b.adjoint(a[..., k:, :k]), lower=True)
        below = b.adjoint(beside)
        bottom = b.concatenate([below, _factor(a[..., k:, k:] - b.matmul(below, beside))], -1)
        return b.concatenate([b.pad_axis(top, 0, -1, 0, n - k), bottom], -2)

    def add_column(j: Tensor, factor: Tensor) -> list[Tensor]:
        column = b.pick(a, -1, j) - b.matmul(factor, b.adjoint(b.pick(factor, -2, j)))
        root, row = b.sqrt(b.pick(column, -2, j).real), b.iota(column.shape, -2)
        column = b.where(row > j, b.divide_by_real(column, root), b.where(row.eq(j), root, 0))
        return [b.put(factor, -1, j, column)]

    return b.repeat(n, add_column, [b.full(a.shape, 0, a.dtype)])[0]


@decomposes("cholesky")
def cholesky(op: ir.Operation, a: Tensor) -> Tensor:
    """A matrix that is not positive definite gives NaN throughout, as in XLA."""
    lower = value_of(op, "lower", False)
    factor = _factor(b.widen(a if lower else b.adjoint(a)))
    is_definite = b.reduce("and", diagonal(factor).real > 0, [-1])[..., None, None]
    factor = b.where(is_definite, factor, b.scale(factor, np.nan))
    return (factor if lower else b.adjoint(factor)).astype(a.dtype)
