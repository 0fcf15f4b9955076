"""Target files of every version still describe the chips that they described then."""

from pathlib import Path

import pytest

from npu_visa.errors import TargetError
from npu_visa.target import load_target

V1 = Path(__file__).with_name("v1")


def test_a_file_that_extends_a_built_in_target():
    target = load_target(V1 / "chip.toml")
    assert (target.name, target.chips, target.sram.bytes) == ("Mark 1", 2, 2**14)
    assert (target.cores, target.matrix.rows, target.hbm.bytes_per_cycle) == (2, 8, 16)
    assert (target.matrix.overlap_weight_load, target.link.torus) == (False, True)


@pytest.mark.parametrize(
    ("name", "values"), [("least", (1, 2**10, 0, False)), ("most", (1024, 2**46, 10**9, True))]
)
def test_no_range_has_narrowed(name, values):
    target = load_target(V1 / f"{name}.toml")
    assert (target.cores, target.hbm.bytes, target.launch_cycles, target.link.torus) == values


def test_a_later_target_is_refused_by_its_version(tmp_path):
    (tmp_path / "new.toml").write_text("new_key = 1\nformat_version = 200")
    message = r"new\.toml: .* format version 200, and this release reads up to \d; upgrade"
    with pytest.raises(TargetError, match=message):
        load_target(tmp_path / "new.toml")
