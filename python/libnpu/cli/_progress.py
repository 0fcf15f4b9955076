"""A progress bar on stderr: redrawn in place on a terminal, and a few lines anywhere else."""

from __future__ import annotations

import sys
import time

_BAR_WIDTH = 30
_MAX_LINES = 10


class Progress:
    def __init__(self, done: int, total: int, things: str = "points") -> None:
        self._first, self._done, self._total, self._things = done, done, total, things
        self._began = time.monotonic()
        self._in_place = sys.stderr.isatty()

    def __enter__(self) -> Progress:
        self._draw()
        return self

    def __exit__(self, *_: object) -> None:
        if self._in_place:
            print(file=sys.stderr)

    def advance(self) -> None:
        self._done += 1
        before, now = (n * _MAX_LINES // self._total for n in (self._done - 1, self._done))
        if self._in_place or now > before:
            self._draw()

    def _draw(self) -> None:
        bar = "#" * (_BAR_WIDTH * self._done // self._total)
        line = f"[{bar:.<{_BAR_WIDTH}}] {self._done}/{self._total} {self._things}"
        if self._first < self._done < self._total:
            pace = (time.monotonic() - self._began) / (self._done - self._first)
            minutes, seconds = divmod(round(pace * (self._total - self._done)), 60)
            line += f", {minutes}:{seconds:02} left"
        sys.stderr.write(f"\r{line}\x1b[K" if self._in_place else f"{line}\n")
        sys.stderr.flush()
