"""Fixtures for every layer's tests."""

import os
import sys
from pathlib import Path

import pytest

# The tiny chip makes small arrays cross tile edges, and a cache would hide the compiler.
os.environ["NPU_TARGET"] = "tiny"
os.environ["NPU_CACHE"] = "off"
# Much of the time would go on optimising the references for CPU, which then run once.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

# These have environments of their own: see `make test-torch` and `make test-frontends`.
collect_ignore = ["torch", "frontends"]


def pytest_addoption(parser):
    parser.addoption("--update-goldens", action="store_true", help="rewrite the golden files")


@pytest.fixture(scope="session")
def npu():
    import jax

    return jax.devices("npu")[0]


@pytest.fixture(scope="module", autouse=True)
def fresh_traces():
    """JAX keeps a trace with the source lines of whichever file first made it."""
    if jax := sys.modules.get("jax"):
        jax.clear_caches()


class Golden:
    def __init__(self, path, update):
        self._path, self._update = path, update

    def check(self, text):
        if self._update:
            self._path.parent.mkdir(exist_ok=True)
            self._path.write_text(text)
        assert self._path.exists(), "no golden file yet: run pytest with --update-goldens"
        assert text == self._path.read_text()


@pytest.fixture
def golden(request):
    """Compares text with `golden/<the test's name>.txt`, beside the test's file."""
    name = request.node.name.removeprefix("test_").replace("[", ".").removesuffix("]")
    path = Path(request.node.path).parent / "golden" / f"{name}.txt"
    return Golden(path, request.config.getoption("--update-goldens"))
