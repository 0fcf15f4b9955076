"""`npu conform`, on the simulator and on drivers that have faults planted in them."""

import ctypes
import dataclasses
import itertools
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from c_drivers import build_driver

from libnpu._conform import cases, values
from libnpu._conform.trial import SIMULATOR
from npu_visa import binary, isa, rules
from npu_visa.dtypes import BF16, F16, F32, F64, U32
from npu_visa.program import Instruction, Splat
from npu_visa.target import load_target

FULL = load_target("tiny", {"chips": 4, "cores": 5, "l2.bytes": "8 KiB", "link.torus": True})
FULL = load_target(FULL, {"noc.columns": 5, "noc.bytes_per_cycle": 8, "matrix.int16_passes": 2})
Rewrite = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(ctypes.c_size_t))


class Faulty:
    """faulty_driver.c, in a folder whose name a shell would split."""

    def __init__(self, folder):
        self.path = build_driver(Path(__file__).with_name("faulty_driver.c"), folder)
        self._library, self._alive = ctypes.CDLL(str(self.path)), []

    def set(self, name, value):
        ctypes.c_int.in_dll(self._library, name).value = value

    def plant(self, replace):
        """`replace` gives the instructions that the chip runs in place of one, or None."""

        def rewrite(address, size):
            program = binary.decode(ctypes.string_at(address, size[0]))
            for kernel in program.kernels:
                steps = ((isinstance(i, Instruction) and replace(i)) or [i] for i in kernel.body)
                kernel.body = [item for step in steps for item in step]
            data = binary.encode(program)
            self._alive.append(ctypes.create_string_buffer(data))
            size[0] = len(data)
            return ctypes.addressof(self._alive[-1])

        self._alive.append(callback := Rewrite(rewrite))
        pointer = ctypes.cast(callback, ctypes.c_void_p).value
        ctypes.c_void_p.in_dll(self._library, "rewrite").value = pointer


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    (folder := tmp_path / "a driver").mkdir()
    driver = Faulty(folder)
    monkeypatch.setenv("NPU_DRIVER", str(driver.path))
    return driver


def before_narrowing(change):
    """A fault that changes an f32 as it is converted to bf16."""

    def replace(instruction):
        if instruction.name != "vconvert":
            return None
        result, source = instruction.arguments
        if (result.dtype, source.dtype) == (BF16, F32) and not isinstance(source, Splat):
            return [change(source), instruction]

    return replace


@before_narrowing
def round_ties_away(source):
    return Instruction("vmul", (source, source, Splat(F32, 0x3F800001)))


@before_narrowing
def truncate(source):
    bits = source._replace(dtype=U32)
    return Instruction("vand", (bits, bits, Splat(U32, 0xFFFF0000)))


def lose_a_row(name):
    def replace(instruction):
        if instruction.name != name or len(extents := instruction.arguments[0].extents) < 2:
            return None
        if isinstance(rows := extents[-2], int) and rows > 1:
            fewer = (*extents[:-2], rows - 1, extents[-1])
            regions = tuple(region._replace(extents=fewer) for region in instruction.arguments)
            return [instruction._replace(arguments=regions)]

    return replace


def failure(command, line):
    outcome = command.outcome(line)
    assert (outcome.status, outcome.err) == (1, "")
    assert "The driver does not conform" in outcome.out
    return outcome.out


def blamed(out):
    """The instruction that is named, which must be on the line of the listing that is named."""
    file, line = re.search(r"At: (.*\.visa):(\d+)", out).groups()
    instruction = re.search(r"Instruction: (.*)", out)[1]
    assert Path(file).read_text().splitlines()[int(line) - 1].split() == instruction.split()
    return instruction


def check_replay(command, monkeypatch, out):
    """The command that is printed goes wrong on the driver, and right on the simulator."""
    setting, npu, *words = shlex.split(re.search(r"Replay: (.*)", out)[1])
    assert npu == "npu"

    def contents(path):
        return [array.tobytes() for array in np.load(path).values()]

    expected = contents(re.search(r"The simulator's outputs: (.*)", out)[1])
    monkeypatch.delenv("NPU_TARGET")
    for address in setting.removeprefix("NPU_DRIVER="), SIMULATOR:
        monkeypatch.setenv("NPU_DRIVER", address)
        command(shlex.join(words))
        assert (contents(words[-1]) == expected) == (address == SIMULATOR)


def test_every_instruction_is_tested_in_every_type():
    """On a chip that has every part. No case may rely on memory that it has not written."""
    tested = set()
    for case in cases.cases(FULL):
        trial = case.trial(FULL, 0)
        outcome = trial.run(SIMULATOR, check=True)
        assert bool(outcome.error) == trial.traps, (case.name, outcome.error)
        instructions = trial.program.instructions()
        if trial.instruction is not None and not trial.traps:
            name, arguments, _ = instructions[trial.instruction]
            types = (getattr(argument, "dtype", None) for argument in arguments)
            tested |= {(name, None, None), *((name, *each) for each in enumerate(types))}

    wanted = {(instr.name, None, None) for instr in isa.TABLE if instr.opcode is not None}
    for instr in isa.TABLE:
        for position, operand in enumerate(instr.operands):
            if operand.form in (isa.Form.SRAM, isa.Form.HBM, isa.Form.SOURCE, isa.Form.SPLAT):
                types = rules.ACCEPTED[operand.types or instr.types]
                wanted |= {(instr.name, position, dtype) for dtype in types}
    for name, position, dtype in wanted - tested:
        assert dtype, f"{name} has no case"
        if name == "matmul":
            assert position == 0 or dtype is F64 or (dtype.bits > 16 and not dtype.is_float)
        else:
            assert dtype.is_packed and name in ("send", "recv", "preload", "put")


