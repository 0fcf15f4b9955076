"""What each pass does to the IR, and what the frontend refuses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from npu_compiler import CompileError, Options, mlir
from npu_compiler.frontend.load import load
from npu_compiler.sources import source_of

F = "tensor<3xf32>"


def test_scopes_lines_and_composite_names_survive_inlining(front, normal):
    @jax.jit
    def inner(x):
        with jax.named_scope("gate"):
            return jnp.tanh(x)

    def model(x):
        with jax.named_scope("block"):
            return lax.composite(jnp.sin, name="user.wave")(inner(x))

    text, _ = front.transform(front.lower(model, normal(3)), locations=True)
    with mlir.context():
        module = load(text.encode(), Options())
        tanh, sine, _ = map(source_of, mlir.main_of(module).entry_block)
    assert tanh == (
        "tanh",
        "jit(model)/block/jit(inner)/gate",
        __file__,
        inner.__wrapped__.__code__.co_firstlineno + 3,
    )
    assert sine == ("user.wave", "jit(model)/block", __file__, model.__code__.co_firstlineno + 2)


def test_shardings_and_collectives_on_one_device(front, normal):
    mesh, spec = jax.sharding.Mesh(jax.devices("cpu")[:1], ("d",)), jax.P("d")

    def local(x):
        moved = lax.ppermute(x, "d", [(0, 0)]) + lax.all_gather(x, "d", tiled=True)
        return lax.psum(moved, "d") + lax.axis_index("d")

    def sharded(x):
        x = lax.with_sharding_constraint(x * 2, jax.NamedSharding(mesh, spec))
        return jax.shard_map(local, mesh=mesh, in_specs=spec, out_specs=spec)(x)

    front.check(sharded, normal(4, 3))


def test_deprecated_and_dynamic_ops_with_static_shapes(front, normal):
    m, n = "tensor<2x3xf32>", "tensor<2xi32>"
    program = f"""func.func @main(%m: {m}, %v: {F})
        -> (tensor<2xf32>, tensor<4x5xf32>, {m}, tensor<i32>) {{
      %0 = stablehlo.dot %m, %v : ({m}, {F}) -> tensor<2xf32>
      %ones = stablehlo.constant dense<1> : {n}
      %zeros = stablehlo.constant dense<0> : {n}
      %fill = stablehlo.constant dense<7.0> : tensor<f32>
      %1 = stablehlo.dynamic_pad %m, %fill, %ones, %ones, %zeros
          : ({m}, tensor<f32>, {n}, {n}, {n}) -> tensor<4x5xf32>
      %shape = stablehlo.constant dense<[2, 3]> : {n}
      %2 = stablehlo.dynamic_broadcast_in_dim %v, %shape, dims = [1] : ({F}, {n}) -> {m}
      %3 = stablehlo.get_dimension_size %m, dim = 1 : ({m}) -> tensor<i32>
      return %0, %1, %2, %3 : tensor<2xf32>, tensor<4x5xf32>, {m}, tensor<i32> }}"""
    matrix, vector = normal(2, 3), normal(3)
    expected = matrix @ vector, np.pad(matrix, 1, constant_values=7), [vector] * 2, 3
    for got, want in zip(front.run(program, matrix, vector), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6)


def test_an_unknown_op_is_named_with_its_types_and_line(front, normal):
    def call(x):
        return jax.ffi.ffi_call("no_such_target", jax.ShapeDtypeStruct((2,), np.int8))(x)

    with pytest.raises(CompileError) as error:
        front.transform(front.lower(call, normal(3)))
    assert f"@no_such_target ({F}) -> (tensor<2xi8>)" in str(error.value)
    assert f"{__file__}:{call.__code__.co_firstlineno + 1}" in str(error.value)


@pytest.mark.skipif(not hasattr(lax, "dot_general_ext"), reason="this JAX cannot write one")
def test_a_dot_with_scales_is_refused_by_name(front, normal):
    def scaled(x, scales):
        numbers = ((1,), (1,)), ((), ())
        return lax.dot_general_ext(x, x, numbers, lhs_block_scaling=lax.BlockScaling(scales))

    with pytest.raises(CompileError, match=r"dot_general .* no block scaling"):
        front.transform(front.lower(scaled, normal(4, 64), normal(4, 2)))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (f"call @main(%x) : ({F}) -> {F}", "calls itself"),
        (f"stablehlo.convert %x : ({F}) -> tensor<3xf6E2M3FN>", "no type f6E2M3FN"),
        (f"stablehlo.custom_call @Qr(%x, %x) : ({F}, {F}) -> {F}", "@Qr .* not those of its"),
        (f"stablehlo.custom_call @ApproxTopK(%x) : ({F}) -> {F}", "not those of its target"),
        (f"stablehlo.custom_call @Sharding(%x, %x) : ({F}, {F}) -> {F}", "give 2 results"),
        (f'"other.op"(%x) : ({F}) -> {F}', r"other\.op .* at model\.mlir:2: "),
    ],
)
def test_refusals(front, op, message):
    program = f"module {{ func.func @main(%x: {F}) -> {F} {{\n%0 = {op}\nreturn %x : {F} }} }}"
    with pytest.raises(CompileError, match=message):
        front.transform(program, file_name="model.mlir")
