import pytest

from libnpu._jax.staging import stage
from npu_compiler import backend, frontend, mlir
from npu_compiler.job import Job
from npu_compiler.partition import partition, partitions_of
from npu_compiler.pipeline import run_passes
from npu_visa.target import load_target


@pytest.fixture
def compile_to():
    """Runs the passes up to and including one of the backend's, and gives their job."""

    def run(last, program, *args, target="tiny", keys=None):
        source = stage(program, args, {}).module if callable(program) else program.encode()
        job = Job(load_target(target, keys))
        passes = [*frontend.PASSES, *backend.PASSES[: backend.PASSES.index(last) + 1]]
        with mlir.context():
            module = frontend.load(source, job.options)
            if (count := partitions_of(module)) > 1:
                module = partition(module, count)
            run_passes(passes, module, job)
        return job

    return run