def test_an_instruction_of_a_new_kind_needs_a_case(monkeypatch):
    new = dataclasses.replace(isa.INSTRUCTIONS["load"], name="loadmasked")
    monkeypatch.setattr(isa, "TABLE", (*isa.TABLE, new))
    with pytest.raises(NotImplementedError, match="no case for loadmasked"):
        list(cases.cases(FULL))


@pytest.mark.parametrize("dtype", [F16, BF16, F32, F64], ids=str)
def test_operands_meet_in_every_pair_of_edges(dtype):
    pair = values.operands(np.random.default_rng(0), [dtype, dtype], 1000)
    edges = values.edges(dtype)
    assert set(itertools.product(edges, edges)) <= set(zip(*pair))
    floats, min_subnormal = np.array([float(x) for x in edges.view(dtype.numpy)]), 1
    assert np.isnan(floats).any() and np.isinf(floats).any() and min_subnormal in edges


def test_a_case_depends_on_the_seed_alone():
    case = next(each for each in cases.cases(FULL) if each.name == "vadd.f32")
    first, again, other = (case.trial(FULL, seed) for seed in (0, 0, 1))
    assert first.binary == again.binary
    assert first.inputs[1].tobytes() == again.inputs[1].tobytes() != other.inputs[1].tobytes()


def test_the_simulator_conforms(command):
    out = command("conform --only memory --only '*.bf16.bf16' --only race --only trap")
    assert "The driver conforms" in out and "SKIPPED" not in out
    assert re.search(r"(?m)^matrix +([\d,]+) +\1 +\+0\.0%", out)
    assert not Path("conform").exists()


def test_cases_fit_the_least_sram(command, monkeypatch):
    Path("least.toml").write_text('extends = "tiny"\nsram.bytes = 1024\n')
    monkeypatch.setenv("NPU_TARGET", "least.toml")
    out = command("conform --only '[!v]*.f64' --only vfma --only matmul.f32.f32 --only select")
    assert "The driver conforms" in out and "SKIPPED" not in out


def test_only_what_the_chip_has_is_tested(command, monkeypatch):
    def families():
        return {name.partition(".")[0] for name in command("conform --list").split()}

    plain = families()
    monkeypatch.setenv("NPU_TARGET", "laptop")
    monkeypatch.setenv("NPU_CHIPS", "2")
    more = {"mload", "mloadpad", "preload", "settle", "put", "signal", "hold", "wait"}
    assert families() - plain == more


def test_a_wrong_rounding_is_caught(command, faulty, monkeypatch):
    faulty.plant(round_ties_away)
    out = failure(command, "conform --only vconvert.f16 --only vconvert.bf16 --save 'left here'")
    assert re.findall(r"DIFFERS (\S+):", out) == ["vconvert.bf16.f32"]
    assert blamed(out).startswith("vconvert bf16[")
    check_replay(command, monkeypatch, out)


@pytest.mark.parametrize("name", ["load", "store"])
def test_a_lost_row_is_caught(command, faulty, monkeypatch, name):
    faulty.plant(lose_a_row(name))
    out = failure(command, "conform")
    assert re.match(rf"{name} pred\[2,\d+,\d+", blamed(out))
    check_replay(command, monkeypatch, out)


@pytest.mark.parametrize(
    ("fault", "instruction", "op"),
    [(truncate, "vconvert bf16[", "convert"), (lose_a_row("load"), "load ", "")],
)
def test_a_compiled_program_is_narrowed_to_an_instruction(
    command, faulty, monkeypatch, fault, instruction, op
):
    faulty.plant(fault)
    out = failure(command, "conform --only program.dense_layer")
    assert blamed(out).startswith(instruction)
    assert re.search(f"in kernel .*, for .*{op}", out)
    check_replay(command, monkeypatch, out)


def test_it_can_go_on_and_list_all_that_differs(command, faulty):
    faulty.plant(lambda i: [i._replace(name="vfloor")] if i.name == "vround" else None)
    out = failure(command, "conform --only vround.f32 --only vround.f64 --only vsqrt --keep-going")
    assert re.findall(r"DIFFERS (\S+):", out) == ["vround.f32", "vround.f64"]
    assert out.count("Replay:") == 1 and "differs in 2 cases" in out


def test_a_misplaced_write_is_caught(command, faulty):
    faulty.set("misplaces_writes", 1)
    assert "DIFFERS memory.hbm: in a buffer of" in failure(command, "conform")


def test_a_missed_race_is_caught(command, faulty):
    faulty.set("hides_traps", 1)
    out = failure(command, "conform --only race")
    assert "the driver runs to the end, and the simulator fails with FAILED_PRECONDITION" in out
    assert blamed(out).startswith("store")


def test_a_driver_need_not_count(command, faulty):
    out = command("conform --only vadd.f32")
    assert "Timing was not compared: the driver counts no cycles." in out
    faulty.set("counting", 1)
    out = command("conform --only vadd.f32")
    assert "whole launch" in out and "The engines were not compared" in out


def test_the_models_error_is_given_for_each_engine(command, faulty, monkeypatch):
    faulty.set("counting", 2)
    monkeypatch.delenv("NPU_DRIVER")
    out = command(f"conform {shlex.quote(str(faulty.path))} --only vadd")
    errors = dict(re.findall(r"(?m)^(\w+) +[\d,]+ +[\d,]+ +(\S+)%", out))
    assert errors == {"vector": "-50.0", "scalar": "+0.0", "dma_in": "+0.0", "dma_out": "+0.0"}


def test_bad_options_are_refused(command):
    assert "no case 'vadd.pred'" in command.error("conform --only vadd.pred")
    assert "cannot be loaded" in command.error("conform ./absent.so")
    assert "--seed" in command.error("conform --seed -1")
