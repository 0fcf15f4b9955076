import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

FLOATS = [np.float16, jnp.bfloat16, np.float32, np.float64]
SMALL_FLOATS = [jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float8_e4m3fnuz, jnp.float4_e2m1fn]
CORNERS = [
    0.0,
    -0.0,
    0.3,
    -0.3,
    0.5,
    -0.5,
    0.49999997,
    1.5,
    2.5,
    -2.5,
    8388609,
    np.inf,
    -np.inf,
    np.nan,
]


@pytest.mark.parametrize("dtype", FLOATS + SMALL_FLOATS)
def test_signs_and_roundings(front, dtype):
    x = np.array(CORNERS).astype(dtype)
    front.check(lambda x: (lax.sign(x), lax.ceil(x), lax.round(x), lax.is_finite(x)), x)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
def test_sign_of_integers(front, dtype):
    front.check(lax.sign, np.array([0, 1, 77, -1, -128]).astype(dtype))


@pytest.mark.parametrize("name", ["i8", "ui8", "i32", "i64"])
def test_integer_power_wraps(front, name):
    dtype = np.dtype(name.replace("i", "int"))
    base, exponent = (
        x.ravel().astype(dtype) for x in np.meshgrid([-3, -1, 0, 1, 2, 7], [-3, -2, 0, 1, 5, 101])
    )
    program = f"""func.func @main(%a: tensor<36x{name}>, %b: tensor<36x{name}>)
        -> tensor<36x{name}> {{
      %0 = stablehlo.power %a, %b : tensor<36x{name}>
      return %0 : tensor<36x{name}> }}"""
    expected = [
        pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0
        for a, b in zip(base.tolist(), exponent.tolist(), strict=True)
    ]
    np.testing.assert_array_equal(
        front.run(program, base, exponent)[0], np.uint64(expected).astype(dtype)
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_reduce_precision(front, normal, dtype):
    x = np.concatenate([CORNERS, normal(200) * 10.0 ** (3 * normal(200))]).astype(dtype)
    formats = [(5, 10), (8, 7), (4, 3), (2, 0), (1, 4), (11, 52)]
    front.check(lambda x: [lax.reduce_precision(x, *bits) for bits in formats], x)


def test_total_order_tells_zeros_and_nans_apart(front):
    ascending = np.float32([-np.nan, -np.inf, -1, -0.0, 0.0, 1, np.inf, np.nan])
    program = """func.func @main(%a: tensor<8x8xf32>, %b: tensor<8x8xf32>) -> tensor<8x8xi1> {
      %0 = stablehlo.compare LT, %a, %b, TOTALORDER
          : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xi1>
      return %0 : tensor<8x8xi1> }"""
    (less,) = front.run(program, *np.meshgrid(ascending, ascending))
    np.testing.assert_array_equal(less, np.tri(8, k=-1, dtype=bool))


def test_special_functions(front):
    functions = [lax.erf, lax.erfc, lax.erf_inv, lax.lgamma, lax.digamma, lax.bessel_i1e, lax.asin]
    functions += [lax.acos, lax.atan, lax.asinh, lax.atanh, lax.sinh, lax.cosh, lax.square]
    functions += [
        lambda x: lax.nextafter(x, x + 1),
        lambda x: lax.zeta(x + 2, x),
        lambda x: lax.polygamma(x * 0 + 1, x),
    ]
    x = np.linspace(0.02, 0.98, 25, dtype=np.float32)
    front.check(lambda x: [function(x) for function in functions], x, tolerance=1e-5)


def test_erf_stays_one_op_beside_other_special_functions(front, normal):
    text, _ = front.transform(front.lower(lambda x: lax.erf(lax.sinh(x)), normal(3)))
    assert text.count("chlo.") == text.count("chlo.erf ") == 1


def test_map_with_a_captured_value(front, normal):
    program = """func.func @main(%a: tensor<2x3xf32>, %b: tensor<f32>) -> tensor<2x3xf32> {
      %0 = "stablehlo.map"(%a) ({ ^bb0(%x: tensor<f32>):
        %1 = stablehlo.ceil %x : tensor<f32>
        %2 = stablehlo.multiply %1, %b : tensor<f32>
        stablehlo.return %2 : tensor<f32>
      }) {dimensions = array<i64: 0, 1>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
      return %0 : tensor<2x3xf32> }"""
    x = normal(2, 3)
    np.testing.assert_array_equal(front.run(program, x, np.float32(3))[0], np.ceil(x) * 3)


def test_batch_norm(front, normal):
    x, v = "tensor<4x3x5xf32>", "tensor<3xf32>"
    settings = "{epsilon = 0.01 : f32, feature_index = 1 : i64}"
    program = f"""func.func @main(%x: {x}, %g: {x}, %s: {v}, %o: {v})
        -> ({x}, {v}, {v}, {x}, {x}, {v}, {v}) {{
      %t:3 = "stablehlo.batch_norm_training"(%x, %s, %o) {settings}
          : ({x}, {v}, {v}) -> ({x}, {v}, {v})
      %i = "stablehlo.batch_norm_inference"(%g, %s, %o, %t#1, %t#2) {settings}
          : ({x}, {v}, {v}, {v}, {v}) -> {x}
      %d:3 = "stablehlo.batch_norm_grad"(%x, %s, %t#1, %t#2, %g) {settings}
          : ({x}, {v}, {v}, {v}, {x}) -> ({x}, {v}, {v})
      return %t#0, %t#1, %t#2, %i, %d#0, %d#1, %d#2 : {x}, {v}, {v}, {x}, {x}, {v}, {v} }}"""
    front.check(program, normal(4, 3, 5), normal(4, 3, 5), normal(3), normal(3), tolerance=1e-5)
