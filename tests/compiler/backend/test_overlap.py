"""tests/multichip checks the values and the cycles of collectives."""

from compiling import exchange
from jax import lax

from npu_compiler import backend
from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.kernel import Kernel

GATHER = """
module attributes {mhlo.num_replicas = 2 : i32} {
func.func @main(%v: tensor<64xf32>, %a: tensor<512xf32>) -> (tensor<128xf32>, tensor<512xf32>) {
  %w = "stablehlo.all_gather"(%v)
      {all_gather_dim = 0 : i64, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}
      : (tensor<64xf32>) -> tensor<128xf32>
  %y = stablehlo.negate %w : tensor<128xf32>
  %b = stablehlo.abs %a : tensor<512xf32>
  return %y, %b : tensor<128xf32>, tensor<512xf32>
}}"""


def test_overlap_puts_a_kernel_inside_a_collective(compile_to, golden):
    golden.check(backend.render(compile_to(backend.overlap, GATHER)))


def test_the_rounds_of_a_reduction_go_between_the_slices_of_a_kernel(compile_to):
    program = exchange(lambda x: (lax.psum(x, "x"), x @ x), 4, 4096, 4096)
    ops = compile_to(backend.overlap, *program, target="server").graph.main.ops
    parts = [op for op in ops if isinstance(op, Collective)]
    assert [step for part in parts for step in part.steps] == [0, 1, 2, 3, 4]
    assert isinstance(ops[1], Kernel) and ops[2].slices > 1
