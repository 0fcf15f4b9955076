import collections
import dataclasses
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from forks import Fork
from jax import export

from npu_compiler import CompileError, Options, isolation, mlir
from npu_compiler.child import Crash
from npu_compiler.constants import constant_array
from npu_compiler.frontend import builder
from npu_compiler.frontend.link_bodies import payload_of
from npu_visa.dtypes import DTYPES, U32

NEGATE = """module @example { func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.negate %x : tensor<2xf32>
  return %0 : tensor<2xf32> } }"""


def serialized():
    with mlir.context():
        module = mlir.ir.Module.parse(NEGATE)
        bytecode = mlir.bytecode_of(module)
        return bytecode, mlir.stablehlo.serialize_portable_artifact(module, "1.0.0")


def test_text_bytecode_and_portable_artifacts_agree(front):
    assert len({front.transform(program)[0] for program in (NEGATE, *serialized())}) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_text_as_editors_save_it(front, encoding):
    saved = f"// für\n{NEGATE}".replace("\n", "\r\n").replace("  ", "\t").encode(encoding)
    assert front.transform(saved)[0] == front.transform(NEGATE)[0]


def test_bytecode_from_a_file_is_read_apart(front):
    portable = serialized()[1]
    assert front.transform(portable, file_name="a.bc")[0] == front.transform(NEGATE)[0]
    with pytest.raises(CompileError, match=r"the bytecode is damaged or cut short \(.+\)"):
        front.transform(portable[:-9], file_name="a.bc")


