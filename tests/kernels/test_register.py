"""Bodies for custom calls and composites."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl

import libnpu
import npu_compiler
from libnpu import kernels
from npu_compiler import pipeline

ROOT = Path(__file__).parents[2]
X = np.arange(16, dtype=np.float32).reshape(2, 8)
TYPE = "tensor<2x8xf32>"
FILE = f"""func.func @main(%x: {TYPE}) -> {TYPE} {{
  %y = stablehlo.custom_call @acme.scale(%x) {{api_version = 4 : i32,
      backend_config = {{by = 3.0 : f32}}}} : ({TYPE}) -> {TYPE}
  return %y : {TYPE} }}"""


@pytest.fixture
def register():
    names = []
    yield lambda name, *fn: names.append(name) or kernels.register(name, *fn)
    for name in names:
        kernels.register(name, None)


@pytest.fixture
def x(npu):
    return jax.device_put(X, npu)


def call(name, x, **attributes):
    return jax.ffi.ffi_call(name, jax.ShapeDtypeStruct(x.shape, x.dtype))(x, **attributes)


def scale(x, by=3.0):
    return call("acme.scale", x, by=by)


def test_each_call_has_its_own_shapes_and_attributes(register, x):
    @register("acme.scale")
    def body(x, *, by):
        return x * by + x.shape[0]

    def program(x):
        return scale(x), scale(x, 5.0), lax.fori_loop(0, 2, lambda _, row: scale(row), x[0])

    for got, wanted in zip(jax.jit(program)(x), (X * 3 + 2, X * 5 + 2, X[0] * 9 + 32)):
        np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(scale(x), body(X, by=3))


def test_attributes_arrive_as_python_values(register, x):
    seen = {}
    register("acme.look", lambda x, **attributes: seen.update(attributes) or x)
    given = {"n": -3, "u": np.uint8(200), "f": np.float32(0.5), "flag": True, "text": "é"}
    given |= {"raw": b"\xff", "table": np.arange(3, dtype=np.int32), "inner": {"k": 1}}
    call("acme.look", x, **given)
    np.testing.assert_equal(seen, given)
    assert [type(seen[name]) for name in ("n", "f", "flag")] == [int, float, bool]

    seen.clear()
    jax.ffi.ffi_call("acme.look", x, custom_call_api_version=2, legacy_backend_config="a=1")(x)
    assert seen == {"backend_config": "a=1"}


def test_several_results_an_unused_operand_and_a_constant(register, x):
    register("acme.pair", lambda x, _: (x + X, x.argmax(1)))
    total, places = jax.ffi.ffi_call("acme.pair", [x, jax.ShapeDtypeStruct((2,), "int32")])(x, x)
    np.testing.assert_array_equal(total, 2 * X)
    np.testing.assert_array_equal(places, [7, 7])


def test_a_body_in_pallas_that_another_body_calls(register, x):
    @register("acme.scale")
    def _(x, by):
        def kernel(x, out):
            out[...] = x[...] * by + pl.program_id(0)

        row = pl.BlockSpec((1, 8), lambda i: (i, 0))
        return pl.pallas_call(kernel, x, grid=(len(x),), in_specs=[row], out_specs=row)(x)

    register("acme.outer", lambda x: -scale(x))
    np.testing.assert_array_equal(call("acme.outer", x), -(X * 3 + [[0], [1]]))


def test_a_body_in_visa(register, npu):
    register("acme.softmax", kernels.from_visa(ROOT / "examples/softmax.visa"))
    x = np.random.default_rng(0).normal(size=(100, 64)).astype(np.float32)
    got = call("acme.softmax", jax.device_put(x, npu))
    np.testing.assert_allclose(got, jax.nn.softmax(x), atol=1e-6)


def test_a_composite_keeps_its_decomposition_only_within_its_own_body(register, x):
    shift = lax.composite(lambda x, *, by: x + by, name="acme.shift")
    program = jax.jit(lambda x: shift(x, by=2.0))
    register("acme.shift", lambda x, by: shift(x, by=by) * 10)
    np.testing.assert_array_equal(program(x), (X + 2) * 10)
    register("acme.shift", None)
    np.testing.assert_array_equal(program(x), X + 2)


def test_an_estimate_counts_the_body_under_the_name_of_the_call(register):
    register("acme.square", lambda x: x @ x)
    x = jax.ShapeDtypeStruct((64, 64), jnp.float32)
    report = libnpu.estimate(lambda x: call("acme.square", x), x)
    assert report.cycles == libnpu.estimate(lambda x: x @ x, x).cycles
    assert "acme.square" in str(report)


def test_files_of_stablehlo_and_of_hlo(register):
    seen = []
    register("acme.scale", lambda x, by: seen.append(by) or x * by)
    register("acme.pair", lambda x, by: seen.append(by) or (x, x * by))
    hlo = """HloModule m
    ENTRY main { x = f32[8] parameter(0)
      ROOT y = (f32[8], f32[8]) custom-call(x), custom_call_target="acme.pair",
        api_version=API_VERSION_TYPED_FFI, backend_config={by = 2.0 : f32} }"""
    for text in FILE, hlo:
        assert npu_compiler.compile(text, libnpu.load_target("tiny"))
    assert list(dict.fromkeys(seen)) == [3.0, 2.0]


def test_the_cache_keeps_a_binary_for_each_body(register, monkeypatch, tmp_path):
    monkeypatch.setenv("NPU_CACHE", str(tmp_path))
    target, offsets = libnpu.load_target("tiny"), [1.0]
    register("acme.scale", lambda x, by: x * by + offsets[0])
    first = npu_compiler.compile(FILE, target)
    offsets[0] = 2.0
    assert npu_compiler.compile(FILE, target) != first
    offsets[0] = 1.0
    monkeypatch.setattr(pipeline, "_compile", None)
    assert npu_compiler.compile(FILE, target) == first


def python(tmp_path, *arguments, **environment):
    env = os.environ | {"NPU_CACHE": str(tmp_path / "cache")} | environment
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_jaxs_own_cache_sees_a_changed_body(tmp_path):
    (tmp_path / "script.py").write_text("""
