import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

SPECIAL = [2.5, np.nan, -0.0, np.inf, 0.0, -np.inf, -1, np.nan, 2.5]


def with_ties(*shape):
    return np.random.default_rng(shape).integers(-4, 4, shape, np.int32)


@pytest.mark.parametrize("length", [0, 1, 2, 3, 7, 8, 9, 100, 1025])
def test_sort_is_stable(front, length):
    front.check(lambda x: (jnp.sort(x), jnp.argsort(x)), with_ties(3, length))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_several_keys_and_a_payload(front, normal, axis):
    a, b = with_ties(6, 11, 5) // 2, with_ties(5, 11, 6).T > 0
    front.check(
        lambda *x: lax.sort(x, axis, num_keys=2), a, b, normal(6, 11, 5, dtype=np.complex64)
    )


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, jnp.float8_e5m2, np.complex64])
def test_sort_of_special_values(front, dtype):
    front.check(
        lambda x: (jnp.argsort(x), jnp.argsort(x, descending=True)), np.array(SPECIAL).astype(dtype)
    )


def test_code_does_not_grow_with_the_length(front):
    texts = [
        front.transform(front.lower(jnp.sort, jax.ShapeDtypeStruct((length,), np.float32)))[0]
        for length in (10, 10**7)
    ]
    assert texts[0].count("\n") == texts[1].count("\n")


@pytest.mark.parametrize("k", [0, 1, 5, 100, 130])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8, bool])
def test_top_k(front, k, dtype):
    front.check(lambda x: lax.top_k(x, k), with_ties(2, 130).astype(dtype))


def test_top_k_of_special_values(front):
    front.check(lambda x: lax.top_k(x, 9), np.float32(SPECIAL))
    front.check(lambda x: lax.top_k(x, 4), np.int8([-128, 127, -128, 127]))


def test_approximate_top_k_is_exact(front, normal):
    def both(x):
        return lax.approx_max_k(x, 4, recall_target=1.0), lax.approx_min_k(x, 2, 0, 1.0)

    front.check(both, normal(5, 200))
