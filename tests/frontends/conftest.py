"""These tests need TensorFlow, Keras and torchax. `make test-frontends` installs them."""

import os
import subprocess
import sys

import pytest

os.environ["NPU_TARGET"] = "server"


@pytest.fixture
def run_script(tmp_path):
    """Runs source text in a new process, and gives what it prints."""

    def run(source, **environment):
        done = subprocess.run(
            [sys.executable, "-c", source],
            env=os.environ | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
