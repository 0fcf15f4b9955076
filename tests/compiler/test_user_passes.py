import importlib.metadata
import re
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from compiling import LAYER

import libnpu
import npu_compiler
from npu_compiler import CompileError, Options, entry_points, pipeline, user_passes
from npu_compiler.mlir import ir
from npu_compiler.passes import NAMES
from npu_visa import binary

TINY = libnpu.load_target("tiny")


@pytest.fixture(autouse=True)
def no_passes(monkeypatch):
    monkeypatch.setattr(user_passes, "_registered", [])
    yield
    jax.clear_caches()


def renaming(old, new):
    def rename(module):
        def visit(op):
            if op.name == old:
                with ir.InsertionPoint(op), op.location:
                    made = ir.Operation.create(new, [op.result.type], list(op.operands))
                op.result.replace_all_uses_with(made.result)
                op.erase()
            return ir.WalkResult.ADVANCE

        module.operation.walk(visit)

    return rename


SUBTRACT = renaming("stablehlo.add", "stablehlo.subtract")


@pytest.mark.parametrize(
    ("function", "place"),
    [(SUBTRACT, {"before": "decompose"}), (renaming("npu.vadd", "npu.vsub"), {"after": "fuse"})],
)
def test_a_pass_applies_to_what_jax_has_compiled_until_it_is_removed(npu, function, place):
    add, args = jax.jit(jax.lax.add), jax.device_put((5.0, 3.0), npu)
    assert add(*args) == 8
    remove = libnpu.register_pass(function, **place)
    assert add(*args) == 2
    remove()
    assert add(*args) == 8


def test_a_pass_that_changes_nothing_changes_no_byte_wherever_it_stands():
    before, levels = npu_compiler.compile(LAYER, TINY), []
    for each in pipeline.all_passes()[:-1]:
        libnpu.register_pass(lambda m: levels.append("npu.program" in str(m)), after=each.name)
    assert npu_compiler.compile(LAYER, TINY) == before
    assert levels == [i >= NAMES.index("structure") for i in range(len(NAMES) - 1)]


def test_passes_run_in_the_order_of_their_places():
    order = []
    for place in ({"before": "tile"}, {"after": "fuse"}, {"before": "fuse"}, {"after": "fuse"}):
        libnpu.register_pass(lambda _, place=place: order.append(*place.items()), **place)
    npu_compiler.compile(LAYER, TINY)
    assert order == [("before", "fuse"), ("after", "fuse"), ("after", "fuse"), ("before", "tile")]


def test_the_cache_neither_serves_nor_keeps_a_binary_of_other_passes(tmp_path, monkeypatch):
    monkeypatch.setenv("NPU_CACHE", str(tmp_path))
    plain = npu_compiler.compile(LAYER, TINY)
    remove = libnpu.register_pass(SUBTRACT, after="inline_calls")
    assert npu_compiler.compile(LAYER, TINY) != plain
    remove()
    assert npu_compiler.compile(LAYER, TINY) == plain


def test_every_dump_gives_the_same_bytes_so_a_pass_runs_once(tmp_path, monkeypatch):
    def swap(module):
        for old, new in (("vadd", "vmin"), ("vsub", "vadd"), ("vmin", "vsub")):
            renaming(f"npu.{old}", f"npu.{new}")(module)

    libnpu.register_pass(swap, after="fuse")
    with monkeypatch.context() as dumping:
        dumping.setenv("NPU_DUMP", str(tmp_path))
        wanted = npu_compiler.compile(LAYER, TINY)
    dumps = sorted(tmp_path.glob("*/1[5-7]-*.mlir"))
    assert [path.stem for path in dumps] == ["15-fuse", "16-swap", "17-discount_masks"]
    assert all(npu_compiler.compile(path.read_bytes(), TINY) == wanted for path in dumps)


def test_a_pass_that_a_dump_is_past_is_listed():
    dump = pipeline.optimize(LAYER.encode(), TINY, Options(), ["tile"])
    libnpu.register_pass(SUBTRACT, after="inline_calls")
    (sentence,) = binary.decode(npu_compiler.compile(dump, TINY)).ignored
    assert sentence.startswith("The pass rename is ignored")


@pytest.mark.parametrize(
    ("function", "after", "message"),
    [
        (
            renaming("npu.vadd", "npu.banana"),
            "fuse",
            r"rename: line \d+: npu.banana: .* no such op",
        ),
        (renaming("npu.vadd", "npu.vand"), "tile", r"rename: .*npu.vand: .* takes integers"),
        (renaming("stablehlo.add", "stablehlo.abs"), "decompose", r"rename: .*stablehlo.abs"),
        (lambda module: 1 / 0, "fuse", r"raised ZeroDivisionError at .*test_user_passes.py:\d+"),
        (str, "fuse", "must change its module, and return nothing"),
    ],
)
def test_a_faulty_pass_is_named(function, after, message):
    libnpu.register_pass(function, after=after)
    with pytest.raises(CompileError, match=message):
        npu_compiler.compile(LAYER, TINY)


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ({}, "just one of"),
        ({"before": "tile", "after": "fuse"}, "just one of"),
        ({"after": "fuze"}, "no pass 'fuze'.*fuse"),
        ({"after": "emit"}, "before emit"),
        ({"before": "partition"}, "after partition"),
    ],
)
def test_a_place_that_cannot_be_is_refused(place, message):
    with pytest.raises((TypeError, ValueError), match=message):
        libnpu.register_pass(SUBTRACT, **place)


def test_an_entry_point_that_cannot_load_is_named(monkeypatch):
    broken = importlib.metadata.EntryPoint("mine", "no_such_module", entry_points.GROUP)
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: [broken])
    monkeypatch.setattr(entry_points, "are_loaded", type(entry_points.are_loaded)())
    with pytest.raises(CompileError, match=r"passes of no_such_module.*ModuleNotFoundError"):
        npu_compiler.compile(LAYER, TINY)


@pytest.mark.parametrize("name", ["pass_on_stablehlo.py", "pass_on_kernels.py"])
def test_an_example_saves_cycles_and_keeps_values(name, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")
    before, after, error = re.findall(r"\d[\d,.e+-]*", capsys.readouterr().out.replace(",", ""))
    assert int(after) < 0.9 * int(before)
    np.testing.assert_array_less(float(error), 1e-5)
