"""What is peculiar to torch_xla's programs. None of this needs torch."""

import json

import jax
import numpy as np
import pytest

from npu_compiler import CompileError, Options, hlo, mlir
from npu_compiler.frontend.load import load
from npu_compiler.sources import source_of

F = "tensor<3xf32>"


def sources_of(front, program):
    text, _ = front.transform(program, locations=True)
    with mlir.context():
        module = load(text.encode(), Options())
        return list(map(source_of, mlir.main_of(module).entry_block))[:-1]


def test_a_location_names_the_users_scope_and_line(front):
    linear = '"forward"("/env/site-packages/torch/nn/modules/linear.py":134:0)'
    frames = f'callsite({linear} at callsite("f"("model.py":7:0) at "<module>"("train.py":2:0)))'
    program = f"""func.func @main(%x: {F}) -> {F} {{
      %0 = stablehlo.abs %x : {F} loc("block.2/v1.5.1/aten__abs.3/aten__abs"({frames}))
      return %0 : {F} }}"""
    assert sources_of(front, program) == [("aten::abs", "block/v1.5", "model.py", 7)]


def test_an_exported_location_names_the_module(front):
    node = {
        "stack_trace": 'File "model.py", line 7, in f\n File "/x-packages/torch/nn.py", line 1',
        "nn_module_stack": "L__self__,,M;L__self__layers.0,layers.0,torch.nn.Linear",
        "torch_fn": "linear_1;builtin_function_or_method.linear",
    }
    program = f"""func.func @main(%x: {F}) -> {F} {{
      %0 = stablehlo.abs %x : {F} loc({json.dumps(json.dumps(node))})
      %1 = stablehlo.abs %0 : {F} loc("{{}}")
      return %1 : {F} }}"""
    assert sources_of(front, program) == [("linear", "layers/0", "model.py", 7), ("abs", "", "", 0)]


def mark(value, name, is_input):
    config = json.dumps({"name": name, "id": name, "pos": 0, "is_input": is_input})
    quoted = config.replace('"', r"\22")
    call = f'stablehlo.custom_call @xla_mark_tensor({value}) {{backend_config = "{quoted}"}}'
    return f"{call} : ({F}) -> {F}"


def test_marks_name_the_ops_between_them(front):
    program = f"""func.func @main(%x: {F}) -> {F} {{
      %0 = stablehlo.abs %x : {F}
      %1 = {mark("%0", "user.outer", True)}
      %2 = {mark("%1", "user.inner", True)}
      %3 = stablehlo.tanh %2 : {F}
      %4 = {mark("%3", "user.inner", False)}
      %5 = stablehlo.add %4, %0 : {F}
      %6 = {mark("%5", "user.outer", False)}
      %7 = stablehlo.multiply %6, %1 : {F}
      return %7 : {F} }}"""
    names = [source.op for source in sources_of(front, program)]
    assert names == ["abs", "user.outer", "user.outer", "multiply"]


def test_a_damaged_mark_is_refused(front):
    program = f"""func.func @main(%x: {F}) -> {F} {{
      %0 = stablehlo.custom_call @xla_mark_tensor(%x) : ({F}) -> {F}
      return %0 : {F} }}"""
    with pytest.raises(CompileError, match="must give a name"):
        front.transform(program)


def test_donors_in_hlo_go_to_the_results_that_update_them(front, normal):
    def step(x, weights, momentum):
        gradient = x @ weights - x.sum()
        momentum = 0.9 * momentum + gradient
        return gradient, momentum, weights - 0.1 * momentum

    lowered = jax.jit(step).lower(*[normal(4, 4)] * 3)
    proto = lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    donors = bytes.fromhex("9201 08  0a02 0801  0a02 0802")  # Field 18, with parameters 1 and 2.
    text = hlo.text_of(hlo.to_stablehlo(proto + donors))
    assert text.startswith(b"module")
    arguments, results = front.transform(text)[1].signature
    assert [argument.donated for argument in arguments] == [False, True, True]
    assert [result.alias for result in results] == [None, "arg2", "arg1"]


