"""A JAX out of range, or a broken installation, costs a CPU program one warning and no more."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import jax
import jaxlib
import pytest

from libnpu import _versions

PROGRAM = """
import jax, sys
{fault}
print(jax.jit(lambda x: jax.pure_callback(abs, x, x) + 1)(-2))
for use in (lambda: jax.devices("npu"), lambda: __import__("libnpu").estimate(abs, 1).launches):
    try:
        print(use())
    except RuntimeError as error:
        print(error)
"""


def run(fault, platforms=""):
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", PROGRAM.format(fault=fault)],
        env=os.environ | {"JAX_PLATFORMS": platforms},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    (warning,) = done.stderr.splitlines()
    return warning, *done.stdout.splitlines()


def test_the_range_is_the_one_that_pip_is_given():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    bounds = f">={_versions.OLDEST_JAX},<={_versions.NEWEST_JAX}"
    assert {f"jax{bounds}", f"jaxlib{bounds}"} <= set(project["dependencies"])


@pytest.mark.parametrize("package", [jax, jaxlib], ids=["jax", "jaxlib"])
@pytest.mark.parametrize(
    ("version", "is_supported"),
    [("0.9.9", False), ("0.10.2", True), ("0.11.0.dev20260901", True), ("0.12.10", False)],
)
def test_versions_are_compared_as_numbers(monkeypatch, package, version, is_supported):
    monkeypatch.setattr(package, "__version__", version)
    assert (_versions.jax_fault() is None) == is_supported


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (
            "jax.__version__ = '9.0.0'; sys.modules['npu_compiler'] = None",
            "but it is 9.0.0. Run: pip install",
        ),
        ("sys.modules['libnpu._jax.lowerings'] = None", "Run: npu doctor"),
    ],
)
def test_the_npu_stands_aside(fault, cause):
    warning, on_cpu, devices, estimate = run(fault)
    assert warning.startswith("libnpu: ") and on_cpu == "3"
    assert cause in warning and cause in devices and cause in estimate


def test_a_program_that_asks_for_the_npu_may_try_any_jax():
    warning, on_npu, devices, estimate = run("jax.__version__ = '9.0.0'", "npu,cpu")
    assert "but it is 9.0.0" in warning
    assert (on_npu, "npu" in devices.lower(), estimate) == ("3", True, "1")
