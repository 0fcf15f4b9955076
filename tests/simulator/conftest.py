import textwrap

import pytest

from libnpu import _native
from npu_visa import assembler, binary, finalizer


@pytest.fixture
def assemble():
    """The binary of a listing, for `tiny` with one core unless told otherwise."""

    def assemble(listing, cores=1, target="tiny", **overrides):
        text = textwrap.dedent(listing)
        program = assembler.parse(text, "test.visa", target, {"cores": cores, **overrides})
        return binary.encode(finalizer.finalize(program))

    return assemble


@pytest.fixture
def estimate(assemble):
    """The statistics of a listing's timing-only run."""

    def estimate(listing, *inputs, **options):
        return _native.run(assemble(listing), inputs, timing_only=True, **options)[1]

    return estimate
