import jax
import jax.numpy as jnp
import pytest
from jax import lax


@pytest.mark.parametrize(
    ("lhs", "rhs", "result"),
    [
        ("f32", "f32", "float32"),
        ("bf16", "bf16", "bfloat16"),
        ("f16", "f16", "float32"),
        ("i8", "i8", "int32"),
        ("i8", "bf16", "float32"),
        ("i32", "i32", "int32"),
        ("f64", "f64", "float64"),
        ("c64", "c64", "complex64"),
        ("bool", "bool", "bool"),
    ],
)
def test_matmul_with_ragged_tiles(agrees, lhs, rhs, result):
    def fn(a, b):
        return lax.dot(a, b, preferred_element_type=jnp.dtype(result))

    agrees(fn, f"{lhs}[67,131]", f"{rhs}[131,45]")


@pytest.mark.parametrize(
    "formula",
    ["k,k->", "mk,k->m", "k,kn->n", "m,n->mn", "km,nk->nm", "bmk,bkn->mbn", "mjk,kbj->bm"],
)
def test_dimension_numbers(agrees, formula):
    sizes = {"b": "3", "m": "37", "n": "29", "k": "83", "j": "5"}
    operands = formula.partition("->")[0].split(",")
    specs = [f"f32[{','.join(sizes[axis] for axis in operand)}]" for operand in operands]
    agrees(lambda a, b: jnp.einsum(formula, a, b), *specs)


def test_operands_with_no_unit_stride(agrees):
    agrees(lambda a, b: a[::2, ::-3] @ jnp.broadcast_to(b, (20, 33)), "f32[50,60]", "f32[20,1]")


def test_gated_mlp_with_its_gradients(agrees):
    def loss(x, gate, up, down):
        return jnp.square(x + (jax.nn.silu(x @ gate / 5) * (x @ up)) @ down).mean()

    specs = "f32[45,27]", "f32[27,70]", "f32[27,70]", "f32[70,27]"
    agrees(jax.value_and_grad(loss, (0, 1, 2, 3)), *specs)


@pytest.mark.parametrize("length", [21, 530])
def test_causal_attention(agrees, length):
    def fn(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation="xla")

    agrees(fn, f"f32[1,{length},4,16]", *[f"f32[1,{length},2,16]"] * 2)


CONVOLUTIONS = {
    "same": ({}, "3,3,6,10"),
    "pointwise_strided": ({"window_strides": (2, 2)}, "1,1,6,10"),
    "strided": ({"window_strides": (2, 3), "padding": [(3, 2), (-1, 1)]}, "5,4,6,10"),
    "dilated": ({"rhs_dilation": (2, 3), "window_strides": (2, 2)}, "3,2,6,10"),
    "transposed": ({"lhs_dilation": (2, 2), "padding": [(2, 2), (1, 1)]}, "3,3,6,10"),
    "grouped": ({"feature_group_count": 2}, "3,3,3,10"),
    "depthwise": ({"feature_group_count": 6}, "3,3,1,6"),
    "batch_grouped": ({"batch_group_count": 2}, "3,3,6,10"),
}


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_with_its_gradients(agrees, name, layout):
    options, weights = CONVOLUTIONS[name]
    options = {"window_strides": (1, 1), "padding": "SAME", **options}

    def fn(x, w):
        def convolve(x, w):
            return lax.conv_general_dilated(
                x, w, dimension_numbers=(layout, "HWIO", layout), **options
            )

        y, pull_back = jax.vjp(convolve, x, w)
        return y, pull_back(y)

    agrees(fn, "f32[2,17,19,6]" if layout == "NHWC" else "f32[2,6,17,19]", f"f32[{weights}]")


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
def test_attention_over_keys_that_outgrow_sram(agrees, dtype):
    def fn(q, k, v, lengths):
        # The first tiles of some rows are masked whole.
        visible = jnp.arange(len(k)) >= 400 * lengths[:, None].astype(int)
        scores = jnp.where(visible, jnp.dot(q, k.T, preferred_element_type=jnp.float32), -jnp.inf)
        return jnp.dot(jax.nn.softmax(scores).astype(v.dtype), abs(v))

    agrees(fn, f"{dtype}[21,8]", f"{dtype}[3001,8]", f"{dtype}[3001,19]", "u8[21]")


def test_an_operand_that_fusion_finds_to_be_a_broadcast(agrees):
    def fn(a, b):
        flat = jnp.broadcast_to(b, (6, 4)).reshape(-1)
        return a @ jnp.broadcast_to(b, (24, 9)).T.reshape(24, 9), a @ flat

    agrees(fn, "f16[67,24]", "f16[]")
    agrees(lambda a, b: a @ jnp.repeat(b, 12, 0), "bf16[67,24]", "bf16[2,9]")
