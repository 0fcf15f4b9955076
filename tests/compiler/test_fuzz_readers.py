"""Whatever a dump, an HLO file or an export holds, it compiles or is refused in a line."""

import functools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dumps import PROGRAMS, TEXTS, TINY, dumps_of, edited, stablehlo_of
from forks import Fork
from fuzzing import IS_LONG_RUN, corrupted, fuzz, mutants
from hypothesis import strategies as st

import npu_compiler
from npu_compiler import CompileError, Options, isolation, mlir
from npu_visa.errors import VisaError

HLO = sorted(Path(__file__).with_name("hlo").glob("*.hlo"))
WORDS = [*'"\\?#!%@^<>\0', "unit", "true", "none", "dense", "index", "token", "f64", "c64", "s4"]
EDGES = [2**31, 2**40, 2**63 - 1, -(2**63), 2**64, "1e999"]
NUMBERS = st.integers(-2, 70) | st.sampled_from(EDGES)
# What to look for, and what else may stand there.
KINDS = {
    r"(?<![\w%#.])\d+": [-1, 0, 1, 2, 3, 7, 64, *EDGES],
    r"\b[fs]32(?=\[)": ["pred", "s4", "u8", "s64", "bf16", "f64", "c64", "f8e5m2", "token"],
    r"(?<=[x< ])[fi]32\b": ["i1", "i4", "ui8", "i64", "bf16", "f64", "complex<f32>", "index"],
}


@pytest.fixture(autouse=True)
def forked(monkeypatch):
    monkeypatch.setattr(isolation, "Child", Fork)
    # MLIR spins on some damaged files, and a fork needs no time to start.
    monkeypatch.setattr(isolation, "_BASE_SECONDS", 1)


def check(program, input_shapes=None):
    try:
        npu_compiler.compile(program, TINY, Options(input_shapes=input_shapes, file_name="f"))
    except (CompileError, VisaError) as error:
        assert str(error).isprintable()
        # That is how a pass's own exception is reported, where a check should have come first.
        assert "fails on the edited program" not in str(error)
        return "refused"
    return "compiled"


def replaced(text, random):
    """A number or a type is changed in one place, or in all, which often leaves it consistent."""
    pattern = random.choice([each for each in KINDS if re.search(each, text)])
    old, new = random.choice([*re.finditer(pattern, text)]), str(random.choice(KINDS[pattern]))
    if random.random() < 0.5:
        return text[: old.start()] + new + text[old.end() :]
    return re.sub(pattern, lambda found: new if found[0] == old[0] else found[0], text)


@st.composite
def edited_dumps(draw):
    random = draw(st.randoms(use_true_random=True))
    # Each program takes a while to dump.
    names = sorted({*PROGRAMS, *TEXTS} - {"registers"}) if IS_LONG_RUN else ["control", "grid"]
    text = random.choice([*dumps_of(stablehlo_of(random.choice(names))).values()])
    if random.random() < 0.2:
        return draw(mutants([text], WORDS, NUMBERS))
    return random.choice([edited, replaced])(text, random)


def test_dumps():
    assert fuzz(check, edited_dumps(), quick=60).keys() == {"compiled", "refused"}


@functools.cache
def hlo_texts():
    return [path.read_text() for path in HLO]


@pytest.mark.parametrize("path", HLO, ids=lambda path: path.stem)
def test_the_hlo_that_is_mutated_is_sound(path):
    assert check(path.read_bytes()) == "compiled"


def test_hlo_text():
    texts, randoms = hlo_texts(), st.randoms(use_true_random=True)
    examples = mutants(texts, WORDS, NUMBERS) | st.builds(replaced, st.sampled_from(texts), randoms)
    assert "refused" in fuzz(check, examples, quick=30)


def test_a_custom_call_with_results_that_its_target_cannot_give():
    program = """HloModule m
    ENTRY main {
      x = f32[32] parameter(0)
      ROOT best = (f32[2], c64[2]) custom-call(x), custom_call_target="TopK"
    }"""
    assert check(program) == "refused"


def test_a_fusion_with_too_few_operands():
    program = """HloModule m
    fused {
      p = f32[4] parameter(0)
      ROOT n = f32[4] negate(p)
    }
    ENTRY main {
      ROOT y = f32[4] fusion(), kind=kLoop, calls=fused
    }"""
    assert check(program) == "refused"


def test_a_gather_that_collapses_a_slice_of_no_rows():
    program = """HloModule m
    ENTRY main {
      x = f32[4,6] parameter(0)
      i = s32[3,1] parameter(1)
      ROOT rows = f32[3,6] gather(x, i), offset_dims={1}, collapsed_slice_dims={0},
        start_index_map={0}, index_vector_dim=1, slice_sizes={0,6}
    }"""
    assert check(program) == "compiled"


def test_a_composite_of_symbolic_shape_whose_attribute_has_the_wrong_type():
    rows, types = "tensor<?x4xf32>", "tensor<?x4xf32>, tensor<?x4xi32>"
    program = f"""func.func @main(%x: {rows}) -> ({types}) {{
      %y:2 = stablehlo.composite "chlo.top_k" %x
        {{composite_attributes = {{k = "four"}}, decomposition = @top, version = 1 : i32}}
        : ({rows}) -> ({types})
      return %y#0, %y#1 : {types}
    }}
    func.func private @top(%x: {rows}) -> ({types}) {{
      %i = stablehlo.convert %x : ({rows}) -> tensor<?x4xi32>
      return %x, %i : {types}
    }}"""
    assert check(program, input_shapes=((5, 4),)) == "refused"


def test_a_dump_whose_collective_claims_countless_chips():
    dumps = dumps_of(stablehlo_of("collectives")).values()
    numbered = next(text for text in dumps if "npu.chips = 4 " in text)
    assert check(numbered.replace("npu.chips = 4 ", f"npu.chips = {2**62} ")) == "refused"


def test_hlo_protos():
    modules = map(mlir.xla_hlo.hlo_module_from_text, hlo_texts())
    protos = [module.as_serialized_hlo_module_proto() for module in modules]
    assert "refused" in fuzz(check, corrupted(protos), quick=40)


def test_exports():
    def function(unused, x):
        return jnp.tanh(x).sum(0), jax.lax.top_k(x, 2)

    shapes, blobs = ((2, 3), (5, 4)), []
    for rows, platforms in (("5", ["tpu"]), ("rows", ["cpu", "tpu"])):
        x = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"{rows}, 4"), np.float32)
        exported = jax.export.export(jax.jit(function), platforms=platforms)(np.ones(shapes[0]), x)
        blobs.append(bytes(exported.serialize()))
    outcomes = fuzz(functools.partial(check, input_shapes=shapes), corrupted(blobs), quick=30)
    assert outcomes.keys() == {"compiled", "refused"}
