"""What a timing-only run took for granted, in the program's own words where it has them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

_STATED = re.compile(r"An estimate assumes that ([^.]+)\.")


def stood_for_all(simulated: int, chips: int) -> str:
    some = "one chip was" if simulated == 1 else f"{simulated} chips were"
    return f"{some} simulated and stood for all {chips}, since the others do the same"


def assumptions_of(statistics: Mapping[str, Any]) -> list[str]:
    """A kernel whose note says what it assumes has one line, in place of its instructions'."""
    texts: list[str] = statistics["assumptions"]
    for kernel in statistics["kernels"] if texts else ():
        if stated := _STATED.search(kernel["note"]):
            own = f"kernel '{kernel['name']}'"
            line = f"{stated[1]}, in {own}"
            texts = [line if f" of {own}" in text else text for text in texts]
    return list(dict.fromkeys(texts))
