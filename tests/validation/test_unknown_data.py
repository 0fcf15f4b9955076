"""Estimates of compiled programs that depend on data, from Python and from the command."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import libnpu
from libnpu.cli import main

TABLE = np.ones((24, 24), np.float32)


def loop(n, x):
    return lax.fori_loop(0, n[0], lambda _, x: jnp.tanh(x @ x), x)


def condition(flag, x):
    return lax.cond(flag[0] > 0, lambda x: x @ x, jnp.negative, x)


def window(start, x):
    return lax.dynamic_slice_in_dim(x, start[0], 8) + 1


def lookup(rows, x):
    return x[rows]


@pytest.fixture(params=["python", "command"])
def estimate(request, tmp_path, monkeypatch, capsys):
    """Estimates from shapes alone. `trips` and `taken` are stated for every loop and branch."""
    monkeypatch.chdir(tmp_path)

    def from_python(fn, control, trips=None, taken=None):
        shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (control, TABLE)]
        trip_counts, branches = ({} if each is None else {"*": each} for each in (trips, taken))
        return libnpu.estimate(fn, *shapes, trip_counts=trip_counts, branches=branches)

    def from_command(fn, control, trips=None, taken=None):
        Path("model.mlir").write_text(jax.jit(fn).lower(control, TABLE).as_text())
        line = "run model.mlir --timing-only --report report.json"
        line += "" if trips is None else f" --trip-count {trips}"
        line += "" if taken is None else f" --branch {str(taken).lower()}"
        if main(line.split()):
            raise RuntimeError(capsys.readouterr().err)
        return libnpu.Report.from_json(Path("report.json").read_text())

    return from_python if request.param == "python" else from_command


@pytest.mark.parametrize(
    ("fn", "control", "stated", "assumption"),
    [
        (loop, [0], {"trips": 0}, "an unknown branch went as stated"),
        (loop, [5], {"trips": 5}, "an unknown branch went as stated"),
        (condition, [1], {"taken": True}, "an unknown branch went as stated"),
        (condition, [0], {"taken": False}, "an unknown branch went as stated"),
        (window, [0], {}, "an unknown offset counted as 0"),
        (lookup, range(10), {}, "unknown indices counted as distinct rows"),
    ],
)
def test_an_estimate_costs_what_a_run_on_the_assumed_data_does(
    npu, estimate, fn, control, stated, assumption
):
    control = np.array(control, np.int32)
    with libnpu.profile() as profile:
        jax.jit(fn)(*jax.device_put((control, TABLE), npu))
    report, real = estimate(fn, control, **stated), profile.report
    assert (report.cycles, report.macs, report.hbm_bytes) == (
        real.cycles,
        real.macs,
        real.hbm_bytes,
    )
    assert report.assumptions and all(assumption in text for text in report.assumptions)


@pytest.mark.parametrize(
    ("fn", "options"), [(loop, "trip_counts=.*--trip-count"), (condition, "branches=.*--branch")]
)
def test_an_unknown_branch_names_the_option_that_settles_it(estimate, fn, options):
    with pytest.raises(RuntimeError, match=options):
        estimate(fn, np.zeros(1, np.int32))