import sys, jax, numpy as np, libnpu.kernels
x = jax.device_put(np.ones(1, "f"), jax.devices("npu")[0])
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
libnpu.kernels.register("acme.scale", lambda x: x * float(sys.argv[1]))
print(jax.jit(jax.ffi.ffi_call("acme.scale", x))(x).item(), sum(hits))
""")
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    runs = [python(tmp_path, "script.py", by, **settings) for by in "232"]
    assert runs == [["2.0", "0"], ["3.0", "0"], ["2.0", "1"]]


def test_an_entry_point_brings_a_body_to_the_command(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import libnpu.kernels\nlibnpu.kernels.register('acme.scale', lambda x, by: x * by)\n"
    )
    (package := tmp_path / "mine-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[libnpu.passes]\nmine = mine\n")
    (tmp_path / "scale.mlir").write_text(FILE)
    np.save(tmp_path / "x.npy", X)
    command = Path(sys.executable).with_name("npu")
    line = "run scale.mlir --inputs x.npy --outputs y.npy"
    python(tmp_path, command, *line.split(), PYTHONPATH=str(tmp_path))
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), X * 3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (None, "give it a body with libnpu.kernels.register"),
        (lambda x, by: x[0], r"the body of acme.scale returns \(tensor<8xf32>\)"),
        (lambda x, by: (x, x), r"returns \(tensor<2x8xf32>, tensor<2x8xf32>\)"),
        (lambda x, by: x.astype("int32"), r"returns \(tensor<2x8xi32>\)"),
        (lambda x, by: x @ x, r"raised TypeError at \S*test_register.py:\d+: dot_general"),
        (lambda x: x, "raised TypeError: .*unexpected keyword argument 'by'"),
        (lambda x, by: jax.debug.print("{}", x) or x, "cannot call the host"),
        (lambda x, by: scale(x), "no lowering"),
    ],
)
def test_errors_name_the_call(register, x, body, message):
    register("acme.scale", body)
    with pytest.raises(RuntimeError, match=rf"@acme.scale .*test_register.py:\d+: .*{message}"):
        scale(x)


def test_what_cannot_be_registered():
    with pytest.raises(TypeError, match="name first"):
        kernels.register(scale)
    with pytest.raises(TypeError, match="a body is a function"):
        kernels.register("acme.scale", 3)
    with pytest.raises(ValueError, match="are libnpu's"):
        kernels.register("npu.grid", scale)


def test_the_guide(npu, register):
    register("acme_rms_norm", None)  # So that the page's body is taken away afterwards.
    page, names = (ROOT / "docs/custom_calls.md").read_text(encoding="utf-8"), {}
    for code in re.findall(r"(?s)```python\n(.*?)```", page):
        exec(code, names)
    np.testing.assert_allclose(names["y"], 1, rtol=1e-6)
