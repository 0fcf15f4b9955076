"""HTML and SVG, built so that a string is always text and never markup."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import TypeAlias

from libnpu._text import printable

_VOID_ELEMENTS = ("input", "link", "meta")


class Markup(str):
    """What `tag` made, or a constant of ours. It alone is not escaped."""


Child: TypeAlias = "str | Iterable[Child]"


def tag(element: str, /, *children: Child, **attributes: str | float) -> Markup:
    """An underscore in an attribute's name is a hyphen, and is dropped from the name's end."""
    start = element + "".join(
        f' {name.rstrip("_").replace("_", "-")}="{_escaped(_spelled(value))}"'
        for name, value in attributes.items()
    )
    if element in _VOID_ELEMENTS:
        return Markup(f"<{start}>")
    return Markup(f"<{start}>{_joined(children)}</{element}>")


def _joined(child: Child) -> str:
    if isinstance(child, str):
        return child if isinstance(child, Markup) else _escaped(child)
    return "".join(map(_joined, child))


def _escaped(text: str) -> str:
    # XML has no way to write a control character.
    return html.escape("\n".join(map(printable, text.split("\n"))))


def _spelled(value: str | float) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
