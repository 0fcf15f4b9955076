"""What each pass leaves. tests/ops checks that programs like these give the right values."""

import pytest

from npu_compiler import backend, mlir
from npu_visa import listing

LAYER = """
func.func @main(%x: tensor<40x300xf32>, %w: tensor<24x300xf32>, %b: tensor<24xf32>)
    -> tensor<40x24xf32> {
  %0 = stablehlo.transpose %w, dims = [1, 0] : (tensor<24x300xf32>) -> tensor<300x24xf32>
  %1 = stablehlo.dot_general %x, %0, contracting_dims = [1] x [0]
      : (tensor<40x300xf32>, tensor<300x24xf32>) -> tensor<40x24xf32>
  %2 = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<24xf32>) -> tensor<40x24xf32>
  %3 = stablehlo.add %1, %2 : tensor<40x24xf32>
  return %3 : tensor<40x24xf32>
}"""

LOOP = """
func.func @main(%table: tensor<4x8xi32>, %row: tensor<1x8xi32>) -> tensor<4x8xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %four = stablehlo.constant dense<4> : tensor<i32>
  %0:2 = stablehlo.while(%i = %zero, %t = %table) : tensor<i32>, tensor<4x8xi32>
  cond {
    %more = stablehlo.compare LT, %i, %four : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %updated = stablehlo.dynamic_update_slice %t, %row, %i, %zero
        : (tensor<4x8xi32>, tensor<1x8xi32>, tensor<i32>, tensor<i32>) -> tensor<4x8xi32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %updated : tensor<i32>, tensor<4x8xi32>
  }
  return %0#1 : tensor<4x8xi32>
}"""


def test_structure_makes_views_of_data_movement(compile_to, golden):
    golden.check(backend.render(compile_to(backend.structure, LAYER)))


def test_structure_counts_loops_in_registers(compile_to, golden):
    golden.check(backend.render(compile_to(backend.structure, LOOP)))


def test_fuse_joins_a_bias_to_its_matmul(compile_to, golden):
    golden.check(backend.render(compile_to(backend.fuse, LAYER)))


def test_tile_gives_a_kernel_its_schedule(compile_to, golden):
    golden.check(backend.render(compile_to(backend.tile, LAYER)))


def test_plan_hbm_carries_a_table_in_the_result(compile_to, golden):
    golden.check(backend.render(compile_to(backend.plan_hbm, LOOP)))


def test_emit_writes_multi_buffered_loops(compile_to, golden):
    golden.check(listing.render(compile_to(backend.emit, LAYER).program))


@pytest.mark.parametrize("last", backend.PASSES, ids=lambda step: step.__name__)
@pytest.mark.parametrize("program", [LAYER, LOOP], ids=["layer", "loop"])
def test_dumps_are_valid_mlir(compile_to, program, last):
    text = backend.render(compile_to(last, program))
    with mlir.context():
        assert mlir.ir.Module.parse(text).operation.verify()
