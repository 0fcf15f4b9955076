"""Ctrl-C, a kill and a full disk end a command, and leave every file whole."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest

ENDLESS = ".kernel k\nagain: jump again"
RUN = "run softmax.visa --inputs in.npz"
# Says when the simulator is about to be entered.
ANNOUNCE = """
from libnpu import _native
run = _native.run
_native.run = lambda *args, **options: print("running", flush=True) or run(*args, **options)
"""
ANNOUNCE_WORKER = """
from libnpu.cli._sweep.local import _Worker
begin = _Worker.begin
_Worker.begin = lambda self, *work: begin(self, *work) or print(self._process.pid, flush=True)
"""
# A write beyond this limit stops halfway, as it does on a full disk. Python ignores the signal.
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))"
KILLED_WRITING = f"{FULL_DISK}; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)"


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("options", ["", "--timing-only"])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
def test_stopping_an_endless_loop(command, options, how):
    Path("endless.visa").write_text(ENDLESS)
    Path("r.json").write_text("old")
    before = folder()
    line = f"run endless.visa {options} --report r.json --trace t.json"
    with command.start(line, prelude=ANNOUNCE) as process:
        try:
            assert process.stdout.readline() == "running\n"
            time.sleep(0.1)
            process.send_signal(how)
            _, printed = process.communicate(timeout=60)
        finally:
            process.kill()
    if how == signal.SIGINT:
        assert (process.returncode, printed) == (130, "npu: interrupted\n")
    assert folder() == before


@pytest.mark.parametrize(
    "line",
    [
        "asm softmax.visa -o out",
        f"{RUN} --outputs out",
        f"{RUN} --report out",
        f"{RUN} --trace out",
    ],
)
def test_a_full_disk(command, line):
    Path("out").write_text("old")
    before = folder()
    outcome = command.process(line, "-B", prelude=FULL_DISK)
    assert (outcome.status, outcome.err) == (1, "npu: cannot write out: File too large\n")
    assert folder() == before


def test_a_kill_in_the_middle_of_a_write(command):
    Path("softmax.npu").write_text("old")
    outcome = command.process("asm softmax.visa", "-B", prelude=KILLED_WRITING)
    assert outcome.status == -signal.SIGXFSZ
    assert Path("softmax.npu").read_text() == "old"


def test_a_full_device(command):
    assert "cannot write /dev/full: No space left" in command.error(f"{RUN} --report /dev/full")


def test_the_worker_of_a_killed_sweep_ends(command):
    Path("endless.visa").write_text(ENDLESS)
    with command.start("sweep endless.visa --vary cores=1", prelude=ANNOUNCE_WORKER) as sweep:
        worker = int(sweep.stdout.readline())
        sweep.kill()
        try:
            sweep.communicate(timeout=60)  # The worker holds these pipes open until it ends.
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker, signal.SIGKILL)
            raise
    assert sweep.returncode == -signal.SIGKILL
