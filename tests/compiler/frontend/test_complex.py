import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

TOLERANCES = {np.complex64: 1e-5, np.complex128: 1e-13}
FUNCTIONS = """abs sign exp expm1 exp2 log log1p log2 sqrt sin cos tan tanh square arcsin
    arccos arctan sinh cosh arcsinh arccosh arctanh""".split()  # noqa: SIM905


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_functions_against_numpy(front, normal, dtype):
    z = np.concatenate([normal(50, dtype=dtype) * scale for scale in (0.05, 1, 10)])
    results = front.evaluate(lambda z: [getattr(jnp, name)(z) for name in FUNCTIONS], z)
    for name, got in zip(FUNCTIONS, results, strict=True):
        want = getattr(np, name)(z.astype(complex))
        np.testing.assert_allclose(got, want, rtol=TOLERANCES[dtype], err_msg=name)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_arithmetic(front, normal, dtype):
    def arithmetic(a, b):
        ordering = lax.max(a, b), lax.min(a, b), a == b, a != a
        return (
            a + b,
            a - b,
            -a,
            a * b,
            a / b,
            a**b,
            lax.rsqrt(a),
            lax.logistic(a),
            lax.atan2(a, b),
            ordering,
        )

    front.check(
        arithmetic, normal(60, dtype=dtype), normal(60, dtype=dtype), tolerance=TOLERANCES[dtype]
    )


def test_nothing_overflows_on_the_way(front):
    huge, tiny = np.complex64([3e30 + 4e30j]), np.complex64([3e-30 - 4e-30j])
    results = front.evaluate(
        lambda a, b: (abs(a), abs(b), a / a.conj(), jnp.tanh(a), jnp.expm1(b)), huge, tiny
    )
    np.testing.assert_allclose(
        np.concatenate(results), [5e30, 5e-30, -0.28 + 0.96j, 1, tiny[0]], rtol=1e-6
    )


def test_zeros_and_infinities(front):
    parts = [0, 1, -2, np.inf]
    values = np.complex64([complex(re, im) for re in parts for im in parts])
    for got, want in zip(
        *(
            run(lambda a, b: (a / b, abs(a)), *np.meshgrid(values, values))
            for run in (front.evaluate, lambda function, *x: function(*map(jnp.asarray, x)))
        ),
        strict=True,
    ):
        np.testing.assert_allclose(got.real, want.real, rtol=1e-6)
        np.testing.assert_allclose(got.imag, want.imag, rtol=1e-6)
    front.check(lambda a, b: a**b, np.complex64([0, 0, 1, np.inf]), np.complex64([0, 2, np.nan, 0]))


def test_conversions_and_constants(front, normal):
    table = normal(3, dtype=np.complex64)

    def convert(z, x):
        constants = table, np.full(4, complex(np.inf, -0.0)), lax.iota(np.complex64, 3)
        return z.astype(np.complex128), z.astype(bool), x.astype(np.complex64), constants

    front.check(convert, np.complex64([0, 1j, 2]), np.int32([1, -2]))


def test_products_and_reductions(front, normal):
    def products(z, w):
        pooled = lax.reduce_window(z, np.complex64(0), lax.add, (1, 2, 2), (1, 1, 2), "SAME")
        return z @ z.conj().mT, lax.conv(z, w, (1,), "SAME"), z.sum(1), z.prod(2), z.max(0), pooled

    z, w = normal(2, 3, 6, dtype=np.complex64), normal(4, 3, 2, dtype=np.complex64)
    front.check(products, z, w, tolerance=1e-5)


def test_movement_and_control_flow(front, normal):
    def move(z, i):
        looped = lax.fori_loop(0, i[0], lambda _, c: (c[1], c[0] * z), (z, z.real + 0j))
        chosen = lax.switch(
            i[1], [lambda: z.T, lambda: z[::-1], lambda: jnp.pad(z[1:], ((1, 0), (0, 0)))]
        )
        indexed = (
            z[i],
            z.at[i].add(z[:3]),
            z.at[i].mul(2j),
            lax.dynamic_update_slice(z, z[:2], (i[0], i[1])),
        )
        return (
            looped,
            chosen,
            indexed,
            lax.optimization_barrier((z, i)),
            jnp.where(z.real > 0, z, 1j),
        )

    front.check(move, normal(4, 4, dtype=np.complex64), np.int32([3, 2, 3]), tolerance=1e-5)


def test_tanh_at_infinity_is_as_in_c(front):
    z = np.complex64([complex(30, np.inf), complex(-np.inf, np.inf), complex(30, np.nan), np.inf])
    (got,) = front.evaluate(lambda z: [jnp.tanh(z)], z)
    np.testing.assert_array_equal(got.real, [np.nan, -1, np.nan, 1])
    np.testing.assert_array_equal(got.imag, [np.nan, 0, np.nan, 0])
