"""A file is replaced whole or not at all."""

import os
import signal
import subprocess
import sys

import pytest

from npu_visa.files import replacing, write_whole

KILLED_WHILE_WRITING = """
import os, pathlib, signal, sys
from npu_visa.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as draft:
    draft.write_bytes(b"half")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_new_file_has_the_old_ones_mode(tmp_path):
    path = tmp_path / "out"
    write_whole(path, b"old")
    path.chmod(0o640)
    write_whole(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o640)
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_bytes(b"half")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_a_killed_writer_leaves_a_draft_that_goes_once_it_is_stale(tmp_path):
    path, mine = tmp_path / "out", tmp_path / ".npu-mine.partial"
    path.write_bytes(b"old")
    for _ in range(2):
        child = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, path])
        assert child.returncode == -signal.SIGKILL
    assert path.read_bytes() == b"old"
    stale, fresh = set(tmp_path.iterdir()) - {path}
    mine.touch()
    for old in (stale, mine):
        os.utime(old, (0, 0))
    write_whole(path, b"new")
    assert set(tmp_path.iterdir()) == {path, fresh, mine}
