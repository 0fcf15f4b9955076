import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from libnpu.cli import main

SOFTMAX = Path(__file__).parents[2] / "examples/softmax.visa"
# A shell has its background jobs ignore Ctrl-C, and the tests may be one.
LAUNCHER = """
import runpy, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
{}
runpy.run_module("libnpu.cli", run_name="__main__")
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    """The `npu` command, in a folder that holds softmax.visa and its input in.npz."""

    def __init__(self, capture):
        self._capture = capture

    def __call__(self, line):
        """What a command prints, which must succeed."""
        outcome = self.outcome(line)
        assert (outcome.status, outcome.err) == (0, "")
        return outcome.out

    def outcome(self, line):
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *self._capture.readouterr())

    def error(self, line):
        """The one line with which a command fails, having written nothing."""
        before = set(Path().iterdir())
        outcome = self.outcome(line)
        assert outcome.status != 0
        assert outcome.err.startswith("npu: ") and outcome.err.count("\n") == 1
        assert "internal error" not in outcome.err
        assert set(Path().iterdir()) == before
        return outcome.err

    def start(self, line, python="", prelude=""):
        """The command as a process, which first runs the code in `prelude`."""
        command = [sys.executable, *python.split(), "-c", LAUNCHER.format(prelude)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*command, *shlex.split(line)], **pipes)

    def process(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            printed = process.communicate(timeout=300)
        return Outcome(process.returncode, *printed)


@pytest.fixture
def x():
    return np.random.default_rng(0).standard_normal((100, 64), np.float32)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys, x):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NPU_TARGET", "tiny")
    Path("softmax.visa").write_bytes(SOFTMAX.read_bytes())
    np.savez("in.npz", x)
    return Command(capsys)
