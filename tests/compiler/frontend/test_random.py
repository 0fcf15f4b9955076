import numpy as np
import pytest
from jax import lax

# The counter is about to carry into its high half.
STATE = np.uint64([0x0123456789ABCDEF, 2**64 - 2])


@pytest.mark.parametrize("algorithm", list(lax.RandomAlgorithm))
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_bits_equal_xla(front, algorithm, dtype):
    def generate(state):
        return [
            lax.rng_bit_generator(state, shape, dtype, algorithm)
            for shape in [(), (3, 4, 5), (3, 7), (0, 3)]
        ]

    front.check(generate, STATE)


def test_philox_with_a_128_bit_counter(front):
    program = """func.func @main(%s: tensor<3xui64>) -> (tensor<3xui64>, tensor<21xui32>) {
      %0:2 = stablehlo.rng_bit_generator %s, algorithm = PHILOX
          : (tensor<3xui64>) -> (tensor<3xui64>, tensor<21xui32>)
      return %0#0, %0#1 : tensor<3xui64>, tensor<21xui32> }"""
    front.check(program, np.append(STATE, np.uint64(5)))


def test_stateless_draws_are_uniform_and_differ(front):
    def draw(low, high):
        return [lax.rng_uniform(low, high, (5000,)) for _ in range(2)]

    first, second = front.evaluate(draw, np.float32(-1), np.float32(3))
    assert -1 <= first.min() < first.max() < 3
    assert abs(first.mean() - 1) < 0.1 and abs(np.corrcoef(first, second)[0, 1]) < 0.1
    assert set(front.evaluate(draw, np.int32(-2), np.int32(2))[0]) == {-2, -1, 0, 1}


def test_stateless_normal_draws(front):
    program = """func.func @main(%mean: tensor<f32>, %deviation: tensor<f32>) -> tensor<5000xf32> {
      %shape = stablehlo.constant dense<5000> : tensor<1xi64>
      %0 = stablehlo.rng %mean, %deviation, %shape, distribution = NORMAL
          : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<5000xf32>
      return %0 : tensor<5000xf32> }"""
    (draws,) = front.run(program, np.float32(4), np.float32(2))
    np.testing.assert_allclose([draws.mean(), draws.std()], [4, 2], atol=0.1)
