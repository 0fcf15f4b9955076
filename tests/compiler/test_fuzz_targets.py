"""Whatever a target file holds, it is a chip that runs a program, or is refused in a line."""

import functools

import numpy as np
from fuzzing import fuzz, mutants, saved
from hypothesis import strategies as st

import npu_compiler
from libnpu import _native, _runtime
from npu_visa import assembler, binary, listing
from npu_visa.errors import TargetError
from npu_visa.program import Program
from npu_visa.target import KEYS, built_in_targets, load_target

PROGRAM = """func.func @main(%x: tensor<9x20xf32>, %w: tensor<20x5xf32>) -> tensor<9xf32> {
  %0 = stablehlo.dot %x, %w : (tensor<9x20xf32>, tensor<20x5xf32>) -> tensor<9x5xf32>
  %1 = stablehlo.abs %0 : tensor<9x5xf32>
  %2 = stablehlo.constant dense<0.0> : tensor<f32>
  %3 = stablehlo.reduce(%1 init: %2) applies stablehlo.add across dimensions = [1]
      : (tensor<9x5xf32>, tensor<f32>) -> tensor<9xf32>
  return %3 : tensor<9xf32> }"""
X, W = (np.float32(np.random.default_rng(0).integers(-9, 9, shape)) for shape in [(9, 20), (20, 5)])

TEXTS = [
    load_target("tiny").to_toml(),
    'name = "a"\nextends = "edge"\ncores = 3\n[sram]\nbytes = 1.5 MiB # Why.\n[link]\ntorus = true',
    'format_version = 1\nextends = "server"\nhbm = { bytes = "1 GB", latency_cycles = 7 }',
]
WORDS = [*KEYS, *built_in_targets(), *"[]{}'\\~/\0", "chip.toml", '"""', "\\u0000", "1979-05-27"]
NUMBERS = st.integers(-1, 2**12) | st.sampled_from(["nan", "1e400", 2**64, "0x" + "f" * 4000])


def settings_of(name):
    least, most = int(KEYS[name].minimum), int(KEYS[name].maximum)
    values = st.sampled_from([least, most]) | st.integers(least, min(most, least + 40))
    return (values | st.integers(least, most)).map(lambda value: {name: value})


def file_of(base, settings):
    values = {name: value for setting in settings for name, value in setting.items()}
    return f'extends = "{base}"\n' + "".join(f"{name} = {values[name]}\n" for name in values)


ODD_CHIPS = st.builds(
    file_of,
    st.sampled_from(built_in_targets()),
    st.lists(st.one_of(*map(settings_of, KEYS)), min_size=1, max_size=20),
)


def check_target(path, contents):
    path.write_bytes(contents)
    try:
        target = load_target(path)
    except TargetError as error:
        assert str(error).startswith(f"{path}: ") and str(error).isprintable()
        return "refused"
    path.write_text(target.to_toml())
    assert load_target(path).to_dict() == target.to_dict()
    empty = Program("p", target)
    assert binary.decode(binary.encode(empty)) == assembler.parse(listing.render(empty)) == empty
    try:
        (result,), report = _runtime.run(npu_compiler.compile(PROGRAM, target), [X, W], check=True)
    except _native.SimulatorError as error:
        assert "out of HBM" in str(error) and target.hbm.bytes < 2**16
        return "too small"
    np.testing.assert_array_equal(result, abs(X @ W).sum(1))
    assert report.cycles > target.launch_cycles
    return "ran"


def test_target_files(tmp_path):
    texts = mutants(TEXTS, WORDS, NUMBERS)
    examples = st.one_of(
        texts.map(str.encode), saved(texts | st.text()), saved(ODD_CHIPS), st.binary()
    )
    check = functools.partial(check_target, tmp_path / "chip.toml")
    assert fuzz(check, examples, quick=100).keys() >= {"ran", "refused"}
