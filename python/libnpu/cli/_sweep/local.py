"""Points evaluated by processes on this machine. Run as a module, this is one of them.

The standard pools give up on every point when one process dies, as one may for want of memory, and
cannot stop a point once it has begun.
"""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Mapping
from multiprocessing.connection import Connection, wait
from typing import Any

from libnpu.cli._sweep.points import FAILED, Outcome, Point
from libnpu.cli._sweep.study import Study, evaluate


class _Worker:
    def __init__(self) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        with theirs:
            # In a session of its own it does not hear Ctrl-C, which is for the sweep to handle.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(os.getpid())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )

    def begin(self, study: Study, point: Point) -> None:
        with contextlib.suppress(ConnectionError):  # If it has died, `finish` says so.
            self.pipe.send_bytes(study.encoded)
            self.pipe.send_bytes(json.dumps(point).encode())

    def finish(self) -> Outcome:
        try:
            return Outcome(*json.loads(self.pipe.recv_bytes()))
        except (EOFError, ConnectionError):
            return Outcome(FAILED, f"its process ended with status {self._process.wait()}")

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self.pipe.close()


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def outcomes(
    study: Study, points: Mapping[str, Point], jobs: int
) -> Generator[tuple[str, Outcome], None, None]:
    """Each point's name and outcome, as it finishes."""
    waiting = list(points)[::-1]
    workers: list[_Worker] = []
    busy: dict[Any, tuple[_Worker, str]] = {}
    try:
        workers += (_Worker() for _ in range(min(jobs, len(points))))
        idle = list(workers)
        while waiting or busy:
            while waiting and idle:
                worker, name = idle.pop(), waiting.pop()
                worker.begin(study, points[name])
                busy[worker.pipe] = worker, name
            for pipe in wait(list(busy)):
                worker, name = busy.pop(pipe)
                outcome = worker.finish()
                yield name, outcome
                if outcome.status == FAILED and waiting:
                    worker.stop()
                    workers.append(worker := _Worker())
                idle.append(worker)
    finally:
        for worker in workers:
            worker.stop()


def _serve(pipe: Connection) -> None:
    with contextlib.suppress(EOFError, ConnectionError):  # The sweep has been killed.
        while True:
            study, point = pipe.recv_bytes(), json.loads(pipe.recv_bytes())
            pipe.send_bytes(json.dumps(evaluate(study, point)).encode())


def _die_with(sweep: int) -> None:
    """A point may never end, and a sweep that is killed cannot stop it."""
    while os.getppid() == sweep:
        time.sleep(1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_die_with, args=[int(sys.argv[2])], daemon=True).start()
    _serve(Connection(int(sys.argv[1])))
