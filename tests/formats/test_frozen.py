"""Opcodes, type codes, defaults and built-in targets are what earlier releases made them."""

from pathlib import Path

from npu_visa.generate.frozen import facts


def test_nothing_frozen_has_changed():
    current = set(facts())
    frozen = Path(__file__).with_name("frozen.txt").read_text().splitlines()
    assert "instruction vadd 0x44 sram source source" in frozen
    assert [line for line in frozen if line not in current] == []
