"""QR factorisation by Householder reflectors, I - tau v vᴴ, in LAPACK's conventions."""

from __future__ import annotations

from npu_compiler.frontend import builder as b
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.rules.table import implements, shape_of
from npu_compiler.frontend.rules.triangular import BLOCK, rows_and_columns, solve
from npu_compiler.mlir import ir


def _reflector(column: Tensor, j: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """v, tau and beta, where the reflector takes the column from row j on to (beta, 0, ..., 0)."""
    row = b.iota(column.shape, -2)
    alpha, tail = b.pick(column, -2, j), b.where(row > j, column, 0)
    magnitudes = abs(b.where(row >= j, column, 0))
    # Scaling keeps the squares from overflowing or vanishing.
    largest = b.reduce("maximum", magnitudes, [-2], keep=True)
    scaled = magnitudes / largest
    norm = largest * b.sqrt(b.reduce("add", scaled * scaled, [-2], keep=True))
    is_done = b.reduce("and", tail.eq(0), [-2], keep=True) & alpha.imag.eq(0)
    beta = b.where(is_done, alpha.real, -b.copy_sign(norm, alpha.real))
    tau = b.where(is_done, 0, b.divide_by_real(beta - alpha, beta))
    return b.where(row.eq(j), 1, tail / b.where(is_done, 1, alpha - beta)), tau, beta


def _factor_panel(panel: Tensor) -> tuple[Tensor, Tensor]:
    """For a matrix no wider than it is tall: R with the vectors v below it, and the taus."""

    def eliminate(j: Tensor, a: Tensor, taus: Tensor) -> list[Tensor]:
        v, tau, beta = _reflector(b.pick(a, -1, j), j)
        row, column = rows_and_columns(a)
        reflected = a - v * (tau.conj() * b.matmul(b.adjoint(v), a))
        finished = b.where(row > j, v, b.where(row.eq(j), beta, a))
        a = b.where(column > j, reflected, b.where(column.eq(j), finished, a))
        return [a, b.put(taus, -1, j, tau[..., 0])]

    taus = b.full(b.with_extent(panel.shape, -2), 0, panel.dtype)
    factored, taus = b.repeat(panel.shape[-1], eliminate, [panel, taus])
    return factored, taus


def _reflect(panel: Tensor, taus: Tensor, x: Tensor, adjoint: bool) -> Tensor:
    """Q @ x or Qᴴ @ x, where Q is the product of the panel's reflectors.

    Each reflector takes a multiple of its v from x. The multiples obey a triangular system.
    """
    row, column = rows_and_columns(panel)
    v = b.where(row > column, panel, row.eq(column).astype(panel.dtype))
    weighted = (taus.conj() if adjoint else taus)[..., None] * b.adjoint(v)
    multiples = solve(b.matmul(weighted, v), b.matmul(weighted, x), adjoint, unit_diagonal=True)
    return x - b.matmul(v, multiples)


@implements("Qr")
def qr(op: ir.Operation, a: Tensor) -> list[Tensor]:
    if not a.size:
        return [a, b.full(shape_of(op, 1), 0, a.dtype)]
    rest, count = b.widen(a), min(a.shape[-2:])
    result = b.full(a.shape, 0, rest.dtype)
    all_taus = []
    for start in range(0, count, BLOCK):
        width = min(BLOCK, count - start)
        factored, taus = _factor_panel(rest[..., :width])
        all_taus.append(taus)
        if rest.shape[-1] > width:
            rest = _reflect(factored, taus, rest[..., width:], adjoint=True)
            factored, rest = b.concatenate([factored, rest], -1), rest[..., width:, :]
        result = b.dynamic_update(result, {-2: b.scalar(start), -1: b.scalar(start)}, factored)
    return [result.astype(a.dtype), b.concatenate(all_taus, -1).astype(a.dtype)]


@implements("ProductOfElementaryHouseholderReflectors")
def householder_product(op: ir.Operation, a: Tensor, taus: Tensor) -> Tensor:
    if not a.size:
        return a
    vectors, taus = b.widen(a), b.widen(taus)
    row, column = rows_and_columns(a)
    q = row.eq(column).astype(vectors.dtype)
    for start in reversed(range(0, taus.shape[-1], BLOCK)):
        span = slice(start, min(start + BLOCK, taus.shape[-1]))
        corner = _reflect(
            vectors[..., start:, span], taus[..., span], q[..., start:, start:], False
        )
        q = b.dynamic_update(q, {-2: b.scalar(start), -1: b.scalar(start)}, corner)
    return q.astype(a.dtype)
