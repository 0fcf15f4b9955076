"""`npu device`: simulated chips for other processes, until it is interrupted."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import signal

from libnpu import _client, _server
from libnpu._text import counted, printable
from npu_visa.target import load_target


def serve(args: argparse.Namespace) -> None:
    target = load_target(args.target) if args.target else _client.named_target()
    target = load_target(_client.with_named_chips(target), args.set)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), _server.serving(args.socket, target):
        setting = shlex.quote(f"unix:{os.path.abspath(args.socket)}")
        chips = counted(target.chips, "chip")
        print(printable(f"Serving {chips} of {target.name}. Use NPU_DRIVER={setting}"), flush=True)
        while True:
            signal.pause()
