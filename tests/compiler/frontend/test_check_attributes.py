"""An attribute that no verifier checks is refused by name if it is of the wrong kind."""

import pytest

import npu_compiler
from npu_compiler import CompileError
from npu_visa.target import load_target

F = "tensor<4xf32>"


@pytest.mark.parametrize("value", ["unit", '"s"', '[1, "a"]', "[{alias = {}}]", "1.5"])
@pytest.mark.parametrize(
    ("holder", "name"),
    [
        ("argument", "jax.buffer_donor"),
        ("argument", "tf.aliasing_output"),
        ("module", "jax.uses_shape_polymorphism"),
        ("module", "mhlo.frontend_attributes"),
        ("module", "mhlo.input_output_alias"),
    ],
)
def test_the_wrong_kind(holder, name, value):
    on = {"argument": "", "module": "", holder: f"{name} = {value}"}
    program = f"""module attributes {{{on["module"]}}} {{
      func.func @main(%x: {F} {{{on["argument"]}}}) -> {F} {{ return %x : {F} }}
    }}"""
    with pytest.raises(CompileError, match=f"the program's {name} is not"):
        npu_compiler.compile(program, load_target("tiny"))
