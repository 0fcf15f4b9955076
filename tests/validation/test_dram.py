"""The manual's two DRAM parts. benchmarks/dram.py compares them with DRAMsim3 on many patterns."""

import runpy
from types import SimpleNamespace

import jax.numpy as jnp
import pytest
from compiling import shaped
from markdown_blocks import ROOT, blocks_of

import libnpu

BENCHMARK = SimpleNamespace(**runpy.run_path(ROOT / "benchmarks" / "dram.py"))


@pytest.mark.parametrize(
    ("part", "pattern", "measured"),
    [
        ("hbm2", ("read", 4096, 4096), 238.07),
        ("hbm2", ("read", 64, 16384), 7.95),
        ("hbm2", ("read", 64, 262208), 25.58),
        ("hbm2", ("write", 1024, 262144), 11.95),
        ("hbm2", ("read", 2048, 0), 106.45),
        ("hbm2", ("write", 64, 0), 61.45),
        ("hbm2", ("copy", 4096, 4096), 203.50),
        ("lpddr4", ("write", 4096, 4096), 19.26),
        ("lpddr4", ("read", 128, 262144), 3.13),
        ("lpddr4", ("read", 128, 0), 19.05),
        ("lpddr4", ("copy", 4096, 4096), 17.75),
    ],
)
def test_bandwidth_is_near_that_which_dramsim3_gave(part, pattern, measured):
    pattern, target = BENCHMARK.Pattern(*pattern), BENCHMARK.target_of(part)
    starts = BENCHMARK.starts_of(pattern, target.hbm.burst_bytes)
    found = BENCHMARK.our_bandwidth(pattern, starts, target)
    assert found == pytest.approx(measured, rel=BENCHMARK.MAX_ERROR)


def test_the_manual_gives_whole_target_files(tmp_path):
    texts = [text for language, text in blocks_of("docs/dram.md") if language == "toml"]
    for text, channels in zip(texts, (8, 1), strict=True):
        (tmp_path / "part.toml").write_text(text)
        assert libnpu.load_target(tmp_path / "part.toml").hbm.channels == channels


def test_tiles_avoid_rows_that_all_fall_in_one_channel():
    """Narrow tiles of these weights would have an eighth of the bandwidth for each core."""
    target = libnpu.load_target("server", BENCHMARK.memory_of("hbm2"))
    x, w = shaped(8, 8192, dtype=jnp.bfloat16), shaped(4096, 8192, dtype=jnp.bfloat16)
    report = libnpu.estimate(lambda x, w: x @ w.T, x, w, target=target)
    assert report.cycles < 1.4 * report.hbm_bytes / target.hbm_rate
