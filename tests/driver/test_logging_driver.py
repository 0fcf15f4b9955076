"""examples/logging_driver.c, under JAX and under the `npu` command."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from c_drivers import INCLUDE, build_driver

EXAMPLES = Path(__file__).parents[2] / "examples"
PRODUCT = """
import jax, numpy as np

x = np.arange(35, dtype=np.float32).reshape(5, 7)
y = jax.jit(lambda x: x @ x.T)(jax.device_put(x, jax.devices("npu")[0]))
np.testing.assert_array_equal(y, x @ x.T)
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build_driver(EXAMPLES / "logging_driver.c", tmp_path_factory.mktemp("driver"))


def python(driver, *arguments):
    environment = {**os.environ, "NPU_DRIVER": str(driver)}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


def test_jax_runs_through_it(library):
    log = python(library, "-c", PRODUCT).stderr
    steps = r"open tiny: ok.*write 140 bytes.*launch.*wait \S+ ok.*read 100 bytes"
    assert re.search(steps, log, re.DOTALL)


def test_npu_run_gives_what_it_does_on_the_simulator(library, tmp_path):
    np.savez(tmp_path / "x.npz", np.random.default_rng(0).standard_normal((100, 64), np.float32))
    run = "-m", "libnpu.cli", "run", EXAMPLES / "softmax.visa", "--inputs", tmp_path / "x.npz"
    logged = python(library, *run, "--outputs", tmp_path / "logged.npy")
    plain = python("", *run, "--outputs", tmp_path / "plain.npy")
    assert (tmp_path / "logged.npy").read_bytes() == (tmp_path / "plain.npy").read_bytes()
    assert logged.stdout == plain.stdout

    calls = Counter(re.findall(r"(?m)^driver: (\w+)", logged.stderr))
    pairs = ("open", "close"), ("allocate", "release"), ("load", "unload"), ("launch", "finish")
    for start, end in pairs:
        assert calls[start] == calls[end] > 0


def test_it_logs_every_function_that_it_can():
    """Whoever maps a buffer reads and writes it unseen, and the log itself asks for errors."""
    table = (INCLUDE / "npu_driver.h").read_text().partition("struct NpuDriver {")[2]
    logged = re.findall(r'LOG\("(\w+)', (EXAMPLES / "logging_driver.c").read_text())
    assert set(re.findall(r"\(\*(\w+)\)\(", table)) - set(logged) == {"map", "last_error"}
