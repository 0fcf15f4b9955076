"""Products and convolutions of quantized tensors: their values, and that 8 bits run as 8 bits.

Scales are mostly powers of two, with which the specification's float sums are exact too.
"""

import jax
import numpy as np
import pytest
from jax import lax
from quantized import Q, Value, check, compiled, function, one_op, tensor

from libnpu import _runtime
from npu_compiler import Options, mlir
from npu_compiler.frontend.load import load

X, W, SUM = Q("i8", 0.5, -9), Q("i8", 0.25), Q("i32", 0.125)
SCALES = [0.25, 0.5, 0.125, 1, 2, 0.25]
ZEROS = [0, 3, 100, 7, 0, 127]


def sums_in_integers(program):
    with mlir.context():
        lines = str(load(program.encode(), Options())).splitlines()
    products = [line for line in lines if "stablehlo.dot" in line or "stablehlo.conv" in line]
    return any(line.endswith("xi32>") and "convert" not in line for line in products)


PLAIN = """dot_dimension_numbers =
    #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>"""


@pytest.mark.parametrize(
    ("p", "q", "r"),
    [
        (X, W, SUM),
        (Q("u8", 0.5, 250), Q("u8", 0.25), Q("u8", 3000, 100)),
        (X, Q("i8", SCALES, axis=1), Q("i32", np.multiply(SCALES, 0.5), axis=1)),
        (X, Q("i8", SCALES, axis=1), Q("i8", 75, 4)),
        (Q("i4", 0.5, 2), Q("i4", 0.25), Q("i16", 0.375, 4)),
    ],
    ids=["signed", "unsigned", "per axis", "requantized", "four bits"],
)
def test_a_product_is_summed_in_integers(p, q, r):
    x, w = p.sample(9, 20), q.sample(20, 6, seed=1)
    y = r.of(x.real @ w.real)
    program = one_op("dot_general", [x, w], y, PLAIN)
    check(program, [x, w], y)
    assert sums_in_integers(program)


def test_sums_beyond_the_digits_of_f32_are_exact():
    x, w = Value(np.full((2, 1101), 127, np.int8), X), Value(np.full((1101, 2), 125, np.int8), W)
    x.array[:, 0] = 126
    y = Value((x.array.astype(np.int32) + 9) @ w.array.astype(np.int32), SUM)
    check(one_op("dot", [x, w], y), [x, w], y)


def test_sums_beyond_i32_do_not_wrap():
    q = Q("u8", 1.0)
    x = Value(np.full(140_000, 128, np.uint8), q)
    y = Q("i32", 4.0).of(140_000 * 128.0**2)
    check(one_op("dot", [x, x], y), [x, x], y, target="edge")


def test_wider_storage_is_multiplied_as_reals():
    x, w = (
        Q("i16", 0.5, 3, bounds=(-300, 300)).sample(3, 7),
        Q("i16", 2, bounds=(-300, 300)).sample(7, 2),
    )
    y = Q("i32", 1.0).of(x.real @ w.real)
    check(one_op("dot_general", [x, w], y, PLAIN), [x, w], y)


@pytest.mark.parametrize(
    "q", [Q("i8", SCALES, axis=1), Q("u4", 0.5), Q("i8", 0.5, expressed="f16")], ids=str
)
def test_weights_alone_may_be_quantized(q):
    w = q.sample(5, 6)
    x = Value(np.arange(-5, 5).reshape(2, 5).astype(w.real.dtype))
    y = Value(x.real @ w.real)
    check(one_op("dot_general", [x, w], y, PLAIN), [x, w], y)


def dequantized(name, x):
    return f"%{name}r = stablehlo.uniform_dequantize %{name} : ({x}) -> {Value(x.real)}\n"


@pytest.mark.parametrize(
    ("p", "q", "in_integers"),
    [
        (Q("u8", 0.5, 131), Q("i8", 0.25, -3), True),
        (Q("u8", 0.5, 131), Q("i8", SCALES, ZEROS, axis=0), True),
        (Q("i8", SCALES[:3], ZEROS[:3], axis=1), Q("u8", SCALES, ZEROS, axis=0), True),
        (Q("i8", SCALES[:2], [5, -1], axis=0), Q("i8", [1, 2], [2, 9], axis=1), True),
        (X, Q("i8", SCALES[:4], axis=2), False),
    ],
    ids=["per tensor", "by column", "by row and column", "by batch", "along the sum"],
)
def test_a_product_of_dequantized_tensors_is_seen_through_views(p, q, in_integers):
    x, w = p.sample(2, 3, 2, 2), q.sample(6, 2, 4, seed=1)
    flat, turned = Value(x.real.reshape(2, 3, 4)), Value(w.real.transpose(1, 2, 0))
    y = Value(flat.real @ turned.real)
    body = f"""{dequantized("a", x)} {dequantized("b", w)}
      %x = stablehlo.reshape %ar : ({Value(x.real)}) -> {flat}
      %w = stablehlo.transpose %br, dims = [1, 2, 0] : ({Value(w.real)}) -> {turned}
      %y = stablehlo.dot_general %x, %w, batching_dims = [0] x [0], contracting_dims = [2] x [1]
          : ({flat}, {turned}) -> {y}"""
    program = function(body, [x, w], y)
    check(program, [x, w], y)
    assert sums_in_integers(program) == in_integers


def test_the_sums_of_constant_weights_are_right():
    x, w = X.sample(3, 4), W.sample(4, 2)
    y = SUM.of(x.real @ w.real)
    body = f"""
      %w = stablehlo.constant() {{value = dense<{w.array.tolist()}> : tensor<4x2xi8>}} : () -> {w}
      %y = "stablehlo.dot_general"(%a, %w) {{{PLAIN}}} : ({x}, {w}) -> {y}"""
    check(function(body, [x], y), [x], y)


