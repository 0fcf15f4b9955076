import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax


def compose_affine(f, g):
    """Associative, but not commutative."""
    return f[0] * g[0], f[1] * g[0] + g[1]


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape, np.int32)


ONE, ZERO = np.int32(1), np.int32(0)


@pytest.mark.parametrize("axes", [(), (0,), (1,), (2,), (0, 2), (0, 1, 2)])
def test_any_region_reduces_in_order(front, axes):
    a, c = integers(3, 8, 13) | 1, integers(13, 8, 3).T
    front.check(lambda *x: lax.reduce(x, (ONE, ZERO), compose_affine, axes), a, c)


def test_reducing_nothing_gives_the_initial_value(front):
    front.check(lambda *x: lax.reduce(x, (ONE, ZERO), compose_affine, (1,)), *[integers(3, 0)] * 2)


def test_regions_with_control_flow(front):
    def step(a, b):
        return lax.cond(a > b, lambda: a, lambda: jnp.stack([a, b]).max())

    x = integers(3, 7)
    (got,) = front.evaluate(lambda x: lax.reduce(x, np.int32(-9), step, (1,)), x)
    np.testing.assert_array_equal(got, x.max(1))


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, jnp.float8_e4m3fn, np.int8, bool])
def test_argmax_takes_the_first_of_ties_and_nans(front, dtype):
    x = np.array([[1, 3, 3, 0], [2, np.nan, 5, np.nan], [-np.inf] * 4, [0, -0.0, 0, 0]]).astype(
        dtype
    )
    front.check(lambda x: [f(x, axis) for f in (jnp.argmax, jnp.argmin) for axis in (0, 1)], x)


def test_argmax_is_two_reductions(front):
    text, _ = front.transform(front.lower(jnp.argmax, jax.ShapeDtypeStruct((50_000,), np.float32)))
    assert text.count("stablehlo.reduce") == 2


@pytest.mark.parametrize("length", [1, 32, 33, 530, 9001])
@pytest.mark.parametrize("reverse", [False, True])
def test_scans(front, length, reverse):
    scans = lax.cumsum, lax.cummax, lax.cummin, lax.cumprod
    front.check(lambda x: [scan(x, 1, reverse) for scan in scans], integers(2, length, 3) | 1)


def test_scans_with_other_regions(front, normal):
    def scans(x, z):
        return lax.cumlogsumexp(x, 0), lax.cumprod(z, 0, reverse=True), lax.cumsum(z, 0)

    front.check(scans, normal(45, 2), normal(45, dtype=np.complex64), tolerance=2e-5)


def test_a_long_scan_has_only_short_windows(front):
    text, _ = front.transform(front.lower(jnp.cumsum, jax.ShapeDtypeStruct((2**20,), np.float32)))
    assert text.count("stablehlo.reduce_window") == text.count(" 16>}") == 5


@pytest.mark.parametrize(
    "window",
    [
        ((2, 3), (1, 2), [(0, 1), (2, 2)], (1, 1), (1, 1)),
        ((4, 7), (3, 1), [(0, 0), (-1, 3)], (2, 1), (1, 2)),
        ((1, 12), (1, 5), [(0, 0), (0, 0)], (1, 3), (2, 1)),
        ((9, 1), (1, 1), [(0, 0), (0, 0)], (1, 1), (1, 1)),
    ],
)
def test_windows_with_any_region(front, window):
    a, c = integers(5, 17) | 1, integers(17, 5).T
    front.check(lambda *x: lax.reduce_window(x, (ONE, ZERO), compose_affine, *window), a, c)


def test_long_windows(front):
    def pools(x):
        pairs = (np.int32(5), lax.add), (np.int32(-(2**31)), lax.max)
        return [lax.reduce_window(x, *pair, (301,), (1,), "VALID") for pair in pairs]

    front.check(pools, integers(1000))


@pytest.mark.parametrize("padding", ["VALID", "SAME"])
@pytest.mark.parametrize(
    ("sizes", "strides"),
    [
        ((1, 2, 2), (1, 2, 2)),
        ((1, 3, 3), (1, 2, 2)),
        ((2, 2, 1), (1, 3, 4)),
        ((1, 4, 5), (1, 1, 1)),
    ],
)
def test_gradients_of_pooling(front, sizes, strides, padding):
    def gradient(x):
        y, pull = jax.vjp(
            lambda x: lax.reduce_window(x, -np.inf, lax.max, sizes, strides, padding), x
        )
        return pull(jnp.arange(y.size, dtype=x.dtype).reshape(y.shape) + 1)

    front.check(gradient, integers(2, 9, 10).astype(np.float32) - 5)


def test_scatter_with_control_flow_in_its_region(front):
    def collatz(n):
        return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)

    def apply(x, i):
        return x.at[i, 1:].apply(collatz), jax.vmap(lambda row, i: row.at[i].apply(collatz))(x, i)

    windows, batched = front.evaluate(
        apply, np.int32([[1, 2, 3], [4, 5, 6], [7, 8, 9]]), np.int32([1, 9, 1])
    )
    assert windows.tolist() == [[1, 2, 3], [4, 8, 10], [7, 8, 9]]
    assert batched.tolist() == [[1, 1, 3], [4, 5, 6], [7, 4, 9]]
