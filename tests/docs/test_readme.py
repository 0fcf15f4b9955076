"""The README's code runs. Its `make` commands are those of `.ci/run`."""

import json
import os
import re
import subprocess
import sys

from markdown_blocks import ROOT, blocks_of

BLOCKS = blocks_of("README.md")
COMMANDS = [line for language, code in BLOCKS if language == "sh" for line in code.splitlines()]
TESTED_ELSEWHERE = ("make ", "pip install ", "npu doctor")


def as_a_newcomer(command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "NPU_TARGET"}
    environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    options = {"cwd": folder, "env": environment, "text": True, "timeout": 300}
    return subprocess.check_output(command, shell=isinstance(command, str), **options)


def test_the_three_ways_in(tmp_path):
    (code,) = (code for language, code in BLOCKS if language == "python")
    largest, cycles, seconds, fits = as_a_newcomer([sys.executable, "-c", code], tmp_path).split()
    assert float(largest) == 512 and int(cycles) > 512**3 / (4 * 128**2)
    at_peak = 16384**3 / (4 * 128**2) / 1e9
    assert at_peak < float(seconds) < 1.1 * at_peak and fits == "True"

    (tmp_path / "examples").symlink_to(ROOT / "examples")
    commands = [command for command in COMMANDS if not command.startswith(TESTED_ELSEWHERE)]
    printed = "".join(as_a_newcomer(command, tmp_path) for command in commands)
    assert "launches on edge" in printed and "The fastest has cores = 4" in printed
    assert list(tmp_path.glob("dumps/*/*-final.visa"))
    assert json.loads((tmp_path / "report.json").read_text())["cycles"] == int(cycles)
    assert "Timeline" in (tmp_path / "report.html").read_text()


def test_ci_runs_the_make_commands():
    targets = {command.split()[1] for command in COMMANDS if command.startswith("make ")}
    in_ci = re.findall(r"(?m)^make (.*)", (ROOT / ".ci/run").read_text())
    assert targets and targets <= set(" ".join(in_ci).split())
