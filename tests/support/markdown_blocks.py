"""The code in the manual's pages."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def blocks_of(page):
    """The language and the text of each fenced block."""
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"))
