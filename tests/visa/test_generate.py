"""The table is sound, and what derives from it is up to date."""

import re
import shutil
from pathlib import Path

from npu_visa import assembler, isa
from npu_visa.dtypes import DTYPES
from npu_visa.generate import stale_files
from npu_visa.isa import Form

ROOT = Path(__file__).parents[2]


def test_generated_files_are_current():
    assert not list(stale_files(ROOT)), "run python -m npu_visa.generate"


def test_an_edited_table_is_stale(tmp_path):
    for folder in ("docs", "visa/native/generated", "tests/formats"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    edited = {tmp_path / "docs/isa.md", tmp_path / "visa/native/generated/isa.h"}
    for path in edited:
        path.write_text(path.read_text().replace("0x44", "0x45"))
    assert stale_files(tmp_path).keys() == edited


def test_the_manual_lists_every_instruction_once():
    manual = (ROOT / "docs/isa.md").read_text().partition("## Instructions")[2]
    assert sorted(re.findall(r"(?m)^\| `(\w+)`", manual)) == sorted(isa.INSTRUCTIONS)


def test_the_manuals_example_assembles():
    (text,) = re.findall(r"(?s)```visa\n(.*?)```", (ROOT / "docs/isa.md").read_text())
    assert [kernel.name for kernel in assembler.parse(text).kernels] == ["double"]


def test_names_and_codes_are_distinct():
    opcodes = [instr.opcode for instr in isa.TABLE if instr.opcode is not None]
    assert len(set(opcodes)) == len(opcodes)
    assert len(isa.INSTRUCTIONS) == len(isa.TABLE)
    assert sorted(dtype.code for dtype in DTYPES.values()) == list(range(len(DTYPES)))


def test_a_written_register_comes_first_and_a_name_last():
    # The register allocator and the finalizer count on it.
    for instr in isa.TABLE:
        forms = [operand.form for operand in instr.operands]
        assert Form.REGISTER not in forms[1:]
        assert not {Form.LABEL, Form.TILE} & set(forms[:-1])
