"""A dump loses nothing, and an edit that spoils one is named in a line."""

import random
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from dumps import PROGRAMS, TEXTS, TINY, dumps_of, edited, stablehlo_of

import npu_compiler
from libnpu import _runtime
from libnpu.cli import main
from npu_compiler.errors import CompileError

# `registers` is long, and only the last passes treat it specially.
SHORT = [name for name in (*PROGRAMS, *TEXTS) if name != "registers"]


def dump_of(name, after):
    return dumps_of(stablehlo_of(name))[after]


def changed(name, after, old, new):
    """The dump with its first match replaced, and the number of that line."""
    text = dump_of(name, after)
    match = re.search(old, text)
    line = text.count("\n", 0, match.start()) + 1
    return text[: match.start()] + match.expand(new) + text[match.end() :], line


@pytest.mark.parametrize("name", SHORT)
def test_every_dump_gives_the_same_bytes(name):
    program = stablehlo_of(name)
    expected = npu_compiler.compile(program, TINY)
    for after, text in dumps_of(program).items():
        assert npu_compiler.compile(text, TINY) == expected, after


def test_registers_that_are_computed_again_are_kept_apart():
    expected = npu_compiler.compile(stablehlo_of("registers"), TINY)
    assert npu_compiler.compile(dump_of("registers", "limit_registers"), TINY) == expected


def test_the_command_takes_what_jax_dumps(npu, tmp_path, monkeypatch):
    fn, *args = PROGRAMS["empties"]
    monkeypatch.setenv("NPU_DUMP", str(tmp_path))
    expected = jax.jit(fn)(*jax.device_put(args, npu))
    monkeypatch.delenv("NPU_DUMP")
    binaries, output = set(), tmp_path / "again.npu"
    for path in tmp_path.glob("*empties/*.mlir"):
        assert main(["compile", str(path), "-o", str(output)]) == 0
        binaries.add(output.read_bytes())
    (binary,) = binaries
    np.testing.assert_array_equal(_runtime.run(binary, args).outputs[0], expected[0])


