"""The outcomes of an unfinished sweep, a line each, from which it resumes."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from libnpu.cli._sweep.points import FIGURES, INFEASIBLE, OK, Outcome


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> dict[str, Outcome]:
        """By the points' names. A line that was cut short is passed over."""
        outcomes = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with contextlib.suppress(ValueError, TypeError):
                name, status, reason, figures = json.loads(line)
                # A point that failed is tried again.
                if status == INFEASIBLE or (status == OK and tuple(figures) == FIGURES):
                    outcomes[name] = Outcome(status, reason, figures)
        return outcomes

    def add(self, name: str, outcome: Outcome) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps([name, *outcome]))  # The last line may be unfinished.

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)
