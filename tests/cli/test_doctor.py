"""`npu doctor` on a sound installation, and on some that are not."""

import re
from pathlib import Path

import jax
import pytest

from libnpu import _client
from libnpu.cli import _doctor


def findings(text):
    return {part: rest for part, *rest in (line.split(maxsplit=2) for line in text.splitlines())}


def test_a_sound_installation(command, monkeypatch, tmp_path):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setenv("NPU_CACHE", str(tmp_path / "cache"))
    found = findings(command("doctor"))
    others = {part: verdict for part, (verdict, _) in found.items() if verdict != "ok"}
    assert len(found) == 7 and others == {"driver": "unused", "pytorch": "unused"}
    assert Path(found["driver"][1].split()[-1]).is_file()
    assert re.fullmatch(rf"{jax.__version__} compiled .* in \d+ cycles", found["jax"][1])
    assert found["cache"][1] == str(tmp_path / "cache")


@pytest.fixture
def failures(command, monkeypatch):
    """What `npu doctor` finds wrong, with trials that take no time."""
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setattr(_doctor, "_KERNEL_TRIAL", "print(1)")
    monkeypatch.setattr(_doctor, "_JAX_TRIAL", "print(1)")

    def examine():
        outcome = command.outcome("doctor")
        assert outcome.status == 1
        found = findings(outcome.out).items()
        return {part: text for part, (verdict, text) in found if verdict == "FAILED"}

    return examine


def test_a_wrong_target(failures, monkeypatch):
    monkeypatch.setattr(_client, "device_target", _client.device_target.__wrapped__)
    monkeypatch.setenv("NPU_TARGET", "sever")
    assert "did you mean 'server'" in failures()["target"]


def test_a_jax_out_of_range(failures, monkeypatch):
    monkeypatch.setattr(jax, "__version__", "0.4.30")
    assert "but it is 0.4.30. Run: pip install" in failures()["jax"]


def test_platforms_that_hide_the_npu(failures, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert "JAX_PLATFORMS=cpu hides the NPU" in failures()["jax"]


@pytest.mark.parametrize(
    ("trial", "message"),
    [
        ("import os; os.kill(os.getpid(), 9)", "a trial crashed (Killed); install libnpu again"),
        ("import libnpu._lost", "No module named 'libnpu._lost'; install libnpu again"),
        ("assert 0, 'the result is wrong'", "the result is wrong"),
    ],
)
def test_a_broken_simulator(failures, monkeypatch, trial, message):
    monkeypatch.setattr(_doctor, "_KERNEL_TRIAL", trial)
    found = failures()
    assert list(found) == ["simulator"] and message in found["simulator"]


def test_a_driver_that_is_missing(command, monkeypatch, tmp_path):
    monkeypatch.setattr(_doctor, "_JAX_TRIAL", "print(1)")
    monkeypatch.setenv("NPU_DRIVER", str(tmp_path / "gone.so"))
    found = findings(command.outcome("doctor").out)
    assert found["simulator"][0] == "ok"
    assert found["driver"][0] == "FAILED" and str(tmp_path / "gone.so") in found["driver"][1]
