"""A report that an earlier release wrote opens whole. Never edit `v1/` or `v2/`."""

import json
from pathlib import Path

import pytest

import libnpu
from libnpu.cli import main

STORED = Path(__file__).parent / "v1/report.json"
# It is of version 1 too, with the keys that the second release added.
SECOND = Path(__file__).parent / "v2/report.json"


def kept(old, new):
    """`new` without the keys that were added since `old`."""
    if isinstance(old, dict):
        return {key: kept(value, new[key]) for key, value in old.items()}
    if isinstance(old, list):
        return [kept(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_its_figures():
    report = libnpu.Report.from_json(STORED.read_bytes())
    assert (report.cycles, report.seconds, report.launches, report.chips) == (808, 8.08e-6, 3, 2)
    assert (report.macs, report.hbm_bytes, report.limited_by) == (1024, 3520, "latency")
    assert (report.target.name, report.target.matrix.rows) == ("tiny", 8)
    assert (report.scopes[0].scope, report.scopes[0].cycles) == ("größe", 518)
    assert [row.bytes for row in report.links] == [64] * 4


def test_the_figures_that_the_second_release_added():
    report = libnpu.Report.from_json(SECOND.read_bytes())
    assert (report.target.name, report.chips, len(report.ignored)) == ("Mark 2", 2, 1)
    assert report.l2_bytes and report.noc_links and report.host_bytes and report.transfer_cycles


@pytest.mark.parametrize("path", [STORED, SECOND], ids=["first", "second"])
def test_saving_it_again_loses_nothing(path):
    old = json.loads(path.read_bytes())
    new = json.loads(libnpu.Report.from_json(path.read_bytes()).to_json())
    del old["version"]
    assert kept(old, new) == old


def test_the_command_shows_it(tmp_path, capsys):
    assert main(["report", str(STORED)]) == 0
    assert "808 cycles, 8.1 us at 100 MHz" in capsys.readouterr().out
    assert main(["report", str(STORED), "--html", str(tmp_path / "page.html")]) == 0
    assert "jnp.tanh(x @ x)" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_opens_as_an_editor_saves_it(encoding):
    saved = STORED.read_text().replace("\n", "\r\n").encode(encoding)
    assert libnpu.Report.from_json(saved).cycles == 808


def test_keys_that_a_later_release_adds_are_passed_over():
    data = json.loads(STORED.read_bytes())
    data["watts"] = data["kernels"][0]["watts"] = data["target"]["keys"]["cache.bytes"] = 1
    assert libnpu.Report.from_json(json.dumps(data)) == libnpu.Report.from_json(STORED.read_bytes())


def test_a_newer_version_is_refused_by_name(tmp_path, capsys):
    newer = tmp_path / "newer.json"
    newer.write_text(json.dumps(json.loads(STORED.read_bytes()) | {"version": 99}))
    assert main(["report", str(newer)]) == 1
    assert f"{newer}: the report has format version 99" in capsys.readouterr().err
