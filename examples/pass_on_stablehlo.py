"""A pass of one's own, on StableHLO: multiply by a constant's reciprocal, instead of dividing.

Division is four times as slow on the vector engine. The compiler keeps it as it is written, since
the product can differ in its last bit. This script accepts that.
"""

import jax
import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

import libnpu


def constant_of(value: ir.Value) -> float | None:
    """The number that an f32 value repeats, if it is known to."""
    op = value.owner
    if isinstance(op, stablehlo.BroadcastInDimOp):
        return constant_of(op.operand)
    if isinstance(op, stablehlo.ConstantOp) and value.type.element_type == ir.F32Type.get():
        return op.value.get_splat_value().value if op.value.is_splat else None
    return None


def multiply_by_reciprocals(module: ir.Module) -> None:
    """Replace x / c with x * (1 / c)."""

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name == "stablehlo.divide" and (divisor := constant_of(op.operands[1])):
            with ir.InsertionPoint(op), op.location:
                element = ir.FloatAttr.get_f32(1 / divisor)
                factor = stablehlo.constant(ir.DenseElementsAttr.get_splat(op.result.type, element))
                op.result.replace_all_uses_with(stablehlo.multiply(op.operands[0], factor))
            op.erase()
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)


def model(x: jax.Array) -> jax.Array:
    return jax.lax.fori_loop(0, 8, lambda _, x: (x / 3 + 1) / 5 / 7 / 9, x, unroll=True)


def main() -> None:
    x = np.linspace(0, 1, 2**20, dtype=np.float32)
    before = libnpu.estimate(model, x).cycles
    libnpu.register_pass(multiply_by_reciprocals, after="inline_calls")
    with libnpu.profile() as profile:
        y = jax.jit(model)(jax.device_put(x, jax.devices("npu")[0]))
    error = np.abs(np.asarray(y) / model(jax.device_put(x, jax.devices("cpu")[0])) - 1).max()
    after = profile.report.cycles
    print(f"{before:,} cycles become {after:,}; results differ from CPU by {error:.1e}")


if __name__ == "__main__":
    main()
