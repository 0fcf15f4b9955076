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
from collections.abc import Iterator, Sequence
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


class Pool:
    """Its workers start when they are first needed, and last until it is closed."""

    def __init__(self, study: Study, jobs: int) -> None:
        self.width = jobs
        self._study = study
        self._idle: list[_Worker] = []
        self._busy: dict[Any, tuple[_Worker, Point]] = {}

    def outcomes(self, points: Sequence[Point]) -> Iterator[tuple[Point, Outcome]]:
        """As they finish."""
        waiting = [*points][::-1]
        self._idle += (_Worker() for _ in range(min(self.width, len(points)) - len(self._idle)))
        while waiting or self._busy:
            while waiting and len(self._busy) < self.width:
                worker, point = self._idle.pop() if self._idle else _Worker(), waiting.pop()
                self._busy[worker.pipe] = worker, point
                worker.begin(self._study, point)
            for pipe in wait(list(self._busy)):
                worker, point = self._busy[pipe]
                outcome = worker.finish()
                del self._busy[pipe]
                if outcome.status == FAILED:
                    worker.stop()
                else:
                    self._idle.append(worker)
                yield point, outcome

    def close(self) -> None:
        for worker in (*self._idle, *(worker for worker, _ in self._busy.values())):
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
