"""JAX's own kernels for the TPU, unmodified. They need `server`, and so a process of their own."""

import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "stock_kernels.py"


@pytest.mark.parametrize(
    "names",
    [
        "flash_attention splash_attention_gradients megablox matmul all_gather threefry philox",
        "paged_attention ragged_paged_attention",
    ],
)
def test_they_agree_with_their_references(names):
    command = [sys.executable, BENCHMARK, *names.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()] == names.split()
