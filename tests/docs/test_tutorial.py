"""docs/tutorial.md: its code runs, and what it concludes is true."""

import csv
import runpy
from pathlib import Path

import pytest
from markdown_blocks import blocks_of

import libnpu
from libnpu.cli import main

FILES = {"python": "model.py", "toml": "better.toml"}


def follow(tutorial):
    for language, block in blocks_of(tutorial):
        if language in FILES:
            Path(FILES[language]).write_text(block)
        for program, *arguments in map(str.split, block.splitlines() if language == "sh" else ()):
            if program == "python":
                runpy.run_path(*arguments)
            else:
                assert program == "npu" and main(arguments) == 0


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("docs/tutorial.md")
    edge, wide, better = (
        libnpu.Report.from_json(Path(f"{name}.json").read_text())
        for name in ("edge", "wide", "better")
    )
    assert edge.limited_by == "hbm_bandwidth" and edge.hbm_bytes < 1.1 * edge.hbm_least_bytes
    assert wide.cycles == pytest.approx(edge.cycles, rel=0.03)
    assert better.cycles < edge.cycles / 3 and better.estimated_joules > edge.estimated_joules / 2
    with open("model-sweep.csv", newline="") as file:
        rows = {(r["hbm.bytes_per_cycle"], r["matrix.columns"]): r for r in csv.DictReader(file)}
    assert int(rows["64", "32"]["cycles"]) < 0.6 * edge.cycles
    assert rows["128", "32"]["limited_by"] == "matrix"
    assert Path("edge.html").exists() and Path("model-sweep.svg").exists()
