"""What VISA's tools raise on bad input. Every message is one line, fit to show to a user."""

from __future__ import annotations

from collections.abc import Iterable


class VisaError(ValueError):
    """A target, a listing, a program or a binary is wrong."""


class TargetError(VisaError):
    """A target cannot be found, or one of its keys is wrong."""


class AssemblyError(VisaError):
    """A listing does not parse, or what it says is wrong. The message starts with the line."""


class ProgramError(VisaError):
    """A program breaks a rule of the ISA, or needs more SRAM or registers than a core has."""


class BinaryError(VisaError):
    """A binary is damaged, or was written by a newer release."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message that offers the nearest choice, or nothing if none is near."""
    import difflib  # Deferred: only errors need it.

    nearest = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
