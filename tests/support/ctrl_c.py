"""Presses Ctrl-C while a launch is running."""

import contextlib
import ctypes
import faulthandler
import os
import signal
import sys
import threading
import time

_handler_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))


@contextlib.contextmanager
def enabled():
    """A process in the background starts with the signal ignored. A hang ends the process."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        signal.signal(signal.SIGINT, before)


@contextlib.contextmanager
def during_the_next_launch():
    """A launch puts a handler of its own in front of Python's, which tells that it has begun."""
    is_over = threading.Event()

    def press(pythons):
        while not is_over.wait(0.01):
            if _handler_of(signal.SIGINT) != pythons:
                os.kill(os.getpid(), signal.SIGINT)
                return

    with enabled():
        presser = threading.Thread(target=press, args=[_handler_of(signal.SIGINT)])
        presser.start()
        try:
            yield
        finally:
            is_over.set()
            presser.join()


def raise_it_after(error_type, call):
    """For a call that fails with an error of its own, and leaves KeyboardInterrupt to follow."""
    try:
        call()
    except error_type:
        time.sleep(10)
