"""Advice on a broken installation of torch, played by packages that fail as the real ones do."""

import importlib
import subprocess
import sys

import pytest

import libnpu

UNDEFINED_SYMBOL = "_XLAC.so: undefined symbol: _ZN5torch4lazy13MetricFnValueEd"
NO_LIBPYTHON = "libpython3.11.so.1.0: cannot open shared object file: No such file or directory"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def make(torch, failure):
        for name, version in {"torch": torch, "torch_xla": "2.9.0"}.items():
            record = tmp_path / f"{name}-{version}.dist-info"
            record.mkdir()
            (record / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (tmp_path / "torch_xla.py").write_text(f"raise ImportError({failure!r})")
        monkeypatch.syspath_prepend(tmp_path)

    return make


def notes_on_importing(module):
    with pytest.raises(ImportError) as raised, libnpu.profile(), libnpu.profile():
        importlib.import_module(module)
    return getattr(raised.value, "__notes__", [])


def test_the_wrong_torch(install):
    install("2.10.0", UNDEFINED_SYMBOL)
    assert notes_on_importing("torch_xla") == [
        "libnpu: the NPU needs torch 2.9 and torch_xla 2.9, but torch is 2.10.0. "
        "Run: pip install 'torch==2.9.*' 'torch_xla==2.9.*'"
    ]


def test_no_torch_xla(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_xla", None)
    monkeypatch.setattr("importlib.metadata.Distribution.discover", lambda **kwargs: iter(()))
    (note,) = notes_on_importing("torch_xla")
    assert "torch_xla is not installed. Run: pip install" in note


def test_other_failures_get_no_advice(install):
    install("2.10.0", UNDEFINED_SYMBOL)
    assert notes_on_importing("no_such_module") == []


def test_no_libpython_under_npu_profile(install, tmp_path):
    install("2.9.1", NO_LIBPYTHON)
    script = tmp_path / "train.py"
    script.write_text("import torch_xla")
    command = [sys.executable, "-m", "libnpu.cli", "profile", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "apt install libpython3." in done.stderr
    assert f"LD_LIBRARY_PATH={sys.base_prefix}/lib" in done.stderr
