"""Serve simulated chips to the user's other processes, on a Unix socket."""

from __future__ import annotations

import contextlib
import os
import socket
import stat
import struct
import threading
from collections.abc import Iterator

from libnpu import _driver, _native
from npu_visa.target import Target

_CREDENTIALS = struct.Struct("iII")  # The process, the user and the group.
_RETRY_SECONDS = 0.1


@contextlib.contextmanager
def serving(path: str, target: Target) -> Iterator[_native.Server]:
    """Clients can connect from the start of the block. Its end takes their chips away."""
    server = _native.Server(target.name, _driver.keys_of(target))
    ended = threading.Event()
    with socket.socket(socket.AF_UNIX) as listener:
        _listen(listener, path)
        thread = threading.Thread(target=_accept, args=(listener, server, ended), daemon=True)
        try:
            thread.start()
            yield server
        finally:
            ended.set()
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
            server.close()
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)


def _listen(listener: socket.socket, path: str) -> None:
    if not path:
        raise ValueError("the socket needs a name")
    if os.path.lexists(path):
        _remove_if_stale(path)
    # The file takes this mode as it is made, so it is never open to others.
    os.fchmod(listener.fileno(), 0o600)
    try:
        listener.bind(path)
    except OSError as error:
        raise ValueError(f"cannot listen on {path}: {error.strerror or error}") from None
    listener.listen()


def _remove_if_stale(path: str) -> None:
    """A server that was killed leaves its socket behind."""
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise ValueError(f"{path} exists, and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.connect(path)
        except ConnectionRefusedError:
            os.unlink(path)
            return
    raise ValueError(f"another server is listening on {path}")


def _accept(listener: socket.socket, server: _native.Server, ended: threading.Event) -> None:
    while not ended.is_set():
        try:
            client, _ = listener.accept()
        except OSError:  # It has been shut, or descriptors have run out for now.
            ended.wait(_RETRY_SECONDS)
            continue
        with client:
            # The file's mode does not bind the superuser, and its owner can change it.
            credentials = client.getsockopt(
                socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
            )
            if _CREDENTIALS.unpack(credentials)[1] == os.geteuid():
                server.attach(client.detach())