def test_a_reader_that_crashes_is_a_refusal(front, monkeypatch, tmp_path):
    """Which damage crashes it varies with jaxlib, so this child crashes on any."""
    (tmp_path / "sitecustomize.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(CompileError, match=r"damaged or cut short .*signal 9"):
        front.transform(serialized()[1], file_name="a.bc")


def carrying(body):
    call = f'custom_call @tpu_custom_call(%x) {{backend_config = "{payload_of(body)}"}}'
    return NEGATE.replace("negate %x :", f"{call} : (tensor<2xf32>) ->")


def test_a_kernel_that_a_file_carries_is_read_apart_too(front, monkeypatch):
    program, x = carrying(serialized()[0]).encode("utf-16"), np.float32([1, 2])
    monkeypatch.setattr(isolation, "Child", Fork)
    assert front.run(program, x, file_name="a.mlir")[0].tolist() == [-1, -2]
    monkeypatch.setattr(Fork, "call", mock.Mock(side_effect=Crash(11)))
    with pytest.raises(CompileError, match="MLIR's reader ended with signal 11"):
        front.transform(program, file_name="a.mlir")


def test_a_lone_function_is_the_entry(front):
    assert front.run(NEGATE.replace("@main", "@f"), np.float32([1, 2]))[0].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (b" \n", "the program is empty"),
        (b"module {}", "no function @main"),
        (b"\x89NPU\r\n", "already an NPU binary"),
        (NEGATE[:-20], "cannot parse the program: line 3"),
        (serialized()[0][:-9], "damaged, cut short or from another MLIR"),
        (
            serialized()[1].replace(b"v1.0.0", b"v9.0.0").replace(b"negate_v1", b"negate_v9"),
            r"StableHLO 9\.0\.0, and this jaxlib reads up to 1\.",
        ),
        (b"\x7fELF\2\1\1\0", "not StableHLO text, bytecode"),
        (NEGATE.replace("negate %x", "negate %y"), "line 2: .*undeclared"),
        (NEGATE.replace("negate", "not"), "line 2: .*operand"),
        (serialized()[1][:-9], "damaged or cut short"),
        (NEGATE.replace("2x", "?x"), "symbolic shape"),
        (NEGATE.replace("@example", "attributes {mhlo.num_partitions = 5000 : i32}"), "5000 chips"),
        (NEGATE.replace("@example", 'attributes {mhlo.num_replicas = "2"}'), "not an integer"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_bad_programs_are_one_line_errors(front, program, message):
    with pytest.raises(CompileError, match=message) as error:
        front.transform(program)
    assert "\n" not in str(error.value)


def symbolic_export():
    def function(unused, x, y):
        return jnp.cumsum(x, 0) + y.sum() / x.shape[0], jax.lax.top_k(y, 2)[0]

    rows, columns = export.symbolic_shape("rows, columns", constraints=["columns >= 2"])
    shapes = (1,), (rows, columns), (columns,)
    arguments = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return function, export.export(jax.jit(function), platforms=["cuda", "tpu"])(*arguments)


def test_an_export_takes_its_shapes_from_the_inputs(front, normal):
    function, exported = symbolic_export()
    inputs = normal(1), normal(5, 3), normal(3)
    shapes = tuple(x.shape for x in inputs)
    results = front.run(bytes(exported.serialize()), *inputs, input_shapes=shapes)
    for got, want in zip(results, function(*inputs), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (((1,), (5, 3), (4,)), "do not fit"),
        (((1,), (5,), (3,)), r"input 1 has shape \(5,\)"),
        (((5, 3), (3,)), "takes 3 inputs, not 2"),
    ],
)
def test_inputs_that_do_not_fit_an_export(front, shapes, message):
    with pytest.raises(CompileError, match=message):
        front.transform(bytes(symbolic_export()[1].serialize()), input_shapes=shapes)


def test_an_export_runs_none_of_the_code_that_restores_its_pytrees(front):
    pair = collections.namedtuple("Pair", "unused used")
    export.register_pytree_node_serialization(
        pair,
        serialized_name="tests.Pair",
        serialize_auxdata=lambda _: b"state",
        deserialize_auxdata=lambda _: pytest.fail("it was restored"),
        from_children=lambda _, children: pair(*children),
    )
    x = np.float32([1, 2])
    exported = export.export(jax.jit(lambda p: -p.used), platforms=["tpu"])(pair(x, x))
    assert front.run(bytes(exported.serialize()), x * 0, x)[0].tolist() == [-1, -2]


def test_the_unused_arguments_of_an_export_keep_their_types(front):
    dtypes = [dtype for dtype in DTYPES.values() if dtype.bits != 2]  # JAX cannot save those.
    unused = [jax.ShapeDtypeStruct((3,), dtype.numpy) for dtype in dtypes]
    keys = [jax.eval_shape(lambda i=i: jax.random.key(0, impl=i)) for i in ("threefry2x32", "rbg")]
    blob = export.export(jax.jit(lambda *_: 1.0), platforms=["tpu"])(*unused, *keys).serialize()
    arguments = front.transform(bytes(blob))[1].signature.arguments
    expected = [*((dtype, (3,)) for dtype in dtypes), (U32, (2,)), (U32, (4,))]
    assert [(argument.dtype, argument.shape) for argument in arguments] == expected


def test_an_export_that_is_cut_short_or_too_new(front):
    exported = symbolic_export()[1]
    blob = bytes(exported.serialize())
    for length in (8, 40, len(blob) // 2):
        with pytest.raises(CompileError, match="blob is damaged or cut short"):
            front.transform(blob[:length])
    later = dataclasses.replace(exported, calling_convention_version=99)
    with pytest.raises(CompileError, match="version 99, and this release reads up to 10"):
        front.transform(bytes(later.serialize()))


def test_an_export_whose_lists_are_too_long(front):
    exported = export.export(jax.jit(jnp.negative), platforms=["tpu"])(1.0)
    blob = dataclasses.replace(exported, platforms=("tpu",) * 65).serialize()
    with pytest.raises(CompileError, match="lists 65 items where the most is 64"):
        front.transform(bytes(blob))


def test_code_for_other_platforms_is_dropped(front):
    matrix = np.float32([[4, 2], [2, 2]])
    exported = export.export(jax.jit(jnp.linalg.cholesky), platforms=["cpu", "tpu"])(matrix)
    assert "lapack" in exported.mlir_module()
    assert front.run(bytes(exported.serialize()), matrix)[0].tolist() == [[2, 0], [1, 1]]


def test_a_program_that_came_through_hlo(front):
    def function(x, y):
        looped = jax.lax.fori_loop(0, 3, lambda _, carried: carried * 2, x)
        return jax.lax.erf(x) + y, jax.lax.top_k(x, 2)[0], jnp.arcsin(x), x.argmax(), looped, x @ y

    x = np.float32([0.1, 0.5, 0.2])
    hlo = jax.jit(function, donate_argnums=0).lower(x, x).compiler_ir("hlo")
    program = mlir.hlo_to_stablehlo(hlo.as_serialized_hlo_module_proto())
    assert front.transform(program)[1].signature.results[0].alias == "arg0"
    for got, want in zip(front.run(program, x, x), function(x, x), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6)


def test_quantized_types_become_integers(front):
    q = "tensor<4x!quant.uniform<i8:f32, 0.5:3>>"
    program = f"""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
      %0 = stablehlo.uniform_quantize %x : (tensor<4xf32>) -> {q}
      %1 = stablehlo.abs %0 : {q}
      %2 = stablehlo.uniform_dequantize %1 : ({q}) -> tensor<4xf32>
      return %2 : tensor<4xf32> }}"""
    assert front.run(program, np.float32([0.2, -1.4, 7, 500]))[0].tolist() == [0, 1.5, 7, 62]


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
@pytest.mark.parametrize("count", [0, 1, 16, 256])
def test_constants_are_read_bit_for_bit(dtype, count):
    raw = np.random.default_rng(count).integers(0, 2 ** min(dtype.bits, 8), count * dtype.bytes)
    array = raw.astype(np.uint8).view(dtype.numpy)
    with mlir.context():
        element = mlir.element_type(dtype)
        if array.dtype.kind == "c":
            literal = f'"0x{array.tobytes().hex()}"' if count else ""
            text = f"%0 = stablehlo.constant dense<{literal}> : tensor<{count}x{element}>"
            op = mlir.ir.Operation.parse(text)
        else:
            op = builder.constant(array, dtype).value.owner
        assert mlir.dtype_of(element) is dtype
        assert constant_array(op).tobytes() == array.tobytes()


def test_compiler_options():
    options = Options.from_overrides({"npu_fuse": "False", "xla_anything": 1})
    assert options == Options(fuse=False, foreign=("xla_anything",))
    with pytest.raises(CompileError, match="the options are npu_fuse"):
        Options.from_overrides({"npu_fuze": True})
