import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

VIEWS = {
    "transpose": lambda x: x.transpose(2, 0, 1),
    "reshape_after_transpose": lambda x: (x + 1).transpose(1, 0, 2).reshape(30, -1) * 2,
    "strided_slice": lambda x: lax.slice(x, (1, 2, 3), (12, 14, 30), (2, 3, 4)),
    "reverse": lambda x: lax.rev(x * 2, (0, 2)) + x,
    "broadcast_then_reshape": lambda x: jnp.repeat(x, 3, axis=1) + 1,
    "halves": lambda x: jnp.concatenate([-x[..., 17:], x[..., :17]], -1) + x,
    "computed_parts": lambda x: jnp.concatenate([x * k for k in range(6)], 1),
    "iota": lambda x: x + jnp.arange(x.size)[::-1].reshape(x.shape),
    "returned_twice": lambda x: (x, x, x + 1, (x + 1).reshape(-1)),
    "constant": lambda x: x + np.arange(34, dtype=np.int32) ** 2,
}


@pytest.mark.parametrize("name", VIEWS)
def test_views(agrees, name):
    agrees(VIEWS[name], "i32[12,15,34]")


@pytest.mark.parametrize(
    "padding",
    [
        [(1, 2, 0), (3, 0, 0)],
        [(-2, 1, 0), (0, -3, 0)],
        [(1, 1, 2), (-3, -2, 1)],
        [(-70, 75, 0), (0, 0, 0)],
    ],
)
def test_pad(agrees, padding):
    def fn(x, fill):
        return lax.pad(x, np.float32(5), padding) + 1, lax.pad(x, fill, padding)

    agrees(fn, "f32[67,71]", "f32[]")


@pytest.mark.parametrize("start", [np.int32(5), np.int32(900), np.uint32(2**32 - 1), np.int8(-3)])
def test_dynamic_slices_clamp(agrees, start):
    def fn(x, part, start):
        starts = start, start
        return (
            lax.dynamic_slice(x, starts, (31, 7), allow_negative_indices=False),
            lax.dynamic_update_slice(x, part, starts, allow_negative_indices=False),
        )

    agrees(fn, "f32[67,71]", "f32[9,40]", start)


def test_an_update_may_read_what_it_overwrites(agrees):
    agrees(lambda x, i: lax.dynamic_update_slice(x * 2, (x * 2)[:5000], [i]), "i32[9000]", 7)


def test_rank_above_that_of_an_instruction(agrees):
    agrees(lambda x: x.transpose(*range(9, -1, -1)) + 1, "i32[2,3,2,2,3,2,2,2,3,2]")


@pytest.mark.parametrize("rank", [8, 9])
def test_padding_of_many_dimensions(agrees, rank):
    agrees(lambda x: jnp.pad(x, (1, 0)) + 1, f"i32[{'2,' * rank}]")