def test_the_command_names_a_fault_in_one_line(tmp_path):
    text, line = changed("layers", "tile", '"npu.matmul"', '"npu.banana"')
    (tmp_path / "edited.mlir").write_text(text, encoding="utf-8")
    command = [Path(sys.executable).with_name("npu"), "compile", "edited.mlir"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ended.returncode != 0
    (said,) = ended.stderr.splitlines()
    assert said.startswith(f"npu: edited.mlir: line {line}: npu.banana: the dialect has no such op")
    assert [path.name for path in tmp_path.iterdir()] == ["edited.mlir"]


def test_other_tiles_give_the_same_values_in_other_cycles():
    _, *args = PROGRAMS["layers"]
    text, _ = changed("layers", "tile", r"tiles = \[\d+", "tiles = [3")
    texts = dump_of("layers", "tile"), text
    before, after = (_runtime.run(npu_compiler.compile(t, TINY), args, check=True) for t in texts)
    assert before.report.cycles != after.report.cycles
    for old, new in zip(before.outputs, after.outputs, strict=True):
        np.testing.assert_array_equal(old, new)


@pytest.mark.parametrize("axis", ["", "<{dimension = -1 : i64}>"])
def test_a_sort_may_name_its_last_axis_in_any_of_stablehlos_ways(axis):
    text, _ = changed("irregular", "alias_donated", "<{dimension = 1 : i64}>", axis)
    assert npu_compiler.compile(text, TINY) == npu_compiler.compile(stablehlo_of("irregular"), TINY)


# fmt: off
FAULTS = [
    # StableHLO.
    ("layers", "input", r"stablehlo\.maximum", "stablehlo.banana", "stablehlo.banana"),
    ("layers", "decompose", r"stablehlo\.maximum (.*) : (\S+)",
     r'"npu.banana"(\1) : (\2, \2) -> \2', "npu.banana .*no lowering"),
    ("layers", "decompose", r"shape = \[24\]", "shape = [25]",
     r"func.func: argument 2 is tensor<24xf32>, and f32\[25\] in the job's signature"),
    ("grid", "decompose", r"(.*stablehlo.constant dense<3>.*\n)(.*\n)", r"\2\1",
     "stablehlo.add: it uses a value that is not defined ahead of it"),
    ("grid", "number_chips", r"(subtract %12, )%c_7", r"\1%1", "stablehlo.subtract .*outside its"),
    ("grid", "decompose", r'config = "\{', 'config = "', "npu.grid .*is malformed"),
    ("grid", "input", 'config = "0"', 'config = "7"', "npu.program_id .*is malformed"),
    ("collectives", "decompose", '"add"', '"sub"', "npu.all_reduce: its fold must be one of"),
    ("collectives", "decompose", "0, 1, 2, 3>", "0, 1, 2, 1>", "npu.all_reduce: its groups must"),
    ("collectives", "decompose", "group_size = 4", "group_size = 0", "npu.all_reduce: its group_"),
    ("collectives", "decompose", "i64: 1, 2>", "i64: 1, 9>", "npu.permute: its origins and"),
    ("collectives", "structure", r"(Direct.*step = )0", rf"\g<1>{2**62}",
     "npu.collective: its spacing leads out"),
    # Kernels.
    ("layers", "fuse", 'after = "fuse"', 'after = "input"', "npu.program: npu.after must name"),
    ("layers", "fuse", r"extents = \[\d+", "extents = [-5", "npu.kernel: extents: .*not -5"),
    ("layers", "fuse", r"\(d0 \* 70 ", "(d0 * 71 ", "npu.load: it spans elements"),
    ("layers", "fuse", r"extents = \[", "extents = [" + "1, " * 999, "npu.kernel: .* most is 256"),
    ("indexing", "fuse", r"data = dense<.*?i8>", "data = dense<0> : tensor<4000000000000xi8>",
     "npu.constant: data: one byte may be repeated at most"),
    ("layers", "plan_hbm", 'buffer = "arg0', r'buffer = "\\FF', "npu.place: .* is not UTF-8"),
    ("layers", "fuse", "extents =", "extent =", "npu.kernel: it has no attribute 'extent'"),
    ("layers", "fuse", '"npu.vadd"', '"npu.vand"', "npu.vand: "),
    ("control", "structure", r"s = \[5, 300", "s = [1, 300", "npu.radd: it folds only one"),
    ("control", "fuse", "dtype = i32", "dtype = f32", "npu.program: .* arg1 another element type"),
    ("layers", "tile", r"cores = \d", "cores = 3", "npu.kernel: .*cores"),
    ("attention", "tile", r"(extents = (\[[^\]]*2000[^\]]*\]).*tiles = )\[[^\]]*\]", r"\1\2",
     "npu.kernel: its tiles need .* bytes of SRAM"),
    ("control", "plan_hbm", '"scratch", offset = 0', '"out0", offset = 0',
     "npu.place: the tensors of home 1 lie elsewhere"),
    ("spilling", "plan_hbm", r'"scratch", offset = [1-9]\d*', '"scratch", offset = 0',
     "npu.place: it overlaps"),
    ("recurrence", "keep_resident", r"order = \[1, 0\], cores = 2", "order = [1, 0], cores = 1",
     "npu.load: as its kernel is scheduled, a core would reach past its own part"),
    ("recurrence", "keep_resident", r"room = \d+", "room = 64", "npu.kernel: .*its room is 64"),
    ("copying_grid", "tile", "semaphore = 1,", "semaphore = -1,", "npu.count: .*no semaphore -1"),
    ("copying_grid", "tile", r"(spill.*to_start = )\d+", r"\g<1>-8", "npu.spill: .* bytes -32 to"),
    ("copying_grid", "tile", r"(relay.*from_start = )0", r"\g<1>1", "npu.relay: .* 772, of 768"),
    ("copying_grid", "tile", r"(fetch.*to_start = )0", r"\g<1>32", "npu.fetch: .* 160, of 128"),
    ("copying_grid", "tile", "(read.*dtype = )i32", r"\1complex<f32>", "npu.read: no engine has"),
    # The scheduled program.
    ("recurrence", "allocate_sram", "address = 512", "address = 64", "npu.allocate: it overlaps"),
    ("spilling", "prefetch", r'.*"npu.barrier".*\n', '"npu.arrive"() : () -> ()\n',
     "npu.section: it must hold an await"),
    ("layers", "allocate_sram", r"address = [1-9]\d*", "address = 0", "npu.allocate: it overlaps"),
    ("layers", "allocate_sram", r"address = \d+", "address = 32768", "npu.allocate: it ends past"),
    ("layers", "allocate_sram", r'.*"npu.barrier".*\n', "", "npu.section: it needs a barrier"),
    ("grid", "build_loops", r'(extents = \[8, )8(\].*\n.*"npu.matrix.matmul")', r"\g<1>7\2",
     "npu.matrix.matmul: its operands' extents differ"),
    ("grid", "build_loops", r'(strides = )\[8, 1\](.*\n.*"npu.matrix.matmul")', r"\1[8, 0]\2",
     "npu.matrix.matmul: the matrix engine needs unit stride"),
]
# fmt: on


@pytest.mark.parametrize(("name", "after", "old", "new", "message"), FAULTS, ids=lambda x: x[:40])
def test_a_fault_is_named_with_its_op_and_its_line(name, after, old, new, message):
    text, _ = changed(name, after, old, new)
    with pytest.raises(CompileError, match=message) as caught:
        npu_compiler.compile(text, TINY)
    line = int(re.search(r"line (\d+): ", str(caught.value))[1])
    assert re.match(r"\w+\\?\.[\w.]+", message)[0] in text.splitlines()[line - 1]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("search = 9999", "1 to 64 schedules"),
        ("l2_bytes = -1", "l2_bytes cannot be negative"),
        ("partitions = 9999999999", "9999999999 chips, and the most is"),
    ],
)
def test_the_options_of_a_dump_have_their_usual_limits(option, message):
    text, _ = changed("layers", "input", r"target = \{.*?\}", rf"\g<0>, options = {{{option}}}")
    with pytest.raises(CompileError, match=message):
        npu_compiler.compile(text, TINY)


def test_a_dump_that_has_lost_its_version_says_so():
    text, _ = changed("layers", "fuse", "npu.version = 1, ", "")
    with pytest.raises(CompileError, match=r"attribute npu\.version: it is missing"):
        npu_compiler.compile(text, TINY)


@pytest.mark.parametrize(
    "name",
    ["layers", "control", "attention", "masked", "recurrence", "irregular", "grid", "collectives"],
)
def test_a_random_edit_compiles_or_is_refused_by_its_line(name):
    dumps = dumps_of(stablehlo_of(name))
    passes = [*dumps][[*dumps].index("structure") :]
    refused = 0
    for seed in range(50):
        chooser = random.Random(seed)
        after = chooser.choice(passes)
        try:
            npu_compiler.compile(edited(dumps[after], chooser), TINY)
        except CompileError as error:
            assert re.search(r"line \d+: |attribute npu\.|format version", str(error)), seed
            refused += 1
    assert refused > 25
