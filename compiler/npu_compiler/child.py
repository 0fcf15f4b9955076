"""Child processes, for native code that may crash, spin or write to the terminal."""

from __future__ import annotations

import atexit
import contextlib
import errno
import multiprocessing.connection
import os
import resource
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

_Result = TypeVar("_Result")

_LOG_BYTES = 2**16
# A thread that is asked to exit hears of it only between system calls.
_POLL_SECONDS = 0.1


class Crash(Exception):
    """A signal ended the child."""

    def __init__(self, signal: int) -> None:
        super().__init__(f"ended with signal {signal}")
        self.signal = signal


class Child:
    """A Python that calls functions for one thread at a time. It ends when its parent does."""

    def __init__(self) -> None:
        self._log = b""
        self._connection, theirs = multiprocessing.Pipe()
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "OPENBLAS_NUM_THREADS": "1",  # Each thread's buffer would count against a limit.
            "XLA_FLAGS": "",  # They are meant for the user's own devices.
        }
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-B", "-P", "-m", __name__],
                    stdin=theirs.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    env=environment,
                    start_new_session=True,  # Ctrl-C is for the parent to act on.
                )
            except OSError as error:
                raise _cannot_run(error.strerror) from None
        assert self._process.stdout
        self._output = self._process.stdout
        os.set_blocking(self._output.fileno(), False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def log(self) -> str:
        """The end of what the last call printed."""
        return self._log.decode(errors="replace")

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Return or raise what a module's function does there, or raise `Crash`."""
        self._log = b""
        try:
            self._connection.send((function, arguments))
            streams = [self._connection.fileno(), self._output.fileno()]
            while self.is_alive and not self._connection.poll():
                multiprocessing.connection.wait(streams, _POLL_SECONDS)
                self._read_log()
            if not self._connection.poll():  # A fork of this process holds the other end open.
                raise EOFError
            result, error = self._connection.recv()
        except (EOFError, ConnectionError):
            raise self._cause_of_death() from None
        self._read_log()
        if error:
            raise error
        return result

    def close(self) -> None:
        """In a fork, where the process is no child, this only lets go of it."""
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._output.close()

    def _read_log(self) -> None:
        self._log = (self._log + (self._output.read() or b""))[-_LOG_BYTES:]

    def _cause_of_death(self) -> Exception:
        status = self._process.wait()
        self._read_log()
        return Crash(-status) if status < 0 else _cannot_run(self.log.strip().rpartition("\n")[2])


def _cannot_run(reason: str | None) -> OSError:
    return OSError(errno.ECHILD, f"the compiler cannot run {sys.executable}: {reason}")


_idle: list[Child] = []


@contextlib.contextmanager
def borrowed() -> Iterator[Child]:
    """A child that no other thread is using. It is slow to start, so is kept if all goes well."""
    child = _take_idle() or Child()
    try:
        yield child
    except BaseException:
        child.close()
        raise
    _idle.append(child)


def _take_idle() -> Child | None:
    with contextlib.suppress(IndexError):
        while not (child := _idle.pop()).is_alive:
            child.close()
        return child
    return None


def close_idle() -> None:
    while child := _take_idle():
        child.close()


atexit.register(close_idle)
os.register_at_fork(after_in_child=close_idle)


def lower_limit(kind: int, limit: int) -> None:
    """Limit a resource for the rest of this process's life."""
    current, hard = resource.getrlimit(kind)
    if current == resource.RLIM_INFINITY or current > limit:
        resource.setrlimit(kind, (limit, hard))


def _answer(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Any]:
    try:
        return function(*arguments), None
    except Exception as error:
        return None, error


def _serve() -> None:
    lower_limit(resource.RLIMIT_CORE, 0)
    parent = multiprocessing.connection.Connection(sys.stdin.fileno())
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            parent.send(_answer(*parent.recv()))


if __name__ == "__main__":
    _serve()
