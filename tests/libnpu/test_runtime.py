"""Running a binary on NumPy arrays."""

import io
import json

import ml_dtypes
import numpy as np
import pytest

from libnpu._outputs import Output
from libnpu._runtime import run
from npu_visa import assembler, binary, finalizer

DOUBLE = """
.program double
.input  x bf16[2,4]
.output y bf16[2,4]
.kernel double
.tile t bf16[2,4]
    load    bf16[2,4]@t, bf16[2,4]@x
    vadd    bf16[2,4]@t, bf16[2,4]@t, bf16[2,4]@t
    store   bf16[2,4]@y, bf16[2,4]@t
"""
X = np.arange(8).reshape(2, 4).astype(ml_dtypes.bfloat16)


@pytest.fixture(scope="module")
def double():
    return binary.encode(finalizer.finalize(assembler.parse(DOUBLE, target="edge")))


def test_a_run_gives_values_and_a_report_on_the_binarys_target(double):
    (y,), report = run(double, [np.asfortranarray(X)])
    np.testing.assert_array_equal(y, X + X, strict=True)
    assert (report.target.name, report.instructions, report.vector_elements) == ("edge", 3, 8)


def test_a_type_that_an_npz_file_cannot_name_is_recognised_by_its_size(double):
    file = io.BytesIO()
    np.savez(file, X)
    file.seek(0)
    np.testing.assert_array_equal(run(double, list(np.load(file).values())).outputs[0], X + X)


def test_timing_only_needs_no_inputs(double):
    outputs, report = run(double, timing_only=True)
    assert (outputs, report.cycles) == ([], run(double, [X]).report.cycles)


def test_slices_with_no_source_are_named_for_their_instructions(double, tmp_path):
    run(double, [X], trace=Output(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [e["name"] for e in events if e["ph"] == "X"] == ["double", "load", "vadd", "store"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], r"double takes 1 input \(bfloat16\[2, 4\]\), not 0"),
        ([X.T], r"input 0 \(x\) must be bfloat16\[2, 4\], not bfloat16\[4, 2\]"),
        ([X.astype(np.float16)], r"not float16\[2, 4\]"),
        ([None], "not object"),
    ],
)
def test_wrong_inputs_are_refused(double, inputs, message):
    with pytest.raises(ValueError, match=message):
        run(double, inputs)
