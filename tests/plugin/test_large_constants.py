"""Constants that are too large to print, or to show to the framework."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f8E4M3FN", "i4", "complex<f32>"])
@pytest.mark.parametrize("is_splat", [False, True])
def test_the_elements_are_read_exactly(dtype, is_splat):
    from npu_compiler import mlir
    from npu_compiler.constants import bytes_of, constant_array
    from npu_compiler.mlir import ir

    with mlir.context():
        tensor = f"tensor<300x256x{dtype}>"
        numpy_type = mlir.dtype_of(ir.Type.parse(tensor)).numpy
        numbers = np.random.default_rng(0).integers(0, 8, 1 if is_splat else (300, 256))
        values = numbers.astype(numpy_type)
        text = f'%0 = stablehlo.constant dense<"0x{values.tobytes().hex()}"> : {tensor}'
        module = ir.Module.parse(text)
        array = constant_array(module.body.operations[0])
        assert bytes_of(array) == np.broadcast_to(values, (300, 256)).tobytes()


def test_the_framework_is_shown_the_program_without_them(npu, tmp_path, monkeypatch):
    """The second time, the binary is from the cache."""
    monkeypatch.setenv("NPU_CACHE", str(tmp_path))
    table = np.arange(2**21, dtype=np.int32)
    text = f"""func.func @main(%i: tensor<i32>) -> tensor<1xi32> {{
      %table = stablehlo.constant dense<"0x{table.tobytes().hex()}"> : tensor<{table.size}xi32>
      %y = stablehlo.dynamic_slice %table, %i, sizes = [1]
        : (tensor<{table.size}xi32>, tensor<i32>) -> tensor<1xi32>
      return %y : tensor<1xi32>
    }}"""
    for _ in range(2):
        loaded = npu.client.compile_and_load(text, [npu])
        shown = loaded.hlo_modules()[0].to_string()
        assert "npu.constant" in shown and "dynamic-slice" in shown
        (y,) = loaded.execute([jax.device_put(jnp.int32(1_234_567), npu)])
        assert y.tolist() == [1_234_567]
    assert len(list(tmp_path.iterdir())) == 1
