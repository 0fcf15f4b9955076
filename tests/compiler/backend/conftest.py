import jax
import pytest

from npu_compiler import backend, frontend, mlir
from npu_compiler.job import Job
from npu_compiler.pipeline import run_passes
from npu_visa.target import load_target


@pytest.fixture
def compile_to():
    """Runs the passes up to and including one of the backend's, and gives their job."""

    def run(last, program, *args, target="tiny"):
        if callable(program):
            program = jax.jit(program).lower(*args).as_text()
        job = Job(load_target(target))
        passes = [*frontend.PASSES, *backend.PASSES[: backend.PASSES.index(last) + 1]]
        with mlir.context():
            run_passes(passes, frontend.load(program.encode(), job.options), job)
        return job

    return run