WINDOWS = {
    "padded": {"padding": [[1, 2], [0, 1]], "window_strides": [2, 1]},
    "dilated": {"padding": [[-1, 2], [1, 1]], "lhs_dilation": [2, 1], "rhs_dilation": [1, 2]},
    "grouped": {"padding": [[1, 1], [1, 1]], "feature_group_count": 2},
    "depthwise": {"padding": [[1, 1], [1, 1]], "feature_group_count": 6},
    "batch groups": {"padding": [[1, 0], [0, 0]], "batch_group_count": 2},
}


def convolution(x, w, y, window):
    return one_op(
        "convolution",
        [x, w],
        y,
        f"""dimension_numbers = #stablehlo.conv<[b, 0, 1, f]x[o, i, 0, 1]->[b, f, 0, 1]>,
        padding = dense<{window["padding"]}> : tensor<2x2xi64>"""
        + "".join(
            f", {name} = {window.get(name, 1)} : i64"
            for name in ("feature_group_count", "batch_group_count")
        )
        + "".join(
            ", {} = array<i64: {}, {}>".format(name, *window.get(name, (1, 1)))
            for name in ("window_strides", "lhs_dilation", "rhs_dilation")
        ),
    )


@pytest.mark.parametrize("name", WINDOWS)
@pytest.mark.parametrize(
    ("p", "q"),
    [
        (X, Q("i8", SCALES, axis=0)),
        (Q("u8", 0.5), Q("u8", 0.25, 9)),
        (X, Q("i8", SCALES, ZEROS, 0)),
    ],
    ids=["input's zero", "kernel's zero", "both"],
)
def test_a_convolution_pads_with_real_zeros(name, p, q):
    window = {"window_strides": [1, 1]} | WINDOWS[name]
    x, w = p.sample(2, 5, 4, 6), q.sample(6, 6 // window.get("feature_group_count", 1), 3, 2)
    with jax.default_device(jax.devices("cpu")[0]):
        numbers = ("NHWC", "OIHW", "NCHW")
        y = SUM.of(lax.conv_general_dilated(x.real, w.real, dimension_numbers=numbers, **window))
    program = convolution(x, w, y, window)
    check(program, [x, w], y)
    assert sums_in_integers(program)


@pytest.mark.parametrize("q", [Q("i8", SCALES, axis=0), Q("u4", 0.25, 8)], ids=["i8", "u4"])
def test_a_convolution_of_dequantized_tensors_may_mix_their_types(q):
    x, w = Q("u8", 0.5, 3).sample(1, 4, 4, 5), q.sample(6, 5, 1, 1)
    padded = np.pad(x.real, [(0, 0), (1, 1), (0, 0), (0, 0)])
    y = Value(np.einsum("bhwi,oi->bohw", padded, w.real[..., 0, 0]))
    body = f"""{dequantized("a", x)} {dequantized("b", w)}
      %y = stablehlo.convolution(%ar, %br) dim_numbers = [b, 0, 1, f]x[o, i, 0, 1]->[b, f, 0, 1],
          window = {{pad = [[1, 1], [0, 0]]}} {{batch_group_count = 1, feature_group_count = 1}}
          : ({Value(x.real)}, {Value(w.real)}) -> {y}"""
    program = function(body, [x, w], y)
    check(program, [x, w], y)
    assert sums_in_integers(program)


def test_an_image_padded_outside_a_branch_is_convolved_inside():
    x, w = X.sample(1, 4, 4, 2), W.sample(3, 2, 3, 3)
    padded = np.pad(x.array, [(0, 0), (1, 2), (0, 1), (0, 0)], constant_values=7)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    y = Value(np.einsum("bhwiyx,oiyx->bohw", windows, w.array, dtype=np.int32))
    x, w, yes = Value(x.array), Value(w.array), Value(np.array(True))
    body = f"""
      %fill = stablehlo.constant dense<7> : tensor<i8>
      %p = stablehlo.pad %a, %fill, low = [0, 1, 0, 0], high = [0, 2, 1, 0], interior = [0, 0, 0, 0]
          : ({x}, tensor<i8>) -> {Value(padded)}
      %y = "stablehlo.if"(%c) ({{
        %0 = stablehlo.convolution(%p, %b) dim_numbers = [b, 0, 1, f]x[o, i, 0, 1]->[b, f, 0, 1],
            window = {{}} {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}
            : ({Value(padded)}, {w}) -> {y}
        stablehlo.return %0 : {y}
      }}, {{
        %0 = stablehlo.constant dense<0> : {y}
        stablehlo.return %0 : {y}
      }}) : ({yes}) -> {y}"""
    check(function(body, [x, w, yes], y), [x, w, yes], y)


def cycles(program):
    return _runtime.run(compiled(program, "server"), timing_only=True).report.cycles


def test_eight_bits_run_at_the_rate_of_eight_bits():
    def product(*elements):
        x, w, y = (tensor((2048, 2048), element) for element in elements)
        return one_op("dot_general", [x, w], y, PLAIN)

    def convolved(p, q, r):
        x, w = tensor((8, 28, 28, 256), p), tensor((256, 256, 3, 3), q)
        return convolution(
            x, w, tensor((8, 256, 28, 28), r), WINDOWS["depthwise"] | {"feature_group_count": 1}
        )

    for program in (product, convolved):
        assert cycles(program(X, W, Q("i8", 0.3, 5))) < 1.1 * cycles(program("i8", "i8", "i32"))
