"""The libraries that NPU_DRIVER names."""

import re
from pathlib import Path

import pytest
from c_drivers import build_driver
from processes import output_of, run_python

from libnpu import _driver, _native, load_target

LEAST = Path(__file__).with_name("least_driver.c")

PROGRAM = """
import jax, libnpu, numpy as np, sys
from libnpu._report import page

x = jax.device_put(np.arange(6.0, dtype="f").reshape(2, 3), jax.devices("npu")[0])
with libnpu.profile(trace="/dev/null") as p:
    print(jax.jit(lambda a: a @ a.T)(x).tolist())
assert libnpu.Report.from_json(p.report.to_json()) == p.report and page.render(p.report)
print(p.report)
"""


def test_a_driver_with_no_counters_runs_programs_and_the_profile_says_so(tmp_path):
    output = output_of(PROGRAM, NPU_DRIVER=build_driver(LEAST, tmp_path))
    assert output.startswith("[[5.0, 14.0], [14.0, 50.0]]\n1 launch on tiny")
    assert re.search("The driver lacks these counters.*totals, details, engines", output)


@pytest.mark.parametrize(("flag", "reason"), [("-DVERSION=2", "version 2"), ("-DNO_WAIT", "wait")])
def test_a_driver_that_cannot_be_used_is_refused_by_name(tmp_path, flag, reason):
    library = str(build_driver(LEAST, tmp_path, flag))
    with pytest.raises(_native.SimulatorError, match=f"{re.escape(library)}.*{reason}"):
        _driver.open_system(library, load_target("tiny"))


@pytest.mark.parametrize("prefix", ["", "unix:"])
def test_a_missing_driver_is_named_and_the_cpu_still_works(tmp_path, prefix):
    source = "import jax; print(jax.numpy.ones(2).sum()); jax.devices('npu')"
    done = run_python(source, NPU_DRIVER=f"{prefix}{tmp_path}/gone")
    assert done.stdout == "2.0\n"
    assert f"{tmp_path}/gone" in done.stderr.splitlines()[-1]
