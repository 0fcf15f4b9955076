"""The parts that plots share: axes, a frame, a legend and colours, as SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from libnpu._report.markup import Child, Markup, tag

COLOURS = (
    *("#2f6fb7", "#e8862b", "#3a9a5b", "#cf4446", "#8a63b8"),
    *("#21a3b3", "#d672ae", "#94694f", "#b0ab2a"),
)
GREY, GRID, INK = "#a9b0b8", "#e4e7eb", "#20262d"
LINE_HEIGHT = 18
# A generous guess, since a picture's text cannot be measured before it is shown.
CHARACTER_WIDTH = 7


class Axis(NamedTuple):
    title: str
    fraction: Callable[[float], float]  # How far along a value lies, from 0 to 1.
    ticks: Sequence[tuple[float, str]]


def linear_axis(title: str, most: float, text_of: Callable[[float], str]) -> Axis:
    """From zero to a round figure that is at least `most`."""
    most = most or 1
    power = 10.0 ** math.floor(math.log10(most / 5))
    step = next(power * m for m in (1, 2, 5, 10) if 5 * power * m >= most)
    steps = math.ceil(most / step)
    ticks = [(i * step, text_of(i * step) if i else "0") for i in range(steps + 1)]
    return Axis(title, lambda value: value / (steps * step), ticks)


def _in_full(power_of_ten: float) -> str:
    return f"{power_of_ten:,.0f}" if power_of_ten >= 1 else f"{power_of_ten:g}"


def log_axis(
    title: str, values: Sequence[float], text_of: Callable[[float], str] = _in_full
) -> Axis:
    """The whole decades that hold some positive values."""
    low = math.floor(math.log10(min(values) / 1.2))
    high = math.ceil(math.log10(max(values) * 1.2))
    ticks = [(10.0**p, text_of(10.0**p)) for p in range(low, high + 1)]
    return Axis(title, lambda value: (math.log10(value) - low) / (high - low), ticks)


class Frame(NamedTuple):
    """The box in which a plot's data is drawn. Its labels lie outside it."""

    left: float
    top: float
    width: float
    height: float
    across: Axis
    up: Axis

    def x(self, value: float) -> float:
        return self.left + self.across.fraction(value) * self.width

    def y(self, value: float) -> float:
        return self.top + (1 - self.up.fraction(value)) * self.height

    def line(self, points: Iterable[tuple[float, float]], **style: str | float) -> Markup:
        path = " ".join(f"{self.x(a):.1f},{self.y(b):.1f}" for a, b in points)
        return tag("polyline", points=path, fill="none", **style)

    def axes(self) -> Iterator[Markup]:
        right, bottom = self.left + self.width, self.top + self.height
        for value, name in self.across.ticks:
            x = self.x(value)
            yield tag("line", x1=x, x2=x, y1=self.top, y2=bottom, stroke=GRID)
            yield text(name, x, bottom + LINE_HEIGHT, "middle")
        for value, name in self.up.ticks:
            y = self.y(value)
            yield tag("line", x1=self.left, x2=right, y1=y, y2=y, stroke=GRID)
            yield text(name, self.left - 8, y + 4, "end")
        yield text(self.across.title, self.left + self.width / 2, bottom + 40, "middle")
        yield text(self.up.title, self.left, self.top - 12)


def text(words: str, x: float, y: float, anchor: str = "start", **style: str | float) -> Markup:
    return tag("text", words, x=x, y=y, text_anchor=anchor, **style)


def legend(
    entries: Sequence[tuple[str, str]], left: float, top: float, width: float
) -> tuple[list[Markup], float]:
    """Names with their colours, in as many columns as fit, and the height that they take."""
    pitch = 30 + CHARACTER_WIDTH * max((len(name) for name, _ in entries), default=0)
    across, marks = max(int(width // pitch), 1), []
    for index, (name, colour) in enumerate(entries):
        x, y = left + index % across * pitch, top + index // across * LINE_HEIGHT
        marks += [
            tag("rect", x=x, y=y, width=10, height=10, fill=colour),
            text(name, x + 15, y + 9),
        ]
    return marks, math.ceil(len(entries) / across) * LINE_HEIGHT


def picture(about: str, width: float, height: float, *children: Child) -> Markup:
    """It may stand in a page, or be a file of its own."""
    return tag(
        "svg",
        tag("rect", width=width, height=height, fill="white"),
        children,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width:g} {height:g}",
        width=width,
        aria_label=about,
        font_family="system-ui, sans-serif",
        font_size=12,
        fill=INK,
    )
