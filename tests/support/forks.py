"""A stand-in for `child.Child` that starts in milliseconds, for tests that read many files.

One real child stays, and forks for each call. So a call still has a process and limits of its own.
"""

import atexit
import functools
import multiprocessing
import os

from npu_compiler import child, mlir


class Fork:
    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def call(self, function, *arguments):
        status, result, error = _parent().call(_call_in_a_fork, function, arguments)
        if status:
            raise child.Crash(-status)
        if error:
            raise error
        return result


@functools.cache
def _parent():
    """Not a borrowed one, in which the partitioner may have started threads."""
    parent = child.Child()
    atexit.register(parent.close)
    return parent


def _call_in_a_fork(function, arguments):
    with mlir.context():  # The forks inherit it.
        pass
    ours, theirs = multiprocessing.Pipe()
    if not (pid := os.fork()):
        try:
            theirs.send(child._answer(function, arguments))
        finally:
            os._exit(0)
    theirs.close()
    try:
        answer = ours.recv()
    except (EOFError, OSError):
        answer = None, None
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), *answer