def test_a_scatter_of_as_many_updates_as_a_mask_has(front):
    indices, updates = (f"tensor<?x{t}, #stablehlo.bounds<3>>" for t in ("i32", "f32"))
    program = f"""func.func @main(%x: {F}, %at: tensor<3xi32>, %new: {F}, %n: tensor<i32>) -> {F} {{
      %0 = stablehlo.set_dimension_size %at, %n, dim = 0 : (tensor<3xi32>, tensor<i32>) -> {indices}
      %1 = stablehlo.set_dimension_size %new, %n, dim = 0 : ({F}, tensor<i32>) -> {updates}
      %2 = "stablehlo.scatter"(%x, %0, %1) ({{
        ^bb0(%old: tensor<f32>, %update: tensor<f32>): stablehlo.return %update : tensor<f32>
      }}) {{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
        scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}
        : ({F}, {indices}, {updates}) -> {F}
      return %2 : {F} }}"""
    x, at = np.float32([1, 2, 3]), np.int32([2, 0, 1])
    assert front.run(program, x, at, 10 * x, np.int32(2))[0].tolist() == [20, 2, 10]


def test_damaged_hlo_is_refused():
    with pytest.raises(CompileError, match="cannot read the HLO"):
        hlo.to_stablehlo(b"\xff\xff")


def test_libnpus_own_scopes_name_a_module_and_an_op(front):
    name = "up.1/module=up.1/module=layers.0.2/op=aten__attention.1/aten__exp.1/aten__abs"
    program = f"""func.func @main(%x: {F}) -> {F} {{
      %0 = stablehlo.abs %x : {F} loc("{name}")
      return %0 : {F} }}"""
    assert sources_of(front, program) == [("aten::attention", "up/layers/0", "", 0)]


@pytest.mark.parametrize(("logic", "init"), [("or", 0), ("and", 1)])
def test_any_and_all_are_folds(front, logic, init):
    program = f"""func.func @main(%x: tensor<3x4xf32>) -> {F} {{
      %init = stablehlo.constant dense<{init}.0> : tensor<f32>
      %r = stablehlo.reduce(%x init: %init) across dimensions = [1]
          : (tensor<3x4xf32>, tensor<f32>) -> {F}
        reducer(%a: tensor<f32>, %b: tensor<f32>) {{
          %0 = stablehlo.constant dense<0.0> : tensor<f32>
          %1 = stablehlo.constant dense<1.0> : tensor<f32>
          %p = stablehlo.compare NE, %a, %0 : (tensor<f32>, tensor<f32>) -> tensor<i1>
          %q = stablehlo.compare NE, %b, %0 : (tensor<f32>, tensor<f32>) -> tensor<i1>
          %t = stablehlo.{logic} %p, %q : tensor<i1>
          %s = stablehlo.select %t, %1, %0 : tensor<i1>, tensor<f32>
          stablehlo.return %s : tensor<f32>
        }}
      return %r : {F} }}"""
    front.check(program, np.float32([[0, 0, 0, 0], [0, 3, 0, 0], [2, np.nan, -1, 5]]))
    assert f"applies stablehlo.{logic}" in front.transform(program)[0]


@pytest.mark.parametrize("rhs", ["4x3xf32", "2x5x3xf32"])
def test_a_ragged_product_of_the_wrong_shapes_is_refused(front, rhs):
    types = f"tensor<6x4xf32>, tensor<{rhs}>, tensor<2xi32>"
    arguments = ", ".join(f"%a{i}: {each}" for i, each in enumerate(types.split(", ")))
    program = f"""func.func @main({arguments}) -> tensor<6x3xf32> {{
      %0 = stablehlo.custom_call @chlo.ragged_dot(%a0, %a1, %a2) : ({types}) -> tensor<6x3xf32>
      return %0 : tensor<6x3xf32> }}"""
    with pytest.raises(CompileError, match="ragged"):
        front.transform(program)
