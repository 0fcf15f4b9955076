import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

UNARY = "abs neg floor ceil round sign exp exp2 expm1 tanh logistic sin cos tan erf cbrt"
POSITIVE = "log log1p sqrt rsqrt"
BINARY = "add sub mul div rem max min atan2 eq ne lt le gt ge"
INTEGER = "add sub mul div rem max min lt ge bitwise_and bitwise_or bitwise_xor"
SHIFTS = "shift_left shift_right_logical shift_right_arithmetic"
TYPES = "bool int4 int8 uint8 int16 uint32 int32 float8_e4m3fn float16 bfloat16 float32"


@pytest.mark.parametrize("name", UNARY.split())
def test_unary(agrees, name):
    fn = getattr(lax, name)
    agrees(lambda *xs: [fn(x) for x in xs], "f32[37,131]", "bf16[5,3]", "f64[9]")


@pytest.mark.parametrize("name", POSITIVE.split())
def test_unary_on_positives(agrees, name):
    fn = getattr(lax, name)
    agrees(lambda *xs: [fn(abs(x)) for x in xs], "f32[37,131]", "f16[5,3]", "f64[9]")


@pytest.mark.parametrize("name", BINARY.split())
def test_binary(agrees, name):
    agrees(getattr(lax, name), "f32[37,131]", "f32[37,131]")


@pytest.mark.parametrize("name", [*INTEGER.split(), *SHIFTS.split()])
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32])
def test_integer_corners(agrees, name, dtype):
    info = np.iinfo(dtype)
    corners = np.array([info.min, info.min + 1, -1, 0, 1, 2, 7, 8, 33, info.max]).astype(dtype)
    agrees(getattr(lax, name), *np.meshgrid(corners, corners))


@pytest.mark.parametrize("origin", TYPES.split())
def test_convert(agrees, origin):
    x = np.arange(8).astype(jnp.dtype(origin))
    agrees(lambda x: [lax.convert_element_type(x, jnp.dtype(t)) for t in TYPES.split()], x)


@pytest.mark.parametrize(
    ("spec", "dtype"),
    [
        ("f32[7,9]", "uint32"),
        ("f32[7,9]", "uint8"),
        ("i8[7,4]", "int32"),
        ("i8[7]", "int4"),
        ("u4[7,4]", "uint16"),
    ],
)
def test_bitcast(agrees, spec, dtype):
    agrees(lambda x: lax.bitcast_convert_type(x[::-1], jnp.dtype(dtype)), spec)


def test_bit_counts_and_powers(agrees):
    agrees(lambda i, x: (lax.population_count(i), lax.clz(i), abs(x) ** x), "i16[37]", "f32[37]")


def test_predicates(agrees):
    agrees(lambda a, b: (a & b, a | b, a ^ b, ~a, a < b, jnp.maximum(a, b)), *["bool[3,50]"] * 2)


def test_select_and_clamp_take_scalars(agrees):
    def fn(test, x, low):
        return lax.select(test, x, -x), lax.clamp(low, x, low + 1)

    agrees(fn, "bool[]", "f32[41,9]", "f32[]")


def test_operands_broadcast_along_different_axes(agrees):
    agrees(lambda a, b, c: jnp.exp(a) * b + c, "f32[19,1,1]", "f32[1,23,1]", "f32[19,1,29]")


def test_a_chain_longer_than_one_kernel(agrees):
    def fn(x):
        for step in range(150):
            x = x * 3 + step
        return x

    agrees(fn, "i32[1001]")


def test_empty_arrays(agrees):
    agrees(lambda x: (x + 1, x.sum(0), x.T @ x, jnp.pad(x, 1)), "f32[0,3]")
