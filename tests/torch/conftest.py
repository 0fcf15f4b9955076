"""These tests need torch and torch_xla. `make test-torch` installs them, and runs this folder."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

os.environ["PJRT_DEVICE"] = "NPU"
# Pretrained models would take hours on the tiny chip.
os.environ["NPU_TARGET"] = "server"

import torch
import torch_xla
from torch_xla.debug import metrics

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def fresh_state():
    torch_xla._XLAC._clear_pending_irs(str(torch_xla.device()))
    torch.manual_seed(0)
    metrics.clear_all()


@pytest.fixture
def device():
    return torch_xla.device()


@pytest.fixture
def example():
    return lambda name: SimpleNamespace(**runpy.run_path(str(EXAMPLES / name)))


@pytest.fixture
def run_script(tmp_path):
    """Runs source text in a new process. The time limit turns a deadlock into a failure."""

    def run(source, *python_arguments, **environment):
        script = tmp_path / "script.py"
        script.write_text(source)
        command = [sys.executable, *python_arguments, script]
        env = os.environ | environment
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)

    return run
