"""The requests that a server is sent: from a CSV file, or at a rate."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from npu_visa.text import decode_text, is_text

MAX_REQUESTS = 10**6
_COLUMNS = "arrival_ns", "input_tokens", "output_tokens"
# In groups of three digits, or else with a fraction and an exponent.
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,. '_\u00a0\u202f])[0-9]{3}(\1[0-9]{3}){0,6}")
_PLAIN = re.compile(r"\+?[0-9]{1,30}([.,][0-9]{0,30})?([eE][+-]?[0-9]{1,2})?")


class Request(NamedTuple):
    arrival_ns: int
    input_tokens: int
    output_tokens: int


def read_requests(data: bytes) -> list[Request]:
    """In the file's order. The columns are found by name, and others may stand among them."""
    if not is_text(text := decode_text(data)):
        raise ValueError("it is not text; save it as CSV")
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = (row for row in reader if any(map(str.strip, row)))
        try:
            # A title, or a line such as "sep=;", may come first.
            for heading in itertools.islice(rows, 5):
                names = [cell.strip().lower() for cell in heading]
                if all(column in names for column in _COLUMNS):
                    return _requests(rows, names, delimiter)
        except (csv.Error, _CellError) as error:
            raise ValueError(f"line {reader.line_num}: {error}") from None
    raise ValueError(f"it needs a heading with the columns {', '.join(_COLUMNS)}")


class _CellError(Exception):
    pass


def _requests(rows: Iterable[Sequence[str]], names: list[str], delimiter: str) -> list[Request]:
    if twice := [column for column in _COLUMNS if names.count(column) > 1]:
        raise _CellError(f"two columns are named {twice[0]}")
    requests = [_request(row, names, delimiter) for row in itertools.islice(rows, MAX_REQUESTS + 1)]
    if not 0 < len(requests) <= MAX_REQUESTS:
        raise ValueError(f"it must have from 1 to {MAX_REQUESTS:,} requests")
    return requests


def _request(row: Sequence[str], names: list[str], delimiter: str) -> Request:
    if any(map(str.strip, row[len(names) :])):
        raise _CellError(f"it has {len(row)} cells, and the heading {len(names)}")
    cells = dict(zip(names, row))
    return Request(*(_number(name, cells.get(name, "").strip(), delimiter) for name in _COLUMNS))


def _number(column: str, text: str, delimiter: str) -> int:
    """A count is whole, and so is a time in nanoseconds but for rounding."""
    is_time, value = column == _COLUMNS[0], Decimal(-1)
    grouped = _GROUPED.fullmatch(text)
    # One mark before three digits may begin a fraction. Decimal commas go with semicolons.
    if grouped and not grouped[2] and grouped[1] in (".," if delimiter == ";" else "."):
        if is_time and delimiter == ",":
            grouped = None
        elif is_time or text.endswith("000"):
            raise _CellError(
                f"{column} is {text}, which may or may not be thousands; write digits alone"
            )
    if grouped:
        value = Decimal(text.replace(grouped[1], ""))
    elif _PLAIN.fullmatch(text):
        value = Decimal(text.replace(",", "."))
    if not (0 <= value < 2**63 if is_time else 1 <= value < 2**31 and value == int(value)):
        wanted = "a time from 0" if is_time else "a whole number from 1"
        raise _CellError(f"{column} is {text[:40]!r}, and must be {wanted}")
    return round(value)


def poisson(count: int, input_tokens: int, output_tokens: int, seed: int) -> list[Request]:
    """Like requests, which arrive at random, about one a second."""
    gaps = np.random.default_rng(seed).exponential(1e9, count)
    return [Request(int(at), input_tokens, output_tokens) for at in np.cumsum(gaps) - gaps[0]]


def rate_of(requests: Sequence[Request]) -> float | None:
    """Requests a second, unless they all arrive at once."""
    arrivals = [request.arrival_ns for request in requests]
    span = max(arrivals) - min(arrivals)
    return (len(requests) - 1) * 1e9 / span if span else None


def at_rate(requests: Sequence[Request], rate: float) -> list[Request]:
    """The same pattern of arrivals, stretched or squeezed."""
    own, first = rate_of(requests), min(request.arrival_ns for request in requests)
    if own is None and len(requests) > 1:
        raise ValueError("the requests all arrive at once, so they have no rate to change")
    scale = (own or rate) / rate
    return [r._replace(arrival_ns=round((r.arrival_ns - first) * scale)) for r in requests]
