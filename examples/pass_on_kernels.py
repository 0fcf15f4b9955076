"""A pass of one's own, on the `npu` dialect: within each kernel, a / sqrt(b) becomes a * rsqrt(b).

That is one slow instruction in place of two. It runs after `fuse`, so it finds the pair wherever
fusion has brought them together, and before `tile`, which then prices the new kernel.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxlib.mlir import ir

import libnpu


def emit(name: str, operands: list[ir.Value], like: ir.Operation) -> ir.Value:
    """The dialect's ops are generic ones. This keeps the type and the source line of another."""
    attributes = {key: like.attributes[key] for key in like.attributes}
    return ir.Operation.create(name, [like.result.type], operands, attributes).result


def use_reciprocal_roots(module: ir.Module) -> None:
    """Replace a / sqrt(b) with a * rsqrt(b)."""

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name == "npu.vdiv" and (root := op.operands[1].owner.operation).name == "npu.vsqrt":
            with ir.InsertionPoint(op):
                reciprocal = emit("npu.vrsqrt", [root.operands[0]], like=root)
                product = emit("npu.vmul", [op.operands[0], reciprocal], like=op)
            op.result.replace_all_uses_with(product)
            op.erase()  # A root that nothing else uses is dropped with it.
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)


def model(x: jax.Array) -> jax.Array:
    return jax.lax.fori_loop(0, 8, lambda _, x: x / jnp.sqrt(x * x + 1), x, unroll=True)


def main() -> None:
    x = np.linspace(1, 2, 2**20, dtype=np.float32)
    before = libnpu.estimate(model, x).cycles
    libnpu.register_pass(use_reciprocal_roots, after="fuse")
    with libnpu.profile() as profile:
        y = jax.jit(model)(jax.device_put(x, jax.devices("npu")[0]))
    error = np.abs(np.asarray(y) / model(jax.device_put(x, jax.devices("cpu")[0])) - 1).max()
    after = profile.report.cycles
    print(f"{before:,} cycles become {after:,}; results differ from CPU by {error:.1e}")


if __name__ == "__main__":
    main()
