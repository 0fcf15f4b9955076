"""Writes the files that derive from the instruction table and the target's keys.

Run `python -m npu_visa.generate` from the root of the repository.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from npu_visa.generate import frozen, headers, manual

# For each file, its new text given its old. The manual's pages keep their prose.
_FILES: dict[str, Callable[[str], str]] = {
    "visa/native/generated/isa.h": lambda _: headers.isa_header(),
    "visa/native/generated/target.h": lambda _: headers.target_header(),
    "docs/isa.md": manual.fill_tables,
    "docs/targets.md": manual.fill_tables,
    "tests/formats/frozen.txt": frozen.extend,
}


def stale_files(root: Path) -> dict[Path, str]:
    """The files under `root` that are out of date, each with the text that it should have."""
    stale = {}
    for name, update in _FILES.items():
        path = root / name
        old = path.read_text(encoding="utf-8") if path.exists() else ""
        if (new := update(old)) != old:
            stale[path] = new
    return stale
